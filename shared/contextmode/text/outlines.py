"""JSON written tersely: a shortened tool result that keeps each identifier beside what it identifies."""

import json
import re
from typing import Any

from contextmode.errors import InputError
from contextmode.messages import check_nesting

IDENTIFIER = re.compile(r"(?=[^\s:]*\d)[\w@#./+-]{4,80}")
_IDENTIFYING_KEY = re.compile(r"(?:^|_)(?i:id|number|no|code|ref|reference|sku|key|error)$|[a-z]I[dD]$|号$")
_LONGEST_LABEL = 60
_DESCRIBING_FIELDS = 2


def parse(text: str) -> dict[str, Any] | list[Any] | None:
    """The text's JSON object or array, if it is one."""
    if text.lstrip()[:1] not in ("{", "["):
        return None
    try:
        # Numbers stay as they were written: 10.50 is not shown as 10.5.
        data: dict[str, Any] | list[Any] = json.loads(text, parse_float=_Number, parse_int=_Number)
        check_nesting(data)
    except (ValueError, RecursionError, InputError):
        return None
    return data


class _Number(str):
    """A JSON number, as text."""


def outline(value: Any) -> str:
    """All the data without JSON's punctuation, a line for each row, and shared keys written once."""
    if isinstance(value, dict):
        return ", ".join(_field(key, item) for key, item in value.items())
    if not isinstance(value, list):
        return value if isinstance(value, str) else json.dumps(value)
    groups = [item if isinstance(item, list) else [item] for item in value]
    rows = [row for group in groups for row in group]
    if len(rows) > 1 and all(isinstance(row, dict) and list(row) == list(rows[0]) for row in rows):
        lines = (" + ".join("|".join(map(_nested, row.values())) for row in group) for group in groups)
        return f"({'|'.join(rows[0])})\n" + "\n".join(lines)
    return ("\n" if any(isinstance(item, dict | list) for item in value) else " ").join(map(_nested, value))


def identifying(value: Any) -> Any:
    """The identifiers in the data, each with the first few fields that describe it. None if it has none."""
    if isinstance(value, list):
        return [kept for kept in map(identifying, value) if kept is not None] or None
    if not isinstance(value, dict):
        return value if _is_identifier(value) else None
    kept = {}
    for key, item in value.items():
        if _IDENTIFYING_KEY.search(key) and isinstance(item, str):
            kept[key] = item
        elif (inner := identifying(item)) is not None:
            kept[key] = inner
        elif _is_identifier(key):
            kept[key] = item if _is_label(item) else "…"
    if any(isinstance(item, str) for item in kept.values()):
        labels = [key for key, item in value.items() if key not in kept and _is_label(item)]
        kept.update({key: value[key] for key in labels[:_DESCRIBING_FIELDS]})
    return {key: kept[key] for key in value if key in kept} or None


def _is_identifier(value: Any) -> bool:
    return type(value) is str and IDENTIFIER.fullmatch(value) is not None


def _is_label(value: Any) -> bool:
    return isinstance(value, str) and len(value) <= _LONGEST_LABEL


def _field(key: str, value: Any) -> str:
    if isinstance(value, dict) and key in value.values():
        return _nested(value)  # An object filed under its own id.
    return f"{key}={_nested(value)}"


def _nested(value: Any) -> str:
    if isinstance(value, dict):
        return f"{{{outline(value)}}}"
    return f"[{outline(value)}]" if isinstance(value, list) else outline(value)
