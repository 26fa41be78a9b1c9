"""The recent turns, offered as messages."""

from collections.abc import Iterator
from dataclasses import dataclass

from contextmode.assemble.turns import into_steps
from contextmode.blocks import Block, Offer, PackOrder
from contextmode.modes.conversation.allowances import ALLOWANCES, LEAST_LINE
from contextmode.modes.conversation.message_blocks import steps_block
from contextmode.modes.conversation.plan import Plan
from contextmode.modes.request import BuildRequest
from contextmode.policy import Policy
from contextmode.view.history import CacheKey


@dataclass(frozen=True, slots=True)
class _TurnBlocks(CacheKey[dict[int, Block]]):
    """Blocks by where their turn ends, since the log's last turn can still grow."""

    tool_cap: int | None
    language: str
    policy: Policy


def offer_window(request: BuildRequest, plan: Plan) -> Iterator[Offer]:
    """Offer the last turns ahead of recall, and the rest of the window behind its strong matches."""
    if plan.last_turns_fit:
        last = _turn_blocks(request, plan.first_whole_turn, plan.turns, None)
        reason = "the conversation fits" if plan.whole else "one of the latest turns"
        yield Offer(PackOrder.LAST_TURNS, last, reason, pool="window", unbroken=True)
    else:
        # It is cut to what the question is about, and grows again into the room that strong matches leave.
        last = [_turn_block(request, plan.turns - 1, request.turn_start, None, request.question)]
        most = request.policy.window_tokens or request.free
        least = min(most, max(LEAST_LINE, int(ALLOWANCES.cut_latest_turn * request.free)))
        yield Offer(PackOrder.LAST_TURNS, last, "the previous turn", least, "window")
        yield Offer(PackOrder.STABLE, last, "the previous turn", most, "window", unbroken=True)
    rest = _turn_blocks(request, plan.first_turn, plan.first_whole_turn, plan.tool_cap)
    yield Offer(PackOrder.STABLE, rest, "in the window", pool="window", unbroken=True, whole=True)
    if plan.first_turn:
        tokens = request.history.offsets()[plan.start]
        gone = Block(
            "session", "", "background", request.scene, None, tokens, f"turns 1-{plan.first_turn}", "recent"
        )
        yield Offer(PackOrder.LAST_TURNS, [gone], "before the window; still in the log", refused=True)


def _turn_blocks(request: BuildRequest, first: int, stop: int, tool_cap: int | None) -> list[Block]:
    """A block for each of these turns, newest first."""
    history = request.history
    key = _TurnBlocks(tool_cap if history.tool_results else None, request.labels["language"], request.policy)
    made = history.cached(key, dict)
    ends = [*history.turn_starts[first + 1 : stop + 1], request.turn_start][: stop - first]
    for turn, end in enumerate(ends, first):
        if end not in made:
            made[end] = _turn_block(request, turn, end, tool_cap)
    return [made[end] for end in reversed(ends)]


def _turn_block(request: BuildRequest, turn: int, end: int, tool_cap: int | None, about: str = "") -> Block:
    history, tokenizer = request.history, request.tokenizer
    steps = into_steps(history.entries[history.turn_starts[turn] : end], tokenizer, request.labels)
    return steps_block(request, steps, tool_cap, "recent", f"turn {turn + 1}", turn + 1, about)
