"""How much a term tells: its *surprise* is minus the logarithm of how often its language uses it.

A history cannot show that, since an everyday word such as "blue" may well be said only once in it. So it is read
from the word vectors where they have the word, and guessed from the word's shape where they do not.
"""

from collections.abc import Mapping
from itertools import islice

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


def surprise_of(term: int, text: str, *, may_be_english: bool) -> float:
    """The surprise of a term, given its number and its text."""
    if (rarity := rarities().get(term)) is not None:
        return _COMMONEST + rarity * (_RAREST - _COMMONEST)
    if not words(text):  # It is of an unspaced script, where one character is seldom a word.
        return UNSURE_PAIR if len(text) > 1 else 0
    if text.isdecimal():
        return _FOR_A_DIGIT * len(text.rstrip("0"))
    # All everyday English words have a vector, so one without is a name, an abbreviation or jargon.
    is_jargon = may_be_english and len(text) > 2
    return max(_RAREST * is_jargon, by_length(text))


def substance(spelt: Mapping[int, str], weights: Mapping[int, float], *, may_be_english: bool) -> float:
    """How much some weighted terms say, in rare words. Under 1, as for "try again", they name no subject."""
    total = 0.0
    for term, text in islice(spelt.items(), _TERMS_READ):
        surprise = min(max(surprise_of(term, text, may_be_english=may_be_english), _COMMONEST), _RAREST)
        total += weights[term] * (surprise - _COMMONEST) / (_RAREST - _COMMONEST)
    return total


def by_length(word: str) -> float:
    """The surprise of a word of which nothing else is known."""
    return _FOR_A_WORD + _FOR_A_LETTER * english_length(word)
