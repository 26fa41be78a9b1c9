"""What is left of tool calls that are out of view: a digest of the work, and their results' identifiers.

An agent's next call is built from ids that it was given earlier, and nothing in the question points to them.
So every recent result first gets room for its bare identifiers, and only then for what describes them.
"""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from itertools import pairwise

from contextmode.assemble.digest import digest, newest_states
from contextmode.assemble.shrink import MOST_IDENTIFIERS, identifiers_in
from contextmode.assemble.step_notes import note_of, without_reads
from contextmode.assemble.turns import into_steps
from contextmode.blocks import Block, Offer, PackOrder
from contextmode.modes.conversation.plan import Plan
from contextmode.modes.quotations import call_of, message_block
from contextmode.modes.request import BuildRequest
from contextmode.text.outlines import listing
from contextmode.text.quoting import spoken_line
from contextmode.view.entry import Entry
from contextmode.view.history import CacheKey

# The latest results are listed, up to this many and within this share of the free budget and these tokens.
_LATEST = 24
_SHARE, _MOST_TOKENS = 0.6, 900
# The digest reads at least this many of the latest steps, and one for each name that it has room for.
_LEAST_STEPS_READ, _NAME_TOKENS = 500, 5
# A call names what it works on within this many characters.
_ARGUMENT_CHARS = 1000
# The digest of work in turns before the window takes at most this share, and is left out if that is less than this.
_WORK_SHARE, _LEAST_WORK = 0.2, 100


@dataclass(frozen=True, slots=True)
class _Listed(CacheKey[list[list[Block]]]):
    in_window: int
    until: int
    language: str


@dataclass(frozen=True, slots=True)
class _Described(CacheKey[list[Block]]):
    stop: int
    limit: int
    language: str


@dataclass(frozen=True, slots=True)
class _Work(CacheKey[list[Block]]):
    stop: int
    limit: int
    language: str


def offer_tool_results(request: BuildRequest, plan: Plan) -> Iterator[Offer]:
    """Offer what is left of tool calls whose messages are shortened or gone."""
    history = request.history
    if plan.whole or not history.tool_results or request.policy.strategy == "window":
        return
    results, limit = history.tool_results, min(_MOST_TOKENS, int(_SHARE * request.free))
    in_window, language = bisect_left(results, plan.start), request.labels["language"]
    until = _compacted_until(request, plan)
    listed = history.cached(_Listed(in_window, until, language), partial(_listed, request, in_window, until))
    for blocks in listed:
        if blocks:
            yield Offer(
                PackOrder.CRITICAL, blocks, "its identifiers may be needed again", limit, blocks[0].section
            )
    positions = results[max(0, in_window - _LATEST) : in_window][::-1]
    if in_window and (room := int(_WORK_SHARE * request.free)) >= _LEAST_WORK:
        make = partial(_work_blocks, request, results[:in_window], room)
        work = history.cached(_Work(in_window, room, language), make)
        yield Offer(PackOrder.CRITICAL, work, "stands for tool calls before the window")
    described = history.cached(
        _Described(in_window, limit, language), partial(_described, request, positions, limit)
    )
    yield Offer(PackOrder.STABLE, described, "an earlier tool result", limit, "tool results")


def _compacted_until(request: BuildRequest, plan: Plan) -> int:
    """The position after the loop's last compaction. Later results must not change the prompt's start."""
    count = min(plan.loop.compaction.steps, plan.loop.stored + 1)
    last = (
        (request.history.positions.get(entry.key, -1) for entry in plan.loop.steps[count - 1])
        if count
        else ()
    )
    return max([request.turn_start, *(position + 1 for position in last)])


def _work_blocks(request: BuildRequest, results: Sequence[int], limit: int) -> list[Block]:
    """A digest of the steps that planned, changed, failed or found something, up to the last of these results."""
    history, tokenizer, labels = request.history, request.tokenizer, request.labels
    # A digest can name only so many steps, so the cost follows the budget and not the history.
    read = max(_LEAST_STEPS_READ, limit // _NAME_TOKENS)
    first, last = history.turn_of(results[-read:][0]), history.turn_of(results[-1])
    edges = [*history.turn_starts[first - 1 : last], results[-1] + 1]
    notes = [
        note_of(step, tokenizer)
        for start, stop in pairwise(edges)
        if stop - start > 2
        for step in into_steps(history.entries[start:stop], tokenizer, labels)
        if len(step) > 1
    ]
    states = newest_states(notes, (), labels)
    notes = [without_reads(note) for note in notes]
    notes = [note for note in notes if note.lines]

    def within(room: int) -> Block | None:
        text, tokens = digest(notes, states, (), room, tokenizer, labels)
        block = Block("session", text, "critical", history.scene, None, tokens, f"turns {first}-{last}")
        block.section, block.outcome, block.shrink = "earlier work", "summarised", shrink
        return block if text else None

    shrink = lru_cache(1)(within)
    return [block] if (block := within(limit)) else []


def _listed(request: BuildRequest, in_window: int, until: int) -> list[list[Block]]:
    """Runs of blocks, each a result's bare identifiers. Lists that the agent is working through come first."""
    history, results = request.history, request.history.tool_results
    stop = bisect_left(results, until)
    latest = history.entries[max(0, until - 2 * _LATEST) : until]
    used = " ".join(call.arguments[:_ARGUMENT_CHARS] for entry in latest for call in entry.message.tool_calls)
    runs: list[list[Block]] = []
    rest = []
    # Those in the window or the loop are listed only if their own messages lose them.
    for section, first, last in (("recent identifiers", in_window, stop), ("tool results", 0, in_window)):
        blocks = _bare_blocks(request, results[max(first, last - _LATEST) : last][::-1], section)
        runs.append([block for block in blocks if _is_partly_used(history.entries[int(block.order)], used)])
        rest.append([block for block in blocks if block not in runs[-1]])
    return runs[::-1] + rest


def _is_partly_used(result: Entry, arguments: str) -> bool:
    """Whether calls have taken several of the identifiers in one of a result's fields, and not yet all."""
    found = identifiers_in(result)
    used = Counter(field for field, value in found if value in arguments)
    return any(used[field] > 1 for field, value in found if value not in arguments)


def _bare_blocks(request: BuildRequest, positions: Sequence[int], section: str) -> list[Block]:
    blocks, known = [], set[str]()
    for position in positions:
        entry, call = request.history.entries[position], call_of(request.history, position)
        found = identifiers_in(entry)
        if text := listing((pair for pair in found if pair[1] not in call), known):
            text += " …" * (len(found) == MOST_IDENTIFIERS)
            line = spoken_line(f"{entry.handle} {call.removeprefix('tool ')}", text)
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
