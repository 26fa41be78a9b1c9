"""Opening a database, and turning its failures into `StoreError`."""

import os
import secrets
import sqlite3
import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from importlib import import_module
from pathlib import Path
from typing import Any

from sqlalchemy import (
    URL,
    Connection,
    Engine,
    Insert,
    StaticPool,
    Table,
    create_engine,
    event,
    func,
    inspect,
    make_url,
    select,
)
from sqlalchemy.exc import ArgumentError, SQLAlchemyError

from contextmode.errors import StoreError
from contextmode.store.schema import FORMAT, meta, metadata

StoreLike = str | os.PathLike[str] | URL | Engine | None

LOCK_SECONDS = 15
_SCHEMA_LOCK = 0x636F6E74657874


class Database:
    """A checked connection pool."""

    def __init__(self, store: StoreLike, *, create: bool = True) -> None:
        self._owns_engine = not isinstance(store, Engine)
        self.engine = store if isinstance(store, Engine) else _create_engine(_as_url(store))
        url = self.engine.url
        self.is_sqlite = url.get_backend_name() == "sqlite"
        self.in_memory = self.is_sqlite and _is_memory(url)
        self.name = str(url.database) if self.is_sqlite else url.set(query={}).render_as_string()
        if url.get_backend_name() not in ("sqlite", "postgresql"):
            raise StoreError(f"{self.name} is neither SQLite nor PostgreSQL.")
        self._lock: AbstractContextManager[Any] = threading.RLock() if self.in_memory else nullcontext()
        self._closed = False
        self._only_connection: Connection | None = None
        if not create and self.is_sqlite and not self.in_memory and not Path(self.name).exists():
            raise StoreError(f"There is no store at {self.name}.")
        try:
            if self.in_memory and self._owns_engine:
                self._only_connection = self.engine.connect()
            self.secret = self._prepare(create)
        except BaseException:
            self.close()
            raise

    @contextmanager
    def transaction(self) -> Iterator[Connection]:
        """Commit at the end, or roll back on an error."""
        if self._closed:
            raise StoreError("This ContextMode is closed.")
        try:
            with self._lock:
                if connection := self._only_connection:
                    with connection.begin():
                        yield connection
                else:
                    with self.engine.begin() as connection:
                        yield connection
        except SQLAlchemyError as error:
            # The original error carries the statement's parameters, which are users' text.
            raise self._failure(getattr(error, "orig", None) or error) from None

    def insert_if_absent(self, table: Table) -> Insert:
        dialect = import_module(f"sqlalchemy.dialects.{self.engine.dialect.name}")
        statement: Insert = dialect.insert(table).on_conflict_do_nothing()
        return statement

    def scrub(self) -> None:
        """Leave no byte of deleted rows in SQLite's files."""
        if not self.is_sqlite or self.in_memory:
            return
        with self.transaction() as connection:
            connection.exec_driver_sql("VACUUM")
            busy = connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").scalar()
        if busy:
            raise StoreError(
                f"The rows are deleted, but a reader keeps a copy in {self.name}-wal. Erase again."
            )

    def after_fork(self) -> None:
        if self.in_memory:
            self._lock = threading.RLock()
        else:
            self.engine.dispose(close=False)

    def close(self) -> None:
        with self._lock:
            self._closed = True
            if self._only_connection:
                self._only_connection.close()
            if self._owns_engine:
                self.engine.dispose()

    def _prepare(self, create: bool) -> bytes:
        with self.transaction() as connection:
            settings = self._settings(connection)
        if settings is None:
            if not create:
                raise StoreError(f"There is no store at {self.name}: it has no contextmode tables.")
            with self.transaction() as connection:
                # Workers that start together on an empty database take turns.
                if self.is_sqlite:
                    connection.exec_driver_sql("BEGIN IMMEDIATE")
                else:
                    connection.execute(select(func.pg_advisory_xact_lock(_SCHEMA_LOCK)))
                settings = self._settings(connection) or self._create(connection)
        if not settings.get("format", "").isdigit() or "secret" not in settings:
            raise StoreError(f"{self.name} is damaged: its {meta.name} table is incomplete.")
        if int(settings["format"]) > FORMAT:
            raise StoreError(
                f"{self.name} has format {settings['format']}, and this version of contextmode reads up to "
                f"{FORMAT}. Upgrade contextmode."
            )
        if self.is_sqlite and self._owns_engine and not self.in_memory:
            self._use_write_ahead_log()
        return bytes.fromhex(settings["secret"])

    def _settings(self, connection: Connection) -> dict[str, str] | None:
        tables = inspect(connection).get_table_names()
        if meta.name in tables:
            return {row.name: row.value for row in connection.execute(select(meta))}
        if tables and self.is_sqlite and self._owns_engine:
            raise StoreError(
                f"{self.name} is another program's database (it has a table {tables[0]!r}). "
                "Name a new file, or pass an Engine to share this one on purpose."
            )
        return None

    def _create(self, connection: Connection) -> dict[str, str]:
        metadata.create_all(connection)
        settings = {"format": str(FORMAT), "secret": secrets.token_hex(16)}
        connection.execute(
            meta.insert(), [{"name": name, "value": value} for name, value in settings.items()]
        )
        return settings

    def _use_write_ahead_log(self) -> None:
        # SQLite does not wait for the lock that this switch needs.
        deadline = time.monotonic() + LOCK_SECONDS
        while True:
            try:
                with self.transaction() as connection:
                    connection.exec_driver_sql("PRAGMA journal_mode=WAL").all()
                return
            except StoreError as error:
                if "locked" not in str(error) or time.monotonic() > deadline:
                    raise
                time.sleep(0.02)

    def _failure(self, cause: BaseException) -> StoreError:
        reason = str(cause).strip().partition("\n")[0]
        url = self.engine.url
        for password in filter(None, (url.password, url.query.get("password"))):
            reason = reason.replace(str(password), "***")
        return StoreError(f"Cannot use the store at {self.name}: {reason}")


def _as_url(store: str | os.PathLike[str] | URL | None) -> URL:
    if isinstance(store, URL):
        return store
    if store is None or store == ":memory:":
        return URL.create("sqlite", database=":memory:")
    if not isinstance(store, str | os.PathLike) or store == "":
        raise StoreError("store must be a path, a database URL, a SQLAlchemy Engine or None.")
    if isinstance(store, str) and "://" in store:
        try:
            return make_url(store)
        except (ArgumentError, ValueError):
            raise StoreError("The store's URL cannot be read. Percent-encode its password.") from None
    return URL.create("sqlite", database=str(Path(store).expanduser().absolute()))


def _is_memory(url: URL) -> bool:
    return url.database in (None, "", ":memory:")


def _create_engine(url: URL) -> Engine:
    if url.drivername in ("postgres", "postgresql"):
        url = url.set(drivername="postgresql+psycopg")
    try:
        if url.get_backend_name() != "sqlite":
            return create_engine(url, pool_pre_ping=True)
        if _is_memory(url):
            return create_engine(url, poolclass=StaticPool, connect_args={"check_same_thread": False})
        engine = create_engine(url, connect_args={} if "timeout" in url.query else {"timeout": LOCK_SECONDS})
    except (ImportError, ArgumentError) as error:
        raise StoreError(
            f"No driver for {url.drivername} ({error}). For PostgreSQL, install contextmode[postgres]."
        ) from None
    event.listen(engine, "connect", _configure_sqlite)
    return engine


def _configure_sqlite(connection: sqlite3.Connection, _record: object) -> None:
    connection.execute("PRAGMA secure_delete=ON")
