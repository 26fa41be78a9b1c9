"""PostgreSQL, over SQLAlchemy's pool. A read is one round trip, with no ping, BEGIN or COMMIT around it."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from weakref import WeakSet

from sqlalchemy import URL, Engine, Executable, create_engine, inspect, text
from sqlalchemy.exc import ArgumentError, DBAPIError, SQLAlchemyError

from contextmode.store.connection import LOCK_SECONDS, NO_PARAMETERS, Parameters, Rows, fail, fail_closed
from contextmode.store.schema import meta

# A writer that waited for an owner's lock must see what its holder wrote, whatever the server's default.
_BEGIN = text(f"BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL lock_timeout = '{LOCK_SECONDS}s'")
_COMMIT = text("COMMIT")
_ROLLBACK = text("ROLLBACK")
_LOCK = text("SELECT pg_advisory_xact_lock(:number)")
_LOCK_SHARED = text("SELECT pg_advisory_xact_lock_shared(:number)")
_LOCK_DIGITS = 15
"""As many hexadecimal digits as fit in the signed 64 bits that name a lock."""
_CONNECTIONS = 10
_DRIVER_DEFAULTS = {"connect_timeout": "10", "client_encoding": "utf8"}

_engines: WeakSet[Engine] = WeakSet()


class _Connection:
    dialect = "postgresql"
    is_sqlite_file = False

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._is_proven = False
        self.pooled = engine.connect()

    def run(self, statement: Executable, parameters: Parameters = NO_PARAMETERS, /) -> Rows:
        is_first, self._is_proven = not self._is_proven, True
        try:
            result = self.pooled.execute(statement, parameters)
        except DBAPIError as error:
            # It went stale in the pool. A first statement only reads or begins, so it is safe to repeat.
            if not (is_first and error.connection_invalidated):
                raise
            self.pooled.close()
            self.pooled = self._engine.connect()
            result = self.pooled.execute(statement, parameters)
        return result.all() if result.returns_rows else []

    def run_many(self, statement: Executable, rows: Sequence[Parameters], /) -> None:
        self.pooled.execute(statement, rows)

    def change(self, statement: Executable, /) -> int:
        return self.pooled.execute(statement).rowcount

    def lock(self, key: str, /, *, exclusive: bool) -> None:
        self.run(_LOCK if exclusive else _LOCK_SHARED, {"number": int(key[:_LOCK_DIGITS], 16)})

    def tables(self) -> list[str]:
        return inspect(self.pooled).get_table_names(self.pooled.schema_for_object(meta))


class Postgres:
    """The `Backend` for a PostgreSQL server."""

    def __init__(self, store: URL | Engine) -> None:
        self._url = store if isinstance(store, URL) else store.url
        self.name = self._url.set(query={}).render_as_string()
        self._is_ours = isinstance(store, URL)
        self._closed = False
        if isinstance(store, URL):
            self._engine = _create_engine(store)
        else:
            self._engine = store.execution_options(isolation_level="AUTOCOMMIT")
        _engines.add(self._engine if isinstance(store, URL) else store)

    @contextmanager
    def read(self) -> Iterator[_Connection]:
        if self._closed:
            fail_closed()
        try:
            connection = _Connection(self._engine)
            try:
                yield connection
            finally:
                connection.pooled.close()
        except SQLAlchemyError as error:
            fail(f"Cannot use the store at {self.name}: {self._reason(error)}")

    @contextmanager
    def transaction(self, owner: str = "", /) -> Iterator[_Connection]:
        with self.read() as connection:
            try:
                connection.run(_BEGIN)
                yield connection
            except BaseException:
                with suppress(SQLAlchemyError):  # A lost connection has been rolled back already.
                    connection.run(_ROLLBACK)
                raise
            connection.run(_COMMIT)

    def close(self) -> None:
        self._closed = True
        if self._is_ours:
            self._engine.dispose()

    def _reason(self, error: SQLAlchemyError) -> str:
        # Further lines quote the rows concerned.
        reason = str(getattr(error, "orig", None) or error).strip().partition("\n")[0]
        for password in filter(None, (self._url.password, self._url.query.get("password"))):
            reason = reason.replace(str(password), "***")
        return reason


def _create_engine(url: URL) -> Engine:
    if "+" not in url.drivername:
        url = url.set(drivername="postgresql+psycopg")
    if "psycopg" in url.drivername:
        url = url.set(query={**_DRIVER_DEFAULTS, **url.query})
    try:
        # An overflow connection is closed after each use, so a busy worker would keep reconnecting.
        return create_engine(
            url, isolation_level="AUTOCOMMIT", hide_parameters=True, pool_size=_CONNECTIONS, max_overflow=0
        )
    except ImportError as error:
        fail(f'No driver for {url.drivername} ({error}). Install one with: pip install "psycopg[binary]"')
    except (ArgumentError, ValueError):
        fail(f"The store's URL names a driver or an option that SQLAlchemy lacks ({url.drivername}).")


def _after_fork() -> None:
    for engine in list(_engines):
        engine.dispose(close=False)  # The sockets are the parent's.


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
