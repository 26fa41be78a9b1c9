"""LlamaIndex's nodes and retrievers as the core's documents."""

from typing import Any

from llama_index.core.base.base_retriever import BaseRetriever
from llama_index.core.schema import BaseNode, MetadataMode, NodeWithScore

from contextmode import Document
from contextmode.aio import is_async

_SOURCE_KEYS = ("source", "file_name", "title", "url")


def as_documents(given: Any) -> Any:
    """What `Session.build` takes, from that or from nodes, a retriever or a function that returns nodes."""
    if isinstance(given, BaseRetriever):
        given = given.retrieve
    if is_async(given):

        async def fetch(question: str) -> Any:
            return as_documents(await given(question))

        return fetch
    if callable(given):
        return lambda question: as_documents(given(question))
    if isinstance(given, list | tuple):
        return [as_document(item) if isinstance(item, NodeWithScore | BaseNode) else item for item in given]
    return given


def as_document(item: NodeWithScore | BaseNode) -> Document:
    node, score = (item.node, item.score) if isinstance(item, NodeWithScore) else (item, None)
    shown = (node.metadata.get(key) for key in _SOURCE_KEYS if key not in node.excluded_llm_metadata_keys)
    source = next(filter(None, shown), None)
    return Document(node.get_content(MetadataMode.NONE), source and str(source), score)
