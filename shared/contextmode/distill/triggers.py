"""Finds the few patterns that could match a text, without running any of them."""

import string
from collections.abc import Sequence
from functools import reduce
from operator import or_

from contextmode.distill.rule_files import Pattern

_LETTERS = string.ascii_lowercase.encode()
_ONLY_LETTERS = bytes(byte if byte in _LETTERS else ord(" ") for byte in range(256))
_DIGITS_AS_ZERO = bytes.maketrans(b"123456789", b"000000000")
_NOT_SIGNS = _LETTERS + b" \t\r\n.,!?'"


class Triggers:
    """An index from trigger words to patterns. Sets of patterns are integers, with one bit for each.

    A trigger is a run of Latin letters or any other single character; "0" stands for every digit. A
    longer trigger is reduced to its longest word or last character, which can only let more through.
    """

    def __init__(self, patterns: Sequence[Pattern]) -> None:
        self._count = len(patterns)
        self._masks: dict[bytes | str, int] = {}
        self._always = 0
        for position, pattern in enumerate(patterns):
            # `when` sets a bit in the low half of a mask, and `also` the same bit in the high half.
            for listed, bit in ((pattern.when, 1 << position), (pattern.also, 1 << position + self._count)):
                if not listed:
                    self._always |= bit
                for word in pattern.triggers(listed):
                    self._register(word, bit)

    def find(self, text: str) -> int:
        """Return the set of patterns whose `when` and `also` both have a trigger in this lower-case text."""
        data = text.encode(errors="ignore")
        found: list[bytes | str] = [*data.translate(_ONLY_LETTERS).split()]
        if signs := data.translate(_DIGITS_AS_ZERO, _NOT_SIGNS):
            found += set(signs.decode())
        mask = reduce(or_, filter(None, map(self._masks.get, found)), self._always)
        return mask & mask >> self._count

    def _register(self, word: str, bit: int) -> None:
        if word.isascii() and word.isalpha():
            triggers: list[bytes | str] = [word.encode()]
        else:
            spellings = (word.encode(), word.replace("'", "").encode())
            words = [max(data.translate(_ONLY_LETTERS).split(), key=len, default=b"") for data in spellings]
            triggers = [*words] if words[0] else ["0" if word[-1] in string.digits else word[-1]]
        for trigger in triggers:
            self._masks[trigger] = self._masks.get(trigger, 0) | bit
