"""Where the window starts, and each layer's allowance in tokens.

All of it follows from token counts and the policy, never from the question's words, so the front of the prompt
stays the same from turn to turn and providers can cache it.
"""

import math
from bisect import bisect_left, bisect_right
from dataclasses import dataclass
from typing import NamedTuple

from contextmode.blocks import FRAME_TOKENS
from contextmode.modes.conversation.allowances import ALLOWANCES, LEAST_LINE, LEAST_LINES
from contextmode.modes.conversation.loop import Loop, plan_loop
from contextmode.modes.request import BuildRequest

# The window steps only if a step is at least so many turns of the usual size.
_STEP_TURNS = 1.75
# It moves often if a step is under this many.
_FEW_TURNS = 3
# It does not step under a smaller budget than this. Providers cache no prefix of under 1,024 tokens.
_CACHEABLE = 1500


@dataclass(slots=True)
class Plan:
    """One build's division of the budget. Turns are numbered from 0, and sizes are in tokens."""

    whole: bool
    """The entire conversation fits."""
    turns: int
    """How many turns precede the current one."""
    first_turn: int
    """The window's first turn."""
    first_whole_turn: int
    """From here on the turns come before recall, and keep their tool results."""
    last_turns_fit: bool
    """If not, that is only the latest turn, and it may be cut."""
    start: int
    """The position of the window's first message."""
    stepped_at: float
    """The log position at which the window last moved."""
    moves_often: bool
    """The window moves every turn or two, so a provider's cache saves little on it."""
    tool_cap: int
    """The most that an older tool result takes."""
    constraints: int
    summaries: int
    facts: int
    recall: int
    """The most that recall may take; 0 if it is off."""
    beside_last_turns: int
    """About what recall would have if the summaries and the rest of the window gave way to it."""
    spare: int
    """What the window and everything else leave, which recall can take without displacing anything."""
    loop: Loop
    """The current turn: its question, then its tool loop."""


class _Layers(NamedTuple):
    """The allowances that follow from the policy and the free budget alone."""

    stable: int
    """The window and the memory in front of it, together."""
    summaries: int
    facts: int
    recall: int


def make_plan(request: BuildRequest, state_tokens: int, memory_tokens: int = 0) -> Plan:
    """Divide the free budget, given the sizes of the task state and of the memory in front of the window."""
    policy, history, free = request.policy, request.history, request.free
    turns = bisect_left(history.turn_starts, request.turn_start)
    tool_cap = max(LEAST_LINES, int(ALLOWANCES.old_tool_result * policy.max_tokens))
    step = _step(request, turns, tool_cap)
    layers = _layers(request, has_long_turns=not step)
    step = step if policy.max_tokens >= _CACHEABLE else 0
    past = history.offsets()[request.turn_start]
    others = request.claimed + state_tokens
    beside = others + (free - layers.stable if _recalls_other_sessions(request) else 0)
    loop = plan_loop(request, beside and beside + 2 * FRAME_TOKENS)
    # The rest is planned around the room held for the tool loop, and not its size, so that steps only append.
    question = loop.question_tokens + (0 if loop.is_short else loop.held)
    window_cap = policy.window_tokens or free
    fits = past + loop.tokens + (beside and beside + 2 * FRAME_TOKENS) <= free and past <= window_cap

    earliest = _earliest_turn(request, turns)
    first_whole, last_turns_fit = (
        (earliest, True) if fits else _last_turns(request, earliest, turns, question)
    )
    sizes = _TurnSizes(request, turns, first_whole, tool_cap, step)
    room = min(min(layers.stable, free - others - question) - memory_tokens, window_cap)
    first_turn = earliest if fits else min(max(earliest, sizes.first_within(room)), first_whole)

    sure = sizes.since(first_whole) + question if last_turns_fit else 0
    return Plan(
        whole=fits and not first_turn,
        turns=turns,
        first_turn=first_turn,
        first_whole_turn=first_whole,
        last_turns_fit=last_turns_fit,
        start=sizes.position(first_turn),
        stepped_at=math.inf if first_turn == earliest else sizes.stepped_at(first_turn, layers),
        moves_often=step * turns < _FEW_TURNS * past,
        tool_cap=tool_cap,
        constraints=min(int(policy.constraint_share * free), max(free - sure, LEAST_LINE)),
        summaries=layers.summaries,
        facts=layers.facts,
        recall=layers.recall,
        beside_last_turns=max(
            0, free - others - max(sure, question) - max(0, memory_tokens - layers.summaries)
        ),
        spare=max(0, free - others - question - memory_tokens - sizes.since(first_turn)),
        loop=loop,
    )


