"""The keyword options that every adapter takes, sorted by where they go."""

import inspect
import os
import threading
from collections import deque
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any, NamedTuple, Self

from pydantic import BaseModel

from contextmode.errors import BudgetError, InputError
from contextmode.memory import ContextMode
from contextmode.policy import Policy
from contextmode.providers.models import MOST_DEFAULT_TOKENS
from contextmode.session import Session

BUILD_OPTIONS = ("documents", "params", "modes", "include_scenes", "reserve", "now")
"""The options that an adapter passes on to `Session.build`."""

_SHARED_STORES = 16
"""How many opened stores are remembered. A program has one or two, and a test suite must not hoard them."""


class _OpenStore(NamedTuple):
    file: object
    options: dict[str, Any]
    memory: ContextMode


_open_stores: deque[_OpenStore] = deque(maxlen=_SHARED_STORES)
_opening = threading.Lock()


@dataclass(frozen=True)
class Setup:
    """An adapter's memory, and what it passes to each session and each build."""

    memory: ContextMode
    policy: Policy
    build: dict[str, Any]
    state_model: type[BaseModel] | None = None
    boards: Iterable[str] = ()
    names_store: bool = False
    """Whether the options named a store, which shows that the caller expects something to be stored."""

    @classmethod
    def of(cls, memory: ContextMode | None, options: Mapping[str, Any]) -> Self:
        """Sort an adapter's options. With no `memory`, those of `ContextMode` make one."""
        rest = dict(options)
        build = take_build_options(rest)
        state_model, boards = rest.pop("state_model", None), rest.pop("boards", ())
        memory, policy = open_memory(memory, rest)
        check_reserve(policy, build.get("reserve", 0))
        return cls(memory, policy, build, state_model, boards, rest.get("store") is not None)

    def session(
        self, id: object, user_id: object = None, scene: str | None = None, began: str | None = None
    ) -> Session:
        """Return a handle. With `began`, it is for the turn that `in_turn` gave that token."""
        policy = None if self.policy is self.memory.policy else self.policy
        boards = [self.boards] if isinstance(self.boards, str) else list(self.boards)
        return Session(self.memory._scope(id, user_id, scene, policy, began), self.state_model, boards)

    def build_options(self, for_this_call: object) -> dict[str, Any]:
        """Return the adapter's build options, with those of one call laid over them."""
        if not isinstance(for_this_call, Mapping) or for_this_call.keys() - set(BUILD_OPTIONS):
            raise InputError(f"The options of one call must be a dict with keys among {BUILD_OPTIONS}.")
        return {**self.build, **for_this_call}


def take_build_options(options: dict[str, Any]) -> dict[str, Any]:
    """Remove the build options from `options`, and return them."""
    # As a dict, `modes` switches modes on and off. As a list, it gives ContextMode modes of your own.
    has_own_modes = not isinstance(options.get("modes"), Mapping | None)
    names = [name for name in BUILD_OPTIONS if name in options and not (name == "modes" and has_own_modes)]
    return {name: options.pop(name) for name in names}


def check_reserve(policy: Policy, reserve: object) -> None:
    """Refuse a bad `reserve` before the first call. With no `max_tokens`, a model's window may yet raise that."""
    room_left(policy.max_tokens if "max_tokens" in policy.model_fields_set else MOST_DEFAULT_TOKENS, reserve)


def room_left(max_tokens: int, reserve: object) -> int:
    """Return the tokens that `reserve` leaves of `max_tokens`. Raises if it is no count, or leaves none."""
    if not isinstance(reserve, int) or reserve < 0:
        raise InputError(f"reserve must be a whole number of 0 or more, not {reserve!r}.")
    if reserve >= max_tokens:
        raise BudgetError(f"reserve={reserve} leaves nothing of max_tokens={max_tokens}. Lower it.")
    return max_tokens - reserve


def open_session(source: object, options: Mapping[str, Any]) -> tuple[Session, ContextMode | None]:
    """Return the session of an adapter that serves only one, and its memory unless it was given open.

    Args:
        source: A `Session`, which takes no options, or a session's id.
        options: `memory` or the options to make one, and those of `ContextMode.session`.
    """
    if isinstance(source, Session):
        if options:
            raise InputError(
                f"A Session has its own store, owner and policy, so {sorted(options)} cannot go with it. "
                "Give a session id instead."
            )
        return source, None
    if isinstance(source, ContextMode):
        raise InputError("Give a session, as in memory.session('chat-17'), not the ContextMode itself.")
    rest = dict(options)
    memory, user_id, scene = (rest.pop(name, None) for name in ("memory", "user_id", "scene"))
    if source is None and (memory is not None or rest.get("store") is not None):
        raise InputError("Give a session or its id, to say which conversation in the store this is.")
    setup = Setup.of(memory, rest)
    if setup.build:
        raise InputError(f"{min(setup.build)} is an option of the adapters that build prompts.")
    return setup.session("default" if source is None else source, user_id, scene), setup.memory


def open_memory(memory: ContextMode | None, options: Mapping[str, Any]) -> tuple[ContextMode, Policy]:
    """Return `memory`, or one made from the options of `ContextMode`, and the policy that the options ask for."""
    rest = dict(options)
    settings = {name: rest.pop(name) for name in options.keys() & Policy.model_fields.keys()}
    _check_names(rest)
    policy = rest.pop("policy", None)
    if not isinstance(policy, Policy | None):
        raise InputError(f"policy must be a Policy, not {type(policy).__name__}.")
    if memory is None:
        memory = _shared_memory({**rest, "policy": (policy or Policy()).replace(**settings)})
        return memory, memory.policy
    if not isinstance(memory, ContextMode):
        raise InputError(f"memory must be a ContextMode or None, not {type(memory).__name__}.")
    if rest:
        raise InputError("Give either a ContextMode, or the options to make one, such as store= and llm=.")
    if policy is not None and "redact" not in policy.model_fields_set:
        settings.setdefault("redact", memory.policy.redact)  # Another budget must not switch masking down.
    policy = policy or memory.policy
    return memory, policy.replace(**settings) if settings else policy


def _check_names(options: Mapping[str, Any]) -> None:
    own = inspect.signature(ContextMode).parameters if options else {}
    for name in sorted(options.keys() - own.keys()):
        close = get_close_matches(name, [*own, *Policy.model_fields], n=1, cutoff=0.85)
        hint = f"Did you mean {close[0]}?" if close else f"Give {', '.join(own)} or a field of Policy."
        raise InputError(f"There is no option {name!r} here. {hint}")


def _shared_memory(options: dict[str, Any]) -> ContextMode:
    """Many adapters are set up on every request, so equal options for one store give the same memory."""
    store = options.get("store")
    if store is None or ":memory:" in str(store) or store == "sqlite://":
        return ContextMode(**options)
    with _opening:
        for file, known, memory in _open_stores:
            if file == _file_identity(store) and known == options and not memory._runtime.database.closed:
                return memory
        memory = ContextMode(**options)
        _open_stores.appendleft(_OpenStore(_file_identity(store), options, memory))
        return memory


def _file_identity(store: object) -> object:
    """The same path is another store after a change of directory, or once the file has been replaced."""
    if isinstance(store, str | os.PathLike):
        with suppress(OSError, ValueError):
            status = os.stat(os.path.expanduser(str(store).removeprefix("sqlite:///")))
            return status.st_dev, status.st_ino
    return None
