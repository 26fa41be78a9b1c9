"""When the running tool loop is compacted, and how much room is held for it.

A loop only grows until it is over its room, and is then compacted well below that. Both follow from the steps'
stored sizes alone, so every worker finds the same compactions without having seen the earlier prompts.
"""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from contextmode.assemble.shrink import identifiers_in, least_tokens
from contextmode.assemble.turns import USEFUL_TOKENS, Step, into_steps
from contextmode.assemble.typed_frames import as_sent
from contextmode.modes.conversation.allowances import ALLOWANCES
from contextmode.modes.request import BuildRequest
from contextmode.text.outlines import opens_as_json
from contextmode.view.history import CacheKey

# Shares of the free budget that a long loop leaves: to earlier turns, to those with all else, and to its question.
_PAST_SHARE, _BESIDE_SHARE, _QUESTION_SHARE = 0.3, 0.5, 0.6
# Earlier turns need about this much under any budget, for their identifiers and the last exchange.
_LEAST_PAST = 600
# About what a line of identifiers costs, and each identifier in it.
_LINE_TOKENS, _IDENTIFIER_TOKENS = 15, 6
# A compaction frees room for this many steps of the recent size, so that four in five only append. The half is for
# steps that turn out a little larger.
_STEPS_FREED = 5.5
_RECENT_STEPS = 16
# That is at least and at most these shares of the room. Freeing less costs more in the provider's cache, and
# freeing more loses what the agent is working with.
_LEAST_FREED, _MOST_FREED = 0.25, 0.55
# Under a small budget the second matters more. So no more than the first share is freed up to the first budget,
# and the bound rises to the second share at the second.
_BUDGETS, _FREED_BY_BUDGET = (8000, 16_000), (0.2, _MOST_FREED)
# Beside the last two steps, this share of the room is kept for those before them, even if less is then freed.
_EARLIER_SHARE = 0.2
# A step that cannot be whole takes nearly all the room, and leaves this much for short steps after it.
_FREED_BY_OVERSIZED = 0.15
# Room is held in these shares of the free budget. The first is what the window never takes, so it need not move.
_HELD_SHARES = (ALLOWANCES.set_aside, 0.35)
# The room is a multiple of this fraction of the budget, so a few tokens more or less beside it seldom move it.
_ROOM_STEPS = 80
# Under a smaller free budget, every token is worth more than the little that a provider could cache.
_WORTH_HOLDING = 2000


class Compaction(NamedTuple):
    """The first `steps` steps are fitted into `limit` tokens, and later ones follow whole."""

    steps: int = 0
    limit: int = 0


class Loop(NamedTuple):
    """The current turn."""

    question: Step
    """Empty if there is no current turn."""
    tokens: int
    """The whole turn's size."""
    question_room: int
    """The most that the question may take."""
    steps: Sequence[Step] = ()
    stored: int = 0
    """How many of the steps are stored and cannot change."""
    held: int = 0
    """The room held for the steps. It stays the same while they grow within it."""
    compaction: Compaction = Compaction()
    is_short: bool = False
    """The rest of the prompt is planned as it was before the first step, and gives way only if it has to."""

    @property
    def question_tokens(self) -> int:
        return min(self.question[0].tokens, self.question_room) if self.question else 0


@dataclass(slots=True)
class _Progress:
    """What earlier builds worked out about a turn, so that a step costs the same however many came before."""

    read: int = 0
    """How many of the turn's messages are in `steps`, which starts with the question."""
    steps: list[Step] = field(default_factory=list)
    offsets: list[int] = field(default_factory=lambda: [0])
    """The tokens before each step, and after the last."""
    has_data: bool = False
    """Whether any of their results is JSON."""
    planned_for: tuple[int, ...] = ()
    """The room and the budget under which `compaction` was the last."""
    compaction: Compaction = field(default_factory=Compaction)


@dataclass(frozen=True, slots=True)
class _TurnProgress(CacheKey[_Progress]):
    start: int
    language: str


def plan_loop(request: BuildRequest, others: int) -> Loop:
    """Plan the current turn, where modes and task state want `others` tokens beside it."""
    free, past = request.free, request.history.offsets()[request.turn_start]
    if len(request.turn) < 2 and all(entry.message.role == "user" for entry in request.turn):
        question = [as_sent(entry, request.tokenizer, request.labels) for entry in request.turn]
        return Loop(question, sum(entry.tokens for entry in question), free)
    key = _TurnProgress(request.turn_start, request.labels["language"])
    progress = request.history.cached(key, _Progress)
    (question, *steps), offsets = _read(request, progress)
    stored = max(0, len(progress.steps) - 1)
    wanted = past + _identifier_room(steps, stored, progress, free)
    beside = min(others + min(wanted, max(int(_PAST_SHARE * free), _LEAST_PAST)), int(_BESIDE_SHARE * free))
    asked, room = _rooms(request, offsets[1], steps, beside)
    size = offsets[-1] - offsets[1]
    if size <= room or offsets[-1] + past + others <= free:
        shares = [int(share * free) for share in _HELD_SHARES]
        held = min([room, *(share for share in shares if share >= size)]) if free >= _WORTH_HOLDING else 0
        held = max(size, held) if steps else 0
        loop = Loop(question, offsets[-1], max(asked, free - beside - held), steps, stored, held)
        return loop._replace(is_short=free >= _WORTH_HOLDING and 0 < held <= shares[0])
    compaction = _last_compaction(request, progress, offsets, room)
    return Loop(question, offsets[-1], asked, steps, stored, room, compaction)


