"""The named patterns of `text/languages/wording.toml`."""

import re
import tomllib
from functools import cache
from pathlib import Path

LANGUAGES_FOLDER = Path(__file__).parents[1] / "text" / "languages"
_LANGUAGES = tomllib.loads((LANGUAGES_FOLDER / "wording.toml").read_text("utf-8"))
_LONGEST_FILLER = 80
"""In characters. A longer text is not worth searching."""


@cache
def wording(name: str, followed_by: str = "") -> re.Pattern[str]:
    """Compile the pattern of this name in every language, with an optional expression after it."""
    choices = "|".join(patterns[name] for patterns in _LANGUAGES.values() if name in patterns)
    return re.compile(f"(?:{choices}){followed_by}", re.IGNORECASE)


def is_filler(text: str) -> bool:
    """Whether a short text has only words that name nothing, as "oh, thanks" has."""
    return len(text) <= _LONGEST_FILLER and _only_filler().fullmatch(text) is not None


@cache
def _only_filler() -> re.Pattern[str]:
    """It gives up at the first word that names something, which is mostly among the first few."""
    return re.compile(rf"(?:{wording('filler').pattern}|[\W_])*+", re.IGNORECASE)
