"""The only code that deletes from the log. Each erasure changes the owner's epoch, which voids all caches."""

from sqlalchemy import ColumnElement, Connection, exists, func, select

from contextmode.store.address import Address
from contextmode.store.database import Database
from contextmode.store.log import Clock, Event, append, new_epoch
from contextmode.store.schema import board_entries, events, owners, sessions


def erase_sessions(database: Database, which: ColumnElement[bool]) -> list[str]:
    """Erase whole sessions, and return their ids."""
    with database.transaction() as connection:
        affected = list(connection.scalars(select(sessions.c.owner).where(which).distinct()))
        for owner in affected:
            _new_epoch(connection, owner)
        chosen = which & sessions.c.owner.in_(affected)
        keys = select(sessions.c.key).where(chosen)
        connection.execute(events.delete().where(events.c.session.in_(keys)))
        connection.execute(board_entries.delete().where(board_entries.c.session.in_(keys)))
        ids = sorted(connection.scalars(sessions.delete().where(chosen).returning(sessions.c.id)))
        unused = ~exists().where(sessions.c.owner == owners.c.key)
        connection.execute(owners.delete().where(owners.c.key.in_(affected), unused))
    database.scrub()
    return ids


def erase_user(database: Database, owner: str) -> list[str]:
    return erase_sessions(database, sessions.c.owner == owner)


def erase_session(database: Database, session: str) -> list[str]:
    return erase_sessions(database, sessions.c.key == session)


def erase_scene(database: Database, address: Address, scene: str) -> None:
    with database.transaction() as connection:
        _erase_part(connection, address, events.c.scene == scene, board_entries.c.scene == scene, "{}")
    database.scrub()


def expire(database: Database, namespace: str, cutoff: float, owner: str | None = None) -> None:
    """Erase what is older than `cutoff`, of one owner or the whole namespace."""
    which = sessions.c.namespace == namespace if owner is None else sessions.c.owner == owner
    has_expired = exists().where(events.c.session == sessions.c.key, events.c.time < cutoff)
    with database.transaction() as connection:
        found = connection.execute(select(sessions.c.id, sessions.c.user_id).where(which, has_expired)).all()
    for session_id, user_id in found:
        with database.transaction() as connection:
            address = Address.of(namespace, session_id, user_id)
            old_posts = board_entries.c.time < cutoff
            _erase_part(connection, address, events.c.time < cutoff, old_posts, '{"expired":true}')
    if found:
        database.scrub()


def _erase_part(
    connection: Connection, address: Address, rows: ColumnElement[bool], posts: ColumnElement[bool], note: str
) -> None:
    clock = _new_epoch(connection, address.owner)
    mine = (events.c.session == address.session) & (events.c.owner == address.owner)
    head = connection.scalar(select(func.max(events.c.seq)).where(mine))
    if clock is None or head is None:
        return
    connection.execute(events.delete().where(mine, rows))
    connection.execute(board_entries.delete().where(board_entries.c.session == address.session, posts))
    # The marker keeps sequence numbers from being used twice.
    append(connection, address, clock, [Event(head + 1, "erased", None, None, note)])


def _new_epoch(connection: Connection, owner: str) -> Clock | None:
    change = owners.update().where(owners.c.key == owner).values(epoch=new_epoch(), tick=owners.c.tick + 1)
    row = connection.execute(change.returning(owners.c.epoch, owners.c.tick)).first()
    return Clock(*row) if row else None