def _rooms(request: BuildRequest, question: int, steps: Sequence[Step], beside: int) -> tuple[int, int]:
    """The most that the question and the steps may each take, once the loop is long."""
    free = request.free
    asked = min(question, int(_QUESTION_SHARE * free))
    room = max(free - beside - asked, (free - asked) // 2)
    if free >= _WORTH_HOLDING or not steps:
        return asked, room - room % max(1, request.policy.max_tokens // _ROOM_STEPS)
    # An agent that does not see its latest step makes it again, so only the question's start comes before that.
    least = sum(least_tokens(entry, request.tokenizer) for entry in steps[-1]) + USEFUL_TOKENS
    least += min(steps[-1][0].tokens, free // 4)
    room = max(room, min(least, free - min(asked, max(USEFUL_TOKENS // 2, free // 8))))
    return min(asked, free - room), room


def _last_compaction(request: BuildRequest, progress: _Progress, offsets: list[int], room: int) -> Compaction:
    """Play the loop on from the last compaction that is known, compacting whenever it is over its room."""
    budget, is_small = request.policy.max_tokens, request.free < _WORTH_HOLDING
    if progress.planned_for != (room, budget, is_small):
        progress.planned_for, progress.compaction = (room, budget, is_small), Compaction()
    compaction = progress.compaction
    while compaction.limit + offsets[-1] - offsets[compaction.steps + 1] > room:
        over = bisect_right(offsets, offsets[compaction.steps + 1] + room - compaction.limit) - 1
        compaction = Compaction(over, room if is_small else _limit(offsets, over, room, budget))
        if over < len(progress.steps):
            progress.compaction = compaction
    return compaction


def _read(request: BuildRequest, progress: _Progress) -> tuple[list[Step], list[int]]:
    """The turn's steps and their offsets. Only the messages since the last build are read."""
    new = request.turn[progress.read :]
    # Read from the middle of a turn, the steps gain a stand-in for its question.
    steps = into_steps(new, request.tokenizer, request.labels)[bool(progress.steps) :]
    offsets = list(accumulate((sum(e.tokens for e in step) for step in steps), initial=progress.offsets[-1]))
    # A step can gain results until a later one is stored.
    closed = max((number for number, step in enumerate(steps) if step[0].handle), default=0)
    turn = progress.steps + steps, progress.offsets + offsets[1:]
    if closed:
        progress.read += [entry.key for entry in new].index(steps[closed][0].key)
        progress.steps += steps[:closed]
        progress.has_data |= any(map(_has_data, steps[:closed]))
        progress.offsets += offsets[1 : closed + 1]
    return turn


def _identifier_room(steps: list[Step], stored: int, progress: _Progress, free: int) -> int:
    """The room for the identifiers of cleared results, which are listed beside the loop."""
    if free >= _WORTH_HOLDING:  # It must not change from step to step.
        return _LEAST_PAST * (progress.has_data or any(map(_has_data, steps[stored:])))
    found = (identifiers_in(entry) for step in steps[-_RECENT_STEPS:-1] for entry in step[1:])
    return sum(_LINE_TOKENS + _IDENTIFIER_TOKENS * len(each) for each in found if each)


def _has_data(step: Step) -> bool:
    return any(opens_as_json(entry.message.text) for entry in step[1:])


def _limit(offsets: list[int], count: int, room: int, budget: int) -> int:
    """What the first `count` steps are compacted to."""
    sizes = [offsets[step + 1] - offsets[step] for step in range(max(1, count - _RECENT_STEPS), count + 1)]
    for_earlier = int(_EARLIER_SHARE * room)
    if sizes[-1] > room:
        return room - int(_FREED_BY_OVERSIZED * room)
    usual = sum(min(size, room // 2) for size in sizes) / len(sizes)
    freed = min(
        max(_STEPS_FREED * usual, _LEAST_FREED * room), np.interp(budget, _BUDGETS, _FREED_BY_BUDGET) * room
    )
    last = sum(sizes[-2:]) if sum(sizes[-2:]) <= room else sizes[-1]
    limit = max(room - int(freed), last + for_earlier)
    # Where not even a short step would fit in what is freed, freeing it is only a loss.
    return limit if room - limit >= min(sizes) else room
