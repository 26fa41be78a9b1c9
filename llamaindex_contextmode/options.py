"""The options of LlamaIndex's built-in memories, under contextmode's names."""

from typing import Any

from contextmode import InputError, Policy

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
