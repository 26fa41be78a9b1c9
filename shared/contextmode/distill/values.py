"""Comparing keys and values as people write them."""

import re
import unicodedata

from contextmode.distill.wording import wording

NUMBER = re.compile(r"\d+(?:[,.]\d+)*")
"""A number in digits, with its separators."""

_PUNCTUATION = re.compile(r"[\s,#'’\"-]|[.!。！]+$")
_DIGITS = re.compile(r"(\d[\d,]{0,24}(?:\.\d{1,6})?) ?(k\b|grand|thousand|m\b|million)?")
_SCALES = {"k": 1e3, "grand": 1e3, "thousand": 1e3, "m": 1e6, "million": 1e6}
_PLAUSIBLE_RATIO = 20
"""People do not correct a number by more than this factor."""


def normal_key(key: str) -> str:
    """A key without regard to case, spacing or underscores."""
    return " ".join(key.replace("_", " ").casefold().split())


def normal_value(value: str) -> str:
    """A form in which "Peanuts" equals "peanut" and "5,000" equals "5000". Never shown."""
    return _PUNCTUATION.sub(
        "", wording("inflection").sub("", unicodedata.normalize("NFKC", value).casefold())
    )


def numbers_in(text: str) -> set[str]:
    """The numbers of a text, in a form in which "5,000" equals "5000"."""
    return {number.replace(",", "") for number in NUMBER.findall(text)}


def is_appointment(value: str) -> bool:
    """Whether a date names a day or time that is not plainly past, unlike "last week" or "today"."""
    return wording("definite_day").search(value) is not None and wording("past").search(value) is None


def is_clock_time(value: str) -> bool:
    return wording("clock_time").search(value) is not None


def magnitude(value: str) -> float | None:
    """Roughly how large the number in a value is, or None if it holds no numeral."""
    if digits := _DIGITS.search(value.lower()):
        size = float(digits[1].replace(",", "")) * _SCALES.get(digits[2], 1)
        return size * (unicodedata.numeric(value[digits.end() : digits.end() + 1] or " ", 1) or 1)
    numerals = [number for char in value if (number := unicodedata.numeric(char, 0))]
    if not numerals:
        return None
    largest = max(numerals)
    return largest if numerals[0] == largest else largest * numerals[0]


def similar_size(first: str, second: str) -> bool:
    """Whether one number could be a correction of the other: 8,000 of a budget, but not of a table for 4."""
    one, other = magnitude(first), magnitude(second)
    return not one or not other or max(one, other) <= min(one, other) * _PLAUSIBLE_RATIO
