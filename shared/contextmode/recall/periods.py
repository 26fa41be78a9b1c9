"""The days that a question points to: "in May 2023", "yesterday", "上周"."""

import re
from collections.abc import Sequence
from datetime import date, datetime, timedelta
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from contextmode.text.terms import WORDS

_MONTHS = WORDS["en"]["months"].split()
_LANGUAGES = [words["periods"] for words in WORDS.values()]
_NUMBERS = {word: number for language in _LANGUAGES for word, number in language["numbers"].items()}
_UNIT_DAYS = {word: days for language in _LANGUAGES for word, days in language["unit_days"].items()}
_DAYS_AGO = {words: days for language in _LANGUAGES for words, days in language["days_ago"].items()}
_DATES = [re.compile(x["date"].replace("MONTHS", "|".join(_MONTHS))) for x in _LANGUAGES]
_BEFORE_A_MONTH = tuple(WORDS["en"]["periods"]["before_a_month"])
_ISO_DATE = re.compile(r"(?P<year>\d{4})-(?P<month>\d\d)-(?P<day>\d\d)")
_COUNTED = re.compile(
    rf"(\d{{1,3}}|{'|'.join(_NUMBERS)})(?:{'|'.join(x['before_unit'] for x in _LANGUAGES)})?"
    rf"({'|'.join(_UNIT_DAYS)})(?:{'|'.join(x['ago'] for x in _LANGUAGES)})"
)

# People tell of a thing some days after it happened.
_TOLD_WITHIN_DAYS = 7
# A date with no year may be in any of the last few.
_YEARS_BACK = 5


class Period(NamedTuple):
    """In seconds since 1970."""

    start: float
    end: float


def periods_in(question: str, now: datetime) -> list[Period]:
    """When what a question asks about may have been said, by the days of `now`'s time zone."""
    midnight = now.replace(hour=0, minute=0, second=0, microsecond=0).timestamp()

    def start_of(day: int) -> float:
        return midnight + timedelta(day - now.toordinal()).total_seconds()

    return [
        Period(start_of(first), start_of(last + 1)) for first, last in _days(question.lower(), now.date())
    ]


def within(periods: Sequence[Period], times: NDArray[np.float64]) -> NDArray[np.bool_]:
    """For each time, whether it is in any of the periods."""
    found = np.zeros(len(times), bool)
    for start, end in periods:
        found |= (times >= start) & (times < end)
    return found


def _days(text: str, today: date) -> list[tuple[int, int]]:
    """The ordinals of the first and last day of each period."""
    now = today.toordinal()
    for pattern in (_ISO_DATE, *_DATES):
        for found in pattern.finditer(text):
            if periods := _calendar(found, text, today):
                return periods
    if found_count := _COUNTED.search(text):
        unit = _UNIT_DAYS[found_count[2]]
        day = now - unit * (_NUMBERS.get(found_count[1]) or int(found_count[1]))
        return [(day - unit // 2, day + unit // 2)]
    return [(now - first, now - last) for words, (first, last) in _DAYS_AGO.items() if words in text]


def _calendar(found: re.Match[str], text: str, today: date) -> list[tuple[int, int]]:
    parts = found.groupdict()
    day, name = parts["day"] or parts.get("later_day"), parts["month"]
    is_plainly_a_date = day or parts["year"] or text.endswith(_BEFORE_A_MONTH, 0, found.start())
    if name in WORDS["en"]["periods"]["ambiguous_months"] and not is_plainly_a_date:
        return []
    month = _MONTHS.index(name) + 1 if name in _MONTHS else int(name)
    years = [int(parts["year"])] if parts["year"] else range(today.year - _YEARS_BACK, today.year + 1)
    periods = []
    for year in years:
        try:
            first = date(year, month, int(day or 1)).toordinal()
        except ValueError:
            continue  # Not a date, or not in this year.
        periods.append((first - 1, first + _TOLD_WITHIN_DAYS + (0 if day else 30)))
    return periods
