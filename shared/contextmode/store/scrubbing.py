"""Removing what erased rows have left in SQLite's files. `rows` explains why that is usually little."""

import time

from sqlalchemy import text, true

from contextmode.store import rows, settings
from contextmode.store.connection import Connection
from contextmode.store.schema import board_authors, board_entries, events, sessions
from contextmode.store.sqlite import REWRITE_OWED, SQLite

SMALL_FILE_BYTES = 1_000_000
"""A file up to this size is rewritten after every erasure, which takes milliseconds and leaves no blank rows."""

_FILE_BYTES = text("SELECT page_count * page_size FROM pragma_page_count, pragma_page_size")


def owe_rewrite(connection: Connection) -> None:
    """Record that rows may have moved, so that the next scrub rewrites the whole file."""
    settings.write(connection, REWRITE_OWED, str(time.time()))


def scrub(store: SQLite) -> None:
    """Leave no byte of erased rows in the file or its write-ahead log. If it fails, the next call starts again."""
    with store.read() as connection:
        before = settings.read(connection)
    if before["erased"] == before["scrubbed"] and not before.get(REWRITE_OWED):
        return
    with store.transaction() as connection:
        if (
            settings.read(connection).get(REWRITE_OWED)
            or connection.run(_FILE_BYTES)[0][0] <= SMALL_FILE_BYTES
        ):
            owe_rewrite(connection)
            for table in (events, sessions):
                rows.delete_blanks(connection, table)
        else:
            _rewrite_boards(connection)
        started = settings.read(connection)
    store.flush(rewrite=bool(started.get(REWRITE_OWED)))
    with store.transaction() as connection:
        settings.write(connection, "scrubbed", started["erased"])
        if settings.read(connection).get(REWRITE_OWED) == started.get(REWRITE_OWED):
            settings.write(connection, REWRITE_OWED, "")


def _rewrite_boards(connection: Connection) -> None:
    """Their keys hold text, and SQLite moves keys at every insertion. Emptying a table clears all its pages."""
    for table in (board_entries, board_authors):
        kept = rows.read(connection, table, true())
        connection.run(table.delete())
        connection.run_many(table.insert(), kept)
