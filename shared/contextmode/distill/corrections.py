"""Whether a correction is unmistakable. A wrong yes puts a lie in the prompt, so every test here errs towards no."""

import re

from contextmode.distill.values import is_clock_time, magnitude, normal_value, numbers_in, similar_size
from contextmode.distill.wording import wording
from contextmode.records import Record

_CLAUSE_END = re.compile(r"[,;，；。!！](?!\d)| - ")
_WORD = re.compile(r"[a-z]+|[^\W_]", re.IGNORECASE)
_POSITIONS_IN_A_TURN = 3
"""From a record to its speaker's next message: at most one more record, and the reply."""


def announces_change(record: Record) -> bool:
    """Whether the words say that something has changed, as "make it" and "I moved" do, and are the speaker's own."""
    if record.trusted and record.action == "correct":
        return True
    return record.origin == "rule" and not record.lead and wording("change").search(record.text) is not None


def says_nothing_else(new: Record, old: Record) -> bool:
    """Whether a correction, up to the end of its clause, names nothing that the old statement did not.

    "Make the budget 8,000" passes, and "make the budget 90 for shoes" does not after a budget for a car.
    """
    if new.trusted:
        return True
    before, value, after = new.text.partition(new.value) if new.value else ("", "", new.text)
    rest = f"{before} {_CLAUSE_END.split(after if value or not new.value else before)[0]}"
    known = set(_WORD.findall(f"{old.text} {old.key} {new.key}".casefold()))
    # The clause may go on to another request, as in "make it 8,000 and find a hotel".
    rest = wording("filler").sub(" ", wording("and_then", r"[^\d]*$").sub("", rest))
    return new.text != old.text and known.issuperset(_WORD.findall(rest.casefold()))


def clause_of(record: Record) -> str:
    """Return the clause that has a record's value, or all its words if no one clause has."""
    clauses = _CLAUSE_END.split(record.text)
    return next((clause for clause in clauses if record.value and record.value in clause), record.text)


def has_value(text: str, value: str) -> bool:
    """Whether a text has a value or its number, as "before 9:00" has that of "9 am"."""
    return normal_value(value) in normal_value(text) or magnitude(value) in map(magnitude, numbers_in(text))


def is_speakers_own(record: Record) -> bool:
    """Whether nothing introduces the sentence, or a part of it, as a text to read or work on."""
    before, colon, _ = record.text.replace("：", ":").partition(":")
    return not record.lead and not (colon and _WORD.search(wording("filler").sub("", before)))


def comes_next(old: Record, new: Record) -> bool:
    """Whether `new` is from the same message as `old`, or from its speaker's next one."""
    if old.session_id != new.session_id or not old.sources or not new.sources:
        return False
    if new.follows is None:  # Stored in format 1, where only the distance in the log can tell.
        return 0 <= new.sources[-1] - old.sources[-1] <= old.seq - old.sources[-1] + _POSITIONS_IN_A_TURN
    return old.sources[-1] >= (new.follows[0] if new.follows else 0) and old.sources[-1] <= new.sources[-1]


def is_same_sort(new: Record, old: Record) -> bool:
    """Whether one value could stand in another's place: 8,000 in a budget's, but not in a date's."""
    if old.value is None or new.value is None or old.safety:
        return False
    kind = old.kind
    if kind == "constraint" and old.key:
        kind = "date" if "deadline" in old.key else "amount" if "budget" in old.key else kind
    if new.key and new.kind != "identifier":
        return kind != "amount" or similar_size(new.value, old.value)
    if new.kind == "date":
        return kind == "date" and is_clock_time(new.value) == is_clock_time(old.value)
    if new.kind in ("amount", "quantity"):
        return kind in ("amount", new.kind) and similar_size(new.value, old.value)
    if new.kind == "contact":
        return kind == "contact" and ("@" in new.value) == ("@" in old.value)
    return kind == new.kind
