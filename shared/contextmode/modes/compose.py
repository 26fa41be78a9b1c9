"""One build, from a request to a prompt: modes offer, scope is checked, the packer chooses."""

from collections.abc import Callable, Hashable, Mapping

from contextmode.assemble.pack import NoRoom, Packing, pack
from contextmode.assemble.render import Layout, Rendered
from contextmode.blocks import Offer, PackOrder
from contextmode.errors import BudgetError
from contextmode.modes.conversation import offer_session
from contextmode.modes.conversation.constraints import offer_pinned
from contextmode.modes.conversation.current_turn import offer_current_turn
from contextmode.modes.conversation.plan import make_plan
from contextmode.modes.registry import Registry, keep_in_scope
from contextmode.modes.repeats import shorten_repeats
from contextmode.modes.request import BuildRequest
from contextmode.modes.task import offer_task, system_block


def compose(
    registry: Registry,
    switches: Mapping[str, bool],
    layout: Layout,
    request: BuildRequest,
    outside: int,
    finish: Callable[[Rendered, int], Rendered],
    spare: int = 0,
) -> tuple[Rendered, Packing]:
    """Run the modes that `switches` leaves on, and return the rendered prompt with the packer's decisions.

    `outside` is the tokens that the request holds besides messages: tool schemas and the reserve.
    `finish` is given each rendered prompt and the most tokens that it may have, and makes it fit to send.
    `spare` is kept from the modes, for what rendering and `finish` were found to add.
    """
    ceiling = request.policy.max_tokens - outside
    budget = planned = ceiling - layout.fixed_cost() - spare
    offers = _insisted(request, switches)
    opened: set[Hashable] = set()
    insisted = 0
    for block in (block for offer in offers for block in offer.blocks):
        is_open = (block.section, block.heading) in opened
        cost, frames = (0, ()) if is_open else layout.frame_cost(block.section, block.heading, opened)
        opened.update(frames)
        insisted += block.tokens + cost
    request.free, request.claimed = max(0, budget - insisted), 0

    for name, builder in registry.builders.items():
        # Turning isolation off opens every scene, which is still this mode's work.
        if switches.get(name, True) or name == "isolate":
            for offer in builder(request):
                offers.append(offer)
                if not offer.refused:
                    request.claimed += min(sum(block.tokens for block in offer.blocks), offer.limit or budget)
    if switches.get("session", True):
        offers += offer_session(request)
    else:
        offers += offer_current_turn(request, make_plan(request, 0), [])
    if removed := keep_in_scope(offers, {None, request.scene, *request.other_scenes}):
        request.notes.append(f"{removed} block(s) of another scene were refused.")

    while True:
        try:
            packing = pack(offers, budget, layout.frame_cost)
        except NoRoom:
            if budget < planned:  # What is required was cut to the plan's room, so plan again with less.
                return compose(registry, switches, layout, request, outside, finish, spare + planned - budget)
            raise _too_small(request, insisted, outside) from None
        shorten_repeats(request, packing)
        rendered = finish(layout.render(packing.kept), ceiling)
        if rendered.tokens <= ceiling:
            return rendered, packing
        if not packing.kept:
            raise _too_small(request, insisted, outside)
        # Text can cost more joined than apart, above all with a caller's tokenizer.
        # The excess goes with the blocks that cause it, and may be more than they cost, so half of them stay.
        used = budget - packing.left
        budget = max(used - (rendered.tokens - ceiling), (used - 1) // 2)


def _insisted(request: BuildRequest, switches: Mapping[str, bool]) -> list[Offer]:
    """What the application insists on in every prompt: instructions, pins and parameters."""
    if switches.get("task", True):
        return [*offer_task(request), *(offer_pinned(request) if request.history.flagged else ())]
    blocks = [system_block(request, request.host_system, "task", "the host")] if request.host_system else []
    return [Offer(PackOrder.INSISTED, blocks, "the host's own system prompt", required=True)]


def _too_small(request: BuildRequest, insisted: int, outside: int) -> BudgetError:
    return BudgetError(
        f"max_tokens={request.policy.max_tokens} leaves no room for the current turn: instructions, pins and "
        f"parameters take {insisted} tokens, and tool schemas and the reserve take {outside}. "
        "Raise max_tokens, or shorten those."
    )
