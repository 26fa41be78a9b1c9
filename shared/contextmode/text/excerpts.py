"""Choosing the paragraphs or sentences that stand for a text that is too long."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cache, cached_property
from itertools import accumulate, chain, islice, pairwise, takewhile
from typing import NamedTuple

from contextmode.text.sentences import EXCEPTION, split_sentences
from contextmode.text.terms import UNSPACED, term_ids

GAP = "[…] "

# A sentence of more characters than this is cut into clauses.
_LONG_SENTENCE = 400
# A greeting or a heading is shorter than this, and does not yet say how a text begins.
_OPENING_CHARS = 60
# How many matching sentences come before the rest of a text's start and end.
_MATCHES_BETWEEN = 9
# What a matching sentence lends to the one after it and the one before, which it may need to be understood.
_LENT_FORWARD, _LENT_BACK = 0.3, 0.2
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
_FENCE = re.compile(r"[ \t]*(`{3,}(?=[^`]*\Z)|~{3,})")
_BLANK_LINE = re.compile(r"\n[ \t\r]*\n\s*\Z")
# After so many choices that did not fit, the room that is left is too small to be worth the search.
_MISSES_ALLOWED = 8


class _Choice(NamedTuple):
    """Sentences that are taken together or not at all, if they fit and leave `leave` tokens."""

    sentences: Sequence[int]
    leave: int = 0


class Excerpts:
    """A text split once into `units`, its sentences or lines, from which excerpts of any size are cheap."""

    def __init__(self, text: str, count: Callable[[str], int]) -> None:
        self._count = count
        self._costs: dict[int, int] = {}
        self.units: list[str] = []
        for sentence in split_sentences(text):
            if self.units and EXCEPTION.match(sentence) and len(self.units[-1]) < 2 * _LONG_SENTENCE:
                self.units[-1] += sentence  # A clause without its exception says the opposite.
            else:
                self.units += re.findall(_CLAUSE, sentence) if len(sentence) > _LONG_SENTENCE else [sentence]

    def ends(self, limit: int, weights: Mapping[int, float] = frozendict(), *, notable: bool = False) -> str:
        """The start and the end, where a long message says what it wants, and the best of what lies between.

        That is what matches weighted search terms and then, if `notable`, lines with identifiers and errors.
        Other text is cut between paragraphs, and keeps its code blocks whole where they fit.
        """
        last = len(self.units) - 1
        opening = takewhile(lambda position: position != last, islice(self._from_ends(), 3))
        ends, best = [*opening, last] if self.units else [], self._best(weights)[:_MATCHES_BETWEEN]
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
        """The sentences that best match weighted search terms, then those around them."""
        return self._fit(_singly(chain(self._best(weights), range(len(self.units)))), limit)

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

    def _best(self, weights: Mapping[int, float]) -> list[int]:
        scores: dict[int, float] = {}
        for term, weight in weights.items():
            positions = self._places.get(term, ())
            for position in positions[:_MOST_PLACES]:
                scores[position] = scores.get(position, 0) + weight / len(positions) ** 0.5
        for position, score in list(scores.items()):
            for near, share in ((position + 1, _LENT_FORWARD), (position - 1, _LENT_BACK)):
                if 0 <= near < len(self.units):
                    scores[near] = scores.get(near, 0) + share * score
        return sorted(scores, key=lambda position: (-scores[position], position))

    @cached_property
    def _notable(self) -> list[int]:
        return [position for position, unit in enumerate(self.units) if _NOTABLE.search(unit)]

    @cached_property
    def _places(self) -> dict[int, list[int]]:
        positions: dict[int, list[int]] = {}
        for position, unit in enumerate(self.units):
            for term in set(term_ids(unit)):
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
        """Take the first choice that fits from each list in turn, and join what was taken."""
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
                if new and not self._exceeds(new, room - gaps - choice.leave):
                    chosen.update(new)
                    taken.append(new)
                    room -= gaps + sum(map(self._cost, new))
                    break
                refused.add(choice)
            else:
                if not chosen and choices[-1].sentences[0] == 0:
                    return self._opening_words(limit)
                if (misses := misses + 1) > _MISSES_ALLOWED:
                    break
        # Sentences counted apart can come to less than they do together.
        while chosen and (excess := self._count(text := self._join(chosen)) - limit) > 0:
            while chosen and excess > 0:
                chosen.difference_update(dropped := taken.pop())
                excess -= max(1, sum(map(self._cost, dropped)))
        return text if chosen else self._opening_words(limit)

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

    def _opening_words(self, limit: int) -> str:
        """The last resort, when not even one sentence fits."""
        phrases = re.findall(_PHRASE, self.units[0]) if self.units else []
        while phrases and self._count("".join(phrases) + GAP) > limit:
            phrases.pop()
        return ("".join(phrases) + GAP).rstrip() if phrases else ""


def _singly(positions: Iterable[int]) -> Iterator[list[_Choice]]:
    return ([_Choice((position,))] for position in positions)
