"""Choosing the paragraphs or sentences that stand for a text that is too long."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cache, cached_property
from itertools import batched, chain, islice, takewhile
from typing import NamedTuple

from contextmode.text.breaks import Span
from contextmode.text.sentences import split_sentences
from contextmode.text.units import GAP, Units

# A greeting or a heading is shorter than this, and does not yet say how a text begins.
_OPENING_CHARS = 60
# How many matching sentences come before the rest of a text's start and end.
_MATCHES_BETWEEN = 9
# A match with less than this part of the best one's score has only a word that is all over the text.
_GOOD_MATCH = 0.19
# The part of an excerpt that the record or paragraph around a match may take.
_FOR_A_RECORD = 0.7
# The first and last paragraphs each leave at least this much of an excerpt to what lies between.
_LEFT_BY_AN_END = 0.8
_NOTABLE = re.compile(r"[A-Za-z][-_#]?\d{2}|\d{5}|(?i:error|exception|failed|denied)|错误|失败")
# After so many choices that did not fit, the room that is left is too small to be worth the search.
_MISSES_ALLOWED = 8


class _Choice(NamedTuple):
    """Sentences that are taken together or not at all, if they fit and leave `leave` tokens."""

    sentences: Sequence[int]
    leave: int = 0
    has_headings: bool = False
    """The lines that they stand under come with them."""


class Excerpts:
    """A text that is split once, so that excerpts of any size are cheap."""

    def __init__(self, text: str, count: Callable[[str], int]) -> None:
        self._units, self._count = Units(text, count), count

    def ends(self, limit: int, weights: Mapping[int, float] = frozendict(), *, notable: bool = False) -> str:
        """The start and the end, where a long message says what it wants, and the best of what lies between.

        That is what matches weighted search terms and then, if `notable`, lines with identifiers and errors.
        Other text is cut between paragraphs, and keeps its code blocks whole where they fit.
        """
        last = len(self._units.parts) - 1
        opening = takewhile(lambda position: position != last, islice(self._from_ends(), 3))
        ends, best = (
            [*opening, last] if self._units.parts else [],
            list(self._units.scores(weights))[:_MATCHES_BETWEEN],
        )
        if notable:
            return self._fit(_singly(chain(ends, best, self._notable, self._from_ends())), limit)
        code = dict.fromkeys(block.start + 1 for block in self._units.code.values() if len(block) > 1)
        # A paragraph is taken apart only if it is too long ever to fit beside the others.
        is_long = cache(lambda paragraph: self._units.exceeds(paragraph, limit // 2))
        choices = chain(
            (self._around(position, int(_LEFT_BY_AN_END * limit), alone=True) for position in ends),
            (self._around(position, alone=True) for position in best[:1]),
            (
                self._around(position, alone=is_long(self._units.paragraphs[position]))
                for position in chain(best, code, self._from_ends())
            ),
        )
        return self._fit(choices, limit)

    def matching(self, weights: Mapping[int, float], limit: int) -> str:
        """The sentences that best match weighted search terms, then those around the best.

        A field comes with its record, and any sentence with the headings that it stands under, if there is room.
        """
        scores = self._units.scores(weights)
        best = next(iter(scores), 0)
        is_too_long = scores and self._units.exceeds([best], limit - 2 * self._count(GAP))
        # A unit of several sentences is a clause and its exception, which are kept together or not at all.
        if is_too_long and len(split_sentences(self._units.parts[best])) == 1:
            return self._units.phrases(limit, best, weights)
        # What follows a match goes on with it more often than what comes before.
        around = sorted(
            range(len(self._units.parts)), key=lambda other: max(other - best, 3 * (best - other))
        )
        others = (self._widening(position, limit // 4) for position in around)
        return self._fit(chain(self._good_matches(scores, limit), others), limit)

    def places(self, weights: Mapping[int, float], limit: int) -> list[Span]:
        """Where the good matches alone are, as `matching` would keep them. The best is there even if it is too long."""
        scores = self._units.scores(weights)
        chosen, best = self._choose(self._good_matches(scores, limit), limit), set(islice(scores, 1))
        chosen = chosen if best <= chosen else best
        edges = sorted(chosen ^ {position + 1 for position in chosen})
        return [
            (self._units.starts[start], self._units.starts[stop])
            for start, stop in batched(edges, 2, strict=True)
        ]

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
        runs = self._units.runs_around(position)
        fitting = [run for run in runs if len(run) > 1 and not self._units.exceeds(run, most)]
        return [_Choice(run, has_headings=True) for run in (*fitting, (position,))]

    def _around(self, position: int, leave: int = 0, *, alone: bool) -> list[_Choice]:
        """The ways to keep a sentence, widest first: in its code block, in its paragraph, and perhaps `alone`."""
        wider = [self._units.code[position]] if position in self._units.code else []
        choices = [_Choice(run, leave) for run in (*wider, self._units.paragraphs[position])]
        return [*choices, _Choice((position,))] if alone else choices

    @cached_property
    def _notable(self) -> list[int]:
        return [position for position, unit in enumerate(self._units.parts) if _NOTABLE.search(unit)]

    def _from_ends(self) -> Iterator[int]:
        last, opening = len(self._units.parts) - 1, 0
        for position in range(last + 1):
            yield position
            opening += len(self._units.parts[position])
            if position % 2 == 0 and opening >= _OPENING_CHARS:
                yield last
                last -= 1

    def _fit(self, order: Iterable[list[_Choice]], limit: int) -> str:
        chosen = self._choose(order, limit)
        return self._units.join(chosen) if chosen else self._units.phrases(limit)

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
                new = (
                    self._units.with_fences(choice.sentences, chosen)
                    if len(choice.sentences) <= limit
                    else []
                )
                first, last = choice.sentences[0], choice.sentences[-1]
                gaps = 0 if first == 0 or first - 1 in chosen or last + 1 in chosen else gap
                # What goes on from a chosen sentence has its headings already.
                if choice.has_headings and first - 1 not in chosen and not self._units.exceeds(new, room):
                    headings = set(self._units.headings(first)).difference(chosen, new)
                    new, gaps = new and [*headings, *new], gaps + gap * len(headings)
                if new and not self._units.exceeds(new, room - gaps - choice.leave):
                    chosen.update(new)
                    taken.append(new)
                    room -= gaps + sum(map(self._units.cost, new))
                    break
                refused.add(choice)
            else:
                if not chosen and choices[-1].sentences[0] == 0:
                    break
                if (misses := misses + 1) > _MISSES_ALLOWED:
                    break
        # Sentences counted apart can come to less than they do together.
        while chosen and (excess := self._count(self._units.join(chosen)) - limit) > 0:
            while chosen and excess > 0:
                chosen.difference_update(dropped := taken.pop())
                excess -= max(1, sum(map(self._units.cost, dropped)))
        return chosen


def _singly(positions: Iterable[int]) -> Iterator[list[_Choice]]:
    return ([_Choice((position,))] for position in positions)
