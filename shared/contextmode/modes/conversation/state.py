"""Task state and recent mentions, written afresh for each prompt."""

import json
from collections.abc import Iterator
from typing import Any

lazy import yaml

from contextmode.assemble.pack import OVER_ITS_SHARE
from contextmode.blocks import Block, Offer, PackOrder
from contextmode.modes.conversation.allowances import given_tokens
from contextmode.modes.conversation.plan import Plan
from contextmode.modes.quotations import text_block
from contextmode.modes.request import BuildRequest
from contextmode.text.quoting import defuse
from contextmode.text.terms import term_ids

_LEADING_SLOTS = ("stage", "pending")


def offer_state(request: BuildRequest) -> Iterator[Offer]:
    state = request.view.states.get(request.scene)
    if not state:
        return
    blocks = {
        key: _slot_block(request, {key: value}, order) for order, (key, value) in enumerate(state.items())
    }
    weights, limit = request.query.weights, given_tokens(request)
    keys = sorted(
        blocks,
        key=lambda key: (
            key not in _LEADING_SLOTS,
            -len(weights.keys() & term_ids(blocks[key].content[:500])),
        ),
    )
    if request.policy.state_format != "json":
        yield Offer(PackOrder.CRITICAL, [blocks[key] for key in keys], "task state", limit)
        return

    # JSON is one object, so its slots are chosen here and not one by one in the packer.
    def chosen(room: int) -> set[str]:
        found = set()
        for key in keys:
            if blocks[key].tokens <= room:
                found.add(key)
                room -= blocks[key].tokens
        return found

    def within(room: int) -> Block | None:
        wanted = chosen(room)
        block = _slot_block(request, {key: value for key, value in state.items() if key in wanted}, 0)
        block.outcome, block.shrink = "kept" if len(wanted) == len(state) else "shortened", within
        return block if wanted else None

    yield Offer(PackOrder.CRITICAL, [whole] if (whole := within(limit)) else [], "task state", limit)
    left_out = [blocks[key] for key in sorted(state.keys() - chosen(limit))]
    yield Offer(PackOrder.CRITICAL, left_out, OVER_ITS_SHARE, refused=True)


def offer_mentions(request: BuildRequest, plan: Plan) -> Iterator[Offer]:
    if not plan.whole and plan.facts and not request.query.only_tells and request.mentions:
        block = text_block(request, "session", "mentions", "; ".join(request.mentions), "the latest turns")
        # A latest turn that is cut would take all the room, and may have lost what is meant.
        order = PackOrder.STABLE if plan.last_turns_fit else PackOrder.CRITICAL
        yield Offer(order, [block], "the question refers to something earlier")


def _slot_block(request: BuildRequest, slots: dict[str, Any], order: int) -> Block:
    style, source = (
        request.policy.state_format,
        f"state[{next(iter(slots))!r}]" if len(slots) == 1 else "state",
    )
    if style == "sentences":
        text = " ".join(request.labels["slot"].format(key=key, value=_plain(v)) for key, v in slots.items())
        return text_block(request, "session", "state", text, source, order)
    line = defuse(json.dumps(slots, ensure_ascii=False) if style == "json" else _yaml(slots)) + "\n"
    tokens = request.tokenizer.count(line)
    return Block("session", line, "critical", request.scene, None, tokens, source, "state", order=order)


def _plain(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _yaml(slots: dict[str, Any]) -> str:
    return yaml.safe_dump(slots, allow_unicode=True, sort_keys=False).strip()
