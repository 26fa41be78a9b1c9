"""Choosing the paragraphs or sentences that stand for a text that is too long."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cache, cached_property
from itertools import accumulate, batched, chain, islice, pairwise, takewhile
from typing import NamedTuple

from contextmode.text.breaks import Span, outer_breaks, split_json
from contextmode.text.headings import headings_over
from contextmode.text.literal import unescaped
from contextmode.text.sentences import EXCEPTION, split_sentences
from contextmode.text.terms import UNSPACED, indexed_ids

GAP = "[…] "

# A sentence of more characters than this is cut into clauses.
_LONG_SENTENCE = 400
# A longer run of sentences that look like exceptions is a list of clauses that each have their own.
_MOST_EXCEPTIONS = 2
# A greeting or a heading is shorter than this, and does not yet say how a text begins.
_OPENING_CHARS = 60
# How many matching sentences come before the rest of a text's start and end.
_MATCHES_BETWEEN = 9
# What a matching sentence lends to the one after it and the one before, which it may need to be understood.
_LENT_FORWARD, _LENT_BACK = 0.3, 0.2
# A question or a heading says nothing without what follows it.
_LENT_BY_AN_OPENER = 0.9
# A match with less than this part of the best one's score has only a word that is all over the text.
_GOOD_MATCH = 0.19
# The part of an excerpt that the record or paragraph around a match may take.
_FOR_A_RECORD = 0.7
# A term in more sentences than this cannot tell them apart, so the rest are not scored.
_MOST_PLACES = 200
# The first and last paragraphs each leave at least this much of an excerpt to what lies between.
_LEFT_BY_AN_END = 0.8
# Where an endless sentence may be cut: after a space or comma, or between two Chinese characters.
_BREAK = rf"(?:\Z|(?<=[\s，、])|(?<=,)(?!\d)|(?<=[{UNSPACED}])(?=[{UNSPACED}])(?![零一二两三四五六七八九十百千万亿]))"
# These two are seldom needed and slow to compile, so that is left to their first use.
_CLAUSE = rf"(?s).{{1,200}}{_BREAK}|.{{1,{_LONG_SENTENCE}}}"
_PHRASE = rf"(?s).{{1,16}}{_BREAK}|.+?{_BREAK}"
_NOTABLE = re.compile(r"[A-Za-z][-_#]?\d{2}|\d{5}|(?i:error|exception|failed|denied)|错误|失败")
_OPENER = re.compile(r"\A#{2,6} |[?？؟:：]\**\s*\Z")
_FENCE = re.compile(r"[ \t]*(`{3,}(?=[^`]*\Z)|~{3,})")
_BLANK_LINE = re.compile(r"\n[ \t\r]*\n\s*\Z")
# After so many choices that did not fit, the room that is left is too small to be worth the search.
_MISSES_ALLOWED = 8


class _Choice(NamedTuple):
    """Sentences that are taken together or not at all, if they fit and leave `leave` tokens."""

    sentences: Sequence[int]
    leave: int = 0
    has_headings: bool = False
    """The lines that they stand under come with them."""


class Excerpts:
    """A text split once into `units`, its sentences or lines, from which excerpts of any size are cheap."""

    def __init__(self, text: str, count: Callable[[str], int]) -> None:
        self._text, self._count = text, count
        self._costs: dict[int, int] = {}
        self.units: list[str] = []
        joined = _MOST_EXCEPTIONS
        for sentence in split_sentences(text):
            if (
                joined < _MOST_EXCEPTIONS
                and len(sentence) <= 2 * _LONG_SENTENCE
                and EXCEPTION.match(sentence)
            ):
                self.units[-1] += sentence  # A clause without its exception says the opposite.
                joined += 1
                continue
            joined = 0
            for part in split_json(sentence):
                self.units += re.findall(_CLAUSE, part) if len(part) > _LONG_SENTENCE else [part]

    def ends(self, limit: int, weights: Mapping[int, float] = frozendict(), *, notable: bool = False) -> str:
        """The start and the end, where a long message says what it wants, and the best of what lies between.

        That is what matches weighted search terms and then, if `notable`, lines with identifiers and errors.
        Other text is cut between paragraphs, and keeps its code blocks whole where they fit.
        """
        last = len(self.units) - 1
        opening = takewhile(lambda position: position != last, islice(self._from_ends(), 3))
        ends, best = [*opening, last] if self.units else [], list(self._scores(weights))[:_MATCHES_BETWEEN]
        if notable:
            return self._fit(_singly(chain(ends, best, self._notable, self._from_ends())), limit)
        code = dict.fromkeys(block.start + 1 for block in self._code.values() if len(block) > 1)
        # A paragraph is taken apart only if it is too long ever to fit beside the others.
        is_long = cache(lambda paragraph: self._exceeds(paragraph, limit // 2))
        choices = chain(
            (self._around(position, int(_LEFT_BY_AN_END * limit), alone=True) for position in ends),
            (self._around(position, alone=True) for position in best[:1]),
            (
                self._around(position, alone=is_long(self._paragraphs[position]))
                for position in chain(best, code, self._from_ends())
            ),
        )
        return self._fit(choices, limit)

    def matching(self, weights: Mapping[int, float], limit: int) -> str:
        """The sentences that best match weighted search terms, then those around the best.

        A field comes with its record, and any sentence with the headings that it stands under, if there is room.
        """
        scores = self._scores(weights)
        best = next(iter(scores), 0)
        if scores and self._exceeds([best], limit - 2 * self._count(GAP)):
            return self._phrases(limit, best, weights)
        # What follows a match goes on with it more often than what comes before.
        around = sorted(range(len(self.units)), key=lambda other: max(other - best, 3 * (best - other)))
        others = (self._widening(position, limit // 4) for position in around)
        return self._fit(chain(self._good_matches(scores, limit), others), limit)

    def places(self, weights: Mapping[int, float], limit: int) -> list[Span]:
        """Where the good matches alone are, as `matching` would keep them. The best is there even if it is too long."""
        scores = self._scores(weights)
        chosen, best = self._choose(self._good_matches(scores, limit), limit), set(islice(scores, 1))
        chosen = chosen if best <= chosen else best
        edges = sorted(chosen ^ {position + 1 for position in chosen})
        return [(self._starts[start], self._starts[stop]) for start, stop in batched(edges, 2, strict=True)]

    def breaks_off(self, weights: Mapping[int, float]) -> bool:
        """Whether the text ends at its best match, and that is a question, a heading or no paragraph's end."""
        if next(iter(self._scores(weights)), None) != len(self.units) - 1:
            return False
        return bool(_OPENER.search(self.units[-1]) or not _BLANK_LINE.search(self.units[-1]))

    def _good_matches(self, scores: Mapping[int, float], limit: int) -> Iterator[list[_Choice]]:
        """The best in its record or paragraph, then the others alone, and then those in theirs."""
        least, most = _GOOD_MATCH * max(scores.values(), default=0), int(_FOR_A_RECORD * limit)
        good = [position for position, score in scores.items() if score >= least]
        # Only the best is worth having where there is no room for its headings.
        yield from ([*self._widening(position, most), _Choice((position,))] for position in good[:1])
        yield from (self._widening(position, 0) for position in good[1:])
        yield from (self._widening(position, most)[:1] for position in good[1:])

    def _widening(self, position: int, most: int) -> list[_Choice]:
        """The ways to keep a sentence under its headings: in each part of up to `most` tokens, or alone."""
        runs = dict.fromkeys(_run_around(position, edges) for edges in self._levels)
        fitting = [run for run in runs if len(run) > 1 and not self._exceeds(run, most)]
        return [_Choice(run, has_headings=True) for run in (*fitting, (position,))]

    def _headings(self, position: int) -> list[int]:
        """The units of the headings that a sentence stands under."""
        starts, units = self._starts, list[int]()
        for start, stop in headings_over(self._text, starts[position]):
            # A line's indent is at the end of the unit before it.
            start = stop - len(self._text[start:stop].lstrip())
            units += range(bisect_right(starts, start) - 1, bisect_left(starts, stop))
        return units

    @cached_property
    def _starts(self) -> list[int]:
        """Where each unit starts in the text, and then where the last ends."""
        return list(accumulate(map(len, self.units), initial=0))

    @cached_property
    def _levels(self) -> list[list[int]]:
        """The first units of ever smaller parts of the text: its paragraphs, and its lines and records by depth."""
        kinds = (
            {bisect_left(self._starts, place) for place in places} for places in outer_breaks(self._text)
        )
        return list(map(sorted, accumulate(kinds, set.union, initial={0, len(self.units)})))

    def _around(self, position: int, leave: int = 0, *, alone: bool) -> list[_Choice]:
        """The ways to keep a sentence, widest first: in its code block, in its paragraph, and perhaps `alone`."""
        wider = [self._code[position]] if position in self._code else []
        choices = [_Choice(run, leave) for run in (*wider, self._paragraphs[position])]
        return [*choices, _Choice((position,))] if alone else choices

    @cached_property
    def _code(self) -> dict[int, range]:
        """For each line of a fenced code block, all the block's lines."""
        blocks, start, fence = [], 0, ""
        for position, unit in enumerate(self.units):
            if found := _FENCE.match(unit):
                if not fence:
                    start, fence = position, found[1]
                elif found[1].startswith(fence) and not unit[found.end() :].strip():
                    blocks.append(range(start, position + 1))
                    fence = ""
        blocks += [range(start, len(self.units))] if fence else []
        return {position: block for block in blocks for position in block}

    @cached_property
    def _paragraphs(self) -> list[range]:
        """For each sentence, its paragraph. In code, that is a run of lines that starts at the margin."""
        edges = {0, len(self.units)}
        for position, unit in enumerate(self.units):
            if block := self._code.get(position):
                edges |= {block.start, block.stop}
            if _BLANK_LINE.search(unit) and (not block or unit.endswith("\n")):
                edges.add(position + 1)
        return [
            run for start, stop in pairwise(sorted(edges)) for run in [range(start, stop)] * (stop - start)
        ]

    def _exceeds(self, positions: Sequence[int], limit: int) -> bool:
        return any(total > limit for total in accumulate(map(self._cost, positions)))

    def _cost(self, position: int) -> int:
        if position not in self._costs:
            self._costs[position] = self._count(self.units[position].rstrip(" "))
        return self._costs[position]

    def _scores(self, weights: Mapping[int, float]) -> dict[int, float]:
        """The sentences that have any of some weighted terms, and their neighbours, best first."""
        scores: dict[int, float] = {}
        for term, weight in weights.items():
            positions = self._holders.get(term, ())
            for position in positions[:_MOST_PLACES]:
                scores[position] = scores.get(position, 0) + weight / len(positions) ** 0.5
        for position, score in list(scores.items()):
            forward = _LENT_BY_AN_OPENER if _OPENER.search(self.units[position]) else _LENT_FORWARD
            for near, share in ((position + 1, forward), (position - 1, _LENT_BACK)):
                if 0 <= near < len(self.units):
                    scores[near] = scores.get(near, 0) + share * score
        return dict(sorted(scores.items(), key=lambda item: (-item[1], item[0])))

    @cached_property
    def _notable(self) -> list[int]:
        return [position for position, unit in enumerate(self.units) if _NOTABLE.search(unit)]

    @cached_property
    def _holders(self) -> dict[int, list[int]]:
        positions: dict[int, list[int]] = {}
        for position, unit in enumerate(self.units):
            for term in _terms(unit):
                positions.setdefault(term, []).append(position)
        return positions

    def _from_ends(self) -> Iterator[int]:
        last, opening = len(self.units) - 1, 0
        for position in range(last + 1):
            yield position
            opening += len(self.units[position])
            if position % 2 == 0 and opening >= _OPENING_CHARS:
                yield last
                last -= 1

    def _fit(self, order: Iterable[list[_Choice]], limit: int) -> str:
        chosen = self._choose(order, limit)
        return self._join(chosen) if chosen else self._phrases(limit)

    def _choose(self, order: Iterable[list[_Choice]], limit: int) -> set[int]:
        """Take the first choice that fits from each list in turn."""
        chosen: set[int] = set()
        taken: list[list[int]] = []
        refused: set[_Choice] = set()
        gap = self._count(GAP)
        room, misses = limit - gap, 0
        for choices in order:
            if choices[-1] in refused or all(position in chosen for position in choices[-1].sentences):
                continue
            for choice in (choice for choice in choices if choice not in refused):
                new = self._with_fences(choice.sentences, chosen) if len(choice.sentences) <= limit else []
                first, last = choice.sentences[0], choice.sentences[-1]
                gaps = 0 if first == 0 or first - 1 in chosen or last + 1 in chosen else gap
                if choice.has_headings and new:
                    headings = set(self._headings(first)).difference(chosen, new)
                    new, gaps = [*headings, *new], gaps + gap * len(headings)
                if new and not self._exceeds(new, room - gaps - choice.leave):
                    chosen.update(new)
                    taken.append(new)
                    room -= gaps + sum(map(self._cost, new))
                    break
                refused.add(choice)
            else:
                if not chosen and choices[-1].sentences[0] == 0:
                    break
                if (misses := misses + 1) > _MISSES_ALLOWED:
                    break
        # Sentences counted apart can come to less than they do together.
        while chosen and (excess := self._count(self._join(chosen)) - limit) > 0:
            while chosen and excess > 0:
                chosen.difference_update(dropped := taken.pop())
                excess -= max(1, sum(map(self._cost, dropped)))
        return chosen

    def _with_fences(self, positions: Sequence[int], chosen: set[int]) -> list[int]:
        """Those not yet chosen of some sentences, and of the fences of the code block that they are in."""
        block = self._code.get(positions[0])
        fences = (block[0], block[-1]) if block else ()
        return [position for position in dict.fromkeys([*positions, *fences]) if position not in chosen]

    def _join(self, chosen: set[int]) -> str:
        pieces: list[str] = []
        for position in sorted(chosen):
            if position and position - 1 not in chosen:
                before = self.units[position - 1]
                # In code, and between paragraphs, the mark has a line of its own. A line's indent is at the end
                # of the unit before it.
                if "\n" in before and (position in self._code or _BLANK_LINE.search(before)):
                    pieces.append(GAP.rstrip() + before[len(before.rstrip()) :])
                else:
                    pieces.append(GAP)
            pieces.append(self.units[position])
        if len(self.units) - 1 not in chosen:
            pieces.append(GAP)
        return "".join(pieces).rstrip()

    def _phrases(self, limit: int, position: int = 0, weights: Mapping[int, float] = frozendict()) -> str:
        """The last resort, when a sentence does not fit: its words around the best match, or else its first."""
        phrases = re.findall(_PHRASE, self.units[position]) if self.units else []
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


def _singly(positions: Iterable[int]) -> Iterator[list[_Choice]]:
    return ([_Choice((position,))] for position in positions)
