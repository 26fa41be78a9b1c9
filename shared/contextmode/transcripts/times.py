"""Times as people and programs write them into transcripts. What could mean two things is refused."""

import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta, timezone, tzinfo

from dateutil import parser

from contextmode.errors import InputError
from contextmode.messages import as_time
from contextmode.transcripts.json_files import shown

_FIX = "Write it as ISO 8601, such as 2024-03-21T14:30:00Z"
_LONGEST = 100
"""No time takes more characters than this, and the parser is slow on long text."""
# A smaller number is a duration or a spreadsheet's day count, not a chat in the early 1970s.
_EARLIEST_UNIX_TIME = 100_000_000
_UNIX_TIME = re.compile(r"(?:\d{9,10}|\d{13})(?:\.\d+)?")
_YEAR_FIRST = re.compile(r"\b\d{4}[-/.]\d\d?[-/.]\d|^\d{4} |^\d{8}")
_ALL_TWO_DIGITS = re.compile(r"\b\d\d[-/.]\d\d?[-/.]\d\d?\b")
_RESPELLINGS = (
    (re.compile(r"\([^()]*\)"), " "),
    # dateutil reads GMT+8 as POSIX does, eight hours behind, which is never what a log means.
    (re.compile(r"(?:GMT|UTC)(?=[+-])"), ""),
    (re.compile(r"\s*(\d+)\s*[年月]\s*"), r"\1-"),
    (re.compile("日"), " "),
    (re.compile(r"上午\s*([\d:]+)"), r" \1 AM"),
    (re.compile(r"下午\s*([\d:]+)"), r" \1 PM"),
)
# Whatever a text leaves out comes from the default, so two defaults show whether the date is whole.
_DEFAULTS = (datetime(2000, 1, 1), datetime(2004, 3, 2))


def read_time(value: object, day_first: bool | None = None) -> datetime:
    """An aware datetime from text or Unix time. One with no zone is taken as UTC."""
    if isinstance(value, str) and _UNIX_TIME.fullmatch(value.strip()):
        value = float(value)
    time = None
    if isinstance(value, str) and len(value) <= _LONGEST:
        time = as_time(_parse(value, day_first))
    elif isinstance(value, datetime) or (isinstance(value, int | float) and value >= _EARLIEST_UNIX_TIME):
        time = as_time(value)
    if time is None:
        raise InputError(f"Cannot read {shown(value)} as a time. {_FIX}, or as Unix time.")
    return time


def _parse(written: str, day_first: bool | None) -> datetime | None:
    text = written.strip()
    with suppress(ValueError):
        return datetime.fromisoformat(text)  # Nearly every log, and far quicker.
    for pattern, replacement in _RESPELLINGS:
        text = pattern.sub(replacement, text)
    if _YEAR_FIRST.search(text):
        orders = [(False, True)]
    elif day_first is not None:
        orders = [(day_first, False)]
    else:
        orders = [(False, False), (True, False), (False, bool(_ALL_TWO_DIGITS.search(text)))]
    try:
        readings = [
            {
                parser.parse(text, default=default, dayfirst=day, yearfirst=year, tzinfos=_zone)
                for day, year in orders
            }
            for default in _DEFAULTS
        ]
    except InputError as error:
        raise InputError(f"In the time {written!r}, {error}") from None
    except ValueError, ArithmeticError:
        return None
    if readings[0] != readings[1]:
        raise InputError(f"The time {written!r} lacks a year, month or day. {_FIX}.")
    if len(readings[0]) > 1:
        choices = " or ".join(f"{time:%d %B %Y}" for time in sorted(readings[0]))
        raise InputError(
            f"The date {written!r} could be {choices}. {_FIX}, or say whether the day comes first."
        )
    return readings[0].pop()


def _zone(name: str | None, offset: int | None) -> tzinfo:
    if name and offset is None:
        raise InputError(f"the zone {name} has no single meaning. Give its offset, such as -05:00.")
    return timezone(timedelta(seconds=offset)) if offset else UTC
