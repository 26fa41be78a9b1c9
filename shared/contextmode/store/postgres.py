"""PostgreSQL, over SQLAlchemy's pool. A read is one round trip, with no ping, BEGIN or COMMIT around it.

Nothing outlives a transaction on the server (no prepared statement, setting or lock), so a pooler such as
PgBouncer may give each one another connection.
"""

import math
import os
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, NoReturn, cast
from weakref import WeakSet, WeakValueDictionary, finalize

from sqlalchemy import URL, Connection, Engine, Executable, QueuePool, create_engine, event, inspect, text
from sqlalchemy.exc import ArgumentError, DBAPIError, SQLAlchemyError

from contextmode.store.connection import NO_PARAMETERS, TIMEOUT_SECONDS, Parameters, Rows, fail, fail_closed
from contextmode.store.schema import meta
from contextmode.store.watchdog import NoAnswer, Watchdog

# A writer that waited for an owner's lock must see what its holder wrote, whatever the server's default.
_BEGIN = "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL lock_timeout = {milliseconds}"
_COMMIT = text("COMMIT")
_ROLLBACK = text("ROLLBACK")
_LOCK = text("SELECT pg_advisory_xact_lock(:number)")
_LOCK_SHARED = text("SELECT pg_advisory_xact_lock_shared(:number)")
_LOCK_DIGITS = 15
"""As many hexadecimal digits as fit in the signed 64 bits that name a lock."""
_CONNECTIONS = 10
"""Ten workers then fit in the server's default of 100."""
_WRITERS_SHARE = 0.7
"""The most of the pool that transactions may hold. The rest is there for reads while writers are blocked."""
_ANSWER_TIMEOUTS = 4 / 3
"""A statement gets longer than the wait for a lock, so that the server can report that wait itself."""

_stores: WeakSet[Postgres] = WeakSet()


class _Connection:
    dialect = "postgresql"
    is_sqlite_file = False

    def __init__(self, engine: Engine, watchdog: Watchdog) -> None:
        self._engine = engine
        self._watchdog = watchdog
        self._is_proven = False
        self._connect()

    def run(self, statement: Executable, parameters: Parameters = NO_PARAMETERS, /) -> Rows:
        is_first, self._is_proven = not self._is_proven, True
        try:
            result = self._call(lambda pooled: pooled.execute(statement, parameters))
        except DBAPIError as error:
            # It went stale in the pool. A first statement only reads or begins, so it is safe to repeat.
            if not (is_first and error.connection_invalidated):
                raise
            self.close()
            self._connect()
            return self.run(statement, parameters)
        return result.all() if result.returns_rows else []

    def run_many(self, statement: Executable, rows: Sequence[Parameters], /) -> None:
        self._call(lambda pooled: pooled.execute(statement, rows))

    def change(self, statement: Executable, /) -> int:
        return self._call(lambda pooled: pooled.execute(statement)).rowcount

    def lock(self, key: str, /, *, exclusive: bool) -> None:
        self.run(_LOCK if exclusive else _LOCK_SHARED, {"number": int(key[:_LOCK_DIGITS], 16)})

    def tables(self) -> list[str]:
        return self._call(lambda pooled: inspect(pooled).get_table_names(pooled.schema_for_object(meta)))

    def close(self) -> None:
        if self._threshold is not None:
            self._driver.prepare_threshold = self._threshold  # The pool may be the application's too.
        self._pooled.close()

    def _connect(self) -> None:
        with self._watchdog.timing():
            self._pooled = self._engine.connect()
        self._driver = cast(Any, self._pooled.connection.driver_connection)
        # psycopg prepares a statement on the server once it has run it this many times.
        self._threshold = getattr(self._driver, "prepare_threshold", None)
        if self._threshold is not None:
            self._driver.prepare_threshold = None

    def _call[T](self, call: Callable[[Connection], T]) -> T:
        with self._watchdog.timing():
            if not self._pooled.invalidated:
                self._watchdog.watch(self._driver)
            return call(self._pooled)


