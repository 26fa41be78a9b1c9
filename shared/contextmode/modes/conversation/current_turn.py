"""The question and its tool loop, offered as messages, with a digest of the steps that are left out."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

from contextmode.assemble.turns import Step, tools_of
from contextmode.blocks import FRAME_TOKENS, Block, Offer, PackOrder
from contextmode.errors import BudgetError
from contextmode.modes.conversation.loop import Compaction, Loop
from contextmode.modes.conversation.message_blocks import compactor, sized_block, steps_block
from contextmode.modes.conversation.plan import Plan
from contextmode.modes.request import BuildRequest
from contextmode.policy import Policy
from contextmode.text.quoting import quote
from contextmode.view.history import CacheKey
from contextmode.view.stretches import span

# A long question leaves room for this much of the previous turn, and keeps at least this much itself.
_LEAST_TURN, _LEAST_QUESTION = 80, 40
# It also leaves these shares of the free budget, at most, to what the user said earlier and to other modes.
_FOR_MEMORY, _FOR_MODES = 0.4, 0.25
# A pasted text is cut to what its own last lines ask, and a result to what the turn asks.
_ASKING_CHARS = 200


class _Blocks(NamedTuple):
    steps: list[Block]
    """Oldest first."""
    digest: list[Block]
    """One block, or none."""
    left_out: list[Block]
    """For the trace."""


@dataclass(slots=True)
class _SinceCompaction:
    """The blocks of the latest compaction, and of the stored steps since. Only the latest turn's are kept."""

    made_for: tuple[int, Compaction, Policy, Step] | None = None
    blocks: _Blocks = field(default_factory=lambda: _Blocks([], [], []))
    later: list[Block] = field(default_factory=list)


@dataclass(frozen=True, slots=True)
class _LoopBlocks(CacheKey[_SinceCompaction]):
    language: str


def offer_current_turn(request: BuildRequest, plan: Plan, following: Sequence[Offer]) -> Iterator[Offer]:
    """The question takes all it needs, short of starving its tool loop and the `following` offers."""
    loop, free = plan.loop, request.free
    if not loop.question:
        return
    question = _block(request, loop.question, "question", 0)
    leave = 0
    if not plan.whole and not loop.steps:
        wanted = sum(block.tokens for offer in following for block in offer.blocks)
        leave = min(wanted and wanted + FRAME_TOKENS, int(_FOR_MEMORY * free))
        leave += min(request.claimed, int(_FOR_MODES * free))
        leave += min(request.history.offsets()[request.turn_start], _LEAST_TURN, free // 4)
    elif not plan.whole:
        leave = free - loop.question_room
    least = min(loop.question_tokens, max(_LEAST_QUESTION, free // 4))
    reason = "the current question"
    yield Offer(PackOrder.QUESTION, [question], reason, leave=min(leave, max(0, free - least)), required=True)
    # What it left for others and they did not use is its own again, before anything is recalled.
    yield Offer(PackOrder.STRONG_MATCHES, [question], reason, required=True)
    if not loop.steps:
        return
    steps, digest, left_out = _loop_blocks(request, loop)
    order, hold = PackOrder.LAST_STEP, 0 if plan.whole else loop.held
    # An agent that cannot see that its latest step has run makes it again, and each of its calls acts twice.
    has_calls, is_sent = len(loop.steps[-1]) > 1, bool(steps) and steps[-1].order == len(loop.steps)
    if has_calls and not (is_sent or digest):
        raise BudgetError(
            f"max_tokens={request.policy.max_tokens} leaves {free} tokens for the current turn, too few to show "
            "that its latest tool calls have run. Raise max_tokens, or shorten the instructions or tool schemas."
        )
    yield Offer(
        order, steps[-1:], "the latest step", pool="steps", required=has_calls and is_sent, unbroken=True
    )
    yield Offer(
        order, digest, "stands for steps that are left out", pool="steps", required=has_calls and not is_sent
    )
    earlier = Offer(order, steps[-2::-1], "a step of the current turn", pool="steps", unbroken=True)
    yield replace(earlier, hold=hold, holds_if_full=loop.is_short)
    yield Offer(order, left_out, "too early in a long tool loop; still in the log", refused=True)


def _loop_blocks(request: BuildRequest, loop: Loop) -> _Blocks:
    count = loop.compaction.steps
    _check_room(request, loop)
    kept = request.history.cached(_LoopBlocks(request.labels["language"]), _SinceCompaction)
    # The last step may yet gain a result, so what was made from it is known by its messages too.
    made_for = request.turn_start, loop.compaction, request.policy, loop.steps[count - 1] if count else []
    if kept.made_for != made_for:
        kept.made_for, kept.blocks, kept.later = made_for, _compacted(request, loop), []
    new = range(count + len(kept.later), len(loop.steps))
    later = kept.later + [_block(request, loop.steps[index], "steps", index + 1) for index in new]
    kept.later = later[: max(0, loop.stored - count)]
    return kept.blocks._replace(steps=kept.blocks.steps + later)


def _check_room(request: BuildRequest, loop: Loop) -> None:
    """A result that is never shortened and cannot be sent would be asked for again and again."""
    if request.policy.keep_whole:
        tools = tools_of(loop.steps[-1:])
        results = [entry for entry, tool in tools.items() if tool in request.policy.keep_whole]
        if (size := sum(entry.tokens for entry in results)) > loop.held:
            raise BudgetError(
                f"The result of {tools[results[0]]} takes {size} tokens, and max_tokens={request.policy.max_tokens} "
                f"leaves {loop.held} for it. Raise max_tokens, or take that tool out of keep_whole."
            )


def _compacted(request: BuildRequest, loop: Loop) -> _Blocks:
    steps = loop.steps[: loop.compaction.steps]
    if not steps:
        return _Blocks([], [], [])
    fit = compactor(request, request.question[-_ASKING_CHARS:])
    kept, (text, tokens) = fit.compact(steps, loop.compaction.limit, _summaries(request, steps))
    blocks = [sized_block(steps[i], steps[i], kept[i], "steps", f"step {i + 1}", i + 1) for i in sorted(kept)]
    gone = [index for index in range(len(steps)) if index not in kept]
    block = partial(Block, "session", scene=request.scene)
    source = f"steps {gone[0] + 1}-{gone[-1] + 1}" if gone else "the llm"
    digest = block(text, "critical", tokens=tokens, source=source)
    digest.section, digest.outcome = "earlier steps", "summarised"
    left_out = block("", tokens=sum(e.tokens for i in gone for e in steps[i]), source=source, section="steps")
    return _Blocks(blocks, [digest] if text else [], [left_out] if gone else [])


def _summaries(request: BuildRequest, steps: Sequence[Step]) -> list[str]:
    """The `llm`'s widest summaries of these steps. One stored after them waits, so the prompt only grows."""
    history = request.history
    spans = [
        (found, record)
        for record in history.summaries
        if record.origin == "llm" and record.seq < steps[-1][-1].seq and (found := span(history, record))
    ]
    summaries: list[str] = []
    reached = request.turn_start
    for (start, stop), record in sorted(spans, key=lambda each: (each[0][0], -each[0][1])):
        if start >= reached or (not summaries and stop > reached):
            handles = f"{history.entries[start].handle}-{history.entries[stop - 1].handle}"
            summaries.append(f"[{handles}] {quote(record.text)}\n")
            reached = stop
    return summaries


def _block(request: BuildRequest, step: Step, section: str, number: int) -> Block:
    source = f"step {number}" if number else "the current turn"
    return steps_block(request, [step], None, section, source, number, request.question[-_ASKING_CHARS:])
