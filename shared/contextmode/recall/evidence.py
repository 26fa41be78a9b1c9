"""Searching a corpus for a query in each of the ways that ranking weighs."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from contextmode.recall.corpus import CorpusSnapshot, Similarities
from contextmode.recall.index import TERM, Matches, Positions, Scores, highest, totals
from contextmode.recall.passages import english_length
from contextmode.recall.query import Query
from contextmode.recall.related import related_terms
from contextmode.recall.spelling import respellings

REACH = 4
"""How many messages on either side of a message are its neighbours."""

# People seldom say their own names, so a speaker's name is a weak search term.
_SPEAKERS_NAME = 0.1
# The best of a bad lot is not a good match. To count in full it must have this share of the query's weight.
_ENOUGH_OF_THE_QUERY = 0.4
# In a tiny corpus, even a word that only one passage has would be worth next to nothing.
_LEAST_RARITY = 1.0
# Related words are looked up for this many of the query's rarest words, and so many uses of each are read.
_EXPANDED_WORDS, _RELATED_USES = 12, 60
# The second search starts from this many of the best matches.
_SEEDS = 5
# A search for passages like some others reads this many of their terms, and uses the best few.
_TERMS_READ, _TERMS_USED = 400, 24
# A longer message says for itself what it is about. In characters.
_LONGEST_FOLLOW_UP = 100
# A term that more passages hold leads everywhere.
_COMMON = 300


class Evidence(NamedTuple):
    """What the searches found. Each array has a score for every passage, and a full match is about 1.

    Those for messages end with `REACH` zeros, which are the neighbours of both the last and the first.
    """

    words: Scores
    """BM25 for the query's own words."""
    own_words: Scores
    """The same without the terms that the query borrows from the latest turns, if a word of its own was found."""
    words_held: Scores
    """The weight of the query's words that the passage has, each counted once. It is not scaled."""
    has_two_words: NDArray[np.bool_]
    message_words: Scores
    """For each message, the same with each word counted once over all its passages."""
    fresh_words: Scores
    """For each message, the same with a word counting for less if a neighbour before it has it too."""
    related: Scores | None
    """BM25 for words that are near in meaning to the query's."""
    second_hop: Scores | None
    """Rare words shared with the best matches: my boss, then her name, then her phone."""
    like_previous: Scores | None
    """Rare words shared with the turn that the query follows, if the query is short enough to lean on it."""
    similarities: Similarities | None
    asked: dict[int, float]
    """The terms and fragments that were searched for, with their weights."""
    spelt: dict[int, str]
    """The query's own terms among them, as it spelt them."""
    found: Matches
    """Where those that were searched for are."""
    scale: float
    """The BM25 score that counts as 1."""
    weights: dict[int, float]
    """The query's terms that were found, with their rarity included."""
    speaker: int
    """The number of the one speaker that the query names, or 0."""
    names_a_speaker: bool
    """It names one or more."""
    best: float
    """The best BM25 score."""
    unique_word: float
    """The BM25 score of a word that only one passage has."""
    full_match: float
    """That of a passage with all the query's words, those that nobody said included."""
    unknown: float
    """The share of the query's weight that is in words which no passage has."""
    in_previous: float
    """The best of `own_words` in the turn that the query follows."""

    @property
    def best_match(self) -> float:
        """The best BM25 score, in words that only one passage has."""
        return self.best / self.unique_word


