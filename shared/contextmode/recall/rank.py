"""Ranking earlier messages by how likely they are to be needed, for each token that they cost."""

import math
from collections.abc import Sequence
from itertools import filterfalse, pairwise
from typing import NamedTuple

import numpy as np

from contextmode.recall import weights as tuning
from contextmode.recall.corpus import CorpusSnapshot
from contextmode.recall.index import TERM, Positions, Scores, unpack_terms
from contextmode.recall.query import Query, related_terms

# What a match lends to the three messages before it and the four after: an answer follows its question.
_LENDING = np.array([0, 0.3, 0.5, 0.7, 0, 0.8, 0.7, 0.5, 0.4])
_MEANING_LENT = 0.5
_NEAREST = 0.8
_STANDS_OUT = 3
_DECISIVE_WORDS = 2.5
# What a word lends, by how many messages back it was last said.
_CROWDING = np.arange(6) / 5
_SPEAKERS_NAME = 0.1
_ENOUGH_OF_THE_QUERY = 0.4
_DIRECT_HITS = 3
_GOOD_HIT = 0.6
_FOR_A_STATEMENT = 6
_REPLY = 0.4
_SEEDS = 5
_SEED_DIRECTNESS = 5
_SEED_TERMS = 60
_HOP_TERMS = 14
_COMMON = 300
_OUT = -100.0


class Ranking(NamedTuple):
    positions: list[int]
    """Best first."""
    strong: int
    """How many of them match well enough to displace stable text."""
    hits: list[int]
    """The few that match so directly that they are worth showing whole."""
    weights: dict[int, float]
    """The query's terms that were found, by importance."""


def rank(
    corpus: CorpusSnapshot, query: Query, hidden: Sequence[int], limit: int, *, cached: bool = False
) -> Ranking:
    """At most `limit` messages. Those that are `hidden` lend to their neighbours, but are not chosen.

    If the text that strong matches would displace is `cached` by the provider, fewer count as strong.
    """
    if not corpus.size or not query.weights:
        return Ranking([], 0, [], {})
    weight = tuning.WEIGHTS
    unwanted = np.array(hidden, np.intp)
    if query.only_tells and query.vector is None:
        return _for_a_statement(corpus, query, unwanted)
    terms, speaker = _terms_and_speaker(corpus, query)
    direct, nearby, found, best_match = _match(corpus, terms, query.weights)
    meaning = _meaning(corpus, query)
    if meaning is not None:
        # When many rare words agree, as in a full name, an embedding can only blur the answer.
        meaning *= min(1, _DECISIVE_WORDS / best_match) ** 2
        nearby += weight.neighbours * _MEANING_LENT * np.convolve(meaning**2, _LENDING)[4:-4]
    nearby += direct

    # Evidence that the message bears on the question. With none, nothing else can get it recalled.
    scores = np.sqrt(nearby)
    scores *= weight.in_context
    scores += weight.direct * np.sqrt(direct)
    scores[1:] += weight.answers * direct[:-1] * corpus.asks[:-1]
    if meaning is not None:
        scores += weight.meaning * meaning
    if query.periods:
        in_period = np.logical_or.reduce(
            [(corpus.day >= first) & (corpus.day <= last) for first, last in query.periods]
        )
        scores += weight.period * in_period
    priors = _priors(corpus, query, speaker, direct)
    scores += weight.second_hop * _second_hop(corpus, terms, scores + priors, direct)
    if query.wants_advice:
        scores += weight.preference * corpus.personal

    unrelated = scores == 0
    scores += priors
    scores -= weight.brevity * corpus.cost
    scores[unrelated] = scores[unwanted] = _OUT
    strong = weight.strong_when_cached if cached else weight.strong
    hits = _hits(corpus, direct, unwanted)
    for position in hits:
        scores[position] = max(scores[position], strong)
    if hits and not query.wants_advice:
        scores[hits[0]] = _highest(scores)  # Short neighbours must not crowd out the best match.
    if meaning is not None:
        meaning[unwanted] = 0
        nearest = _best(meaning, _DIRECT_HITS, _NEAREST)
        scores[nearest] = np.maximum(scores[nearest], strong)
    best = _best(scores, limit, weight.floor)
    return Ranking(best.tolist(), int(np.count_nonzero(scores[best] >= strong)), hits, found)


def _hits(corpus: CorpusSnapshot, direct: Scores, hidden: Positions) -> list[int]:
    """The best direct matches, which count as strong however long they are."""
    direct[hidden] = 0
    # A reply shares in the match of the request that it answers.
    direct[1:] += _REPLY * direct[:-1] * ((corpus.from_user[:-1] > corpus.from_user[1:]) & (direct[1:] > 0))
    hits: list[int] = _best(direct, _DIRECT_HITS, _GOOD_HIT).tolist()
    return hits


def _for_a_statement(corpus: CorpusSnapshot, query: Query, hidden: Positions) -> Ranking:
    """For a statement: what was said before on the same matter, and nothing that would displace the window."""
    scores, found = corpus.index.search(query.weights)
    scores[hidden] = 0
    best = _best(scores, _FOR_A_STATEMENT, _GOOD_HIT * max(_highest(scores), corpus.index.rarity(1)))
    return Ranking(best.tolist(), 0, [], found)


