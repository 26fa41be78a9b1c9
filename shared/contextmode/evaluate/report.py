"""The results of a replay, as a test asserts on them and a notebook or terminal shows them."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from textwrap import indent

from contextmode.display.html import fragment
from contextmode.evaluate.drawing import draw_report, report_tables
from contextmode.evaluate.outcomes import Totals, place

_MOST_LISTED = 10
"""More failures than this would bury a test's other output."""


class Result(Totals):
    """How one policy did."""

    def assert_retention(self, at_least: float = 1.0) -> None:
        """Fail, listing the misses, unless enough probes passed and no turn was faulty."""
        __tracebackhide__ = True  # pytest then points at the caller's line.
        if complaint := self._complaint(at_least):
            raise AssertionError(complaint)

    def _repr_html_(self) -> str:
        return fragment(draw_report([self]))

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
                [
                    f"After {place(turn.after, turn.conversation)}: {'; '.join(turn.problems)}"
                    for turn in faulty
                ]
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
        return fragment(draw_report(self.results))

    def __str__(self) -> str:
        return "\n\n".join(f"{table.title}\n{table}" for table in report_tables(self.results))


def _first_few(entries: list[str]) -> list[str]:
    rest = len(entries) - _MOST_LISTED
    return [indent(entry, "  ") for entry in entries[:_MOST_LISTED]] + [f"  and {rest} more"] * (rest > 0)
