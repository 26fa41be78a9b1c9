"""Reading and appending to the log."""

import secrets
from collections.abc import Collection, Sequence
from typing import Literal, NamedTuple, cast

from sqlalchemy import Connection, bindparam, select

from contextmode.errors import ScopeError
from contextmode.store.address import DEFAULT_SCENE, Address, owner_key
from contextmode.store.database import Database
from contextmode.store.schema import events, owners, sessions

EventKind = Literal[
    "message", "record", "retire", "restore", "task", "system", "pin", "unpin", "modes", "state",
    "helped", "vectors", "erased",
]  # fmt: skip


class Event(NamedTuple):
    seq: int
    kind: EventKind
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


def read_clock(connection: Connection, address: Address) -> Clock:
    row = connection.execute(_CLOCK, {"owner": address.owner}).first()
    return Clock(*row) if row else NEVER_WRITTEN


def advance_clock(database: Database, connection: Connection, address: Address) -> Clock:
    """Take the owner's write lock until the transaction ends, and return this write's clock."""
    while not (row := connection.execute(_ADVANCE, {"owner": address.owner}).first()):
        connection.execute(
            database.insert_if_absent(owners), {"key": address.owner, "epoch": new_epoch(), "tick": 0}
        )
    return Clock(*row)


def new_epoch() -> int:
    # Random, so that an owner who is erased and comes back is never mistaken for the cached one.
    return secrets.randbits(62) + 1


def recorded_scene(connection: Connection, address: Address) -> str:
    """The scene that the session last switched to. Raises if the session is someone else's."""
    row = connection.execute(_SESSION, {"session": address.session}).first()
    if row is None:
        return DEFAULT_SCENE
    if row.owner != address.owner:
        raise _not_yours(address)
    return str(row.scene)


def claim_session(database: Database, connection: Connection, address: Address) -> None:
    row = {
        "key": address.session,
        "owner": address.owner,
        "namespace": address.namespace,
        "id": address.session_id,
        "user_id": address.user_id,
        "scene": DEFAULT_SCENE,
    }
    connection.execute(database.insert_if_absent(sessions), row)
    recorded_scene(connection, address)


def record_scene(database: Database, address: Address, scene: str) -> None:
    with database.transaction() as connection:
        advance_clock(database, connection, address)
        claim_session(database, connection, address)
        connection.execute(sessions.update().where(sessions.c.key == address.session).values(scene=scene))


def append(connection: Connection, address: Address, clock: Clock, new: Sequence[Event]) -> None:
    shared = {"session": address.session, "owner": address.owner, "tick": clock.tick}
    connection.execute(_APPEND, [dict(zip(Event._fields, event, strict=True), **shared) for event in new])


def read_session(connection: Connection, address: Address, after: int) -> list[Event]:
    rows = connection.execute(_SESSION_EVENTS, {"session": address.session, "after": after}).all()
    if rows and rows[0].owner != address.owner:
        raise _not_yours(address)
    return [Event._make(row[:-1]) for row in rows]


def read_owner(
    connection: Connection, address: Address, after: int, until: int, *, messages: bool
) -> list[tuple[str, Event]]:
    """The events of all of an owner's sessions between two ticks, each with its session id."""
    parameters = {"owner": address.owner, "after": after, "until": until}
    rows = connection.execute(_OWNER_EVENTS if messages else _OWNER_RECORDS, parameters)
    return [(row[-1], Event._make(row[:-1])) for row in rows.all()]


def list_sessions(connection: Connection, namespace: str, user_id: str | None) -> dict[str, str | None]:
    """Session ids, each with its user."""
    mine = (
        sessions.c.namespace == namespace
        if user_id is None
        else sessions.c.owner == owner_key(namespace, user_id)
    )
    rows = connection.execute(select(sessions.c.id, sessions.c.user_id).where(mine))
    return dict(sorted(cast(list[tuple[str, str | None]], rows.all())))


def _not_yours(address: Address) -> ScopeError:
    given = "no user_id was given" if address.user_id is None else f"it is not {address.user_id!r}'s"
    return ScopeError(
        f"Session {address.session_id!r} cannot be opened: {given}. Open it as it was first written: "
        "with the same user_id, or with none if it had none."
    )


def read_epochs(connection: Connection, keys: Collection[str]) -> dict[str, int]:
    rows = connection.execute(select(owners.c.key, owners.c.epoch).where(owners.c.key.in_(keys)))
    return {row.key: row.epoch for row in rows}
