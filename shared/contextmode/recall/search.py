"""Looking for a text that somebody typed, where only passages that match it are wanted."""

import numpy as np

from contextmode.recall.corpus import CorpusSnapshot
from contextmode.recall.evidence import gather, widen
from contextmode.recall.features import passage_features
from contextmode.recall.index import highest
from contextmode.recall.matches import HIT, Ranking, match_table
from contextmode.recall.query import Query
from contextmode.recall.rank import candidates, for_a_question

# Below this share of a full match, a passage has only a stray fragment or a distant word in common.
_LEAST_MATCH = 0.2


def search(corpus: CorpusSnapshot, query: Query, most: int) -> Ranking:
    """At most `most` passages that match or answer a match: the hits, then the rest by probability."""
    if not corpus.size or not query.weights:
        return Ranking()
    evidence = widen(corpus, gather(corpus, query, range(0)))
    chosen = candidates(corpus, query, evidence)
    features = passage_features(corpus, query, evidence, chosen)
    words, probabilities = features["words"], for_a_question(features)
    ways = [words, features["related_words"] ** 2, features["answers_a_match"]]
    is_match = np.max(ways, axis=0) >= _LEAST_MATCH
    is_match |= corpus.index.search(query.weights)[0][chosen] > 0
    best = highest(is_match * (probabilities + words * (words >= HIT)), most)
    found = match_table(corpus.passages[chosen[best]], probabilities[best], words[best], is_match[best])
    return Ranking(found, 1.0, evidence.weights)
