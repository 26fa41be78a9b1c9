"""What a thread's checkpoints show of a list's past: that it was emptied, overtaken, or is older than an erasure.

They are read only when the list and the log disagree.
"""

import asyncio
import uuid
from collections.abc import Awaitable, Callable, Collection, Hashable, Iterable, Iterator, Mapping
from contextlib import suppress
from datetime import datetime
from functools import cached_property
from typing import Any, NamedTuple

from langchain_core.runnables import RunnableConfig

from contextmode.adapters import once_if_async

# LangGraph is optional, so its constants are not imported. The tests fail if one changes.
_RUNTIME, _CHECKPOINTER, _RESUMING = "__pregel_runtime", "__pregel_checkpointer", "__pregel_resuming"
_REMOVE_ALL = "__remove_all__"
_DELTA_CHANNELS = "counters_since_delta_snapshot"
_CHECKPOINTS_READ = 50
"""How far back to look for the list as it was. Each step of a run makes one checkpoint."""
_UUID_EPOCH = datetime.fromisoformat("1582-10-15T00:00Z").timestamp()


def context_user(config: RunnableConfig) -> object:
    """Return the `user_id` of the run's `context=`, which may be a dict or an object."""
    context = getattr(config.get("configurable", {}).get(_RUNTIME), "context", None)
    return context.get("user_id") if isinstance(context, Mapping) else getattr(context, "user_id", None)


class _Saved(NamedTuple):
    parent: str | None
    step: int
    is_chosen: bool
    """Whether the application made it, by `update_state` or by going back."""
    time: float
    ids: set[str]
    """Those of the messages that it holds."""


