"""Signs, read once from a message's text, of whether it tells something or only keeps the talk going."""

import re

from contextmode.text.terms import WORDS, ascii_words

ASKS = 1
NAMES_SOMETHING = 2
TELLS_A_TIME = 4

_READ_CHARS = 600
_ENDING_CHARS = 150
_NAME = re.compile(r" (?<=[a-z] )[A-Z][a-z]")
_TIME_WORDS = frozenset(
    " ".join(WORDS["en"][name] for name in ("time_words", "months", "weekdays")).encode().split()
) - {b"may"}
_CHINESE_TIME = re.compile(WORDS["zh"]["time_words"])


def marks_of(text: str) -> int:
    start, end = text[:_READ_CHARS], text[-_ENDING_CHARS:]
    marks = ASKS if "?" in end or "？" in end else 0
    if _NAME.search(start):
        marks |= NAMES_SOMETHING
    if not _TIME_WORDS.isdisjoint(ascii_words(start.lower())) or (
        not start.isascii() and _CHINESE_TIME.search(start)
    ):
        marks |= TELLS_A_TIME
    return marks
