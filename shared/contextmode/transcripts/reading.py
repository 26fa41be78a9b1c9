"""From a file, or from the same data in memory, to checked conversations."""

from collections.abc import Iterable, Mapping, Sequence
from os import PathLike
from typing import Any, NamedTuple

from contextmode.errors import InputError
from contextmode.messages import Message
from contextmode.transcripts.claude_code import is_log_entry
from contextmode.transcripts.formats import is_bookkeeping, to_openai, unwrapped
from contextmode.transcripts.json_files import KNOWN_FORMATS, Located, errors_in, read_files, shown
from contextmode.transcripts.layouts import EXPORT_READERS, SavedChat, find_chats
from contextmode.transcripts.tool_blocks import as_chat_messages, has_tool_blocks

Source = str | PathLike[str] | Mapping[str, Any] | Iterable[Any]
"""A path; or what such a file holds, parsed; or a list of any library's message objects."""

_NAMES_SHOWN = 5
"""How many conversations an error names, to keep it to one line."""


class Chat(NamedTuple):
    """One conversation that was read."""

    name: str
    """Its number in the file, then its title or id."""
    messages: list[dict[str, Any]]
    """OpenAI-style dicts, with `at` where the time is known."""
    tools: Sequence[Mapping[str, Any]]
    """The tool schemas that were saved beside the messages, as in a request's body."""


def read_transcript(
    path: Source, *, conversation: int | str | None = None, day_first: bool | None = None
) -> list[dict[str, Any]]:
    """Read a conversation as OpenAI-style dicts, with `at` where the time is known.

    Args:
        path: JSON or JSON Lines in UTF-8, or an export's zip file or folder; or the same data in memory.
        conversation: Which one, if there are several: its id, its title, or its number counting from 1.
        day_first: Whether 01/02/2024 is in February. With None, such a date is refused.

    Raises:
        InputError: It names the line or message, the value and the fix.
    """
    return read_chats(path, conversation, day_first, only_one=True)[0].messages


def read_chats(
    source: Source,
    conversation: int | str | None = None,
    day_first: bool | None = None,
    *,
    only_one: bool = False,
) -> list[Chat]:
    """The chosen conversation, or else all that have messages. With `only_one`, several are an error."""
    found: list[tuple[str, SavedChat]] = []
    for file, values in read_files(source) if isinstance(source, str | PathLike) else [("", _values(source))]:
        with errors_in(file):
            found += ((file, saved) for saved in find_chats(values))
    numbers: Sequence[int] = range(1, len(found) + 1)
    chats = []
    with errors_in(source if isinstance(source, str | PathLike) else ""):
        if conversation is not None or (only_one and len(found) > 1):
            numbers = [_choose([saved for _, saved in found], conversation)]
        if not any(found[number - 1][1].records for number in numbers):
            raise InputError("There are no messages in the transcript.")
    for number in numbers:
        file, saved = found[number - 1]
        if saved.records:
            with errors_in(file):
                messages = _convert(saved.records, day_first)
            name = f"{number}. {saved.title or saved.id or 'conversation'}"
            chats.append(Chat(name, messages, saved.tools))
    return chats


def needs_reading(source: object) -> bool:
    """Whether a history is a file, or is in a provider's or an application's form, which no framework reads."""
    if not isinstance(source, list | tuple):
        return isinstance(source, str | PathLike | Mapping)
    records = (record for record in source if isinstance(record, Mapping))
    return any(
        has_tool_blocks(r) or is_log_entry(r) or is_bookkeeping(r) or r.keys() & EXPORT_READERS
        for r in records
    )


def _values(data: Any) -> list[Located]:
    if isinstance(data, bytes) or not isinstance(data, Iterable):
        raise InputError(f"A transcript is a path or a list of messages, not {type(data).__name__}.")
    return [Located(data if isinstance(data, Mapping) else list(map(_plain, data)), "")]


def _plain(message: Any) -> Any:
    if isinstance(message, Message):
        return {**message.to_openai(), "at": message.at, "priority": message.priority}
    return message.model_dump(mode="json") if hasattr(message, "model_dump") else message


def _choose(chats: list[SavedChat], wanted: int | str | None) -> int:
    """The number of the conversation that is meant."""
    # A command line gives a number as text, so text is an id or title if it is one, and otherwise a number.
    named = [
        n for n, chat in enumerate(chats, 1) if isinstance(wanted, str) and wanted in (chat.id, chat.title)
    ]
    numbered = [number for number in range(1, len(chats) + 1) if str(number) == str(wanted)]
    if len(chosen := named or numbered) == 1:
        return chosen[0]
    names = ", ".join(shown(chat.title or chat.id) for chat in chats[:_NAMES_SHOWN] if chat.title or chat.id)
    problem = "they are not merged" if wanted is None else f"{wanted!r} does not single one out"
    raise InputError(
        f"it holds {len(chats)} conversations, and {problem}. Choose one with the conversation "
        f"option, by number (1 to {len(chats)})" + (f" or by id or title ({names})." if names else ".")
    )


def _convert(records: list[Located], day_first: bool | None) -> list[dict[str, Any]]:
    spoken = [Located(unwrapped(record), where) for record, where in records if not is_bookkeeping(record)]
    if not spoken:
        raise InputError(
            f"this is not a transcript: it starts with {shown(records[0].value)}. {KNOWN_FORMATS}"
        )
    messages = []
    unanswered: list[str] = []
    for record, where in as_chat_messages(spoken):
        with errors_in(where or "message 1"):
            message = to_openai(record, day_first)
        if message["role"] != "tool":
            unanswered = [call["id"] for call in message.get("tool_calls", ())]
        elif message["tool_call_id"] in unanswered:
            unanswered.remove(message["tool_call_id"])
        elif unanswered and message["tool_call_id"] in (None, message.get("name")):
            # ShareGPT has no call ids: results follow their calls in order.
            message["tool_call_id"] = unanswered.pop(0)
        messages.append(message)
    return messages