class Postgres:
    """The `Backend` for a PostgreSQL server."""

    def __init__(self, store: URL | Engine) -> None:
        self._url = store if isinstance(store, URL) else store.url
        self.name = self._url.set(query={}).render_as_string()
        self.timeout = _timeout(self._url)
        self._is_ours = isinstance(store, URL)
        self._closed = False
        self._begin = text(_BEGIN.format(milliseconds=math.ceil(1000 * self.timeout)))
        self._watchdog = Watchdog(_ANSWER_TIMEOUTS * self.timeout)
        if isinstance(store, URL):
            self._engine = _create_engine(store, self.timeout)
            # First of all, since SQLAlchemy puts questions of its own to a new connection.
            event.listen(self._engine, "connect", self._watchdog.watch, insert=True)
            finalize(self, self._engine.dispose)
        else:
            self._engine = store.execution_options(isolation_level="AUTOCOMMIT")
        self._make_locks()
        _stores.add(self)

    @contextmanager
    def read(self) -> Iterator[_Connection]:
        if self._closed:
            fail_closed()
        try:
            connection = _Connection(self._engine, self._watchdog)
            try:
                yield connection
            finally:
                connection.close()
        except (SQLAlchemyError, NoAnswer) as error:
            self._fail(self._reason(error))

    @contextmanager
    def transaction(self, owner: str = "", /) -> Iterator[_Connection]:
        with self._turn_to_write(owner), self.read() as connection:
            try:
                connection.run(self._begin)
                yield connection
            except BaseException:
                with suppress(SQLAlchemyError, NoAnswer):  # A lost connection has been rolled back already.
                    connection.run(_ROLLBACK)
                raise
            connection.run(_COMMIT)

    def close(self) -> None:
        self._closed = True
        if self._is_ours:
            self._engine.dispose()

    def after_fork(self) -> None:
        self._engine.dispose(close=False)  # The sockets are the parent's.
        self._watchdog.start_afresh()
        self._make_locks()

    def _make_locks(self) -> None:
        pool = self._engine.pool
        connections = (isinstance(pool, QueuePool) and pool.size()) or _CONNECTIONS
        self._writers = threading.Semaphore(max(1, int(_WRITERS_SHARE * connections)))
        self._owners: WeakValueDictionary[str, threading.Semaphore] = WeakValueDictionary()
        self._owners_lock = threading.Lock()

    @contextmanager
    def _turn_to_write(self, owner: str) -> Iterator[None]:
        """Writers for one owner queue here rather than on the server, where each would hold a connection."""
        deadline = time.monotonic() + self.timeout
        with self._owners_lock:
            owners_turn = self._owners.setdefault(owner, threading.Semaphore())
        with ExitStack() as held:
            for turn in (owners_turn, self._writers):
                if not turn.acquire(timeout=max(0, deadline - time.monotonic())):
                    self._fail(f"earlier writes were still waiting for it after {self.timeout:g} seconds")
                held.callback(turn.release)
            yield

    def _reason(self, error: Exception) -> str:
        # Further lines quote the rows concerned.
        reason = str(getattr(error, "orig", None) or error).strip().partition("\n")[0]
        for password in filter(None, (self._url.password, self._url.query.get("password"))):
            reason = reason.replace(str(password), "***")
        return reason

    def _fail(self, reason: str) -> NoReturn:
        fail(f"Cannot use the store at {self.name}: {reason}")


def _timeout(url: URL) -> float:
    seconds = math.nan
    with suppress(ValueError):
        seconds = float(str(url.query.get("timeout", TIMEOUT_SECONDS)))
    if not 0 < seconds < math.inf:
        fail("The timeout in the store's URL must be a number of seconds above 0.")
    return seconds


def _create_engine(url: URL, timeout: float) -> Engine:
    url = url.difference_update_query(["timeout"])
    if "+" not in url.drivername:
        url = url.set(drivername="postgresql+psycopg")
    if "psycopg" in url.drivername:
        defaults = {"connect_timeout": str(math.ceil(timeout)), "client_encoding": "utf8"}
        url = url.set(query={**defaults, **url.query})
    try:
        # An overflow connection is closed after each use, so a busy worker would keep reconnecting.
        return create_engine(
            url,
            isolation_level="AUTOCOMMIT",
            hide_parameters=True,
            pool_size=_CONNECTIONS,
            max_overflow=0,
            pool_timeout=timeout,
        )
    except ImportError as error:
        fail(f'No driver for {url.drivername} ({error}). Install one with: pip install "psycopg[binary]"')
    except ArgumentError, ValueError:
        fail(f"The store's URL names a driver or an option that SQLAlchemy lacks ({url.drivername}).")


def _after_fork() -> None:
    for store in list(_stores):
        store.after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
