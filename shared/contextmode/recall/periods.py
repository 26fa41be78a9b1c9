"""The days that a question points to: "in May 2023", "yesterday", "上周"."""

import re
from datetime import date
from typing import NamedTuple

from contextmode.text.terms import WORDS

_MONTHS = WORDS["en"]["months"].split()
_NUMBERS = {word: number for number, word in enumerate(WORDS["en"]["numbers"].split(), 1)}
_NUMBERS |= {"a": 1, "两": 2} | {digit: number for number, digit in enumerate("一二三四五六七八九十", 1)}
_UNITS = {"day": 1, "天": 1, "week": 7, "周": 7, "星期": 7, "month": 30, "月": 30}
_AGO = {
    "yesterday": (1, 1),
    "last night": (1, 1),
    "last week": (14, 2),
    "last weekend": (9, 1),
    "last month": (60, 7),
}
_AGO |= {"昨天": (1, 1), "昨晚": (1, 1), "前天": (2, 2), "上周": (14, 2), "上个月": (60, 7)}
_AGO |= {f"last {day}": (8, 1) for day in WORDS["en"]["weekdays"].split()}

_CUE = re.compile("|".join([*_MONTHS, "ago", "last", "yesterday", r"\d-\d", "[月昨前周]"]))
_PATTERNS = (
    r"(?P<year>\d{4})-(?P<month>\d\d)-(?P<day>\d\d)",
    r"(?:(?P<year>\d{4})年)?(?P<month>\d{1,2})月(?:(?P<day>\d{1,2})[日号])?",
    rf"(?:\b(?P<day>\d{{1,2}})\w{{0,2}} (?:of )?)?\b(?P<month>{'|'.join(_MONTHS)})\b"
    r"(?: (?P<later_day>\d{1,2})(?:st|nd|rd|th)?\b)?,? ?(?P<year>\d{4})?",
)
_COUNTED = rf"(\d{{1,3}}|{'|'.join(_NUMBERS)}) ?个?({'|'.join(_UNITS)})(?:s? ago|前)"

# People tell of a thing some days after it happened.
_TOLD_WITHIN_DAYS = 7
_YEARS_BACK = 5


class Period(NamedTuple):
    """Ordinals of dates, both included."""

    first: int
    last: int


def periods_in(question: str, today: date) -> list[Period]:
    text = question.lower()
    if not _CUE.search(text):
        return []
    now = today.toordinal()
    for pattern in _PATTERNS:
        for found in re.finditer(pattern, text):
            if periods := _calendar(found, text, today):
                return periods
    if found_count := re.search(_COUNTED, text):
        unit = _UNITS[found_count[2]]
        day = now - unit * (_NUMBERS.get(found_count[1]) or int(found_count[1]))
        return [Period(day - unit // 2, day + unit // 2)]
    return [Period(now - first, now - last) for words, (first, last) in _AGO.items() if words in text]


def _calendar(found: re.Match[str], text: str, today: date) -> list[Period]:
    parts = found.groupdict()
    day, name = parts["day"] or parts.get("later_day"), parts["month"]
    if name == "may" and not (
        day or parts["year"] or text.endswith(("in ", "of ", "last "), 0, found.start())
    ):
        return []
    month = _MONTHS.index(name) + 1 if name in _MONTHS else int(name)
    years = [int(parts["year"])] if parts["year"] else range(today.year - _YEARS_BACK, today.year + 1)
    periods = []
    for year in years:
        try:
            first = date(year, month, int(day or 1)).toordinal()
        except ValueError:
            continue  # Not a date, or not in this year.
        periods.append(Period(first - 1, first + _TOLD_WITHIN_DAYS + (0 if day else 30)))
    return periods
