"""Tables for a terminal."""

from collections.abc import Iterable

from rich import box
from rich.console import Group, RenderableType
from rich.table import Table as Grid
from rich.text import Text

from contextmode.display.plain import one_line
from contextmode.display.table import Table

_CELL_CHARS = 500
"""A longer cell would fill the screen."""


def draw_tables(tables: Iterable[Table]) -> Group:
    """Cells become `Text`, in which Rich reads no markup."""
    parts: list[RenderableType] = []
    for table in tables:
        parts += [Text(), Text(one_line(table.title), "bold")]
        if table.rows:
            parts.append(_grid(table))
        if table.note:
            parts.append(Text(one_line(table.note), "dim"))
    return Group(*parts[1:])


def _grid(table: Table) -> Grid:
    grid = Grid(
        box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0), header_style="dim"
    )
    for column in table.columns:
        grid.add_column(Text(column), justify="right" if column in table.numbers else "left", overflow="fold")
    for row in table.rows:
        grid.add_row(*(Text(one_line(cell, _CELL_CHARS)) for cell in row))
    return grid
