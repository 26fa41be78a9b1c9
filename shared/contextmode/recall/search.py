"""Looking for a text that somebody typed, where only passages that match it are wanted."""

import numpy as np

from contextmode.recall.corpus import CorpusSnapshot
from contextmode.recall.evidence import gather, widen
from contextmode.recall.features import passage_features
from contextmode.recall.index import highest
from contextmode.recall.query import Query
from contextmode.recall.rank import HIT, Ranking, as_matches, candidates, for_a_question

# Below this share of a full match, a passage has only a stray fragment or a distant word in common.
_LEAST_MATCH = 0.2


def search(corpus: CorpusSnapshot, query: Query, most: int) -> Ranking:
    """At most `most` passages that match or answer a match: the hits, then the rest by probability."""
    if not corpus.size or not query.weights:
        return Ranking([], 1.0, {})
    evidence = widen(corpus, gather(corpus, query, range(0)))
    chosen = candidates(corpus, query, evidence)
    features = passage_features(corpus, query, evidence, chosen)
    words, probabilities = features["words"], for_a_question(features)
    ways = [words, evidence.related[chosen], features["answers_a_match"]]
    is_match = np.max(ways, axis=0) >= _LEAST_MATCH
    is_match |= corpus.index.search(query.weights)[0][chosen] > 0
    best = highest(is_match * (probabilities + words * (words >= HIT)), most)
    return Ranking(
        as_matches(corpus.passages[chosen[best]], probabilities[best], words[best]), 1.0, evidence.weights
    )
