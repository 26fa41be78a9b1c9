"""The keyword options that every adapter takes, sorted by where they go."""

import os
import threading
from collections import deque
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self

from langchain_core.runnables import RunnableConfig
from pydantic import BaseModel

from contextmode import ContextMode, InputError, Session
from contextmode.adapters import is_closed, resolve

_BUILD_OPTIONS = ("documents", "params", "modes", "include_scenes", "reserve", "now")

_open_stores: deque[tuple[object, dict[str, Any], ContextMode]] = deque(maxlen=16)
_opening = threading.Lock()


@dataclass(frozen=True)
class Setup:
    """An adapter's memory, and what it passes to each session and each build."""

    memory: ContextMode
    build: dict[str, Any]
    state_model: type[BaseModel] | None = None
    boards: Iterable[str] = ()
    names_store: bool = False

    @classmethod
    def of(cls, memory: ContextMode | None, options: Mapping[str, Any]) -> Self:
        rest = dict(options)
        build = take_build_options(rest)
        state_model, boards = rest.pop("state_model", None), rest.pop("boards", ())
        return cls(open_memory(memory, rest), build, state_model, boards, rest.get("store") is not None)

    def session(self, id: object, user_id: object = None, scene: str | None = None) -> Session:
        return self.memory.session(
            id, user_id=user_id, scene=scene, state_model=self.state_model, boards=self.boards
        )

    def for_call(self, config: RunnableConfig) -> dict[str, Any]:
        """The build options, with those in `configurable["contextmode"]` laid over them."""
        given = config.get("configurable", {}).get("contextmode") or {}
        if not isinstance(given, Mapping) or given.keys() - set(_BUILD_OPTIONS):
            raise InputError(f"configurable['contextmode'] must be a dict with keys among {_BUILD_OPTIONS}.")
        return {**self.build, **given}


def take_build_options(options: dict[str, Any]) -> dict[str, Any]:
    # As a dict, `modes` switches modes on and off. As a list, it gives ContextMode modes of your own.
    names = [n for n in _BUILD_OPTIONS if n in options and (n != "modes" or isinstance(options[n], Mapping))]
    return {name: options.pop(name) for name in names}


def bind(session: Session | object, options: Mapping[str, Any]) -> tuple[Session, ContextMode | None]:
    """For an adapter of one session: a `Session`, or an id with `memory=` or the options to make one."""
    if isinstance(session, Session):
        if options:
            raise InputError(
                f"A Session has its own store, owner and policy, so {sorted(options)} cannot go with it. "
                "Give a session id instead."
            )
        return session, None
    if isinstance(session, ContextMode):
        raise InputError("Give a session, as in memory.session('chat-17'), not the ContextMode itself.")
    rest = dict(options)
    memory, user_id, scene = (rest.pop(name, None) for name in ("memory", "user_id", "scene"))
    if session is None:
        if memory is not None or rest.get("store") is not None:
            raise InputError("Give a session or its id, to say which conversation in the store this is.")
        session = "default"
    setup = Setup.of(memory, rest)
    return setup.session(session, user_id, scene), setup.memory


def open_memory(memory: ContextMode | None, options: dict[str, Any]) -> ContextMode:
    """Histories and `prepare` are set up on every request, so equal options for one store share a memory."""
    store = options.get("store")
    if memory is not None or store is None or ":memory:" in str(store) or store == "sqlite://":
        return resolve(memory, **options)
    with _opening:
        for file, known, opened in _open_stores:
            if file == _file_identity(store) and known == options and not is_closed(opened):
                return opened
        opened = resolve(None, **options)
        _open_stores.appendleft((_file_identity(store), options, opened))
        return opened


def _file_identity(store: object) -> object:
    """The same path is another store after a change of directory, or once the file has been replaced."""
    if isinstance(store, str | os.PathLike):
        with suppress(OSError, ValueError):
            status = os.stat(os.path.expanduser(str(store).removeprefix("sqlite:///")))
            return status.st_dev, status.st_ino
    return None
