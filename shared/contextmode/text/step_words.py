"""The words and patterns by which an agent's steps are read, from `languages/steps.toml`."""

import re
import tomllib
from pathlib import Path

_LANGUAGES = tomllib.loads((Path(__file__).parent / "languages" / "steps.toml").read_text("utf-8")).values()


def _pattern(name: str) -> re.Pattern[str]:
    return re.compile("|".join(each for words in _LANGUAGES for each in words.get(name, ())), re.IGNORECASE)


def _words(name: str) -> frozenset[str]:
    return frozenset(word for words in _LANGUAGES for word in words[name].split())


CHANGING_VERBS = _words("changes")
READING_VERBS = _words("reads")
CHANGING_COMMAND = _pattern("changing_commands")
OPERATION_KEY = _pattern("operation_keys")
TARGET_KEY = _pattern("target_keys")
IDENTIFYING_KEY = _pattern("identifying_keys")
PROBLEM = _pattern("problems")
EXIT_STATUS = _pattern("exit_statuses")
FAILURE = _pattern("failures")
FAILED_STATUS = _pattern("failed_statuses")
ANNOUNCEMENT = _pattern("announcements")
CONCLUSION = _pattern("conclusions")
PLAN = _pattern("plans")
OUTPUT_OPENING = _pattern("output_openings")
