"""What a question is searching for."""

import re
import tomllib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from datetime import date
from functools import cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from contextmode import text as text_package
from contextmode.recall.periods import Period, periods_in
from contextmode.text.terms import WORDS, term_id, term_ids, terms

_LONGEST_QUERY = 2000
_MINOR = 0.3
_MENTIONED = 0.7
_FIRST_PERSON = re.compile("|".join(WORDS[language]["first_person"] for language in WORDS))
_ASKS_WHEN = re.compile("|".join(WORDS[language]["asks_when"] for language in WORDS))


@dataclass(slots=True)
class Query:
    text: str
    weights: dict[int, float]
    """Its terms. With none, as for "thanks", nothing is recalled."""
    wants_advice: bool
    is_first_person: bool
    asks_when: bool
    periods: Sequence[Period]
    vector: NDArray[np.float32] | None = None


def make_query(
    question: str, asks_advice: Callable[[str], bool], today: date, mentions: Iterable[str] = ()
) -> Query:
    text = searchable(question)
    lowered = text.lower()
    weights = {
        term: _MENTIONED * weight for mention in mentions for term, weight in weigh_terms(mention).items()
    }
    return Query(
        text,
        weights | weigh_terms(text),
        asks_advice(text),
        _FIRST_PERSON.search(lowered) is not None,
        _ASKS_WHEN.search(lowered) is not None,
        periods_in(text, today),
    )


def searchable(question: str) -> str:
    """The ends of a long message, which is where it asks its question."""
    if len(question) <= _LONGEST_QUERY:
        return question
    return question[: _LONGEST_QUERY // 2] + " " + question[-_LONGEST_QUERY // 2 :]


def weigh_terms(question: str) -> dict[int, float]:
    """Framing words, and Chinese characters apart from their pairs, count for less."""
    framing = _framing()
    return {
        term_id(term): _MINOR if term in framing or (len(term) == 1 and not term.isascii()) else 1.0
        for term in terms(searchable(question))
    }


@cache
def related_terms() -> dict[int, tuple[int, ...]]:
    """For the term of a category such as "pet", the terms of its members."""
    path = Path(text_package.__file__).parent / "languages" / "topics.toml"
    related: dict[int, tuple[int, ...]] = {}
    for language, lines in tomllib.loads(path.read_text("utf-8")).items():
        ids = term_ids if language == "en" else lambda words: list(map(term_id, words.split()))
        for line in lines.strip().splitlines():
            categories, members = line.split(":")
            member_ids = ids(members)
            for category in ids(categories):
                related[category] = tuple(dict.fromkeys([*related.get(category, ()), *member_ids]))
    return related


@cache
def _framing() -> frozenset[str]:
    return frozenset(terms(WORDS["en"]["framing"]))
