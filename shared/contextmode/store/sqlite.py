"""SQLite: one connection that writes, several that read, and waiting for locks."""

import itertools
import os
import sqlite3
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import NoReturn
from urllib.parse import unquote, urlsplit

from sqlalchemy import URL, Engine
from sqlalchemy.exc import SQLAlchemyError

from contextmode.store import settings
from contextmode.store.connection import TIMEOUT_SECONDS, fail, fail_closed
from contextmode.store.sqlite_connections import (
    DIALECT,
    SharedConnection,
    SQLiteConnection,
    connect,
    connect_like,
    shared_in_memory,
)

REWRITE_OWED = "rewrite owed"
"""The setting that says since when the whole file has needed rewriting, if it does."""

_OLDEST_VERSION = (3, 35)
"""The first with RETURNING."""
_READERS = 8
"""So that a long read holds up no other. Each connection is opened only once the ones before it are all busy."""
_LONGEST_REWRITE_SECONDS = 600
"""After this long, a rewrite that has not finished is taken to have died."""
# SQLite's own waiting backs off, so that a writer who has waited longest is the least likely to get in.
_POLL_SECONDS = 0.05
_RETRY_SECONDS = 0.002
"""The pause before a statement that found the file locked is tried again."""


class SQLite:
    """The `Backend` for a SQLite file or an in-memory database."""

    def __init__(self, store: URL | Engine, *, create: bool) -> None:
        if sqlite3.sqlite_version_info < _OLDEST_VERSION:
            fail(f"contextmode needs SQLite 3.35 or later, and this Python has {sqlite3.sqlite_version}.")
        self._closed = False
        self.is_ours = isinstance(store, URL)
        url = store if isinstance(store, URL) else store.url
        self.name = url.database or ":memory:"
        self.in_memory = ":memory:" in self.name or url.query.get("mode") == "memory"
        if not self.in_memory:
            _check_path(self.name, create)
        try:
            (target,), options = DIALECT.create_connect_args(url)
            self.timeout: float = options.pop("timeout", TIMEOUT_SECONDS)
            if isinstance(store, Engine):
                self._borrow(store)
            elif self.in_memory:
                self._writer = SharedConnection(partial(connect, target, **options), in_memory=True)
                self._readers = [self._writer]
            else:
                open_reader = partial(connect, target, timeout=self.timeout, **options)
                self._readers = [SharedConnection(open_reader) for _ in range(_READERS)]
                self._writer = SharedConnection(partial(connect, target, timeout=_POLL_SECONDS, **options))
        except (sqlite3.Error, SQLAlchemyError, ValueError) as error:
            self._fail(error)
        self._in_rotation = itertools.cycle(self._readers)

    @contextmanager
    def read(self) -> Iterator[SQLiteConnection]:
        reader = next((each for each in self._readers if each.lock.acquire(blocking=False)), None)
        if reader is None:
            (reader := next(self._in_rotation)).lock.acquire()
        try:
            yield self._open(reader)
        except (sqlite3.Error, SQLAlchemyError) as error:
            self._fail(error)
        finally:
            reader.lock.release()

    @contextmanager
    def transaction(self, owner: str = "", /) -> Iterator[SQLiteConnection]:
        asked = time.monotonic()
        with self._writer.lock:
            try:
                connection = self._open(self._writer)
                driver = connection.driver
                try:
                    self._run_when_free(connection, "BEGIN IMMEDIATE", asked)
                    yield connection
                    self._run_when_free(connection, "COMMIT", asked)
                finally:
                    if driver.in_transaction:
                        driver.execute("ROLLBACK")
            except (sqlite3.Error, SQLAlchemyError) as error:
                self._fail(error)

    def use_write_ahead_log(self) -> None:
        with self._writer.lock:
            try:
                self._run_when_free(self._open(self._writer), "PRAGMA journal_mode=WAL", time.monotonic())
            except sqlite3.Error as error:
                if "readonly" not in str(error):  # A backup on a read-only disk can still be read.
                    self._fail(error)

    def flush(self, *, rewrite: bool) -> None:
        """Empty the write-ahead log into the file, after writing all of the file anew if `rewrite` is set."""
        with self._writer.lock:
            try:
                connection = self._open(self._writer)
                if rewrite:
                    self._run_when_free(connection, "VACUUM", time.monotonic())
                self._empty_write_ahead_log(connection)
            except sqlite3.Error as error:
                fail(f"The rows are deleted, but {self.name} could not be rewritten: {error}. Erase again.")

    def close(self) -> None:
        self._closed = True
        if self.is_ours or not self.in_memory:
            for shared in (*self._readers, self._writer):
                shared.close()

    def _borrow(self, engine: Engine) -> None:
        with engine.connect() as connection:
            # An engine with a `creator` has no path in its URL.
            self.in_memory = not connection.exec_driver_sql("PRAGMA database_list").all()[0].file
        if self.in_memory:
            self._writer = shared_in_memory(engine)
            self._readers = [self._writer]
        else:
            self._writer, *self._readers = (
                SharedConnection(partial(connect_like, engine)) for _ in range(1 + _READERS)
            )

    def _open(self, shared: SharedConnection) -> SQLiteConnection:
        if self._closed:
            fail_closed()
        return shared.connection()

    def _run_when_free(self, connection: SQLiteConnection, sql: str, since: float) -> None:
        """Wait for the lock that a statement needs, and for longer while the file is being rewritten."""
        while True:
            try:
                connection.driver.execute(sql).fetchall()
                return
            except sqlite3.OperationalError as error:
                if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY:
                    raise
                if _is_being_rewritten(connection):
                    since = time.monotonic()
                if time.monotonic() - since >= self.timeout:
                    raise
            time.sleep(_RETRY_SECONDS)

    def _empty_write_ahead_log(self, connection: SQLiteConnection) -> None:
        deadline = time.monotonic() + self.timeout
        while connection.driver.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()[0][0]:
            # Another process's rewrite holds the lock for as long as it takes, but a reader does not.
            started = time.monotonic()
            self._run_when_free(connection, "BEGIN IMMEDIATE", started)
            connection.driver.execute("ROLLBACK")
            if started > (deadline := deadline + time.monotonic() - started):
                fail(f"The rows are deleted, but a reader keeps a copy in {self.name}-wal. Erase again.")
            time.sleep(_POLL_SECONDS)

    def _fail(self, error: Exception) -> NoReturn:
        fail(f"Cannot use the store at {self.name}: {getattr(error, 'orig', None) or error}")


def _is_being_rewritten(connection: SQLiteConnection) -> bool:
    try:
        since = settings.read(connection).get(REWRITE_OWED)
    except sqlite3.OperationalError:
        return False  # It has no tables yet, or is locked against readers too.
    return time.time() - float(since or 0) < _LONGEST_REWRITE_SECONDS


def _check_path(name: str, create: bool) -> None:
    path = Path(unquote(urlsplit(name).path) if name.startswith("file:") else name)
    if os.path.isdir(path):
        fail(f"{path} is a folder. Name a file in it, such as {path / 'memory.db'}.")
    if not create and not os.path.exists(path):
        fail(f"There is no store at {path}.")
    if not os.path.isdir(path.parent):
        fail(f"Cannot make a store at {path}: there is no folder {path.parent}.")
