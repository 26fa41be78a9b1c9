"""What ranking knows about a run of messages: their terms, and a few numbers for each."""

import math
from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from contextmode.recall.index import TERM, Index, Scores, with_capacity
from contextmode.recall.marks import ASKS, NAMES_SOMETHING, TELLS_A_TIME
from contextmode.text.terms import term_ids

Row = tuple[int, bool, str | None, bool, int, int, int, int]
"""A message's tokens, whether it starts a sitting, its speaker's name, whether it is the user's, how many facts
it states, whether one is a preference or constraint, its marks, and its date's ordinal or 0."""

_COLUMNS = 9
_ORDINARY_TOKENS = 80
_EXCERPT_TOKENS = 500
_TELLING_TERMS = 30


class Corpus:
    """Each column has a number for every message."""

    substance: Scores
    """How much it reads like news."""
    cost: Scores
    """How much its length counts against it."""
    salience: Scores
    """How much it deserves a place in a summary."""
    speaker: Scores
    from_user: Scores
    personal: Scores
    asks: Scores
    tells_a_time: Scores
    day: Scores

    def __init__(self) -> None:
        self.index = Index()
        self.terms: list[bytes] = []
        self.sitting_starts: list[int] = []
        self.names: dict[str, tuple[int, frozenset[int]]] = {}
        """Each named speaker's number, and the terms of the name."""
        self._columns = np.empty((_COLUMNS, 0))
        self.embedded = 0
        """How many messages have a vector."""
        self._vectors: NDArray[np.float32] | None = None
        self._name_columns()

    def __len__(self) -> int:
        return self.index.size

    def extend(self, terms: Sequence[bytes], rows: Iterable[Row]) -> None:
        start = len(self)
        values: list[float] = []
        for place, (packed, row) in enumerate(zip(terms, rows, strict=True), start):
            tokens, starts_sitting, name, from_user, stated, personal, marks, day = row
            if starts_sitting:
                self.sitting_starts.append(place)
            if name and name not in self.names:
                self.names[name] = (len(self.names) + 1, frozenset(term_ids(name)))
            size = len(packed) // TERM.itemsize
            substance = _FOR_MARKS[marks] + _FOR_TERMS[min(size, _TELLING_TERMS)] + (0.8 if stated else 0)
            if day:
                substance += 4.5 / (3 + place - self.sitting_starts[-1])
            values += (
                substance,
                _FOR_TOKENS[min(tokens, _EXCERPT_TOKENS)],
                from_user + min(stated, 2) / 2 + min(size, 20) / 20,
                self.names[name][0] if name else 0,
                from_user,
                personal and from_user,
                marks & ASKS,
                marks & TELLS_A_TIME != 0,
                day,
            )
        self.index.extend(terms)
        self.terms += terms
        self._columns = with_capacity(self._columns, len(self))
        self._columns[:, start : len(self)] = np.array(values, float).reshape(-1, _COLUMNS).T
        self._name_columns()

    def set_vector(self, place: int, vector: NDArray[np.float32]) -> None:
        known = np.empty((len(vector), 0), np.float32) if self._vectors is None else self._vectors
        self._vectors = with_capacity(known, len(self))
        self.embedded += not self._vectors[:, place].any()
        self._vectors[:, place] = vector

    def similarities(self, vector: NDArray[np.float32]) -> Scores | None:
        """Each message's cosine with a unit vector; zero for those not embedded yet."""
        if self._vectors is None or len(vector) != len(self._vectors):
            return None
        self._vectors = with_capacity(self._vectors, len(self))
        return (vector @ self._vectors[:, : len(self)]).astype(np.float64)

    def _name_columns(self) -> None:
        (
            self.substance,
            self.cost,
            self.salience,
            self.speaker,
            self.from_user,
            self.personal,
            self.asks,
            self.tells_a_time,
            self.day,
        ) = self._columns[:, : len(self)]


_FOR_MARKS = [
    0.7 * bool(marks & NAMES_SOMETHING) + 0.5 * bool(marks & TELLS_A_TIME) - 0.8 * bool(marks & ASKS)
    for marks in range(8)
]
_FOR_TERMS = [-3.0, *(0.4 * math.log((1 + size) / 15) for size in range(1, _TELLING_TERMS + 1))]
# Twice the tokens must be twice as likely to be needed, and a long message is less likely to be.
_FOR_TOKENS = [
    math.log((tokens + 3) / 40) + 1.8 * math.log(max(1, tokens / _ORDINARY_TOKENS))
    for tokens in range(_EXCERPT_TOKENS + 1)
]
