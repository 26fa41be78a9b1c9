"""An inverted index in two sorted arrays, and BM25 over it."""

import math
import struct
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Scores = NDArray[np.float64]
Positions = NDArray[np.intp]

TERM = np.dtype("<u4")

# A posting is one integer, so that sorting groups postings by term: 32 bits of term, 26 of document, 5 of count.
_TERM_SHIFT, _COUNT_BITS = 31, 5
_DOCUMENT_MASK, _MAX_COUNT = (1 << 26) - 1, (1 << _COUNT_BITS) - 1
_LENGTH_EFFECT = 0.5  # BM25's b. Its k1 is 1.
_MOST_POSTINGS = 2000
# A term that weighs this little is not worth reading more postings for.
_LEAST_WORTH, _FEW_POSTINGS = 1.0, 200
_NO_POSTINGS = np.empty(0, np.int64)
_NO_LENGTHS = np.empty(0)


def pack_terms(ids: Sequence[int]) -> bytes:
    """Term ids as they are stored."""
    return struct.pack(f"<{len(ids)}I", *ids)


def unpack_terms(terms: bytes) -> tuple[int, ...]:
    return struct.unpack(f"<{len(terms) // TERM.itemsize}I", terms)


class Matches(NamedTuple):
    """A query's postings, term by term and in order of document."""

    documents: Positions
    gains: Scores
    """What each adds to its document's score."""
    keys: NDArray[np.int64]
    """Within a term they differ as the documents do, and between terms by far more."""
    weights: dict[int, float]
    """The terms that were found, and their weights with rarity included."""


class Index:
    """Documents are numbered in the order they are added. Scores do not depend on how they were batched."""

    def __init__(self) -> None:
        self.size = 0
        self._settled = _NO_POSTINGS
        self._recent = _NO_POSTINGS
        self._lengths = _NO_LENGTHS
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

    def first(self, count: int) -> "Index":
        """The index as it was when it had so many documents, for reading only."""
        earlier = Index()
        earlier.size, earlier._settled, earlier._recent, earlier._lengths = (
            count,
            self._settled,
            self._recent,
            self._lengths,
        )
        earlier._total_length = self._total_length - int(sum(self._lengths[count : self.size].tolist()))
        return earlier

    def search(self, query: Mapping[int, float]) -> tuple[Scores, dict[int, float]]:
        """Each document's score, and the weight that each term found had, rarity included."""
        documents, gains, _, weights = self.matches(query)
        return self.totals(documents, gains), weights

    def matches(self, query: Mapping[int, float]) -> Matches:
        bounds = self._bounds(query)
        settled, recent = self._settled, self._recent
        old, new = iter(settled.searchsorted(bounds).tolist()), iter(recent.searchsorted(bounds).tolist())
        pieces, counts, weights, scale = [_NO_POSTINGS], [], {}, self.size + 1
        for (term, weight), old_start, old_end, new_start, new_end in zip(
            query.items(), old, old, new, new, strict=True
        ):
            if count := old_end - old_start + new_end - new_start:
                worth = weight * math.log(scale / (count + 0.5))
                if worth < _LEAST_WORTH and count > _FEW_POSTINGS:
                    continue
                weights[term] = worth
                # So common a word says little, and reading only its latest uses bounds a search's cost.
                if count > _MOST_POSTINGS:
                    new_start = max(new_start, new_end - _MOST_POSTINGS)
                    old_start, count = old_end - _MOST_POSTINGS + new_end - new_start, _MOST_POSTINGS
                if old_end > old_start:
                    pieces.append(settled[old_start:old_end])
                if new_end > new_start:
                    pieces.append(recent[new_start:new_end])
                counts.append(count)
        postings = np.concatenate(pieces)
        repeats = (postings & _MAX_COUNT).astype(float)
        postings >>= _COUNT_BITS
        documents = postings & _DOCUMENT_MASK
        damping = self._lengths[documents]
        damping *= _LENGTH_EFFECT * self.size / (self._total_length or 1)
        damping += repeats
        damping += 1 - _LENGTH_EFFECT
        repeats /= damping
        repeats *= (2 * np.fromiter(weights.values(), float, len(weights))).repeat(counts)
        return Matches(documents, repeats, postings, weights)

    def totals(self, documents: Positions, gains: Scores) -> Scores:
        """The sum of `gains` for each document."""
        return np.bincount(documents, gains, self.size).astype(float, copy=False)

    def frequencies(self, terms: Collection[int]) -> NDArray[np.int64]:
        """How many documents hold each term."""
        bounds = self._bounds(terms)
        positions = self._settled.searchsorted(bounds) + self._recent.searchsorted(bounds)
        counts: NDArray[np.int64] = positions[1::2] - positions[::2]
        return counts

    def rarity(self, frequency: int) -> float:
        return math.log((self.size + 1) / (frequency + 0.5))

    def _bounds(self, terms: Collection[int]) -> NDArray[np.int64]:
        """Where each term's postings begin and end, in turn."""
        bounds = (np.fromiter(terms, np.int64, len(terms)) << _TERM_SHIFT).repeat(2)
        bounds[1::2] += self.size << _COUNT_BITS
        return bounds


def with_capacity(array: NDArray[Any], size: int) -> NDArray[Any]:
    """The array, or a copy with room to grow if its last axis is shorter than `size`."""
    if array.shape[-1] >= size:
        return array
    grown = np.zeros((*array.shape[:-1], size + size // 2 + 16), array.dtype)
    grown[..., : array.shape[-1]] = array
    return grown


def _count_repeats(keys: NDArray[np.int64]) -> NDArray[np.int64]:
    keys.sort()
    edges = np.empty(len(keys) + 1, bool)
    edges[0] = edges[-1] = True
    np.not_equal(keys[1:], keys[:-1], out=edges[1:-1])
    starts = edges.nonzero()[0]
    postings: NDArray[np.int64] = keys[starts[:-1]] | np.minimum(starts[1:] - starts[:-1], _MAX_COUNT)
    return postings


def _merge(first: NDArray[np.int64], second: NDArray[np.int64]) -> NDArray[np.int64]:
    merged = np.concatenate((first, second))
    merged.sort(kind="stable")  # Linear on two sorted runs.
    return merged
