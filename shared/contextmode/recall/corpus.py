"""What ranking knows about a run of messages: their terms, and a few numbers for each."""

import math
from bisect import bisect_left
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from contextmode.recall.index import TERM, Index, Scores, with_capacity
from contextmode.recall.marks import ASKS, NAMES_SOMETHING, TELLS_A_TIME
from contextmode.text.terms import term_ids

Row = tuple[int, bool, str | None, bool, int, int, int, int]
"""A message's tokens, whether it starts a sitting, its speaker's name, whether it is the user's, how many facts
it states, whether one is a preference or constraint, its marks, and its date's ordinal or 0."""

_COLUMNS = 9
_TERM_BYTES = TERM.itemsize
_ORDINARY_TOKENS = 80
_EXCERPT_TOKENS = 500
_TELLING_TERMS = 30
_CENTRING = 0.7


class Corpus:
    def __init__(self) -> None:
        self.index = Index()
        self.terms: list[bytes] = []
        self.sitting_starts: list[int] = []
        self.names: dict[str, tuple[int, frozenset[int], int]] = {}
        """Each named speaker's number, the terms of the name, and where they first spoke."""
        self.columns = np.empty((_COLUMNS, 0))
        self.vectors: NDArray[np.float32] | None = None
        self.is_embedded = np.empty(0, bool)

    def __len__(self) -> int:
        return self.index.size

    def extend(self, terms: Sequence[bytes], rows: Iterable[Row]) -> None:
        start = len(self)
        values: list[float] = []
        for position, (packed, row) in enumerate(zip(terms, rows, strict=True), start):
            tokens, starts_sitting, name, from_user, stated, personal, marks, day = row
            if starts_sitting:
                self.sitting_starts.append(position)
            if name and name not in self.names:
                self.names[name] = (len(self.names) + 1, frozenset(term_ids(name)), position)
            # All of a session passes through here when it loads, so the loop avoids calls.
            size = len(packed) // _TERM_BYTES
            for_terms, fullness = _FOR_TERMS[size if size < _TELLING_TERMS else _TELLING_TERMS]
            substance = _FOR_MARKS[marks] + for_terms + (0.8 if stated else 0)
            if day:
                substance += 4.5 / (3 + position - self.sitting_starts[-1])
            values += (
                substance,
                _FOR_TOKENS[tokens if tokens < _EXCERPT_TOKENS else _EXCERPT_TOKENS],
                from_user + (stated / 2 if stated < 2 else 1.0) + fullness,
                self.names[name][0] if name else 0,
                from_user,
                personal and from_user,
                marks & ASKS,
                marks & TELLS_A_TIME != 0,
                day,
            )
        self.index.extend(terms)
        self.terms += terms
        self.columns = with_capacity(self.columns, self.index.size)
        self.columns[:, start : self.index.size] = (
            np.fromiter(values, float, len(values)).reshape(-1, _COLUMNS).T
        )

    def set_vector(self, position: int, vector: NDArray[np.float32]) -> None:
        known = np.empty((len(vector), 0), np.float32) if self.vectors is None else self.vectors
        self.vectors = with_capacity(known, position + 1)
        self.is_embedded = with_capacity(self.is_embedded, position + 1)
        self.vectors[:, position], self.is_embedded[position] = vector, True


class CorpusSnapshot:
    """A corpus's first messages. What was indexed after them, the question above all, changes no score."""

    def __init__(self, corpus: Corpus, size: int) -> None:
        self.size = size
        self.index = corpus.index.first(size)
        self.terms = corpus.terms
        self._corpus = corpus
        (
            self.substance,  # How much each reads like news.
            self.cost,  # How much its length counts against it.
            self.salience,  # How much it deserves a place in a summary.
            self.speaker,
            self.from_user,
            self.personal,
            self.asks,
            self.tells_a_time,
            self.day,
        ) = corpus.columns[:, :size]

    def sitting_starts(self) -> list[int]:
        starts = self._corpus.sitting_starts
        return starts[: bisect_left(starts, self.size)]

    def named_in(self, terms: Mapping[int, float]) -> list[tuple[int, frozenset[int]]]:
        """The speakers whose whole names are among the terms: each one's number, and the terms of the name."""
        return [
            (number, name)
            for number, name, first in self._corpus.names.values()
            if name and first < self.size and name <= terms.keys()
        ]

    def similarities(self, vector: NDArray[np.float32]) -> Scores | None:
        """How much nearer than usual each message is to a unit vector; zero for those not embedded yet."""
        vectors, is_embedded = self._corpus.vectors, self._corpus.is_embedded[: self.size]
        if vectors is None or len(vector) != len(vectors) or not is_embedded.any():
            return None
        vectors = vectors[:, : self.size]
        # Without this, small talk that is near every question would always come first.
        vector = vector - _CENTRING * vectors.sum(axis=1) / is_embedded.sum(dtype=np.float32)
        cosines = vector @ vectors
        similarity = np.zeros(self.size)
        similarity[: len(cosines)] = (cosines - cosines[is_embedded].mean()) * is_embedded
        return similarity


_FOR_MARKS = [
    0.7 * bool(marks & NAMES_SOMETHING) + 0.5 * bool(marks & TELLS_A_TIME) - 0.8 * bool(marks & ASKS)
    for marks in range(8)
]
# What so many terms add to a message's substance, and to its salience.
_FOR_TERMS = [
    (0.4 * math.log((1 + size) / 15) if size else -3.0, min(size, 20) / 20)
    for size in range(_TELLING_TERMS + 1)
]
# Twice the tokens must be twice as likely to be needed, and a long message is less likely to be.
_FOR_TOKENS = [
    math.log((tokens + 3) / 40) + 1.8 * math.log(max(1, tokens / _ORDINARY_TOKENS))
    for tokens in range(_EXCERPT_TOKENS + 1)
]
