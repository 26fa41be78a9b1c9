"""Session mode: the recent turns, and the layers of memory that stand in for the older ones."""

from collections.abc import Iterator

from contextmode.blocks import Offer
from contextmode.modes.conversation.constraints import offer_constraints
from contextmode.modes.conversation.current_turn import offer_current_turn
from contextmode.modes.conversation.facts import offer_facts, offer_flagged
from contextmode.modes.conversation.plan import make_plan
from contextmode.modes.conversation.recall import offer_recall
from contextmode.modes.conversation.state import offer_mentions, offer_state
from contextmode.modes.conversation.summaries import offer_summaries
from contextmode.modes.conversation.tool_results import offer_tool_results
from contextmode.modes.conversation.window import offer_window
from contextmode.modes.request import BuildRequest


def offer_session(request: BuildRequest) -> Iterator[Offer]:
    state = list(offer_state(request))
    plan = make_plan(request, sum(block.tokens for offer in state for block in offer.blocks))
    constraints = list(offer_constraints(request, plan))
    results = list(offer_tool_results(request, plan))
    yield from offer_current_turn(request, plan, constraints + results[:2])
    yield from constraints
    yield from state
    yield from offer_flagged(request, plan)
    yield from results
    yield from offer_window(request, plan)
    yield from offer_facts(request, plan)
    yield from offer_mentions(request, plan)
    yield from offer_summaries(request, plan)
    yield from offer_recall(request, plan)
