"""Keeping a turn that began before an erasure from storing anything after it.

Erasures are numbered in the order that they commit. A turn notes the latest number when it begins, and each
erasure leaves its own number on the user, session or scene that it erased. A write compares the two inside its
transaction. Claims take numbers from the same series, so a turn can tell that it began before one.

The series keeps up with the clock, in microseconds, so a number also says when its erasure was. That tells which of
a framework's checkpoints are older. Only the order matters for a turn, so a wrong clock lets no write through.
"""

import hmac
import time
from collections.abc import Iterable, Sequence
from functools import cache

from sqlalchemy import Executable, bindparam, func, select

from contextmode.store import settings
from contextmode.store.address import Address
from contextmode.store.connection import Connection, insert_if_absent
from contextmode.store.schema import fences, meta

_COUNTER = "erasures"
_PER_SECOND = 1_000_000
_LATEST = select(meta.c.value).where(meta.c.name == _COUNTER)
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
        return f"{self._store}:{_latest(connection)}"

    def with_speakers(self, token: str, owners: Iterable[str]) -> str:
        """A token whose turn is also stopped by erasing these users, who may be guests in the session."""
        return ":".join([token, *sorted(set(map(self._digest, owners)).difference(token.split(":")))])

    def token_before(self, erased_at: float, address: Address) -> str:
        """The token of a turn that began before the erasure that `erased_at` gave, in whichever scene."""
        number = max(0, round(erased_at * _PER_SECOND) - 1)
        return f"{self._store}:{number}:{self._digest(_any_scene(address.session))}"

    def number_in(self, token: str | None) -> int | None:
        """The erasure that a token names, or None if this store did not give it."""
        store, number, *_ = f"{token}:".split(":")
        return int(number) if store == self._store and number.isdecimal() else None

    def next_number(self, connection: Connection) -> int:
        """Take it after all other locks, since it holds up every other erasure until the transaction ends."""
        number = settings.add(connection, _COUNTER, 1)
        return settings.add(connection, _COUNTER, max(0, int(time.time() * _PER_SECOND) - number))

    def record(self, connection: Connection, keys: Sequence[str]) -> None:
        """Note an erasure of the users, sessions or scenes with these keys."""
        number = self.next_number(connection)
        keys = [*keys, *(_any_scene(key.partition("\0")[0]) for key in keys if "\0" in key)]
        for key in map(self._digest, keys if self.in_use else ()):
            if not insert_if_absent(connection, fences, {"key": key, "number": number}):
                connection.run(_RAISE, {"its_key": key, "its_number": number})

    def erased_since(self, connection: Connection, token: str | None, address: Address, scene: str) -> bool:
        """Whether the scene, the session, one that it is nested in, its user or a speaker was erased after `token`."""
        if (number := self.number_in(token)) is None or not self.in_use or _latest(connection) <= number:
            return False
        keys = map(self._digest, (address.owner, scene_key(address, scene), *address.lineage))
        return _last(connection, [*keys, *str(token).split(":")[2:]]) > number

    def erased_at(self, connection: Connection, address: Address) -> float:
        """When the session, a scene of it, one that it is nested in, or its user was last erased, or 0."""
        keys = map(self._digest, (address.owner, _any_scene(address.session), *address.lineage))
        return _last(connection, list(keys)) / _PER_SECOND if self.in_use else 0

    def _digest(self, key: str) -> str:
        return hmac.digest(self._secret, f"fence\0{key}".encode(), "sha256")[:16].hex()


def scene_key(address: Address, scene: str) -> str:
    return f"{address.session}\0{scene}"


def _any_scene(session: str) -> str:
    return f"{session}\0"  # No scene's name is blank.


def _last(connection: Connection, digests: Sequence[str]) -> int:
    found = connection.run(_last_fence(len(digests)), {f"key{n}": key for n, key in enumerate(digests)})
    return found[0][0] or 0


def _latest(connection: Connection) -> int:
    found = connection.run(_LATEST)
    return int(found[0][0]) if found else 0


@cache
def _last_fence(count: int) -> Executable:
    keys = [bindparam(f"key{index}", type_=fences.c.key.type) for index in range(count)]
    return select(func.max(fences.c.number)).where(fences.c.key.in_(keys))
