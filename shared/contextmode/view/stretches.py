"""Segments and extractive summaries of stretches of a history."""

from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise

from contextmode.distill.segments import Turn, segment_ends
from contextmode.distill.summaries import extractive_summary, telling_sentences
from contextmode.policy import Policy
from contextmode.recall.index import unpack_terms
from contextmode.records import Record
from contextmode.view.entry import Entry
from contextmode.view.history import SceneHistory, starts_sitting

_MESSAGES_READ = 6


def segments(history: SceneHistory, start: int, stop: int, policy: Policy) -> Iterator[int]:
    """Where the closed segments between two positions end."""
    return segment_ends(_turns(history.entries, start, stop), policy.segment_turns, policy.segment_tokens)


def summarise(
    history: SceneHistory,
    start: int,
    stop: int,
    limit: int,
    count: Callable[[str], int],
    shown: Sequence[int] = (),
) -> str:
    """An extractive summary, without the messages at the places that are `shown` already.

    It reads only the most salient message of each equal part, so it covers any length at the same cost.
    """
    salience = history.snapshot(stop).salience[start:stop].copy()
    salience[[position - start for position in shown]] = -1
    parts = min(len(salience), _MESSAGES_READ + limit // 30)
    edges = [len(salience) * part // parts for part in range(parts + 1)]
    positions = [start + low + int(salience[low:high].argmax()) for low, high in pairwise(edges)]
    read = (
        position
        for position in positions
        if position not in shown and history.entries[position].message.role != "tool"
    )
    return extractive_summary((_sentences(history, position) for position in read), limit, count)


def span(history: SceneHistory, summary: Record) -> tuple[int, int] | None:
    """The positions that a stored summary covers, if its messages are all still there and together."""
    first = history.positions.get((summary.session_id, summary.sources[0]))
    last = history.positions.get((summary.session_id, summary.sources[-1]))
    if first is None or last is None or last - first + 1 != len(summary.sources):
        return None
    return first, last + 1


def _sentences(history: SceneHistory, position: int) -> list[tuple[float, int, str]]:
    entry = history.entries[position]
    message = entry.message
    stated = [fact.text for fact in entry.facts if fact.record.origin == "rule"]
    found = history.cached(
        ("sentences", entry.key),
        lambda: telling_sentences(message.speaker, message.text, message.role == "user", stated),
    )
    # Constraints have their own section, and what was taken back must not read as current. Nor may
    # "not that order" follow a sentence about some other order.
    skipped = [
        fact.text for fact in entry.facts if fact.kind == "constraint" or fact.record.action == "withdraw"
    ]
    skipped += [fact.text if fact in entry.facts else fact.value or "" for fact in history.outdated(position)]
    skipped = [" ".join(text.split()) for text in skipped]
    return [sentence for sentence in found if not any(text in sentence[2] for text in skipped)]


def _turns(entries: list[Entry], start: int, stop: int) -> Iterator[Turn]:
    first = start
    for position in range(start + 1, stop + 1):
        after = entries[position].message.role if position < stop else "user"
        if after == "user" or (after == "assistant" and entries[position - 1].message.role == "tool"):
            members = entries[first:position]
            yield Turn(
                end=position,
                tokens=sum(entry.tokens for entry in members),
                terms=frozenset(unpack_terms(b"".join(entry.terms[:400] for entry in members))),
                after_pause=first > 0 and starts_sitting(entries[first - 1], entries[first]),
                is_step=entries[first].message.role != "user",
            )
            first = position
