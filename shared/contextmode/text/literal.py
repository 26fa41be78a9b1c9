"""Looking for a text as somebody would type it from a screen."""

import json
import re
import unicodedata
from collections.abc import Callable

_SPACES = re.compile(r"\s+")
# Control characters and halves of surrogate pairs stay escaped, since they are not text.
_JSON_ESCAPE = re.compile(r"\\(?:u(?!00[01]|[dD][89a-fA-F])[0-9a-fA-F]{4}|[nrt\\/])")


def holding(text: str) -> Callable[[str], bool]:
    """A test of whether another text holds this one, whatever its case, line breaks and encoding of accents."""
    wanted = _SPACES.sub(" ", _folded(text))
    words = wanted.split()

    def holds(other: str) -> bool:
        other = _folded(other)
        # Evening out the spaces is slow, so it is left until all the words are known to be there.
        return wanted in other or (all(word in other for word in words) and wanted in _SPACES.sub(" ", other))

    return holds


def unescaped(text: str) -> str:
    """Part of some JSON with the escapes undone that hide words. Those of quotation marks show where a value ends."""
    return _JSON_ESCAPE.sub(lambda escape: json.loads(f'"{escape[0]}"'), text)


def _folded(text: str) -> str:
    return unicodedata.normalize("NFC", text).casefold()
