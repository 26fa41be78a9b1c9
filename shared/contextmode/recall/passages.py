"""Cutting a message into passages, which are what is indexed, embedded and recalled.

A short message is one passage. Where passages end depends on the text alone, so stored vectors stay valid
under any tokenizer. A change here needs a new `TERMS_VERSION`.
"""

import re
import struct
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import pairwise, starmap
from typing import NamedTuple

from contextmode.messages import Message
from contextmode.recall.index import pack_terms
from contextmode.recall.traits import traits_of
from contextmode.text.breaks import Span, breaks
from contextmode.text.headings import headings_over
from contextmode.text.literal import unescaped
from contextmode.text.sentences import EXCEPTION
from contextmode.text.speech import without_reasoning
from contextmode.text.terms import indexed_ids
from contextmode.text.units import GAP

# Sizes in English characters, about four to a token. A passage is long enough to be understood alone, and
# short enough for a small embedder to read whole. A block of code stays in one piece for longer.
_SHORTEST, _LONGEST, _LONGEST_CODE = 240, 700, 2000
# Text that leads into code is a passage of its own from this size.
_SHORTEST_LEAD = 80

_CODE_BLOCK = re.compile(r"^[ \t]*```.*?(?:\n[ \t]*```[ \t]*$\n*|\Z)", re.DOTALL | re.MULTILINE)
# Stored ahead of each passage's terms: where it ends in the text, its traits, and the bytes of its terms.
_HEADER = struct.Struct("<III")


class Passage(NamedTuple):
    """A span of a message's `searchable_text`, with what was worked out about it when it was written."""

    start: int
    end: int
    traits: int
    terms: bytes


def searchable_text(message: Message, mask: Callable[[str], str] = str) -> str:
    """A message's text without inline reasoning, and then each of its calls on a line as `name(arguments)`.

    Each part is masked by itself, since the keys of JSON are read as cues only while it is whole.
    """
    text = mask(without_reasoning(message.text) if message.role == "assistant" else message.text)
    if not message.tool_calls:
        return text
    return "\n".join(filter(None, [text, *(call.written(mask) for call in message.tool_calls)]))


def pack_passages(message: Message) -> bytes:
    """A message's passages as they are stored. There is always at least one."""
    text = searchable_text(message)
    stored: list[bytes] = []
    for start, end in spans(text):
        part = readable(message, text[start:end])
        terms = pack_terms(indexed_ids(part))
        stored += _HEADER.pack(end, traits_of(part), len(terms)), terms
    return b"".join(stored)


def unpack_passages(stored: bytes) -> Iterator[Passage]:
    """The passages that `pack_passages` stored."""
    return starmap(Passage, passage_fields(stored))


def passage_fields(stored: bytes) -> Iterator[tuple[int, int, int, bytes]]:
    """The fields of each `Passage`. A result of megabytes has thousands, which are cheaper to index this way."""
    offset = start = 0
    while offset < len(stored):
        end, traits, size = _HEADER.unpack_from(stored, offset)
        offset += _HEADER.size + size
        yield start, end, traits, stored[offset - size : offset]
        start = end


def readable(message: Message, part: str) -> str:
    """Part of a message with the JSON escapes of a call or a result undone, since they hide words."""
    return unescaped(part) if message.role == "tool" or message.tool_calls else part


def with_headings(text: str, chosen: Sequence[Span]) -> list[Span]:
    """Some spans of a text, and those of the lines that they stand under."""
    starts = {start for start, _ in chosen}.difference(end for _, end in chosen)
    return [*chosen, *(heading for start in starts if start for heading in headings_over(text, start))]


def quote_spans(text: str, chosen: Iterable[Span]) -> str:
    """Some spans of a text in their order, with a sign wherever anything is left out."""
    pieces: list[str] = []
    reached = 0
    for start, end in sorted(chosen):
        pieces += GAP * (start > reached), text[max(start, reached) : end]
        reached = max(reached, end)
    return ("".join(pieces) + GAP * (reached < len(text))).strip()


def texts_for_models(message: Message, mask: Callable[[str], str]) -> dict[int, str]:
    """The text of each of a message's passages, by where it starts, as an embedder or reranker may see it.

    The message is masked before it is cut, since a secret parted from its cue would not be recognised.
    """
    text = searchable_text(message)
    masked, own = searchable_text(message, mask), spans(text)
    cut = own if masked == text else spans(masked)
    speaker = mask(f"{message.name}: ") if message.name else ""
    nearest = (cut[number * len(cut) // len(own)] for number in range(len(own)))
    return {
        start: speaker + readable(message, masked[slice(*span)])
        for (start, _), span in zip(own, nearest, strict=True)
    }


def english_length(text: str) -> float:
    """About how many characters a text would have in English. Scripts that take more bytes say more in one."""
    return (len(text) + len(text.encode(errors="replace"))) / 2


def spans(text: str) -> list[Span]:
    """Where each passage of a text starts and ends. They join back into the text."""
    scale = len(text) / (english_length(text) or 1)
    if len(text) <= _LONGEST * scale:
        return [(0, len(text))]
    edges = [0]
    for block in _CODE_BLOCK.finditer(text):
        if block.start() - edges[-1] >= _SHORTEST_LEAD * scale:
            edges += _cuts(text, edges[-1], block.start(), scale)
        if block.end() - edges[-1] > _LONGEST_CODE:
            edges += _cuts(text, edges[-1], block.end(), scale)
        elif block.end() - edges[-1] >= _SHORTEST * scale:
            edges.append(block.end())
    if edges[-1] < len(text):
        edges += _cuts(text, edges[-1], len(text), scale)
    return list(pairwise(edges))


def _cuts(text: str, start: int, stop: int, scale: float) -> Iterator[int]:
    """The ends of the passages of `text[start:stop]`, each at the strongest break that leaves a fair size."""
    shortest, longest = int(_SHORTEST * scale), int(_LONGEST * scale)
    while stop - start > longest:
        window = text[start : min(start + longest, stop - shortest // 2)]
        length = len(window)
        for ends in breaks(window):
            # A clause without its exception says the opposite.
            fair = [e for e in ends if shortest <= e < len(window) and not EXCEPTION.match(text, start + e)]
            if fair:
                length = fair[max(0, bisect_right(fair, (shortest + longest) // 2) - 1)]
                break
        yield (start := start + length)
    yield stop
