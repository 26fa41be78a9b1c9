"""Every system that the benchmarks compare, by name."""

from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module

from benchmarks.embeddings import MiniLM
from benchmarks.ours import contextmode
from contextmode import Policy
from contextmode.evaluate import System

CHATS = ("locomo", "longmemeval", "prefeval", "crosswoz")


@dataclass(frozen=True)
class Setup:
    policy: Policy
    """The peers take only its budget."""
    embedder: MiniLM
    form: str = "single"


@dataclass(frozen=True)
class Entry:
    make: Callable[[Setup], System]
    suites: tuple[str, ...] = (*CHATS, "tau")
    """The suites that it runs on."""
    has_sessions: bool = False
    """Whether it can hold each sitting in a session of its own."""


def _peer(module: str, name: str) -> Callable[[Setup], System]:
    # Imported on use, so that a run of contextmode alone needs neither framework.
    return lambda setup: getattr(import_module(f"benchmarks.peers.{module}"), name)(setup)


SYSTEMS = {
    "contextmode": Entry(lambda setup: contextmode(setup.policy, setup.form), has_sessions=True),
    "contextmode+minilm": Entry(
        lambda setup: contextmode(setup.policy, setup.form, setup.embedder), has_sessions=True
    ),
}
