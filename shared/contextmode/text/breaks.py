"""Where a text can be cut with the least harm: between paragraphs before lines, and between records before fields."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import accumulate, chain, pairwise

from contextmode.text.sentences import split_sentences

Span = tuple[int, int]
"""Where a part of a text starts and ends."""

# A heading, or a line that ends in a colon, stays with what it introduces.
_PARAGRAPH_END = re.compile(r"^(?!#|\*\*.*\*\*$).*[^:：\s][ \t\r]*\n\s*\n", re.MULTILINE)
# With its indent, which is unknown if the text ends there. A closing bracket stays with what it closes.
_LINE_START = re.compile(r"(?:\n|\r(?!\n))(?=([ \t]*+)[^}\]])")
_RECORD_END = re.compile(r"[}\]], ?(?=[{\[\"])|\\n")
_FIELD_END = re.compile(r""", ?(?=["'][^"']{1,60}["']:)""")
_WORD_END = re.compile(r"[\s,，、]+")
# In characters. A shorter line is more likely code that has a list in it, and is short enough to stay whole.
_LONG_LINE = 120
# Deeper places count as one kind, or a text of unclosed brackets would have as many kinds as places.
_MOST_DEPTHS = 10


def breaks(text: str) -> Iterator[list[int]]:
    """The places where a text could be cut, from the best kind of place to the worst. The last is between words."""
    yield from outer_breaks(text)
    yield list(accumulate(map(len, split_sentences(text))))
    yield [found.end() for found in _WORD_END.finditer(text)]


def outer_breaks(text: str) -> Iterator[list[int]]:
    """Those between paragraphs, lines and records.

    Lines and records come a depth at a time, outermost first, so that a field stays with its record's name.
    """
    yield [found.end() for found in _PARAGRAPH_END.finditer(text)]
    yield from _by_depth((len(found[1]), found.end()) for found in _LINE_START.finditer(text))
    yield from _by_depth(_record_ends(text))


def split_json(text: str) -> list[str]:
    """Split a long line of JSON into its records, and a long record into its fields. The parts join back into it."""
    return [
        field
        for record in _split(text, _RECORD_END, _LONG_LINE)
        for field in _split(record, _FIELD_END, 2 * _LONG_LINE)
    ]


def _split(text: str, ending: re.Pattern[str], longest: int) -> list[str]:
    if len(text) <= longest:
        return [text]
    edges = sorted({0, *(found.end() for found in ending.finditer(text)), len(text)})
    return [text[start:stop] for start, stop in pairwise(edges)]


def _record_ends(text: str) -> Iterator[tuple[int, int]]:
    """How many more brackets are open at each than at the start of the text, and where it is."""
    depth = start = 0
    for found in _RECORD_END.finditer(text):
        part, start = text[start : found.end()], found.end()
        depth += part.count("{") + part.count("[") - part.count("}") - part.count("]")
        yield depth, start


def _by_depth(places: Iterable[tuple[int, int]]) -> list[list[int]]:
    found = defaultdict(list)
    for depth, place in places:
        found[depth].append(place)
    levels = [found[depth] for depth in sorted(found)]
    return [*levels[:_MOST_DEPTHS], sorted(chain.from_iterable(levels[_MOST_DEPTHS:]))]
