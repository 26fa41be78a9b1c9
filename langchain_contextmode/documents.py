"""LangChain's documents and retrievers as the core's `documents`."""

from collections.abc import Sequence
from numbers import Real
from typing import Any

from langchain_core.documents import Document
from langchain_core.runnables import Runnable

import contextmode
from contextmode.adapters import convert_documents


def to_core_documents(given: Any, extra: Sequence[contextmode.Document] = ()) -> Any:
    """Return the core's `documents` for a list, a retriever or a function. `extra` goes in front."""
    return convert_documents(given.invoke if isinstance(given, Runnable) else given, to_core_document, extra)


def to_core_document(item: Any) -> Any:
    """A `Document`, or a vector store's (document, score) pair. The core checks anything else."""
    document, score = item if isinstance(item, tuple) and len(item) == 2 else (item, None)
    if not isinstance(document, Document):
        return item
    metadata = document.metadata
    scores = (score, metadata.get("relevance_score"), metadata.get("score"))
    source = metadata.get("source") or metadata.get("title")
    return contextmode.Document(
        document.page_content,
        None if source is None else str(source),
        next((float(score) for score in scores if isinstance(score, Real)), None),
    )
