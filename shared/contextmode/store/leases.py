"""Leases, so that workers do not each pay a model for the same job. No data's safety rests on them."""

import secrets
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from sqlalchemy import bindparam

from contextmode.errors import StoreError
from contextmode.store.connection import insert_if_absent
from contextmode.store.database import Database
from contextmode.store.schema import leases

LEASE_SECONDS = 4.0
"""How long after its holder dies a lease is free. A living holder keeps renewing it."""

_POLL_SECONDS = 0.2
"""How long a worker that found the lease taken waits before it asks again."""

_THIS = leases.c.session == bindparam("leased")
_MINE = _THIS & (leases.c.holder == bindparam("me"))
_END_LAPSED = leases.delete().where(_THIS, leases.c.until < bindparam("now"))
_RENEW = leases.update().where(_MINE).values(until=bindparam("later"))
_RELEASE = leases.delete().where(_MINE)


@contextmanager
def lease(database: Database, session: str) -> Iterator[bool]:
    """Whether the session's lease was free. If not, there is a short pause, so that callers can loop."""
    if database.in_memory:
        yield True
        return
    mine = {"leased": session, "me": secrets.token_hex(8)}
    with database.transaction(session) as connection:
        connection.run(_END_LAPSED, {"leased": session, "now": time.time()})
        row = {"session": session, "holder": mine["me"], "until": time.time() + LEASE_SECONDS}
        is_held = insert_if_absent(connection, leases, row)
    if not is_held:
        time.sleep(_POLL_SECONDS)
        yield False
        return
    done = threading.Event()
    threading.Thread(
        target=_renew, args=(database, mine, done), name="contextmode-lease", daemon=True
    ).start()
    try:
        yield True
    finally:
        done.set()
        with database.transaction(session) as connection:
            connection.run(_RELEASE, mine)


def _renew(database: Database, mine: dict[str, str], done: threading.Event) -> None:
    while not done.wait(LEASE_SECONDS / 4):
        with suppress(StoreError), database.transaction(mine["leased"]) as connection:
            connection.run(_RENEW, {**mine, "later": time.time() + LEASE_SECONDS})
