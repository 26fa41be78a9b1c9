"""The position probe: how long a context a model really reads, and which parts of it."""

import json
import random
import tomllib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from importlib.resources import files
from itertools import cycle, product, takewhile
from statistics import fmean
from typing import Any, Literal

from markupsafe import Markup

from contextmode.display import charts
from contextmode.display.html import fragment, heading, tag
from contextmode.errors import InputError
from contextmode.evaluate.checks import Count, count_tokens, text_of
from contextmode.evaluate.probes import comparable
from contextmode.helpers.models import as_llm
from contextmode.policy import Policy
from contextmode.text.sentences import split_sentences
from contextmode.text.tokens import TokenizerLike, load_tokenizer
from contextmode.transcripts import read_transcript

Position = Literal["start", "middle", "end"]
StateFormat = Literal["sentences", "json", "yaml"]

POSITIONS: tuple[Position, ...] = ("start", "middle", "end")
STATE_FORMATS: tuple[StateFormat, ...] = ("sentences", "json", "yaml")
_SMALLEST_SIZE = 200
"""In tokens. A smaller context has no middle to speak of."""
_SENTENCES_A_MESSAGE = 4
_LONGEST_SENTENCE = 200
"""In characters. Short filler lets a context come close to its size."""


_Wording = dict[str, Any]
_WORDINGS: dict[str, _Wording] = tomllib.loads(
    files("contextmode.text").joinpath("languages", "position.toml").read_text("utf-8")
)


@dataclass(frozen=True, slots=True)
class Trial:
    """One question to the model."""

    size: int
    position: Position
    state_format: StateFormat
    correct: bool
    answer: str
    """What the model said, or the error that it raised."""


@dataclass(frozen=True)
class PositionReport:
    """What the model found where, and the settings that follow from it. `str()` gives a table."""

    trials: tuple[Trial, ...]
    threshold: float

    @property
    def sizes(self) -> list[int]:
        return sorted({trial.size for trial in self.trials})

    def accuracy(self, size: int, position: Position) -> float:
        """The share of right answers for a fact written as a sentence."""
        cell = (size, position, "sentences")
        return fmean(t.correct for t in self.trials if (t.size, t.position, t.state_format) == cell)

    @property
    def max_tokens(self) -> int | None:
        """The largest size up to which every position is read; None if not even the smallest is."""
        reliable = takewhile(
            lambda size: all(self.accuracy(size, position) >= self.threshold for position in POSITIONS),
            self.sizes,
        )
        return max(reliable, default=None)

    @property
    def layout(self) -> Literal["cache", "front"]:
        """`front` for a model that reads the start clearly better than the end. It gives up the cache."""
        lead = fmean(self.accuracy(size, "start") - self.accuracy(size, "end") for size in self.sizes)
        return "front" if lead > 1 - self.threshold else "cache"

    @property
    def state_format(self) -> StateFormat:
        """The format that was read best where all were tried; sentences in a tie."""
        compared = {(t.size, t.position) for t in self.trials if t.state_format != "sentences"}
        right = [t.state_format for t in self.trials if t.correct and (t.size, t.position) in compared]
        return max(STATE_FORMATS, key=right.count)

    def policy(self, **settings: Any) -> Policy:
        """A policy with the recommended settings, which `settings` add to or override."""
        if self.max_tokens is None and "max_tokens" not in settings:
            raise InputError(f"The model was unreliable even at {self.sizes[0]} tokens. Probe smaller sizes.")
        advice = {"max_tokens": self.max_tokens, "layout": self.layout, "state_format": self.state_format}
        return Policy(**{**advice, **settings})

    def _repr_html_(self) -> str:
        def cell(accuracy: float) -> Markup:
            colour = charts.GREEN if accuracy >= self.threshold else charts.RED
            return tag("td", charts.bars([charts.Amount("", accuracy, f"{accuracy:.0%}", colour)], 1))

        head = tag("tr", tag("th.number", "Tokens"), (tag("th", f"At the {place}") for place in POSITIONS))
        rows = (
            tag(
                "tr", tag("td.number", f"{size:,}"), (cell(self.accuracy(size, place)) for place in POSITIONS)
            )
            for size in self.sizes
        )
        return fragment(
            heading("Where the model finds a fact", f"green from {self.threshold:.0%}"),
            tag("div.even", tag("table", tag("thead", head), tag("tbody", rows))),
            tag("div.note", str(self).splitlines()[-1]),
        )

    def __str__(self) -> str:
        lines = [f"{'tokens':>8}" + "".join(f"{position:>8}" for position in POSITIONS)]
        for size in self.sizes:
            lines.append(f"{size:>8,}" + "".join(f"{self.accuracy(size, p):>8.0%}" for p in POSITIONS))
        if self.max_tokens is None:
            return "\n".join([*lines, "No size was reliable. Probe smaller sizes."])
        advice = f"max_tokens={self.max_tokens}, layout={self.layout!r}, state_format={self.state_format!r}"
        return "\n".join([*lines, f"Recommended: Policy({advice})"])


