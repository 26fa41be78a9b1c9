"""What the store's statements need from a database, and how its failures are reported."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from functools import cache
from importlib import import_module
from typing import Any, NoReturn, Protocol

from sqlalchemy import Executable, Table

from contextmode.errors import StoreError

Parameters = Mapping[str, Any]
Rows = Sequence[Sequence[Any]]

NO_PARAMETERS: Parameters = {}
TIMEOUT_SECONDS = 15
"""How long a call waits for a lock or a connection, unless `?timeout=` in the URL says otherwise."""


class Connection(Protocol):
    dialect: str
    is_sqlite_file: bool

    def run(self, statement: Executable, parameters: Parameters = ..., /) -> Rows: ...

    def run_many(self, statement: Executable, rows: Sequence[Parameters], /) -> None: ...

    def change(self, statement: Executable, /) -> int:
        """Run an update or a deletion, and return how many rows it changed."""

    def lock(self, key: str, /, *, exclusive: bool) -> None:
        """Hold a lock, named in hexadecimal, until the transaction ends."""

    def tables(self) -> list[str]: ...


class Backend(Protocol):
    """Neither kind of connection may be opened inside another."""

    name: str
    """Where the data is, without credentials."""
    timeout: float

    def read(self) -> AbstractContextManager[Connection]:
        """Each statement sees all that was committed before it."""

    def transaction(self, owner: str = "", /) -> AbstractContextManager[Connection]:
        """Commit at the end, or roll back on an error. `owner` says whose write lock it will wait for."""

    def close(self) -> None: ...


def insert_if_absent(connection: Connection, table: Table, row: Parameters) -> bool:
    """Insert a row unless its key is taken. Returns whether it was inserted."""
    return bool(connection.run(_insert_if_absent(connection.dialect, table), row))


@cache
def _insert_if_absent(dialect: str, table: Table) -> Executable:
    insert = import_module(f"sqlalchemy.dialects.{dialect}").insert(table)
    statement: Executable = insert.on_conflict_do_nothing().returning(*table.primary_key)
    return statement


def fail(message: str) -> NoReturn:
    """Raise `StoreError` with no link to the driver's error, which holds passwords and users' text."""
    error = StoreError(message)
    try:
        raise error from None
    finally:
        error.__context__ = None


def fail_closed() -> NoReturn:
    fail("This ContextMode is closed.")
