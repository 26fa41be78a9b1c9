"""Consulting the embedder and the reranker for a build, with no lock held while they run.

Only the build can tell whether it needs them, and what the reranker should read. So it stops when it does, the
model is called outside the session's lock, and the build starts again with the answer at hand.
"""

from collections.abc import Callable, Sequence
from functools import partial

from contextmode.helpers.embeddings import Vector
from contextmode.runtime import Scope
from contextmode.view.session_view import SessionView
from contextmode.view.timeline import Timeline
from contextmode.view.unstored import Embedded


class _MustConsult(Exception):
    def __init__(self, call: Callable[[], None]) -> None:
        self.call = call


class Consultation:
    """What the two models have answered for one build. Each is asked once at most."""

    def __init__(self, scope: Scope) -> None:
        self.notes: list[str] = []
        """Why a model gave no answer, for the trace."""
        self._scope = scope
        self._vectors: dict[str, Vector | None] = {}
        self._scores: dict[str, float] | None = None

    def run[T](self, attempt: Callable[[], T]) -> T:
        """Return what `attempt` gives, once the models have answered whatever it asks of them."""
        while True:
            try:
                return attempt()
            except _MustConsult as stopped:
                call = stopped.call
            call()

    def vector(self, view: SessionView, user: Timeline | None, question: str) -> Vector | None:
        """Return the question's embedding. A session keeps its last, so that a tool loop pays for one."""
        asked, vector = view.unstored.embedded or (None, None)
        if asked != question:
            if not self._vectors:
                raise _MustConsult(partial(self._embed, question))
            vector = self._vectors.get(question)
            view.unstored.embedded = None if vector is None else Embedded(question, vector)
        if (probe := self._scope.runtime.semantics.probe) is not None:
            for timeline in filter(None, (view, user)):
                timeline.adopt_vectors(probe)
        return vector

    def scores(self, question: str, texts: list[str]) -> Sequence[float] | None:
        """Return the reranker's scores, or None if it failed or the candidates have changed since it read them."""
        if self._scores is None:
            raise _MustConsult(partial(self._rerank, question, texts))
        return [self._scores[text] for text in texts] if self._scores.keys() >= set(texts) else None

    def _embed(self, question: str) -> None:
        scope = self._scope
        masked = scope.redactor.mask(question)
        self._vectors[question] = scope.runtime.semantics.embed_question(masked, scope.policy, self.notes)

    def _rerank(self, question: str, texts: list[str]) -> None:
        scope, mask = self._scope, self._scope.redactor.mask
        scores = scope.runtime.semantics.rerank(
            mask(question), list(map(mask, texts)), scope.policy, self.notes
        )
        self._scores = {} if scores is None else dict(zip(texts, scores, strict=True))
