"""Keeping a turn that began before an erasure from storing anything after it.

Erasures are numbered in the order that they commit. A turn notes the latest number when it begins, and each
erasure leaves its own number on the user, session or scene that it erased. A write compares the two inside its
transaction. Claims take numbers from the same series, so a turn can tell that it began before one.
"""

import hmac
from collections.abc import Iterable
from functools import cache

from sqlalchemy import Executable, bindparam, select

from contextmode.store import settings
from contextmode.store.address import Address
from contextmode.store.connection import Connection, insert_if_absent
from contextmode.store.schema import fences

_COUNTER = "erasures"
_RAISE = fences.update().where(fences.c.key == bindparam("its_key")).values(number=bindparam("its_number"))


class ErasedSince(Exception):
    """Rolls back a write whose turn began before an erasure."""


class Fences:
    """The numbered erasures of one store, whose `secret` keys the digests that they are kept under."""

    def __init__(self, secret: bytes, *, in_use: bool) -> None:
        self.in_use = in_use
        """False in a read-only store of format 1, and in one whose sessions each last for a single call."""
        self._secret = secret
        self._store = self._digest("store")

    def token(self, connection: Connection) -> str:
        """Text that names this store and its latest erasure."""
        return f"{self._store}:{settings.read(connection).get(_COUNTER, '0')}"

    def number_in(self, token: str | None) -> int | None:
        """The erasure that a token names, or None if this store did not give it."""
        store, _, number = str(token).partition(":")
        return int(number) if store == self._store and number.isdecimal() else None

    def next_number(self, connection: Connection) -> int:
        """Take it after all other locks, since it holds up every other erasure until the transaction ends."""
        return settings.add(connection, _COUNTER, 1)

    def record(self, connection: Connection, keys: Iterable[str]) -> None:
        """Note an erasure of the users, sessions or scenes with these keys."""
        number = self.next_number(connection)
        for key in map(self._digest, keys if self.in_use else ()):
            if not insert_if_absent(connection, fences, {"key": key, "number": number}):
                connection.run(_RAISE, {"its_key": key, "its_number": number})

    def erased_since(self, connection: Connection, token: str | None, address: Address, scene: str) -> bool:
        """Whether the scene, the session, one that it is nested in, or its user was erased after `token`."""
        if (number := self.number_in(token)) is None or not self.in_use:
            return False
        keys = [address.owner, scene_key(address, scene), *address.lineage]
        digests = {f"key{index}": self._digest(key) for index, key in enumerate(keys)}
        return bool(connection.run(_later_fences(len(keys)), {**digests, "since": number}))

    def _digest(self, key: str) -> str:
        return hmac.digest(self._secret, f"fence\0{key}".encode(), "sha256")[:16].hex()


def scene_key(address: Address, scene: str) -> str:
    return f"{address.session}\0{scene}"


@cache
def _later_fences(count: int) -> Executable:
    keys = [bindparam(f"key{index}", type_=fences.c.key.type) for index in range(count)]
    return select(fences.c.key).where(fences.c.key.in_(keys), fences.c.number > bindparam("since"))
