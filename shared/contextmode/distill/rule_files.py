"""Reading rule files. `text/languages/en.toml` describes the format."""

import re
import tomllib
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from string import Formatter
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, PrivateAttr, StringConstraints, ValidationError

from contextmode.distill.wording import LANGUAGES_FOLDER
from contextmode.errors import InputError
from contextmode.policy import describe_invalid
from contextmode.records import Action, Kind

Voice = Literal["own", "instruction", "any"]
Role = Literal["user", "assistant", "both"]
CueName = Literal[
    "pasted",
    "persona",
    "imagined",
    "conditional",
    "doubt",
    "asked",
    "question",
    "hedge",
    "passing",
    "correction",
    "negation",
    "taste",
    "mention",
    "refers_back",
    "asks_advice",
    "signals_error",
]

_BUILT_IN = [LANGUAGES_FOLDER / f"{name}.toml" for name in ("en", "zh")]
_REFERENCE = re.compile(r"\{([a-z_]+)\}")
_GROUP = re.compile(r"\(\?P<\w+")
_LINE_BREAK = re.compile(r"\s*\n\s*")
_DEEPEST_REFERENCE = 12
"""Fragments nested deeper than this are taken to refer to themselves."""
VALUE_KINDS = ("identifier", "amount", "date", "quantity", "contact")

_Text = Annotated[str, StringConstraints(pattern=r"\S")]
_STRICT = ConfigDict(extra="forbid", strict=True)


@dataclass
class Language:
    """The word lists and fragments that a language's patterns refer to as `{name}`."""

    words: defaultdict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    fragments: defaultdict[str, list[str]] = field(default_factory=lambda: defaultdict(list))

    def expand(self, pattern: str, depth: int = 0) -> str:
        """The pattern on one line, with its references filled in."""
        if depth > _DEEPEST_REFERENCE:
            raise ValueError("a fragment refers to itself")
        return _REFERENCE.sub(lambda name: self._choices(name[1], depth), _LINE_BREAK.sub("", pattern))

    def triggers(self, listed: str) -> list[str]:
        """The words in a `when` or `also`, with its references to word lists filled in."""
        found = []
        for word in listed.lower().split():
            if not word.startswith("{"):
                found.append(word)
            elif word[1:-1] in self.words:
                found += self.words[word[1:-1]]
            else:
                raise ValueError(f"there is no word list {word}")
        return found

    def _choices(self, name: str, depth: int) -> str:
        if name not in self.words and name not in self.fragments:
            raise ValueError(f"there is no word list or fragment {{{name}}}")
        words = sorted(self.words.get(name, ()), key=len, reverse=True)
        choices = [self.expand(fragment, depth + 1) for fragment in self.fragments.get(name, ())]
        choices += [re.escape(word).replace("_", "[ -]").replace("'", "'?") for word in words]
        return f"(?:{'|'.join(choices)})"


class Pattern(BaseModel):
    """A regular expression that is compiled, and run, only once its trigger words have been seen."""

    model_config = _STRICT

    pattern: _Text
    when: str = ""
    also: str = ""
    unless: str = ""
    cased: bool = False
    _language: Language = PrivateAttr()
    """Set when the file is merged with the others of its language."""

    @cached_property
    def regex(self) -> re.Pattern[str]:
        return self._compile(self.pattern)

    @cached_property
    def veto(self) -> re.Pattern[str] | None:
        return self._compile(self.unless) if self.unless else None

    def triggers(self, listed: str) -> list[str]:
        """Return the words of this pattern's `when` or `also`, with references to word lists filled in."""
        return self._language.triggers(listed)

    def check(self) -> None:
        """Compile now, so that a mistake surfaces when its file is loaded."""
        self.triggers(f"{self.when} {self.also}")
        _ = self.regex, self.veto

    def _compile(self, pattern: str) -> re.Pattern[str]:
        seen: Counter[str] = Counter()

        def rename(group: re.Match[str]) -> str:
            # A fragment may be used twice, but a group's name may not: the second "who" becomes "who_".
            seen[group[0]] += 1
            return group[0] + "_" * (seen[group[0]] - 1)

        # With re.ASCII, \b also falls between a Chinese character and a Latin letter or digit.
        return re.compile(
            _GROUP.sub(rename, self._language.expand(pattern)),
            re.ASCII | (re.IGNORECASE if self.cased else 0),
        )


