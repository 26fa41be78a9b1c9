"""The sessions table: whose each session is, which scene it is in, and giving an ownerless one to a user."""

import time
from typing import NamedTuple

from sqlalchemy import bindparam, exists, literal_column, select

from contextmode.errors import ScopeError
from contextmode.store import log, rows
from contextmode.store.address import DEFAULT_SCENE, Address, nested_id, owner_key
from contextmode.store.connection import Connection, insert_if_absent
from contextmode.store.fences import Fences
from contextmode.store.schema import events, owners, sessions


class StoredSession(NamedTuple):
    """A row of the sessions table, which describes the fields."""

    key: str
    owner: str
    namespace: str
    id: str | None
    user_id: str | None
    scene: str
    time: float
    root: str | None = None
    claimed: int | None = None


# Not by name, since a read-only store of format 1 lacks the last columns.
_SESSION = select(literal_column("*", sessions.c.key.type)).where(sessions.c.key == bindparam("session"))
_FAMILY = select(sessions).where((sessions.c.key == bindparam("top")) | (sessions.c.root == bindparam("top")))
_TOUCH = sessions.update().where(sessions.c.key == bindparam("session")).values(time=bindparam("now"))
_LISTED = select(sessions.c.id, sessions.c.user_id).where(sessions.c.id.is_not(None))
_DROP_OWNER = owners.delete().where(
    owners.c.key == bindparam("owner"), ~exists().where(sessions.c.owner == bindparam("owner"))
)


def find(connection: Connection, session: str) -> StoredSession | None:
    """The row of the session with this key."""
    found = connection.run(_SESSION, {"session": session})
    return StoredSession(*found[0]) if found else None


def as_it_stands(connection: Connection, address: Address) -> StoredSession:
    """The session's row, whoever's it is, or the one that it would get."""
    return find(connection, address.session) or _first_row(connection, address)


def check(connection: Connection, address: Address) -> StoredSession:
    """Like `as_it_stands`, but raises `ScopeError` if the session is someone else's."""
    if (stored := as_it_stands(connection, address)).owner != address.owner:
        raise log.not_yours(address)
    return stored


def register(connection: Connection, address: Address, scene: str | None = None) -> None:
    """Make the session's row, or give back the ids that expiry took, and record `scene` if one is given.

    Hold the owner's write lock. Raises `ScopeError` if the session is someone else's.
    """
    first = _first_row(connection, address)
    if first.owner == address.owner:
        insert_if_absent(connection, sessions, first._replace(scene=scene or first.scene)._asdict())
    stored = check(connection, address)
    named = stored._replace(id=first.id, user_id=first.user_id or stored.user_id, scene=scene or stored.scene)
    if named != stored:
        rows.replace(connection, sessions, sessions.c.key == address.session, [named._asdict()])
    connection.run(_TOUCH, {"session": address.session, "now": first.time})


def lock_family(connection: Connection, address: Address) -> list[StoredSession]:
    """The session and those nested in it. None can be made or change its owner until the transaction ends."""
    connection.lock(address.root, exclusive=True)
    prefix = nested_id(address.session_id, "")
    return [
        stored
        for stored in (StoredSession(*row) for row in connection.run(_FAMILY, {"top": address.root}))
        if address.session in (address.root, stored.key) or (stored.id or "").startswith(prefix)
    ]


def claim(connection: Connection, fences: Fences, address: Address) -> None:
    """Give a session with no owner, and those nested in it, to the address's user."""
    family = lock_family(connection, address)
    ownerless = [stored.key for stored in family if stored.owner == stored.key]
    if any(
        stored.key == address.session and stored.owner not in (stored.key, address.owner) for stored in family
    ):
        raise ScopeError(f"Session {address.session_id!r} cannot be claimed: it belongs to another user.")
    for owner in sorted([address.owner, *ownerless]):
        log.advance_clock(connection, owner)
    if all(stored.key != address.session for stored in family):
        register(connection, address)  # Its first turn may be under way.
        ownerless.append(address.session)
    number = fences.next_number(connection)
    for session in sorted(ownerless, key=lambda key: key != address.session):
        # A tick of its own, so that caches of the user's sessions read it as new, and whole.
        tick = log.advance_clock(connection, address.owner).tick
        rows.rewrite(connection, events, events.c.session == session, owner=address.owner, tick=tick)
        mine = {"owner": address.owner, "user_id": address.user_id, "claimed": number}
        rows.rewrite(connection, sessions, sessions.c.key == session, **mine)
        drop_owner_if_unused(connection, session)


def drop_owner_if_unused(connection: Connection, owner: str) -> None:
    connection.run(_DROP_OWNER, {"owner": owner})


def list_sessions(connection: Connection, namespace: str, user_id: str | None) -> dict[str, str | None]:
    """Session ids, each with its user."""
    mine = (
        sessions.c.namespace == namespace
        if user_id is None
        else sessions.c.owner == owner_key(namespace, user_id)
    )
    return dict(sorted((row[0], row[1]) for row in connection.run(_LISTED.where(mine))))


def _first_row(connection: Connection, address: Address) -> StoredSession:
    """The row for a session that has none. One nested in a claimed session belongs to whoever claimed that."""
    root = None if address.root == address.session else address.root
    first = StoredSession(
        address.session, address.owner, address.namespace, address.session_id, address.user_id,
        DEFAULT_SCENE, time.time(), root,
    )  # fmt: skip
    if root and address.user_id is None and (top := find(connection, root)) and top.claimed:
        return first._replace(owner=top.owner, user_id=top.user_id, claimed=top.claimed)
    return first
