"""Where the window starts, and each layer's allowance.

All of it follows from stored token counts and the policy, never from the question's words, so the front of
the prompt stays the same from turn to turn and providers can cache it.
"""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from contextmode.assemble.turns import Step, into_steps
from contextmode.blocks import FRAME_TOKENS
from contextmode.modes.request import BuildRequest

_RECALL_SHARE = 0.75
_STEPPING_TURNS = 4
_LEAST_TOOL_CAP = 150
_HISTORY_BESIDE_LOOP = 0.4


@dataclass(slots=True)
class Plan:
    """Turns are numbered from 0 here."""

    whole: bool
    """The entire conversation fits."""
    turns: int
    """How many turns precede the current one."""
    first_turn: int
    first_whole_turn: int
    """From here on the turns claim room early, and keep their tool results."""
    last_turns_fit: bool
    """If not, only the previous turn claims room early."""
    start: int
    """The place of the window's first message."""
    stepped_at: float
    """The log position at which the window last moved."""
    tool_cap: int
    previous_turn: int
    """The most that it may take, if the last turns do not fit."""
    summaries: int
    facts: int
    recall: int
    steps: list[Step]
    """The current turn: its question, then its tool loop."""
    loop_room: int
    """The most that the tool loop may take."""


def make_plan(request: BuildRequest, state_tokens: int) -> Plan:
    policy, history, free = request.policy, request.history, request.free
    starts, offsets = history.turn_starts, history.offsets()
    turns = bisect_left(starts, request.turn_start)
    steps = into_steps(request.turn, request.tokenizer, request.labels)
    recall = min(policy.recall_tokens, int(_RECALL_SHARE * free)) if policy.recall_scope != "off" else 0
    stable = free - max(recall, free // 8)
    shares = policy.shares
    summaries = shares.summary if policy.strategy in ("hybrid", "summary") else 0
    facts = shares.facts if policy.strategy in ("hybrid", "entity") else 0
    unit = stable / (shares.recent + summaries + facts)
    window = min(int(unit * shares.recent), policy.window_tokens or free)

    history_tokens = offsets[request.turn_start]
    current = sum(entry.tokens for step in steps for entry in step)
    others = request.claimed + state_tokens
    if request.user and policy.recall_scope == "user" and len(request.user.live) > len(request.view.live):
        others += recall
    fits = history_tokens + current + (
        others and others + FRAME_TOKENS * 3 // 2
    ) <= free and history_tokens <= (policy.window_tokens or free)
    tool_cap = max(_LEAST_TOOL_CAP, policy.max_tokens // 20)
    first_turn, moved_by = 0, 0
    if not fits and turns:
        weights = history.offsets(tool_cap)
        first_turn, moved_by = step_back(
            lambda turn: weights[starts[turn]], turns, weights[request.turn_start], window
        )
    latest = {"window": policy.window_turns, "summary": policy.verbatim_turns, "entity": 0}.get(
        policy.strategy
    )
    if latest is not None and turns - latest > first_turn:
        first_turn, moved_by = turns - latest, turns

    first_whole_turn = max(
        0, turns - (policy.verbatim_turns if latest is None else min(latest, policy.verbatim_turns))
    )
    last_turns = history_tokens - offsets[starts[first_whole_turn]] if first_whole_turn < turns else 0
    last_turns_fit = fits or last_turns <= min(policy.max_tokens // 4, policy.window_tokens or free)
    if not last_turns_fit:
        first_whole_turn = turns - 1
    first_turn = min(first_turn, first_whole_turn)
    if policy.strategy == "summary":
        unit = (stable - min(window, policy.max_tokens // 4)) / (2 * shares.summary or 1)
    beside_loop = others + min(history_tokens, int(_HISTORY_BESIDE_LOOP * free))
    return Plan(
        whole=fits and not first_turn,
        turns=turns,
        first_turn=first_turn,
        first_whole_turn=first_turn if fits else first_whole_turn,
        last_turns_fit=last_turns_fit,
        start=starts[first_turn] if first_turn < turns else request.turn_start,
        stepped_at=history.entries[starts[moved_by] - 1].seq if 0 < moved_by < turns else math.inf,
        tool_cap=tool_cap,
        previous_turn=policy.window_tokens or max(window, free // 3),
        summaries=int(unit * summaries),
        facts=min(
            policy.fact_tokens,
            free // 2 if policy.strategy == "entity" else max(int(unit * facts), free // 6),
        )
        if facts
        else 0,
        recall=recall,
        steps=steps,
        loop_room=free if fits or not steps else free - steps[0][0].tokens - beside_loop,
    )


def step_back(offset: Callable[[int], int], count: int, total: int, allowance: int) -> tuple[int, int]:
    """The first of `count` items to keep, and how many there were when that last changed.

    The kept run grows to its allowance and then drops to about half. Under four items, it just slides.
    """
    excess = total - allowance
    if excess <= 0:
        return 0, 0
    items: Sequence[int] = range(count)
    if allowance * count < _STEPPING_TURNS * total:
        return bisect_left(items, excess, key=offset), count
    half = max(1, allowance // 2)
    dropped = -(-excess // half) * half
    return bisect_left(items, dropped, key=offset), bisect_right(
        items, dropped - half + allowance, key=offset
    )
