"""What a replay found, as plain data: for a probe, for a turn, and for one system in all."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from statistics import fmean
from textwrap import indent
from typing import NamedTuple

from contextmode.evaluate.checks import ChatMessage
from contextmode.evaluate.cost import Pricing
from contextmode.evaluate.measures import Scores, mean_scores
from contextmode.evaluate.probes import Probe

_QUOTED_CHARS = 160


class Miss(NamedTuple):
    """Evidence that a prompt lacks, and why."""

    text: str
    """A sentence of the evidence that the prompt lacks."""
    reason: str


@dataclass(frozen=True, slots=True)
class ProbeOutcome:
    """How one probe went. `str()` says what was missing."""

    probe: Probe
    tokens: int
    """The size of the prompt that was built for it."""
    misses: tuple[Miss, ...]
    problems: tuple[str, ...]
    """Faults of the prompt itself: over budget, invalid, without the question, or not built at all."""
    conversation: str = ""
    """Which one it was asked of, if there were several."""

    @property
    def passed(self) -> bool:
        return not self.misses and not self.problems

    def __str__(self) -> str:
        probe = self.probe
        title = _quote(probe.question) if probe.question else "The next reply"
        lines = [title + (f" (after {place(probe.after, self.conversation)})" if probe.after else "")]
        lines += [f"  {problem}" for problem in self.problems]
        lines += [f"  lacks {_quote(miss.text)}\n{indent(miss.reason, '    ')}" for miss in self.misses]
        return "\n".join(lines)


@dataclass(frozen=True, slots=True)
class Turn:
    """One model call of the transcript. A tool loop has one for each step."""

    after: int
    """How many messages came before it."""
    tokens: int
    repeated_tokens: int
    """The length of the prefix that the provider finds in its cache."""
    history_tokens: int
    """What sending the whole history would have taken."""
    problems: tuple[str, ...]
    scores: Scores | None = None
    """How well the prompt served the real reply; None while the whole history fits the budget."""
    conversation: str = ""
    """Which one it belongs to, if there were several."""
    marked_tokens: int = 0
    """The length of the prefix that it asks the provider to cache, where that takes a mark."""


@dataclass(frozen=True, slots=True)
class Totals:
    """One system's outcomes and turns, and the figures that follow from them."""

    name: str
    max_tokens: int
    outcomes: tuple[ProbeOutcome, ...]
    turns: tuple[Turn, ...]
    pricing: Pricing
    transcript: Sequence[ChatMessage] = field(repr=False, compare=False)

    @property
    def retention(self) -> float | None:
        """The share of probes that passed; None if there were none."""
        return fmean(outcome.passed for outcome in self.outcomes) if self.outcomes else None

    @property
    def scores(self) -> Scores:
        """The mean of each measure, over the turns whose history was over the budget."""
        return mean_scores([turn.scores for turn in self.turns if turn.scores])

    @property
    def failures(self) -> list[ProbeOutcome]:
        return [outcome for outcome in self.outcomes if not outcome.passed]

    @property
    def faulty_turns(self) -> list[Turn]:
        """The turns whose prompt was over budget, invalid or not built."""
        return [turn for turn in self.turns if turn.problems]

    @property
    def mean_tokens(self) -> float:
        return _mean(turn.tokens for turn in self.turns)

    @property
    def cache_share(self) -> float:
        """The share of all prompt tokens that a provider would read from its cache."""
        cached = _mean(self.pricing.cached(turn.repeated_tokens) for turn in self.turns)
        return cached / self.mean_tokens if cached else 0.0

    @property
    def billed_tokens(self) -> float:
        """Full-price tokens a turn, cache reads and writes included."""
        bills = (self.pricing.billed(t.tokens, t.repeated_tokens, t.marked_tokens) for t in self.turns)
        # A system that would pay more for its writes than its reads save would be run without a cache.
        return min(_mean(bills), self.mean_tokens)

    @property
    def cost(self) -> float | None:
        """The price of the prompts of `pricing.calls` model calls; None if no price was given."""
        if self.pricing.per_million is None:
            return None
        return self.billed_tokens * self.pricing.calls * self.pricing.per_million / 1e6


def _mean(values: Iterable[float]) -> float:
    return fmean(list(values) or [0])


def _quote(text: str) -> str:
    return repr(text if len(text) <= _QUOTED_CHARS else text[:_QUOTED_CHARS] + "…")


def place(after: int, conversation: str) -> str:
    """A message's place in words, with its conversation if there are several."""
    return f"message {after}" + (f" of {conversation!r}" if conversation else "")
