"""From the options of a one-line form, which may be the built-in memories' own, to a session."""

import uuid
from typing import Any

from contextmode import ContextMode, InputError, Policy, Session
from contextmode.adapters import resolve

_SESSION_OPTIONS = ("user_id", "scene", "state_model", "boards")
_RENAMED = {"token_limit": "max_tokens", "tokenizer_fn": "tokenizer", "chat_store_key": "session_id"}
_REPLACED = {
    "memory_blocks": "To keep other blocks, put a ContextModeMemoryBlock among them in the built-in Memory.",
    **dict.fromkeys(
        ("chat_store", "async_database_uri", "async_engine", "table_name", "db_schema"),
        "Give store= a path or URL, and bring the old messages over with import_history().",
    ),
    **dict.fromkeys(
        ("token_flush_size", "chat_history_token_ratio", "insert_method"), "Leave it out, or see Policy."
    ),
}


def in_our_terms(options: dict[str, Any]) -> dict[str, Any]:
    """The options under contextmode's names. For the built-in memories' own, None means not given."""
    ours: dict[str, Any] = {}
    for name, value in options.items():
        if value is None and name not in Policy.model_fields:
            continue
        if name in _REPLACED:
            raise InputError(f"{name} is an option of LlamaIndex's own memory. {_REPLACED[name]}")
        if name in _RENAMED and options.get(_RENAMED[name]) is not None:
            raise InputError(f"{name} is another name for {_RENAMED[name]}: give only one of them.")
        ours[_RENAMED.get(name, name)] = value
    return ours


def with_policy(memory: ContextMode | None, options: dict[str, Any]) -> tuple[ContextMode, Policy]:
    """`memory` or a new one, and the policy that the options ask for."""
    if memory is None:
        memory = resolve(**options)
        return memory, memory.policy
    settings = {name: value for name, value in options.items() if name in Policy.model_fields}
    rest = {name: value for name, value in options.items() if name not in settings and name != "policy"}
    memory = resolve(memory, **rest)
    return memory, options.get("policy", memory.policy).replace(**settings)


def open_session(memory: ContextMode | None, options: dict[str, Any]) -> Session:
    """With no `session_id`, a new session under a random one."""
    options = dict(options)
    session_id = options.pop("session_id") if "session_id" in options else uuid.uuid4()
    if isinstance(session_id, list | tuple):
        raise InputError("The first argument is the session's id. Give messages as chat_history=.")
    scope = {name: options.pop(name) for name in _SESSION_OPTIONS if name in options}
    memory, policy = with_policy(memory, options)
    return memory.session(session_id, policy=policy, **scope)


def check_reserve(reserve: object, max_tokens: int) -> int:
    if not isinstance(reserve, int) or not 0 <= reserve < max_tokens:
        raise InputError(
            f"reserve must be a whole number from 0 to under max_tokens={max_tokens}, not {reserve!r}."
        )
    return reserve
