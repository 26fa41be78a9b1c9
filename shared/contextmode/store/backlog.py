"""Writing a private in-memory store's log many appends at a time.

Nothing else can reach such a store, and it ends with the process. So an append can wait until the store is next
used, and a clock that was read once holds until then too. Stores in files or on servers commit every append.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from sqlalchemy import bindparam

from contextmode.store import log, schema
from contextmode.store.address import Address
from contextmode.store.connection import Connection, Parameters
from contextmode.store.log import NEVER_WRITTEN, Clock, Event
from contextmode.store.sqlite import SQLite

_MOST_EVENTS = 64
# After Ctrl-C, rows that were committed may still be waiting.
_APPEND = schema.events.insert().prefix_with("OR IGNORE")
_SET_TICK = (
    schema.owners.update().where(schema.owners.c.key == bindparam("owner")).values(tick=bindparam("to"))
)


class Backlog:
    """Stands in front of the store. Whoever reads or changes it finds all that was appended."""

    def __init__(self, store: SQLite) -> None:
        self.name = store.name
        self._store = store
        self._lock = store.lock
        self._clocks: dict[str, Clock] = {}
        self._rows: list[Parameters] = []

    def clock(self, address: Address) -> Clock:
        with self._lock:
            if clock := self._clocks.get(address.owner):
                return clock
            # Its owner has nothing waiting, or the clock would be known.
            with self._store.read() as connection:
                clock = log.read_clock(connection, address)
            if clock != NEVER_WRITTEN:
                self._clocks[address.owner] = clock
            return clock

    def append(self, address: Address, after: Clock, events: Sequence[Event]) -> Clock | None:
        """Add to a session that is stored already. None if it needs a transaction, or the log is past `after`."""
        with self._lock:
            if len(self._rows) + len(events) > _MOST_EVENTS or self.clock(address) != after:
                return None
            clock = self._clocks[address.owner] = Clock(after.epoch, after.tick + 1)
            self._rows += log.as_rows(address.owner, address.session, clock, events)
            return clock

    @contextmanager
    def read(self) -> Iterator[Connection]:
        with self._lock:
            self._write()
            with self._store.read() as connection:
                yield connection

    @contextmanager
    def transaction(self) -> Iterator[Connection]:
        with self._lock:
            self._write()
            self._clocks.clear()
            with self._store.transaction() as connection:
                yield connection

    def close(self) -> None:
        with self._lock:
            self._clocks.clear()
            self._rows.clear()
            self._store.close()

    def _write(self) -> None:
        if self._rows:
            ticks = {row["owner"]: row["tick"] for row in self._rows}
            with self._store.transaction() as connection:
                connection.run_many(_APPEND, self._rows)
                connection.run_many(
                    _SET_TICK, [{"owner": owner, "to": tick} for owner, tick in ticks.items()]
                )
            self._rows.clear()
