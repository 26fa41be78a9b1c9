"""LlamaIndex's models as the plain functions that the core calls."""

from typing import Any

from llama_index.core.base.embeddings.base import BaseEmbedding
from llama_index.core.base.llms.base import BaseLLM

from contextmode import InputError
from contextmode.adapters import LLM, Embedder, as_message
from llamaindex_contextmode.outbound import to_chat_message


def as_llm(model: object) -> LLM:
    if not isinstance(model, BaseLLM):
        raise InputError(f"A model must be a LlamaIndex LLM, not {type(model).__name__}.")

    def call(messages: list[dict[str, Any]]) -> str:
        return model.chat([to_chat_message(as_message(m)) for m in messages]).message.content or ""

    return call


def as_embedder(model: object) -> Embedder:
    if not isinstance(model, BaseEmbedding):
        raise InputError(f"embedder must be a LlamaIndex embedding model, not {type(model).__name__}.")
    return Embedder(model.get_text_embedding_batch, model.get_query_embedding)
