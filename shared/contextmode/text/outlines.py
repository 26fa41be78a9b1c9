"""JSON read as data and written tersely, whole or as just its identifiers."""

import json
import re
from collections.abc import Container, Iterable, Iterator
from typing import Any

from pydantic_core import from_json

from contextmode.errors import InputError
from contextmode.messages import CONTAINERS, check_nesting
from contextmode.text.step_words import IDENTIFYING_KEY

IDENTIFIER = re.compile(r"(?=[^\s:]*\d)[\w@#./+-]{4,80}")
_JSON_START = re.compile(r'\s*(?:\{\s*["}]|\[\s*(?:["{\[\]]|(?:-?[\d.eE+-]+|true|false|null)\s*[,\]]))')
# LlamaIndex gives the model a tool's dict, and a ReAct agent's arguments, as Python prints them.
_PYTHON_START = re.compile(r"\s*(?:\[\s*)*[\[{]\s*'")
_PYTHON_LITERAL = re.compile(r"""(['"])((?:(?!\1)[^\\]|\\.)*+)(\1|\\?\Z)|[TFN][a-z]*""", re.DOTALL)
_PYTHON_ESCAPE = re.compile(r'\\.|"')
_IN_JSON = {"True": "true", "False": "false", "None": "null", "\\'": "'", '"': '\\"', "\\x": "\\u00"}
# A value up to this many characters names or describes something. A longer one is content.
LONGEST_LABEL = 60


def opens_as_json(text: str) -> bool:
    """Whether a text starts as a JSON object or array does, or as Python prints one."""
    return bool(_JSON_START.match(text) or _PYTHON_START.match(text))


def as_json(text: str) -> str:
    """Data as Python prints it, or the start of that, rewritten as JSON. Any other text is unchanged."""

    def rewritten(found: re.Match[str]) -> str:
        if found[1] is None:
            return _IN_JSON.get(found[0], "" if found.end() == len(text) else found[0])
        content = _PYTHON_ESCAPE.sub(lambda sign: _IN_JSON.get(sign[0], sign[0]), found[2])
        return f'"{content}' + '"' * (found[3] == found[1])

    return _PYTHON_LITERAL.sub(rewritten, text) if _PYTHON_START.match(text) else text


def parse(text: str) -> dict[str, Any] | list[Any] | None:
    """The text's JSON object or array, if it is one."""
    if not opens_as_json(text):
        return None
    try:
        # Numbers stay as they were written: 10.50 is not shown as 10.5.
        data: dict[str, Any] | list[Any] = json.loads(as_json(text), parse_float=_Number, parse_int=_Number)
        check_nesting(data)
    except ValueError, RecursionError, InputError:
        return None
    return data


def parse_start(text: str, chars: int) -> dict[str, Any] | list[Any] | None:
    """As `parse`, but reading only so many characters. What lies beyond them is missing from the data."""
    if len(text) <= chars:
        return parse(text)
    if not opens_as_json(text):
        return None
    try:
        start = from_json(as_json(text[:chars]).encode(errors="replace"), allow_partial="trailing-strings")
    except ValueError:
        return None
    return parse(json.dumps(start))


class _Number(str):
    """A JSON number, as text."""


class Omission(str):
    """The last item of a list that was cut, which says what is missing."""


def outline(value: Any) -> str:
    """All the data without JSON's punctuation, a line for each row, and shared keys written once."""
    if isinstance(value, dict):
        return ", ".join(_field(key, item) for key, item in value.items())
    if not isinstance(value, list):
        return value if isinstance(value, str) else json.dumps(value)
    if len(value) > 1 and isinstance(value[-1], Omission):
        return f"{outline(value[:-1])}\n{value[-1]}"
    groups = [item if isinstance(item, list) else [item] for item in value]
    rows = [row for group in groups for row in group]
    if len(rows) > 1 and all(isinstance(row, dict) and list(row) == list(rows[0]) for row in rows):
        lines = (" + ".join("|".join(map(_nested, row.values())) for row in group) for group in groups)
        return f"({'|'.join(rows[0])})\n" + "\n".join(lines)
    return ("\n" if any(isinstance(item, CONTAINERS) for item in value) else " ").join(map(_nested, value))


def identifying(value: Any, describing: int | None) -> Any:
    """The identifiers in the data, each with so many of the short fields beside it, or with all of those.

    It is None if the data has no identifiers.
    """
    if isinstance(value, list):
        return [kept for item in value if (kept := identifying(item, describing)) is not None] or None
    if not isinstance(value, dict):
        return value if _is_identifier(value) else None
    kept = {}
    for key, item in value.items():
        if IDENTIFYING_KEY.search(key) and isinstance(item, str):
            kept[key] = item
        elif (inner := identifying(item, describing)) is not None:
            kept[key] = inner
        elif _is_identifying_name(key):
            kept[key] = item if _is_label(item) else "…"
    if any(isinstance(item, str) for item in kept.values()):
        labels = [key for key, item in value.items() if key not in kept and _is_label(item)]
        kept.update({key: value[key] for key in labels[:describing]})
    return {key: kept[key] for key in value if key in kept} or None


def identifiers(value: Any, key: str = "") -> Iterator[tuple[str, str]]:
    """Every identifier in the data, with the name of its field. An object's own come before those within it."""
    if isinstance(value, dict):
        for name, item in sorted(value.items(), key=lambda field: isinstance(field[1], CONTAINERS)):
            if _is_identifying_name(name):
                yield key, name
            yield from identifiers(item, name)
    elif isinstance(value, list):
        for item in value:
            yield from identifiers(item, key)
    elif _is_identifier(value) or (_is_label(value) and value and IDENTIFYING_KEY.search(key)):
        yield key, value


def descriptive_fields(value: Any) -> dict[str, Any]:
    """An object's own short fields that are not identifiers, such as a status and a price."""
    return {
        key: item
        for key, item in (value.items() if isinstance(value, dict) else ())
        if (_is_label(item) or isinstance(item, bool)) and not any(identifiers(item, key))
    }


def listing(found: Iterable[tuple[str, str]], known: Container[str] = ()) -> str:
    """The tersest form: each identifier once, grouped by field."""
    first_field: dict[str, str] = {}
    for key, value in found:
        if value not in known:
            first_field.setdefault(value, key)
    fields: dict[str, list[str]] = {}
    for value, key in first_field.items():
        fields.setdefault(key, []).append(value)
    return "; ".join(f"{key}={' '.join(values)}".lstrip("=") for key, values in fields.items())


def _is_identifier(value: Any) -> bool:
    return type(value) is str and IDENTIFIER.fullmatch(value) is not None


def _is_identifying_name(key: str) -> bool:
    """A key such as "card_4421", and not a numbered field such as "address2"."""
    return _is_identifier(key) and not key[:-1].isalpha()


def _is_label(value: Any) -> bool:
    return isinstance(value, str) and len(value) <= LONGEST_LABEL


def _field(key: str, value: Any) -> str:
    if isinstance(value, dict) and key in value.values():
        return _nested(value)  # An object filed under its own id.
    return f"{key}={_nested(value)}"


def _nested(value: Any) -> str:
    if isinstance(value, dict):
        return f"{{{outline(value)}}}"
    return f"[{outline(value)}]" if isinstance(value, list) else outline(value)
