"""Where sentences end, in any script that marks it."""

import re

from contextmode.text.terms import WORDS

EXCEPTION = re.compile(
    rf"\W{{0,4}}(?:{'|'.join(WORDS['en']['exceptions'] + WORDS['zh']['exceptions'])})", re.IGNORECASE
)
"""The start of a sentence without which the one before it would say the opposite."""

# A full stop ends a sentence only before a space, so "3.14" and "a.b@c.org" stay whole.
_END = re.compile(r"""[。！？；।॥۔؟։።។][。！？”’」』）)"]*+\s*+|[.!?]["'”’)\]]{0,3}+\s++|[\r\n]\s*+""")
_ABBREVIATION = re.compile(
    rf"(?:\b(?i:{WORDS['en']['abbreviations']})"
    r"|(?<![\w'’-])[A-HJ-Z]|(?:^|\n) *\d{1,2})\Z"
)
_LONGEST_ABBREVIATION = len("approx")
_NUMBER_SIGN = re.compile(r"\b[Nn]o\. \d")


def split_sentences(text: str) -> list[str]:
    """Split text into sentences that keep their trailing space, so that they join back into it."""
    sentences = []
    start = 0
    for end in _END.finditer(text):
        stop = end.start()
        if text[stop] == "." and "\n" not in end[0] and _continues(text, stop):
            continue
        sentences.append(text[start : end.end()])
        start = end.end()
    if start < len(text):
        sentences.append(text[start:])
    return sentences


def _continues(text: str, stop: int) -> bool:
    """Whether the full stop at `stop` belongs to an abbreviation, an initial or a list's number."""
    start = max(0, stop - _LONGEST_ABBREVIATION)
    return bool(_ABBREVIATION.search(text, start, stop) or _NUMBER_SIGN.match(text, stop - len("No")))
