"""Finding the conversations in a file's JSON, whichever program laid it out."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from contextmode.errors import InputError
from contextmode.transcripts.chatgpt import read_chatgpt
from contextmode.transcripts.claude import read_claude
from contextmode.transcripts.claude_code import is_log_entry, read_claude_code
from contextmode.transcripts.formats import fields_of, is_message
from contextmode.transcripts.json_files import KNOWN_FORMATS, Located, numbered, shown

EXPORT_READERS = {"mapping": read_chatgpt, "chat_messages": read_claude}
"""By the field that tells an application's conversation apart."""

_LIST_KEYS = ("messages", "conversations", "conversation", "chat_history", "items", "input", "output")
_ID_KEYS = ("conversation_id", "thread_id", "session_id", "chat_id")


class SavedChat(NamedTuple):
    """One conversation of a file, with its messages still as they were written."""

    id: str | None
    records: list[Located]
    tools: Sequence[Mapping[str, Any]] = ()
    title: str | None = None


def find_chats(values: list[Located]) -> list[SavedChat]:
    """The conversations in the top-level values of one file."""
    if len(values) == 1:
        whole = values[0].value
        values = [Located(whole, "")]
        if isinstance(whole, list) and whole:
            values = numbered(
                whole, "", "conversation" if _unpack(Located(whole[0], "conversation 1")) else "message"
            )
    if any(is_log_entry(value) for value, _ in values):
        return [SavedChat(None, read_claude_code(values))]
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
        return [SavedChat(None, numbered(value, where))]
    if not isinstance(value, Mapping):
        return []
    fields = fields_of(value)
    id = _id(fields, (*_ID_KEYS, "id", "uuid"))
    for field, read in EXPORT_READERS.items():
        if field in fields:
            return [SavedChat(id, read(located), title=_id(fields, ("title", "name")))]
    if isinstance(fields.get("chat_store"), Mapping):
        fields = fields_of(fields["chat_store"])
    if isinstance(store := fields.get("store"), Mapping):
        return [
            SavedChat(key, numbered(chat, f"key {key!r}"))
            for key, chat in store.items()
            if isinstance(chat, list)
        ]
    key = next((key for key in _LIST_KEYS if isinstance(fields.get(key), list)), None)
    # A tool's item can have a list for its `output`.
    if key is None or "call_id" in fields:
        return []
    listed = fields[key]
    if key in ("input", "output"):
        listed = [*_as_items(fields.get("input")), *_as_items(fields.get("output"))]
    records = numbered(listed, where)
    if system := fields.get("system") or fields.get("instructions"):
        records.insert(0, Located({"role": "system", "content": system}, "system"))
    return [SavedChat(id, records, _tools(fields))]


def _as_items(side: Any) -> list[Any]:
    """The `input` or `output` of a Responses call. Input may be just the user's text."""
    return side if isinstance(side, list) else [{"role": "user", "content": side}] if side else []


def _tools(fields: Mapping[str, Any]) -> list[Mapping[str, Any]]:
    tools = fields.get("tools") or fields.get("functions")
    with suppress(TypeError, ValueError, RecursionError):
        tools = json.loads(tools or "")  # ShareGPT holds them as JSON text.
    return [tool for tool in tools if isinstance(tool, Mapping)] if isinstance(tools, list) else []


def _grouped_by_id(messages: list[Located]) -> list[SavedChat]:
    """A flat log names the conversation on each message, or at least on the first of each run."""
    if not any(is_message(message.value) for message in messages):
        raise InputError(
            f"this is not a transcript: it starts with {shown(messages[0].value)}. " + KNOWN_FORMATS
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
