"""Words that are near in meaning, so that "which pets?" can find "my puppy" with no embedder.

`training/related_words.py` makes the table. Only questions are expanded, so nothing from it is stored.
"""

from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from contextmode.recall.index import Scores, Terms

TABLE = Path(__file__).with_name("related_words.npz")


class _Table(NamedTuple):
    rows: dict[int, int]
    terms: Terms
    neighbours: NDArray[np.uint16]
    """For each row, the rows of the words nearest to it."""
    percent: NDArray[np.uint8]
    """How near each of them is."""


def related_terms(terms: Iterable[int]) -> tuple[Terms, Scores]:
    """The terms that are near in meaning to some terms, and how near each is, from 0 to 1."""
    words = table()
    own = [words.rows[term] for term in terms if term in words.rows]
    nearness = np.zeros(len(words.terms), np.uint8)
    np.maximum.at(nearness, words.neighbours[own].ravel(), words.percent[own].ravel())
    nearness[own] = 0
    rows = (nearness > 0).nonzero()[0]
    return words.terms[rows], nearness[rows] / 100


@cache
def table() -> _Table:
    """Read on first use."""
    with np.load(TABLE) as file:
        terms = file["terms"].astype(np.int64)
        rows = {term: row for row, term in enumerate(terms.tolist())}
        return _Table(rows, terms, file["neighbours"], file["percent"])
