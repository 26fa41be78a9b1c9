"""What a question is searching for."""

import re
import tomllib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import date
from functools import cache
from itertools import filterfalse
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from contextmode import text as text_package
from contextmode.recall.periods import Period, periods_in
from contextmode.text.terms import WORDS, ascii_words, ids_of, term_ids, terms

_LONGEST_QUERY = 2000
_EXPANDED_TERMS = 40
_SHORTEST_ROOT = 4
_ENDINGS = WORDS["en"]["endings"].split()
_ENDING = re.compile(rf"(?<=.{{{_SHORTEST_ROOT}}})(?:{'|'.join(_ENDINGS)})\Z")
_MINOR = 0.3
_MENTIONED = 0.7
_FIRST_PERSON = re.compile("|".join(WORDS[language]["first_person"] for language in WORDS))
_REQUEST = frozenset(WORDS["en"]["request"].encode().split())
_OPENERS = frozenset(WORDS["en"]["request_openers"].split())
_OPENING_WORD = re.compile(r"[.!:,\n] ?(?:(?:now|and|then|also|so|just) )?([a-z]+)")
_CHINESE_REQUEST = re.compile(WORDS["zh"]["request"])
_ASKS_WHEN = re.compile("|".join(WORDS[language]["asks_when"] for language in WORDS))


@dataclass(slots=True)
class Query:
    text: str
    weights: dict[int, float]
    """Its terms. With none, as for "thanks", nothing is recalled."""
    only_tells: bool
    """It is a statement, which needs little from the past."""
    wants_advice: bool
    is_first_person: bool
    asks_when: bool
    periods: Sequence[Period]
    vector: NDArray[np.float32] | None = None


def make_query(
    question: str,
    asks_advice: Callable[[str], bool],
    today: date,
    mentions: Callable[[], Sequence[str]] = list,
) -> Query:
    """`mentions` gives what an "it" in the question may mean."""
    text = searchable(question)
    lowered, weights, wants_advice = text.lower(), weigh_terms(text), asks_advice(text)
    if not wants_advice and _only_tells(lowered):
        return Query(text, weights, True, False, False, False, ())
    if mentioned := mentions():
        weights = {
            term: _MENTIONED * weight for term, weight in weigh_terms(" ".join(mentioned)).items()
        } | weights
    is_first_person, asks_when = bool(_FIRST_PERSON.search(lowered)), bool(_ASKS_WHEN.search(lowered))
    return Query(text, weights, False, wants_advice, is_first_person, asks_when, periods_in(text, today))


def _only_tells(text: str) -> bool:
    if "?" in text or "？" in text or text.rstrip()[-1:].isalnum():
        return False
    if not text.isascii() and _CHINESE_REQUEST.search(text):
        return False
    return _REQUEST.isdisjoint(ascii_words(text)) and _OPENERS.isdisjoint(_OPENING_WORD.findall("." + text))


def searchable(question: str) -> str:
    """The ends of a long message, which is where it asks its question."""
    if len(question) <= _LONGEST_QUERY:
        return question
    return question[: _LONGEST_QUERY // 2] + " " + question[-_LONGEST_QUERY // 2 :]


def weigh_terms(question: str) -> dict[int, float]:
    """Framing words, and Chinese characters apart from their pairs, count for less."""
    text = searchable(question)
    weights = dict.fromkeys(term_ids(text), 1.0)
    minor = _framing().intersection(weights)
    if not text.isascii():
        minor |= weights.keys() & ids_of(filter(str.isalpha, filterfalse(str.isascii, text)))
    weights.update(dict.fromkeys(minor, _MINOR))
    return weights


def related_terms(query: Query) -> list[int]:
    """Other forms of the query's words, and the members of the categories that it names."""
    words, members = terms(query.text)[:_EXPANDED_TERMS], _members()
    related: list[int] = []
    for word, number in zip(words, ids_of(words), strict=True):
        if query.weights.get(number) == 1:
            related += members.get(number, ())
            if len(word) >= _SHORTEST_ROOT and word.isalpha():
                root = _ENDING.sub("", word)
                related += ids_of([root, *map(root.__add__, _ENDINGS)])
    return related


@cache
def _members() -> dict[int, tuple[int, ...]]:
    """For the term of a category such as "pet", the terms of its members."""
    path = Path(text_package.__file__).parent / "languages" / "topics.toml"
    related: dict[int, tuple[int, ...]] = {}
    for language, lines in tomllib.loads(path.read_text("utf-8")).items():
        ids = term_ids if language == "en" else lambda words: ids_of(words.split())
        for line in lines.strip().splitlines():
            categories, members = line.split(":")
            member_ids = ids(members)
            for category in ids(categories):
                related[category] = tuple(dict.fromkeys([*related.get(category, ()), *member_ids]))
    return related


@cache
def _framing() -> frozenset[int]:
    return frozenset(term_ids(WORDS["en"]["framing"]))
