"""The question and its tool loop, offered as messages."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import accumulate

from contextmode.assemble.shrink import least_tokens
from contextmode.assemble.turns import Step
from contextmode.blocks import FRAME_TOKENS, Block, MessageKey, Offer, PackOrder
from contextmode.modes.conversation.message_blocks import steps_block
from contextmode.modes.conversation.plan import Plan, step_back
from contextmode.modes.request import BuildRequest
from contextmode.view.history import CacheKey

_LEAST_TURN = 80
_LEAST_TEXT = 40
_ASKING_CHARS = 200


@dataclass(frozen=True, slots=True)
class _StepBlock(CacheKey[Block]):
    last: MessageKey
    tool_cap: int | None


def offer_current_turn(request: BuildRequest, plan: Plan, following: Sequence[Offer]) -> Iterator[Offer]:
    """The question and its tool loop. Each takes all it needs, short of starving the `following` offers."""
    steps, free = plan.steps, request.free
    if not steps:
        return
    question, last = _step_block(request, steps, 0, None), len(steps) - 1
    leave = for_loop = least_step = 0
    if not plan.whole:
        wanted = sum([block.tokens for offer in following for block in offer.blocks])
        leave = min(wanted and wanted + FRAME_TOKENS, free * 2 // 5) + min(request.claimed, free // 4)
        leave += min(request.history.offsets()[request.turn_start], _LEAST_TURN, free // 4)
    if last and not plan.whole:
        least_step = sum(least_tokens(entry, request.tokenizer) for entry in steps[-1]) + _LEAST_TEXT
        for_loop = max(least_step, min(sum(entry.tokens for step in steps[1:] for entry in step), free // 2))
    least_question = min(question.tokens, max(_LEAST_TEXT, free // 4))
    spare = max(0, free - least_question)
    yield Offer(
        PackOrder.QUESTION,
        [question],
        "the current question",
        leave=min(leave + for_loop, spare),
        required=True,
    )
    # What it left for others and they did not use is its own again, before anything is recalled.
    yield Offer(PackOrder.STRONG_MATCHES, [question], "the current question", required=True)
    if not last:
        return
    leave = min(
        leave + (0 if plan.whole or last == 1 else free // 10),
        max(0, free - min(question.tokens, free // 2) - least_step),
    )
    latest = [_step_block(request, steps, last, None)]
    yield Offer(PackOrder.LAST_STEP, latest, "the latest step", pool="steps", leave=leave, unbroken=True)
    first_step, first_whole_step = plan_loop(plan)
    earlier = [
        _step_block(request, steps, number, plan.tool_cap if number < first_whole_step else None)
        for number in range(last - 1, first_step - 1, -1)
    ]
    pack_order = PackOrder.LAST_TURNS if plan.whole else PackOrder.STEPS
    yield Offer(pack_order, latest + earlier, "a step of the current turn", pool="steps", unbroken=True)
    if first_step > 1:
        gone = Block("session", "", scene=request.scene, source=f"steps 1-{first_step - 1}", section="steps")
        gone.tokens = sum(entry.tokens for step in steps[1:first_step] for entry in step)
        yield Offer(PackOrder.STEPS, [gone], "too early in a long tool loop; still in the log", refused=True)


def plan_loop(plan: Plan) -> tuple[int, int]:
    """The first step that is sent, and the first that is sent whole. Both advance in large moves."""
    loop, room = plan.steps[1:], plan.loop_room
    whole = list(accumulate((sum(entry.tokens for entry in step) for step in loop), initial=0))
    if len(loop) < 2 or whole[-1] <= room:
        return 1, 1
    first_whole = min(step_back(whole.__getitem__, len(loop), whole[-1], room // 2)[0], len(loop) - 1)
    sizes = (sum(min(entry.tokens, plan.tool_cap) for entry in step) for step in loop[:first_whole])
    capped = list(accumulate(sizes, initial=0))
    return 1 + step_back(capped.__getitem__, first_whole, capped[-1], room * 2 // 5)[0], 1 + first_whole


def _step_block(request: BuildRequest, steps: Sequence[Step], number: int, tool_cap: int | None) -> Block:
    section, source = ("steps", f"step {number}") if number else ("question", "the current turn")
    # A result is cut to what the turn asks about, and a pasted text to what its own last lines ask.
    about = request.question[-_ASKING_CHARS:]
    make = partial(steps_block, [steps[number]], tool_cap, request.tokenizer, section, source, number, about)
    if number and all(entry.handle for entry in steps[number]):
        return request.history.cached(_StepBlock(steps[number][-1].key, tool_cap), make)
    return make()
