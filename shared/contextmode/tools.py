"""The tools that let an agent use its own memory. Each plugin wraps these, and binds the caller's session."""

from contextmode.errors import InputError
from contextmode.session import Session
from contextmode.text.quoting import spoken_line

PAGE_CHARS = 3000


def search_history(session: Session, query: str) -> str:
    """Search earlier messages of this conversation, including those no longer shown. Give a few keywords."""
    lines = [
        spoken_line(
            f"[{hit['at'].date() if hit['at'] else 'undated'}] {hit['name'] or hit['role']}", hit["content"]
        )
        for hit in session.search(query)
    ]
    return "".join(lines) or "No earlier message matches."


def reopen_result(session: Session, handle: str, offset: int = 0) -> str:
    """Read a shortened message or tool result in full, by the handle in its mark, such as "m12"."""
    try:
        text = session.reopen(handle)
    except InputError as error:
        return str(error)
    start = max(0, offset)
    stop = start + PAGE_CHARS
    if stop >= len(text):
        return text[start:] or f"It has only {len(text)} characters."
    # A page ends at a space where there is one, so that no identifier is split.
    space = max(text.rfind(" ", stop - 200, stop), text.rfind("\n", stop - 200, stop))
    stop = space + 1 if space > 0 else stop
    return f"{text[start:stop]}\n[{len(text) - stop} more characters: call again with offset={stop}]"


def remember(session: Session, conclusion: str) -> str:
    """Keep a conclusion or decision, in one self-contained sentence, for later in this conversation."""
    try:
        session.remember(conclusion)
    except InputError as error:
        return str(error)
    return "Remembered."


TOOLS = (search_history, reopen_result, remember)
