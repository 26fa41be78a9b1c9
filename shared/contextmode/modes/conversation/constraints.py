"""Constraints: those that the caller pinned, and those that were found in the user's words."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from contextmode.blocks import FRAME_TOKENS, Block, Offer, PackOrder
from contextmode.modes.annotations import on_message
from contextmode.modes.conversation.plan import Plan
from contextmode.modes.fact_blocks import Style, fact_blocks, take_within
from contextmode.modes.quotations import date_heading
from contextmode.modes.request import BuildRequest
from contextmode.records import Fact
from contextmode.text.quoting import defuse, label, quote
from contextmode.view.history import CacheKey, SceneHistory

SETTLED_SHARE = 2 / 3
"""When constraints outgrow their room, this much of it goes to the same ones in every prompt, safety first."""
_SURE_WEIGHT = 0.9
"""That of a constraint which a rule found, or which the classifier is as sure of."""
_REASON = "the user stated it"


class _Stated(NamedTuple):
    earlier: dict[Block, list[Fact]]
    """Those from before the window: safety first, then the surest, then the newest."""
    recent: list[Block]
    """Those in the window, which are quoted only if their turn is cut or loses its place."""


@dataclass(frozen=True, slots=True)
class _StatedAt(CacheKey[_Stated]):
    window_start: int
    revision: int
    constraints: int
    style: Style


def offer_pinned(request: BuildRequest) -> Iterator[Offer]:
    """Messages added with priority "constraint". They are quoted, since their words are not the application's."""
    history, blocks = request.history, []
    for entry in history.flagged:
        message = entry.message
        if message.priority == "constraint" and entry.seq not in request.view.unpinned:
            annotation = on_message(
                history, history.positions[entry.key], request.labels, request.session_id, request.mask
            )
            line = (
                f"{label(message.speaker)}: {defuse(message.text)}{annotation and ' ' + quote(annotation)}\n"
            )
            block = Block(
                "session", line, "constraint", entry.scene, message.at, request.tokenizer.count(line)
            )
            block.source, block.section, block.order = f"m{entry.seq}", "constraints", entry.seq
            block.heading, block.quotes, block.shows = (
                date_heading(request, message.at),
                entry.key,
                (entry.key,),
            )
            blocks.append(block)
    yield Offer(PackOrder.INSISTED, blocks, "pinned by the caller", required=True)


def offer_constraints(request: BuildRequest, plan: Plan) -> Iterator[Offer]:
    """Offer the constraints that users stated. If there are too many, the question chooses some of them."""
    if plan.whole or not request.history.ledger.constraints_stated:
        return
    (earlier, recent), share = _stated(request, plan), plan.constraints
    if len(earlier) <= 1 or len(take_within(earlier, share - FRAME_TOKENS)) == len(earlier):
        yield Offer(PackOrder.CONSTRAINTS, list(earlier), _REASON)
    else:
        settled = take_within(earlier, int(SETTLED_SHARE * share) - FRAME_TOKENS) or list(earlier)[:1]
        yield Offer(PackOrder.CONSTRAINTS, settled, _REASON, pool="constraints")
        taken = set(settled)
        competing = {
            replace(b, section="relevant constraints"): earlier[b] for b in earlier if b not in taken
        }
        matching, others = by_relevance(request, request.history, competing)
        yield Offer(PackOrder.CONSTRAINTS, matching + others, _REASON, share, "constraints")
    yield Offer(PackOrder.CONSTRAINTS, recent, _REASON, share)


def earlier_constraints(request: BuildRequest, plan: Plan) -> list[Fact]:
    """Return the current constraints from before the window."""
    history = request.history
    return [fact for fact in history.ledger.constraints if not history.is_from(fact, plan.start)]


def window_position(history: SceneHistory, plan: Plan) -> float:
    """Return the log position of the window's first message."""
    return history.entries[plan.start].seq if plan.start < len(history.entries) else math.inf


def by_relevance(
    request: BuildRequest, history: SceneHistory, lines: dict[Block, list[Fact]]
) -> tuple[list[Block], list[Block]]:
    """Split lines into those that share a word with the question, best first, and the others."""
    if not lines:
        return [], []
    scores, _ = history.fact_index.search(request.query.weights)
    known = history.fact_positions
    best = {b: max((scores[known[f]] for f in facts if f in known), default=0) for b, facts in lines.items()}
    ranked = sorted(lines, key=lambda block: -best[block])
    return [block for block in ranked if best[block]], [block for block in ranked if not best[block]]


def _stated(request: BuildRequest, plan: Plan) -> _Stated:
    history, ledger = request.history, request.history.ledger

    def quoted() -> _Stated:
        facts = sorted(ledger.constraints, key=lambda f: (f.record.safety, f.record.weight >= _SURE_WEIGHT))[
            ::-1
        ]
        earlier = [fact for fact in facts if not history.is_from(fact, plan.start)]
        recent = [fact for fact in facts if history.is_from(fact, plan.start)]
        return _Stated(
            fact_blocks(request, earlier, "constraints", "constraint", before=window_position(history, plan)),
            list(fact_blocks(request, recent, "constraints", "constraint")),
        )

    key = _StatedAt(plan.start, ledger.revision, ledger.constraints_stated, Style.of(request))
    return history.cached(key, quoted)
