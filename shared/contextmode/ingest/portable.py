"""A session as versioned JSON, and back."""

import json
from itertools import pairwise
from typing import Any, Literal

from pydantic import BaseModel, ValidationError

from contextmode.errors import InputError
from contextmode.ingest.batch import Batch
from contextmode.messages import check_nesting, to_json
from contextmode.policy import describe_invalid
from contextmode.store.address import Address
from contextmode.store.log import Event, EventKind
from contextmode.store.schema import FORMAT
from contextmode.text.redact import Redactor
from contextmode.text.tokens import Tokenizer
from contextmode.view.codec import (
    analysis_name,
    decode_message,
    decode_record,
    encode_message,
    measure,
    record_terms,
)
from contextmode.view.session_view import SessionView

_DERIVED = ("tokens", "analysis")


class _DumpedEvent(BaseModel):
    seq: int
    kind: EventKind
    scene: str | None = None
    time: float | None = None
    data: dict[str, Any]
    native: Any = None


class Dump(BaseModel):
    format: Literal[1]
    session_id: str
    user_id: str | None
    scene: str
    events: list[_DumpedEvent]


def dump(address: Address, scene: str, events: list[Event]) -> dict[str, Any]:
    return {
        "format": FORMAT,
        "session_id": address.session_id,
        "user_id": address.user_id,
        "scene": scene,
        "events": [_dumped(event) for event in events if event.kind != "vectors"],
    }


def parse_dump(data: object) -> Dump:
    try:
        data = json.loads(data) if isinstance(data, str | bytes) else data
        if isinstance(data, dict) and isinstance(data.get("format"), int) and data["format"] > FORMAT:
            raise InputError(
                f"The dump has format {data['format']}, and this version reads up to {FORMAT}. Upgrade contextmode."
            )
        return Dump.model_validate(data)
    except ValidationError as error:
        raise InputError(f"This is not a session dump: {describe_invalid(error)[:300]}") from None
    except (json.JSONDecodeError, UnicodeDecodeError, RecursionError) as error:
        raise InputError(f"This is not a session dump: {error}") from None


def restored_events(source: Dump, tokenizer: Tokenizer, redactor: Redactor | None) -> list[Event]:
    """The dump's events, counted afresh and proven to replay."""
    try:
        events = [_restored(event, tokenizer, redactor) for event in source.events]
        if any(later <= earlier for earlier, later in pairwise([0, *(event.seq for event in events)])):
            raise ValueError("its events are out of order")
        SessionView(tokenizer).apply([source.session_id] * len(events), events)
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise InputError(f"The dump is damaged: {type(error).__name__}: {error}") from None
    return events


def load(batch: Batch, events: list[Event], stored: list[Event]) -> None:
    """Append what the store lacks. Loading a dump twice, or an older one, changes nothing."""
    known = {event.seq: event for event in stored}
    for event in events:
        other = known.get(event.seq)
        if event.seq > batch.view.head:
            batch.events.append(event)
        elif other and _dumped(other) != _dumped(event):
            raise InputError(
                "The store has another version of this session. Forget it first, or load it elsewhere."
            )


def _dumped(event: Event) -> dict[str, Any]:
    data = json.loads(event.data)
    if event.kind == "message":
        data = {key: value for key, value in data.items() if key not in _DERIVED}
    dumped = {"seq": event.seq, "kind": event.kind, "scene": event.scene, "time": event.time, "data": data}
    return {**dumped, "native": json.loads(event.native)} if event.native else dumped


def _restored(event: _DumpedEvent, tokenizer: Tokenizer, redactor: Redactor | None) -> Event:
    check_nesting(event.data)
    check_nesting(event.native)
    data, blob = event.data, None
    native = None if event.native is None else to_json(event.native)
    if event.kind == "message":
        message = decode_message(data, native)
        if message.role not in ("user", "assistant", "tool") or event.scene is None:
            raise ValueError(f"event {event.seq} has no scene, or an unknown role")
        if redactor:
            message = redactor.mask_message(message)
            native = to_json(message.native.data()) if message.native else None
        counts, blob = measure(message, tokenizer)
        data = {
            **data,
            **encode_message(message),
            "tokens": counts,
            "analysis": analysis_name(tokenizer),
        }
    elif event.kind in ("record", "state") and redactor:
        data = redactor.mask_data(data)
    if event.kind == "record":
        blob = record_terms(decode_record(data, "", event.scene, event.seq))
    return Event(event.seq, event.kind, event.scene, event.time, to_json(data), native, blob)
