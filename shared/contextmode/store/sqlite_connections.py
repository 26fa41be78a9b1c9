"""Connections to SQLite that threads share and forks survive.

SQLAlchemy compiles each statement once and the driver runs it: SQLAlchemy's own execution would cost
several times what SQLite does.
"""

import os
import sqlite3
import threading
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any, cast
from weakref import WeakKeyDictionary, WeakSet

from sqlalchemy import ClauseElement, Engine, Executable, StaticPool
from sqlalchemy.dialects.sqlite import pysqlite

from contextmode.store.connection import NO_PARAMETERS, Parameters, Rows

DIALECT = pysqlite.dialect(paramstyle="named")

_compiled: WeakKeyDictionary[Executable, tuple[str, Parameters]] = WeakKeyDictionary()
_all_shared: WeakSet[SharedConnection] = WeakSet()
_shared_by_pool: WeakKeyDictionary[object, SharedConnection] = WeakKeyDictionary()
_open_drivers: set[sqlite3.Connection] = set()
"""Those that are ours to close. Held here, one is never collected, with a warning, ahead of its owner."""
_registry_lock = threading.RLock()
_held_for_fork = ExitStack()


class SQLiteConnection:
    """Runs SQLAlchemy's statements on the driver's own connection."""

    dialect = "sqlite"

    def __init__(self, driver: sqlite3.Connection, *, is_file: bool) -> None:
        self.driver = driver
        self.is_sqlite_file = is_file

    def run(self, statement: Executable, parameters: Parameters = NO_PARAMETERS, /) -> Rows:
        sql, constants = _compiled.get(statement) or _compile(statement)
        return self.driver.execute(sql, {**constants, **parameters} if constants else parameters).fetchall()

    def run_many(self, statement: Executable, rows: Sequence[Parameters], /) -> None:
        sql, constants = _compiled.get(statement) or _compile(statement)
        self.driver.executemany(sql, [{**constants, **row} for row in rows] if constants else rows)

    def change(self, statement: Executable, /) -> int:
        return self.driver.execute(*(_compiled.get(statement) or _compile(statement))).rowcount

    def lock(self, key: str, /, *, exclusive: bool) -> None:
        """There is nothing to do, since a transaction locks the whole database."""

    def tables(self) -> list[str]:
        return [row[0] for row in self.driver.execute("SELECT name FROM sqlite_master WHERE type = 'table'")]


class SharedConnection:
    """One connection, opened when it is first needed and closed with its last user. Hold `lock` while using it."""

    def __init__(self, open_driver: Callable[[], sqlite3.Connection], *, in_memory: bool = False) -> None:
        self.lock = threading.RLock()
        self.in_memory = in_memory
        self._open_driver = open_driver
        self._connection: SQLiteConnection | None = None
        with _registry_lock:
            _all_shared.add(self)

    def connection(self) -> SQLiteConnection:
        if self._connection is None:
            self._connection = SQLiteConnection(self._open_driver(), is_file=not self.in_memory)
        return self._connection

    def close(self) -> None:
        with self.lock:
            connection, self._connection = self._connection, None
            if connection and connection.driver in _open_drivers:
                _open_drivers.remove(connection.driver)
                connection.driver.close()

    __del__ = close


def connect(target: str, **options: Any) -> sqlite3.Connection:
    """A new connection that any thread may use."""
    return _configured(sqlite3.connect(target, **{**options, "check_same_thread": False}))


def connect_like(engine: Engine) -> sqlite3.Connection:
    """A new connection with the settings of a caller's engine, which takes no place in its pool."""
    pooled = engine.pool.recreate().connect()
    driver = cast(sqlite3.Connection, pooled.driver_connection)
    pooled.detach()
    return _configured(driver)


def shared_in_memory(engine: Engine) -> SharedConnection:
    """The connection that every store on a caller's in-memory engine shares."""
    with _registry_lock:
        if engine.pool not in _shared_by_pool:
            if isinstance(engine.pool, StaticPool):
                with engine.connect() as connection:
                    driver = cast(sqlite3.Connection, connection.connection.driver_connection)
                shared = SharedConnection(lambda: driver, in_memory=True)
            else:
                # Any other pool gives each thread an empty database of its own.
                shared = SharedConnection(partial(connect, ":memory:"), in_memory=True)
            _shared_by_pool[engine.pool] = shared
        return _shared_by_pool[engine.pool]


def _configured(driver: sqlite3.Connection) -> sqlite3.Connection:
    # Transactions are begun and ended explicitly.
    driver.autocommit = True
    driver.execute("PRAGMA secure_delete=ON")
    _open_drivers.add(driver)
    return driver


def _compile(statement: Executable) -> tuple[str, Parameters]:
    compiled = cast(ClauseElement, statement).compile(dialect=DIALECT)
    constants = {name: value for name, value in (compiled.params or {}).items() if value is not None}
    _compiled[statement] = (str(compiled), constants)
    return _compiled[statement]


def _before_fork() -> None:
    # A child inherits SQLite's belief that it holds the file's locks, but not the locks. Even on a new
    # connection it would then write to a log that the parent is free to delete.
    _held_for_fork.enter_context(_registry_lock)
    for shared in list(_all_shared):
        _held_for_fork.enter_context(shared.lock)
        if not shared.in_memory:
            shared.close()


def _after_fork() -> None:
    _held_for_fork.pop_all().close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork)
