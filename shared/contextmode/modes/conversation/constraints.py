"""Constraints: those that the caller pinned, and those that the rules found in the user's words."""

from collections.abc import Iterator

from contextmode.blocks import FRAME_TOKENS, Block, Offer, PackOrder
from contextmode.modes.annotations import on_message
from contextmode.modes.conversation.plan import Plan
from contextmode.modes.quotations import cached_fact_block, date_heading, distinct
from contextmode.modes.request import BuildRequest
from contextmode.records import Fact
from contextmode.text.quoting import defuse, label, quote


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
                date_heading(message.at, request.labels),
                entry.key,
                (entry.key,),
            )
            blocks.append(block)
    yield Offer(PackOrder.INSISTED, blocks, "pinned by the caller", required=True)


def offer_constraints(request: BuildRequest, plan: Plan) -> Iterator[Offer]:
    history = request.history
    if plan.whole or not history.ledger.constraints:
        return
    stated = {
        fact: cached_fact_block(request, fact, "constraints", "constraint")
        for fact in distinct(reversed(history.ledger.constraints))
    }
    share = plan.constraints
    recent = [fact for fact in stated if history.is_from(fact, plan.start)]
    earlier = [fact for fact in stated if not history.is_from(fact, plan.start)]

    def fit(facts: list[Fact]) -> bool:
        return len(facts) <= 1 or sum(stated[fact].tokens for fact in facts) + FRAME_TOKENS <= share

    if fit(earlier):
        # Those in the window are quoted only if their turn is cut or loses its place.
        settled = sorted(earlier + recent, key=lambda fact: not fact.record.safety)
        yield Offer(PackOrder.CONSTRAINTS, [stated[fact] for fact in settled], "the user stated it")
        return
    # They compete: safety first, in the stable part if it can hold them all, and then by relevance.
    safety = [fact for fact in earlier if fact.record.safety]
    settled = safety if fit(safety) else []
    yield Offer(
        PackOrder.CONSTRAINTS, [stated[fact] for fact in settled], "the user stated it", pool="constraints"
    )
    competing = _by_relevance(request, [fact for fact in stated if fact not in settled])
    blocks = [cached_fact_block(request, fact, "relevant constraints", "constraint") for fact in competing]
    yield Offer(PackOrder.CONSTRAINTS, blocks, "the user stated it", share, "constraints")


def _by_relevance(request: BuildRequest, facts: list[Fact]) -> list[Fact]:
    history = request.history
    scores, _ = history.fact_index.search(request.query.weights)
    return sorted(facts, key=lambda fact: (not fact.record.safety, -scores[history.fact_positions[fact]]))
