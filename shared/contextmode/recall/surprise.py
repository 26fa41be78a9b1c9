"""How much a term tells: its *surprise* is minus the logarithm of how often its language uses it.

A history cannot show that, since an everyday word such as "blue" may well be said only once in it. So it is read
from the word vectors where they have the word, and guessed from the word's shape where they do not.
"""

import math
from collections.abc import Mapping
from itertools import islice

import numpy as np

from contextmode.recall.gist import rarities
from contextmode.recall.passages import english_length
from contextmode.text.terms import words

UNSURE_PAIR = 7
"""The surprise of a pair of characters with no vector, which may well straddle two words."""

# The surprise of the commonest and of the rarest words that have a vector.
_COMMONEST, _RAREST = 6, 12
# Short words are common in every language. So are round numbers, whose last zeros do not count as digits.
_FOR_A_WORD, _FOR_A_LETTER, _FOR_A_DIGIT = 5, 0.8, 3
# So many terms show whether a message says anything.
_TERMS_READ = 100


def surprises(spelt: Mapping[int, str], *, may_be_english: bool) -> dict[int, float]:
    """The surprise of each term, given its text."""
    known = (_COMMONEST + rarities(np.fromiter(spelt, np.int64)) * (_RAREST - _COMMONEST)).tolist()
    return {
        term: _guessed(text, may_be_english) if math.isnan(surprise) else surprise
        for (term, text), surprise in zip(spelt.items(), known, strict=True)
    }


def substance(spelt: Mapping[int, str], weights: Mapping[int, float], *, may_be_english: bool) -> float:
    """How much some weighted terms say, in rare words. Under 1, as for "try again", they name no subject."""
    own = surprises(dict(islice(spelt.items(), _TERMS_READ)), may_be_english=may_be_english)
    shares = {term: (surprise - _COMMONEST) / (_RAREST - _COMMONEST) for term, surprise in own.items()}
    return sum(weights[term] * min(1, share) for term, share in shares.items() if share > 0)


def by_length(word: str) -> float:
    """The surprise of a word of which nothing else is known."""
    return _FOR_A_WORD + _FOR_A_LETTER * english_length(word)


def _guessed(text: str, may_be_english: bool) -> float:
    if not words(text):  # It is of an unspaced script, where one character is seldom a word.
        return UNSURE_PAIR if len(text) > 1 else 0
    if text.isdecimal():
        return _FOR_A_DIGIT * len(text.rstrip("0"))
    # All everyday English words have a vector, so one without is a name, an abbreviation or jargon.
    is_jargon = may_be_english and len(text) > 2
    return max(_RAREST * is_jargon, by_length(text))
