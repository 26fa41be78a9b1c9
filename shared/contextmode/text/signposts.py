"""The phrases that signpost a conversation, in every language at once."""

import re
import tomllib
from pathlib import Path

_PATTERNS = tomllib.loads((Path(__file__).parent / "languages" / "conversation.toml").read_text("utf-8"))


def _compile(name: str) -> re.Pattern[str]:
    return re.compile("|".join(language[name] for language in _PATTERNS.values()), re.IGNORECASE)


ANNOUNCES = _compile("announces")
CONCLUDES = _compile("concludes")
ASKS_FIRST = _compile("asks_first")
ASKS_LAST_TIME = _compile("asks_last_time")
