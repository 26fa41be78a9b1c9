"""Task state and recent mentions, written afresh for each prompt."""

import json
from collections.abc import Iterator
from typing import Any

from contextmode.blocks import Claim, Offer
from contextmode.modes.lines import text_block
from contextmode.modes.request import Request
from contextmode.modes.session.plan import Plan
from contextmode.text.quoting import defuse
from contextmode.text.terms import term_ids

_LEADING_SLOTS = ("stage", "pending")


def offer_state(request: Request) -> Iterator[Offer]:
    state = request.view.states.get(request.scene)
    if not state:
        return
    blocks = {}
    for order, (key, value) in enumerate(state.items()):
        block = text_block(
            request, "session", "state", _written(request, key, value), f"state[{key!r}]", order
        )
        if request.policy.state_format != "sentences":
            block.content = defuse(_written(request, key, value)) + "\n"
            block.tokens = request.tokenizer.count(block.content)
        blocks[key] = block
    weights = request.query.weights
    keys = sorted(
        blocks,
        key=lambda key: (
            key not in _LEADING_SLOTS,
            -len(weights.keys() & term_ids(blocks[key].content[:500])),
        ),
    )
    yield Offer(Claim.CRITICAL, [blocks[key] for key in keys], "task state", request.policy.fact_tokens)


def offer_mentions(request: Request, plan: Plan) -> Iterator[Offer]:
    if not plan.whole and plan.facts and request.mentions:
        block = text_block(request, "session", "mentions", "; ".join(request.mentions), "the latest turns")
        yield Offer(Claim.STABLE, [block], "the question refers to something earlier")


def _written(request: Request, key: str, value: Any) -> str:
    """One slot. Slots are packed one by one, so JSON is an object on each line."""
    if request.policy.state_format == "json":
        return json.dumps({key: value}, ensure_ascii=False)
    if request.policy.state_format == "yaml":
        import yaml  # Slow to import, and seldom needed.

        return yaml.safe_dump({key: value}, allow_unicode=True, sort_keys=False).strip()
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return str(request.labels["slot"].format(key=key, value=text))
