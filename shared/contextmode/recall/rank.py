"""Ranking earlier messages for a question."""

from typing import NamedTuple

import numpy as np

from contextmode.recall.corpus import Corpus
from contextmode.recall.query import Query


class Ranking(NamedTuple):
    places: list[int]
    """Best first."""
    strong: int
    """How many of them match well enough to displace stable text."""
    weights: dict[int, float]
    """The query's terms that were found, by importance."""


def rank(corpus: Corpus, query: Query, hidden: list[int], limit: int) -> Ranking:
    """The best of the first `before` messages."""
    scores, weights = corpus.index.search(query.weights)
    scores[hidden] = 0
    best = np.argsort(-scores, kind="stable")[:limit]
    best = best[scores[best] > 0]
    return Ranking(best.tolist(), len(best) // 2, weights)
