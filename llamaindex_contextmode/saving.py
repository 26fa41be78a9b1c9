"""A memory as JSON, for a workflow's Context. It comes back whole, or is refused."""

import os
from pathlib import Path
from typing import Any, NamedTuple

from contextmode import ContextMode, InputError, Policy, Session, StoreError

_DATA_OPTIONS = {"user_id", "scene", "boards", "policy", "store", "namespace", "tokenizer"}


class Origin(NamedTuple):
    """How to open a memory's store again. It never holds a URL, which may have a password in it."""

    path: str | None
    """None for a store that lasts only for this process."""
    namespace: str
    tokenizer: str | None
    boards: list[str]


def origin_of(options: dict[str, Any]) -> Origin | None:
    """None if the options hold more than data."""
    store, tokenizer, boards = options.get("store"), options.get("tokenizer"), options.get("boards", ())
    is_file = isinstance(store, str | os.PathLike) and "://" not in str(store) and str(store) != ":memory:"
    if options.keys() - _DATA_OPTIONS - Policy.model_fields.keys() or not isinstance(tokenizer, str | None):
        return None
    if not is_file and (store is not None or boards):  # A session's dump does not include its boards.
        return None
    path = str(Path(str(store)).expanduser().resolve()) if is_file else None
    names = [boards] if isinstance(boards, str) else list(boards)
    return Origin(path, options.get("namespace", "default"), tokenizer, names)


def save(session: Session, origin: Origin | None) -> dict[str, Any]:
    if origin is None:
        raise InputError(
            "This memory holds a connection, a model or a function, so it cannot be serialised. "
            "After restoring a Context, pass it again as run(memory=...)."
        )
    return {
        "origin": origin._asdict(),
        "scope": {"id": session.id, "user_id": session.user_id, "scene": session.scene},
        "policy": session.policy.model_dump(mode="json", exclude_unset=True),
        "log": None if origin.path else session.dump(),
    }


def restore(data: dict[str, Any]) -> tuple[Session, Origin]:
    try:
        origin, scope, policy, log = Origin(**data["origin"]), data["scope"], data["policy"], data["log"]
    except KeyError, TypeError:
        raise InputError("This is not what ContextModeMemory.to_dict() returns.") from None
    if origin.path and not os.path.exists(origin.path):
        # Opening it would make an empty store, and the conversation would seem never to have happened.
        raise StoreError(f"This memory is kept in {origin.path}, which is not there.")
    memory = ContextMode(
        origin.path, policy=Policy(**policy), namespace=origin.namespace, tokenizer=origin.tokenizer
    )
    if log:
        memory.load(log)
    return memory.session(**scope, boards=origin.boards), origin
