"""Removing and changing rows of the events and sessions tables, so that no copy stays in a SQLite file.

When a deletion leaves a page nearly empty, or an update overfills one, SQLite moves the neighbouring rows and can
leave copies of them in a page's unused space, which `secure_delete` never clears. A later deletion of such a row
misses its copy. Rows do not move when they are appended or made smaller. So a row is removed by making it blank
where it lies, and is changed by appending a new one.

Blank rows are deleted from the start of the table only, pages away from any row that has content. To get to
them, a few live rows are carried from the start to the end each time, so no removal pays for the whole table.
"""

from collections.abc import Sequence
from functools import cache
from typing import Any

from sqlalchemy import (
    ColumnElement,
    Integer,
    Table,
    Text,
    bindparam,
    func,
    literal_column,
    null,
    select,
    text,
)

from contextmode.store import settings
from contextmode.store.connection import Connection, Parameters

_BLANK_SHARE = 1 / 3
"""Blank rows are left alone until they are this share of a table."""
_ROWS_PASSED = 4
"""Rows tidied for each one removed. It must be over 1 / _BLANK_SHARE, or blank rows would gain on the tidying."""
_CARRIED_BYTES, _CARRIED_BYTES_PER_ROW = 500_000, 16_000
"""The most that one removal carries to the end of the table, and how much more for each row that it removed."""
_SMALLEST_BLANK_BYTES = 20
_MARGIN_PAGES = 4
"""SQLite rearranges three pages at a time, so this many pages of blank rows keep it from any live one."""

_ROWID = literal_column("rowid", Integer)


def remove(connection: Connection, table: Table, which: ColumnElement[bool]) -> int:
    """Remove the rows that match, and return how many there were."""
    if not connection.is_sqlite_file:
        return connection.change(table.delete().where(which))
    if removed := _blank(connection, table, which):
        _tidy(connection, table, removed)
    return removed


def read(connection: Connection, table: Table, which: ColumnElement[bool]) -> list[dict[str, Any]]:
    """Whole rows, by column name, in the order of their keys."""
    found = connection.run(select(table).where(which).order_by(*table.primary_key))
    return [dict(zip(table.columns.keys(), row, strict=True)) for row in found]


def rewrite(connection: Connection, table: Table, which: ColumnElement[bool], **values: object) -> None:
    """Give new values to the rows that match."""
    replace(connection, table, which, [row | values for row in read(connection, table, which)])


def replace(
    connection: Connection, table: Table, which: ColumnElement[bool], new: Sequence[Parameters]
) -> None:
    """Put whole rows in place of those that match."""
    remove(connection, table, which)
    if new:
        connection.run_many(table.insert(), new)


def delete_blanks(connection: Connection, table: Table) -> None:
    """Delete every blank row. This moves live rows, so the file must be rewritten afterwards."""
    connection.run(table.delete().where(_is_blank(table)))
    settings.write(connection, _counter(table), "0")


def _blank(connection: Connection, table: Table, which: ColumnElement[bool]) -> int:
    count = connection.change(table.update().where(which).values(_blank_values(table)))
    settings.add(connection, _counter(table), count)
    return count


@cache
def _blank_values(table: Table) -> dict[str, Any]:
    values = {c.name: null() if c.nullable else "" if isinstance(c.type, Text) else 0 for c in table.columns}
    return {**values, table.primary_key.columns.keys()[-1]: func.random()}  # Keys must still differ.


def _is_blank(table: Table) -> ColumnElement[bool]:
    return table.c.owner == ""


def _counter(table: Table) -> str:
    return f"blanks in {table.name}"


def _tidy(connection: Connection, table: Table, removed: int) -> None:
    """Free some of the space that blank rows take, at a cost in proportion to the rows just removed."""
    margin = _MARGIN_PAGES * connection.run(text("PRAGMA page_size"))[0][0] // _SMALLEST_BLANK_BYTES
    blanks = int(settings.read(connection)[_counter(table)])
    if blanks <= margin:
        return
    first, last = (
        connection.run(select(end(_ROWID)).select_from(table))[0][0] for end in (func.min, func.max)
    )
    if blanks - margin < _BLANK_SHARE * (last - first):
        return
    start = select(_ROWID, _is_blank(table)).order_by(_ROWID).limit(margin + _ROWS_PASSED * removed)
    whole_row = select(table).where(bindparam("id") == _ROWID)
    passed: list[int] = []
    carried: list[Parameters] = []
    room = _CARRIED_BYTES + _CARRIED_BYTES_PER_ROW * removed
    for rowid, is_blank in connection.run(start):
        if room <= 0:
            break
        passed.append(rowid)
        if not is_blank:
            (row,) = connection.run(whole_row, {"id": rowid})
            carried.append(dict(zip(table.columns.keys(), row, strict=True)))
            room -= sum(len(value) for value in row if isinstance(value, str | bytes))
    _blank(connection, table, ~_is_blank(table) & (passed[-1] >= _ROWID))
    connection.run_many(table.insert(), carried)
    if len(passed) > margin:
        deleted = connection.change(table.delete().where(passed[-margin] > _ROWID))
        settings.add(connection, _counter(table), -deleted)