class Cue(Pattern):
    """Wording that says how to read a sentence, such as "what if"."""

    name: CueName


class Rule(Pattern):
    """Wording that gives a record."""

    kind: Kind
    key: str = ""
    action: Action = "state"
    standing: bool = False
    safety: bool = False
    role: Role = "user"
    voice: Voice = "own"
    split: str = ""

    @cached_property
    def separator(self) -> re.Pattern[str] | None:
        return self._compile(self.split) if self.split else None

    def check(self) -> None:
        super().check()
        _ = self.separator
        for _text, group, spec, conversion in Formatter().parse(self.key):
            if group is not None and (group not in self.regex.groupindex or spec or conversion):
                raise ValueError(f"the key {self.key!r} names something that is not a group of its pattern")


class RuleFile(BaseModel):
    """All that one TOML file may hold."""

    model_config = _STRICT

    language: str = "en"
    words: dict[str, _Text] = {}
    fragments: dict[str, _Text] = {}
    keys: dict[str, _Text] = {}
    rule: list[Rule] = []
    cue: list[Cue] = []


@dataclass
class RuleBook:
    """The built-in rule files and the application's, merged."""

    rules: list[Rule] = field(default_factory=list)
    own_rules: int = 0
    """How many of the rules, from the first, are the application's."""
    cues: list[Cue] = field(default_factory=list)
    keys: dict[str, str] = field(default_factory=dict)
    """The usual name for each word that a key may be made of."""
    languages: defaultdict[str, Language] = field(default_factory=lambda: defaultdict(Language))

    @property
    def variants(self) -> dict[int, str]:
        """Characters that are read as others, such as traditional Chinese as simplified."""
        lists = (language.words.get("variants", ()) for language in self.languages.values())
        return {ord(pair[0]): pair[-1] for pairs in lists for pair in pairs}


def read_rule_files(extra_files: Iterable[Path]) -> RuleBook:
    """Merge the built-in files with the application's, whose rules go first and so get the first claim on a value.

    Raises `InputError`, with the file's name and the cause, for a file that cannot be used.
    """
    book = RuleBook()
    for path in _BUILT_IN:
        book.rules += _merge(book, _read(path))
    # One language's bare amount must not claim the value of another language's budget.
    book.rules.sort(key=lambda rule: rule.kind in VALUE_KINDS and not rule.key and rule.action != "withdraw")
    for path in extra_files:
        file = _read(path)
        book.rules[:0] = _merge(book, file)
        book.own_rules += len(file.rule)
        # Only what the file added is compiled now: compiling every built-in rule takes too long.
        fragments = [Pattern(pattern=f"{{{name}}}") for name in file.fragments]
        for pattern in (*fragments, *file.rule, *file.cue):
            pattern._language = book.languages[file.language]
            try:
                pattern.check()
            except (ValueError, re.error, OverflowError, RecursionError) as error:
                raise InputError(
                    f"{path} is not a valid rule file: {error}, in the entry with pattern {pattern.pattern!r}"
                ) from None
    return book


def _read(path: Path) -> RuleFile:
    try:
        return RuleFile.model_validate(tomllib.loads(Path(path).read_text("utf-8-sig")))
    except ValidationError as error:
        raise InputError(f"{path} is not a valid rule file: {describe_invalid(error)}") from None
    except (OSError, ValueError, RecursionError) as error:
        raise InputError(f"Cannot read {path} as UTF-8 TOML: {error}") from None


def _merge(book: RuleBook, file: RuleFile) -> list[Rule]:
    """Add a file's words, fragments, keys and cues to the book, and return its rules for the caller to place."""
    language = book.languages[file.language]
    for name, words in file.words.items():
        language.words[name] += words.lower().split()
    for name, fragment in file.fragments.items():
        language.fragments[name].append(fragment)
    for name, words in file.keys.items():
        book.keys.update(dict.fromkeys((word.replace("_", " ") for word in words.lower().split()), name))
    for pattern in (*file.rule, *file.cue):
        pattern._language = language
    book.cues += file.cue
    return file.rule
