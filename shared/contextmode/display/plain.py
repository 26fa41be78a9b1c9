"""Making anyone's text harmless to show."""

import re

# Controls other than tab and newline, lone surrogates, and the characters that reorder the text around them.
UNSAFE = "[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\u202a-\u202e\u2066-\u2069]"
MASKED_CHARS = 10_000
"""How much of a text is masked for showing: far more than is shown, so that no secret is cut in two first."""


def printable(text: str) -> str:
    """Text that cannot move a terminal's cursor or change its colours."""
    return re.sub(UNSAFE, "�", text.replace("\r\n", "\n"))


def one_line(text: str, length: int | None = None) -> str:
    """Printable text without line breaks, of at most `length` characters."""
    return clipped(printable(" ".join(text.split())), length)


def clipped(text: str, length: int | None) -> str:
    return text if length is None or len(text) <= length else text[: length - 1] + "…"
