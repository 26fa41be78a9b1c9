"""Shortening JSON by its structure. A record keeps its own fields, and a table keeps its unusual rows."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial
from itertools import chain
from typing import Any

from contextmode.messages import CONTAINERS
from contextmode.text import logs
from contextmode.text.outlines import LONGEST_LABEL, Omission, identifiers, identifying, listing, outline
from contextmode.text.terms import term_ids

# A list with more items than this is a table, whose rows may go. A shorter one is part of its record.
_SHORT_LIST = 12
# An object with more keys than this is a table too, with its rows filed under their ids.
_MOST_FIELDS = 60
# An object with this many plain fields is a record. One with fewer only wraps its list.
_RECORD_FIELDS = 3
# A value is unusual if at most one row in this many has it.
_RARE = 10
# Beside an identifier, these first fields usually say what it is: a name and a price, say.
_DESCRIBING_FIELDS = 2
# No text averages more characters a token than this, so a longer form is not worth counting.
_CHARS_PER_TOKEN = 10


def shorten_data(
    data: Any,
    limit: int,
    count: Callable[[str], int],
    wanted: Collection[int] = (),
    fields: Collection[str] = (),
    *,
    is_partial: bool = False,
) -> tuple[str, bool]:
    """JSON data as terse text within `limit` tokens, and whether all its identifiers are still there.

    The text is empty if no form of the data fits.

    Args:
        wanted: The search terms of what the reader is looking for. Rows that have them are kept.
        fields: The fields to keep, where the application has named them.
        is_partial: The data is only the start of what there was, so its lists cannot be counted.
    """

    def fits(text: str) -> bool:
        return len(text) <= limit * _CHARS_PER_TOKEN and count(text) <= limit

    def largest(form: Callable[[int], str], sizes: range) -> str:
        # Upwards from a small size, since a form costs as much to write as it is long.
        stop = _SHORT_LIST
        while stop < len(sizes) and fits(form(sizes[stop])):
            stop *= 4
        fitting = bisect_left(sizes[:stop], True, key=lambda size: not fits(form(size)))
        return form(sizes[fitting - 1]) if fitting else ""

    if fits(text := outline(data)):
        return text, not is_partial
    chosen = _only(data, fields) if fields else None
    trim = partial(_Trimmer(wanted, fields, is_partial).written, chosen or data)
    if fits(trim(limit, limit, LONGEST_LABEL)):
        sizes = range(LONGEST_LABEL, limit * _CHARS_PER_TOKEN)
        text = largest(partial(trim, limit, limit), sizes)
        return text, not is_partial and all(value in text for _, value in identifiers(data))
    if not (chosen or is_partial or _has_table(data)):
        for text in _identifier_forms(data):
            if fits(text):
                return text, True
    if fits(trim(limit, 0, LONGEST_LABEL)):
        return largest(lambda inner: trim(limit, inner, LONGEST_LABEL), range(limit)), False
    return largest(lambda outer: trim(outer, 0, LONGEST_LABEL), range(limit)), False


def _identifier_forms(data: Any) -> Iterator[str]:
    """The identifiers with less and less beside them. The agent's next call is built from these."""
    if described := identifying(data, None):
        yield outline(described)
        yield outline(identifying(data, _DESCRIBING_FIELDS))
        yield listing(identifiers(data))


def _has_table(value: Any) -> bool:
    """Whether bare identifiers would hide what matters: a record's own fields, or a table's unusual rows."""
    if isinstance(value, list):
        return (len(value) > 2 * _SHORT_LIST and bool(_unusual(value))) or any(map(_has_table, value))
    if not isinstance(value, dict):
        return False
    is_record = sum(not isinstance(item, CONTAINERS) for item in value.values()) >= _RECORD_FIELDS
    return any(
        (is_record and isinstance(item, list) and len(item) > _SHORT_LIST) or _has_table(item)
        for item in value.values()
    )


def _only(value: Any, fields: Collection[str]) -> Any:
    """The named fields, at whatever depth they are. None if there are none."""
    if isinstance(value, list):
        return [kept for item in value if (kept := _only(item, fields))] or None
    if not isinstance(value, dict):
        return None
    inner = {key: _only(item, fields) for key, item in value.items() if key not in fields}
    return {key: inner.get(key, item) for key, item in value.items() if inner.get(key, True)} or None


