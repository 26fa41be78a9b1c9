"""An inverted index in two sorted arrays, and BM25 over it."""

import math
from collections.abc import Mapping, Sequence
from copy import copy
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Scores = NDArray[np.float64]
Positions = NDArray[np.intp]
Postings = NDArray[np.int64]
Terms = NDArray[np.int64]

TERM = np.dtype("<u4")
"""How a term's id is stored."""

# A posting says that a document holds a term so many times. It is one integer, so that sorting groups
# postings by term and then by document: 32 bits of term, 26 of document and 5 of count.
_TERM_SHIFT, _COUNT_BITS = 31, 5
_DOCUMENT_MASK, _MAX_COUNT = (1 << 26) - 1, (1 << _COUNT_BITS) - 1
# BM25's b: how much a document's length counts against its matches. BM25's k1 is 1.
_LENGTH_EFFECT = 0.5
# A document counts as at most this many times the usual length, so that one among short lines is not hidden.
_LONGEST = 2
# A term that more documents hold says little. Reading only its latest uses bounds the cost of a search.
_MOST_POSTINGS = 2000
# A term that weighs less than this, rarity included, is skipped unless it has only a few postings.
_LEAST_WEIGHT, _FEW_POSTINGS = 1.0, 200
# New postings go into a small array, which joins the large one when its length passes this many times the
# square root of the large one's. That keeps adding a message cheap in a long session.
_MERGE_RATIO, _LEAST_MERGE = 16, 1000
# Each array starts with a number that sorts before every posting, so that every posting has one before it.
_NO_POSTINGS = np.array([-1], np.int64)


def pack_terms(ids: Sequence[int]) -> bytes:
    """Term ids as they are stored."""
    return np.array(ids, TERM).tobytes()


def unpack_terms(terms: bytes) -> list[int]:
    """The ids that `pack_terms` stored."""
    ids: list[int] = np.frombuffer(terms, TERM).tolist()
    return ids


class Matches(NamedTuple):
    """The last three have an item for each pair of a term and a document that holds it, by term and document."""

    scores: Scores
    """Each document's BM25 score."""
    weights: Scores
    """Each term's weight times its rarity, or 0 if it was not found."""
    counts: Positions
    """How many documents hold each term."""
    terms: Positions
    """The term's place in the query."""
    documents: Positions
    gains: Scores
    """What the pair adds to the document's score."""


