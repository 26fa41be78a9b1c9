"""Other people's models: recognising them, and calling them with a time limit."""

from collections.abc import Callable, Sequence
from importlib import import_module
from types import ModuleType
from typing import Any, NamedTuple

from contextmode.aio import once, wait_for
from contextmode.errors import InputError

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
    return lambda messages: once("model", lambda: model(messages))


def as_embedder(model: Any) -> Embedder:
    """From a callable of texts, or either framework's embeddings."""
    if plugin := _plugin_for(model):
        embedder: Embedder = plugin.as_embedder(model)
        return embedder
    encode = model.encode if hasattr(model, "encode") and not isinstance(model, str) else model
    if not callable(encode):
        raise InputError("embedder must be a function from texts to vectors, or a framework's embeddings.")
    return Embedder(lambda texts: wait_for(encode(texts)), lambda text: wait_for(encode([text]))[0])


def as_reranker(model: Any) -> Reranker:
    """From a callable of a question and texts, or a cross-encoder that can `predict` for pairs."""
    if hasattr(model, "predict"):
        return lambda question, texts: model.predict([(question, text) for text in texts])
    if not callable(model):
        raise InputError("reranker must be a function from a question and texts to their scores.")
    reranker: Reranker = model
    return reranker


def describe(error: Exception) -> str:
    """A failure without its message, which may quote a user or a key."""
    return "it timed out" if isinstance(error, TimeoutError) else f"it raised {type(error).__name__}"


def _plugin_for(model: object) -> ModuleType | None:
    roots = (cls.__module__.partition(".")[0] for cls in type(model).__mro__)
    return next((import_module(_PLUGINS[root]) for root in roots if root in _PLUGINS), None)
