"""The words that say what a text is about, and how much it tells that two texts share them."""

import json
from collections.abc import Iterable
from functools import cache

from contextmode.distill.wording import LANGUAGES_FOLDER, wording
from contextmode.text.terms import has_unspaced_script, terms

COMMON_WORDS_FILE = LANGUAGES_FOLDER / "common_words.json"
"""In how many of 10,000 everyday sentences each common word occurs. `training/train.py` makes it."""

_STEM_CHARS = 5
"""Words are compared by their first letters, so that "allergic" meets "allergies" in any language."""
_WORDS_PER_PAIR = 1 / 3
"""Of the overlapping pairs of Chinese characters, about a third are words."""
_HALF_TELLING = 60
"""A word that occurs in so many of 10,000 sentences tells half of what a rare one does."""


def topic_of(text: str) -> frozenset[str]:
    """Return the words that say what a text is about. One Chinese character alone says too little."""
    found = terms(wording("vague").sub(" ", text))
    return frozenset(term[:_STEM_CHARS] for term in found if len(term) > 2 - has_unspaced_script(term))


def size_of(topic: Iterable[str]) -> float:
    """Return about how many words a topic has."""
    return sum(_WORDS_PER_PAIR if has_unspaced_script(word) else 1 for word in topic)


def telling(shared: Iterable[str]) -> float:
    """Return how many rare words these are worth: "shellfish" is one, and "keep" a small part of one."""
    common = _common_words()
    return sum(_HALF_TELLING / (_HALF_TELLING + common.get(word, 0)) for word in sorted(shared))


@cache
def _common_words() -> dict[str, int]:
    words: dict[str, int] = json.loads(COMMON_WORDS_FILE.read_text("utf-8"))
    return words
