"""Session mode: the recent turns, and the layers of memory that stand in for the older ones."""

from collections import defaultdict
from collections.abc import Hashable, Iterator

from contextmode.blocks import FRAME_TOKENS, SECTIONS, Block, Offer, PackOrder, Zone
from contextmode.modes.conversation.constraints import offer_constraints
from contextmode.modes.conversation.current_turn import offer_current_turn
from contextmode.modes.conversation.facts import offer_facts, offer_flagged
from contextmode.modes.conversation.opening import offer_opening
from contextmode.modes.conversation.plan import Plan, make_plan
from contextmode.modes.conversation.recall import offer_recall
from contextmode.modes.conversation.state import offer_mentions, offer_state
from contextmode.modes.conversation.summaries import offer_summaries
from contextmode.modes.conversation.tool_results import offer_tool_results
from contextmode.modes.conversation.window import offer_window
from contextmode.modes.request import BuildRequest

# About what a section's heading, or a date, costs.
_HEADING_TOKENS = 10


def offer_session(request: BuildRequest) -> Iterator[Offer]:
    """Offer the current turn, the window, the memory of what came before it, and what the question recalls."""
    state = list(offer_state(request))
    state_tokens = sum(block.tokens for offer in state for block in offer.blocks)
    # The window gets all that memory does not use, and memory is of the turns before the window. So memory is
    # measured behind the widest window, and made again if the window has to give way to it.
    widest = make_plan(request, state_tokens)
    memory = _offer_memory(request, widest)
    plan = make_plan(request, state_tokens, _stable_tokens(request, widest, memory))
    if plan.start != widest.start:
        memory = _offer_memory(request, plan)
    # A question gives way to constraints, and to the rest of memory only if it would take most of the room.
    ahead = PackOrder.CRITICAL if plan.loop.question_tokens > request.free // 2 else PackOrder.CONSTRAINTS
    yield from offer_current_turn(request, plan, [offer for offer in memory if offer.pack_order <= ahead])
    yield from state
    yield from offer_window(request, plan)
    yield from memory
    yield from offer_mentions(request, plan)
    yield from offer_recall(request, plan)


def _offer_memory(request: BuildRequest, plan: Plan) -> list[Offer]:
    layers = (
        offer_constraints,
        offer_flagged,
        offer_tool_results,
        offer_opening,
        offer_facts,
        offer_summaries,
    )
    return [offer for layer in layers for offer in layer(request, plan)]


def _stable_tokens(request: BuildRequest, plan: Plan, offers: list[Offer]) -> int:
    """About what these offers will put in front of the window."""
    used: defaultdict[Hashable, int] = defaultdict(int)
    counted: set[Block] = set()
    for offer in offers:
        pool, limit = offer.pool or id(offer), request.free if offer.limit is None else offer.limit
        for block in () if offer.refused else offer.blocks:
            in_window = block.quotes and request.history.positions.get(block.quotes, -1) >= plan.start
            is_stable = SECTIONS[block.section] == Zone.MEMORY and not in_window
            if is_stable and block not in counted and used[pool] + block.tokens <= limit:
                used[pool] += block.tokens
                counted.add(block)
    headings = {block.section for block in counted} | {(b.section, b.heading) for b in counted if b.heading}
    return sum(used.values()) + (FRAME_TOKENS // 2 + _HEADING_TOKENS * len(headings) if counted else 0)