class Index:
    """Documents are numbered in the order they are added. Scores do not depend on how they were batched."""

    def __init__(self) -> None:
        self.size = 0
        self._settled = self._recent = _NO_POSTINGS
        self._lengths = np.empty(0)
        self._total_length = 0

    def extend(self, documents: Sequence[bytes]) -> Positions:
        """Add documents, each given as its packed terms. Returns how many terms each is the first to hold."""
        lengths = [len(terms) // TERM.itemsize for terms in documents]
        start, self.size = self.size, self.size + len(lengths)
        self._lengths = with_capacity(self._lengths, self.size)
        self._lengths[start : self.size] = lengths
        self._total_length += sum(lengths)
        terms = np.frombuffer(b"".join(documents), TERM).astype(np.int64)
        numbers = np.arange(start, self.size).repeat(lengths)
        keys, counts = np.unique(terms << _TERM_SHIFT | numbers << _COUNT_BITS, return_counts=True)
        self._recent = _merge(self._recent, keys | np.minimum(counts, _MAX_COUNT))
        before = np.maximum(*(part[part.searchsorted(keys) - 1] for part in (self._settled, self._recent)))
        if len(self._recent) > _MERGE_RATIO * math.sqrt(len(self._settled)) + _LEAST_MERGE:
            self._settled, self._recent = _merge(self._settled, self._recent[1:]), _NO_POSTINGS
        first_uses = keys[before >> _TERM_SHIFT != keys >> _TERM_SHIFT]
        return np.bincount(_documents(first_uses) - start, minlength=len(documents))

    def first(self, count: int) -> Index:
        """The index as it was when it had `count` documents, for reading only."""
        earlier = copy(self)
        earlier.size = count
        earlier._total_length -= int(self._lengths[count : self.size].sum())
        return earlier

    def search(self, query: Mapping[int, float]) -> tuple[Scores, dict[int, float]]:
        """From weighted terms to each document's BM25 score, and each term found with its weight times its rarity."""
        found = self.matches(np.fromiter(query, np.int64), np.fromiter(query.values(), float))
        weights = {term: weight for term, weight in zip(query, found.weights.tolist(), strict=True) if weight}
        return found.scores, weights

    def matches(self, terms: Terms, weights: Scores, most: int = _MOST_POSTINGS) -> Matches:
        """Where weighted terms occur, and what each occurrence is worth. Only the latest `most` of each are read."""
        (old_end, old), (new_end, new) = self._find(self._settled, terms), self._find(self._recent, terms)
        counts = old + new
        weights = weights * np.log((self.size + 1) / (counts + 0.5))
        weights *= (counts > 0) & ((weights >= _LEAST_WEIGHT) | (counts <= _FEW_POSTINGS))
        read = np.minimum(counts, most) * (weights > 0)
        places = np.arange(len(terms)).repeat(read)
        # Each posting's distance from the end of its term's, where the recent ones follow the settled ones.
        back = read.cumsum()[places] - np.arange(len(places))
        postings = np.where(
            back <= new[places],
            self._recent.take(new_end[places] - back, mode="clip"),
            self._settled.take((old_end + new)[places] - back, mode="clip"),
        )
        repeats, documents = postings & _MAX_COUNT, _documents(postings)
        length = self._lengths[documents] * (self.size / (self._total_length or 1))
        length_penalty = _LENGTH_EFFECT * np.minimum(length, _LONGEST)
        saturation = 2 * repeats / (length_penalty + repeats + (1 - _LENGTH_EFFECT))
        gains = saturation * weights[places]
        return Matches(totals(documents, gains, self.size), weights, counts, places, documents, gains)

    def frequencies(self, terms: Terms) -> Positions:
        """How many documents hold each term."""
        return self._find(self._settled, terms)[1] + self._find(self._recent, terms)[1]

    def rarity(self, frequency: int) -> float:
        """The inverse document frequency of a term that so many documents hold."""
        return math.log((self.size + 1) / (frequency + 0.5))

    def _find(self, postings: Postings, terms: Terms) -> tuple[Positions, Positions]:
        """Where each term's postings end in a sorted array, and how many they are."""
        starts = terms << _TERM_SHIFT
        ends = postings.searchsorted(starts + (self.size << _COUNT_BITS))
        return ends, ends - postings.searchsorted(starts)


def with_capacity(array: NDArray[Any], size: int) -> NDArray[Any]:
    """The array, or a copy with room to grow if its last axis is shorter than `size`."""
    if array.shape[-1] >= size:
        return array
    grown = np.zeros((*array.shape[:-1], size + size // 2 + 16), array.dtype)
    grown[..., : array.shape[-1]] = array
    return grown


def _documents(postings: Postings) -> Positions:
    return postings >> _COUNT_BITS & _DOCUMENT_MASK


def _merge(first: Postings, second: Postings) -> Postings:
    return np.sort(np.concatenate((first, second)), kind="stable")  # Linear on two sorted runs.


def totals(places: Positions, gains: Scores, size: int) -> Scores:
    """For each of `size` places, the sum of the gains that fall on it."""
    return np.bincount(places, gains, size).astype(float, copy=False)


def highest(scores: Scores, count: int) -> Positions:
    """The places of the highest scores above zero, best first. Later places win ties."""
    places = (scores > 0).nonzero()[0][::-1]
    if len(places) > count:
        places = places[scores[places] >= np.partition(scores[places], -count)[-count]]
    best: Positions = places[(-scores[places]).argsort(kind="stable")[:count]]
    return best
