"""Board entries, each written only if its version is still the one that was read."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import Connection, Row, select

from contextmode.store.database import Database
from contextmode.store.schema import board_entries as entries


def read(connection: Connection, namespace: str, board: str, key: str | None = None) -> Sequence[Row[Any]]:
    query = select(entries).where(entries.c.namespace == namespace, entries.c.board == board)
    if key is not None:
        query = query.where(entries.c.key == key)
    return connection.execute(query.order_by(entries.c.time, entries.c.key)).all()


def swap(database: Database, connection: Connection, row: dict[str, Any]) -> bool:
    """Write `row` if the stored version is the one before its own."""
    if row["version"] == 1:
        statement = database.insert_if_absent(entries).returning(entries.c.version)
        return connection.execute(statement, row).first() is not None
    same = [entries.c[name] == row[name] for name in ("namespace", "board", "key")]
    change = entries.update().where(*same, entries.c.version == row["version"] - 1).values(row)
    return connection.execute(change).rowcount == 1


def remove(connection: Connection, namespace: str, board: str, key: str) -> None:
    connection.execute(
        entries.delete().where(
            entries.c.namespace == namespace, entries.c.board == board, entries.c.key == key
        )
    )
