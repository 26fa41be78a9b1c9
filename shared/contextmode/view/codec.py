"""Messages and records as the JSON that the log holds. Fields at their default are left out."""

import json
import sys
from dataclasses import fields
from datetime import datetime
from functools import partial
from typing import Any

from contextmode.messages import Message, Native, ToolCall
from contextmode.recall.index import pack_terms
from contextmode.recall.marks import marks_of
from contextmode.records import Record
from contextmode.text.quoting import spoken_line
from contextmode.text.terms import TERMS_VERSION, term_ids
from contextmode.text.tokens import Tokenizer

_LONGEST_LINE = 4000
_MESSAGE_FIELDS = ("name", "id", "tool_calls", "tool_call_id", "parts", "reasoning")
_RECORD_DEFAULTS = {
    field.name: field.default
    for field in fields(Record)
    if field.name not in ("at", "session_id", "scene", "seq")
}


def analysis_name(tokenizer: Tokenizer) -> str:
    """What stored counts and terms were made by. A reader with another name makes its own."""
    return f"{tokenizer.name}/{TERMS_VERSION}"


def measure(message: Message, tokenizer: Tokenizer) -> tuple[tuple[int, int, int], bytes]:
    """A message's tokens, its tokens as a quoted line and its marks; and its search terms."""
    text = message.text
    is_quotable = message.role != "tool" and not message.tool_calls and 0 < len(text) <= _LONGEST_LINE
    line_tokens = tokenizer.count(spoken_line(message.speaker, text)) if is_quotable else 0
    for call in message.tool_calls:
        text += f" {call.name} {call.arguments}"
    if message.role == "tool" and "\\u" in text:
        text = _unescaped(text)
    return (tokenizer.count_message(message), line_tokens, marks_of(message.text)), pack_terms(term_ids(text))


def record_terms(record: Record) -> bytes:
    return pack_terms(term_ids(f"{record.key or ''} {record.text}"))


def encode_message(message: Message) -> dict[str, Any]:
    data: dict[str, Any] = {"role": message.role, "text": message.text}
    for name in _MESSAGE_FIELDS:
        if value := getattr(message, name):
            data[name] = value
    if message.at:
        data["at"] = message.at.isoformat()
    if message.priority != "background":
        data["priority"] = message.priority
    if message.native:
        data["framework"] = message.native.framework
    return data


def decode_message(data: dict[str, Any], native: str | None) -> Message:
    get = data.get
    role: Any = sys.intern(data["role"])
    at, calls, parts = get("at"), get("tool_calls"), get("parts")
    return Message(
        role,
        data["text"],
        get("name"),
        get("id"),
        datetime.fromisoformat(at) if at else None,
        get("priority", "background"),
        tuple(map(ToolCall._make, calls)) if calls else (),
        get("tool_call_id"),
        tuple(parts) if parts else (),
        get("reasoning", ""),
        Native(data["framework"], partial(json.loads, native)) if native else None,
    )


def encode_record(record: Record) -> dict[str, Any]:
    data = {
        name: value
        for name, default in _RECORD_DEFAULTS.items()
        if (value := getattr(record, name)) != default
    }
    if record.at:
        data["at"] = record.at.isoformat()
    if record.scene is None:
        data["promoted"] = True
    return data


def decode_record(data: dict[str, Any], session_id: str, scene: str | None, seq: int) -> Record:
    get = data.get
    at = get("at")
    return Record(
        data["kind"],
        data["text"],
        get("key"),
        get("value"),
        get("action", "state"),
        get("standing", False),
        get("safety", False),
        get("origin", "rule"),
        get("speaker", "user"),
        datetime.fromisoformat(at) if at else None,
        session_id,
        None if get("promoted") else scene,
        tuple(get("sources", ())),
        seq,
    )


def _unescaped(text: str) -> str:
    """JSON whose Chinese was written as \\u escapes, made searchable."""
    try:
        return json.dumps(json.loads(text), ensure_ascii=False)
    except (ValueError, RecursionError):
        return text
