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

    def __str__(self) -> str:
        """The heading and the rows as aligned text, then the note."""
        columns = []
        for column in zip(self.columns, *self.rows, strict=True):
            align = str.rjust if column[0] in self.numbers else str.ljust
            columns.append([align(cell, max(map(len, column))) for cell in column])
        return "\n".join([*map("  ".join, zip(*columns, strict=True)), self.note]).rstrip()
