"""Tool results that are out of view, cut down to their identifiers.

An agent's next call is built from ids that it was given earlier, and nothing in the question points to them.
So every recent result first gets room for its bare identifiers, and only then for what describes them.
"""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

from contextmode.assemble.shrink import identifiers_in, shortened_note
from contextmode.blocks import Block, Offer, PackOrder
from contextmode.modes.conversation.plan import Plan
from contextmode.modes.quotations import call_of, message_block
from contextmode.modes.request import BuildRequest
from contextmode.text.outlines import listing
from contextmode.text.quoting import spoken_line
from contextmode.view.history import CacheKey

_LATEST = 24
_MOST_TOKENS = 900
_SHARE = 0.6
_MOST_IDENTIFIERS = 60


@dataclass(frozen=True, slots=True)
class _Listed(CacheKey[list[Block]]):
    form: str
    first: int
    bound: int
    language: str


def offer_tool_results(request: BuildRequest, plan: Plan) -> Iterator[Offer]:
    history = request.history
    if plan.whole or not history.tool_results or request.policy.strategy == "window":
        return
    results, limit = history.tool_results, min(_MOST_TOKENS, int(_SHARE * request.free))
    in_window = bisect_left(results, plan.start)
    wording = request.labels["language"]
    reason = "its identifiers may be needed again"
    # Those in the window or the loop are listed only if their own messages lose them.
    for section, first, stop in (
        ("recent identifiers", in_window, len(results)),
        ("tool results", 0, in_window),
    ):
        positions = results[max(first, stop - _LATEST) : stop][::-1]
        blocks = history.cached(
            _Listed(section, first, stop, wording), partial(_bare_blocks, request, positions, section)
        )
        yield Offer(PackOrder.CRITICAL, blocks, reason, limit, section)
    described = history.cached(
        _Listed("described", in_window, limit, wording), partial(_described, request, positions, limit)
    )
    yield Offer(PackOrder.STABLE, described, "an earlier tool result", limit, "tool results")


def _bare_blocks(request: BuildRequest, positions: Sequence[int], section: str) -> list[Block]:
    blocks, known = [], set[str]()
    for position in positions:
        entry, call = request.history.entries[position], call_of(request.history, position)
        found = list(dict.fromkeys(identifiers_in(entry)[: 20 * _MOST_IDENTIFIERS]))[:_MOST_IDENTIFIERS]
        if text := listing((pair for pair in found if pair[1] not in call), known):
            line = spoken_line(call, f"{text} {shortened_note(entry)}")
            block = Block(
                "session", line, "critical", entry.scene, entry.message.at, request.tokenizer.count(line)
            )
            block.source, block.section, block.order = f"m{entry.seq}", section, position
            block.quotes, block.outcome = entry.identifiers_key, "shortened"
            blocks.append(block)
        known.update(value for _, value in found)
    return blocks


def _described(request: BuildRequest, positions: Sequence[int], limit: int) -> list[Block]:
    blocks = []
    for position in positions:
        block = message_block(request, request.history, position, "tool results", limit // 4)
        entry = request.history.entries[position]
        if all(value in block.content for _, value in identifiers_in(entry)):
            blocks.append(replace(block, heading="", shows=(*block.shows, entry.identifiers_key)))
    return blocks
