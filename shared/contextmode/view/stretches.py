"""Segments and extractive summaries of stretches of a history."""

import math
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from itertools import chain, pairwise, zip_longest
from typing import NamedTuple

from contextmode.blocks import MessageKey
from contextmode.distill.segments import Turn, segment_ends
from contextmode.distill.summaries import Sentence, ask_and_outcome, prose_sentences
from contextmode.policy import Policy
from contextmode.recall.index import unpack_terms
from contextmode.recall.passages import unpack_passages
from contextmode.records import Record
from contextmode.text.quoting import label
from contextmode.view.entry import Entry
from contextmode.view.history import CacheKey, SceneHistory, starts_sitting

# The tokens of a turn's line in a summary, and of the break and indent after it.
_USUAL_LINE = 55
_LINE_BREAK = 2
# How many turns compete for each line, and how much of a message is read. Both bound the work.
_TURNS_READ = 4
_READ_CHARS = 20_000


class _TurnLine(NamedTuple):
    position: int
    ask: str
    text: str
    """The ask, then the outcome."""
    worth: float


@dataclass(frozen=True, slots=True)
class _Sentences(CacheKey[list[Sentence]]):
    message: MessageKey


def segments(history: SceneHistory, start: int, stop: int, policy: Policy) -> Iterator[int]:
    """Where the closed segments between two positions end."""
    return segment_ends(_turns(history.entries, start, stop), policy.segment_turns, policy.segment_tokens)


def summarise(
    history: SceneHistory,
    start: int,
    stop: int,
    limit: int,
    count: Callable[[str], int],
    shown: Collection[int] = (),
) -> str:
    """What was asked between two positions and how it came out, a turn a line, within `limit` tokens.

    It reads only a few turns of each equal part, so it covers any length at the same cost. The messages at the
    positions that are `shown` already are not quoted again.
    """
    first, last = history.turn_of(start) - 1, history.turn_of(stop - 1)
    edges = [start, *history.turn_starts[first + 1 : last], stop]
    parts = min(last - first, max(1, limit // _USUAL_LINE))
    bounds = [(last - first) * part // parts for part in range(parts + 1)]
    ranked = []
    for low, high in pairwise(bounds):
        turns = range(low, high, math.ceil((high - low) / _TURNS_READ))
        lines = [_turn_line(history, edges[turn], edges[turn + 1], shown) for turn in turns]
        ranked.append(sorted(filter(None, lines), key=lambda line: -line.worth))
    chosen: dict[str, _TurnLine] = {}
    for line in filter(None, chain.from_iterable(zip_longest(*ranked))):
        # A turn that is too long for what is left still says what was asked.
        forms = [line.text] if chosen else [line.text, line.ask]
        text = next((form for form in forms if form and count(form) + _LINE_BREAK <= limit), None)
        if text and all(line.ask != other.ask for other in chosen.values()):
            chosen[text] = line
            limit -= count(text) + _LINE_BREAK
    return "\n".join(sorted(chosen, key=lambda text: chosen[text].position))


def span(history: SceneHistory, summary: Record) -> tuple[int, int] | None:
    """The positions that a stored summary covers, if its messages are all still there and together."""
    first = history.positions.get((summary.session_id, summary.sources[0]))
    last = history.positions.get((summary.session_id, summary.sources[-1]))
    if first is None or last is None or last - first + 1 != len(summary.sources):
        return None
    return first, last + 1


def _turn_line(history: SceneHistory, start: int, stop: int, shown: Collection[int]) -> _TurnLine | None:
    """A turn's line, or None if the turn says nothing, or something that no longer holds."""
    entries = history.entries
    is_asked = entries[start].message.role == "user"
    # What was taken back must not read as current, nor may "not that order" follow some other order.
    if history.outdated(start) or any(fact.record.action == "withdraw" for fact in entries[start].facts):
        return None
    if history.ledger.is_amended(*entries[start].key):
        return None
    replies = (
        at for at in range(stop - 1, start - (not is_asked), -1) if entries[at].message.role == "assistant"
    )
    reply = next((at for at in replies if entries[at].message.text), None)
    asked = _sentences(history, start) if is_asked else []
    ask, outcome = ask_and_outcome(asked, [] if reply is None else _sentences(history, reply))
    # An answer with no question before it would read as the answer to the line above.
    if start in shown or (is_asked and not ask):
        return None
    ask = ask and f"{label(entries[start].message.speaker)}: {ask}"
    if reply is not None and outcome and reply not in shown and not history.outdated(reply):
        text = f"{ask} {label(entries[reply].message.speaker)}: {outcome}".lstrip()
    else:
        text = ask
    # A turn that can be understood alone says more of a stretch than a follow-up does.
    worth = max((sentence.score for sentence in asked), default=0) + (text != ask)
    return _TurnLine(start, ask or text, text, worth) if text else None


def _sentences(history: SceneHistory, position: int) -> list[Sentence]:
    """The sentences that could stand for a message, but for constraints, which have their own section."""
    entry = history.entries[position]
    stated = [fact.text for fact in entry.facts if fact.record.origin == "rule"]
    found = history.cached(
        _Sentences(entry.key), lambda: prose_sentences(entry.spoken().message.text[:_READ_CHARS], stated)
    )
    skipped = [" ".join(fact.text.split()) for fact in entry.facts if fact.kind == "constraint"]
    return [sentence for sentence in found if not any(text in sentence.text for text in skipped)]


def _turns(entries: list[Entry], start: int, stop: int) -> Iterator[Turn]:
    first = start
    for position in range(start + 1, stop + 1):
        after = entries[position].message.role if position < stop else "user"
        if after == "user" or (after == "assistant" and entries[position - 1].message.role == "tool"):
            members = entries[first:position]
            yield Turn(
                end=position,
                tokens=sum(entry.tokens for entry in members),
                terms=frozenset(
                    unpack_terms(b"".join(next(unpack_passages(entry.passages)).terms for entry in members))
                ),
                after_pause=first > 0 and starts_sitting(entries[first - 1], entries[first]),
                is_step=entries[first].message.role != "user",
            )
            first = position
