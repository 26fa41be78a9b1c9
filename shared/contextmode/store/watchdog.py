"""Cutting off a database call that gets no answer.

The server's own timeouts cannot fire if it is frozen or out of reach, TCP sees nothing wrong while a kernel or a
proxy still acknowledges packets, and the drivers have no timeout for a query. Shutting the socket down makes
any of them fail at once.
"""

import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

_CHECKS_PER_TIMEOUT = 20
"""So a call is cut off at most a twentieth late."""


class NoAnswer(Exception):
    """The server did not answer in time, and the connection has been cut."""


@dataclass
class _Call:
    deadline: float
    socket: socket.socket | None = None
    was_cut: bool = False


class Watchdog:
    """Gives each call `seconds` to finish. Its one thread runs only while there are calls."""

    def __init__(self, seconds: float) -> None:
        self.seconds = seconds
        self.start_afresh()

    def start_afresh(self) -> None:
        """Forget the thread and the calls, which a fork does not copy."""
        self._lock = threading.Lock()
        self._calls: dict[int, _Call] = {}
        self._is_running = False

    @contextmanager
    def timing(self) -> Iterator[None]:
        """Time this thread's call to the connection that it gives to `watch`. Raises `NoAnswer` if it is cut."""
        call = _Call(time.monotonic() + self.seconds)
        try:
            with self._lock:
                self._calls[threading.get_ident()] = call
                if not self._is_running:
                    threading.Thread(target=self._run, name="contextmode-watchdog", daemon=True).start()
                    self._is_running = True
            yield
        except Exception:
            if call.was_cut:
                raise NoAnswer(f"it did not answer within {self.seconds:g} seconds") from None
            raise
        finally:
            with self._lock:
                self._calls.pop(threading.get_ident(), None)
            if call.socket:
                call.socket.close()

    def watch(self, driver: Any, *_: object) -> None:
        """Start the clock for the driver's connection that this thread is about to wait on."""
        # A copy, since the driver may close its own and the number then be reused. pg8000 shows no socket.
        if (call := self._calls.get(threading.get_ident())) and hasattr(driver, "fileno"):
            call.deadline = time.monotonic() + self.seconds
            call.socket = socket.fromfd(driver.fileno(), socket.AF_INET, socket.SOCK_STREAM)

    def _run(self) -> None:
        while True:
            time.sleep(self.seconds / _CHECKS_PER_TIMEOUT)
            with self._lock:
                for call in self._calls.values():
                    if call.socket and call.deadline < time.monotonic():
                        call.was_cut = True
                        with suppress(OSError):
                            call.socket.shutdown(socket.SHUT_RDWR)
                if not self._calls:
                    self._is_running = False
                    return
