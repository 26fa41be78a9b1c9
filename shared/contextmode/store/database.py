"""Opening a store: finding its database, making its tables, and checking that they are ours."""

import logging
import os
import re
from pathlib import Path

from sqlalchemy import URL, Engine, make_url
from sqlalchemy.exc import ArgumentError

from contextmode.errors import StoreError
from contextmode.store import migrations, scrubbing, settings
from contextmode.store.connection import Backend, Connection, fail
from contextmode.store.fences import Fences
from contextmode.store.schema import FORMAT, meta
from contextmode.store.sqlite import SQLite
lazy from contextmode.store.postgres import Postgres

StoreLike = str | os.PathLike[str] | URL | Engine | None

_READ_ONLY = re.compile(r"readonly database|read-only transaction")
_ASYNC_DRIVER = re.compile(r"\+(?:aio|.*async)")
_MEANT_AS_URL = re.compile(r"://|^(?:postgres|sqlite)[\w+]*:|\bpassword\s*=")

logger = logging.getLogger("contextmode")


class Database:
    """An open store whose tables are ours and of a format that this version reads."""

    closed = False

    def __init__(self, store: StoreLike, *, create: bool = True) -> None:
        self._backend = _open(store if isinstance(store, Engine) else _as_url(store), create)
        self._sqlite = self._backend if isinstance(self._backend, SQLite) else None
        self.name, self.timeout = self._backend.name, self._backend.timeout
        self.in_memory = self._sqlite is not None and self._sqlite.in_memory
        self.read = self._backend.read
        self.transaction = self._backend.transaction
        try:
            self.secret, self.is_current = self._prepare(create)
        except BaseException:
            self.close()
            raise
        self.fences = Fences(self.secret, in_use=self.is_current)

    def scrub(self) -> None:
        """Leave no byte of erased rows in SQLite's files. PostgreSQL's are its administrator's."""
        if self._sqlite and not self.in_memory:
            scrubbing.scrub(self._sqlite)

    def close(self) -> None:
        self.closed = True
        self._backend.close()

    def _prepare(self, create: bool) -> tuple[bytes, bool]:
        """Make or check the tables. Returns the store's secret, and whether it has this version's format."""
        with self.read() as connection:
            exists = self._has_tables(connection)
        if not exists and not create:
            fail(f"There is no store at {self.name}: it has no contextmode tables.")
        if not exists:
            with self.transaction() as connection:
                migrations.bring_up_to_date(connection)
        with self.read() as connection:
            values = settings.read(connection)
        if values.get("format", "").isdecimal() and int(values["format"]) > FORMAT:
            fail(
                f"{self.name} has format {values['format']}, and this version of contextmode reads up to "
                f"{FORMAT}. Upgrade contextmode."
            )
        if (
            not values.keys() >= {"format", "secret", "erased", "scrubbed"}
            or not values["format"].isdecimal()
        ):
            fail(f"{self.name} is damaged: its {meta.name} table is incomplete.")
        if self._sqlite and self._sqlite.is_ours and not self.in_memory:
            self._sqlite.use_write_ahead_log()
        secret = bytes.fromhex(values["secret"])
        return secret, int(values["format"]) == FORMAT or self._upgrade()

    def _has_tables(self, connection: Connection) -> bool:
        tables = connection.tables()
        if tables and meta.name not in tables and self._sqlite and self._sqlite.is_ours:
            fail(
                f"{self.name} is another program's database (it has a table {tables[0]!r}). "
                "Name a new file, or pass an Engine to share this one on purpose."
            )
        return meta.name in tables

    def _upgrade(self) -> bool:
        """Whether the store now has this version's format. A read-only backup is read in the one that it has."""
        try:
            with self.transaction() as connection:
                if not migrations.bring_up_to_date(connection):
                    return True  # The worker that did it also rewrites the file.
        except StoreError as error:
            if _READ_ONLY.search(str(error)):
                return False
            raise
        try:
            self.scrub()
        except StoreError:
            logger.warning(
                "%s is upgraded, but could not be rewritten. Its next erasure will do that.", self.name
            )
        return True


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
    except ArgumentError, ValueError:
        url = None
    # After a bare "@" in a password, the rest of it would be taken for the host, and shown in errors.
    if url is None or (url.password and "@" in f"{url.host}{url.database}{list(url.query)}"):
        fail(
            "The store's URL cannot be read. Write it as postgresql://user:password@host/database, "
            "with the password percent-encoded, or as sqlite:///path."
        )
    return url
