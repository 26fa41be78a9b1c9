"""Board entries, each written only if it is still as it was read, and who had a hand in each."""

from typing import NamedTuple

from sqlalchemy import ColumnElement, Table, bindparam, select, tuple_

from contextmode.store.connection import Connection, insert_if_absent
from contextmode.store.schema import board_authors as authors
from contextmode.store.schema import board_entries as entries


class StoredPost(NamedTuple):
    """A row of the entries table. `data` is JSON."""

    namespace: str
    board: str
    key: str
    version: int
    time: float
    data: str


_PLACE = ("namespace", "board", "key")


def _at(table: Table, names: tuple[str, ...] = _PLACE) -> list[ColumnElement[bool]]:
    return [table.c[name] == bindparam(f"at_{name}") for name in names]


_BOARD = select(entries).where(*_at(entries, _PLACE[:2])).order_by(entries.c.time, entries.c.key)
_ENTRY = select(entries).where(*_at(entries))
# Versions start again when an entry is erased and posted anew, so the time must match too.
_SWAP = (
    entries.update()
    .where(*_at(entries, (*_PLACE, "version", "time")))
    .values({name: bindparam(f"new_{name}") for name in ("version", "time", "data")})
    .returning(entries.c.version)
)
_REMOVE = entries.delete().where(*_at(entries))
_REMOVE_AUTHORS = authors.delete().where(*_at(authors))


def read(connection: Connection, namespace: str, board: str, key: str | None = None) -> list[StoredPost]:
    """A board's entries, oldest first, or only the one under `key`."""
    found = connection.run(_BOARD if key is None else _ENTRY, _place(namespace, board, key))
    return list(map(StoredPost._make, found))


def swap(connection: Connection, old: StoredPost | None, new: StoredPost) -> bool:
    """Write `new` if `old` is what is stored."""
    if old is None:
        return insert_if_absent(connection, entries, new._asdict())
    parameters = {**_place(*old[:3]), "at_version": old.version, "at_time": old.time}
    parameters.update(new_version=new.version, new_time=new.time, new_data=new.data)
    return bool(connection.run(_SWAP, parameters))


def add_author(connection: Connection, row: StoredPost, session: str, scene: str) -> None:
    """Note that a session wrote to an entry, so that erasing the session erases the entry."""
    place = dict(zip(_PLACE, row, strict=False))
    insert_if_absent(connection, authors, {**place, "session": session, "scene": scene, "time": row.time})


def drop_authors(connection: Connection, namespace: str, board: str, key: str) -> None:
    connection.run(_REMOVE_AUTHORS, _place(namespace, board, key))


def remove(connection: Connection, namespace: str, board: str, key: str) -> None:
    connection.run(_REMOVE, _place(namespace, board, key))
    drop_authors(connection, namespace, board, key)


def remove_written_by(connection: Connection, which: ColumnElement[bool]) -> bool:
    """Remove whole entries, since nothing tells one author's part of an entry from another's."""
    theirs = select(*(authors.c[name] for name in _PLACE)).where(which)
    place = [entries.c[name] for name in _PLACE]
    removed = connection.run(entries.delete().where(tuple_(*place).in_(theirs)).returning(*place))
    for row in removed:
        drop_authors(connection, *row)
    return bool(removed)


def _place(namespace: str, board: str, key: str | None) -> dict[str, object]:
    return {"at_namespace": namespace, "at_board": board, "at_key": key}
