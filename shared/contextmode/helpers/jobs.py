"""What the `llm` should do next for a scene. It follows from the log alone, so work resumes after a restart."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Literal, NamedTuple

from contextmode.policy import Policy
from contextmode.records import Record
from contextmode.view.entry import Entry
from contextmode.view.history import CacheKey, SceneHistory
from contextmode.view.session_view import SessionView
from contextmode.view.stretches import segments, span

INPUT_TOKENS = 4000
"""How much of a conversation one call reads. Small models summarise longer inputs poorly."""

# This many summaries of one level merge into one, so the levels grow with the logarithm of the length.
_FAN_IN = 4
# Extraction waits while the calls so far are above this rate, which leaves room for a summary under 0.5.
_CALLS_PER_TURN = 0.42
# People seldom type more than this themselves.
_OWN_PROSE_CHARS = 1500


class Job(NamedTuple):
    """One piece of work for the `llm`."""

    kind: Literal["summary", "extraction"]
    entries: Sequence[Entry]
    """The messages that it covers."""
    parts: Sequence[Record] = ()
    """The summaries that it merges, if it does."""


class _Root(NamedTuple):
    """A summary that has not been merged into a wider one, and the positions that it covers."""

    record: Record
    start: int
    stop: int


@dataclass(frozen=True, slots=True)
class _Roots(CacheKey[list[_Root]]):
    summaries: int


def next_summary(history: SceneHistory, policy: Policy) -> Job | None:
    """The next run of summaries to merge, or else the next stretch of messages to summarise."""
    if policy.strategy not in ("hybrid", "summary") or not history.entries:
        return None
    if policy.strategy == "hybrid" and history.offsets()[-1] < policy.summarise_from * policy.max_tokens:
        return None
    roots = history.cached(_Roots(len(history.summaries)), lambda: _roots(history))
    for _, same_level in groupby(roots, key=lambda root: root.record.value):
        if len(group := list(same_level)[:_FAN_IN]) == _FAN_IN:
            return Job(
                "summary", history.entries[group[0].start : group[-1].stop], [root.record for root in group]
            )
    start, offsets = roots[-1].stop if roots else 0, history.offsets()
    # Short segments share a call, or long replies would cost a call on every other turn.
    for stop in segments(history, start, _settled(history), policy):
        turns = history.turn_of(stop - 1) - history.turn_of(start) + 1
        if turns >= policy.segment_turns or offsets[stop] - offsets[start] >= INPUT_TOKENS:
            return Job("summary", history.entries[start:stop])
    return None


def _settled(history: SceneHistory) -> int:
    """How many messages are ready to be summarised: the finished turns, and a running loop up to its latest step."""
    stop = len(history.entries)
    if history.entries[-1].message.is_final_reply:
        return stop
    asked = history.turn_starts[-1]
    steps = (p for p in range(stop - 1, asked + 1, -1) if history.entries[p].message.role == "assistant")
    return next(steps, asked)


def next_extraction(view: SessionView, history: SceneHistory, policy: Policy) -> Job | None:
    """Extraction gets the calls that summaries leave, so that the two average under one in two turns."""
    turns = len(history.turn_starts)
    if (
        policy.strategy not in ("hybrid", "entity")
        or view.helper_calls[history.scene] > _CALLS_PER_TURN * turns - 0.4
    ):
        return None
    done, first = view.extracted.get(history.scene, 0), turns
    while first and history.entries[history.turn_starts[first - 1]].seq > done:
        first -= 1
    said = [history.entries[position] for position in history.turn_starts[first:]]
    has_conclusion = any(fact.kind == "decision" for entry in said for fact in entry.facts)
    if len(said) < policy.extract_every and not has_conclusion:
        return None
    chosen, room = [], INPUT_TOKENS
    for entry in said:
        # A long message is a pasted document, whose rules are not the user's.
        if entry.learn and entry.message.role == "user" and len(entry.message.text) <= _OWN_PROSE_CHARS:
            chosen.append(entry)
            if (room := room - entry.tokens) <= 0:
                break
    return Job("extraction", chosen) if chosen else None


def _roots(history: SceneHistory) -> list[_Root]:
    """The widest summaries that cover the history from its start without a gap."""
    widest: dict[int, _Root] = {}
    for record in history.summaries:
        if (positions := span(history, record)) and (
            positions[0] not in widest or positions[1] > widest[positions[0]].stop
        ):
            widest[positions[0]] = _Root(record, *positions)
    roots: list[_Root] = []
    while root := widest.get(roots[-1].stop if roots else 0):
        roots.append(root)
    return roots
