"""Replays and position probes as tables and charts."""

import secrets
from collections.abc import Iterator, Mapping, Sequence
from itertools import cycle

from markupsafe import Markup

from contextmode.assemble.drawing import draw_trace
from contextmode.assemble.prompt import Prompt
from contextmode.display import charts
from contextmode.display.html import Content, draw_table, heading, page, tag
from contextmode.display.table import Table
from contextmode.evaluate.checks import text_of
from contextmode.evaluate.position import POSITIONS, PositionReport
from contextmode.evaluate.results import Report, Result, turn_figures
from contextmode.text.redact import Redactor

_LISTED_MISSES = 5
_HEADROOM = 1.5
"""The chart's height in budgets. A long history would otherwise flatten every policy."""


def summary_table(report: Report) -> Table:
    rows = [(result.name, _retention(result), *turn_figures(result)) for result in report.results]
    numbers = ("Retention", "Tokens/call", "Cached", "Billed/call", "Cost", "Faults")
    first = report.results[0]
    notes = [
        "Retention is the share of probes whose evidence is in the prompt."
        if first.outcomes
        else "There are no probes, so retention was not measured. Give some of your own."
    ]
    if not any(result.cache_share for result in report.results):
        notes.append(f"Only prefixes of {first.pricing.min_cached_tokens:,} tokens or more are cached.")
    if first.cost is not None:
        notes.append(f"Cost is for {first.pricing.calls:,} calls.")
    return Table("Policies", ("Policy", *numbers), rows, numbers, note=" ".join(notes))


def draw_report(report: Report) -> Iterator[Markup]:
    results = list(zip(report.results, cycle(charts.PALETTE), strict=False))
    yield draw_table(summary_table(report))
    yield tag("div.pair", _retention_bars(results), _cost_bars(results))
    if report.results[0].turns:
        yield heading("Tokens over the turns")
        yield _token_chart(results)
    if (misses := _misses_table(report)).rows:
        yield draw_table(misses)


def report_page(report: Report, name: str, prompts: Mapping[str, Prompt]) -> str:
    """One self-contained HTML document, with the trace of each policy's last prompt."""
    first = report.results[0]
    sizes = f"{len(first.transcript):,} messages · {len(first.turns):,} model calls · {len(first.outcomes):,} probes"
    traces = [
        tag(
            "details.trace",
            tag("summary", f"The last prompt under {policy}"),
            draw_trace(prompt.trace()),
            **({} if number else {"open": ""}),
        )
        for number, (policy, prompt) in enumerate(prompts.items())
    ]
    title = f"Replay of {name}"
    header = tag("header", tag("h1", title), tag("div.faint", sizes))
    return page(title, header, draw_report(report), tag("section", traces))


def draw_positions(report: PositionReport) -> Iterator[Markup]:
    def cell(accuracy: float) -> Markup:
        colour = charts.GREEN if accuracy >= report.threshold else charts.RED
        return tag("td", charts.bars([charts.Amount("", accuracy, f"{accuracy:.0%}", colour)], 1))

    head = tag("tr", tag("th.number", "Tokens"), (tag("th", f"At the {place}") for place in POSITIONS))
    rows = (
        tag("tr", tag("td.number", f"{size:,}"), (cell(report.accuracy(size, place)) for place in POSITIONS))
        for size in report.sizes
    )
    yield heading("Where the model finds a fact", f"green from {report.threshold:.0%}")
    yield tag("div.even", tag("table", tag("thead", head), tag("tbody", rows)))
    yield tag("div.note", str(report).splitlines()[-1])


def _retention(result: Result) -> str:
    if result.retention is None:
        return "-"
    return f"{result.retention:.0%} ({len(result.outcomes) - len(result.failures)}/{len(result.outcomes)})"


def _retention_bars(results: Sequence[tuple[Result, str]]) -> Content:
    amounts = [
        charts.Amount(result.name, result.retention, f"{result.retention:.0%}", colour)
        for result, colour in results
        if result.retention is not None
    ]
    return tag("div", heading("Retention", "more is better"), charts.bars(amounts, 1)) if amounts else ""


def _cost_bars(results: Sequence[tuple[Result, str]]) -> Markup:
    first = results[0][0]
    unit = "full-price tokens a call" if first.cost is None else f"for {first.pricing.calls:,} calls"
    amounts = [
        charts.Amount(
            r.name, r.billed_tokens, f"{r.billed_tokens:,.0f}" if r.cost is None else f"{r.cost:,.2f}", c
        )
        for r, c in results
    ]
    return tag("div", heading("Cost", unit), charts.bars(amounts, max(amount.value for amount in amounts)))


def _token_chart(results: Sequence[tuple[Result, str]]) -> Markup:
    history = [turn.history_tokens for turn in results[0][0].turns]
    lines = [charts.Line(r.name, [turn.tokens for turn in r.turns], colour) for r, colour in results]
    tallest = max(max(line.values) for line in lines)
    ceiling = max(tallest, min(history[-1], _HEADROOM * tallest))
    whole = charts.Line(f"the whole history, up to {history[-1]:,}", history, charts.GREY, dashed=True)
    return charts.line_chart([*lines, whole], "model call", ceiling)


def _misses_table(report: Report) -> Table:
    mask = Redactor("secrets", secrets.token_bytes(16)).mask
    texts = [text_of(message) for message in report.results[0].transcript]

    def quote(evidence: str) -> str:
        # A bare password shows itself to be one only by the words around it.
        is_secret = any(evidence in text and evidence not in mask(text) for text in texts)
        return "(masked)" if is_secret else mask(evidence)

    rows, unlisted = [], 0
    for result in report.results:
        found = [(f"Call after message {t.after}", "", "; ".join(t.problems)) for t in result.faulty_turns]
        for outcome in result.failures:
            asked = outcome.probe.question or f"Reply after message {outcome.probe.after or 'the last'}"
            found += [(asked, "", problem) for problem in outcome.problems]
            found += [(asked, miss.text, miss.reason) for miss in outcome.misses]
        rows += [(result.name, mask(asked), quote(text), why) for asked, text, why in found[:_LISTED_MISSES]]
        unlisted += len(found[_LISTED_MISSES:])
    columns = ("Probe", "Missing", "Why")
    note = f"And {unlisted:,} more." if unlisted else ""
    return Table("What was lost, and why", ("Policy", *columns), rows, prose=columns, note=note)
