"""Typing slips and endings that the stemmer leaves, in a question or in what it asks about.

English has no fragments, so either would hide a match. Elsewhere, a slip spoils most of a short word's fragments.
"""

import unicodedata
from functools import cache
from string import ascii_lowercase

import numpy as np

from contextmode.recall.gist import rarities
from contextmode.recall.index import Index
from contextmode.recall.query import Query
from contextmode.text.terms import WORDS, ids_of, words

# The letters of a stem. A shorter one is a slip away from too many other words.
_SHORTEST, _LONGEST = 5, 20
# Other alphabets have no list of everyday words to keep apart, and some leave out vowels, so their stems need more.
_SHORTEST_ELSEWHERE = 6
# The letters before an ending. With fewer, many words only begin alike, as "parch" and "parchment" do.
_SHORTEST_ROOT = 6
# A message with more terms does not hang on one of them.
_MOST_TERMS = 12
# Unicode keeps an alphabet together, so its usual letters are no further than this from any one of them.
_ALPHABET_REACH = 64

_ENDINGS = ("", *WORDS["en"]["endings"].split())


def respellings(index: Index, query: Query) -> dict[int, int]:
    """For each of a query's terms that no passage has, the index's commonest with a slip or another ending.

    Two everyday words, such as "trial" and "trail", are never taken for each other.
    """
    stems = {term: stem for term, stem in query.spelt.items() if _is_long_word(stem)}
    if not stems or len(query.spelt) > _MOST_TERMS:
        return {}
    terms, respelt = np.fromiter(stems, np.int64), {}
    for term in terms[index.frequencies(terms) == 0].tolist():
        near = np.array(ids_of(_slips(stems[term]) + _other_endings(stems[term])))
        counts = dict(zip(near.tolist(), index.frequencies(near).tolist(), strict=True))
        found = [other for other, count in counts.items() if count and not {term, other} <= rarities().keys()]
        if found:
            respelt[term] = max(found, key=counts.__getitem__)
    return respelt


def _is_long_word(stem: str) -> bool:
    """Numbers and codes are meant exactly, and a term of an unspaced script is not a word."""
    shortest = _SHORTEST if stem.isascii() else _SHORTEST_ELSEWHERE
    return shortest <= len(stem) <= _LONGEST and not any(map(str.isdigit, stem)) and bool(words(stem))


def _slips(word: str) -> list[str]:
    """The word with a letter dropped, added or changed, or with two swapped. The first letter is seldom wrong."""
    slips: list[str] = []
    letters = ascii_lowercase if word[0].isascii() else _alphabet(word[0])
    for head, tail in ((word[:place], word[place:]) for place in range(1, len(word) + 1)):
        slips += head + tail[1:], head + tail[1:2] + tail[:1] + tail[2:]
        slips += [head + letter + rest for rest in (tail, tail[1:]) for letter in letters]
    return slips


@cache
def _alphabet(letter: str) -> str:
    """The small letters and the vowel signs that Unicode has around a letter."""
    nearby = map(chr, range(ord(letter) - _ALPHABET_REACH, ord(letter) + _ALPHABET_REACH))
    return "".join(other for other in nearby if unicodedata.category(other) in ("Ll", "Lo", "Mc", "Mn"))


def _other_endings(stem: str) -> list[str]:
    """The stem with one of the English endings dropped, added or put in place of another."""
    roots = [stem.removesuffix(ending) for ending in _ENDINGS if stem.endswith(ending)]
    return [root + ending for root in roots if len(root) >= _SHORTEST_ROOT for ending in _ENDINGS]
