"""A named board, through which agents with private sessions share goals, constraints and finished work."""

import json
import random
import time
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Protocol

from contextmode.errors import InputError, StoreError
from contextmode.messages import MAX_TEXT_CHARS, Priority, as_priority, check_nesting, to_json
from contextmode.store import boards
from contextmode.store.address import Address, as_name
from contextmode.store.connection import Connection
from contextmode.store.database import Database
from contextmode.text.redact import Redactor

_RETRY_SECONDS = 60
"""How long a write keeps trying while others change the same entry."""
# Between tries it pauses for a random time, up to a limit in seconds that grows so that rivals spread out.
_FIRST_PAUSE, _PAUSE_GROWTH, _LONGEST_PAUSE = 0.001, 4, 0.5


@dataclass(frozen=True, slots=True)
class Post:
    """One entry of a board."""

    board: str
    key: str
    content: Any
    source: str | None
    time: datetime
    priority: Priority
    version: int
    name: str | None
    """The key, if the author chose it."""


class Author(Protocol):
    """The session and scene that posts are made as."""

    address: Address
    scene: str

    def transact(self, change: Callable[[Connection], object]) -> None: ...


class Board:
    """From `memory.board(name)`, or from `session.board(name)` for posts that are erased with that session."""

    def __init__(
        self,
        database: Database,
        namespace: str,
        name: str,
        redactor: Redactor,
        author: Author | None = None,
    ) -> None:
        self.name = as_name(name, "A board's name")
        self._database = database
        self._namespace = namespace
        self._redactor = redactor
        self._author = author

    def post(
        self,
        content: Any,
        *,
        key: str | None = None,
        source: str | None = None,
        priority: Priority | None = None,
    ) -> Post:
        """Add an entry of JSON content, or replace the one under `key`."""
        return self._write(key, lambda _: content, None, source, priority, builds_on_old=False)

    def update(
        self,
        key: str,
        change: Callable[[Any], Any],
        *,
        default: Any = None,
        source: str | None = None,
        priority: Priority | None = None,
    ) -> Post:
        """Replace an entry's content with `change(content)`, which runs again if another writer got in first.

        The entry is erased with any session that posted or updated it, since the new content may hold the old.
        """
        name = as_name(key, "A board's key")
        return self._write(name, change, default, source, priority, builds_on_old=True)

    def get(self, key: str, default: Any = None) -> Any:
        """The content under `key`."""
        found = self._read(as_name(key, "A board's key"))
        return _as_post(found[0]).content if found else default

    def entries(self) -> list[Post]:
        """Every entry, oldest first."""
        return list(map(_as_post, self._read()))

    def remove(self, key: str) -> None:
        with self._database.transaction() as connection:
            boards.remove(connection, self._namespace, self.name, as_name(key, "A board's key"))

    def _read(self, key: str | None = None) -> list[boards.StoredPost]:
        with self._database.read() as connection:
            return boards.read(connection, self._namespace, self.name, key)

    def _write(
        self,
        name: str | None,
        change: Callable[[Any], Any],
        default: Any,
        source: str | None,
        priority: Priority | None,
        *,
        builds_on_old: bool,
    ) -> Post:
        name = None if name is None else as_name(name, "A board's key")
        key = name or uuid.uuid4().hex
        if source:
            source = self._redactor.mask(as_name(source, "A post's source"))
        elif self._author:
            source = self._author.address.session_id
        deadline, pause = time.monotonic() + _RETRY_SECONDS, _FIRST_PAUSE
        while time.monotonic() < deadline:
            old = next(iter(self._read(key)), None) if name else None
            before = _as_post(old) if old else None
            data = {
                "content": self._admit(change(before.content if before else json.loads(to_json(default)))),
                "source": source,
                "priority": as_priority(priority or (before.priority if before else None)),
                "name": name,
            }
            version = old.version + 1 if old else 1
            new = boards.StoredPost(self._namespace, self.name, key, version, time.time(), to_json(data))
            if self._swap(old, new, builds_on_old):
                return _as_post(new)
            time.sleep(random.uniform(0, pause := min(_PAUSE_GROWTH * pause, _LONGEST_PAUSE)))
        raise StoreError(
            f"Other writers kept changing {key!r} on board {self.name!r} for {_RETRY_SECONDS} s."
        )

    def _admit(self, content: Any) -> Any:
        check_nesting(content)
        if len(to_json(content)) > MAX_TEXT_CHARS:
            raise InputError(f"A board's entry is over the limit of {MAX_TEXT_CHARS:,} characters as JSON.")
        return self._redactor.mask_data(content)

    def _swap(self, old: boards.StoredPost | None, new: boards.StoredPost, builds_on_old: bool) -> bool:
        """Store `new`, unless the author's turn has been erased. False if another writer got in first."""
        author, was_beaten = self._author, False

        def swap(connection: Connection) -> None:
            nonlocal was_beaten
            if was_beaten := not boards.swap(connection, old, new):
                return
            if old and not builds_on_old:
                boards.drop_authors(connection, new.namespace, new.board, new.key)
            if author:
                boards.add_author(connection, new, author.address.session, author.scene)

        if author:
            author.transact(swap)
        else:
            with self._database.transaction() as connection:
                swap(connection)
        return not was_beaten


def _as_post(row: boards.StoredPost) -> Post:
    at = datetime.fromtimestamp(row.time, UTC)
    return Post(row.board, row.key, time=at, version=row.version, **json.loads(row.data))
