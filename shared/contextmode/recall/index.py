"""An inverted index in two sorted arrays, and BM25 over it."""

import math
from collections.abc import Mapping, Sequence
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

Scores = NDArray[np.float64]

TERM = np.dtype("<u4")

# A posting is one integer, so that sorting groups postings by term: 32 bits of term, 26 of document, 5 of count.
_TERM_SHIFT, _COUNT_BITS = 31, 5
_DOCUMENT_MASK, _MAX_COUNT = (1 << 26) - 1, (1 << _COUNT_BITS) - 1
_SATURATION, _LENGTH_EFFECT = 1.0, 0.5
_NO_POSTINGS = np.empty(0, np.int64)


def pack_terms(ids: Sequence[int]) -> bytes:
    """Term ids as they are stored."""
    return np.array(ids, TERM).tobytes()


def unpack_terms(terms: bytes) -> list[int]:
    ids: list[int] = np.frombuffer(terms, TERM).tolist()
    return ids


class Index:
    """Documents are numbered in the order they are added. Scores do not depend on how they were batched."""

    def __init__(self) -> None:
        self.size = 0
        self._settled = _NO_POSTINGS
        self._recent = _NO_POSTINGS
        self._lengths = np.empty(0)
        self._total_length = 0

    def extend(self, documents: Sequence[bytes]) -> None:
        lengths = [len(terms) // TERM.itemsize for terms in documents]
        end = self.size + len(lengths)
        self._lengths = with_capacity(self._lengths, end)
        self._lengths[self.size : end] = lengths
        self._total_length += sum(lengths)
        keys = np.frombuffer(b"".join(documents), TERM).astype(np.int64)
        keys <<= _TERM_SHIFT
        keys |= np.arange(self.size << _COUNT_BITS, end << _COUNT_BITS, 1 << _COUNT_BITS).repeat(lengths)
        self.size = end
        self._recent = _merge(self._recent, _count_repeats(keys))
        # Merging into the large array is rare, so adding a message stays cheap in a long session.
        if len(self._recent) ** 2 > 256 * len(self._settled) + 1_000_000:
            self._settled, self._recent = _merge(self._settled, self._recent), _NO_POSTINGS

    def search(self, query: Mapping[int, float]) -> tuple[Scores, dict[int, float]]:
        """Each document's score, and the weight that each term found had, rarity included."""
        bounds = np.array([(term + edge) << _TERM_SHIFT for term in query for edge in (0, 1)], np.int64)
        settled = self._settled.searchsorted(bounds).tolist()
        recent = self._recent.searchsorted(bounds).tolist()
        pieces, counts, weights = [], [], {}
        for place, (term, weight) in zip(range(0, len(bounds), 2), query.items(), strict=True):
            count = settled[place + 1] - settled[place] + recent[place + 1] - recent[place]
            if count:
                pieces.append(self._settled[settled[place] : settled[place + 1]])
                pieces.append(self._recent[recent[place] : recent[place + 1]])
                counts.append(count)
                weights[term] = weight * self.rarity(count)
        if not counts:
            return np.zeros(self.size), weights
        postings = np.concatenate(pieces)
        documents = (postings >> _COUNT_BITS) & _DOCUMENT_MASK
        repeats = postings & _MAX_COUNT
        damping = self._lengths[documents] * (_SATURATION * _LENGTH_EFFECT * self.size / self._total_length)
        damping += repeats + _SATURATION * (1 - _LENGTH_EFFECT)
        gains = np.array([(_SATURATION + 1) * weight for weight in weights.values()]).repeat(counts)
        scores: Scores = np.bincount(documents, gains * repeats / damping, self.size).astype(
            np.float64, copy=False
        )
        return scores, weights

    def frequencies(self, terms: Sequence[int]) -> list[int]:
        """How many documents hold each term."""
        bounds = np.array([(term + edge) << _TERM_SHIFT for term in terms for edge in (0, 1)], np.int64)
        places = (self._settled.searchsorted(bounds) + self._recent.searchsorted(bounds)).tolist()
        return [end - start for start, end in pairwise(places)][::2]

    def rarity(self, frequency: int) -> float:
        return math.log(1 + (self.size - frequency + 0.5) / (frequency + 0.5))


def with_capacity(array: NDArray[np.generic], size: int) -> NDArray:  # type: ignore[type-arg]
    """The array, or a copy with room to grow if its last axis is shorter than `size`."""
    if array.shape[-1] >= size:
        return array
    grown = np.zeros((*array.shape[:-1], size + size // 2 + 16), array.dtype)
    grown[..., : array.shape[-1]] = array
    return grown


def _count_repeats(keys: NDArray[np.int64]) -> NDArray[np.int64]:
    keys.sort()
    edges = np.ones(len(keys) + 1, bool)
    np.not_equal(keys[1:], keys[:-1], out=edges[1:-1])
    starts = edges.nonzero()[0]
    postings: NDArray[np.int64] = keys[starts[:-1]] | np.minimum(starts[1:] - starts[:-1], _MAX_COUNT)
    return postings


def _merge(first: NDArray[np.int64], second: NDArray[np.int64]) -> NDArray[np.int64]:
    merged = np.concatenate((first, second))
    merged.sort(kind="stable")  # Linear on two sorted runs.
    return merged
