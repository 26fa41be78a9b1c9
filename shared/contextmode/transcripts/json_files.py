"""Reading a file of JSON or JSON Lines, within limits."""

import json
import re
from os import PathLike
from typing import Any, NamedTuple

from contextmode.errors import InputError
from contextmode.messages import MAX_NESTING, check_nesting

MAX_FILE_CHARS = 100_000_000
"""Parsed JSON takes several times its size in memory."""
_SHOWN_CHARS = 60
_VALUE_START = re.compile(r"\S")


class Located(NamedTuple):
    """A JSON value, and where it was found."""

    value: Any
    where: str
    """Its place in the file, in words for an error message."""


def read_values(path: str | PathLike[str]) -> list[Located]:
    """Each top-level value with its line: one for JSON, any number for JSON Lines."""
    text = _read_text(path)
    decode = json.JSONDecoder().raw_decode
    values = []
    line, start, end = 1, 0, 0
    while found := _VALUE_START.search(text, end):
        line += text.count("\n", start, found.start())
        start = found.start()
        try:
            value, end = decode(text, start)
            check_nesting(value)
        except json.JSONDecodeError as error:
            near = text[error.pos - error.colno + 1 :][max(0, error.colno - 20) :].partition("\n")[0]
            raise InputError(
                f"{path}, line {error.lineno}, column {error.colno}: {error.msg} near {shown(near)}. "
                "The file must be JSON, or JSON Lines with one whole value on each line."
            ) from None
        except (RecursionError, InputError):
            raise InputError(f"{path}, line {line}: nested more than {MAX_NESTING} levels deep.") from None
        except ValueError:
            raise InputError(
                f"{path}, line {line}: a number is too long to read. Put it in quotes."
            ) from None
        values.append(Located(value, f"line {line}"))
    if not values:
        raise InputError(f"{path} is empty.")
    return values


def shown(value: object) -> str:
    """A value, short enough to quote in an error."""
    text = repr(value)
    return text if len(text) <= _SHOWN_CHARS else text[:_SHOWN_CHARS] + "…"


def _read_text(path: str | PathLike[str]) -> str:
    try:
        with open(path, encoding="utf-8-sig") as file:
            text = file.read(MAX_FILE_CHARS + 1)
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as JSON in UTF-8, uncompressed.") from None
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    if len(text) > MAX_FILE_CHARS:
        raise InputError(f"{path} is over the limit of {MAX_FILE_CHARS:,} characters. Split it.")
    return text
