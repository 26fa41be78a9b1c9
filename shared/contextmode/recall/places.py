"""The place in a passage that a question points at, and what it must keep around it to be understood."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Mapping
from itertools import accumulate, compress, pairwise, takewhile

from contextmode.messages import Message
from contextmode.recall.passages import RECORD_END, WORD_END, english_length, readable, searchable_text
from contextmode.text.sentences import EXCEPTION, split_sentences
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

    If there is only one, it has those around it, and may be over the share. There is none if no term is found.
    """
    text = searchable_text(message)[slice(*span)]
    edges, room = _edges(text), share * len(text)
    parts = (readable(message, text[first:stop]) for first, stop in pairwise(edges))
    scores = [sum(weights.get(term, 0) for term in set(indexed_ids(part, if_unsure=True))) for part in parts]
    # A clause without its exception says the opposite.
    is_fair = [not (edge and EXCEPTION.match(text, edge)) for edge in edges]
    best: list[Span] = []
    for place in (place for place, score in enumerate(scores) if score == max(scores) > 0):
        start, stop = edges[place - (not is_fair[place])], edges[place + 1 + (not is_fair[place + 1])]
        start = max(start, best[-1][1]) if best else start
        room -= stop - start
        if start < stop and (room >= 0 or not best):
            best.append((start, stop))
    if len(best) == 1:
        best = [_widened(best[0], list(compress(edges, is_fair)), _AROUND * share * len(text))]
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


def _edges(text: str) -> list[int]:
    """Where the sentences and records start and end. One that runs on and on is parted between its words."""
    ends = {
        *accumulate(map(len, split_sentences(text))),
        *(found.end() for found in RECORD_END.finditer(text)),
    }
    edges = {0, *ends, len(text)}
    for start, stop in pairwise(sorted(edges)):
        if english_length(text[start:stop]) > _LONGEST_SENTENCE:
            edges.update(found.end() for found in WORD_END.finditer(text, start, stop))
    return sorted(edges)


def _widened(span: Span, edges: list[int], length: float) -> Span:
    """A span that has grown on both sides, from edge to edge, as far as a length allows."""
    start, stop = span
    stop = max(stop, edges[bisect_right(edges, (start + stop + length) / 2) - 1])
    return min(start, edges[bisect_left(edges, min(start, stop - length))]), stop
