"""Runs of steps as blocks that are sent as messages, and can shrink."""

from collections.abc import Sequence
from itertools import chain
from operator import attrgetter

from contextmode.assemble.shrink import SHORTENED, Sized
from contextmode.assemble.turns import Step, shorten_together, steps_worth_keeping, with_results_capped
from contextmode.blocks import Block
from contextmode.text.tokens import Tokenizer
from contextmode.view.entry import Entry

_KEY = attrgetter("key")


def steps_block(
    steps: Sequence[Step],
    tool_cap: int | None,
    tokenizer: Tokenizer,
    section: str,
    source: str,
    order: int,
    about: str = "",
) -> Block:
    entries = list(chain.from_iterable(steps))
    block = _from_sized(
        entries, entries, with_results_capped(entries, tool_cap, tokenizer), section, source, order
    )

    def shrink(limit: int) -> Block | None:
        kept = steps_worth_keeping(steps, limit, tokenizer)
        sized = shorten_together(kept, limit, tokenizer, about)
        # A question with none of its words left is no question.
        if not sized or (
            section == "question" and entries[0].message.text and sized[0].message.text.startswith(SHORTENED)
        ):
            return None
        return _from_sized(entries, kept, sized, section, source, order)

    block.shrink = shrink
    return block


def _from_sized(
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
        texts.append(message.text)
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
        covers=tuple(map(_KEY, entries)),
        messages=tuple(messages),
        outcome="kept" if is_whole else "shortened",
    )
