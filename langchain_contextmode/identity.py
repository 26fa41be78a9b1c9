"""What a call's config says: which session it belongs to, and its own options."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from typing import Any, NamedTuple

from langchain_core.runnables import RunnableConfig

from contextmode import InputError, Policy, Session
from contextmode.adapters import Setup
from langchain_contextmode.checkpoints import context_user

Identify = Callable[[RunnableConfig], Mapping[str, Any] | str | None]
"""From a call's config to a session id, or to a dict of `session_id`, `user_id` and `scene`."""


class Identity(NamedTuple):
    session_id: str | None = None
    user_id: str | None = None
    scene: str | None = None
    began: str | None = None
    """The token of the turn that is under way, if one is."""
    is_unnamed: bool | None = None
    """Whether the turn came with no user, so that `user_id` is only the thread's owner."""

    def open(self, setup: Setup) -> Session:
        if self.is_unnamed:
            setup = replace(setup, policy=session_only(setup.policy))
        return setup.session(self.session_id, self.user_id, self.scene, self.began)


def session_only(policy: Policy) -> Policy:
    """Return a policy under which nothing comes from the user's other sessions."""
    return policy.replace(inherit=False, recall="scene" if policy.recall == "user" else policy.recall)


def read_identity(
    config: RunnableConfig, identify: Identify | None, id_keys: Sequence[str] = ("thread_id", "session_id")
) -> Identity:
    """What `identify` returns, and `configurable` or the run's context for whatever it leaves out."""
    configurable = config.get("configurable", {})
    found = {
        "session_id": next((configurable[key] for key in id_keys if configurable.get(key) is not None), None),
        "user_id": context_user(config) if configurable.get("user_id") is None else configurable["user_id"],
        "scene": configurable.get("scene"),
    }
    if identify and (chosen := identify(config)) is not None:
        given = chosen if isinstance(chosen, Mapping) else {"session_id": chosen}
        if isinstance(chosen, tuple | list) or given.keys() - found.keys():
            raise InputError("identify must return a session id, or a dict of session_id, user_id and scene.")
        found.update(given)
    session_id, user_id, scene = (None if value is None else str(value) for value in found.values())
    return Identity(session_id, user_id, scene)


def call_options(config: RunnableConfig) -> object:
    """Return the build options that the caller gave for this call alone."""
    return config.get("configurable", {}).get("contextmode") or {}


def nesting(config: RunnableConfig) -> list[str]:
    """The nodes of enclosing graphs that this node runs inside, outermost first, as "name:run"."""
    return str(config.get("configurable", {}).get("checkpoint_ns") or "").split("|")[:-1]


class Caller(NamedTuple):
    """The agent whose tool is running."""

    setup: Setup
    identity: Identity
    thread_id: str | None


_caller: ContextVar[Caller | None] = ContextVar("contextmode_caller", default=None)


@contextmanager
def acting_as(setup: Setup, identity: Identity, config: RunnableConfig) -> Iterator[None]:
    """Let the tools and nested agents that run inside know whose they are, which a resume's config does not say."""
    token = _caller.set(Caller(setup, identity, _thread_id(config)))
    try:
        yield
    finally:
        _caller.reset(token)


def current_caller(config: RunnableConfig) -> Caller | None:
    """None outside a tool, and for a call that a tool made under a thread id of its own."""
    caller = _caller.get()
    return caller if caller and caller.thread_id == _thread_id(config) else None


def _thread_id(config: RunnableConfig) -> str | None:
    return read_identity(config, None).session_id
