"""Fitting a host's own documents to a budget."""

from collections.abc import Iterable
from typing import Any

from contextmode.memory import ContextMode
from contextmode.modes import retrieval


def select_passages(
    memory: ContextMode, documents: Iterable[Any], question: str, *, max_tokens: int
) -> list[retrieval.Passage]:
    """Apply retrieval mode's rules to a host's own documents. Given any, it keeps at least one."""
    given = retrieval.as_documents(documents)
    if memory.policy.redact == "personal":
        mask = memory._runtime.redactor(memory.policy, memory.namespace).mask
        given = retrieval.as_documents((mask(each.text), each.source, each.score) for each in given)
    return retrieval.select_passages(given, question, memory.policy, memory.tokenizer, max_tokens)
