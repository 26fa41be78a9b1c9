"""Records of format 1, which were stored without the words that introduce them and are read again on loading."""

import json
from collections.abc import Iterable

from contextmode.blocks import MessageKey
from contextmode.store.log import Event
from contextmode.store.payloads import RecordData


def needs_its_message(data: RecordData) -> bool:
    """Whether a record is from format 1, and could mislead if its words turn out to be somebody else's."""
    is_earlier = not data.terms_version and data.origin == "rule" and len(data.sources) == 1
    is_personal = data.kind in ("constraint", "identity", "preference", "contact") or data.action != "state"
    return is_earlier and is_personal and not data.promoted


def messages_needed(rows: Iterable[tuple[str, Event]]) -> set[MessageKey]:
    """Return the messages that the records among these events, each with its session's id, need."""
    records = (
        (session_id, RecordData.from_data(json.loads(event.data)))
        for session_id, event in rows
        if event.kind == RecordData.event_kind and '"terms_version":' not in event.data
    )
    return {(session_id, data.sources[0]) for session_id, data in records if needs_its_message(data)}
