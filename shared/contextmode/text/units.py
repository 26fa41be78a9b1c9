"""A text as the sentences, lines and records that excerpts are made of, and how those hang together."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from itertools import accumulate, pairwise

from contextmode.text.breaks import outer_breaks, split_json
from contextmode.text.headings import headings_over
from contextmode.text.literal import unescaped
from contextmode.text.sentences import EXCEPTION, split_sentences
from contextmode.text.terms import UNSPACED, indexed_ids

GAP = "[…] "

# A sentence of more characters than this is cut into clauses.
_LONG_SENTENCE = 400
# A longer run of sentences that look like exceptions is a list of clauses that each have their own.
_MOST_EXCEPTIONS = 2
# What a matching sentence lends to the one after it and the one before, which it may need to be understood.
_LENT_FORWARD, _LENT_BACK = 0.3, 0.2
# A question or a heading says nothing without what follows it.
_LENT_BY_AN_OPENER = 0.9
# A term in more sentences than this cannot tell them apart, so the rest are not scored.
_MOST_PLACES = 200
# Where an endless sentence may be cut: after a space or comma, or between two Chinese characters.
_BREAK = rf"(?:\Z|(?<=[\s，、])|(?<=,)(?!\d)|(?<=[{UNSPACED}])(?=[{UNSPACED}])(?![零一二两三四五六七八九十百千万亿]))"
# These two are seldom needed and slow to compile, so that is left to their first use.
_CLAUSE = rf"(?s).{{1,200}}{_BREAK}|.{{1,{_LONG_SENTENCE}}}"
_PHRASE = rf"(?s).{{1,16}}{_BREAK}|.+?{_BREAK}"
_OPENER = re.compile(r"\A#{2,6} |[?？؟:：]\**\s*\Z")
_FENCE = re.compile(r"[ \t]*(`{3,}(?=[^`]*\Z)|~{3,})")
_BLANK_LINE = re.compile(r"\n[ \t\r]*\n\s*\Z")


class Units:
    """A text split into `parts`, which join back into it. Each is known by its position among them."""

    def __init__(self, text: str, count: Callable[[str], int]) -> None:
        self._text, self._count = text, count
        self._costs: dict[int, int] = {}
        self.parts: list[str] = []
        joined = _MOST_EXCEPTIONS
        for sentence in split_sentences(text):
            if (
                joined < _MOST_EXCEPTIONS
                and len(sentence) <= 2 * _LONG_SENTENCE
                and EXCEPTION.match(sentence)
            ):
                self.parts[-1] += sentence  # A clause without its exception says the opposite.
                joined += 1
                continue
            joined = 0
            for part in split_json(sentence):
                self.parts += re.findall(_CLAUSE, part) if len(part) > _LONG_SENTENCE else [part]

    def breaks_off(self, weights: Mapping[int, float]) -> bool:
        """Whether the text ends at its best match, and that is a question, a heading or no paragraph's end."""
        if next(iter(self.scores(weights)), None) != len(self.parts) - 1:
            return False
        return bool(_OPENER.search(self.parts[-1]) or not _BLANK_LINE.search(self.parts[-1]))

    def runs_around(self, position: int) -> list[range]:
        """The paragraph, the records and the line that hold a unit, widest first."""
        return list(dict.fromkeys(_run_around(position, edges) for edges in self._levels))

    def headings(self, position: int) -> list[int]:
        """The units of the headings that a sentence stands under."""
        starts, units = self.starts, list[int]()
        for start, stop in headings_over(self._text, starts[position]):
            # A line's indent is at the end of the unit before it.
            start = stop - len(self._text[start:stop].lstrip())
            units += range(bisect_right(starts, start) - 1, bisect_left(starts, stop))
        return units

    @cached_property
    def starts(self) -> list[int]:
        """Where each unit starts in the text, and then where the last ends."""
        return list(accumulate(map(len, self.parts), initial=0))

    @cached_property
    def _levels(self) -> list[list[int]]:
        """The first units of ever smaller parts of the text: its paragraphs, and its lines and records by depth."""
        kinds = ({bisect_left(self.starts, place) for place in places} for places in outer_breaks(self._text))
        return list(map(sorted, accumulate(kinds, set.union, initial={0, len(self.parts)})))

    @cached_property
    def code(self) -> dict[int, range]:
        """For each line of a fenced code block, all the block's lines."""
        blocks, start, fence = [], 0, ""
        for position, unit in enumerate(self.parts):
            if found := _FENCE.match(unit):
                if not fence:
                    start, fence = position, found[1]
                elif found[1].startswith(fence) and not unit[found.end() :].strip():
                    blocks.append(range(start, position + 1))
                    fence = ""
        blocks += [range(start, len(self.parts))] if fence else []
        return {position: block for block in blocks for position in block}

    @cached_property
    def paragraphs(self) -> list[range]:
        """For each sentence, its paragraph. In code, that is a run of lines that starts at the margin."""
        edges = {0, len(self.parts)}
        for position, unit in enumerate(self.parts):
            if block := self.code.get(position):
                edges |= {block.start, block.stop}
            if _BLANK_LINE.search(unit) and (not block or unit.endswith("\n")):
                edges.add(position + 1)
        return [
            run for start, stop in pairwise(sorted(edges)) for run in [range(start, stop)] * (stop - start)
        ]

    def exceeds(self, positions: Sequence[int], limit: int) -> bool:
        return any(total > limit for total in accumulate(map(self.cost, positions)))

    def cost(self, position: int) -> int:
        if position not in self._costs:
            self._costs[position] = self._count(self.parts[position].rstrip(" "))
        return self._costs[position]

    def scores(self, weights: Mapping[int, float]) -> dict[int, float]:
        """The sentences that have any of some weighted terms, and their neighbours, best first."""
        scores: dict[int, float] = {}
        for term, weight in weights.items():
            positions = self._holders.get(term, ())
            for position in positions[:_MOST_PLACES]:
                scores[position] = scores.get(position, 0) + weight / len(positions) ** 0.5
        for position, score in list(scores.items()):
            forward = _LENT_BY_AN_OPENER if _OPENER.search(self.parts[position]) else _LENT_FORWARD
            for near, share in ((position + 1, forward), (position - 1, _LENT_BACK)):
                if 0 <= near < len(self.parts):
                    scores[near] = scores.get(near, 0) + share * score
        return dict(sorted(scores.items(), key=lambda item: (-item[1], item[0])))

    @cached_property
    def _holders(self) -> dict[int, list[int]]:
        positions: dict[int, list[int]] = {}
        for position, unit in enumerate(self.parts):
            for term in _terms(unit):
                positions.setdefault(term, []).append(position)
        return positions

    def with_fences(self, positions: Sequence[int], chosen: set[int]) -> list[int]:
        """Those not yet chosen of some sentences, and of the fences of the code block that they are in."""
        block = self.code.get(positions[0])
        fences = (block[0], block[-1]) if block else ()
        return [position for position in dict.fromkeys([*positions, *fences]) if position not in chosen]

    def join(self, chosen: set[int]) -> str:
        pieces: list[str] = []
        for position in sorted(chosen):
            if position and position - 1 not in chosen:
                before = self.parts[position - 1]
                # In code, and between paragraphs, the mark has a line of its own. A line's indent is at the end
                # of the unit before it.
                if "\n" in before and (position in self.code or _BLANK_LINE.search(before)):
                    pieces.append(GAP.rstrip() + before[len(before.rstrip()) :])
                else:
                    pieces.append(GAP)
            pieces.append(self.parts[position])
        if len(self.parts) - 1 not in chosen:
            pieces.append(GAP)
        return "".join(pieces).rstrip()

    def phrases(self, limit: int, position: int = 0, weights: Mapping[int, float] = frozendict()) -> str:
        """The last resort, when a sentence does not fit: its words around the best match, or else its first."""
        phrases = re.findall(_PHRASE, self.parts[position]) if self.parts else []
        scores = [sum(weights.get(term, 0) for term in _terms(phrase)) for phrase in phrases]
        best = max(range(len(phrases)), key=scores.__getitem__, default=0)
        kept = sorted(range(len(phrases)), key=lambda number: abs(number - best))
        while kept:
            start, stop = min(kept), max(kept) + 1
            text = GAP * bool(position or start) + "".join(phrases[start:stop]) + GAP
            if self._count(text) <= limit:
                return text.rstrip()
            kept.pop()
        return ""


def _terms(part: str) -> set[int]:
    """A backslash may start an escape of JSON or be part of a path, so the text is read both ways."""
    return set(indexed_ids(f"{part} {unescaped(part)}" if "\\" in part else part, if_unsure=True))


def _run_around(position: int, edges: list[int]) -> range:
    after = bisect_right(edges, position)
    return range(edges[after - 1], edges[after])
