"""The log as this process sees it: a bounded cache of views that catch up by sequence number."""

import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import replace
from functools import partial
from typing import cast

from contextmode.background import Background
from contextmode.cache.footprint import Footprint
from contextmode.cache.reanalysis import reanalyse
from contextmode.cache.retention import Retention
from contextmode.errors import StoreError
from contextmode.store import log, ownership
from contextmode.store.address import Address
from contextmode.store.connection import Connection, fail
from contextmode.store.database import Database
from contextmode.store.log import NEVER_WRITTEN, Clock, Event
from contextmode.text.terms import clear_word_cache
from contextmode.text.tokens import Tokenizer
from contextmode.view.earlier_records import messages_needed
from contextmode.view.session_view import SessionView
from contextmode.view.timeline import Timeline
from contextmode.write.batch import Batch

Check = Callable[[Connection], None]

CACHED_VIEWS = 512
"""The most sessions and user histories that are kept."""
CACHED_BYTES = 160_000_000
"""Roughly the most memory that they take together. The caches of words and token counts make it up to 200 MB."""
_PAGE = 4000
"""Events read in one query."""
_GROWTH_PER_CHECK = 0.02
"""Adding up the sizes visits every view, so it waits until they have grown by this share of the cap."""


class _NothingToWrite(Exception):
    """Rolls a transaction back."""


def _no_check(connection: Connection) -> None:
    pass


