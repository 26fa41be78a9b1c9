"""Isolate mode: scenes are closed to each other, but for what was promoted and the scenes that a call names."""

from collections.abc import Iterator
from dataclasses import replace

from contextmode.blocks import Block, Offer, PackOrder
from contextmode.modes.fact_blocks import distinct, fact_blocks
from contextmode.modes.quotations import message_block
from contextmode.modes.request import BuildRequest
from contextmode.recall.search import search
from contextmode.text.quoting import label

# Another scene's last two turns say where it stands, whatever the question is.
_LAST_MESSAGES = 4
# More of its facts or matches than this seldom fit in its share.
_MATCHES = 20


def offer_other_scenes(request: BuildRequest) -> Iterator[Offer]:
    """Offer the promoted facts, and from each named scene its facts, best matches and last messages."""
    timeline = request.user if request.user and request.inherits else request.view
    if timeline.promoted.facts:
        promoted = distinct(fact for fact in reversed(timeline.promoted.facts) if fact.status == "current")
        blocks = list(fact_blocks(request, promoted, "promoted", "critical", "isolate"))
        yield Offer(PackOrder.CONSTRAINTS, blocks, "promoted to every scene", limit=request.free // 3)
    for scene in request.other_scenes:
        share = request.free // 3 // len(request.other_scenes)
        heading = f"[{request.labels['scene'].format(scene=label(scene))}]"
        blocks = [
            replace(block, heading=heading, mode="isolate") for block in _from_scene(request, scene, share)
        ]
        yield Offer(PackOrder.DOCUMENTS, blocks, f"this call draws on scene {scene!r}", limit=share)


def _from_scene(request: BuildRequest, scene: str, share: int) -> Iterator[Block]:
    history = request.view.history(scene)
    size = len(history.entries)
    given = [fact for fact in history.given if fact.status == "current"]
    facts = distinct([*reversed(history.ledger.constraints), *reversed(given)])[:_MATCHES]
    for block in fact_blocks(request, facts, "other scenes", "critical"):
        yield replace(block, order=-1)
    ranking = search(history.snapshot(size), request.query, _MATCHES)
    for position in dict.fromkeys(
        [
            *(match.position for match in ranking.matches),
            *range(size - 1, max(-1, size - 1 - _LAST_MESSAGES), -1),
        ]
    ):
        if history.entries[position].message.text:
            yield message_block(request, history, position, "other scenes", share // 2, ranking.weights)
