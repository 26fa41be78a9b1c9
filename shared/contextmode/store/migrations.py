"""Making a store's tables, and bringing those of an earlier format up to this one."""

from collections.abc import Callable

from sqlalchemy import DDL, Column, Table, null
from sqlalchemy.schema import CreateIndex, CreateTable

from contextmode.store import rows, scrubbing, settings
from contextmode.store.address import Address
from contextmode.store.connection import Connection
from contextmode.store.schema import FORMAT, meta, metadata, sessions

_SCHEMA_LOCK = b"contextmode".hex()


def bring_up_to_date(connection: Connection) -> bool:
    """Make or upgrade the tables in the caller's transaction. False if another worker has just done that."""
    connection.lock(_SCHEMA_LOCK, exclusive=True)
    existing = connection.tables()
    found = int(settings.read(connection)["format"]) if meta.name in existing else None
    if found is not None and found >= FORMAT:
        return False
    for table in metadata.tables.values():
        if table.name not in existing:
            connection.run(CreateTable(table))
            _create_indexes(connection, table)
    if found is None:
        settings.create(connection)
        return True
    for earlier in range(found, FORMAT):
        _UPGRADES[earlier](connection)
    settings.write(connection, "format", str(FORMAT))
    return True


def _from_format_1(connection: Connection) -> None:
    _add_columns(connection, sessions.c.root, sessions.c.claimed)
    for row in rows.read(connection, sessions, sessions.c.id.contains("|nested|")):
        if (root := Address.of(row["namespace"], row["id"], None).root) != row["key"]:
            connection.run(sessions.update().where(sessions.c.key == row["key"]).values(root=root))
    if connection.is_sqlite_file:
        scrubbing.owe_rewrite(connection)  # Format 1 let rows move.


_UPGRADES: dict[int, Callable[[Connection], None]] = {1: _from_format_1}
"""For each earlier format, what it takes to reach the next one, apart from making new tables."""


def _add_columns(connection: Connection, *columns: Column[object]) -> None:
    for column in columns:
        add = DDL(f"ALTER TABLE %(fullname)s ADD COLUMN {column.name} {column.type}")  # type: ignore[no-untyped-call]
        connection.run(add.against(column.table))
        if connection.is_sqlite_file:
            # Or each row would grow by this column when it is first updated, and so might move.
            connection.run(column.table.update().values({column: null()}))
        _create_indexes(connection, column.table)


def _create_indexes(connection: Connection, table: Table) -> None:
    for index in table.indexes:
        connection.run(CreateIndex(index, if_not_exists=True))
