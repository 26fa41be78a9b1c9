"""The few passages that hold a rare word of the query, where that is more than chance.

The fitted models share out a question's need by what evidence usually looks like, and row 17 of a table looks like
none. Yet whoever asks about "Brightwater", which only that row names, means that row, however they word it.

A word's *surprise* is minus the logarithm of how often its language uses it. The history cannot show that: an
everyday word such as "blue" may well be said only once in it.
"""

import math
from collections.abc import Container
from typing import NamedTuple

import numpy as np

from contextmode.recall.corpus import CorpusSnapshot
from contextmode.recall.evidence import Evidence
from contextmode.recall.gist import rarities
from contextmode.recall.index import Positions, Scores, totals
from contextmode.recall.passages import english_length
from contextmode.recall.query import Query
from contextmode.text.terms import words

# A term that more passages hold points at none of them.
_MOST_HOLDERS = 5
# The surprise of the commonest and of the rarest words that have a vector, and the most that any match has.
_COMMONEST, _RAREST, _MOST_SURPRISE = 6, 12, 13
# Other words have this much for each letter, since short words are common in every language.
_FOR_A_LETTER = 2
# A fragment or a pair of characters has the first, and the pair has the second for each character that is rare too.
_PART_OF_A_WORD, _RARE_CHARACTER = 7, 2
# Words come in phrases and fragments overlap, so all but a passage's most surprising term count only this much.
_BESIDE_THE_BEST = 0.3
# Chance is that of a history of so many words, whatever this one has. A short chat keeps to its subject's words,
# and a word that is still rare in a long one is rare there, whatever it is elsewhere.
_USUAL_HISTORY = 20_000
# What a character or an unknown pair says, beside a rare word.
_OF_A_WORD = 0.25
# A query has about one word that it could hang on in so many English characters.
_CHARS_IN_A_WORD = 8


class LiteralMatches(NamedTuple):
    passages: Positions
    """Best first."""
    odds: Scores
    """That a query about the past hangs on the passage's word, against finding that word by chance."""
    terms: dict[int, float]
    """The query's rare terms, each with its surprise."""


def literal_matches(corpus: CorpusSnapshot, query: Query, evidence: Evidence) -> LiteralMatches:
    """Every passage that holds a term of the query which few others do."""
    found, rare = evidence.found, _rare_terms(query, evidence)
    surprises = np.array([rare.get(term, 0.0) for term in evidence.asked])
    # These have an item for each pair of a rare term and a passage that holds it.
    is_rare = surprises[found.terms] > 0
    terms, holders = found.terms[is_rare], found.documents[is_rare]
    passages, places = np.unique(holders, return_inverse=True)

    best = np.zeros(len(passages))
    np.maximum.at(best, places, surprises[terms])
    surprise = best + _BESIDE_THE_BEST * (totals(places, surprises[terms], len(passages)) - best)
    by_chance = _USUAL_HISTORY * np.exp(-np.minimum(surprise, _MOST_SURPRISE))
    if query.looks_back:  # It says that the chat has its subject, so even an everyday word may be that.
        by_chance = np.minimum(by_chance, 1)

    # A term's odds are shared among the messages that hold it. The rows of one table are all meant.
    uses = np.unique(terms * corpus.size + corpus.passages["message"][holders])
    rivals = np.full(len(passages), _MOST_HOLDERS)
    np.minimum.at(rivals, places, np.bincount(uses // corpus.size)[terms])
    odds = 1 / (max(1, english_length(query.text) / _CHARS_IN_A_WORD) * rivals * by_chance)
    order = np.lexsort((-evidence.words[passages], -odds))
    return LiteralMatches(passages[order], odds[order], rare)


def substance(query: Query) -> float:
    """How much a query's own words say, in rare words."""
    known = rarities(np.fromiter(query.spelt, np.int64)).tolist()
    return sum(
        query.weights[term] * (rarity if not math.isnan(rarity) else 1 if words(spelt) else _OF_A_WORD)
        for (term, spelt), rarity in zip(query.spelt.items(), known, strict=True)
    )


def _rare_terms(query: Query, evidence: Evidence) -> dict[int, float]:
    counts = zip(evidence.asked, evidence.found.counts.tolist(), strict=True)
    terms = [term for term, count in counts if 0 < count <= _MOST_HOLDERS and term not in query.borrowed]
    spelt, known = set(map(query.spelt.get, terms)), rarities(np.array(terms, np.int64)).tolist()
    return {term: _surprise(query, term, rarity, spelt) for term, rarity in zip(terms, known, strict=True)}


def _surprise(query: Query, term: int, rarity: float, rare_terms: Container[str | None]) -> float:
    if not math.isnan(rarity):
        return _COMMONEST + rarity * (_RAREST - _COMMONEST)
    if term in query.fragments:
        return _PART_OF_A_WORD
    if (spelt := query.spelt.get(term)) is None:  # It is another spelling of a long word.
        return _RAREST
    if words(spelt):
        return _FOR_A_LETTER * english_length(spelt)
    # A character is seldom a word, and half of all pairs straddle two words.
    return _PART_OF_A_WORD + _RARE_CHARACTER * sum(map(rare_terms.__contains__, spelt)) if spelt[1:] else 0
