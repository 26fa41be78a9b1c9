"""Later words that bear on several statements are quoted in full once, and by their opening beside the others.

Only the packed prompt shows which statements are there. Done any sooner, the one full quotation could be dropped.
"""

from dataclasses import replace

from contextmode.assemble.pack import Packing
from contextmode.blocks import SECTIONS, Block, Zone
from contextmode.distill.follow_ups import is_brief
from contextmode.modes.request import BuildRequest
from contextmode.text.quoting import quote

_OPENING_BYTES = 40
"""Enough to tell which message is meant."""
_PLACES = {section: place for place, section in enumerate(SECTIONS)}


def shorten_repeats(request: BuildRequest, packing: Packing) -> None:
    """Shorten each note whose words the prompt has elsewhere. A brief one costs little more than a pointer to it."""
    lines = [block for block in packing.kept if block.quotes and SECTIONS[block.section] <= Zone.MEMORY]
    notes = {block: found for block in lines if (found := _long_notes(request, block))}
    for block in sorted(notes, key=_place):
        content = block.content
        for words in notes[block]:
            # Memory never relies on the context, which would change the cached front with each question.
            if any(
                words in other.content
                and SECTIONS[other.section] >= SECTIONS[block.section]
                and (words not in notes.get(other, ()) or _place(other) < _place(block))
                for other in lines
            ):
                before, _, after = content.rpartition(words)
                content = before + request.labels["repeated"].format(opening=_opening(words)) + after
        if content != block.content and (tokens := request.tokenizer.count(content)) < block.tokens:
            packing.swap(block, replace(block, content=content, tokens=tokens))


def _long_notes(request: BuildRequest, block: Block) -> list[str]:
    """Return the later words at the end of a block's line that are not brief, as the line has them."""
    if not block.quotes or block.scene is None or not block.content.endswith(")\n"):
        return []
    timeline = request.view if block.quotes[0] == request.session_id else request.user
    history = timeline.histories.get(block.scene) if timeline else None
    if history is None or (position := history.positions.get(block.quotes)) is None:
        return []
    own = quote(history.entries[position].message.text)
    later = (quote(record.text) for record in history.later_words(position))
    return [words for words in later if not is_brief(words) and words in block.content and words not in own]


def _place(block: Block) -> tuple[int, float]:
    return _PLACES[block.section], block.order


def _opening(words: str) -> str:
    """Return the first few words, ending between two of them where the script has spaces."""
    start = words.encode("utf-8", "replace")[:_OPENING_BYTES].decode("utf-8", "ignore")
    return start.rsplit(maxsplit=1)[0] if start.isascii() else start.rstrip()
