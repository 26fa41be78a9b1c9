"""What kind of text a passage is, read once when it is written and stored as bits."""

import re

from contextmode.text.terms import WORDS, simplified, words

ASKS = 1
TELLS_A_TIME = 2
HAS_A_NUMBER = 4
FIRST_PERSON = 8
SECOND_PERSON = 16
TELLS_A_TASTE = 32

QUESTION_MARK = re.compile("[?？؟]")
# A question mark further from the end than this belongs to something that the passage has moved on from.
_ENDING_CHARS = 150
_DIGIT = re.compile(r"\d")
_ENGLISH = WORDS["en"]
_TIME_WORDS = frozenset(" ".join(_ENGLISH[name] for name in ("time_words", "months", "weekdays")).split())
_WORDS = {
    TELLS_A_TIME: _TIME_WORDS.difference(_ENGLISH["periods"]["ambiguous_months"]),
    FIRST_PERSON: frozenset(_ENGLISH["first_person"].split()),
    SECOND_PERSON: frozenset(_ENGLISH["second_person"].split()),
    TELLS_A_TASTE: frozenset(_ENGLISH["tastes"].split()),
}
_CHINESE = {
    TELLS_A_TIME: re.compile(WORDS["zh"]["time_words"]),
    FIRST_PERSON: re.compile(WORDS["zh"]["first_person"]),
    SECOND_PERSON: re.compile(WORDS["zh"]["second_person"]),
    TELLS_A_TASTE: re.compile(WORDS["zh"]["tastes"]),
}


def traits_of(text: str) -> int:
    """The sum of the constants above that hold for a text."""
    text, found = simplified(text), set(words(text))
    traits = ASKS * bool(QUESTION_MARK.search(text[-_ENDING_CHARS:])) + HAS_A_NUMBER * bool(
        _DIGIT.search(text)
    )
    for trait, own in _WORDS.items():
        if not found.isdisjoint(own) or (not text.isascii() and _CHINESE[trait].search(text)):
            traits += trait
    return traits
