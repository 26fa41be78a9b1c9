"""Summaries of the turns before the window: fine for the latest, coarser further back."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

from contextmode.blocks import FRAME_TOKENS, Block, Offer, PackOrder
from contextmode.modes.conversation.facts import quoted_as_facts
from contextmode.modes.conversation.opening import opening_position
from contextmode.modes.conversation.plan import Plan
from contextmode.modes.request import BuildRequest
from contextmode.records import Record
from contextmode.text.quoting import quote
from contextmode.view.history import CacheKey
from contextmode.view.stretches import segments, span, summarise

# A stretch of turns is worth a label only if it has room for a line with what was asked and how it came out.
_LEAST_SUMMARY = 90
# More stretches than this would be labels with little between them.
_MOST_SUMMARIES = 6
# The tokens of a label such as "[Turns 21-40]".
_RANGE_LABEL = 10
# Each stretch further back is this many times as long.
_FAN_IN = 4


@dataclass(frozen=True, slots=True)
class _Summaries(CacheKey[list[Block]]):
    start: int
    room: int
    shown: tuple[int, ...]
    written: int
    segment: tuple[int, int]
    amendments: int
    language: str


def offer_summaries(request: BuildRequest, plan: Plan) -> Iterator[Offer]:
    history, policy = request.history, request.policy
    if not plan.start or plan.summaries < _LEAST_SUMMARY // 3:
        return
    # One that arrived since the window last moved waits for the next move, so the cached prefix holds.
    ready = len(history.summaries)
    while ready and history.summaries[ready - 1].seq > plan.stepped_at:
        ready -= 1
    shown = [history.positions[key] for key in quoted_as_facts(request, plan)]
    shown += [] if (opening := opening_position(request, plan)) is None else [opening]
    segment, language = (policy.segment_turns, policy.segment_tokens), request.labels["language"]
    amendments = history.ledger.settled + history.ledger.follow_ups.corrections
    key = _Summaries(plan.start, plan.summaries, tuple(shown), ready, segment, amendments, language)
    blocks = history.cached(key, lambda: _blocks(request, plan, history.summaries[:ready], shown))
    yield Offer(PackOrder.STABLE, blocks, "stands for turns before the window", plan.summaries + FRAME_TOKENS)


def _blocks(request: BuildRequest, plan: Plan, written: list[Record], shown: list[int]) -> list[Block]:
    """The llm's `written` summaries as far back as they fit, and extracts for the rest. Newest first."""
    history, room = request.history, plan.summaries
    ending: dict[int, list[tuple[int, Record]]] = {}
    for record in written:
        if (positions := span(history, record)) and positions[1] <= plan.start:
            ending.setdefault(positions[1], []).append((positions[0], record))
    extractive = partial(_extractive, request, shown)
    blocks: list[Block] = []
    stop = max(ending, default=0)
    if stop < plan.start:
        blocks += extractive(stop, plan.start, min(room // 3, _LEAST_SUMMARY) if stop else room)
        room -= sum(block.tokens for block in blocks)
    ended = history.ledger.ended if ending else ()
    changed = [position for fact in ended if (position := history.position_of(fact.record)) is not None]
    while stop in ending:
        # A written summary cannot be edited, so one that may repeat a changed fact gives way to those
        # that it merged, and in the end to extracts.
        last_change = max((position for position in changed if position < stop), default=-1)
        candidates = sorted(ending[stop], key=lambda pair: pair[0])
        start, record = next((pair for pair in candidates if pair[0] > last_change), candidates[-1])
        source = "the llm" if record.origin == "llm" else "extracts, in place of the llm's summary"
        block = _block(request, start, stop, record.text, source)
        if start <= last_change:
            blocks += (extracts := extractive(start, stop, min(room, _LEAST_SUMMARY)))
            room -= sum(block.tokens for block in extracts)
        elif block.tokens <= room:
            blocks += [block] if record.text else []
            room -= block.tokens
        else:
            break
        stop = start
    return blocks + extractive(0, stop, room) if stop else blocks


def _extractive(request: BuildRequest, shown: list[int], start: int, stop: int, room: int) -> list[Block]:
    """The latest segments one by one, then ever longer runs of them, back to `start`."""
    history, policy = request.history, request.policy
    slots = min(_MOST_SUMMARIES, max(1, room // _LEAST_SUMMARY))
    turn = (history.turn_of(stop - 1) // policy.segment_turns - 2) * policy.segment_turns
    near = max(start, history.turn_starts[max(0, turn)])
    edges = (
        sorted({near, *segments(history, near, stop, policy), stop}, reverse=True)[: 1 + slots // 2]
        if slots > 1
        else [stop]
    )
    reach = policy.segment_turns * _FAN_IN
    while len(edges) < slots and edges[-1] > start:
        turn = (history.turn_of(edges[-1] - 1) - 1) // reach * reach
        edges.append(max(start, history.turn_starts[turn]))
        reach *= _FAN_IN
    edges = sorted({*edges, start}, reverse=True)
    blocks = []
    for number, (last, first) in enumerate(pairwise(edges), 1):
        # What a short stretch does not use goes to the longer ones behind it.
        limit = room // (len(edges) - number) - _RANGE_LABEL
        if text := summarise(history, first, last, limit, request.tokenizer.count, shown):
            blocks.append(_block(request, first, last, text, "extracts"))
            room -= blocks[-1].tokens
    return blocks


def _block(request: BuildRequest, start: int, stop: int, text: str, author: str) -> Block:
    history = request.history
    first, last = history.turn_of(start), history.turn_of(stop - 1)
    turns = request.labels["turns" if first < last else "turn"].format(first=first, last=last)
    line = f"[{turns}] {quote(text)}\n"
    at, tokens = history.entries[stop - 1].message.at, request.tokenizer.count(line)
    source = f"turns {first}-{last} by {author}"
    return Block(
        "session",
        line,
        "background",
        history.scene,
        at,
        tokens,
        source,
        "summaries",
        order=start,
        outcome="summarised",
    )
