"""Measures that need no labels: does a prompt hold what the transcript's real reply went on to use?"""

import json
import re
from collections.abc import Iterator, Sequence
from functools import cache, lru_cache
from statistics import fmean
from typing import Any, NamedTuple

from contextmode.evaluate.checks import ChatMessage, Count, content_of, count_tokens
from contextmode.evaluate.probes import comparable

_RUN_WORDS = 8
"""Long enough that two texts seldom share a run of words by chance."""
_FEWEST_RUNS = 10
"""A reply that reuses fewer runs shares a stock phrase with the past, and no more."""
_LAST_MESSAGES = 3
"""The question, and the turn before it."""
_LAST_SHARE = 0.75
"""The latest messages are expected whole only if they take no more of the budget than this."""
_CACHED_TEXTS = 4096
"""Successive prompts repeat most of their messages, so this is more messages than a prompt holds."""

_WORD = re.compile(r"[\u4e00-\u9fff]|[^\W\d_\u4e00-\u9fff]+")
_LINE_NUMBER = re.compile(r"^ *\d+[\t:→ ]", re.MULTILINE)
# File tools have many names, but agree on what they call their arguments.
_PATH_ARGUMENT = re.compile(r"(?:file_?|target_)?(?:path|file)|file_?name", re.IGNORECASE)
_REPLACED_ARGUMENT = re.compile(r"old_?(?:str|string|text)", re.IGNORECASE)
_WRITTEN_ARGUMENT = re.compile(r"new_?(?:str|string|text)|(?:file_?)?(?:text|contents?)|edits", re.IGNORECASE)


class _Share(float):
    """The share of some cases that passed. It knows how many there were, so that turns can be pooled."""

    cases = 1


class Scores(NamedTuple):
    """How well a prompt served the real reply. Each is from 0 to 1, or None where it does not apply."""

    reuse: float | None = None
    """Of the runs of words that the reply took from earlier messages, the share that the prompt holds."""
    last: float | None = None
    """Whether the three messages before the reply are whole."""
    task: float | None = None
    """In an agent run, whether the first user message is whole."""
    files: float | None = None
    """In an agent run, the share of the files written so far that the prompt names."""
    edits: float | None = None
    """In an agent run, whether the prompt shows the text that the reply replaces in a file."""


def mean_scores(scores: Sequence[Scores]) -> Scores:
    """Each measure's mean over the turns that it applies to. Each file and each edit counts once a turn."""
    columns = ([value for value in column if value is not None] for column in zip(*scores, strict=True))
    return Scores(*map(_share, columns))


def is_agent_run(*transcripts: Sequence[ChatMessage]) -> bool:
    """Whether tools speak more often than the user does."""
    roles = [message["role"] for transcript in transcripts for message in transcript]
    return roles.count("tool") > roles.count("user")


class Scorer:
    """Scores the prompts for one transcript's replies, which it must be given in order."""

    def __init__(self, transcript: Sequence[ChatMessage], max_tokens: int, agent: bool, count: Count) -> None:
        self._transcript, self._agent, self._count = transcript, agent, count
        self._task = [message for message in transcript if message["role"] == "user"][:1]
        fixed = [m for m in transcript[:1] if m["role"] == "system"] + (self._task if agent else [])
        self._room_for_last = _LAST_SHARE * (max_tokens - count_tokens(fixed, count=count))
        self._runs = lru_cache(_CACHED_TEXTS)(word_runs)
        self._comparable = lru_cache(_CACHED_TEXTS)(comparable)
        self._bare_code = cache(_bare_code)
        self._earlier_texts: list[str] = []
        self._earlier_runs: set[int] = set()
        self._written_paths: set[str] = set()

    def score(self, after: int, prompt: Sequence[ChatMessage]) -> Scores:
        """The scores of `prompt`, which was built for the reply that follows the first `after` messages."""
        for message in self._transcript[len(self._earlier_texts) : after]:
            self._earlier_texts.append(text := _readable(message))
            self._earlier_runs |= self._runs(text)
            self._written_paths.update(_written_paths(message))
        reply = self._transcript[after] if after < len(self._transcript) else {}
        shown = list(map(_readable, prompt))
        last = self._transcript[max(0, after - _LAST_MESSAGES) : after]
        last_fits = count_tokens(last, count=self._count) <= self._room_for_last
        scores = Scores(self._reuse(reply, shown), self._are_whole(last, shown) if last_fits else None)
        if not self._agent:
            return scores
        named = [any(path in text for text in shown) for path in self._written_paths]
        return scores._replace(
            task=self._are_whole(self._task, shown),
            files=_share(named),
            edits=self._edits(reply, shown),
        )

    def _reuse(self, reply: ChatMessage, shown: list[str]) -> float | None:
        reused = (self._runs(_readable(reply)) & self._earlier_runs) - self._runs(self._earlier_texts[-1])
        if len(reused) < _FEWEST_RUNS:
            return None
        held = set[int]().union(*(reused & self._runs(text) for text in shown))
        return len(held) / len(reused)

    def _are_whole(self, messages: Sequence[ChatMessage], shown: list[str]) -> float:
        texts = list(map(self._comparable, reversed(shown)))
        wanted = (self._comparable(_readable(message)) for message in messages)
        return float(all(any(whole in text for text in texts) for whole in wanted))

    def _edits(self, reply: ChatMessage, shown: list[str]) -> float | None:
        def is_in(code: str, texts: list[str]) -> bool:
            return any(code in self._bare_code(text) for text in texts)

        replaced = (
            self._bare_code(value)
            for arguments in _arguments(reply)
            for name, value in _named_texts(arguments)
            if _REPLACED_ARGUMENT.fullmatch(name)
        )
        return _share([is_in(code, shown) for code in replaced if code and is_in(code, self._earlier_texts)])


def _share(values: Sequence[float]) -> float | None:
    if not values:
        return None
    cases = [value.cases if isinstance(value, _Share) else 1 for value in values]
    share = _Share(fmean(values, cases))
    share.cases = sum(cases)
    return share


def word_runs(text: str) -> frozenset[int]:
    """A hash of each run of words: letters only, in lower case, with each Chinese character a word."""
    words = _WORD.findall(text.lower())
    return frozenset(map(hash, zip(*(words[start:] for start in range(_RUN_WORDS)), strict=False)))


def _bare_code(text: str) -> str:
    return "".join(_LINE_NUMBER.sub("", text).split())


def _readable(message: ChatMessage) -> str:
    """A message's text, and the values of its calls' arguments without JSON's escapes."""
    values = [value for arguments in _arguments(message) for _, value in _named_texts(arguments)]
    return "\n".join([content_of(message), *values])


def _arguments(message: ChatMessage) -> Iterator[Any]:
    """The arguments of each call: parsed, or as they were written if they are not JSON."""
    for call in message.get("tool_calls") or ():
        try:
            yield json.loads(call["function"]["arguments"])
        except ValueError, RecursionError:
            yield call["function"]["arguments"]


def _named_texts(value: Any, name: str = "") -> Iterator[tuple[str, str]]:
    """Each string in JSON data, with the key that it stands under."""
    if isinstance(value, str):
        yield name, value
    elif isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else ((name, item) for item in value):
            yield from _named_texts(item, key)


def _written_paths(message: ChatMessage) -> Iterator[str]:
    for arguments in _arguments(message):
        if isinstance(arguments, dict) and any(map(_WRITTEN_ARGUMENT.fullmatch, arguments)):
            yield from (value for name, value in _named_texts(arguments) if _PATH_ARGUMENT.fullmatch(name))
