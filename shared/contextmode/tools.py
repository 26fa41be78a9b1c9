"""The tools that let an agent use its own memory. Each plugin wraps these, and binds the caller's session."""

from contextmode.distill.topics import topic_of
from contextmode.errors import InputError
from contextmode.session import Session
from contextmode.session.memories import Memories
from contextmode.text.quoting import quote, spoken_line

PAGE_CHARS = 3000


def search_history(session: Session, query: str) -> str:
    """Search earlier messages of this conversation, including those no longer shown. Give a few keywords."""
    lines = []
    for hit in session.search(query):
        day = session.policy.local(hit["at"]).date() if hit["at"] else "undated"
        lines.append(spoken_line(f"[{day}] {hit['name'] or hit['role']}", hit["content"]))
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


def forget(session: Session, about: str) -> str:
    """Erase something that the user said and now asks you to forget. Give its main word or two, in their words."""
    memories = Memories(session._scope)
    # The user's request may already have withdrawn the item.
    items = [item for item in memories.all(ended=True) if item.scene in (session.scene, None)]
    asked = topic_of(about)
    found = [item for item in items if about.strip() == item.id] or [
        item for item in items if item.kind != "follow-up" and asked and asked <= topic_of(item.text)
    ]
    if not found:
        return "Nothing that is remembered has all those words. Nothing was erased."
    if len({item.text for item in found}) > 1:
        lines = [f"{item.id}: {quote(session._scope.redactor.mask(item.text))}\n" for item in found]
        return "Nothing was erased yet. Call again with the id of each one that the user means:\n" + "".join(
            lines
        )
    memories.erase(found[0].id)
    return "Erased."


TOOLS = (search_history, reopen_result, remember)