class ViewCache:
    """Reads and writes sessions through cached views, dropping those least recently used.

    Locks are taken in one order: a session's view, then its user's, then the database.
    """

    def __init__(
        self, database: Database, tokenizer: Tokenizer, retention: Retention | None, background: Background
    ) -> None:
        self.database = database
        self.retention = retention
        self._tokenizer = tokenizer
        self._background = background
        self.start_afresh()

    def start_afresh(self) -> None:
        """Drop every cached view, as after a fork."""
        self._lock = threading.Lock()
        self._views: OrderedDict[tuple[str, str], Footprint] = OrderedDict()
        self._growth = 0

    def peek(self, address: Address) -> SessionView:
        """The cached view, however stale."""
        return cast(SessionView, self._cached(address.owner, address.session, SessionView).view)

    def expect_growth(self, address: Address, size: int) -> None:
        """Say that the session's view is about to keep this many bytes of text that the log does not hold."""
        self._cached(address.owner, address.session, SessionView).new_bytes += size

    @contextmanager
    def read(self, address: Address) -> Iterator[SessionView]:
        """The session's view, up to date and locked. Reads and writes inside the block start from it as it is."""
        with self._using(address.owner, address.session, SessionView) as view:
            if not (was_in_use := view.is_being_read):
                self._refresh(view, address)
            view.is_being_read = True
            try:
                yield view
            finally:
                view.is_being_read &= was_in_use

    @contextmanager
    def read_user(self, address: Address, session: SessionView, *, messages: bool) -> Iterator[Timeline]:
        """All the user's sessions, as far on as `session` at least. Without `messages`, only their records."""
        with self._using(address.owner, "messages" if messages else "records", Timeline) as user:
            self._refresh_user(user, address, session.clock, messages)
            if self.retention and self.retention.expire(user, address):
                self._refresh(session, address)
                self._refresh_user(user, address, session.clock, messages)
            yield user

    def write(
        self,
        address: Address,
        scene: str,
        decide: Callable[[Batch], object],
        *,
        blind: bool = False,
        check: Check = _no_check,
    ) -> None:
        """Append what `decide` adds to a batch, in one transaction.

        It runs again, under the write lock, if another writer got in first. It is `blind` if it always adds
        something, so that the view need not be checked beforehand. `check` runs under the lock, and may raise.
        """
        with self._using(address.owner, address.session, SessionView) as view:
            if not view.is_being_read and (not blind or view.clock is NEVER_WRITTEN or self.retention):
                self._refresh(view, address)
            decide(batch := Batch(view, address.session_id, scene))
            if batch.events:
                self._commit(view, address, batch, decide, check)

    def purge(self, keys: Collection[str]) -> None:
        """After an erasure, leave nothing in this process of the owners and sessions with these keys."""
        with self._lock:
            erased = [each for (owner, name), each in self._views.items() if owner in keys or name in keys]
        for cached in erased:
            with cached.view.lock:
                cached.view.reset()
                cached.built_bytes = 0
        clear_word_cache()

    @contextmanager
    def _using[View: Timeline](self, owner: str, name: str, kind: type[View]) -> Iterator[View]:
        """Hold a view's lock, and afterwards account for what it has gained."""
        asked, cached = time.monotonic(), self._cached(owner, name, kind)
        with (view := cast(View, cached.view)).lock:
            if cached.is_in_use:  # By this thread, which will account for this use too.
                yield view
                return
            began, replayed, size = time.monotonic(), view.size, cached.bytes
            # Calls that queued here while the database was stuck must not each wait for it in turn.
            if view.failed_at > asked and began - asked > self.database.timeout:
                fail(
                    f"Cannot use the store at {self.database.name}: this call timed out behind one that failed."
                )
            try:
                cached.is_in_use = True
                yield view
            except StoreError:
                view.failed_at = time.monotonic()
                raise
            finally:
                cached.is_in_use = False
                cached.use_seconds += time.monotonic() - began
                cached.new_bytes += max(0, view.size - replayed)
                if cached.is_due():
                    self._measure(cached)
                self._growth += cached.bytes - size
                if self._growth > CACHED_BYTES * _GROWTH_PER_CHECK:
                    self._evict()

    def _measure(self, cached: Footprint) -> None:
        cached.measure()
        # The view in use is never dropped, so what it keeps beside its messages needs a limit of its own.
        if isinstance(view := cached.view, SessionView) and cached.built_bytes > view.size + CACHED_BYTES / 2:
            view.unstored.documents.clear()
            for scene in list(view.unstored.last_prompts)[:-1]:
                del view.unstored.last_prompts[scene]
            cached.measure()

    def _commit(
        self,
        view: SessionView,
        address: Address,
        batch: Batch,
        decide: Callable[[Batch], object],
        check: Check,
    ) -> None:
        seen = (view.clock.epoch if view.head else 0, view.head)
        with suppress(_NothingToWrite):
            with self.database.transaction(address.owner) as connection:
                clock = log.begin_write(connection, address)
                self._catch_up(
                    lambda: nullcontext(connection), view, address, Clock(clock.epoch, clock.tick - 1)
                )
                if seen != (view.clock.epoch if view.head else 0, view.head):
                    decide(batch := Batch(view, address.session_id, batch.scene))
                if not batch.events:
                    raise _NothingToWrite
                if view.head == view.erased_at:  # It is new, or expiry may have taken its ids.
                    ownership.register(connection, address)
                check(connection)
                log.append(connection, address.owner, address.session, clock, batch.events)
            self._apply(view, address, [address.session_id] * len(batch.events), batch.events, clock)

    def _refresh(self, view: SessionView, address: Address) -> None:
        while True:
            with self.database.read() as connection:
                clock = log.read_clock(connection, address)
            self._catch_up(self.database.read, view, address, clock)
            if not view.head:
                with self.database.read() as connection:
                    ownership.check(connection, address)  # Raises if another owner has taken the id.
            if not (self.retention and self.retention.expire(view, address)):
                return

    def _catch_up(
        self,
        connect: Callable[[], AbstractContextManager[Connection]],
        view: SessionView,
        address: Address,
        clock: Clock,
    ) -> None:
        """Replay what the view lacks. A connection is taken for each page, and is free while that is replayed."""
        if clock == view.clock:
            return
        # Even a view with no events may hold a prompt that inherited what has been erased. A clock that
        # went back means that the database was restored.
        if view.clock != NEVER_WRITTEN and (clock.epoch != view.clock.epoch or clock.tick < view.clock.tick):
            view.reset()
        # Page by page, or a long session would be in memory twice. Until the last, the view is still behind.
        while True:
            with connect() as connection:
                events = log.read_session(connection, address, view.head, _PAGE) if clock.tick else []
            is_last = len(events) < _PAGE
            self._apply(
                view,
                address,
                [address.session_id] * len(events),
                events,
                clock if is_last else Clock(clock.epoch, 0),
            )
            if is_last:
                return

    def _refresh_user(self, user: Timeline, address: Address, clock: Clock, messages: bool) -> None:
        if clock.epoch != user.clock.epoch:
            user.reset()
        if clock.tick > user.clock.tick:
            with self.database.read() as connection:
                rows = log.read_owner(connection, address, user.clock.tick, clock.tick, messages=messages)
                needed = () if messages else messages_needed(rows)
                user.source_texts = {key: log.read_text(connection, address, *key) for key in needed}
            self._apply(user, address, [row[0] for row in rows], [row[1] for row in rows], clock)
            user.source_texts = {}

    def _apply(
        self,
        view: Timeline,
        address: Address,
        session_ids: Sequence[str],
        events: Sequence[Event],
        clock: Clock,
    ) -> None:
        try:
            view.apply(session_ids, events)
        except BaseException:
            view.reset()  # Half applied, as after Ctrl-C: it is read again next time.
            raise
        view.clock = clock
        while view.outdated and self.database.is_current:
            outdated = replace(Address.of(address.namespace, view.outdated.pop(), None), owner=address.owner)
            self._background.submit(
                (outdated.session, "analysis"), partial(reanalyse, self.database, outdated, self._tokenizer)
            )

    def _cached(self, owner: str, name: str, kind: type[Timeline]) -> Footprint:
        with self._lock:
            if (owner, name) not in self._views:
                self._views[owner, name] = Footprint(kind(self._tokenizer))
            self._views.move_to_end((owner, name))
            if len(self._views) > CACHED_VIEWS:
                self._views.popitem(last=False)
            return self._views[owner, name]

    def _evict(self) -> None:
        with self._lock:
            self._growth = 0
            total = sum(cached.bytes for cached in self._views.values())
            # The latest session and its user's view stay, however large, or each turn would load them again.
            keys = list(self._views)
            staying = 2 if len({owner for owner, _ in keys[-2:]}) == 1 else 1
            for key in keys[:-staying]:
                if total > CACHED_BYTES:
                    total -= self._views.pop(key).bytes
