"""How much memory a cached view takes, with all that builds have left on it.

A view estimates its messages and records as it replays them. What builds add (indexes, shortened forms, blocks,
documents and the last prompts) has too many shapes to estimate, so it is measured by following references. That
takes time, so it is done only once a view has been used enough to have changed.
"""

import gc
import sys
import time
from dataclasses import dataclass
from functools import cache
from types import FunctionType, ModuleType
from typing import cast

from pydantic import BaseModel

from contextmode.view.entry import Entry
from contextmode.view.session_view import SessionView
from contextmode.view.timeline import Timeline

_EMPTY_VIEW_BYTES = 50_000
"""Covers a view's own objects, and what a few quick calls can add before it is first measured."""
_LEAST_USE_SECONDS = 0.002
_USE_PER_MEASURING = 60
"""A view is measured after use that took this many times as long as measuring it last did."""
_GROWTH_BEFORE_MEASURING = 0.25
"""It is also measured once this share of its size has been added, since copying a long text takes no time."""

_SAMPLED = 500
"""A list of numbers or of passages' terms is sized from about this many of its items."""
_FOLLOWED = ("builtins", "collections", "functools", "contextmode.")
"""The modules whose objects can hold something for a view."""
_SHARED = tuple(
    f"contextmode.{name}"
    for name in (
        *("runtime", "helpers", "policy", "text.tokens", "text.redact", "distill.rules", "modes.registry"),
        *("records", "distill.ledger", "view.history", "view.session_view", "view.timeline"),
    )
)
"""But these serve every session, or are in a view's own estimate."""


@dataclass(slots=True)
class Footprint:
    """A cached view, and what is known of its size."""

    view: Timeline
    built_bytes: int = 0
    """What builds had left on it when it was last measured."""
    new_bytes: int = 0
    """Text that has been handed to it since."""
    use_seconds: float = 0
    """How long it has been in use since."""
    measuring_seconds: float = 0
    is_in_use: bool = False

    @property
    def bytes(self) -> int:
        return _EMPTY_VIEW_BYTES + self.view.size + self.built_bytes

    def is_due(self) -> bool:
        """Whether it may have changed enough to be measured again."""
        return (
            self.use_seconds > max(_LEAST_USE_SECONDS, _USE_PER_MEASURING * self.measuring_seconds)
            or self.new_bytes > _GROWTH_BEFORE_MEASURING * self.bytes
        )

    def measure(self) -> None:
        """Bring `built_bytes` up to date. Hold the view's lock."""
        started, view = time.perf_counter(), self.view
        built: list[object] = [
            item.cache for item in view.items.values() if type(item) is Entry and item.cache
        ]
        for history in view.histories.values():
            # A history's public attributes hold what was replayed, and its private ones what was made from that.
            built += [value for name, value in vars(history).items() if name.startswith("_")]
        if isinstance(view, SessionView):
            built.append(view.unstored)
        self.built_bytes, self.new_bytes, self.use_seconds = _reachable_bytes(built), 0, 0
        self.measuring_seconds = time.perf_counter() - started


def _reachable_bytes(waiting: list[object]) -> int:
    total, seen = 0, set()
    while waiting:
        item = waiting.pop()
        if id(item) in seen or (type(item) is Entry and item.handle):
            continue
        seen.add(id(item))
        total += sys.getsizeof(item)
        if type(item) is FunctionType:
            waiting += item.__closure__ or ()  # Not its module's globals.
        elif type(item) is list and item and type(item[0]) in (int, float, bytes):
            sample = item[:: 1 + len(item) // _SAMPLED]  # An index has such lists, as long as the session.
            total += sum(map(sys.getsizeof, sample)) * len(item) // len(sample)
        elif _is_owned(cast(type, type(item))):
            waiting += gc.get_referents(item)
    return total


@cache
def _is_owned(kind: type) -> bool:
    if issubclass(kind, type | ModuleType) or kind.__module__.startswith(_SHARED):
        return False
    # Frameworks' messages are pydantic models.
    return kind.__module__.startswith(_FOLLOWED) or issubclass(kind, BaseModel)
