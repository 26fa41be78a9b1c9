"""A session as versioned JSON, and back."""

import json
from dataclasses import replace
from itertools import pairwise
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import BaseModel, Field, FiniteFloat, ValidationError

from contextmode.errors import InputError
from contextmode.messages import check_nesting, to_json
from contextmode.policy import describe_invalid
from contextmode.store.address import Address, as_name
from contextmode.store.log import Event
from contextmode.store.payloads import PAYLOADS, MessageData, Payload, RecordData, SetState, SetTask, Vectors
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
from contextmode.write.batch import check_size

_DERIVED = ("tokens", "analysis")
"""What the loading store works out again, with its own tokenizer."""


class _DumpedEvent(BaseModel):
    seq: Annotated[int, Field(gt=0, lt=2**53)]
    kind: str
    scene: str | None = None
    time: FiniteFloat | None = None
    data: dict[str, Any]
    native: Any = None


class Dump(BaseModel):
    format: Literal[1, 2]
    session_id: str
    user_id: str | None
    scene: str
    events: list[_DumpedEvent]


def dump(address: Address, scene: str, events: list[Event]) -> dict[str, Any]:
    """A session's events as JSON data. `scene` is its recorded one."""
    return {
        "format": FORMAT,
        "session_id": address.session_id,
        "user_id": address.user_id,
        "scene": scene,
        "events": [_dumped(event) for event in events if event.kind != "vectors"],
    }


def parse_dump(data: object) -> Dump:
    """Read a dump from its data or its JSON text. `restored_events` checks what each event holds."""
    try:
        data = json.loads(data) if isinstance(data, str | bytes) else data
        if isinstance(data, dict) and isinstance(data.get("format"), int) and data["format"] > FORMAT:
            raise InputError(
                f"The dump has format {data['format']}, and this version reads up to {FORMAT}. Upgrade contextmode."
            )
        return Dump.model_validate(data)
    except ValidationError as error:
        raise InputError(f"This is not a session dump: {describe_invalid(error)[:300]}") from None
    except InputError:
        raise
    except (ValueError, RecursionError) as error:
        raise InputError(f"This is not a session dump: {error}") from None


def restored_events(source: Dump, tokenizer: Tokenizer, redactor: Redactor | None) -> list[Event]:
    """The dump's events, counted afresh and proven to replay."""
    try:
        events = [_restored(event, tokenizer, redactor) for event in source.events]
        if any(later <= earlier for earlier, later in pairwise([0, *(event.seq for event in events)])):
            raise ValueError("its events are out of order")
        SessionView(tokenizer).apply([source.session_id] * len(events), events)
    except ValidationError as error:
        raise InputError(f"The dump is damaged: {describe_invalid(error)[:300]}") from None
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise InputError(f"The dump is damaged: {type(error).__name__}: {error}") from None
    return events


class LoadPlan(NamedTuple):
    """How a dump goes on from what is stored."""

    head: int
    """The last stored event that the dump could hold, which vectors are not."""
    new: list[Event]
    displaced: list[Event]
    """Vectors that were made after an earlier load, in places that the new events need. They move to the end."""

    def events(self) -> list[Event]:
        moved = (event._replace(seq=self.new[-1].seq + n) for n, event in enumerate(self.displaced, 1))
        return [*self.new, *moved]


def plan_load(events: list[Event], stored: list[Event]) -> LoadPlan:
    """What the store lacks. Loading a dump twice, or an older one, changes nothing."""
    head = max((event.seq for event in stored if event.kind != "vectors"), default=0)
    known = {event.seq: event for event in stored if event.seq <= head}
    last, dumped = events[-1].seq if events else 0, {event.seq for event in events}
    # What the dump lacks from before its end was erased elsewhere, and must not live on here.
    is_other = any(e.seq < last and e.seq not in dumped and e.kind != "vectors" for e in stored) or any(
        _dumped(known[event.seq]) != _dumped(event) for event in events if event.seq in known
    )
    if is_other:
        raise InputError(
            "The store has another version of this session. Forget it first, or load it elsewhere."
        )
    new = [event for event in events if event.seq > head]
    return LoadPlan(head, new, [event for event in stored if event.seq > head] if new else [])


def _dumped(event: Event) -> dict[str, Any]:
    data = json.loads(event.data)
    if event.kind == "message":
        data = {key: value for key, value in data.items() if key not in _DERIVED}
    dumped = {"seq": event.seq, "kind": event.kind, "scene": event.scene, "time": event.time, "data": data}
    return {**dumped, "native": json.loads(event.native)} if event.native else dumped


def _checked(event: _DumpedEvent) -> Payload:
    """The event's data. Data of another shape might replay, and then fail every build."""
    for value in (*event.data.values(), event.native):
        check_nesting(value)
    data = PAYLOADS[event.kind].validate(event.data)
    # Without these, `clear` and retention would pass it by.
    if isinstance(data, Vectors) or {event.scene is not None, event.time is not None} != {data.in_scene}:
        raise ValueError(f"event {event.seq} has the wrong scene or time for its kind")
    if event.scene is not None:
        as_name(event.scene, "A scene")
    return data


def _restored(event: _DumpedEvent, tokenizer: Tokenizer, redactor: Redactor | None) -> Event:
    data, blob = _checked(event), None
    native = None if event.native is None else to_json(event.native)
    if isinstance(data, MessageData):
        message = check_size(decode_message(data, native))
        if redactor:
            message = redactor.mask_message(message)
            native = to_json(message.native.data()) if message.native else None
        counts, blob = measure(message, tokenizer)
        data = replace(encode_message(message, data), tokens=counts, analysis=analysis_name(tokenizer))
    elif isinstance(data, RecordData | SetState) and redactor:
        data = data.from_data(redactor.mask_data(data.to_data()))
    elif isinstance(data, SetTask) and redactor:
        data.params = redactor.mask_data(data.params)
    if isinstance(data, RecordData):
        blob = record_terms(decode_record(data, "", event.scene, event.seq))
    return Event(event.seq, event.kind, event.scene, event.time, to_json(data.to_data()), native, blob)
