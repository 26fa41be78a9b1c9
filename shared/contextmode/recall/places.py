"""The place in a passage that a question points at, and what it must keep around it to be understood."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Mapping
from itertools import accumulate, pairwise, takewhile

from contextmode.messages import Message
from contextmode.recall.passages import english_length, readable, searchable_text
from contextmode.text.breaks import breaks
from contextmode.text.sentences import EXCEPTION
from contextmode.text.terms import indexed_ids

Span = tuple[int, int]

# The text around the place fills no more than this part of the room, and leaves the rest to other matches.
_AROUND = 0.6
# In English characters.
_LONGEST_SENTENCE = 400
# What parts the columns of a table, and how many times a row has it at least.
_COLUMN_SIGNS, _LEAST_SIGNS = "|\t,;，", 2
# In characters: the longest heading of a table, and how far above a row it is looked for.
_LONGEST_HEADING, _LONGEST_TABLE = 200, 100_000
_NUMBER = re.compile(r"(?<!\w)\d")


def best_parts(message: Message, span: Span, weights: Mapping[int, float], share: float) -> list[Span]:
    """The sentences or records of a passage that best match weighted terms, within about this share of it.

    Each has those around it if there is room. The first may be too long. There is none if no term is found.
    """
    text = searchable_text(message)[slice(*span)]
    levels, room = _levels(text), max(0, share) * len(text)
    units = list(pairwise(levels[-1]))
    terms = (set(indexed_ids(readable(message, text[slice(*unit)]), if_unsure=True)) for unit in units)
    scores = [sum(weights.get(term, 0) for term in own) for own in terms]
    matching = [unit for unit, score in zip(units, scores, strict=True) if score == max(scores) > 0]
    best: list[Span] = []
    for unit in matching:
        if best and unit[0] < best[-1][1]:
            continue
        # A field comes with its record, and a sentence with its paragraph, if there is room.
        edges = next(
            (edges for edges in levels if _length(_around(unit, edges)) <= room / len(matching)), levels[-1]
        )
        start, stop = _with_exception(text, _around(unit, edges), levels[-1])
        start, stop = _widened(text, (start, stop), edges, _AROUND * room / len(matching))
        if not best or sum(map(_length, best)) + stop - start <= room:
            best.append((max(start, best[-1][1]) if best else start, stop))
    return [(span[0] + start, span[0] + stop) for start, stop in best]


def table_heading(text: str, span: Span) -> list[Span]:
    """If a span starts among the rows of a table, that of the line which names the columns."""
    start, row = span[0], text[slice(*span)].partition("\n")[0]
    sign = max(_COLUMN_SIGNS, key=row.count)
    if row.count(sign) < _LEAST_SIGNS or not _NUMBER.search(row) or text[start - 1 : start] != "\n":
        return []
    above = text[max(0, start - _LONGEST_TABLE) : start].splitlines(keepends=True)
    # A quoted field may hold the sign too, so the rows need not all have as many.
    *rows, heading = list(takewhile(lambda line: line.count(sign) >= _LEAST_SIGNS, reversed(above))) or [""]
    if (
        not 0 < len(heading) <= _LONGEST_HEADING
        or heading.count(sign) > row.count(sign)
        or _NUMBER.search(heading)
    ):
        return []
    stop = start - sum(map(len, rows))
    return [(stop - len(heading), stop)]


def _levels(text: str) -> list[list[int]]:
    """The edges of ever smaller parts of a text, down to its sentences, or its words if a sentence runs on and on."""
    *kinds, words = breaks(text)
    levels = list(map(sorted, accumulate(kinds, set.union, initial={0, len(text)})))[1:]
    for start, stop in pairwise(levels[-1]):
        if english_length(text[start:stop]) > _LONGEST_SENTENCE:
            levels[-1] = sorted({*levels[-1], *(edge for edge in words if start < edge < stop)})
    return levels


def _length(span: Span) -> int:
    return span[1] - span[0]


def _around(span: Span, edges: list[int]) -> Span:
    return edges[bisect_right(edges, span[0]) - 1], edges[bisect_left(edges, span[1])]


def _with_exception(text: str, span: Span, edges: list[int]) -> Span:
    """A clause without its exception says the opposite, and the exception alone says nothing."""
    start, stop = span
    start -= bool(start and EXCEPTION.match(text, start))
    return _around((start, stop + bool(EXCEPTION.match(text, stop))), edges)


def _widened(text: str, span: Span, edges: list[int], length: float) -> Span:
    """A span that has grown on both sides, from edge to edge, as far as a length allows."""
    start, stop = span
    edges = [edge for edge in edges if not (edge and EXCEPTION.match(text, edge))]
    stop = max(stop, edges[bisect_right(edges, (start + stop + length) / 2) - 1])
    return min(start, edges[bisect_left(edges, min(start, stop - length))]), stop
