"""The recent turns, offered as messages."""

from collections.abc import Iterator
from itertools import filterfalse

from contextmode.assemble.turns import into_steps
from contextmode.blocks import Block, Offer, PackOrder
from contextmode.modes.conversation.message_blocks import steps_block
from contextmode.modes.conversation.plan import Plan
from contextmode.modes.request import BuildRequest

_LEAST_TURN = 80


def offer_window(request: BuildRequest, plan: Plan) -> Iterator[Offer]:
    last = _turn_blocks(request, plan.first_whole_turn, plan.turns, None)
    if plan.last_turns_fit:
        reason = "the conversation fits" if plan.whole else "one of the latest turns"
        yield Offer(PackOrder.LAST_TURNS, last, reason, pool="window", unbroken=True)
    else:
        # A long previous turn yields to strong matches, unless the question leans on it.
        most = plan.previous_turn
        least = most if request.leans_back else min(most, max(_LEAST_TURN, request.free // 10))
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
    history, tokenizer, labels = request.history, request.tokenizer, request.labels
    starts = history.turn_starts
    made: dict[int, Block] = history.cached(
        ("turns", tool_cap if history.tool_results else None, labels["language"]), dict
    )
    # A turn is known by where it ends, since the log's last one can still grow.
    ends = [*starts[first + 1 : stop + 1], request.turn_start][: stop - first]
    for end in filterfalse(made.__contains__, ends):
        turn = history.turn_of(end - 1)
        steps = into_steps(history.entries[starts[turn - 1] : end], tokenizer, labels)
        made[end] = steps_block(steps, tool_cap, tokenizer, "recent", f"turn {turn}", turn)
    return list(map(made.__getitem__, reversed(ends)))
