"""What LangGraph puts in a node's config: the run's context, and the thread's checkpointer."""

import asyncio
from collections.abc import Callable, Collection, Mapping
from typing import Any

from langchain_core.runnables import RunnableConfig

# LangGraph is optional, so its constants are not imported. The tests fail if either changes.
_RUNTIME, _CHECKPOINTER = "__pregel_runtime", "__pregel_checkpointer"
_CHECKPOINTS_READ = 50
"""How far back to look for the list as it was. Each step of a run makes one checkpoint."""


def context_user(config: RunnableConfig) -> object:
    """Return the `user_id` of the run's `context=`, which may be a dict or an object."""
    context = getattr(config.get("configurable", {}).get(_RUNTIME), "context", None)
    return context.get("user_id") if isinstance(context, Mapping) else getattr(context, "user_id", None)


def checkpointer_of(config: RunnableConfig) -> Any:
    return config.get("configurable", {}).get(_CHECKPOINTER)


def cleared_ids(
    config: RunnableConfig, current: Collection[str | None], is_stored: Callable[[set[str]], object]
) -> set[str]:
    """Return the ids that the thread held before its list was emptied, or none if it was not.

    A list that shares nothing with the log may be trimmed, or another worker's, or begun afresh. It was begun
    afresh if the last checkpoint that holds stored messages holds none of the `current` ones.
    """
    thread = {"configurable": {"thread_id": str(config["configurable"]["thread_id"]), "checkpoint_ns": ""}}
    try:
        # Some checkpointers hold a lock until their list has been read to the end.
        history = list(checkpointer_of(config).list(thread, limit=_CHECKPOINTS_READ))
    except NotImplementedError, asyncio.InvalidStateError:
        return (
            set()
        )  # It is only async, or refuses a sync call from its own loop. Nothing is retired on a guess.
    for saved in history:
        lists = (value for value in saved.checkpoint["channel_values"].values() if isinstance(value, list))
        ids = {id for messages in lists for message in messages if (id := getattr(message, "id", None))}
        if ids and is_stored(ids):
            return ids if ids.isdisjoint(current) and _may_follow(config, saved.metadata) else set()
    return set()


def _may_follow(config: RunnableConfig, saved: Mapping[str, Any]) -> bool:
    """Whether this node runs late enough for its list to have been emptied since a checkpoint.

    Two first calls on a thread can overlap. Each then starts from no messages, and counts its steps from the start.
    """
    is_nested = "|" in config["configurable"].get("checkpoint_ns", "")  # A nested graph has its own count.
    return is_nested or bool(config.get("metadata", {}).get("langgraph_step", 0) > saved.get("step", 0) + 1)
