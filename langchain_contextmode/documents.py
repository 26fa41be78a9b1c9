"""LangChain's documents and retrievers as the core's `documents`."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from numbers import Real
from typing import Any

from langchain_core.documents import Document
from langchain_core.runnables import Runnable

import contextmode
from contextmode.helpers.models import settled


def to_core_documents(
    given: Any, extra: Sequence[contextmode.Document] = ()
) -> list[Any] | Callable[[str], Any]:
    """From a list, a retriever or a function of the question. `extra` goes in front."""
    fetch = given.invoke if isinstance(given, Runnable) else given
    if callable(fetch):
        return lambda question: to_core_documents(settled(fetch(question)) if question else (), extra)
    is_one = isinstance(given, str | Mapping | Document) or not isinstance(given, Iterable)
    items = () if given is None else [given] if is_one else given
    return [*extra, *map(to_core_document, items)]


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
