"""Opening a store: finding its database, making its tables, and checking that they are ours."""

import os
import re
from pathlib import Path

from sqlalchemy import URL, Engine, func, make_url, select
from sqlalchemy.exc import ArgumentError
from sqlalchemy.schema import CreateIndex, CreateTable

from contextmode.store import settings
from contextmode.store.connection import Backend, Connection, fail
from contextmode.store.postgres import Postgres
from contextmode.store.schema import FORMAT, meta, metadata
from contextmode.store.sqlite import SQLite

StoreLike = str | os.PathLike[str] | URL | Engine | None

_SCHEMA_LOCK = 0x636F6E74657874
"""Any number would do. This one spells "context" in ASCII."""
_ASYNC_DRIVER = re.compile(r"\+(?:aio|.*async)")
_MEANT_AS_URL = re.compile(r"://|^(?:postgres|sqlite)[\w+]*:|\bpassword\s*=")


class Database:
    """An open store whose tables are ours and of a format that this version reads."""

    closed = False

    def __init__(self, store: StoreLike, *, create: bool = True) -> None:
        self._backend = _open(store if isinstance(store, Engine) else _as_url(store), create)
        self._sqlite = self._backend if isinstance(self._backend, SQLite) else None
        self.name = self._backend.name
        self.in_memory = self._sqlite is not None and self._sqlite.in_memory
        self.read = self._backend.read
        self.transaction = self._backend.transaction
        try:
            self.secret = self._prepare(create)
        except BaseException:
            self.close()
            raise

    def scrub(self) -> None:
        """Leave no byte of erased rows in SQLite's files. PostgreSQL's are its administrator's."""
        if self._sqlite and not self.in_memory:
            self._sqlite.scrub()

    def close(self) -> None:
        self.closed = True
        self._backend.close()

    def _prepare(self, create: bool) -> bytes:
        with self.read() as connection:
            exists = self._has_tables(connection)
        if not exists and not create:
            fail(f"There is no store at {self.name}: it has no contextmode tables.")
        if not exists:
            self._create()
        with self.read() as connection:
            values = settings.read(connection)
        if values.get("format", "").isdecimal() and int(values["format"]) > FORMAT:
            fail(
                f"{self.name} has format {values['format']}, and this version of contextmode reads up to "
                f"{FORMAT}. Upgrade contextmode."
            )
        if not values.keys() >= {"format", "secret", "erased", "scrubbed"}:
            fail(f"{self.name} is damaged: its {meta.name} table is incomplete.")
        if self._sqlite and self._sqlite.is_ours and not self.in_memory:
            self._sqlite.use_write_ahead_log()
        return bytes.fromhex(values["secret"])

    def _has_tables(self, connection: Connection) -> bool:
        tables = connection.tables()
        if tables and meta.name not in tables and self._sqlite and self._sqlite.is_ours:
            fail(
                f"{self.name} is another program's database (it has a table {tables[0]!r}). "
                "Name a new file, or pass an Engine to share this one on purpose."
            )
        return meta.name in tables

    def _create(self) -> None:
        with self.transaction() as connection:
            # Workers that start together on an empty database take turns, as SQLite's writers always do.
            if not self._sqlite:
                connection.run(select(func.pg_advisory_xact_lock(_SCHEMA_LOCK)))
            if self._has_tables(connection):
                return
            for table in metadata.tables.values():
                connection.run(CreateTable(table))
                for index in table.indexes:
                    connection.run(CreateIndex(index))
            settings.create(connection)


def _open(store: URL | Engine, create: bool) -> Backend:
    url = store if isinstance(store, URL) else store.url
    if _ASYNC_DRIVER.search(url.drivername):
        fail(f"{url.drivername} is an async driver. Name a plain one: the async methods use threads.")
    if url.get_backend_name() not in ("sqlite", "postgresql", "postgres"):
        fail(f"The store must be SQLite or PostgreSQL, not {url.drivername}.")
    return SQLite(store, create=create) if url.get_backend_name() == "sqlite" else Postgres(store)


def _as_url(store: str | os.PathLike[str] | URL | None) -> URL:
    if isinstance(store, URL):
        return store
    if store is None or store == ":memory:":
        return URL.create("sqlite", database=":memory:")
    if not isinstance(store, str | os.PathLike) or store == "":
        fail("store must be a path, a database URL, a SQLAlchemy Engine or None.")
    if not isinstance(store, str) or not _MEANT_AS_URL.search(store):
        return URL.create("sqlite", database=str(Path(store).expanduser().absolute()))
    try:
        url = make_url(store)
    except (ArgumentError, ValueError):
        url = None
    # After a bare "@" in a password, the rest of it would be taken for the host, and shown in errors.
    if url is None or (url.password and "@" in f"{url.host}{url.database}{list(url.query)}"):
        fail(
            "The store's URL cannot be read. Write it as postgresql://user:password@host/database, "
            "with the password percent-encoded, or as sqlite:///path."
        )
    return url
