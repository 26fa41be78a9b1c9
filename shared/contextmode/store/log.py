"""Reading and appending to the log."""

import json
import secrets
from collections.abc import Sequence
from typing import NamedTuple

from sqlalchemy import bindparam, select

from contextmode.errors import ScopeError
from contextmode.store import guests, rows
from contextmode.store.address import Address, session_key
from contextmode.store.connection import Connection, insert_if_absent
from contextmode.store.schema import events, owners, sessions


class Event(NamedTuple):
    """One row of the log. `seq` is its position in its session, from 1."""

    seq: int
    kind: str
    """Which class of `payloads` describes `data`."""
    scene: str | None
    """The scene whose erasure removes it. None for what belongs to the whole session."""
    time: float | None
    """When its retention period started. None for what never expires."""
    data: str
    native: str | None = None
    blob: bytes | None = None
    """Search terms or vectors, which can always be computed again."""


class Clock(NamedTuple):
    """How far an owner's log has got. A cache with the same clock is up to date."""

    epoch: int
    tick: int


NEVER_WRITTEN = Clock(0, 0)

_EVENT = [events.c[name] for name in Event._fields]
_CLOCK = select(owners.c.epoch, owners.c.tick).where(owners.c.key == bindparam("owner"))
_LOCK = _CLOCK.with_for_update()
_ADVANCE = (
    owners.update()
    .where(owners.c.key == bindparam("owner"))
    .values(tick=owners.c.tick + 1)
    .returning(owners.c.epoch, owners.c.tick)
)
_NEW_EPOCH = _ADVANCE.values(epoch=bindparam("its_epoch"))
_SESSION_EVENTS = (
    select(*_EVENT, events.c.owner)
    .where(events.c.session == bindparam("session"), events.c.seq > bindparam("after"))
    .order_by(events.c.seq)
    .limit(bindparam("most"))
)
_OWNER_EVENTS = (
    select(*_EVENT, sessions.c.id)
    .join(sessions, sessions.c.key == events.c.session)
    .where(
        events.c.owner == bindparam("owner"),
        events.c.tick > bindparam("after"),
        events.c.tick <= bindparam("until"),
    )
    .order_by(events.c.tick, events.c.seq)
)
_OWNER_RECORDS = _OWNER_EVENTS.where(
    (events.c.kind == "record") | (events.c.kind == "retire") | (events.c.kind == "restore")
)
_MESSAGE = select(events.c.data).where(
    *(events.c[name] == bindparam(name) for name in ("owner", "session", "seq")), events.c.kind == "message"
)
_APPEND = events.insert()


def read_clock(connection: Connection, address: Address) -> Clock:
    """The clock of the session's owner."""
    found = connection.run(_CLOCK, {"owner": address.owner})
    return Clock._make(found[0]) if found else NEVER_WRITTEN


def begin_write(connection: Connection, address: Address) -> Clock:
    """Take the locks that a write to a session needs, and return the write's clock.

    Every transaction locks in one order: the outermost session, then owners by key, then the store's settings.
    The first lets an erasure or a claim wait for a session that is only now being made.
    """
    connection.lock(address.root, exclusive=False)
    return advance_clock(connection, address.owner)


def advance_clock(connection: Connection, owner: str) -> Clock:
    """Take the owner's write lock until the transaction ends, and return the clock's next tick."""
    while not (found := connection.run(_ADVANCE, {"owner": owner})):
        first = Clock(_random_epoch(), 1)
        if insert_if_absent(connection, owners, {"key": owner, **first._asdict()}):
            return first
    return Clock._make(found[0])


def lock_owner(connection: Connection, owner: str) -> None:
    """Take the owner's write lock until the transaction ends, if anything of theirs is stored."""
    connection.run(_LOCK, {"owner": owner})


def start_epoch(connection: Connection, owner: str) -> Clock:
    """Void every cache of an owner whose write lock is held, and return the new clock."""
    return Clock._make(connection.run(_NEW_EPOCH, {"owner": owner, "its_epoch": _random_epoch()})[0])


def _random_epoch() -> int:
    # Random, so that an owner who is erased and comes back is never mistaken for the cached one.
    return secrets.randbits(62) + 1


def append(connection: Connection, owner: str, session: str, clock: Clock, new: Sequence[Event]) -> None:
    """Store events under the clock that `advance_clock` gave."""
    place = {"session": session, "owner": owner, "tick": clock.tick}
    connection.run_many(_APPEND, [place | event._asdict() for event in new])
    guests.note(connection, session, [event.data for event in new if event.kind == "message"])


def update_analysis(connection: Connection, address: Address, epoch: int, fresh: Sequence[Event]) -> None:
    """Store new data and blobs for events, in order, unless anything was erased since they were read in `epoch`."""
    lock_owner(connection, address.owner)
    if read_clock(connection, address).epoch == epoch:
        span = (events.c.session == address.session) & events.c.seq.between(fresh[0].seq, fresh[-1].seq)
        changes = {event.seq: {"data": event.data, "blob": event.blob} for event in fresh}
        rows.replace(
            connection,
            events,
            span,
            [row | changes.get(row["seq"], {}) for row in rows.read(connection, events, span)],
        )


def read_session(connection: Connection, address: Address, after: int, most: int = 2**31 - 1) -> list[Event]:
    """At most `most` of the events that follow position `after`. Raises if they are someone else's."""
    found = connection.run(_SESSION_EVENTS, {"session": address.session, "after": after, "most": most})
    if found and found[0][-1] != address.owner:
        raise not_yours(address)
    return [Event._make(row[:-1]) for row in found]


def read_text(connection: Connection, address: Address, session_id: str, seq: int) -> str:
    """The text of one message in any of the owner's sessions, or "" if it has gone."""
    place = {"owner": address.owner, "session": session_key(address.namespace, session_id), "seq": seq}
    return "".join(json.loads(data).get("text", "") for (data,) in connection.run(_MESSAGE, place))


def read_owner(
    connection: Connection, address: Address, after: int, until: int, *, messages: bool
) -> list[tuple[str, Event]]:
    """The events of all of an owner's sessions between two ticks, each with its session id."""
    parameters = {"owner": address.owner, "after": after, "until": until}
    found = connection.run(_OWNER_EVENTS if messages else _OWNER_RECORDS, parameters)
    return [(row[-1], Event._make(row[:-1])) for row in found]


def not_yours(address: Address) -> ScopeError:
    given = "no user_id was given" if address.user_id is None else f"it is not {address.user_id!r}'s"
    return ScopeError(
        f"Session {address.session_id!r} cannot be opened: {given}. Open it as it was first written: "
        "with the same user_id, or with none if it had none. `claim` gives a session with none to a user."
    )
