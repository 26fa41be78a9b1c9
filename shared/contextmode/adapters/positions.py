"""Where a graph's list stands against the log, for the cases that the list alone cannot settle."""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from contextmode.messages import Message
from contextmode.session import Session
from contextmode.view.entry import Entry

Fields = Sequence[dict[str, Any]]
"""The fields of each message in a list, `id` among them."""


class Bearings(NamedTuple):
    held: int | None
    """How far into the list its last live message is: 0 if it has none, and None if the session has none."""
    rivals: Sequence[Message] = ()
    """The questions that the log has right after that message. The list gave them up, or never had them."""


class Erasure(NamedTuple):
    at: float
    """When the session or a scene of it was last erased, in Unix time."""
    held: Collection[str | None]
    """The ids of the messages that the session has now, retired ones too."""
    resumed: int | None
    """The index of the list's first message that has been stored since, if one has."""


def bearings(session: Session, fields: Fields) -> Bearings:
    """Return where the list leaves the log. If it goes on from the log's end, only its own end is read."""
    with session._scope.read() as view:
        if not (live := view.live):
            return Bearings(None)
        if held := _end_of(fields, {live[-1].message.id}):
            return Bearings(held)
        by_id = {entry.message.id: entry for entry in live}
        if not (held := _end_of(fields, by_id)):
            return Bearings(0)
        last = by_id[fields[held - 1]["id"]].seq
        return Bearings(held, [e.message for e in live if e.follows == last and e.message.role == "user"])


def last_erasure(session: Session, fields: Fields) -> Erasure | None:
    """Return the session's last erasure, or None if the list can hold nothing from before one."""
    scope = session._scope
    with scope.read() as view:
        if not fields or (view.live and not view.erased_at and view.live[0].message.id == fields[0]["id"]):
            return None
        with scope.runtime.database.read() as connection:
            at = scope.runtime.database.fences.erased_at(connection, scope.address)
        if not at:
            return None
        entries = (item for item in view.items.values() if isinstance(item, Entry))
        times = {entry.message.id: entry.time or 0 for entry in entries if entry.message.id}
    return Erasure(
        at, times, next((n for n, each in enumerate(fields) if times.get(each["id"], 0) > at), None)
    )


def _end_of(fields: Fields, ids: Collection[str | None]) -> int:
    """How far into the list the last message with one of these ids is, or 0."""
    for end in range(len(fields), 0, -1):
        if (id := fields[end - 1]["id"]) and id in ids:
            return end
    return 0
