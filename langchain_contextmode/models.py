"""LangChain's models as the core's `llm` and `embedder`."""

from contextvars import Context
from typing import Any

from langchain_core.embeddings import Embeddings
from langchain_core.messages import BaseMessage
from langchain_core.runnables import Runnable

from contextmode import InputError
from contextmode.adapters import LLM, Embedder


def as_llm(model: object) -> LLM:
    """From a chat model, a text model, or any runnable from messages to a message or text."""
    if not isinstance(model, Runnable):
        raise InputError(f"A model must be a chat model or another Runnable, not {type(model).__name__}.")

    def call(messages: list[dict[str, Any]]) -> str:
        # A run's callbacks travel in context variables. Without them, no stream can pick this call up.
        answer = Context().run(model.invoke, messages)
        text = answer.text if isinstance(answer, BaseMessage) else answer
        if not isinstance(text, str):
            raise InputError(f"The model must return a message or text, not {type(answer).__name__}.")
        return str(text)

    return call


def as_embedder(embeddings: object) -> Embedder:
    if not isinstance(embeddings, Embeddings):
        raise InputError(f"embedder must be LangChain Embeddings, not {type(embeddings).__name__}.")
    return Embedder(embeddings.embed_documents, embeddings.embed_query)
