"""The latest tool results that are out of view, cut down to their identifiers.

An agent's next call is built from ids that it was given earlier, and nothing in the question points to them.
"""

from bisect import bisect_left
from collections.abc import Iterator
from functools import partial

from contextmode.blocks import Claim, Offer
from contextmode.modes.lines import message_block
from contextmode.modes.request import Request
from contextmode.modes.session.plan import Plan

_LATEST = 20
_MOST_TOKENS = 900
_SHARE = 0.7


def offer_tool_results(request: Request, plan: Plan) -> Iterator[Offer]:
    thread = request.thread
    if plan.whole or not thread.tool_results or request.policy.strategy == "window":
        return
    results = thread.tool_results
    stop = (
        thread.places.get(plan.steps[plan.first_step][0].key) if plan.first_step < len(plan.steps) else None
    )
    last = bisect_left(results, request.history if stop is None else stop)
    limit = min(_MOST_TOKENS, int(_SHARE * request.free))
    blocks = [
        thread.cached(
            ("result", place, limit, request.labels["start"]),
            partial(message_block, request, thread, place, "tool results", limit // 3),
        )
        for place in reversed(results[max(0, last - _LATEST) : last])
    ]
    yield Offer(Claim.STRONG_MATCHES, blocks, "its identifiers may be needed again", limit)
