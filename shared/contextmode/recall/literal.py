"""The few passages that hold a rare word of the query, and the odds that this is more than chance.

The fitted models share out a question's need by what evidence usually looks like, and row 17 of a table looks like
none. Yet whoever asks about "Brightwater", which only that row names, means that row, however they word it.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

from contextmode.recall.corpus import CorpusSnapshot
from contextmode.recall.evidence import Evidence
from contextmode.recall.index import Positions
from contextmode.recall.passages import english_length
from contextmode.recall.query import Query
from contextmode.recall.surprise import UNSURE_PAIR, by_length, surprise_of
from contextmode.text.terms import fragment_ids, has_unspaced_script, term_ids, words

# A word that more passages hold points at none of them.
_MOST_HOLDERS = 5
# A passage holds another form of a word if it has this share of its fragments, and at least so many.
_OF_THE_FRAGMENTS, _LEAST_FRAGMENTS = 0.4, 2
# A pair of characters is likelier to be a word of its own, by this much, for each of them that is rare too.
_RARE_CHARACTER = 2
# Words come in phrases, so all but a passage's most surprising count only this much, and the sum has a limit.
_BESIDE_THE_BEST, _MOST_SURPRISE = 0.3, 13
# Chance is that of a history of so many words, whatever this one has. A short chat keeps to its subject's words,
# and a word that is still rare in a long one is rare there, whatever it is elsewhere.
_USUAL_HISTORY = 20_000
# The more a query says, in rare words, the less it hangs on any one. It counts as saying at least the first, and at
# most one for so many English characters, since the guesses for other languages are on the high side.
_LEAST_SUBSTANCE, _CHARS_FOR_A_RARE_WORD = 0.5, 16
# A query of more English characters hangs on none.
_LONGEST_QUERY = 400


class LiteralMatches(NamedTuple):
    odds: dict[int, float]
    """By passage, best first: that a query about the past hangs on its word, against finding that by chance."""
    terms: dict[int, float]
    """The terms of the query's rare words, each with its part in the word's surprise."""


class _RareWord(NamedTuple):
    terms: Sequence[int]
    surprise: float
    holders: list[int]
    """The numbers of the passages."""


def literal_matches(corpus: CorpusSnapshot, query: Query, evidence: Evidence) -> LiteralMatches:
    """Every passage that holds a word of the query which few others do."""
    if (length := english_length(query.text)) > _LONGEST_QUERY:
        return LiteralMatches({}, {})
    ends = evidence.found.terms.searchsorted(range(len(evidence.asked) + 1)).tolist()
    holders = {
        term: evidence.found.documents[slice(*run)]
        for term, run in zip(evidence.asked, pairwise(ends), strict=True)
    }
    rare = [*_whole_words(query, evidence, holders), *_other_forms(query, evidence, holders)]
    held: defaultdict[int, list[tuple[float, int]]] = defaultdict(list)
    for word in rare:
        # The odds are shared among messages and not passages, since the rows of one table are all meant.
        messages = len(set(corpus.passages["message"][word.holders].tolist()))
        for passage in word.holders:
            held[passage].append((word.surprise, messages))

    odds: dict[int, float] = {}
    substance = max(_LEAST_SUBSTANCE, min(query.substance, length / _CHARS_FOR_A_RARE_WORD))
    for passage, own in held.items():
        best, messages = max(own)
        surprise = best + _BESIDE_THE_BEST * (sum(each for each, _ in own) - best)
        by_chance = _USUAL_HISTORY * math.exp(-min(surprise, _MOST_SURPRISE))
        if query.looks_back:  # It says that the chat has its subject, so even an everyday word may be that.
            by_chance = min(by_chance, 1)
        odds[passage] = 1 / (substance * messages * by_chance)
    order = sorted(odds, key=lambda passage: (odds[passage], evidence.words[passage]), reverse=True)
    terms = {term: word.surprise / len(word.terms) for word in rare for term in word.terms}
    return LiteralMatches({passage: odds[passage] for passage in order}, terms)


def _whole_words(query: Query, evidence: Evidence, holders: Mapping[int, Positions]) -> Iterator[_RareWord]:
    spelt = {term: text for term, text in evidence.spelt.items() if 0 < len(holders[term]) <= _MOST_HOLDERS}
    for term, text in spelt.items():
        surprise = surprise_of(term, text, may_be_english=query.may_be_english)
        if surprise == UNSURE_PAIR and has_unspaced_script(text):
            surprise += _RARE_CHARACTER * len(set(text).intersection(spelt.values()))
        if surprise:
            yield _RareWord([term], surprise, holders[term].tolist())


def _other_forms(query: Query, evidence: Evidence, holders: Mapping[int, Positions]) -> Iterator[_RareWord]:
    """The words that were not found as they are spelt, but in their fragments."""
    for word in dict.fromkeys(words(query.text) if query.fragments else ()):
        if not evidence.weights.keys().isdisjoint(term_ids(word)):
            continue
        fragments = [term for term in fragment_ids(word, if_unsure=True) if term in query.fragments]
        shared = Counter(passage for term in set(fragments) for passage in holders[term].tolist())
        most = max(shared.values(), default=0)
        nearest = [passage for passage, count in shared.items() if count == most]
        if (
            most >= max(_LEAST_FRAGMENTS, _OF_THE_FRAGMENTS * len(fragments))
            and len(nearest) <= _MOST_HOLDERS
        ):
            # So many fragments in a row have about two letters more.
            yield _RareWord(fragments, by_length(word[: most + 2]), nearest)
