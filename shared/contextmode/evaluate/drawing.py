"""A replay as tables and charts."""

import secrets
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import cycle
from statistics import fmean

from markupsafe import Markup

from contextmode.assemble.drawing import draw_trace
from contextmode.assemble.prompt import Prompt
from contextmode.display import charts
from contextmode.display.html import Content, draw_table, heading, page, tag
from contextmode.display.table import Table
from contextmode.evaluate.checks import text_of
from contextmode.evaluate.outcomes import Totals, Turn, place
from contextmode.text.redact import Redactor

_MEASURES = {
    "reuse": "the share of the earlier wording that the reply repeats",
    "last": "the three latest messages are whole",
    "task": "the first request is whole",
    "files": "every file written so far is named",
    "edits": "the text that the reply replaces in a file is shown",
}
_LISTED_MISSES = 5
"""For each policy, so that a poor one does not push the others off the page."""
_HEADROOM = 1.5
"""The chart's height in budgets. A long history would otherwise flatten every policy."""


def report_tables(results: Sequence[Totals]) -> list[Table]:
    """The figures of a replay, as the terminal, the page and `str()` all give them."""
    return [_scores_table(results), _summary_table(results)]


def _scores_table(results: Sequence[Totals]) -> Table:
    title = "Does the prompt hold what the real reply used?"
    scored = [[turn for turn in result.turns if turn.scores] for result in results]
    if not any(scored):
        most = max((turn.history_tokens for turn in results[0].turns), default=0)
        note = f"The history always fits the budget, at up to {most:,} tokens. Try a smaller budget."
        return Table(title, (), (), note=note)
    # Reuse is listed even if no reply had any, so that nobody takes its absence for a good score.
    measures = [
        m for m in _MEASURES if m == "reuse" or any(getattr(r.scores, m) is not None for r in results)
    ]
    rows = [
        (
            result.name,
            *(_score(turns, measure) for measure in measures),
            f"{replace(result, turns=tuple(turns)).billed_tokens:,.0f}" if turns else "-",
        )
        for result, turns in zip(results, scored, strict=True)
    ]
    notes = [
        "Only replies whose history was over the budget count; in brackets, how many each measure applies to."
    ]
    notes += (f"{measure.title()}: {_MEASURES[measure]}." for measure in measures)
    notes.append("Bill: full-price tokens a call. No model was called.")
    numbers = (*map(str.title, measures), "Bill")
    return Table(title, ("Policy", *numbers), rows, numbers, note=" ".join(notes))


def _score(turns: Sequence[Turn], measure: str) -> str:
    values = [value for turn in turns if (value := getattr(turn.scores, measure)) is not None]
    return f"{fmean(values):.0%} ({len(values):,})" if values else "-"


def _summary_table(results: Sequence[Totals]) -> Table:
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
    return Table(
        "Probes, and the cost of all calls", ("Policy", *numbers), rows, numbers, note=" ".join(notes)
    )


def draw_report(results: Sequence[Totals]) -> Iterator[Markup]:
    coloured = list(zip(results, cycle(charts.PALETTE), strict=False))
    yield from map(draw_table, report_tables(results))
    reuse = _share_bars("Reuse", coloured, lambda result: result.scores.reuse)
    retention = _share_bars("Retention", coloured, lambda result: result.retention)
    yield tag("div.pair", reuse, retention, _cost_bars(coloured))
    if results[0].turns:
        yield from _token_chart(coloured)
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


def _share_bars(
    title: str, results: Sequence[tuple[Totals, str]], share_of: Callable[[Totals], float | None]
) -> Content:
    amounts = [
        charts.Amount(result.name, share, f"{share:.0%}", colour)
        for result, colour in results
        if (share := share_of(result)) is not None
    ]
    return tag("div", heading(title, "more is better"), charts.bars(amounts, 1)) if amounts else ""


def _cost_bars(results: Sequence[tuple[Totals, str]]) -> Markup:
    first = results[0][0]
    unit = "full-price tokens a call" if first.cost is None else f"for {first.pricing.calls:,} calls"
    amounts = []
    for result, colour in results:
        written = f"{result.billed_tokens:,.0f}" if result.cost is None else f"{result.cost:,.2f}"
        amounts.append(charts.Amount(result.name, result.billed_tokens, written, colour))
    return tag("div", heading("Cost", unit), charts.bars(amounts, max(amount.value for amount in amounts)))


def _token_chart(results: Sequence[tuple[Totals, str]]) -> Iterator[Markup]:
    all_turns = results[0][0].turns
    longest = max(all_turns, key=lambda turn: turn.history_tokens).conversation
    yield heading("Tokens over the turns", "in the longest conversation" if longest else "")
    history = [turn.history_tokens for turn in all_turns if turn.conversation == longest]
    series = [
        charts.Series(result.name, [t.tokens for t in result.turns if t.conversation == longest], colour)
        for result, colour in results
    ]
    tallest = max(max(each.values) for each in series)
    ceiling = max(tallest, min(history[-1], _HEADROOM * tallest))
    whole = charts.Series(f"the whole history, up to {history[-1]:,}", history, charts.GREY, dashed=True)
    yield charts.line_chart([*series, whole], "model call", ceiling)


def _misses_table(results: Sequence[Totals]) -> Table:
    mask = Redactor("secrets", secrets.token_bytes(16)).mask
    texts = [text_of(message) for message in results[0].transcript]

    def quote(evidence: str) -> str:
        # A bare password shows itself to be one only by the words around it.
        is_secret = any(evidence in text and evidence not in mask(text) for text in texts)
        return "(masked)" if is_secret else mask(evidence)

    rows, unlisted = [], 0
    for result in results:
        found = [
            (f"Call after {place(t.after, t.conversation)}", "", "; ".join(t.problems))
            for t in result.faulty_turns
        ]
        for outcome in result.failures:
            after = outcome.probe.after or len(result.transcript)
            asked = outcome.probe.question or f"Reply after {place(after, outcome.conversation)}"
            found += [(asked, "", problem) for problem in outcome.problems]
            found += [(asked, miss.text, miss.reason) for miss in outcome.misses]
        rows += [(result.name, mask(asked), quote(text), why) for asked, text, why in found[:_LISTED_MISSES]]
        unlisted += len(found[_LISTED_MISSES:])
    columns = ("Probe", "Missing", "Why")
    note = f"And {unlisted:,} more." if unlisted else ""
    return Table("What was lost, and why", ("Policy", *columns), rows, prose=columns, note=note)
