"""The only code that deletes from the log. Each erasure changes the owner's epoch, which voids all caches.

`Database.scrub` then removes what the deleted rows left in the files.
"""

import json
from collections.abc import Sequence
from typing import Any

from sqlalchemy import ColumnElement, exists, func, null, or_, select

from contextmode.store import boards, settings
from contextmode.store.address import Address
from contextmode.store.connection import Connection
from contextmode.store.database import Database
from contextmode.store.log import Clock, Event, append, new_epoch, recorded_scene
from contextmode.store.payloads import PAYLOADS, Erased, MessageData
from contextmode.store.schema import board_authors as authors
from contextmode.store.schema import events, leases, owners, sessions
from contextmode.store.tombstones import TOMBSTONES, tombstone


def erase_user(database: Database, owner: str) -> list[str]:
    """Erase all of an owner's sessions. Returns their ids."""
    with database.transaction() as connection:
        return _erase_sessions(connection, owner, sessions.c.owner == owner)


def erase_session(database: Database, owner: str, session: str) -> list[str]:
    """Erase one of an owner's sessions. Returns its id, if it had one."""
    with database.transaction() as connection:
        return _erase_sessions(connection, owner, sessions.c.key == session)


def erase_scene(database: Database, address: Address, scene: str) -> None:
    """Erase a scene's events and posts. The session's task and pins stay."""
    with database.transaction() as connection:
        recorded_scene(connection, address)  # Raises if another owner has taken the id.
        if _lock(connection, address.owner, address.session) and _erase_part(
            connection,
            address.owner,
            address.session,
            events.c.scene == scene,
            authors.c.scene == scene,
            Erased(),
        ):
            settings.note_erasure(connection)


def erase_vectors(database: Database, address: Address, after: int) -> None:
    """Free the sequence numbers that vectors hold at the end of a session."""
    with database.transaction() as connection:
        if _lock(connection, address.owner, address.session):
            last = (events.c.session == address.session) & (events.c.seq > after)
            connection.run(events.delete().where(last, events.c.kind == "vectors"))
            _new_epoch(connection, address.owner)


def expire(database: Database, namespace: str, cutoff: float, owner: str | None = None) -> None:
    """Erase what is older than `cutoff`, of one owner or the whole namespace."""
    which = sessions.c.namespace == namespace if owner is None else sessions.c.owner == owner
    is_due = or_(
        exists().where(events.c.session == sessions.c.key, events.c.time < cutoff),
        exists().where(authors.c.session == sessions.c.key, authors.c.time < cutoff),
        (sessions.c.time < cutoff) & sessions.c.id.is_not(None) & _is_empty(),
    )
    with database.read() as connection:
        found = connection.run(select(sessions.c.owner, sessions.c.key).where(which, is_due))
    for its_owner, session in found:
        with database.transaction() as connection:
            # Every worker sweeps, so another may have got here first.
            if _lock(connection, its_owner, session, is_due):
                _expire_session(connection, its_owner, session, cutoff)


def _erase_sessions(connection: Connection, owner: str, which: ColumnElement[bool]) -> list[str]:
    if _new_epoch(connection, owner) is None:
        return []
    chosen = which & (sessions.c.owner == owner)
    keys = select(sessions.c.key).where(chosen)
    connection.run(events.delete().where(events.c.session.in_(keys)))
    connection.run(leases.delete().where(leases.c.session.in_(keys)))
    boards.remove_written_by(connection, authors.c.session.in_(keys))
    erased = connection.run(sessions.delete().where(chosen).returning(sessions.c.id))
    connection.run(owners.delete().where(owners.c.key == owner, ~exists().where(sessions.c.owner == owner)))
    settings.note_erasure(connection)
    return sorted(row[0] for row in erased if row[0] is not None)


def _expire_session(connection: Connection, owner: str, session: str, cutoff: float) -> None:
    is_old = events.c.time < cutoff
    is_marker = events.c.kind == "erased"
    newest = select(events.c.kind, events.c.data).where(
        events.c.session == session, is_marker | (is_old & (events.c.kind == "message"))
    )
    rows = connection.run(newest.order_by(is_marker, events.c.seq.desc()))
    note = Erased(_tombstones(rows))
    _erase_part(connection, owner, session, is_old | is_marker, authors.c.time < cutoff, note)
    # The ids are personal data too. The keys, which are digests, still keep the session its owner's.
    connection.run(
        sessions.update().where(sessions.c.key == session, _is_empty()).values(id=null(), user_id=null())
    )
    settings.note_erasure(connection)


def _tombstones(newest_first: Sequence[Sequence[Any]]) -> list[int]:
    found: list[int] = []
    for kind, text in newest_first:
        match PAYLOADS[kind].from_data(json.loads(text)):
            case MessageData(amends=None) as message:
                found.append(tombstone(message.role, message.text))
            case Erased(expired=[*earlier]):
                found += reversed(earlier)
        if len(found) >= TOMBSTONES:
            break
    return found[:TOMBSTONES][::-1]


def _erase_part(
    connection: Connection,
    owner: str,
    session: str,
    rows: ColumnElement[bool],
    posts: ColumnElement[bool],
    note: Erased,
) -> bool:
    """Returns whether there was anything to erase."""
    mine = events.c.session == session
    head = connection.run(select(func.max(events.c.seq)).where(mine))[0][0] or 0
    had_rows = connection.run(events.delete().where(mine, rows).returning(events.c.seq))
    had_posts = boards.remove_written_by(connection, (authors.c.session == session) & posts)
    if clock := _new_epoch(connection, owner):
        # The marker keeps sequence numbers from being used twice.
        append(
            connection,
            owner,
            session,
            clock,
            [Event(head + 1, "erased", None, None, json.dumps(note.to_data()))],
        )
    return bool(had_rows) or had_posts


def _is_empty() -> ColumnElement[bool]:
    """Whether a session has nothing left that could expire."""
    has_events = exists().where(events.c.session == sessions.c.key, events.c.time.is_not(None))
    return ~has_events & ~exists().where(authors.c.session == sessions.c.key)


def _lock(connection: Connection, owner: str, session: str, *conditions: ColumnElement[bool]) -> bool:
    """Take the owner's write lock, and say whether the session is then still theirs and as described."""
    connection.run(select(owners.c.key).where(owners.c.key == owner).with_for_update())
    same = select(sessions.c.key).where(sessions.c.key == session, sessions.c.owner == owner, *conditions)
    return bool(connection.run(same))


def _new_epoch(connection: Connection, owner: str) -> Clock | None:
    change = owners.update().where(owners.c.key == owner).values(epoch=new_epoch(), tick=owners.c.tick + 1)
    rows = connection.run(change.returning(owners.c.epoch, owners.c.tick))
    return Clock._make(rows[0]) if rows else None
