"""What a store records about itself: its format, its secret, and how far erasure has got."""

import secrets
import time

from sqlalchemy import BigInteger, Text, bindparam, cast, select

from contextmode.store.connection import Connection, insert_if_absent
from contextmode.store.schema import FORMAT, meta

_READ = select(meta.c.name, meta.c.value)
_ONE = meta.update().where(meta.c.name == bindparam("its_name")).returning(meta.c.value)
_WRITE = _ONE.values(value=bindparam("its_value"))
_ADD = _ONE.values(value=cast(cast(meta.c.value, BigInteger) + bindparam("amount"), Text))


def create(connection: Connection) -> None:
    values = {"format": str(FORMAT), "secret": secrets.token_hex(16), "erased": "0", "scrubbed": "0"}
    connection.run_many(meta.insert(), [{"name": name, "value": value} for name, value in values.items()])


def read(connection: Connection) -> dict[str, str]:
    return {row[0]: row[1] for row in connection.run(_READ)}


def write(connection: Connection, name: str, value: str) -> None:
    if not insert_if_absent(connection, meta, {"name": name, "value": value}):
        connection.run(_WRITE, {"its_name": name, "its_value": value})


def add(connection: Connection, name: str, amount: int) -> int:
    """Add to a counter that starts at 0, and return it. It stays locked until the transaction ends."""
    insert_if_absent(connection, meta, {"name": name, "value": "0"})
    return int(connection.run(_ADD, {"its_name": name, "amount": amount})[0][0])


def note_erasure(connection: Connection) -> None:
    """Record that text was erased, so that a scrub is owed."""
    # It must differ from the last, even on a coarse clock, or it would pass for scrubbed.
    write(connection, "erased", str(max(time.time(), last_erasure(connection) + 1e-6)))


def last_erasure(connection: Connection) -> float:
    return float(read(connection)["erased"])
