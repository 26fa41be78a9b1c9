"""The only code that takes anything out of the log. Each erasure changes the owner's epoch, which voids all caches.

`Database.scrub` then removes what the erased rows left in the files.
"""

import json
from collections.abc import Callable, Sequence
from typing import Any

from sqlalchemy import ColumnElement, exists, func, or_, select

from contextmode.store import boards, log, ownership, rows, settings
from contextmode.store.address import Address
from contextmode.store.connection import Connection
from contextmode.store.database import Database
from contextmode.store.fences import scene_key
from contextmode.store.log import Event
from contextmode.store.ownership import StoredSession
from contextmode.store.payloads import PAYLOADS, Erased, MessageData
from contextmode.store.schema import board_authors as authors
from contextmode.store.schema import events, guests, leases, sessions
from contextmode.store.tombstones import TOMBSTONES, tombstone


def erase_user(database: Database, owner: str) -> list[StoredSession]:
    """Erase all of a user's sessions, and return them."""
    with database.transaction(owner) as connection:
        # Even with nothing stored, since a first write may be under way.
        log.advance_clock(connection, owner)
        erased = _erase_sessions(connection, owner, sessions.c.owner == owner)
        # A call that gives only a session's id does not know whose the session was.
        database.fences.record(connection, [owner, *(stored.key for stored in erased)])
        if erased:
            settings.note_erasure(connection)
    return erased


def erase_session(database: Database, address: Address) -> list[StoredSession]:
    """Erase a session and those nested in it, whoever's they are, and return them."""
    with database.transaction(address.root) as connection:
        family = ownership.lock_family(connection, address)
        for owner in sorted({stored.owner for stored in family}):
            log.advance_clock(connection, owner)
        for stored in family:
            _erase_sessions(connection, stored.owner, sessions.c.key == stored.key)
        database.fences.record(connection, [address.session])
        if family:
            settings.note_erasure(connection)
    return family


def erase_scene(database: Database, address: Address, scene: str) -> None:
    """Erase a scene's events and posts. The session's task and pins stay."""
    with database.transaction(address.owner) as connection:
        connection.lock(address.root, exclusive=True)
        ownership.check(connection, address)
        had_any = _lock(connection, address.owner, address.session) and _erase_part(
            connection,
            address.owner,
            address.session,
            events.c.scene == scene,
            authors.c.scene == scene,
            Erased(),
        )
        database.fences.record(connection, [scene_key(address, scene)])
        if had_any:
            settings.note_erasure(connection)


def erase_vectors(database: Database, address: Address, after: int) -> None:
    """Free the sequence numbers that vectors hold at the end of a session."""
    with database.transaction(address.owner) as connection:
        if _lock(connection, address.owner, address.session):
            last = (events.c.session == address.session) & (events.c.seq > after)
            rows.remove(connection, events, last & (events.c.kind == "vectors"))
            log.start_epoch(connection, address.owner)


def revise(
    database: Database,
    owner: str,
    change: Callable[[str, list[Event]], Sequence[Event]],
    also: Callable[[Connection], None] | None = None,
) -> bool:
    """Erase parts of an owner's sessions, in one transaction. Returns whether anything changed.

    `change` gets each session's id and its events, and returns those to keep, each as it was or rewritten.
    `also` runs in the same transaction.
    """
    with database.transaction(owner) as connection:
        log.lock_owner(connection, owner)
        changed = False
        for session, id in connection.run(
            select(sessions.c.key, sessions.c.id).where(sessions.c.owner == owner)
        ):
            stored = {row["seq"]: row for row in rows.read(connection, events, events.c.session == session)}
            old = [Event(*(row[name] for name in Event._fields)) for row in stored.values()]
            if (kept := list(change(id or "", list(old)))) != old:
                new = [stored[event.seq] | event._asdict() for event in kept]
                rows.replace(connection, events, events.c.session == session, new)
                _mark_erasure(connection, owner, session, old[-1].seq, Erased())
                changed = True
        if also:
            also(connection)
        if changed:
            settings.note_erasure(connection)
    return changed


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
        with database.transaction(its_owner) as connection:
            # Every worker sweeps, so another may have got here first.
            if _lock(connection, its_owner, session, is_due):
                _expire_session(connection, its_owner, session, cutoff)


def _erase_sessions(connection: Connection, owner: str, which: ColumnElement[bool]) -> list[StoredSession]:
    """Erase those of an owner's sessions that match. Hold the owner's write lock."""
    log.start_epoch(connection, owner)
    erased = [StoredSession(**row) for row in rows.read(connection, sessions, which)]
    keys = select(sessions.c.key).where(which)
    rows.remove(connection, events, events.c.session.in_(keys))
    connection.run(leases.delete().where(leases.c.session.in_(keys)))
    connection.run(guests.delete().where(guests.c.session.in_(keys)))
    boards.remove_written_by(connection, authors.c.session.in_(keys))
    rows.remove(connection, sessions, which)
    ownership.drop_owner_if_unused(connection, owner)
    return erased


def _expire_session(connection: Connection, owner: str, session: str, cutoff: float) -> None:
    is_old = events.c.time < cutoff
    is_marker = events.c.kind == "erased"
    newest = select(events.c.kind, events.c.data).where(
        events.c.session == session, is_marker | (is_old & (events.c.kind == "message"))
    )
    note = Erased(_tombstones(connection.run(newest.order_by(is_marker, events.c.seq.desc()))))
    _erase_part(connection, owner, session, is_old | is_marker, authors.c.time < cutoff, note)
    # The ids are personal data too. The keys, which are digests, still keep the session its owner's.
    rows.rewrite(connection, sessions, (sessions.c.key == session) & _is_empty(), id=None, user_id=None)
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
    which: ColumnElement[bool],
    posts: ColumnElement[bool],
    note: Erased,
) -> bool:
    """Erase those of a session's events and posts that match. Returns whether there were any."""
    mine = events.c.session == session
    head = connection.run(select(func.max(events.c.seq)).where(mine))[0][0] or 0
    had_events = rows.remove(connection, events, mine & which)
    had_posts = boards.remove_written_by(connection, (authors.c.session == session) & posts)
    _mark_erasure(connection, owner, session, head, note)
    return bool(had_events) or had_posts


def _mark_erasure(connection: Connection, owner: str, session: str, head: int, note: Erased) -> None:
    marker = Event(head + 1, note.event_kind, None, None, json.dumps(note.to_data()))
    log.append(connection, owner, session, log.start_epoch(connection, owner), [marker])


def _is_empty() -> ColumnElement[bool]:
    """Whether a session has nothing left that could expire."""
    has_events = exists().where(events.c.session == sessions.c.key, events.c.time.is_not(None))
    return ~has_events & ~exists().where(authors.c.session == sessions.c.key)


def _lock(connection: Connection, owner: str, session: str, *conditions: ColumnElement[bool]) -> bool:
    """Take the owner's write lock, and say whether the session is then still theirs and as described."""
    log.lock_owner(connection, owner)
    same = select(sessions.c.key).where(sessions.c.key == session, sessions.c.owner == owner, *conditions)
    return bool(connection.run(same))
