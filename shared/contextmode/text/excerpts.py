"""Choosing the sentences that stand for a text that is too long."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cached_property
from itertools import chain, islice, takewhile

from contextmode.text.sentences import split_sentences
from contextmode.text.terms import UNSPACED, WORDS, term_ids

GAP = "[…] "

_LONG_SENTENCE = 400
_OPENING_CHARS = 60
_MATCHES_BETWEEN = 9
# Where an endless sentence may be cut: after a space or comma, or between two Chinese characters.
_BREAK = rf"(?:\Z|(?<=[\s，、])|(?<=,)(?!\d)|(?<=[{UNSPACED}])(?=[{UNSPACED}])(?![零一二两三四五六七八九十百千万亿]))"
_CLAUSE = re.compile(rf".{{1,200}}{_BREAK}|.{{1,{_LONG_SENTENCE}}}", re.DOTALL)
_PHRASE = re.compile(rf".{{1,16}}{_BREAK}|.+?{_BREAK}", re.DOTALL)
_NOTABLE = re.compile(r"[A-Za-z][-_#]?\d{2}|\d{5}|(?i:error|exception|failed|denied)|错误|失败")
_EXCEPTION = re.compile(
    r"\W{0,4}(?:" + "|".join(WORDS["en"]["exceptions"] + WORDS["zh"]["exceptions"]) + ")", re.IGNORECASE
)
_MISSES_ALLOWED = 8


class Excerpts:
    """A text split once, from which excerpts of any size are cheap."""

    def __init__(self, text: str, count: Callable[[str], int]) -> None:
        self._count = count
        self._costs: dict[int, int] = {}
        self.units: list[str] = []
        for sentence in split_sentences(text):
            if self.units and _EXCEPTION.match(sentence) and len(self.units[-1]) < 2 * _LONG_SENTENCE:
                self.units[-1] += sentence  # A clause without its exception says the opposite.
            else:
                self.units += _CLAUSE.findall(sentence) if len(sentence) > _LONG_SENTENCE else [sentence]

    def ends(self, limit: int, weights: Mapping[int, float] = {}, *, notable: bool = False) -> str:
        """The start and the end, where a long message says what it wants, and the best of what lies between.

        That is what matches weighted search terms and then, if `notable`, lines with identifiers and errors.
        """
        last = len(self.units) - 1
        opening = takewhile(lambda position: position != last, islice(self._from_ends(), 3))
        between = chain(self._best(weights)[:_MATCHES_BETWEEN], self._notable if notable else ())
        return self._fit(chain(opening, [last] if self.units else [], between, self._from_ends()), limit)

    def matching(self, weights: Mapping[int, float], limit: int) -> str:
        """The sentences that best match weighted search terms, then those around them."""
        return self._fit(chain(self._best(weights), range(len(self.units))), limit)

    def _best(self, weights: Mapping[int, float]) -> list[int]:
        scores: dict[int, float] = {}
        for term, weight in weights.items():
            positions = self._places.get(term, ())
            for position in positions[:200]:
                scores[position] = scores.get(position, 0) + weight / len(positions) ** 0.5
        for position, score in list(scores.items()):
            for near, share in ((position + 1, 0.3), (position - 1, 0.2)):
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
            # A greeting or a heading alone does not say how the text begins.
            if position % 2 == 0 and opening >= _OPENING_CHARS:
                yield last
                last -= 1

    def _fit(self, order: Iterable[int], limit: int) -> str:
        chosen: dict[int, None] = {}
        gap = self._count(GAP)
        room, misses = limit - gap, 0
        for position in order:
            if position in chosen:
                continue
            if position not in self._costs:
                self._costs[position] = self._count(self.units[position].rstrip(" "))
            cost = self._costs[position] + (
                0 if position == 0 or position - 1 in chosen or position + 1 in chosen else gap
            )
            if cost <= room:
                chosen[position] = None
                room -= cost
            elif not chosen and position == 0:
                return self._opening_words(limit)
            elif (misses := misses + 1) > _MISSES_ALLOWED:
                break
        # Sentences counted apart can come to less than they do together.
        while chosen and (excess := self._count(text := self._join(chosen)) - limit) > 0:
            while chosen and excess > 0:
                excess -= max(1, self._costs[chosen.popitem()[0]])
        return text if chosen else self._opening_words(limit)

    def _join(self, chosen: Mapping[int, None]) -> str:
        pieces = []
        for position in sorted(chosen):
            if position and position - 1 not in chosen:
                pieces.append(GAP)
            pieces.append(self.units[position])
        if len(self.units) - 1 not in chosen:
            pieces.append(GAP)
        return "".join(pieces).rstrip()

    def _opening_words(self, limit: int) -> str:
        """The last resort, when not even one sentence fits."""
        phrases = _PHRASE.findall(self.units[0]) if self.units else []
        while phrases and self._count("".join(phrases) + GAP) > limit:
            phrases.pop()
        return ("".join(phrases) + GAP).rstrip() if phrases else ""