def probe_positions(
    model: Any,
    sizes: Iterable[int] = (1000, 2000, 4000, 8000, 16000),
    *,
    repeats: int = 3,
    threshold: float = 0.9,
    language: Literal["en", "zh"] = "en",
    filler: Iterable[Any] | None = None,
    tokenizer: TokenizerLike = None,
    seed: int = 0,
    progress: Callable[[int, int], object] | None = None,
) -> PositionReport:
    """Plant a fact at the start, middle and end of contexts of growing size, and ask a model for it.

    The model is called `repeats * (3 * len(sizes) + 6)` times. An error on the first call is raised; a later
    one, such as a context that is too long, counts as a wrong answer.

    Args:
        model: A callable from OpenAI-style messages to text, or either framework's model.
        sizes: The contexts' sizes, in tokens.
        repeats: How many times each size and position is tried, each time with another fact.
        threshold: The accuracy that counts as reliable.
        language: The language of the fact, the question and the built-in filler.
        filler: Messages of your own to surround the fact with. They are repeated as needed.
        tokenizer: As for `ContextMode`.
        seed: The same seed gives the same contexts.
        progress: Called after each answer with the number done and the number in all.
    """
    sizes = sorted(set(sizes))
    if not sizes or sizes[0] < _SMALLEST_SIZE or repeats < 1 or not 0 < threshold <= 1:
        raise InputError(
            f"Give sizes of {_SMALLEST_SIZE} or more, repeats of 1 or more and a threshold up to 1."
        )
    if language not in _WORDINGS:
        raise InputError(f"Unknown language {language!r}. Use one of {list(_WORDINGS)}.")
    ask, wording, count = as_llm(model), _WORDINGS[language], load_tokenizer(tokenizer).count
    chance = random.Random(seed)
    sentences = _invented_sentences(wording, chance) if filler is None else _own_sentences(filler)
    trials: list[Trial] = []
    total = repeats * len(POSITIONS) * (len(sizes) + len(STATE_FORMATS) - 1)

    def attempt(size: int, position: Position, state_format: StateFormat) -> None:
        code = str(chance.randrange(100_000, 1_000_000))
        messages = _context(_fact(wording, code, state_format), position, size, wording, sentences, count)
        try:
            answer = str(ask(messages))
        except Exception as error:
            if not trials:
                raise
            trials.append(Trial(size, position, state_format, False, f"{type(error).__name__}: {error}"))
        else:
            trials.append(Trial(size, position, state_format, code in comparable(answer), answer))
        if progress:
            progress(len(trials), total)

    for size, position, _ in product(sizes, POSITIONS, range(repeats)):
        attempt(size, position, "sentences")
    # Formats are compared at the size that will be used.
    budget = PositionReport(tuple(trials), threshold).max_tokens or sizes[0]
    for state_format, position, _ in product(STATE_FORMATS[1:], POSITIONS, range(repeats)):
        attempt(budget, position, state_format)
    return PositionReport(tuple(trials), threshold)


def _fact(wording: _Wording, code: str, state_format: StateFormat) -> str:
    if state_format == "json":
        return json.dumps({wording["key"]: code}, ensure_ascii=False)
    return f"{wording['key']}: {code}" if state_format == "yaml" else str(wording["fact"]).format(code=code)


def _invented_sentences(wording: _Wording, chance: random.Random) -> Iterator[str]:
    while True:
        thing, place = chance.choice(wording["things"]), chance.choice(wording["places"])
        yield wording["filler"].format(number=chance.randrange(2, 5000), thing=thing, place=place)


def _own_sentences(filler: Iterable[Any]) -> Iterator[str]:
    texts = (text_of(message) for message in read_transcript(filler) if message["role"] != "system")
    sentences = [
        s.strip()[:_LONGEST_SENTENCE] + " " for text in texts for s in split_sentences(text) if s.strip()
    ]
    if not sentences:
        raise InputError("The filler has no text.")
    return cycle(sentences)


def _context(
    fact: str, position: Position, size: int, wording: _Wording, sentences: Iterator[str], count: Count
) -> list[dict[str, Any]]:
    """Alternating turns of at most `size` tokens that hold the fact and end with the question."""

    def turn(said: Sequence[str]) -> list[dict[str, Any]]:
        return [
            {"role": "user", "content": "".join(said)},
            {"role": "assistant", "content": wording["acknowledgement"]},
        ]

    planted, question = turn([fact]), [{"role": "user", "content": wording["question"]}]
    room = size - count_tokens(planted + question, count=count)
    turns = []
    for length in (_SENTENCES_A_MESSAGE, 1):
        while (
            tokens := count_tokens(new := turn([next(sentences) for _ in range(length)]), count=count)
        ) <= room:
            turns.append(new)
            room -= tokens
    turns.insert({"start": 0, "middle": len(turns) // 2, "end": len(turns)}[position], planted)
    return [message for pair in turns for message in pair] + question
