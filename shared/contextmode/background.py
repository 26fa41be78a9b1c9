"""Threads for the work that must not hold up a turn."""

import logging
import threading
from collections.abc import Callable, Hashable

from contextmode.errors import ContextModeError

_THREADS = 4
"""Jobs mostly wait for a model, and more calls at once would meet its rate limit."""

logger = logging.getLogger("contextmode")


class Background:
    """Runs one job at a time for each key. A job asked for while it runs is run once more afterwards."""

    def __init__(self) -> None:
        self.stopped = False
        self.start_afresh()

    def start_afresh(self) -> None:
        """Forget the threads and their jobs, which a fork does not copy."""
        self._changed = threading.Condition()
        self._waiting: dict[Hashable, Callable[[], bool]] = {}
        self._running: set[Hashable] = set()
        self._threads = 0

    def submit(self, key: Hashable, step: Callable[[], bool]) -> None:
        """Call `step` until it returns False, taking turns with other jobs."""
        with self._changed:
            if self.stopped:
                return
            self._waiting[key] = step
            if key not in self._running and self._threads < min(
                _THREADS, len(self._waiting) + len(self._running)
            ):
                self._threads += 1
                threading.Thread(target=self._work, name="contextmode-helper", daemon=True).start()

    def wait(self, timeout: float | None = None) -> bool:
        """Wait until no job is left. False if `timeout` seconds passed first."""
        with self._changed:
            return self._changed.wait_for(lambda: not self._waiting and not self._running, timeout)

    def stop(self) -> None:
        """Drop the jobs that have not started, and take no more."""
        with self._changed:
            self.stopped = True
            self._waiting.clear()
            self._changed.notify_all()

    def _work(self) -> None:
        while True:
            with self._changed:
                key = next((key for key in self._waiting if key not in self._running), None)
                if key is None:
                    self._threads -= 1
                    return
                step = self._waiting.pop(key)
                self._running.add(key)
            again = self._run(step)
            with self._changed:
                self._running.discard(key)
                if again and not self.stopped:
                    self._waiting.setdefault(key, step)
                self._changed.notify_all()

    def _run(self, step: Callable[[], bool]) -> bool:
        # What a failed job left undone is found again on the session's next turn.
        try:
            return step()
        except ContextModeError as error:
            if not self.stopped:
                logger.warning("Background work was put off: %s", error)
        except Exception:
            logger.exception("Background work failed")
        return False
