"""A replay as tables and charts."""

import secrets
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from itertools import cycle
from operator import attrgetter

from markupsafe import Markup

from contextmode.assemble.drawing import draw_trace
from contextmode.assemble.prompt import Prompt
from contextmode.display import charts
from contextmode.display.html import Content, draw_table, heading, page, tag
from contextmode.display.table import Table
from contextmode.evaluate.checks import text_of
from contextmode.evaluate.measures import mean_scores
from contextmode.evaluate.outcomes import Totals, Turn, place
from contextmode.text.redact import Redactor

_MEASURES = {
    "reuse": "of the earlier wording that the reply repeats, the share in the prompt",
    "last": "the three latest messages are whole",
    "task": "the first request is whole",
    "files": "of the files written so far, the share that is named",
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
    scores = [turn.scores for turn in turns if turn.scores and getattr(turn.scores, measure) is not None]
    return f"{getattr(mean_scores(scores), measure):.0%} ({len(scores):,})" if scores else "-"


def _summary_table(results: Sequence[Totals]) -> Table:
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
    title = "Probes, and the cost of all calls"
    return Table(title, ("Policy", *numbers), list(map(_figures, results)), numbers, note=" ".join(notes))


def draw_report(results: Sequence[Totals]) -> Iterator[Markup]:
    yield from map(draw_table, report_tables(results))
    cost = _bars(results, "billed_tokens", ",.0f", "Cost", "full-price tokens a call")
    if results[0].cost is not None:
        cost = _bars(results, "cost", ",.2f", "Cost", f"for {results[0].pricing.calls:,} calls")
    reuse = _bars(results, "scores.reuse", ".0%", "Reuse", "more is better")
    yield tag("div.pair", reuse, _bars(results, "retention", ".0%", "Retention", "more is better"), cost)
    if results[0].turns:
        yield from _token_chart(results)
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
    passed = f"{len(result.outcomes) - len(result.failures)}/{len(result.outcomes)}"
    retention = "-" if result.retention is None else f"{result.retention:.0%} ({passed})"
    return result.name, retention, *tokens, cost, str(len(result.faulty_turns))


def _bars(results: Sequence[Totals], figure: str, layout: str, title: str, aside: str) -> Content:
    """A bar for each result that has this figure. A percentage is drawn against 100, and others against the largest."""
    amounts = [
        charts.Amount(result.name, value, format(value, layout), colour)
        for result, colour in zip(results, cycle(charts.PALETTE))
        if (value := attrgetter(figure)(result)) is not None
    ]
    whole = 1 if layout.endswith("%") else max(amount.value for amount in amounts)
    return tag("div", heading(title, aside), charts.bars(amounts, whole)) if amounts else ""


def _token_chart(results: Sequence[Totals]) -> Iterator[Markup]:
    all_turns = results[0].turns
    longest = max(all_turns, key=lambda turn: turn.history_tokens).conversation
    yield heading("Tokens over the turns", "in the longest conversation" if longest else "")
    history = [turn.history_tokens for turn in all_turns if turn.conversation == longest]
    series = [
        charts.Series(result.name, [t.tokens for t in result.turns if t.conversation == longest], colour)
        for result, colour in zip(results, cycle(charts.PALETTE))
    ]
    tallest = max(max(each.values) for each in series)
    ceiling = max(tallest, min(history[-1], _HEADROOM * tallest))
    whole = charts.Series(f"the whole history, up to {history[-1]:,}", history, charts.GREY, dashed=True)
    yield charts.line_chart([*series, whole], "model call", ceiling)


def _misses_table(results: Sequence[Totals]) -> Table:
    mask = cache(Redactor("secrets", secrets.token_bytes(16)).mask)
    texts = [text_of(message) for message in results[0].transcript]

    def quote(evidence: str) -> str:
        # A bare password shows itself to be one only by the words around it.
        is_secret = evidence and any(evidence in text and evidence not in mask(text) for text in texts)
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