def _step(request: BuildRequest, turns: int, tool_cap: int) -> int:
    """The tokens that the window drops at once, or 0 if that would last little more than a turn, and it slides."""
    # The free budget varies with a call's parameters, and the places where the window can start must not.
    policy = request.policy
    step = int(ALLOWANCES.step * min(policy.window_tokens or math.inf, policy.max_tokens))
    return step if step * turns >= _STEP_TURNS * request.history.offsets(tool_cap)[request.turn_start] else 0


def _layers(request: BuildRequest, has_long_turns: bool) -> _Layers:
    policy, free, shares = request.policy, request.free, request.policy.shares
    set_aside, recall = int(ALLOWANCES.set_aside * free), int(ALLOWANCES.recall * free)
    if policy.recall_scope == "off" or policy.recall_tokens == 0:
        recall = 0
    elif policy.recall_tokens is not None:
        # Strong matches may take up to twice what the application set aside for recall.
        set_aside, recall = min(policy.recall_tokens, recall), min(2 * policy.recall_tokens, recall)
    stable = free - set_aside
    unit = stable / (shares.recent + shares.summary + shares.facts)
    unit *= ALLOWANCES.memory_beside_long_turns if has_long_turns else 1
    summaries, facts = {
        "window": (0, 0),
        "summary": (shares.summary and stable / 2, 0),
        "entity": (0, shares.facts and ALLOWANCES.only_facts * free),
        "hybrid": (
            shares.summary and max(unit * shares.summary, min(LEAST_LINE, free / 10)),
            shares.facts and max(unit * shares.facts, min(LEAST_LINES, free / 6)),
        ),
    }[policy.strategy]
    return _Layers(
        stable,
        int(summaries),
        int(min(facts, free if policy.fact_tokens is None else policy.fact_tokens)),
        recall,
    )


def _recalls_other_sessions(request: BuildRequest) -> bool:
    user = request.user
    return (
        user is not None and request.policy.recall_scope == "user" and len(user.live) > len(request.view.live)
    )


def _earliest_turn(request: BuildRequest, turns: int) -> int:
    """The first turn that the strategy lets into the window, whatever room there is."""
    policy = request.policy
    most = {"window": policy.window_turns, "summary": policy.verbatim_turns, "entity": 0}.get(policy.strategy)
    return 0 if most is None else max(0, turns - most)


def _last_turns(request: BuildRequest, earliest: int, turns: int, question: int) -> tuple[int, bool]:
    """The first of the turns that come before recall, and whether those are sure to be whole."""
    if earliest == turns:
        return turns, True
    policy, free, history = request.policy, request.free, request.history

    def fit(first: int, room: float) -> bool:
        size = history.offsets()[request.turn_start] - history.offsets()[history.turn_starts[first]]
        return size <= min(room, ALLOWANCES.latest_turn * free - question, policy.window_tokens or free)

    first = max(earliest, turns - policy.verbatim_turns)
    return (first, True) if fit(first, ALLOWANCES.last_turns * free) else (turns - 1, fit(turns - 1, free))


class _TurnSizes:
    """The sizes of the turns before the current one, as the window would send them."""

    def __init__(self, request: BuildRequest, turns: int, first_whole: int, tool_cap: int, step: int) -> None:
        self._history, self._stop, self._turns = request.history, request.turn_start, turns
        self._capped, whole = request.history.offsets(tool_cap), request.history.offsets()
        start = self.position(first_whole)
        self._total = self._capped[start] + whole[self._stop] - whole[start]
        self._step = max(1, step)

    def position(self, turn: int) -> int:
        return self._history.turn_starts[turn] if turn < self._turns else self._stop

    def before(self, turn: int) -> int:
        return self._capped[self.position(turn)]

    def since(self, turn: int) -> int:
        return self._total - self.before(turn)

    def first_within(self, room: int) -> int:
        """The first turn of a window of at most `room` tokens, which has dropped a whole number of steps."""
        dropped = math.ceil((self._total - room) / self._step) * self._step
        return bisect_left(range(self._turns), dropped, key=self.before)

    def stepped_at(self, turn: int, layers: _Layers) -> float:
        """The earliest log position at which the window could have come to start at `turn`."""
        narrowest = layers.stable - layers.summaries - layers.facts
        total = max(self.before(turn - 1) // self._step * self._step + narrowest, layers.stable)
        moved = bisect_right(self._capped, total)
        return self._history.entries[moved].seq if moved < self._stop else math.inf
