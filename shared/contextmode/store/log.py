"""Reading and appending to the log."""

import secrets
import time
from collections.abc import Sequence
from typing import NamedTuple

from sqlalchemy import bindparam, func, select

from contextmode.errors import ScopeError
from contextmode.store.address import DEFAULT_SCENE, Address, owner_key
from contextmode.store.connection import Backend, Connection, insert_if_absent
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
_ADVANCE = (
    owners.update()
    .where(owners.c.key == bindparam("owner"))
    .values(tick=owners.c.tick + 1)
    .returning(owners.c.epoch, owners.c.tick)
)
_SESSION = select(sessions.c.owner, sessions.c.scene).where(sessions.c.key == bindparam("session"))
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
_APPEND = events.insert()
_THIS_SESSION = sessions.update().where(sessions.c.key == bindparam("session"))
_NAME = _THIS_SESSION.values(id=bindparam("its_id"), user_id=bindparam("its_user"), time=bindparam("now"))
_SET_SCENE = _THIS_SESSION.values(scene=bindparam("its_scene"))
_LISTED = select(sessions.c.id, sessions.c.user_id).where(sessions.c.id.is_not(None))


def read_clock(connection: Connection, address: Address) -> Clock:
    """The clock of the session's owner."""
    rows = connection.run(_CLOCK, {"owner": address.owner})
    return Clock._make(rows[0]) if rows else NEVER_WRITTEN


def advance_clock(connection: Connection, address: Address) -> Clock:
    """Take the owner's write lock until the transaction ends, and return this write's clock."""
    while not (rows := connection.run(_ADVANCE, {"owner": address.owner})):
        first = Clock(new_epoch(), 1)
        if insert_if_absent(connection, owners, {"key": address.owner, **first._asdict()}):
            return first
    return Clock._make(rows[0])


def new_epoch() -> int:
    # Random, so that an owner who is erased and comes back is never mistaken for the cached one.
    return secrets.randbits(62) + 1


def recorded_scene(connection: Connection, address: Address) -> str:
    """The scene that the session last switched to. Raises if the session is someone else's."""
    rows = connection.run(_SESSION, {"session": address.session})
    owner, scene = rows[0] if rows else (address.owner, DEFAULT_SCENE)
    if owner != address.owner:
        raise _not_yours(address)
    return str(scene)


def owner_of(connection: Connection, session: str) -> str | None:
    rows = connection.run(_SESSION, {"session": session})
    return rows[0][0] if rows else None


def register_session(connection: Connection, address: Address) -> None:
    """Make the session's row, or give back the ids that expiry took. Raises if it is someone else's."""
    row = {
        "key": address.session,
        "owner": address.owner,
        "namespace": address.namespace,
        "id": address.session_id,
        "user_id": address.user_id,
        "scene": DEFAULT_SCENE,
        "time": time.time(),
    }
    if not insert_if_absent(connection, sessions, row):
        recorded_scene(connection, address)
        names = {"its_id": address.session_id, "its_user": address.user_id, "now": row["time"]}
        connection.run(_NAME, {"session": address.session, **names})


def record_scene(database: Backend, address: Address, scene: str) -> None:
    with database.transaction() as connection:
        advance_clock(connection, address)
        register_session(connection, address)
        connection.run(_SET_SCENE, {"session": address.session, "its_scene": scene})


def append(connection: Connection, owner: str, session: str, clock: Clock, new: Sequence[Event]) -> None:
    """Store events under the clock that `advance_clock` gave."""
    place = {"session": session, "owner": owner, "tick": clock.tick}
    connection.run_many(_APPEND, [place | event._asdict() for event in new])


def read_session(connection: Connection, address: Address, after: int, most: int = 2**31 - 1) -> list[Event]:
    """At most `most` of the events that follow position `after`. Raises if they are someone else's."""
    rows = connection.run(_SESSION_EVENTS, {"session": address.session, "after": after, "most": most})
    if rows and rows[0][-1] != address.owner:
        raise _not_yours(address)
    return [Event._make(row[:-1]) for row in rows]


def read_owner(
    connection: Connection, address: Address, after: int, until: int, *, messages: bool
) -> list[tuple[str, Event]]:
    """The events of all of an owner's sessions between two ticks, each with its session id."""
    parameters = {"owner": address.owner, "after": after, "until": until}
    rows = connection.run(_OWNER_EVENTS if messages else _OWNER_RECORDS, parameters)
    return [(row[-1], Event._make(row[:-1])) for row in rows]


def ids_starting(connection: Connection, namespace: str, prefix: str) -> list[str]:
    # Not LIKE, which ignores case in SQLite.
    starts = func.substr(sessions.c.id, 1, len(prefix)) == prefix
    return sorted(row[0] for row in connection.run(_LISTED.where(sessions.c.namespace == namespace, starts)))


def list_sessions(connection: Connection, namespace: str, user_id: str | None) -> dict[str, str | None]:
    """Session ids, each with its user."""
    mine = (
        sessions.c.namespace == namespace
        if user_id is None
        else sessions.c.owner == owner_key(namespace, user_id)
    )
    return dict(sorted((row[0], row[1]) for row in connection.run(_LISTED.where(mine))))


def _not_yours(address: Address) -> ScopeError:
    given = "no user_id was given" if address.user_id is None else f"it is not {address.user_id!r}'s"
    return ScopeError(
        f"Session {address.session_id!r} cannot be opened: {given}. Open it as it was first written: "
        "with the same user_id, or with none if it had none."
    )
