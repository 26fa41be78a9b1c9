"""What ranking knows about a run of messages: their passages' terms and vectors, and a few facts about each."""

from bisect import bisect_left
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from contextmode.recall.gist import Gists
from contextmode.recall.index import Index, Positions, Scores, with_capacity
from contextmode.recall.passages import passage_fields
from contextmode.text.terms import term_ids

Vector = NDArray[np.float32]
Table = NDArray[np.void]

MESSAGE = np.dtype(
    [
        ("first_passage", np.intp),
        ("tokens", float),
        ("time", float),
        ("sitting_start", np.int32),  # The position of the first message of its sitting.
        ("speaker", np.int32),  # The number of a named speaker, from 1.
        ("from_user", bool),
        ("from_tool", bool),
        ("lasting", float),
        ("is_personal", bool),
    ],
    align=True,
)
PASSAGE = np.dtype(
    [
        ("message", np.intp),
        ("start", np.int32),
        ("end", np.int32),
        ("tokens", float),  # Its share of the message's tokens, by length.
        ("traits", np.int32),
        ("new_terms", np.int32),  # How many of its terms no earlier passage has.
    ],
    align=True,
)
# The mean vector is taken from about this many passages, spread evenly.
_SAMPLED_VECTORS = 256


class Indexed(NamedTuple):
    """A message as it is given to a corpus."""

    passages: bytes
    """As `pack_passages` made them."""
    tokens: int
    role: str
    name: str | None
    time: float
    """When it was said, in seconds since 1970, or NaN."""
    starts_sitting: bool
    lasting: float
    """From 0 to 1: how surely it states something that is meant to last."""
    is_personal: bool
    """It states a preference or a constraint."""


class Speaker(NamedTuple):
    number: int
    name: str
    terms: frozenset[int]
    """Those of the name."""
    first_message: int


class Similarities(NamedTuple):
    """Each passage's cosines, in standard deviations from their mean, since each model has a range of its own.

    A passage that is not embedded yet has 0.
    """

    to_query: Scores
    to_mean: Scores
    """With the mean of the passages."""


class Corpus:
    """It only grows. Messages and passages are each numbered from 0, and the index's documents are passages."""

    def __init__(self) -> None:
        self.size = 0
        """How many messages it has."""
        self.index = Index()
        self.terms: list[bytes] = []
        self.gists = Gists(self.terms)
        self.personal: list[int] = []
        """The first passage of each message that `is_personal`."""
        self.speakers: dict[str, Speaker] = {}
        self.messages: Table = np.empty(0, MESSAGE)
        self.passages: Table = np.empty(0, PASSAGE)
        self.vectors: Vector = np.empty((0, 0), np.float32)
        self.is_embedded = np.empty(0, bool)
        """For each passage, whether its row of `vectors` has been set."""

    def extend(self, new: Iterable[Indexed]) -> None:
        messages: list[tuple[Any, ...]] = []
        passages: list[tuple[Any, ...]] = []
        sitting_start = self.messages["sitting_start"][self.size - 1] if self.size else 0
        for position, message in enumerate(new, self.size):
            sitting_start = position if message.starts_sitting else sitting_start
            if message.name and message.name not in self.speakers:
                named = frozenset(term_ids(message.name))
                self.speakers[message.name] = Speaker(len(self.speakers) + 1, message.name, named, position)
            speaker = self.speakers[message.name].number if message.name else 0
            where = (len(self.terms), message.tokens, message.time, sitting_start, speaker)
            role = (message.role == "user", message.role == "tool")
            messages.append((*where, *role, message.lasting, message.is_personal))
            if message.is_personal:
                self.personal.append(len(self.terms))
            own = list(passage_fields(message.passages))
            size, length = message.tokens, own[-1][1] or 1
            for start, end, traits, terms in own:
                passages.append((position, start, end, size * (end - start) / length, traits, 0))
                self.terms.append(terms)
        self.messages = _appended(self.messages, self.size, messages)
        self.size += len(messages)
        first = self.index.size
        self.passages = _appended(self.passages, first, passages)
        self.passages["new_terms"][first : len(self.terms)] = self.index.extend(self.terms[first:])

    def first_passage(self, position: int) -> int:
        """The number of a message's first passage. For the position after the last, the number of passages."""
        return int(self.messages["first_passage"][position]) if position < self.size else self.index.size

    def set_vectors(self, position: int, vectors: Vector) -> None:
        """Give a message's passages their unit vectors, in order. Any that are left over go without."""
        first, stop = self.first_passage(position), self.first_passage(position + 1)
        if len(self.vectors) < stop:
            grown = np.zeros((len(self.passages), vectors.shape[1]), np.float32)
            grown[: len(self.vectors), : self.vectors.shape[1]] = self.vectors
            self.vectors, self.is_embedded = grown, with_capacity(self.is_embedded, len(grown))
        stop = min(stop, first + len(vectors))
        self.vectors[first:stop], self.is_embedded[first:stop] = vectors[: stop - first], True


class CorpusSnapshot:
    """A corpus's first messages. What was indexed after them, the question above all, changes no score."""

    def __init__(self, corpus: Corpus, size: int) -> None:
        self.size = size
        self.index = corpus.index.first(corpus.first_passage(size))
        self.terms, self.gists = corpus.terms, corpus.gists
        self.messages = corpus.messages[:size]
        self.passages = corpus.passages[: self.index.size]
        self._corpus = corpus

    def passages_of(self, messages: range) -> range:
        """The numbers of the passages of a run of messages."""
        first, stop = (
            self._corpus.first_passage(min(end, self.size)) for end in (messages.start, messages.stop)
        )
        return range(first, stop)

    def named_in(self, terms: Mapping[int, float]) -> list[Speaker]:
        """The speakers whose whole names are among the terms."""
        return [
            speaker
            for speaker in self._corpus.speakers.values()
            if speaker.terms and speaker.first_message < self.size and speaker.terms <= terms.keys()
        ]

    def latest_personal(self, most: int) -> Positions:
        """The first passages of the latest messages that state a preference or a constraint."""
        personal = self._corpus.personal
        stop = bisect_left(personal, self.index.size)
        return np.array(personal[max(0, stop - most) : stop], np.intp)

    def similarities(self, vector: Vector) -> Similarities | None:
        """How near the passages are to a unit vector. None if none is embedded."""
        vectors = self._corpus.vectors[: self.index.size]
        embedded = self._corpus.is_embedded[: len(vectors)].nonzero()[0]
        if len(vector) != vectors.shape[1] or not len(embedded):
            return None
        mean = vectors[embedded[:: 1 + len(embedded) // _SAMPLED_VECTORS]].mean(axis=0)
        return Similarities(*(self._standardised(vectors @ other, embedded) for other in (vector, mean)))

    def _standardised(self, cosines: Vector, embedded: Positions) -> Scores:
        scores, known = np.zeros(self.index.size), cosines[embedded]
        scores[embedded] = (known - known.mean()) / max(float(known.std()), 1e-3)
        return scores


def _appended(table: Table, size: int, rows: list[tuple[Any, ...]]) -> Table:
    table = with_capacity(table, size + len(rows))
    table[size : size + len(rows)] = np.array(rows, table.dtype)
    return table
