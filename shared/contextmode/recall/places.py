"""The place in a passage that a question points at, and what it must keep around it to be understood."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Mapping
from itertools import accumulate, pairwise

from contextmode.messages import Message
from contextmode.recall.passages import RECORD_END, WORD_END, readable, searchable_text
from contextmode.text.sentences import EXCEPTION, split_sentences
from contextmode.text.terms import indexed_ids

Span = tuple[int, int]

# The text around the place fills no more than this part of the room, and leaves the rest to other matches.
_AROUND = 0.6
# What parts the columns of a table. It has at least three.
_COLUMN_SIGNS, _LEAST_COLUMNS = "|\t,;，", 3
# In characters: the longest heading of a table, and how far above a row it is looked for.
_LONGEST_HEADING, _LONGEST_TABLE = 200, 100_000
_NUMBER = re.compile(r"(?<!\w)\d")


def best_part(message: Message, span: Span, weights: Mapping[int, float], share: float) -> Span | None:
    """The span of a passage's sentence or record that best matches weighted terms, with those around it.

    It is about this share of the passage at most. None if no part has any of the terms.
    """
    text = searchable_text(message)[slice(*span)]
    longest = share * len(text)
    edges = _edges(text, longest)
    parts = (readable(message, text[first:stop]) for first, stop in pairwise(edges))
    scores = [sum(weights.get(term, 0) for term in set(indexed_ids(part, if_unsure=True))) for part in parts]
    if not any(scores):
        return None
    best = scores.index(max(scores))
    # A clause without its exception says the opposite.
    is_fair = [not (edge and EXCEPTION.match(text, edge)) for edge in edges]
    start, stop = edges[best - (not is_fair[best])], edges[best + 1 + (not is_fair[best + 1])]
    fair = [edge for edge, is_it in zip(edges, is_fair, strict=True) if is_it]
    stop = max(stop, fair[bisect_right(fair, max(stop, (start + stop + _AROUND * longest) / 2)) - 1])
    start = min(start, fair[bisect_left(fair, min(start, stop - _AROUND * longest))])
    return span[0] + start, span[0] + stop


def table_heading(text: str, span: Span) -> list[Span]:
    """If a span starts among the rows of a table, that of the line which names the columns."""
    top = max(0, span[0] - _LONGEST_TABLE)
    above = text[top : span[0]].splitlines(keepends=True)
    row = text[span[0] : span[1]].partition("\n")[0]
    sign = max(_COLUMN_SIGNS, key=row.count)
    if row.count(sign) < _LEAST_COLUMNS - 1 or text[span[0] - 1 : span[0]] != "\n":
        return []
    start = span[0]
    heading = ""
    # A quoted field may hold the sign too, so the rows need not have as many.
    while above and above[-1].count(sign) >= _LEAST_COLUMNS - 1:
        heading = above.pop()
        start -= len(heading)
    is_heading = 0 < len(heading) <= _LONGEST_HEADING and heading.count(sign) <= row.count(sign)
    return (
        [(start, start + len(heading))]
        if is_heading and not _NUMBER.search(heading) and _NUMBER.search(row)
        else []
    )


def _edges(text: str, longest: float) -> list[int]:
    """Where the sentences and records start and end. One that is too long is parted between its words."""
    ends = {
        *accumulate(map(len, split_sentences(text))),
        *(found.end() for found in RECORD_END.finditer(text)),
    }
    edges = {0, *ends, len(text)}
    for start, stop in pairwise(sorted(edges)):
        if stop - start > longest:
            edges.update(found.end() for found in WORD_END.finditer(text, start, stop))
    return sorted(edges)
