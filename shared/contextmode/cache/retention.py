"""When to erase what has outlived the retention period."""

import time

from contextmode.background import Background
from contextmode.store import erasure
from contextmode.store.address import Address
from contextmode.store.database import Database
from contextmode.view.timeline import Timeline

_SECONDS_PER_DAY = 86400
_SWEEP_SECONDS = 3600
"""How often sessions that nobody reads are checked."""
# A long conversation loses a message on every turn, and each scrub makes SQLite's writers wait.
_REST_PER_SCRUB = 100


class Retention:
    """Expires a view in use at once, and the rest of the namespace on opening and hourly after."""

    def __init__(self, database: Database, namespace: str, days: float, background: Background) -> None:
        self._database = database
        self._namespace = namespace
        self._seconds = days * _SECONDS_PER_DAY
        self._background = background
        self._next_scrub = 0.0
        self._owes_scrub = False
        self._next_sweep = time.monotonic() + _SWEEP_SECONDS
        self._sweep()

    def expire(self, view: Timeline, address: Address) -> bool:
        """Whether anything that the view holds has now been erased."""
        cutoff = time.time() - self._seconds
        if has_expired := view.oldest < cutoff:
            erasure.expire(self._database, self._namespace, cutoff, address.owner)
            self._owes_scrub = True
        now = time.monotonic()
        if now >= self._next_sweep:
            self._next_sweep = now + _SWEEP_SECONDS
            self._background.submit("sweep", self._sweep)
        elif now >= self._next_scrub:
            self.scrub_if_owed()
        return has_expired

    def scrub_if_owed(self) -> None:
        """Start the scrub that is owed, if one is."""
        if self._owes_scrub:
            self._owes_scrub = False
            self._background.submit("scrub", self._scrub)

    def _sweep(self) -> bool:
        erasure.expire(self._database, self._namespace, time.time() - self._seconds)
        self._background.submit("scrub", self._scrub)
        return False

    def _scrub(self) -> bool:
        started = time.monotonic()
        self._database.scrub()
        self._next_scrub = time.monotonic() + _REST_PER_SCRUB * (time.monotonic() - started)
        return False
