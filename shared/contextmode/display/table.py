"""A table as data, so that a page and a terminal show the same thing."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Table:
    title: str
    columns: Sequence[str]
    rows: Sequence[Sequence[str]]
    numbers: Collection[str] = ()
    """The columns that are aligned to the right."""
    prose: Collection[str] = ()
    """The columns that wrap, and take the room that the others leave."""
    note: str = ""
    """A line beneath the table."""
