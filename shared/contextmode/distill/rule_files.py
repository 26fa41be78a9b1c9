"""Reading rule files. `text/languages/en.toml` describes the format."""

import re
import tomllib
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from string import Formatter
from typing import Any, Literal, get_args

from contextmode.errors import InputError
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
    "mention",
    "refers_back",
    "asks_advice",
    "signals_error",
]

_BUILT_IN = [Path(__file__).parents[1] / "text" / "languages" / f"{name}.toml" for name in ("en", "zh")]
_REFERENCE = re.compile(r"\{([a-z_]+)\}")
_GROUP = re.compile(r"\(\?P<\w+")
_LINE_BREAK = re.compile(r"\s*\n\s*")
_DEEPEST_REFERENCE = 12
_CHOICES = {
    "kind": get_args(Kind),
    "action": get_args(Action),
    "voice": get_args(Voice),
    "role": get_args(Role),
    "name": get_args(CueName),
}
_VALUES = ("identifier", "amount", "date", "quantity", "contact")
_FLAGS = ("cased", "standing", "safety")
_SECTIONS = {"language": str, "words": dict, "fragments": dict, "keys": dict, "rule": list, "cue": list}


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


@dataclass(kw_only=True, eq=False)
class Pattern:
    """A regular expression that is compiled, and run, only once its trigger words have been seen."""

    language: Language
    pattern: str
    when: str = ""
    also: str = ""
    unless: str = ""
    cased: bool = False

    @cached_property
    def regex(self) -> re.Pattern[str]:
        return self._compile(self.pattern)

    @cached_property
    def veto(self) -> re.Pattern[str] | None:
        return self._compile(self.unless) if self.unless else None

    def check(self) -> None:
        """Compile now, so that a mistake surfaces when its file is loaded."""
        self.language.triggers(f"{self.when} {self.also}")
        _ = self.regex, self.veto

    def _compile(self, pattern: str) -> re.Pattern[str]:
        seen: Counter[str] = Counter()

        def rename(group: re.Match[str]) -> str:
            # A fragment may be used twice, but a group's name may not: the second "who" becomes "who_".
            seen[group[0]] += 1
            return group[0] + "_" * (seen[group[0]] - 1)

        # With re.ASCII, \b also falls between a Chinese character and a Latin letter or digit.
        return re.compile(
            _GROUP.sub(rename, self.language.expand(pattern)), re.ASCII | (re.IGNORECASE if self.cased else 0)
        )


@dataclass(kw_only=True, eq=False)
class Cue(Pattern):
    """Wording that says how to read a sentence, such as "what if"."""

    name: CueName


@dataclass(kw_only=True, eq=False)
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


@dataclass
class RuleBook:
    """The built-in rule files and the application's, merged."""

    rules: list[Rule] = field(default_factory=list)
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
    """Merge the files. The application's rules go first, so they get the first claim on a value."""
    book = RuleBook()
    for path in _BUILT_IN:
        book.rules += _merge(book, tomllib.loads(path.read_text("utf-8")))
    # One language's bare amount must not claim the value of another language's budget.
    book.rules.sort(key=lambda rule: rule.kind in _VALUES and not rule.key and rule.action != "withdraw")
    for path in extra_files:
        try:
            data = tomllib.loads(Path(path).read_text("utf-8-sig"))
        except (OSError, ValueError, RecursionError) as error:
            raise InputError(f"Cannot read {path} as UTF-8 TOML: {error}") from None
        try:
            _validate(data)
            book.rules[:0] = _merge(book, data)
            _check(book, data)
        except (ValueError, re.error, OverflowError, RecursionError) as error:
            raise InputError(f"{path} is not a valid rule file: {error}") from None
    return book


def _merge(book: RuleBook, data: dict[str, Any]) -> list[Rule]:
    language = book.languages[data.get("language", "en")]
    for name, words in data.get("words", {}).items():
        language.words[name] += words.lower().split()
    for name, fragment in data.get("fragments", {}).items():
        language.fragments[name].append(fragment)
    for name, words in data.get("keys", {}).items():
        book.keys.update(dict.fromkeys((word.replace("_", " ") for word in words.lower().split()), name))
    book.cues += [Cue(language=language, **table) for table in data.get("cue", ())]
    return [Rule(language=language, **table) for table in data.get("rule", ())]


def _validate(data: dict[str, Any]) -> None:
    for section, content in data.items():
        if section not in _SECTIONS:
            raise ValueError(f"unknown section {section!r}; use {', '.join(_SECTIONS)}")
        if not isinstance(content, _SECTIONS[section]):
            raise ValueError(f"{section!r} must be a {_SECTIONS[section].__name__}")
        if isinstance(content, dict):
            for name, text in content.items():
                if not isinstance(text, str) or not text.strip():
                    raise ValueError(f"{section}.{name} must be a string that is not empty")
    for section, shape, required in (("rule", Rule, "kind"), ("cue", Cue, "name")):
        for number, table in enumerate(data.get(section, ()), 1):
            if not isinstance(table, dict) or not table.get("pattern") or required not in table:
                raise ValueError(f"{section} {number} needs a pattern and a {required}")
            for name, setting in table.items():
                _validate_setting(f"{section} {number}", shape, name, setting)


def _validate_setting(where: str, shape: type[Pattern], name: str, setting: object) -> None:
    if name == "language" or name not in shape.__dataclass_fields__:
        raise ValueError(f"{where} has an unknown setting {name!r}")
    if not isinstance(setting, bool if name in _FLAGS else str):
        raise ValueError(f"{where}: {name} must be {'true or false' if name in _FLAGS else 'a string'}")
    if name in _CHOICES and setting not in _CHOICES[name]:
        raise ValueError(f"{where}: {name} must be one of {', '.join(_CHOICES[name])}")


def _check(book: RuleBook, data: dict[str, Any]) -> None:
    """Compile what a file added, and nothing else: compiling every built-in rule takes too long."""
    language = book.languages[data.get("language", "en")]
    added = [Pattern(language=language, pattern=f"{{{name}}}") for name in data.get("fragments", {})]
    added += book.rules[: len(data.get("rule", ()))]
    added += book.cues[len(book.cues) - len(data.get("cue", ())) :]
    for pattern in added:
        try:
            pattern.check()
        except re.error as error:
            raise ValueError(f"{error.msg} in the entry with pattern {pattern.pattern!r}") from None
