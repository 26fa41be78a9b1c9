"""What a text is about, with no embedder: its gist is the sum of its words' vectors.

`related.py` goes from one word to its few nearest. A gist also adds up weak links, such as those between "What do
I do outdoors?" and a line with a tent, a lake and a trail. `training/word_vectors.py` makes the vectors, for
English and Chinese. Nothing from them is stored.
"""

import math
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from contextmode.recall.index import TERM, Positions, Scores, Terms, with_capacity

Vectors = NDArray[np.float32]

VECTORS_FILE = Path(__file__).with_name("word_vectors.npz")
SIZE = 128
"""The numbers in a vector."""

# A gist is kept as a byte for each number, scaled to the greatest length at which any direction fits.
_LENGTH = 127
# It is made from a passage's first so many terms, which are all that nineteen passages in twenty have.
_MOST_TERMS = 64


class Gists:
    """The gists of a corpus's passages. Each is made when it is first weighed, as most of a long history never is."""

    def __init__(self, terms: Sequence[bytes]) -> None:
        self._terms = terms
        self._gists = np.empty(0, [("numbers", np.int8, SIZE)])
        self._is_made = np.empty(0, bool)

    def of(self, passages: Positions) -> Vectors:
        """A row for each of these passages. All have one length, except those with no known word."""
        self._gists = with_capacity(self._gists, len(self._terms))
        self._is_made = with_capacity(self._is_made, len(self._terms))
        new = passages[~self._is_made[passages]]
        if len(new):
            self._gists["numbers"][new] = _gists([self._terms[passage] for passage in new.tolist()])
            self._is_made[new] = True
        return self._gists.take(passages)["numbers"].astype(np.float32)


def gist_of(query: Mapping[int, float]) -> Vectors:
    """The gist of weighted terms, which is all zeros if none has a vector."""
    weights = np.fromiter(query.values(), np.float32)
    gist: Vectors = weights @ _vectors()[1][_rows(np.fromiter(query, np.int64))]
    return gist


@cache
def rarities() -> dict[int, float]:
    """How rare each term that has a vector is in its language, up to 1. A rarer word has a longer vector."""
    terms, vectors = _vectors()
    lengths = np.sqrt(np.einsum("ij,ij->i", vectors, vectors, dtype=np.int32))
    return dict(zip(terms[1:].tolist(), (lengths[1:] / lengths.max()).tolist(), strict=True))


def cosines(gists: Vectors, other: Vectors) -> Scores:
    """The cosine of each of some passages' gists with another vector."""
    scores: Scores = (gists @ other).astype(float) / (_LENGTH * math.sqrt(other @ other) or 1)
    return scores


def standardised(near: Scores) -> Scores:
    """Cosines in standard deviations from their mean."""
    above_mean = near - near.mean()
    scores: Scores = above_mean / (math.sqrt(above_mean @ above_mean / len(above_mean)) or 1)
    return scores


def _gists(passages: list[bytes]) -> Vectors:
    """From each passage's packed terms to its gist."""
    # An array of byte strings cuts or pads each to one length, and the padding is a term with no vector.
    terms = np.array(passages, f"S{_MOST_TERMS * TERM.itemsize}").view(TERM).reshape(-1, _MOST_TERMS)
    rows = np.sort(_rows(terms.astype(np.int64)))
    rows[:, 1:] *= rows[:, 1:] != rows[:, :-1]  # A word counts once, however often it is repeated.
    vectors = _vectors()[1].take(rows[:, rows.any(axis=0)].T, axis=0)
    sums = vectors.sum(axis=0, dtype=np.int16).astype(np.float32)
    gists: Vectors = np.rint(_LENGTH * sums / np.linalg.norm(sums, axis=1, keepdims=True).clip(1))
    return gists


def _rows(terms: Terms) -> Positions:
    """Each term's row among the vectors, or 0 if it has none."""
    known = _vectors()[0]
    rows = known.searchsorted(terms, "right") - 1
    return np.where(known[rows] == terms, rows, 0)


@cache
def _vectors() -> tuple[Terms, NDArray[np.int8]]:
    """The terms in order, and the vector of each. The first is the term 0, whose vector is all zeros."""
    with np.load(VECTORS_FILE) as file:
        return np.pad(file["terms"].astype(np.int64), (1, 0)), np.pad(file["vectors"], ((1, 0), (0, 0)))
