"""What a search returns: passages that may be needed, as a table to sift and as objects to quote."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from contextmode.recall.corpus import Table
from contextmode.recall.index import Scores

HIT = 0.6
"""A passage with this much of a full match is a hit."""
EVEN_NEED = 0.5
"""Above this need, a message is more likely a question of its own than a follow-up."""


class Match(NamedTuple):
    position: int
    """Its message's."""
    start: int
    end: int
    """Its span in the message's `searchable_text`."""
    tokens: int
    """An estimate."""
    probability: float = 1.0
    strength: float = 1.0
    """Its share of a full match, by the query's words or by its meaning."""
    is_tied: bool = True
    """Something ties it to this query. Otherwise it only looks like a passage that is often needed."""

    @property
    def is_hit(self) -> bool:
        return self.strength >= HIT


_MATCH = np.dtype(list(Match.__annotations__.items()), align=True)


class Ranking(NamedTuple):
    found: Table = np.empty(0, _MATCH)
    """A row with the fields of `Match` for each passage, in order of probability per token."""
    need: float = 0.0
    """The probability that the query asks about the past, and does not just go on from the latest turn."""
    weights: Mapping[int, float] = frozendict()
    """The query's terms that were found, by importance."""
    names_a_speaker: bool = False
    has_subject: bool = False
    """The history speaks of what the query is about."""
    pointed_at: Table = np.empty(0, _MATCH)
    """Rows for the few passages that hold a rare word of the query, best first, and for the nearest in meaning.

    They need not be among those `found`.
    """

    @property
    def matches(self) -> list[Match]:
        return as_matches(self.found)

    def in_message(self, position: int) -> Table:
        """The rows of one message's passages."""
        return self.found.compress(self.found["position"] == position)


def as_matches(found: Table) -> list[Match]:
    return list(map(Match._make, found.tolist()))


def match_table(
    passages: Table,
    probabilities: Scores,
    strength: Scores | float = 1.0,
    is_tied: NDArray[np.bool_] | bool = True,
) -> Table:
    """Make the rows of a ranking from those of a corpus's passages."""
    found = np.empty(len(passages), _MATCH)
    found["position"], found["start"], found["end"] = passages["message"], passages["start"], passages["end"]
    found["tokens"], found["probability"] = np.ceil(passages["tokens"]), probabilities
    found["strength"], found["is_tied"] = strength, is_tied
    return found
