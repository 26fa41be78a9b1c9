"""Who has spoken in a session that may be somebody else's, so that forgetting them finds their words."""

import json
from collections.abc import Sequence

from sqlalchemy import select

from contextmode.store.address import owner_key
from contextmode.store.connection import Connection, insert_if_absent
from contextmode.store.schema import guests, sessions


def note(connection: Connection, session: str, messages: Sequence[str]) -> None:
    """Record the users that these messages, as stored JSON, name as their speakers."""
    named = {json.loads(data).get("user_id") for data in messages if '"user_id"' in data}
    for user_id in sorted(named - {None}):
        insert_if_absent(connection, guests, {"guest": _key(user_id), "session": session})


def hosts(connection: Connection, namespace: str, user_id: str) -> list[str]:
    """Return the keys of the owners of the sessions that a user has spoken in."""
    # With the namespace in the query, SQLite starts from that index and reads every session in it.
    theirs = select(sessions.c.owner, sessions.c.namespace).where(
        sessions.c.key.in_(select(guests.c.session).where(guests.c.guest == _key(user_id)))
    )
    return sorted({owner for owner, its_namespace in connection.run(theirs) if its_namespace == namespace})


def remove(connection: Connection, owner: str, user_id: str) -> None:
    """Forget that a user spoke in one owner's sessions."""
    owned = select(sessions.c.key).where(sessions.c.owner == owner)
    connection.run(guests.delete().where(guests.c.guest == _key(user_id), guests.c.session.in_(owned)))


def _key(user_id: str) -> str:
    # The session's own key already says which namespace a row is in.
    return owner_key("", user_id)
