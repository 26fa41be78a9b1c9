"""Whose session is whose: the keys under which everything is stored."""

import re
from dataclasses import dataclass
from hashlib import blake2b
from typing import Self

from contextmode.errors import InputError

DEFAULT_SCENE = "default"
MAX_NAME_CHARS = 500
"""Names are parts of keys, whose size PostgreSQL limits."""

_NESTING = re.compile(r"\|nested(?=\|)")


@dataclass(frozen=True, slots=True)
class Address:
    """A session's ids, and the digests of them that its rows are stored under."""

    namespace: str
    session_id: str
    user_id: str | None
    session: str
    """The session's key, which includes the namespace."""
    owner: str
    """The user's key, or the session's own if it has no user."""
    lineage: tuple[str, ...]
    """The keys of the sessions that it is nested in, outermost first, and then its own."""

    @classmethod
    def of(cls, namespace: str, session_id: str, user_id: str | None) -> Self:
        session = session_key(namespace, session_id)
        owner = session if user_id is None else owner_key(namespace, user_id)
        outer = (session_key(namespace, session_id[: at.start()]) for at in _NESTING.finditer(session_id))
        return cls(namespace, session_id, user_id, session, owner, (*outer, session))

    @property
    def root(self) -> str:
        """The key of the outermost session that it is nested in, or its own."""
        return self.lineage[0]


def session_key(namespace: str, session_id: str) -> str:
    return _digest(f"{namespace}\0session\0{session_id}")


def owner_key(namespace: str, user_id: str) -> str:
    return _digest(f"{namespace}\0user\0{user_id}")


def nested_id(session_id: str, path: str) -> str:
    """The id of a nested agent's session. Forgetting the session that it ran in forgets it too."""
    return f"{session_id}|nested|{path}"


def as_name(value: object, what: str) -> str:
    """An id or name as text. Numbers and UUIDs are the same id as their text."""
    name = "" if value is None else str(value)
    if not name.strip() or len(name) > MAX_NAME_CHARS or "\0" in name:
        raise InputError(f"{what} must be 1 to {MAX_NAME_CHARS} characters, not blank, and without NUL.")
    if name.encode("utf-8", "replace").decode() != name:
        raise InputError(f"{what} is not valid Unicode.")
    return name


def _digest(text: str) -> str:
    return blake2b(text.encode(), digest_size=16).hexdigest()
