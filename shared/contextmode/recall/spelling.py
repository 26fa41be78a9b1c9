"""Typing slips, in a question or in what it asks about. English has no fragments, so one would hide a match."""

from string import ascii_lowercase

import numpy as np

from contextmode.recall.gist import rarities
from contextmode.recall.index import Index
from contextmode.recall.query import Query
from contextmode.text.terms import ids_of

# The letters of a stem. A shorter one is a slip away from too many other words.
_SHORTEST, _LONGEST = 5, 20
# A message with more terms does not hang on one of them.
_MOST_TERMS = 12


def respellings(index: Index, query: Query) -> dict[int, int]:
    """For each of a query's terms that no passage has, the commonest term of the index that is one slip away.

    Two everyday words, such as "trial" and "trail", are never taken for each other.
    """
    stems = {
        term: stem
        for term, stem in query.spelt.items()
        if _SHORTEST <= len(stem) <= _LONGEST and stem.isascii() and stem.isalpha()
    }
    if not stems or len(query.spelt) > _MOST_TERMS:
        return {}
    terms, respelt = np.fromiter(stems, np.int64), {}
    for term in terms[index.frequencies(terms) == 0].tolist():
        near = np.array(ids_of(_slips(stems[term])))
        counts = dict(zip(near.tolist(), index.frequencies(near).tolist(), strict=True))
        found = [other for other, count in counts.items() if count and not {term, other} <= rarities().keys()]
        if found:
            respelt[term] = max(found, key=counts.__getitem__)
    return respelt


def _slips(word: str) -> list[str]:
    """The word with a letter dropped, added or changed, or with two swapped. The first letter is seldom wrong."""
    slips: list[str] = []
    for head, tail in ((word[:place], word[place:]) for place in range(1, len(word) + 1)):
        slips += head + tail[1:], head + tail[1:2] + tail[:1] + tail[2:]
        slips += [head + letter + rest for rest in (tail, tail[1:]) for letter in ascii_lowercase]
    return slips
