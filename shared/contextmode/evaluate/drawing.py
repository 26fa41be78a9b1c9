"""A replay as tables and charts."""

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
from contextmode.evaluate.outcomes import Totals
from contextmode.text.redact import Redactor

_LISTED_MISSES = 5
"""For each policy, so that a poor one does not push the others off the page."""
_HEADROOM = 1.5
"""The chart's height in budgets. A long history would otherwise flatten every policy."""


def summary_table(results: Sequence[Totals]) -> Table:
    rows = [_figures(result) for result in results]
    numbers = ("Retention", "Tokens/call", "Cached", "Billed/call", "Cost", "Faults")
    first = results[0]
    notes = [
        "Retention is the share of probes whose evidence is in the prompt."
        if first.outcomes
        else "There are no probes, so retention was not measured. Give some of your own."
    ]
    if not any(result.cache_share for result in results):
        notes.append(f"Only prefixes of {first.pricing.min_cached_tokens:,} tokens or more are cached.")
    if first.cost is not None:
        notes.append(f"Cost is for {first.pricing.calls:,} calls.")
    return Table("Policies", ("Policy", *numbers), rows, numbers, note=" ".join(notes))


def draw_report(results: Sequence[Totals]) -> Iterator[Markup]:
    coloured = list(zip(results, cycle(charts.PALETTE), strict=False))
    yield draw_table(summary_table(results))
    yield tag("div.pair", _retention_bars(coloured), _cost_bars(coloured))
    if results[0].turns:
        yield heading("Tokens over the turns")
        yield _token_chart(coloured)
    if (misses := _misses_table(results)).rows:
        yield draw_table(misses)


def report_page(results: Sequence[Totals], name: str, prompts: Mapping[str, Prompt]) -> str:
    """One self-contained HTML document, with the trace of each policy's last prompt."""
    first = results[0]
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
    return page(title, header, draw_report(results), tag("section", traces))


def _figures(result: Totals) -> tuple[str, ...]:
    cost = "-" if result.cost is None else f"{result.cost:,.2f}"
    tokens = f"{result.mean_tokens:,.0f}", f"{result.cache_share:.0%}", f"{result.billed_tokens:,.0f}"
    return result.name, _retention(result), *tokens, cost, str(len(result.faulty_turns))


def _retention(result: Totals) -> str:
    if result.retention is None:
        return "-"
    return f"{result.retention:.0%} ({len(result.outcomes) - len(result.failures)}/{len(result.outcomes)})"


def _retention_bars(results: Sequence[tuple[Totals, str]]) -> Content:
    amounts = [
        charts.Amount(result.name, result.retention, f"{result.retention:.0%}", colour)
        for result, colour in results
        if result.retention is not None
    ]
    return tag("div", heading("Retention", "more is better"), charts.bars(amounts, 1)) if amounts else ""


def _cost_bars(results: Sequence[tuple[Totals, str]]) -> Markup:
    first = results[0][0]
    unit = "full-price tokens a call" if first.cost is None else f"for {first.pricing.calls:,} calls"
    amounts = []
    for result, colour in results:
        written = f"{result.billed_tokens:,.0f}" if result.cost is None else f"{result.cost:,.2f}"
        amounts.append(charts.Amount(result.name, result.billed_tokens, written, colour))
    return tag("div", heading("Cost", unit), charts.bars(amounts, max(amount.value for amount in amounts)))


def _token_chart(results: Sequence[tuple[Totals, str]]) -> Markup:
    history = [turn.history_tokens for turn in results[0][0].turns]
    series = [charts.Series(r.name, [turn.tokens for turn in r.turns], colour) for r, colour in results]
    tallest = max(max(each.values) for each in series)
    ceiling = max(tallest, min(history[-1], _HEADROOM * tallest))
    whole = charts.Series(f"the whole history, up to {history[-1]:,}", history, charts.GREY, dashed=True)
    return charts.line_chart([*series, whole], "model call", ceiling)


def _misses_table(results: Sequence[Totals]) -> Table:
    mask = Redactor("secrets", secrets.token_bytes(16)).mask
    texts = [text_of(message) for message in results[0].transcript]

    def quote(evidence: str) -> str:
        # A bare password shows itself to be one only by the words around it.
        is_secret = any(evidence in text and evidence not in mask(text) for text in texts)
        return "(masked)" if is_secret else mask(evidence)

    rows, unlisted = [], 0
    for result in results:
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
