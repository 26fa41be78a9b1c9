"""What a store records about itself: its format, its secret, and how far erasure has got."""

import secrets
import time

from sqlalchemy import select

from contextmode.store.connection import Connection
from contextmode.store.schema import FORMAT, meta

_READ = select(meta.c.name, meta.c.value)


def create(connection: Connection) -> None:
    values = {"format": str(FORMAT), "secret": secrets.token_hex(16), "erased": "0", "scrubbed": "0"}
    connection.run_many(meta.insert(), [{"name": name, "value": value} for name, value in values.items()])


def read(connection: Connection) -> dict[str, str]:
    return {row[0]: row[1] for row in connection.run(_READ)}


def note_erasure(connection: Connection) -> None:
    # It must differ from the last, even on a coarse clock, or it would pass for scrubbed.
    _write(connection, "erased", str(max(time.time(), last_erasure(connection) + 1e-6)))


def last_erasure(connection: Connection) -> float:
    return float(read(connection)["erased"])


def unscrubbed(connection: Connection) -> str | None:
    """The time of the last erasure, if its bytes may still be in the files."""
    values = read(connection)
    return None if values["erased"] == values["scrubbed"] else values["erased"]


def note_scrub(connection: Connection, erased: str) -> None:
    _write(connection, "scrubbed", erased)


def _write(connection: Connection, name: str, value: str) -> None:
    connection.run(meta.update().where(meta.c.name == name).values(value=value))
