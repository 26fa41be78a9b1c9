"""Finding the conversation in a file, whichever library saved it."""

import json
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from os import PathLike
from typing import Any, NamedTuple

from contextmode.errors import InputError
from contextmode.messages import Message
from contextmode.transcripts.formats import fields_of, is_message, to_openai
from contextmode.transcripts.json_files import Located, read_values, shown

_LIST_KEYS = ("messages", "conversations", "conversation", "chat_history", "items")
_ID_KEYS = ("conversation_id", "thread_id", "session_id", "chat_id")
_NAMES_SHOWN = 5
"""How many conversations' ids an error lists, to keep it to one line."""


class SavedChat(NamedTuple):
    """One conversation of a file, with its messages still as they were written."""

    id: str | None
    messages: list[Located]
    tools: Sequence[Mapping[str, Any]] = ()


def read_transcript(
    path: str | PathLike[str], *, conversation: int | str | None = None, day_first: bool | None = None
) -> list[dict[str, Any]]:
    """Read a conversation as OpenAI-style dicts, with `at` where the time is known.

    Args:
        path: JSON or JSON Lines in UTF-8, as OpenAI, LangChain, LlamaIndex or ShareGPT write it.
        conversation: Which one, if the file has several: its id, or its number counting from 1.
        day_first: Whether 01/02/2024 is in February. With None, such a date is refused.

    Raises:
        InputError: It names the line or message, the value and the fix.
    """
    return read_with_tools(path, conversation=conversation, day_first=day_first)[0]


def read_with_tools(
    path: str | PathLike[str], *, conversation: int | str | None = None, day_first: bool | None = None
) -> tuple[list[dict[str, Any]], Sequence[Mapping[str, Any]]]:
    """The same, and the tool schemas that the file holds beside the messages, as a request's body does."""
    values = read_values(path)
    try:
        chosen = _choose(_conversations(values), conversation)
        return _convert(chosen.messages, day_first), chosen.tools
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def as_transcript(messages: Iterable[Any]) -> list[dict[str, Any]]:
    """The same from memory: dicts in any of those forms, or the message objects of any of those libraries."""
    if isinstance(messages, Mapping | bytes) or not isinstance(messages, Iterable):
        raise InputError(f"A transcript is a path or a list of messages, not {type(messages).__name__}.")
    return _convert(_numbered([_plain(message) for message in messages], ""), None)


def _plain(message: Any) -> Any:
    if isinstance(message, Message):
        return {**message.to_openai(), "at": message.at, "priority": message.priority}
    return message.model_dump(mode="json") if hasattr(message, "model_dump") else message


def _conversations(values: list[Located]) -> list[SavedChat]:
    if len(values) == 1:
        whole = values[0].value
        values = [Located(whole, "")]
        if isinstance(whole, list) and whole:
            values = _numbered(whole, "", "conversation" if _unpack(Located(whole[0], "")) else "message")
    unpacked = [_unpack(value) for value in values]
    if not any(unpacked):
        return _grouped_by_id(values)
    for value, found in zip(values, unpacked, strict=True):
        if not found:
            raise InputError(
                f"{value.where}: {shown(value.value)} stands beside whole conversations, but is not one. "
                "Keep one conversation in a file."
            )
    return [conversation for found in unpacked for conversation in found]


def _unpack(located: Located) -> list[SavedChat]:
    """The conversations that a value holds; none if it is a single message or something else."""
    value, where = located
    if isinstance(value, list):
        return [SavedChat(None, _numbered(value, where))]
    if not isinstance(value, Mapping):
        return []
    fields = fields_of(value)
    if isinstance(fields.get("chat_store"), Mapping):
        fields = fields_of(fields["chat_store"])
    if isinstance(store := fields.get("store"), Mapping):
        return [
            SavedChat(key, _numbered(chat, f"key {key!r}"))
            for key, chat in store.items()
            if isinstance(chat, list)
        ]
    for key in _LIST_KEYS:
        if isinstance(fields.get(key), list):
            messages = _numbered(fields[key], where)
            if fields.get("system"):
                messages.insert(0, Located({"role": "system", "content": fields["system"]}, "system"))
            return [SavedChat(_id(fields, (*_ID_KEYS, "id")), messages, _tools(fields))]
    return []


def _tools(fields: Mapping[str, Any]) -> list[Mapping[str, Any]]:
    tools = fields.get("tools") or fields.get("functions")
    with suppress(TypeError, ValueError, RecursionError):
        tools = json.loads(tools or "")  # ShareGPT holds them as JSON text.
    return [tool for tool in tools if isinstance(tool, Mapping)] if isinstance(tools, list) else []


def _grouped_by_id(messages: list[Located]) -> list[SavedChat]:
    """A flat log names the conversation on each message, or at least on the first of each run."""
    if not any(is_message(message.value) for message in messages):
        raise InputError(
            f"this is not a transcript: it starts with {shown(messages[0].value)}. "
            'Give a list of messages such as {"role": "user", "content": "Hi"}, or one on each line.'
        )
    ids = [_id(fields_of(value), _ID_KEYS) if isinstance(value, Mapping) else None for value, _ in messages]
    current = next(filter(None, ids), None)
    groups: dict[str | None, list[Located]] = {}
    for id, message in zip(ids, messages, strict=True):
        current = id or current
        groups.setdefault(current, []).append(message)
    return [SavedChat(*group) for group in groups.items()]


def _id(fields: Mapping[str, Any], keys: tuple[str, ...]) -> str | None:
    return next((str(fields[key]) for key in keys if key in fields), None)


def _numbered(values: list[Any], where: str, noun: str = "message") -> list[Located]:
    prefix = f"{where}, " if where else ""
    return [Located(value, f"{prefix}{noun} {number}") for number, value in enumerate(values, 1)]


def _choose(conversations: list[SavedChat], wanted: int | str | None) -> SavedChat:
    if wanted is None and len(conversations) == 1:
        return conversations[0]
    # A command line gives a number as text, so text is an id if it is one, and otherwise a number.
    named = [found for found in conversations if isinstance(wanted, str) and found.id == wanted]
    numbered = [found for number, found in enumerate(conversations, 1) if str(number) == str(wanted)]
    if len(chosen := named or numbered) == 1:
        return chosen[0]
    ids = ", ".join(shown(found.id) for found in conversations[:_NAMES_SHOWN] if found.id)
    problem = "they are not merged" if wanted is None else f"{wanted!r} does not single one out"
    raise InputError(
        f"it holds {len(conversations)} conversations, and {problem}. Choose one with the conversation "
        f"option, by number (1 to {len(conversations)})" + (f" or by id ({ids})." if ids else ".")
    )


def _convert(records: list[Located], day_first: bool | None) -> list[dict[str, Any]]:
    if not records:
        raise InputError("There are no messages in the transcript.")
    messages = []
    unanswered: list[str] = []
    for record, where in records:
        try:
            message = to_openai(record, day_first)
        except InputError as error:
            raise InputError(f"{where or 'message 1'}: {error}") from None
        if message["role"] != "tool":
            unanswered = [call["id"] for call in message.get("tool_calls", ())]
        elif message["tool_call_id"] in unanswered:
            unanswered.remove(message["tool_call_id"])
        elif unanswered and message["tool_call_id"] in (None, message.get("name")):
            # ShareGPT has no call ids: results follow their calls in order.
            message["tool_call_id"] = unanswered.pop(0)
        messages.append(message)
    return messages
