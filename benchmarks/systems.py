"""Every system that the benchmarks compare, by name.

The peers and plugins are imported on use, so that a run of contextmode alone needs none of their packages.
"""

from collections.abc import Callable
from dataclasses import dataclass

from benchmarks.embeddings import MiniLM, Reranker
from benchmarks.ours import contextmode
from benchmarks.suites import SUITES
from contextmode import Policy
from contextmode.evaluate import System

CHATS = tuple(name for name in SUITES if name != "tau")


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


def _hosted(setup: Setup, host: str) -> System:
    from benchmarks import plugins

    return plugins.Hosted(setup.policy, getattr(plugins, host))


def _trim(setup: Setup, keep_tool_results: int | None = None) -> System:
    from benchmarks.peers.langchain import TrimMessages

    return TrimMessages(setup.policy.max_tokens, keep_tool_results)


def _llamaindex(setup: Setup) -> System:
    from benchmarks.peers.llamaindex import VectorMemory

    return VectorMemory(setup.policy.max_tokens, setup.embedder)


def _search(setup: Setup) -> System:
    from benchmarks.peers.search import Search

    return Search(setup.policy.max_tokens, setup.embedder)


SYSTEMS = {
    "contextmode": Entry(lambda setup: contextmode(setup.policy, setup.form), has_sessions=True),
    "contextmode+minilm": Entry(
        lambda setup: contextmode(setup.policy, setup.form, setup.embedder), has_sessions=True
    ),
    "contextmode+multilingual": Entry(
        lambda setup: contextmode(setup.policy, embedder=MiniLM(setup.embedder.cache, "multilingual")),
        tuple(name for name in CHATS if name.startswith(("locomo", "xquad", "crosswoz"))),
    ),
    # It reads a hundred passages for each question, which is slow, and only English.
    "contextmode+reranker": Entry(
        lambda setup: contextmode(setup.policy, reranker=Reranker(setup.embedder.cache)), ("locomo", "beam")
    ),
    "middleware": Entry(lambda setup: _hosted(setup, "middleware"), CHATS),
    "with_context": Entry(lambda setup: _hosted(setup, "chain"), CHATS),
    "chat_engine": Entry(lambda setup: _hosted(setup, "chat_engine"), CHATS),
    "trim_messages": Entry(_trim),
    # Keeping two results does best, of zero to four.
    "clear_tool_uses": Entry(lambda setup: _trim(setup, keep_tool_results=2), ("tau",)),
    # It embeds one batch at a time, which takes hours on LongMemEval, and MiniLM does not read Chinese.
    "llamaindex": Entry(_llamaindex, ("locomo", "prefeval")),
    "search": Entry(_search, CHATS),
}
