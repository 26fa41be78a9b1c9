"""Messages over the size limits. A host would hand one back on every call, so refusing it would end the chat."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from contextmode.errors import InputError
from contextmode.messages import MAX_STORED_CHARS, Message, to_json
from contextmode.text.quoting import LABELS
from contextmode.text.terms import has_unspaced_script
from contextmode.write.batch import check_size

_KEPT_CHARS = 100_000
"""How much of each end is stored. It is more than a prompt shows, and quick to index."""


def store_cutting(store: Callable[[Sequence[Message]], object], messages: Sequence[Message]) -> None:
    """Store messages, cutting any that are over a limit. A question that is being asked now is refused instead."""
    try:
        store(messages)
    except InputError:
        asked = list(messages[-1:]) if messages and messages[-1].role == "user" else []
        store([*map(_within_limits, messages[: len(messages) - len(asked)]), *asked])


def _within_limits(message: Message) -> Message:
    try:
        check_size(message)
    except InputError:
        return _cut(message)
    if len(to_json(message.parts)) > MAX_STORED_CHARS // 2:  # The native payload holds them again.
        return _cut(message)
    is_too_large = message.native and len(to_json(message.native.data())) > MAX_STORED_CHARS // 2
    return replace(message, native=None) if is_too_large else message


def _cut(message: Message) -> Message:
    text = message.text
    note = LABELS["zh" if has_unspaced_script(text[:200]) else "en"]["over_limit"]
    if len(text) > 2 * _KEPT_CHARS:
        gap = f"[… {len(text) - 2 * _KEPT_CHARS:,} …]"
        text = f"{text[:_KEPT_CHARS]}\n{gap}\n{text[-_KEPT_CHARS:]}"
    calls = tuple(
        c._replace(arguments="{}") if len(c.arguments) > _KEPT_CHARS else c for c in message.tool_calls
    )
    text = f"{note.format(size=f'{len(message.text):,}', kept=f'{_KEPT_CHARS:,}')}\n{text}"
    return replace(
        message, text=text, parts=(), tool_calls=calls, reasoning="", signed=False, extras=None, native=None
    )
