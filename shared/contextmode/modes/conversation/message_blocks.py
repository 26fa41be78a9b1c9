"""Runs of steps as blocks that are sent as messages, and can shrink."""

from collections.abc import Sequence
from functools import lru_cache

from contextmode.assemble.compaction import Compactor
from contextmode.assemble.shrink import SHORTENED, Keep, Sized, shorten
from contextmode.assemble.turns import Step, shorten_together, steps_worth_keeping, with_results_capped
from contextmode.blocks import Block
from contextmode.modes.request import BuildRequest
from contextmode.text.quoting import Labels, closing, opening
from contextmode.view.entry import Entry

# In fewer tokens than this, a digest of a turn's steps would be mostly its heading.
_WORTH_COMPACTING = 300
# A turn is shrunk to its least share, and again to the room that is left.
_SIZES_KEPT = 2
# Joining the frame to the digest and to the question can cost a token each, and a section of it two more.
_JOINTS = 4


def compactor(request: BuildRequest, about: str) -> Compactor:
    """What fits steps into a room, under this build's policy."""
    frame = request.tokenizer.count(_framed("", request.labels)) + _JOINTS
    return Compactor(request.tokenizer, request.labels, request.policy, about, frame)


def steps_block(
    request: BuildRequest,
    steps: Sequence[Step],
    tool_cap: int | None,
    section: str,
    source: str,
    order: int,
    about: str = "",
) -> Block:
    """A block of these steps, with results cut to `tool_cap`. If it shrinks, it keeps what has the words of `about`."""
    tokenizer, policy = request.tokenizer, request.policy
    entries = [entry for step in steps for entry in step]
    sized = with_results_capped(steps, tool_cap, tokenizer, policy)
    block = sized_block(entries, entries, sized, section, source, order)
    # Blocks are cached, so `shrink` must not hold on to the request.
    has_loop = len(steps) > 1 and any(len(step) > 1 for step in steps)
    fit = compactor(request, about) if has_loop else None

    def shrink(limit: int) -> Block | None:
        if fit and limit >= _WORTH_COMPACTING:
            return sized_block(entries, *_compacted_turn(steps, limit, fit), section, source, order)
        kept = steps_worth_keeping(steps, limit, tokenizer)
        sized = shorten_together(kept, limit, tokenizer, policy, about)
        # A question with none of its words left is no question.
        if not sized or (
            section == "question" and entries[0].message.text and sized[0].message.text.startswith(SHORTENED)
        ):
            return None
        return sized_block(entries, [entry for step in kept for entry in step], sized, section, source, order)

    # Each step of the next turn asks for the same sizes again.
    block.shrink = lru_cache(_SIZES_KEPT)(shrink) if fit else shrink
    return block


def _compacted_turn(steps: Sequence[Step], limit: int, fit: Compactor) -> tuple[list[Entry], list[Sized]]:
    """A finished turn with a tool loop. The digest goes in front of its question, as it did while it ran."""
    question = shorten(steps[0][0], limit // 2, fit.tokenizer, Keep(fit.about))
    kept, (digest, _) = fit.compact(steps[1:], limit - question.tokens)
    if digest:
        message = question.message.prefaced(_framed(digest, fit.labels))
        question = Sized(message, fit.tokenizer.count_message(message))
    entries = [entry for index in sorted(kept) for entry in steps[index + 1]]
    return [steps[0][0], *entries], [question, *(each for index in sorted(kept) for each in kept[index])]


def _framed(digest: str, labels: Labels) -> str:
    return f"{opening('context', labels)}{labels['sections']['earlier steps']}\n{digest}{closing('context')}"


def sized_block(
    entries: Sequence[Entry],
    kept: Sequence[Entry],
    sized: Sequence[Sized],
    section: str,
    source: str,
    order: int,
) -> Block:
    """The block of `entries`, of which those that were `kept` came out as `sized`."""
    messages, texts, shown, tokens, is_whole = [], [], [], 0, len(kept) == len(entries)
    for entry, item in zip(kept, sized, strict=True):
        messages.append(message := item.message)
        tokens += item.tokens
        texts += [message.preface, message.text]
        for call in message.tool_calls:
            texts.append(call.arguments)
        if message.shortened:
            is_whole = False
        else:
            shown.append(entry.key)
        if message.role == "tool" and item.complete:
            shown.append(entry.identifiers_key)
    return Block(
        "session",
        "\n".join(filter(None, texts)),
        "background" if section == "recent" else "critical",
        entries[0].scene,
        entries[0].message.at,
        tokens,
        source,
        section,
        order=order,
        shows=tuple(shown),
        covers=tuple(entry.key for entry in entries),
        messages=tuple(messages),
        outcome="kept" if is_whole else "shortened",
    )
