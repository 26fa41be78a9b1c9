"""A named board, through which agents with private sessions share goals, constraints and finished work."""

import json
import random
import time
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from contextmode.errors import StoreError
from contextmode.messages import Priority, as_priority, check_nesting, to_json
from contextmode.store import boards, log
from contextmode.store.address import Address, as_name
from contextmode.store.database import Database
from contextmode.text.redact import Redactor

_RETRY_SECONDS = 60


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


class Board:
    """From `memory.board(name)`, or from `session.board(name)` for posts that are erased with that session."""

    def __init__(
        self,
        database: Database,
        namespace: str,
        name: str,
        redactor: Redactor,
        author: tuple[Address, str] | None = None,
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
        return self._write(key, lambda _: content, None, source, priority)

    def update(
        self,
        key: str,
        change: Callable[[Any], Any],
        *,
        default: Any = None,
        source: str | None = None,
        priority: Priority | None = None,
    ) -> Post:
        """Replace an entry's content with `change(content)`, which runs again if another writer got in first."""
        return self._write(key, change, default, source, priority)

    def get(self, key: str, default: Any = None) -> Any:
        """The content under `key`."""
        found = self._read(as_name(key, "A board's key"))
        return found[0].content if found else default

    def entries(self) -> list[Post]:
        """Every entry, oldest first."""
        return self._read()

    def remove(self, key: str) -> None:
        with self._database.transaction() as connection:
            boards.remove(connection, self._namespace, self.name, as_name(key, "A board's key"))

    def _read(self, key: str | None = None) -> list[Post]:
        with self._database.transaction() as connection:
            rows = boards.read(connection, self._namespace, self.name, key)
        return [self._post(row._asdict()) for row in rows]

    def _post(self, row: dict[str, Any]) -> Post:
        at = datetime.fromtimestamp(row["time"], UTC)
        return Post(self.name, row["key"], time=at, version=row["version"], **json.loads(row["data"]))

    def _write(
        self,
        name: str | None,
        change: Callable[[Any], Any],
        default: Any,
        source: str | None,
        priority: Priority | None,
    ) -> Post:
        name = None if name is None else as_name(name, "A board's key")
        key = name or uuid.uuid4().hex
        address, scene = self._author or (None, None)
        deadline, pause = time.monotonic() + _RETRY_SECONDS, 0.001
        while time.monotonic() < deadline:
            old = next(iter(self._read(key)), None)
            content = change(old.content if old else json.loads(to_json(default)))
            check_nesting(content)
            data = {
                "content": self._redactor.mask_data(content),
                "source": source or (address.session_id if address else None),
                "priority": as_priority(priority or (old.priority if old else None)),
                "name": name,
            }
            row = {
                "namespace": self._namespace,
                "board": self.name,
                "key": key,
                "version": old.version + 1 if old else 1,
                "session": address.session if address else None,
                "scene": scene,
                "time": time.time(),
                "data": to_json(data),
            }
            with self._database.transaction() as connection:
                if address:
                    # The session must exist, or `forget` would not find what it posted.
                    log.advance_clock(self._database, connection, address)
                    log.claim_session(self._database, connection, address)
                if boards.swap(self._database, connection, row):
                    return self._post(row)
            time.sleep(random.uniform(0, pause := min(2 * pause, 0.05)))
        raise StoreError(
            f"Other writers kept changing {key!r} on board {self.name!r} for {_RETRY_SECONDS} s."
        )
