"""A prompt's trace with its secrets masked, and the trace as text."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from contextmode.blocks import Outcome
from contextmode.display.plain import one_line

_PREVIEW_CHARS = 70
_BAR_CELLS = 30


class TraceRow(NamedTuple):
    """What became of one block."""

    section: str
    source: str
    outcome: Outcome
    reason: str
    tokens: int
    text: str


@dataclass(frozen=True, slots=True)
class Trace:
    """A prompt's tokens by section, and what was kept and left out, with the reasons."""

    tokens: int
    max_tokens: int
    reserved: int
    sections: dict[str, int]
    notes: list[str]
    kept: list[TraceRow]
    left_out: list[TraceRow]
    unlisted: int
    """How many more were left out."""

    def __str__(self) -> str:
        reserve = f", {self.reserved} reserved" if self.reserved else ""
        lines = [f"{self.tokens} of {self.max_tokens} tokens{reserve}"]
        for section, tokens in self.sections.items():
            bar = "#" * round(_BAR_CELLS * tokens / max(1, self.tokens))
            lines.append(f"  {section:<22}{tokens:>7}  {bar}".rstrip())
        lines += [f"note: {one_line(note)}" for note in self.notes]
        lines += ["", "In the prompt:", *_grouped(self.kept)]
        if self.left_out:
            lines += ["", "Left out:", *_grouped(self.left_out)]
        if self.unlisted:
            lines.append(f"  and {self.unlisted} more, in prompt.decisions")
        return "\n".join(lines)


def _grouped(rows: Iterable[TraceRow]) -> Iterator[str]:
    """Rows under their section and reason, which would otherwise fill each line."""
    groups: dict[tuple[str, str], list[TraceRow]] = {}
    for row in rows:
        groups.setdefault((row.section, row.reason), []).append(row)
    for (section, reason), group in groups.items():
        yield f"  {section}: {one_line(reason)}"
        for row in group:
            text = one_line(row.text, _PREVIEW_CHARS)
            yield f"    {row.outcome:<10}{row.tokens:>6}  {one_line(row.source):<16}  {text}".rstrip()