class Checkpoints:
    """The latest checkpoints of the thread that a node runs in. It is false if there is no checkpointer."""

    def __init__(self, config: RunnableConfig) -> None:
        self._configurable, self._metadata = config.get("configurable", {}), config.get("metadata", {})
        self._saver: Any = self._configurable.get(_CHECKPOINTER)

    def __bool__(self) -> bool:
        return bool(self._saver)

    def cleared_ids(self, current: Collection[str | None], is_stored: Callable[[set[str]], bool]) -> set[str]:
        """Return the ids that the thread held before its list was emptied, or none if it was not.

        A list that shares nothing with the log may be trimmed, or another worker's, or begun afresh. It was begun
        afresh if the last checkpoint that holds stored messages holds none of the `current` ones.
        """
        for saved in self._history.values():
            if saved.ids and is_stored(saved.ids):
                return saved.ids if saved.ids.isdisjoint(current) and self._may_follow(saved) else set()
        return set()

    def never_had(self, ids: Collection[str | None]) -> bool:
        """Return whether these messages came from other calls, so that this one cannot have given them up."""
        if self._chosen:
            return False
        holders = [saved for saved in self._history.values() if not saved.ids.isdisjoint(ids)]
        if not holders:
            return self._is_whole and not self._is_nested  # The other call has saved nothing yet.
        current = self._history.get(self._configurable.get("checkpoint_map", {}).get(""))
        line = list(self._ancestry(current))
        if any(saved.is_chosen and saved.time > holders[-1].time for saved in line or self._history.values()):
            return False
        # This step's checkpoint is saved in the background, or only at the end of the run.
        return not (any(saved in holders for saved in line) if line else self._may_follow(holders[0]))

    def ids_before(self, time: float) -> set[str] | None:
        """Return the ids of the messages that the thread had before a time, or None if that cannot be seen."""
        if self.starts_before(time):
            return None
        older = [saved for saved in self._history.values() if saved.time < time]
        is_seen = older or self._is_whole or self._list(1, before=_id_at(time)) == []
        return {*saved.ids for saved in older} if is_seen else None

    def starts_before(self, time: float) -> bool:
        """Return whether the run was sent back to a checkpoint from before a time."""
        return bool(self._chosen) and str(self._chosen) < _id_at(time)

    @property
    def is_resuming(self) -> bool:
        """Whether the run goes on from a checkpoint with no new input, as a regenerate does."""
        return bool(self._configurable.get(_RESUMING))

    @property
    def _chosen(self) -> str | None:
        """The checkpoint that the caller named to start from. A node's own config has another one."""
        chosen: str | None = self._metadata.get("checkpoint_id")
        return chosen

    @property
    def _is_nested(self) -> bool:
        return "|" in self._configurable.get("checkpoint_ns", "")

    @property
    def _is_whole(self) -> bool:
        """Whether all of the thread's checkpoints have been read."""
        return self._listed is not None and len(self._listed) < _CHECKPOINTS_READ

    @cached_property
    def _listed(self) -> list[Any] | None:
        return self._list(_CHECKPOINTS_READ)

    def _list(self, limit: int, before: str | None = None) -> list[Any] | None:
        """Newest first, or None if they cannot be read from here."""
        thread = {"thread_id": str(self._configurable["thread_id"]), "checkpoint_ns": ""}
        config, saver = {"configurable": thread}, self._saver
        options = {"limit": limit, "before": before and {"configurable": {**thread, "checkpoint_id": before}}}

        async def alist() -> list[Any]:
            return [each async for each in saver.alist(config, **options)]

        # Some checkpointers hold a lock until their list has been read to the end.
        return _either(("checkpoints", before), lambda: list(saver.list(config, **options)), alist)

    @cached_property
    def _history(self) -> dict[str | None, _Saved]:
        """By id, newest first."""
        found: dict[str | None, _Saved] = {}
        channels: dict[str | None, dict[str, set[str]]] = {}
        writes = {each.checkpoint["id"]: each.pending_writes or () for each in self._listed or ()}
        for each in reversed(self._listed or ()):
            checkpoint, about = each.checkpoint, each.metadata
            parent = each.parent_config and each.parent_config["configurable"].get("checkpoint_id")
            own = {
                name: self._ids_in(value, each.config) for name, value in checkpoint["channel_values"].items()
            }
            # A delta channel, such as deepagents' messages, saves only what each step wrote.
            for name in about.get(_DELTA_CHANNELS, {}).keys() - own.keys():
                written = (value for _, channel, value in writes.get(parent, ()) if channel == name)
                own[name] = _after_writes(channels.get(parent, {}).get(name, set()), written)
            channels[checkpoint["id"]] = own
            found[checkpoint["id"]] = _Saved(
                parent,
                about.get("step", 0),
                about.get("source") in ("update", "fork"),
                datetime.fromisoformat(checkpoint["ts"]).timestamp(),
                {*ids for ids in own.values()},
            )
        return dict(reversed(found.items()))

    def _ids_in(self, value: Any, config: RunnableConfig) -> set[str]:
        if hasattr(value, "transcript_id"):  # A transcript channel saves only where its messages are.
            saver, where = self._saver, {"config": config, "ref": value}
            found = _either(
                value, lambda: saver.get_transcript(**where), lambda: saver.aget_transcript(**where)
            )
            return {entry.message_id for entry in found.entries} if found else set()
        value = getattr(value, "value", value)  # A delta channel's snapshot.
        return _after_writes(set(), [value]) if isinstance(value, list) else set()

    def _ancestry(self, saved: _Saved | None) -> Iterator[_Saved]:
        while saved:
            yield saved
            saved = self._history.get(saved.parent)

    def _may_follow(self, saved: _Saved) -> bool:
        """Whether this node runs late enough for its list to have been changed since a checkpoint.

        Calls that overlap start from the same checkpoint, and each counts its steps from there. A nested graph
        has its own count.
        """
        return self._is_nested or bool(self._metadata.get("langgraph_step", 0) > saved.step + 1)


def _id_at(time: float) -> str:
    """The lowest checkpoint id of a time. They are version 6 UUIDs, which sort by their time."""
    ticks = int((time - _UUID_EPOCH) * 10_000_000)
    return str(uuid.UUID(int=(ticks >> 12) << 80 | (ticks & 0xFFF) << 64, version=6))


def _either[T](key: Hashable, read: Callable[[], T], aread: Callable[[], Awaitable[T]]) -> T | None:
    """Read from a checkpointer that may be only async, or refuse a sync call from its own loop."""
    with suppress(NotImplementedError, asyncio.InvalidStateError):
        return read()
    return once_if_async(key, aread)


def _after_writes(before: set[str], writes: Iterable[Any]) -> set[str]:
    """The ids in a list of messages, once these updates have been made to it."""
    ids = set(before)
    for write in writes:
        if hasattr(write, "value"):  # An `Overwrite`.
            ids, write = set(), write.value
        for message in write if isinstance(write, list) else [write]:
            fields = message if isinstance(message, Mapping) else getattr(message, "__dict__", {})
            if not isinstance(id := fields.get("id"), str):
                continue
            if fields.get("type") != "remove":
                ids.add(id)
            else:
                ids = set() if id == _REMOVE_ALL else ids - {id}
    return ids
