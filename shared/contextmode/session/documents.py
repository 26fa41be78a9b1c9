"""A call's documents: given as a list, or fetched by the application's function and cached for a while."""

import sys
import time
from dataclasses import replace
from functools import partial
from typing import Any

from contextmode.aio import once
from contextmode.distill.rules import load_rules
from contextmode.messages import Message
from contextmode.modes.request import Document
from contextmode.modes.retrieval import as_documents, merge_results, queries_for
from contextmode.runtime import Scope
from contextmode.view.unstored import Fetched, Question

_CACHED_QUESTIONS = 16
"""For each session. A tool loop asks for one question again and again, and a retry for the one before."""


def gather_documents(
    scope: Scope, question: Message | None, given: Any, is_on: bool | None
) -> list[Document]:
    """Return the documents for a build. Hold no lock: the application's function may use this very session.

    Args:
        question: None for that of the log's last turn.
        given: The `documents` option.
        is_on: Whether this call turns retrieval mode on, or None to go by the session's setting.
    """
    if given is None:
        return []
    documents = _fetch(scope, question, given, is_on) if callable(given) else as_documents(given)
    scope.runtime.views.expect_growth(scope.address, sum(sys.getsizeof(d.text) for d in documents))
    return [replace(d, text=scope.admit_data(d.text), source=scope.admit_data(d.source)) for d in documents]


def _fetch(scope: Scope, question: Message | None, retrieve: Any, is_on: bool | None) -> list[Document]:
    with scope.read() as view:
        if not (view.modes.get("retrieval", True) if is_on is None else is_on):
            return []
        history, unstored = view.history(scope.scene), view.unstored
        if question is None and history.entries:
            question = history.entries[history.turn_starts[-1]].message
        text = question.text if question and question.role == "user" else ""
        queries = queries_for(text, history, load_rules(scope.policy.rule_files))
        key = Question(scope.scene, "\0".join(queries))
        cached = unstored.documents.get(key)
    if cached and time.monotonic() - cached.at < scope.policy.document_cache_seconds:
        return cached.documents
    found = [
        as_documents(once(f"documents {number}", partial(retrieve, query)) or ())
        for number, query in enumerate(queries)
    ]
    documents = found[0] if len(found) == 1 else merge_results(found, scope.policy)
    with view.lock:
        # After an erasure meanwhile, `unstored` is no longer the view's, and is discarded.
        unstored.documents[key] = Fetched(time.monotonic(), documents)
        if len(unstored.documents) > _CACHED_QUESTIONS:
            del unstored.documents[next(iter(unstored.documents))]
    return documents
