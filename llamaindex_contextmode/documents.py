"""LlamaIndex's nodes and retrievers as the core's documents."""

from typing import Any

from llama_index.core.base.base_retriever import BaseRetriever
from llama_index.core.schema import BaseNode, MetadataMode, NodeWithScore

from contextmode import Document
from contextmode.adapters import convert_documents

_SOURCE_KEYS = ("source", "file_name", "title", "url")


def as_documents(given: Any) -> Any:
    """What `Session.build` takes, from that or from nodes, a retriever or a function that returns nodes."""
    return convert_documents(
        given.retrieve if isinstance(given, BaseRetriever) else given,
        lambda item: as_document(item) if isinstance(item, NodeWithScore | BaseNode) else item,
    )


def as_document(item: NodeWithScore | BaseNode) -> Document:
    node, score = (item.node, item.score) if isinstance(item, NodeWithScore) else (item, None)
    shown = (node.metadata.get(key) for key in _SOURCE_KEYS if key not in node.excluded_llm_metadata_keys)
    source = next(filter(None, shown), None)
    return Document(node.get_content(MetadataMode.NONE), source and str(source), score)
