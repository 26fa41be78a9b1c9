"""What ranking knows about a run of messages: their terms, and a few numbers for each."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from contextmode.recall.index import Index, Scores, with_capacity


class Traits(NamedTuple):
    tokens: float
    """What recalling it costs."""
    sitting: float
    """Shared by messages of one session with no long pause between them."""
    speaker: float
    from_user: float
    personal: float
    """Whether the user states a preference or constraint in it."""
    salience: float
    """How much it deserves a place in a summary."""
    day: float
    """The ordinal of the date it was said, or NaN."""


class Corpus:
    def __init__(self) -> None:
        self.index = Index()
        self.terms: list[bytes] = []
        self.speakers: dict[str, int] = {}
        self._traits = np.empty((len(Traits._fields), 0))
        self._vectors: NDArray[np.float32] | None = None

    def __len__(self) -> int:
        return self.index.size

    def extend(self, terms: Sequence[bytes], traits: Sequence[tuple[float, ...]]) -> None:
        start = len(self)
        self.index.extend(terms)
        self.terms += terms
        self._traits = with_capacity(self._traits, len(self))
        self._traits[:, start : len(self)] = np.array(traits).T

    def column(self, trait: str) -> Scores:
        return self._traits[Traits._fields.index(trait), : len(self)]

    def set_vector(self, place: int, vector: NDArray[np.float32]) -> None:
        known = np.empty((len(vector), 0), np.float32) if self._vectors is None else self._vectors
        self._vectors = with_capacity(known, len(self))
        self._vectors[:, place] = vector

    def similarities(self, vector: NDArray[np.float32]) -> Scores | None:
        """Each message's cosine with a unit vector; zero for those not embedded yet."""
        if self._vectors is None or len(vector) != len(self._vectors):
            return None
        self._vectors = with_capacity(self._vectors, len(self))
        return (vector @ self._vectors[:, : len(self)]).astype(np.float64)
