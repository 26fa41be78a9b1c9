"""Other people's models: recognising them, and calling them with a time limit."""

import asyncio
import inspect
import threading
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import Future
from importlib import import_module
from types import ModuleType
from typing import Any, NamedTuple, TypeVar

from contextmode.errors import InputError

T = TypeVar("T")

LLM = Callable[[list[dict[str, Any]]], str]
Reranker = Callable[[str, list[str]], Sequence[float]]
"""From a question and texts to a score for each text, higher for better."""

# Translation belongs to the plugins, which are loaded only when one of their framework's objects turns up.
_PLUGINS = {"langchain_core": "langchain_contextmode.models", "llama_index": "llamaindex_contextmode.models"}


class Embedder(NamedTuple):
    documents: Callable[[list[str]], Any]
    """From texts to a vector for each."""
    query: Callable[[str], Any]
    """Some models embed a question differently from a passage."""


def as_llm(model: Any) -> LLM:
    """From a callable of OpenAI-style messages, plain or async, or either framework's model."""
    if plugin := _plugin_for(model):
        llm: LLM = plugin.as_llm(model)
        return llm
    if not callable(model):
        raise InputError(
            "A model must be a function from OpenAI-style messages to text, or a framework's model."
        )
    return lambda messages: settled(model(messages))


def as_embedder(model: Any) -> Embedder:
    """From a callable of texts, or either framework's embeddings."""
    if plugin := _plugin_for(model):
        embedder: Embedder = plugin.as_embedder(model)
        return embedder
    encode = model.encode if hasattr(model, "encode") and not isinstance(model, str) else model
    if not callable(encode):
        raise InputError("embedder must be a function from texts to vectors, or a framework's embeddings.")
    return Embedder(lambda texts: settled(encode(texts)), lambda text: settled(encode([text]))[0])


def start(call: Callable[[], T]) -> Future[T]:
    """Run a call on a thread of its own, which can be left behind if it hangs.

    The thread has none of the caller's context, so a helper's output cannot reach the caller's stream.
    """
    future: Future[T] = Future()

    def run() -> None:
        try:
            future.set_result(call())
        except BaseException as error:
            future.set_exception(
                error if isinstance(error, Exception) else RuntimeError(type(error).__name__)
            )

    threading.Thread(target=run, name="contextmode-call", daemon=True).start()
    return future


def describe(error: Exception) -> str:
    """A failure without its message, which may quote a user or a key."""
    return "it timed out" if isinstance(error, TimeoutError) else f"it raised {type(error).__name__}"


def _plugin_for(model: object) -> ModuleType | None:
    roots = (cls.__module__.partition(".")[0] for cls in type(model).__mro__)
    return next((import_module(_PLUGINS[root]) for root in roots if root in _PLUGINS), None)


def settled(result: Any) -> Any:
    """What a plain or async function gave, waited for even where an event loop is running."""

    async def wait(pending: Awaitable[Any]) -> Any:
        return await pending

    return start(lambda: asyncio.run(wait(result))).result() if inspect.isawaitable(result) else result
