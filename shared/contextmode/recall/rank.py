"""Ranking earlier passages by how likely they are to be needed, for each token that they cost.

Each model in `weights.toml` shares out one unit of need among the passages, by the softmax of its weighted
features. The models are then mixed by adding their shares, so a passage that any of them is sure of is kept
whatever the others make of it.
"""

import math
import tomllib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from contextmode.recall.corpus import CorpusSnapshot, Table
from contextmode.recall.evidence import REACH, Evidence, gather, widen
from contextmode.recall.features import Features, passage_features, place_in_order, query_features
from contextmode.recall.index import Positions, Scores, highest
from contextmode.recall.periods import within
from contextmode.recall.query import Query

WEIGHTS_FILE = Path(__file__).with_name("weights.toml")
WEIGHTS: dict[str, dict[str, float]] = tomllib.loads(WEIGHTS_FILE.read_text("utf-8"))

# The part of a question's need that goes by words alone, and by meaning alone. The full model expects what its
# training data had, such as short messages from the user. These keep a plain match from being lost to that.
_ONE_SIGNAL = 0.05
# The part of an ordinary turn's reply that draws on anything before the latest turn.
_FOLLOW_UP_NEED = 0.3
# A passage is tied to the query if any of these features is above its value here, which is more than chance
# gives. Otherwise it may look like one that is often needed, but nothing says that it is needed now.
_TIES = {
    "words": 0.05, "nearby_words": 0.05, "in_period": 0, "preference_for_advice": 0,
    "lasting_for_advice": 0.5, "lasting_for_a_remark": 0.5, "remark_on_self": 0,
    "related_words": 0.2, "second_hop": 0.2, "meaning": 0.5,
}  # fmt: skip
# A passage with no tie keeps this part of its probability, so that it comes last. If none is tied, none is kept.
_UNTIED = 0.04
# The part that a reranker shares out, and how fast a passage's share of that falls with its rank.
_RERANKER_PART, _RERANKER_TRUST = 0.5, 1.0
# Where a question about the past is less likely than this, the wider searches are not worth their time.
_WORTH_WIDENING = 0.15
# What quoting a passage costs beside its text, in tokens: its share of the dates and the speakers' names.
_QUOTING = 4
# A passage with this much of a full match is a hit.
HIT = 0.6
# In a history with more passages than this, or than the room could hold, only the likeliest are weighed.
_MOST_WEIGHED = 2000
# In tokens: a short passage, and about the least that a run of them averages.
_SHORT_PASSAGE, _SHORTEST_LINE = 20, 10
# The likeliest are, by these shares: the best matches, the neighbours of the very best, and the latest.
_BEST, _WITH_NEIGHBOURS, _LATEST = 0.3, 0.03, 0.1
# The nearness of an embedding, in standard deviations, that is as good as a full match of words.
_FULL_MEANING = 4
# The part of a full match that it is worth to have been said at a time that the query names.
_NAMED_TIME = 0.5


class Match(NamedTuple):
    """A passage that may be needed."""

    position: int
    """Its message's."""
    start: int
    end: int
    """Its span in the message's `searchable_text`."""
    tokens: int
    """An estimate."""
    probability: float
    is_hit: bool
    """It has about as many of the query's words as any passage has, or it stands out by its meaning."""


class Ranking(NamedTuple):
    matches: list[Match]
    """In order of probability per token."""
    need: float
    """The probability that the query asks about the past, and does not just go on from the latest turn."""
    weights: dict[int, float]
    """The query's terms that were found, by importance."""


