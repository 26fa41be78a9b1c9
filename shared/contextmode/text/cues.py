"""What the words around a value say it is. The words themselves are in `languages/redaction.toml`."""

import re
import tomllib
from functools import cache
from pathlib import Path

_REACH = 48
"""How many characters before a value are searched for a word that says what it is."""
_NUMBER_KINDS = ("national_id", "card", "neutral", "phone", "ordinary", "version")


@cache
def pattern(source: str) -> re.Pattern[str]:
    """Compile on first use. Classes are ASCII, so a Chinese character is a boundary just as a space is."""
    return re.compile(source, re.ASCII)


@cache
def words(kind: str) -> frozenset[str]:
    """Return the word list of this name, from all languages."""
    return frozenset(word for language in _languages().values() for word in language[kind].split())


@cache
def any_of(kind: str) -> str:
    """A pattern for the words of one kind, in any case, as whole words or as parts of a camelCase name."""
    ordered = sorted(words(kind), key=lambda word: (-len(word), word))
    spaced = "|".join(re.escape(word).replace("_", "s?[ _-]?") for word in ordered if word.isascii())
    whole = rf"(?:(?<![A-Za-z])|(?<=[a-z])(?=[A-Z]))(?i:{spaced})s?(?![a-z])(?!(?<=[A-Z])[A-Z])"
    return "(?:" + "|".join([whole, *(re.escape(word) for word in ordered if not word.isascii())]) + ")"


def cue_before(text: str, start: int) -> str:
    """The kind of the nearest cue in the sentence before `start`, or "" if there is none."""
    kind = None
    for match in _number_cues().finditer(text, max(0, start - _REACH), start):
        kind = match.lastgroup
    return kind or ""


def is_named_ordinary(text: str, start: int) -> bool:
    """Whether the words right before `start` name the value, like "order no." but not "order for Ann"."""
    return _ordinary_name().search(text, max(0, start - _REACH), start) is not None


def is_followed_by(kind: str, text: str, end: int) -> bool:
    """Whether a word of this kind comes right after the value that stops at `end`."""
    return _suffix(kind).match(text, end) is not None


@cache
def _number_cues() -> re.Pattern[str]:
    cues = "|".join(f"(?P<{kind}>{any_of(kind)})" for kind in _NUMBER_KINDS)
    # The end of a sentence matches with no group, which cancels the cues before it. "No. 5" is not an end.
    return pattern(rf"{cues}|[.!?] +(?=[A-Z][a-z ])|[。！]")


@cache
def _ordinary_name() -> re.Pattern[str]:
    return pattern(rf"{any_of('ordinary')}(?:{any_of('generic_key')}|{any_of('link')}|[\0 _.:=#'\"-])*+\Z")


@cache
def _suffix(kind: str) -> re.Pattern[str]:
    return pattern(rf"[ (-]{{0,2}}{any_of(kind)}")


@cache
def _languages() -> dict[str, dict[str, str]]:
    return tomllib.loads((Path(__file__).parent / "languages" / "redaction.toml").read_text("utf-8"))