def _terms_and_speaker(corpus: CorpusSnapshot, query: Query) -> tuple[dict[int, float], int]:
    """The query's terms with their related ones, and the number of the one speaker it names, or 0."""
    terms = dict.fromkeys(related_terms(query), tuning.WEIGHTS.related_words)
    terms |= query.weights
    named = corpus.named_in(query.weights)
    # People seldom say their own names, so a name is a weak search term.
    for _, name in named:
        terms |= dict.fromkeys(name, _SPEAKERS_NAME)
    return terms, named[0][0] if len(named) == 1 else 0


def _match(
    corpus: CorpusSnapshot, terms: dict[int, float], own: dict[int, float]
) -> tuple[Scores, Scores, dict[int, float], float]:
    """BM25 scaled to at most 1, what neighbours lend, the terms found, and the scale in unique words."""
    index = corpus.index
    documents, gains, keys, found = index.matches(terms)
    direct = index.totals(documents, gains)
    # The best of a bad lot is not a good match: it must be worth one unique word, and part of a long question.
    whole_query, unique_word = sum(filter(None, map(found.get, own))), index.rarity(1)
    scale = 1 / max(_highest(direct), unique_word, _ENOUGH_OF_THE_QUERY * whole_query)
    direct *= scale
    # A word that is said again and again in one stretch lends once, so that different words add up.
    gains[1:] *= _CROWDING.take(np.abs(keys[1:] - keys[:-1]), mode="clip")
    lending = _LENDING * (scale * tuning.WEIGHTS.neighbours)
    nearby = np.convolve(index.totals(documents, gains), lending)[4:-4]
    return direct, nearby, found, 1 / (scale * unique_word)


def _meaning(corpus: CorpusSnapshot, query: Query) -> Scores | None:
    """Similarity on a scale from the usual, 0, to the best, 1, since each model has a range of its own."""
    if query.vector is None:
        return None
    similarity = corpus.similarities(query.vector)
    if similarity is None:
        return None
    # The nearest message counts in full only if it stands out from the rest.
    meaning: Scores = np.maximum(similarity, 0) / max(similarity.max(), _STANDS_OUT * similarity.std(), 1e-3)
    return meaning


def _priors(corpus: CorpusSnapshot, query: Query, speaker: int, direct: Scores) -> Scores:
    """What makes one related message likelier than another."""
    weight = tuning.WEIGHTS
    priors: Scores = weight.substance * corpus.substance
    if speaker:
        priors += weight.speaker * (corpus.speaker == speaker)
    elif query.is_first_person:
        priors += 0.7 * weight.speaker * corpus.from_user
    if query.asks_when:
        priors += weight.substance * corpus.tells_a_time
    starts = corpus.sitting_starts()
    lengths = [end - start for start, end in pairwise([*starts, corpus.size])]
    priors += (weight.sitting * np.maximum.reduceat(direct, starts)).repeat(lengths)
    return priors


def _second_hop(
    corpus: CorpusSnapshot, asked: dict[int, float], scores: Scores, direct: Scores
) -> Scores | float:
    """How well each message matches the rare words of the best ones, from 0 to 1."""
    matched = (direct > 0).nonzero()[0]
    if not len(matched):
        return 0.0
    scores = scores[matched] + _SEED_DIRECTNESS * direct[matched]
    best = _best(scores, _SEEDS, _OUT)
    seeds, seed_scores = matched[best], scores[best].tolist()
    shares: dict[int, float] = {}
    for position, score in zip(seeds.tolist(), seed_scores, strict=True):
        words = dict.fromkeys(unpack_terms(corpus.terms[position][: _SEED_TERMS * TERM.itemsize]))
        share = math.exp(score - seed_scores[0]) / len(words) ** 0.5
        for word in filterfalse(asked.__contains__, words):
            shares[word] = shares[word] + share if word in shares else share
    candidates, counts = list(shares), corpus.index.frequencies(shares)
    # A word that no other message has leads nowhere, and a common one leads everywhere.
    worth = np.fromiter(shares.values(), float, len(shares)) * np.log(corpus.size / counts) * (1 - 1 / counts)
    worth[counts > _COMMON] = 0
    chosen = _best(worth, _HOP_TERMS, 1e-9)
    leads = map(candidates.__getitem__, chosen.tolist())
    hop, _ = corpus.index.search(dict(zip(leads, worth[chosen].tolist(), strict=True)))
    hop[seeds] = 0
    trust = min(1.0, 2 * _highest(direct[seeds]))
    hop *= trust / max(_highest(hop), 1e-9)
    hop[seeds] = trust
    return hop


def _highest(scores: Scores) -> float:
    return scores.item(scores.argmax())  # Several times as fast as `max` on a short array.


def _best(scores: Scores, count: int, floor: float) -> Positions:
    """The places of the highest scores that reach `floor`, best first. Later messages win ties."""
    positions = (scores >= floor).nonzero()[0][::-1]
    values = -scores[positions]
    if len(positions) > 4 * count + 200:
        kept = values <= np.partition(values, count)[count]
        positions, values = positions[kept], values[kept]
    return positions[values.argsort(kind="stable")[:count]]
