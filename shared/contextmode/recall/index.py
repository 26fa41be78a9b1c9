"""An inverted index in two sorted arrays, and BM25 over it."""

import math
from collections.abc import Collection, Mapping, Sequence
from copy import copy
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Scores = NDArray[np.float64]
Positions = NDArray[np.intp]
Postings = NDArray[np.int64]

TERM = np.dtype("<u4")
"""How a term's id is stored."""

# A posting says that a document holds a term so many times. It is one integer, so that sorting groups
# postings by term and then by document: 32 bits of term, 26 of document and 5 of count.
_TERM_SHIFT, _COUNT_BITS = 31, 5
_DOCUMENT_MASK, _MAX_COUNT = (1 << 26) - 1, (1 << _COUNT_BITS) - 1
# BM25's b: how much a document's length counts against its matches. BM25's k1 is 1.
_LENGTH_EFFECT = 0.5
# A term that more documents hold says little. Reading only its latest uses bounds the cost of a search.
_MOST_POSTINGS = 2000
# A term that weighs less than this, rarity included, is skipped unless it has only a few postings.
_LEAST_WEIGHT, _FEW_POSTINGS = 1.0, 200
# New postings go into a small array, which joins the large one when its length passes this many times the
# square root of the large one's. That keeps adding a message cheap in a long session.
_MERGE_RATIO, _LEAST_MERGE = 16, 1000
_NO_POSTINGS = np.empty(0, np.int64)


def pack_terms(ids: Sequence[int]) -> bytes:
    """Term ids as they are stored."""
    return np.array(ids, TERM).tobytes()


def unpack_terms(terms: bytes) -> list[int]:
    """The ids that `pack_terms` stored."""
    ids: list[int] = np.frombuffer(terms, TERM).tolist()
    return ids


class Matches(NamedTuple):
    """One item for each pair of a query's term and a document that holds it, by term and then by document."""

    documents: Positions
    gains: Scores
    """What each pair adds to its document's BM25 score."""
    keys: Postings
    """Within a term they differ as the documents do, and between terms by far more."""
    weights: dict[int, float]
    """The terms that were found, each with its weight in the query times its rarity."""


class Index:
    """Documents are numbered in the order they are added. Scores do not depend on how they were batched."""

    def __init__(self) -> None:
        self.size = 0
        self._settled = self._recent = _NO_POSTINGS
        self._lengths = np.empty(0)
        self._total_length = 0

    def extend(self, documents: Sequence[bytes]) -> None:
        """Add documents, each given as its packed terms."""
        lengths = [len(terms) // TERM.itemsize for terms in documents]
        start, self.size = self.size, self.size + len(lengths)
        self._lengths = with_capacity(self._lengths, self.size)
        self._lengths[start : self.size] = lengths
        self._total_length += sum(lengths)
        terms = np.frombuffer(b"".join(documents), TERM).astype(np.int64)
        numbers = np.arange(start, self.size).repeat(lengths)
        keys, counts = np.unique(terms << _TERM_SHIFT | numbers << _COUNT_BITS, return_counts=True)
        self._recent = _merge(self._recent, keys | np.minimum(counts, _MAX_COUNT))
        if len(self._recent) > _MERGE_RATIO * math.sqrt(len(self._settled)) + _LEAST_MERGE:
            self._settled, self._recent = _merge(self._settled, self._recent), _NO_POSTINGS

    def first(self, count: int) -> "Index":
        """The index as it was when it had `count` documents, for reading only."""
        earlier = copy(self)
        earlier.size = count
        earlier._total_length -= int(self._lengths[count : self.size].sum())
        return earlier

    def search(self, query: Mapping[int, float]) -> tuple[Scores, dict[int, float]]:
        """From weighted terms to each document's BM25 score, and the `weights` of `Matches`."""
        found = self.matches(query)
        return self.totals(found.documents, found.gains), found.weights

    def matches(self, query: Mapping[int, float]) -> Matches:
        """Where weighted terms occur, and what each occurrence is worth."""
        pieces, counts, weights = [_NO_POSTINGS], [], {}
        in_settled, in_recent = self._ranges(self._settled, query), self._ranges(self._recent, query)
        for term, (old_start, old_end), (new_start, new_end) in zip(
            query, in_settled.tolist(), in_recent.tolist(), strict=True
        ):
            count = old_end - old_start + new_end - new_start
            weight = query[term] * self.rarity(count)
            if not count or (weight < _LEAST_WEIGHT and count > _FEW_POSTINGS):
                continue
            new = self._recent[max(new_start, new_end - _MOST_POSTINGS) : new_end]
            pieces += self._settled[max(old_start, old_end - _MOST_POSTINGS + len(new)) : old_end], new
            counts.append(min(count, _MOST_POSTINGS))
            weights[term] = weight
        postings = np.concatenate(pieces)
        repeats, keys = postings & _MAX_COUNT, postings >> _COUNT_BITS
        documents = keys & _DOCUMENT_MASK
        length_penalty = self._lengths[documents] * (_LENGTH_EFFECT * self.size / (self._total_length or 1))
        saturation = 2 * repeats / (length_penalty + repeats + (1 - _LENGTH_EFFECT))
        return Matches(documents, saturation * np.repeat(list(weights.values()), counts), keys, weights)

    def totals(self, documents: Positions, gains: Scores) -> Scores:
        """The sum of `gains` for each document."""
        return np.bincount(documents, gains, self.size).astype(float, copy=False)

    def frequencies(self, terms: Collection[int]) -> NDArray[np.intp]:
        """How many documents hold each term."""
        ranges = self._ranges(self._settled, terms) + self._ranges(self._recent, terms)
        counts: NDArray[np.intp] = ranges[:, 1] - ranges[:, 0]
        return counts

    def rarity(self, frequency: int) -> float:
        """The inverse document frequency of a term that so many documents hold."""
        return math.log((self.size + 1) / (frequency + 0.5))

    def _ranges(self, postings: Postings, terms: Collection[int]) -> Positions:
        """A row for each term: where its postings start and end in a sorted array."""
        starts = np.fromiter(terms, np.int64, len(terms)) << _TERM_SHIFT
        ranges: Positions = postings.searchsorted(np.add.outer(starts, [0, self.size << _COUNT_BITS]))
        return ranges


def with_capacity(array: NDArray[Any], size: int) -> NDArray[Any]:
    """The array, or a copy with room to grow if its last axis is shorter than `size`."""
    if array.shape[-1] >= size:
        return array
    grown = np.zeros((*array.shape[:-1], size + size // 2 + 16), array.dtype)
    grown[..., : array.shape[-1]] = array
    return grown


def _merge(first: Postings, second: Postings) -> Postings:
    return np.sort(np.concatenate((first, second)), kind="stable")  # Linear on two sorted runs.
