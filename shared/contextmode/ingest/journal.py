"""The log as this process sees it: a bounded cache of views that catch up by sequence number."""

import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

from sqlalchemy import Connection

from contextmode.ingest.batch import Batch
from contextmode.store import erasure, log
from contextmode.store.address import Address
from contextmode.store.database import Database
from contextmode.store.log import NEVER_WRITTEN, Clock, Event
from contextmode.text.terms import clear_word_cache
from contextmode.text.tokens import Tokenizer
from contextmode.view.session_view import SessionView
from contextmode.view.timeline import Timeline

View = TypeVar("View", bound=Timeline)

CACHED_VIEWS = 512
CACHED_BYTES = 200_000_000
_SWEEP_SECONDS = 3600


class Journal:
    """Locks are taken in one order: a session's view, then its user's, then the database."""

    def __init__(
        self, database: Database, namespace: str, tokenizer: Tokenizer, retention_days: float | None
    ) -> None:
        self.database = database
        self._namespace = namespace
        self._tokenizer = tokenizer
        self._retention = retention_days * 86400 if retention_days else None
        self._next_sweep = 0.0
        self.start_afresh()
        self._expire()

    def start_afresh(self) -> None:
        """Drop every cached view, as after a fork."""
        self._lock = threading.Lock()
        self._views: OrderedDict[tuple[str, str], Timeline] = OrderedDict()

    def peek(self, address: Address) -> SessionView:
        """The cached view, however stale."""
        return self._view(address.owner, address.session, SessionView)

    @contextmanager
    def read(self, address: Address) -> Iterator[SessionView]:
        """The session's view, up to date and locked."""
        view = self.peek(address)
        with view.lock:
            self._refresh(view, address)
            yield view

    @contextmanager
    def read_user(self, address: Address, session: SessionView, *, messages: bool) -> Iterator[Timeline]:
        """All the user's sessions, as far on as `session` at least. Without `messages`, only their records."""
        user = self._view(address.owner, "messages" if messages else "records", Timeline)
        with user.lock:
            self._refresh_user(user, address, session.clock, messages)
            if self._expire(user, address):
                self._refresh(session, address)
                self._refresh_user(user, address, session.clock, messages)
            yield user

    def write(
        self, address: Address, scene: str, decide: Callable[[Batch], object], *, blind: bool = False
    ) -> None:
        """Append what `decide` adds to a batch, in one transaction.

        It runs again, under the write lock, if another writer got in first. It is `blind` if it always adds
        something, so that the view need not be checked beforehand.
        """
        view = self.peek(address)
        with view.lock:
            if not blind or view.clock is NEVER_WRITTEN or self._retention:
                self._refresh(view, address)
            decide(batch := Batch(view, address.session_id, scene))
            if not batch.events:
                return
            seen = (view.clock.epoch if view.head else 0, view.head)
            with self.database.transaction() as connection:
                clock = log.advance_clock(self.database, connection, address)
                self._catch_up(connection, view, address, Clock(clock.epoch, clock.tick - 1))
                if seen != (view.clock.epoch if view.head else 0, view.head):
                    decide(batch := Batch(view, address.session_id, scene))
                if not batch.events:
                    connection.rollback()
                    return
                if not view.head:
                    log.claim_session(self.database, connection, address)
                log.append(connection, address, clock, batch.events)
            _apply(view, [address.session_id] * len(batch.events), batch.events, clock)
            if len(batch.events) > 100 or clock.tick % 64 == 0:
                self._evict()

    def purge(self) -> None:
        """After an erasure, leave nothing of it in this process."""
        with self._lock:
            views = list(self._views.items())
        with self.database.transaction() as connection:
            epochs = log.read_epochs(connection, {owner for (owner, _), _ in views})
        for (owner, _), view in views:
            if view.clock.epoch != epochs.get(owner):
                with view.lock:
                    view.reset()
        clear_word_cache()

    def _refresh(self, view: SessionView, address: Address) -> None:
        while True:
            with self.database.transaction() as connection:
                self._catch_up(connection, view, address, log.read_clock(connection, address))
                if not view.head:
                    log.recorded_scene(connection, address)  # Raises if another owner has taken the id.
            if not self._expire(view, address):
                return

    def _catch_up(self, connection: Connection, view: SessionView, address: Address, clock: Clock) -> None:
        if clock == view.clock:
            return
        if clock.epoch != view.clock.epoch and view.head:
            view.reset()
        events = log.read_session(connection, address, view.head)
        _apply(view, [address.session_id] * len(events), events, clock)
        if events:
            self._evict()

    def _refresh_user(self, user: Timeline, address: Address, clock: Clock, messages: bool) -> None:
        if clock.epoch != user.clock.epoch:
            user.reset()
        if clock.tick > user.clock.tick:
            with self.database.transaction() as connection:
                rows = log.read_owner(connection, address, user.clock.tick, clock.tick, messages=messages)
            _apply(user, [row[0] for row in rows], [row[1] for row in rows], clock)

    def _expire(self, view: Timeline | None = None, address: Address | None = None) -> bool:
        """Erase what has outlived the retention period: hourly everywhere, and at once in a view in use."""
        if self._retention is None:
            return False
        cutoff = time.time() - self._retention
        if time.monotonic() >= self._next_sweep:
            self._next_sweep = time.monotonic() + _SWEEP_SECONDS
            erasure.expire(self.database, self._namespace, cutoff)
        elif view and address and view.oldest < cutoff:
            erasure.expire(self.database, self._namespace, cutoff, address.owner)
        else:
            return False
        return True

    def _view(self, owner: str, name: str, kind: type[View]) -> View:
        with self._lock:
            view = self._views.get((owner, name))
            if isinstance(view, kind):
                self._views.move_to_end((owner, name))
                return view
            created = self._views[owner, name] = kind(self._tokenizer)
            if len(self._views) > CACHED_VIEWS:
                self._views.popitem(last=False)
            return created

    def _evict(self) -> None:
        with self._lock:
            total = sum([view.size for view in self._views.values()])
            # A session and its user's view stay, however large, or each turn would load them again.
            while total > CACHED_BYTES and len(self._views) > 2:
                total -= self._views.popitem(last=False)[1].size


def _apply(view: Timeline, session_ids: Sequence[str], events: Sequence[Event], clock: Clock) -> None:
    try:
        view.apply(session_ids, events)
    except BaseException:
        view.reset()  # Half applied, as after Ctrl-C: it is read again next time.
        raise
    view.clock = clock