def rank(
    corpus: CorpusSnapshot, query: Query, hidden: Sequence[int], room: int, previous: range = range(0)
) -> Ranking:
    """The best passages, enough to fill `room` tokens however unlikely they are.

    Messages at `hidden` positions count as evidence, but are not returned. `previous` has the positions of the
    turn that the query follows.
    """
    if not corpus.size or not query.weights:
        return Ranking([], 0.0, {})
    evidence = gather(corpus, query, previous)
    signs = query_features(corpus, query, evidence)
    need = 1 / (1 + math.exp(-sum(weight * signs[name] for name, weight in WEIGHTS["need"].items())))
    if need >= _WORTH_WIDENING:
        evidence = widen(corpus, evidence)
    chosen = candidates(corpus, query, evidence, room)
    features, passages = passage_features(corpus, query, evidence, chosen), corpus.passages.take(chosen)
    is_tied = np.any([features[name] > least for name, least in _TIES.items() if name in features], axis=0)
    asked = _if_tied(for_a_question(features), is_tied)
    follow_up = _if_tied(
        _shares(WEIGHTS["follow_up"], features), is_tied | (features["like_previous_turn"] > 0)
    )
    probabilities = need * asked + (1 - need) * _FOLLOW_UP_NEED * follow_up

    is_hidden = np.zeros(corpus.size, bool)
    is_hidden[np.asarray(hidden, np.intp)] = True
    costs = passages["tokens"] + _QUOTING
    worth = probabilities / costs * (~is_hidden[passages["message"]] & (passages["end"] > 0))
    best = highest(worth, 1 + room // _SHORTEST_LINE)
    best = best[: costs[best].cumsum().searchsorted(room) + 1]
    strength = np.maximum(features["words"], features.get("meaning", 0) / _FULL_MEANING)
    matches = as_matches(passages.take(best), probabilities[best], strength[best])
    return Ranking(matches, need, evidence.weights)


def reranked(matches: Sequence[Match], scores: Sequence[float]) -> list[Match]:
    """The matches in a new order, given a reranker's scores for the first of them.

    Rerankers score on any scale, so only their order is used: it shares out part of the probability anew.
    """
    probabilities = np.array([match.probability for match in matches])
    read, shares = probabilities[: len(scores)], np.exp(place_in_order(np.array(scores)) * _RERANKER_TRUST)
    read += _RERANKER_PART * (read.sum() * shares / shares.sum() - read)
    changed = [
        match._replace(probability=p) for match, p in zip(matches, probabilities.tolist(), strict=True)
    ]
    return sorted(changed, key=lambda match: -match.probability / (match.tokens + _QUOTING))


def as_matches(passages: Table, probabilities: Scores, strength: Scores) -> list[Match]:
    """From rows of a corpus's passages, each with its probability and its share of a full match."""
    tokens = np.ceil(passages["tokens"]).astype(int)
    columns = (
        passages["message"],
        passages["start"],
        passages["end"],
        tokens,
        probabilities,
        strength >= HIT,
    )
    return list(map(Match, *(column.tolist() for column in columns), strict=True))


def for_a_question(features: Features) -> Scores:
    """Each passage's share of the evidence for a question about the past."""
    alone = ["words_alone", "meaning_alone"] if "meaning" in features else ["words_alone"]
    full = _shares(WEIGHTS["question_with_embedder" if "meaning" in features else "question"], features)
    return full + _ONE_SIGNAL * sum(_shares(WEIGHTS[model], features) - full for model in alone)


def _if_tied(shares: Scores, is_tied: NDArray[np.bool_]) -> Scores:
    return np.where(is_tied, shares, shares * _UNTIED * is_tied.any())


def _shares(weights: Mapping[str, float], features: Features) -> Scores:
    scores = np.fromiter(weights.values(), float) @ np.array([features[name] for name in weights], float)
    odds: Scores = np.exp(scores - scores.max())
    return odds / float(odds.sum())


def candidates(corpus: CorpusSnapshot, query: Query, evidence: Evidence, room: int = 0) -> Positions:
    """The passages worth weighing, in order. Bounding them keeps a build's cost flat in a long history."""
    size, most = corpus.index.size, max(_MOST_WEIGHED, room // _SHORT_PASSAGE)
    if size <= most:
        return np.arange(size)
    scores = evidence.words + evidence.related + (evidence.second_hop + evidence.like_previous) / 2
    if evidence.similarities:
        scores += np.maximum(evidence.similarities.to_query, 0) / _FULL_MEANING
    if query.periods:
        scores += _NAMED_TIME * within(query.periods, corpus.messages["time"])[corpus.passages["message"]]
    best, latest = highest(scores, int(_BEST * most)), int(_LATEST * most)
    neighbours = best[: int(_WITH_NEIGHBOURS * most), None] + np.arange(-REACH, REACH + 1)
    parts = (best, neighbours.ravel(), np.arange(size - latest, size), corpus.latest_personal(latest))
    is_chosen = np.zeros(size, bool)
    is_chosen[np.concatenate(parts).clip(0, size - 1)] = True
    return is_chosen.nonzero()[0]
