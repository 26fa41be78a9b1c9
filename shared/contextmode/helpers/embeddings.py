"""The optional embedder and reranker. Neither can fail a turn."""

import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from contextmode.aio import start, wait_for
from contextmode.cache.views import ViewCache
from contextmode.helpers.models import Embedder, Reranker, as_reranker, describe
from contextmode.metrics import Meter
from contextmode.policy import Policy
from contextmode.recall.passages import texts_for_models
from contextmode.store.address import Address
from contextmode.store.payloads import Vectors
from contextmode.write.batch import Batch

Vector = NDArray[np.float32]

# Every stored batch begins with this sentence's vector, which tells apart models that have no name.
_PROBE = "Which of the 12 green boats left the harbour first? 哪条船先离开港口？"
# Passages embedded in one call, which is within every provider's limit.
_BATCH = 64
# Of one message, about 100,000 characters are embedded. The rest is still found by its words.
_MOST_PASSAGES = 256
# Small models read no further than this, and hosted ones refuse very long input.
_EMBEDDED_CHARS = 2000
# How long background embedding pauses after a failure.
_RETRY_SECONDS = 10


class Semantics:
    """Calls the embedder and the reranker with a time limit, and reports their failures instead of raising."""

    def __init__(self, embedder: Embedder | None, reranker: Reranker | None, meter: Meter) -> None:
        self.embedder = embedder
        self.reranker = None if reranker is None else as_reranker(reranker)
        self.probe: Vector | None = None
        self._meter = meter
        self._overdue: dict[str, Future[Any]] = {}
        self._retry_at = 0.0

    def after_fork(self) -> None:
        self._overdue.clear()  # Their threads were not copied, so they would never finish.

    def embed_next(
        self, views: ViewCache, address: Address, scene: str, policy: Policy, mask: Callable[[str], str]
    ) -> bool:
        """Embed and store one batch of the scene's messages. False if none is left, or the embedder failed."""
        if time.monotonic() < self._retry_at:
            return False
        if self.probe is None:
            self._in_background(self._learn_probe, policy)
        if self.probe is None:
            return False
        with views.read(address) as view:
            view.adopt_vectors(self.probe)
            history, epoch = view.history(scene), view.clock.epoch
            entries = history.without_vectors(_BATCH)
        texts: list[str] = []
        counts: dict[int, int] = {}
        for entry in entries:
            own = list(texts_for_models(entry.message, mask).values())[:_MOST_PASSAGES]
            if texts and len(texts) + len(own) > _BATCH:
                break
            texts += own
            counts[entry.seq] = len(own)
        rows = [self.probe]
        for first in range(0, len(texts), _BATCH):
            vectors = self._in_background(partial(self._embed, texts[first : first + _BATCH]), policy)
            if vectors is None:
                return False
            rows.append(vectors)
        if not texts:
            return False
        blob = np.vstack(rows).astype("<f4").tobytes()

        def store(batch: Batch) -> None:
            if batch.view.clock.epoch == epoch:
                batch.add(Vectors(list(counts), list(counts.values())), list(counts), blob)

        views.write(address, scene, store)
        return True

    def embed_question(self, question: str, policy: Policy, notes: list[str]) -> Vector | None:
        """The question's unit vector, or None with a line added to `notes` if the embedder failed."""

        def embed() -> Vector:
            assert self.embedder is not None
            self._learn_probe()
            vector: Vector = _unit([self.embedder.query(question)], 1)[0]
            return vector

        return self._in_turn("embedder", embed, policy, notes)

    def rerank(
        self, question: str, texts: list[str], policy: Policy, notes: list[str]
    ) -> Sequence[float] | None:
        """A score for each text, or None with a line added to `notes` if the reranker failed."""

        def score() -> list[float]:
            assert self.reranker is not None
            scores = np.asarray(
                wait_for(self.reranker(question, [text[:_EMBEDDED_CHARS] for text in texts])), float
            )
            return list(np.asarray_chkfinite(scores).reshape(len(texts)))

        return self._in_turn("reranker", score, policy, notes)

    def _learn_probe(self) -> Vector:
        if self.probe is None:
            self.probe = self._embed([_PROBE])[0]
        assert self.probe is not None
        return self.probe

    def _embed(self, texts: list[str]) -> Vector:
        assert self.embedder is not None
        # Providers refuse a blank text, which would fail its batch for ever.
        texts = [text[:_EMBEDDED_CHARS] if text.strip() else "." for text in texts]
        vectors = _unit(self.embedder.documents(texts), len(texts))
        return vectors if self.probe is None else vectors.reshape(len(texts), len(self.probe))

    def _in_background[T](self, call: Callable[[], T], policy: Policy) -> T | None:
        try:
            return start(call).result(policy.helper_timeout)
        except Exception as error:
            self._meter.helper_failed(f"embedder: {describe(error)}")
            self._retry_at = time.monotonic() + _RETRY_SECONDS
            return None

    def _in_turn[T](self, name: str, call: Callable[[], T], policy: Policy, notes: list[str]) -> T | None:
        # One that is still stuck in an earlier call is not waited for again.
        is_stuck = name in self._overdue and not self._overdue[name].done()
        future = self._overdue[name] if is_stuck else start(call)
        try:
            if is_stuck:
                raise TimeoutError
            result: T = future.result(policy.query_timeout)
        except Exception as error:
            self._overdue[name] = future
            self._meter.helper_failed(f"{name}: {describe(error)}")
            notes.append(f"Recall went without the {name}: {describe(error)}.")
            return None
        return result


def _unit(vectors: Any, count: int) -> Vector:
    """What an embedder returned as `count` rows of length 1. Raises ValueError if it is anything else."""
    matrix = np.asarray_chkfinite(vectors, np.float32)
    if matrix.ndim != 2 or len(matrix) != count or not matrix.size:
        raise ValueError("not one vector for each text")
    unit: Vector = matrix / np.maximum(np.linalg.norm(matrix, axis=1, keepdims=True), 1e-12)
    return unit
