"""What a question is searching for."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from contextmode.text.terms import term_id, terms

_LONGEST_QUERY = 2000
_SINGLE_CHARACTER = 0.3
_MENTIONED = 0.7


@dataclass(slots=True)
class Query:
    text: str
    weights: dict[int, float]
    wants_advice: bool = False
    vector: NDArray[np.float32] | None = None


def searchable(question: str) -> str:
    """The ends of a long message, which is where it asks its question."""
    if len(question) <= _LONGEST_QUERY:
        return question
    return question[: _LONGEST_QUERY // 2] + " " + question[-_LONGEST_QUERY // 2 :]


def weigh_terms(question: str, mentions: Iterable[str] = ()) -> dict[int, float]:
    weights: dict[int, float] = {}
    for text, weight in (*((mention, _MENTIONED) for mention in mentions), (searchable(question), 1.0)):
        for term in terms(text):
            is_character = len(term) == 1 and not term.isascii()
            weights[term_id(term)] = weight * _SINGLE_CHARACTER if is_character else weight
    return weights
