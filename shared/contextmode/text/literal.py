"""Looking for a text as somebody would type it from a screen."""

import re
import unicodedata
from collections.abc import Callable

_SPACES = re.compile(r"\s+")


def holding(text: str) -> Callable[[str], bool]:
    """A test of whether another text holds this one, whatever its case, line breaks and encoding of accents."""
    wanted = _SPACES.sub(" ", _folded(text))
    words = wanted.split()

    def holds(other: str) -> bool:
        other = _folded(other)
        # Evening out the spaces is slow, so it is left until all the words are known to be there.
        return wanted in other or (all(word in other for word in words) and wanted in _SPACES.sub(" ", other))

    return holds


def _folded(text: str) -> str:
    return unicodedata.normalize("NFC", text).casefold()
