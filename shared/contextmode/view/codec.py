"""Turning messages and records into the payloads of events and back, and what is worked out on the way in."""

import json
import re
import sys
from dataclasses import fields
from datetime import datetime
from functools import partial
from typing import Any

from contextmode.messages import Message, Native, ToolCall
from contextmode.recall.index import pack_terms
from contextmode.recall.passages import pack_passages
from contextmode.records import Record
from contextmode.store.payloads import MessageData, RecordData
from contextmode.text.quoting import spoken_line
from contextmode.text.terms import TERMS_VERSION, term_ids
from contextmode.text.tokens import Tokenizer
from contextmode.usage import UNSEEN_REQUEST, Receipt

_LONGEST_QUOTATION = 4000
"""In characters. A longer message is never quoted whole, so it is not worth counting a second time."""
_SIGNED_IN_FORMAT_1 = re.compile(
    r'"outlines":\[\[|(?:"signature":"[^"]+"|"redacted_thinking")[^{}]*\},"seal":'
)
"""Format 1 shows only in each plugin's native payload that reasoning is signed."""
_RECORD_FIELDS = [
    each.name for each in fields(Record) if each.name not in ("at", "session_id", "scene", "seq")
]
"""Those that are stored as they are. The event's own columns give a record's session, scene and position."""


def analysis_name(tokenizer: Tokenizer) -> str:
    """What stored counts and terms were made by. A reader with another name makes its own."""
    return f"{tokenizer.name}/{TERMS_VERSION}"


def is_outdated(data: MessageData, tokenizer: Tokenizer) -> bool:
    """Whether an earlier version analysed a message, with this tokenizer. Another's counts may still be in use."""
    name, _, version = (data.analysis or "").rpartition("/")
    return name == tokenizer.name and int(version) < TERMS_VERSION


def measure(message: Message, tokenizer: Tokenizer) -> tuple[tuple[int, int], bytes]:
    """A message's tokens and its tokens as a quoted line; and its passages with their search terms."""
    text = message.text
    is_quotable = message.role != "tool" and not message.tool_calls and 0 < len(text) <= _LONGEST_QUOTATION
    line_tokens = tokenizer.count(spoken_line(message.speaker, text)) if is_quotable else 0
    return (tokenizer.count_message(message), line_tokens), pack_passages(message)


def record_terms(record: Record) -> bytes:
    return pack_terms(term_ids(f"{record.key or ''} {record.text}"))


def encode_message(message: Message, like: MessageData | None = None) -> MessageData:
    """The payload for a message. `like` gives the fields that say how it came, such as `resent`."""
    assert message.role != "system", "System text is stored by `SetSystem`."
    own = {
        "role": message.role,
        "text": message.text,
        "name": message.name or None,
        "id": message.id or None,
        "at": message.at.isoformat() if message.at else None,
        "priority": message.priority,
        "tool_calls": message.tool_calls or (),
        "tool_call_id": message.tool_call_id or None,
        "parts": message.parts or (),
        "reasoning": message.reasoning or "",
        "signed": message.signed,
        "receipt": message.receipt,
        "extras": message.extras,
        "user_id": message.user_id,
        "framework": message.native.framework if message.native else None,
    }
    return MessageData.from_data(vars(like) | own if like else own)


def decode_message(data: MessageData, native: str | None) -> Message:
    """The stored message. Its `native` JSON is parsed only if a plugin asks for it."""
    role: Any = sys.intern(data.role)
    signed, receipt = data.signed, Receipt(*data.receipt) if data.receipt else None
    if data.reasoning and not signed and native and _SIGNED_IN_FORMAT_1.search(native):
        signed, receipt = True, Receipt(request=UNSEEN_REQUEST)
    # By position, which takes half the time of keywords, for every message of a session that is loaded.
    return Message(
        role,
        data.text,
        data.name,
        data.id,
        datetime.fromisoformat(data.at) if data.at else None,
        data.priority,
        tuple(map(ToolCall._make, data.tool_calls)) if data.tool_calls else (),
        data.tool_call_id,
        tuple(data.parts),
        data.reasoning,
        Native(data.framework, partial(json.loads, native)) if native and data.framework else None,
        signed,
        receipt,
        data.extras,
        data.user_id,
    )


def encode_record(record: Record) -> RecordData:
    return RecordData(
        **{name: getattr(record, name) for name in _RECORD_FIELDS},
        at=record.at.isoformat() if record.at else None,
        promoted=record.scene is None,
        terms_version=TERMS_VERSION,
    )


def decode_record(data: RecordData, session_id: str, scene: str | None, seq: int) -> Record:
    record = Record(**{name: getattr(data, name) for name in _RECORD_FIELDS}, session_id=session_id, seq=seq)
    record.at = datetime.fromisoformat(data.at) if data.at else None
    record.scene = None if data.promoted else scene
    record.sources = tuple(data.sources)
    return record