def gather(corpus: CorpusSnapshot, query: Query, previous: range) -> Evidence:
    """Search a corpus that is not empty, leaving `related` and `second_hop` for `widen` to fill.

    `previous` has the positions of the turn that the query follows.
    """
    index, named = corpus.index, corpus.named_in(query.weights)
    asked = query.fragments | query.weights | {term: _SPEAKERS_NAME for one in named for term in one.terms}
    respelt = respellings(index, query)
    asked = {respelt.get(term, term): weight for term, weight in asked.items()}
    terms, given = np.fromiter(asked, np.int64), np.fromiter(asked.values(), float)
    found, is_word = index.matches(terms, given), np.array([term not in query.fragments for term in asked])
    pairs = zip(asked, found.weights.tolist(), strict=True)
    weights = {term: weight for term, weight in pairs if weight and term not in query.fragments}
    best, unique_word = float(found.scores.max()), max(index.rarity(1), _LEAST_RARITY)
    scale = max(best, unique_word, _ENOUGH_OF_THE_QUERY * sum(weights.values()))
    words = found.scores / scale

    own_words = words
    if query.borrowed and any(term not in query.borrowed and asked[term] == 1 for term in weights):
        is_own = np.array([term not in query.borrowed for term in asked])
        own_words = totals(found.documents, found.gains * is_own[found.terms], index.size)
        own_words /= max(own_words.max(), unique_word)

    messages, gains = corpus.passages["message"][found.documents], found.gains / scale
    since_said = np.full(len(messages), REACH + 1)
    np.subtract(messages[1:], messages[:-1], out=since_said[1:], where=found.terms[1:] == found.terms[:-1])
    freshness = np.minimum(since_said / (REACH + 1), 1)

    followed, like_previous = corpus.passages_of(previous), None
    if followed and english_length(query.text) <= _LONGEST_FOLLOW_UP:
        latest = np.array(followed[-_TERMS_READ:], np.intp)
        like_previous = _like(corpus, latest, np.ones(len(latest)), {})
        like_previous /= max(like_previous.max(), unique_word)
    # A word that is too common to be searched for has no weight, but is not unknown.
    is_found = found.counts > 0
    # English has no fragments, so the missing ones count only as far as the history has the others.
    has_fragments = is_found.sum(where=~is_word) / max(1, len(query.fragments))
    unknown = unique_word * np.where(is_word, given, has_fragments * given).sum(where=~is_found)
    full_match = max(found.weights.sum() + unknown, _ENOUGH_OF_THE_QUERY * unique_word)
    return Evidence(
        words=words,
        own_words=own_words,
        words_held=totals(found.documents, found.weights[found.terms], index.size),
        has_two_words=totals(found.documents, given[found.terms], index.size) >= 2,
        message_words=totals(messages, gains * (since_said > 0), corpus.size + REACH),
        fresh_words=totals(messages, gains * freshness, corpus.size + REACH),
        related=None,
        second_hop=None,
        like_previous=like_previous,
        similarities=None if query.vector is None else corpus.similarities(query.vector),
        asked=asked,
        spelt={respelt.get(term, term): text for term, text in query.spelt.items()},
        found=found,
        scale=scale,
        weights=weights,
        speaker=named[0].number if len(named) == 1 else 0,
        names_a_speaker=bool(named),
        best=best,
        unique_word=unique_word,
        full_match=full_match,
        unknown=unknown / full_match,
        in_previous=own_words[followed.start : followed.stop].max(initial=0),
    )


def widen(corpus: CorpusSnapshot, evidence: Evidence) -> Evidence:
    """Add the searches that go beyond the query's own words, which cost more than all the others."""
    index, asked, words = corpus.index, evidence.asked, evidence.words
    terms = np.array([term for term, weight in asked.items() if weight == 1], np.int64)
    rarest = terms[highest(1 / (1 + index.frequencies(terms)), _EXPANDED_WORDS)]
    related = index.matches(*related_terms(rarest.tolist()), _RELATED_USES)
    seeds = highest(words, _SEEDS)
    second_hop = _like(corpus, seeds, words[seeds] ** 2, asked)
    second_hop /= max(second_hop.max(), evidence.unique_word)
    second_hop[seeds] = 1
    return evidence._replace(related=related.scores / evidence.scale, second_hop=second_hop * words.max())


def _like(corpus: CorpusSnapshot, seeds: Positions, shares: Scores, skipped: dict[int, float]) -> Scores:
    """How well each other passage matches the most telling terms of the seeds, which count by their shares."""
    if not len(seeds):
        return np.zeros(corpus.index.size)
    index, most = corpus.index, TERM.itemsize * (_TERMS_READ // len(seeds))
    texts = [corpus.terms[seed][:most] for seed in seeds.tolist()]
    lengths = np.array([len(text) // TERM.itemsize for text in texts], np.intp)
    terms, places = np.unique(np.frombuffer(b"".join(texts), TERM).astype(np.int64), return_inverse=True)
    use = np.sqrt(np.bincount(places, (shares**2 / (lengths + 1)).repeat(lengths), len(terms)))
    counts = index.frequencies(terms)
    # A term that no other passage has leads nowhere.
    worth = use * np.log(index.size / counts) * (1 - 1 / counts) * (counts <= _COMMON)
    best = [place for place in highest(worth, _TERMS_USED).tolist() if int(terms[place]) not in skipped]
    scores = index.matches(terms[best], worth[best] / (worth.max(initial=0) or 1)).scores
    scores[seeds] = 0
    return scores
