"""A trace as HTML."""

from collections.abc import Iterator, Sequence
from itertools import groupby

from markupsafe import Markup

from contextmode.assemble.trace import Trace, TraceRow
from contextmode.display import charts
from contextmode.display.html import foldable, heading, tag

_BROWN = "#a5754f"
_SECTIONS_BY_COLOUR = {
    charts.PURPLE: ("task", "pins", "parameters", "tool schemas"),
    charts.RED: ("constraints", "inherited constraints", "relevant constraints", "critical"),
    charts.ORANGE: ("facts", "relevant facts", "changed facts", "mentions", "state"),
    _BROWN: ("opening",),
    charts.YELLOW: ("summaries", "earlier work", "earlier steps", "tool results", "recent identifiers"),
    charts.BLUE: ("recent", "steps"),
    charts.GREEN: ("recalled",),
    charts.TEAL: ("documents",),
    charts.PINK: ("promoted", "inherited", "other scenes", "board", "notes"),
    charts.INDIGO: ("question",),
}
_COLOURS = {section: colour for colour, sections in _SECTIONS_BY_COLOUR.items() for section in sections}
_RESERVED = "repeating-linear-gradient(135deg,#8889 0 2px,#8882 2px 5px)"


def draw_trace(trace: Trace) -> Iterator[Markup]:
    amounts = [charts.Amount(name, size, f"{size:,}", _colour(name)) for name, size in trace.sections.items()]
    if trace.reserved:
        amounts.append(charts.Amount("reserved", trace.reserved, f"{trace.reserved:,}", _RESERVED))
    free = trace.max_tokens - trace.tokens - trace.reserved
    yield heading(f"{trace.tokens:,} of {trace.max_tokens:,} tokens", f"{free:,} free")
    yield charts.stacked_bar(amounts, trace.max_tokens)
    yield from (tag("div.warning", note) for note in trace.notes)
    yield heading("In the prompt")
    yield _table(trace.kept)
    if trace.left_out:
        yield heading("Left out")
        yield _table(trace.left_out)
    if trace.unlisted:
        yield tag("div.note", f"And {trace.unlisted:,} more, in prompt.decisions.")


def _colour(section: str) -> str:
    return _COLOURS.get(section, charts.GREY)


def _table(rows: Sequence[TraceRow]) -> Markup:
    head = [tag("th", "Section"), tag("th", "Source"), tag("th", "Text"), tag("th.number", "Tokens")]
    lines = []
    for section, members in groupby(rows, lambda row: row.section):
        group = list(members)
        name = tag("td.section", charts.dot(_colour(section)), section, rowspan=len(group))
        lines += [tag("tr", "" if number else name, _cells(row)) for number, row in enumerate(group)]
    return tag(
        "div.scroll", tag("table", tag("thead", tag("tr", head, tag("th", "Why"))), tag("tbody", lines))
    )


def _cells(row: TraceRow) -> list[Markup]:
    badge = tag("span.badge", row.outcome) if row.outcome in ("shortened", "summarised") else ""
    return [
        tag("td.source.faint", row.source),
        tag("td.prose", foldable(row.text) or tag("span.faint", "…")),
        tag("td.number", f"{row.tokens:,}"),
        tag("td.reason", badge, " ", tag("span.faint", row.reason)),
    ]