def _plain_fields(row: Any) -> set[tuple[str, Any]]:
    if not isinstance(row, dict):
        return set()
    return {(key, value) for key, value in row.items() if not isinstance(value, CONTAINERS)}


def _unusual(rows: Sequence[Any]) -> list[int]:
    """The rows with a rare value in a field that has few values, such as a status. Rarest first."""
    fields = list(map(_plain_fields, rows))
    counts = Counter(chain.from_iterable(fields))
    values = Counter(key for key, _ in counts)
    rarity = {
        number: min(rare)
        for number, own in enumerate(fields)
        if (rare := [counts[f] for f in own if max(counts[f], values[f[0]] - 1) * _RARE <= len(rows)])
    }
    return sorted(rarity, key=rarity.__getitem__)


class _Trimmer:
    """Writes one piece of data at many sizes, ranking each table's rows only once."""

    def __init__(self, wanted: Collection[int], fields: Collection[str], is_partial: bool) -> None:
        self._wanted, self._fields, self._is_partial = wanted, fields, is_partial
        self._ranked: dict[int, list[int]] = {}

    def written(self, data: Any, outer: int, inner: int, chars: int) -> str:
        """With `outer` rows in each outermost list, `inner` in the lists within those, and texts cut to `chars`."""
        return outline(self._trimmed(data, outer, inner, chars))

    def _trimmed(self, value: Any, outer: int, inner: int, chars: int) -> Any:
        if isinstance(value, str) and len(value) > chars:
            is_log = "\n" in value.strip() and chars > LONGEST_LABEL
            return logs.cut(value, chars, len, self._wanted) if is_log else logs.clip(value, chars)
        if isinstance(value, dict) and len(value) <= _MOST_FIELDS:
            return {
                key: item
                if key in self._fields and isinstance(item, str)
                else self._trimmed(item, outer, inner, chars)
                for key, item in value.items()
            }
        if not isinstance(value, CONTAINERS):
            return value
        rows = list(value.values()) if isinstance(value, dict) else value
        kept: Sequence[int] = range(len(rows))
        if len(rows) > outer:
            if id(value) not in self._ranked:
                self._ranked[id(value)] = self._rank(rows)
            kept = sorted(self._ranked[id(value)][:outer])
        trimmed = [self._trimmed(rows[number], inner, inner, chars) for number in kept]
        if isinstance(value, dict):
            keys = list(value)
            trimmed = [{keys[number]: row} for number, row in zip(kept, trimmed, strict=True)]
        if len(rows) <= outer:
            return trimmed
        return [*trimmed, self._omission([rows[number] for number in self._ranked[id(value)][outer:]])]

    def _rank(self, rows: Sequence[Any]) -> list[int]:
        """Unusual rows and those that were asked about, then the first and the last, then the rest in order."""
        scores: Counter[int] = Counter()
        if self._wanted:
            found = [set(term_ids(outline(row))).intersection(self._wanted) for row in rows]
            counts = Counter(chain.from_iterable(found))
            scores.update(n for n, terms in enumerate(found) for t in terms if counts[t] * _RARE <= len(rows))
        asked = [number for number, _ in scores.most_common(_SHORT_LIST)]
        order = chain(asked[:1], _unusual(rows), asked, (0, len(rows) - 1), range(len(rows)))
        return list(dict.fromkeys(order))

    def _omission(self, rows: Sequence[Any]) -> Omission:
        """How many rows are missing, and the values that they all share."""
        if self._is_partial:
            return Omission("…")
        shared = _plain_fields(rows[0]) if len(rows) > _SHORT_LIST else set()
        for row in rows:
            if not (shared := shared and shared & _plain_fields(row)):
                return Omission(f"… +{len(rows)}")
        same = sorted(f"{key}={text}" for key, item in shared if len(text := outline(item)) <= LONGEST_LABEL)
        return Omission(f"… +{len(rows)} ({', '.join(same)})" if same else f"… +{len(rows)}")
