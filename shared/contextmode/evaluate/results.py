"""What a replay found, as plain data."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean
from textwrap import indent
from typing import NamedTuple

from contextmode.evaluate.checks import ChatMessage
from contextmode.evaluate.cost import Pricing
from contextmode.evaluate.measures import Scores, mean_scores
from contextmode.evaluate.probes import Probe

_MOST_LISTED = 10
_QUOTED_CHARS = 160


class Miss(NamedTuple):
    text: str
    """A sentence of the evidence that the prompt lacks."""
    reason: str


@dataclass(frozen=True, slots=True)
class ProbeOutcome:
    probe: Probe
    tokens: int
    """The size of the prompt that was built for it."""
    misses: tuple[Miss, ...]
    problems: tuple[str, ...]
    """Faults of the prompt itself: over budget, invalid, without the question, or not built at all."""

    @property
    def passed(self) -> bool:
        return not self.misses and not self.problems

    def __str__(self) -> str:
        probe = self.probe
        title = _quote(probe.question) if probe.question else "The next reply"
        lines = [title + (f" (after message {probe.after})" if probe.after else "")]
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
    """The length of the prefix that it shares with the previous prompt."""
    history_tokens: int
    """What sending the whole history would have taken."""
    problems: tuple[str, ...]
    scores: Scores | None = None
    """How well the prompt served the real reply; None while the whole history fits the budget."""


@dataclass(frozen=True, slots=True)
class Result:
    """How one policy did."""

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
        """Full-price tokens a turn, after the discount for cached ones."""
        return _mean(self.pricing.billed(turn.tokens, turn.repeated_tokens) for turn in self.turns)

    @property
    def cost(self) -> float | None:
        """The price of the prompts of `pricing.calls` model calls; None if no price was given."""
        if self.pricing.per_million is None:
            return None
        return self.billed_tokens * self.pricing.calls * self.pricing.per_million / 1e6

    def assert_retention(self, at_least: float = 1.0) -> None:
        """Fail, listing the misses, unless enough probes passed and no turn was faulty."""
        __tracebackhide__ = True  # pytest then points at the caller's line.
        if complaint := self._complaint(at_least):
            raise AssertionError(complaint)

    def _repr_html_(self) -> str:
        return Report((self,))._repr_html_()

    def _complaint(self, at_least: float) -> str:
        if self.retention is None:
            return f"{self.name}: there were no probes, so nothing was checked. Pass probes= to replay()."
        lines = []
        if self.retention < at_least:
            lines.append(
                f"{self.name}: retention is {self.retention:.2f}, below {at_least:.2f}. "
                f"{len(self.failures)} of {len(self.outcomes)} probes failed at {self.max_tokens} tokens:"
            )
            lines += _first_few([str(outcome) for outcome in self.failures])
        if faulty := self.faulty_turns:
            lines.append(f"{self.name}: {len(faulty)} of {len(self.turns)} turns had no usable prompt:")
            lines += _first_few(
                [f"After message {turn.after}: {'; '.join(turn.problems)}" for turn in faulty]
            )
        return "\n".join(lines)


@dataclass(frozen=True)
class Report(Mapping[str, Result]):
    """The results of a replay, by the name of the policy. `str()` gives a table."""

    results: tuple[Result, ...]

    def __getitem__(self, name: str) -> Result:
        return {result.name: result for result in self.results}[name]

    def __iter__(self) -> Iterator[str]:
        return (result.name for result in self.results)

    def __len__(self) -> int:
        return len(self.results)

    def assert_retention(self, at_least: float = 1.0) -> None:
        """`Result.assert_retention`, for every policy at once."""
        __tracebackhide__ = True
        if complaints := [text for result in self.results if (text := result._complaint(at_least))]:
            raise AssertionError("\n\n".join(complaints))

    def _repr_html_(self) -> str:
        from contextmode.display.html import fragment
        from contextmode.evaluate import drawing

        return fragment(drawing.draw_report(self))

    def __str__(self) -> str:
        rows: list[tuple[str, ...]] = [
            ("policy", "retention", "probes", "tokens/turn", "cached", "billed/turn", "cost", "faults")
        ]
        rows += [
            (
                result.name,
                "-" if result.retention is None else f"{result.retention:.2f}",
                str(len(result.outcomes)),
                *turn_figures(result),
            )
            for result in self.results
        ]
        first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
        return "\n".join(
            "  ".join([name.ljust(first), *map(str.rjust, rest, widths)]) for name, *rest in rows
        )


def turn_figures(result: Result) -> tuple[str, ...]:
    """Tokens, cached share, billed tokens, cost and faults, as every table writes them."""
    return (
        f"{result.mean_tokens:,.0f}",
        f"{result.cache_share:.0%}",
        f"{result.billed_tokens:,.0f}",
        "-" if result.cost is None else f"{result.cost:,.2f}",
        str(len(result.faulty_turns)),
    )


def _mean(values: Iterable[float]) -> float:
    return fmean(list(values) or [0])


def _quote(text: str) -> str:
    return repr(text if len(text) <= _QUOTED_CHARS else text[:_QUOTED_CHARS] + "…")


def _first_few(entries: list[str]) -> list[str]:
    rest = len(entries) - _MOST_LISTED
    return [indent(entry, "  ") for entry in entries[:_MOST_LISTED]] + [f"  and {rest} more"] * (rest > 0)
