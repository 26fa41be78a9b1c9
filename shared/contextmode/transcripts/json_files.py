"""Reading JSON or JSON Lines from a file, or from an export's zip file or folder, within limits."""

import json
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

from contextmode.errors import InputError
from contextmode.messages import MAX_NESTING, check_nesting

MAX_FILE_CHARS = 100_000_000
"""Parsed JSON takes several times its size in memory."""
KNOWN_FORMATS = (
    "The formats that can be read are OpenAI's chat messages and Responses items, Anthropic's messages, the exports "
    "of ChatGPT and Claude, Claude Code's logs, and the files of LangChain, LlamaIndex and ShareGPT. "
    'The simplest is a list such as [{"role": "user", "content": "Hi"}].'
)
_EXPORT_FILE = re.compile(r"conversations(-\d+)?\.json")
_SHOWN_CHARS = 60
_VALUE_START = re.compile(r"\S")


class Located(NamedTuple):
    """A JSON value, and where it was found."""

    value: Any
    where: str
    """Its place in the file, in words for an error message."""


def read_files(path: str | PathLike[str]) -> Iterator[tuple[str, list[Located]]]:
    """The name and values of a file, or of each file of conversations in an export's zip file or folder."""
    try:
        with ExitStack() as opened:
            files: list[Path | zipfile.Path] = [Path(path)]
            if zipfile.is_zipfile(path):
                archive = opened.enter_context(zipfile.ZipFile(path))
                files = _of_an_export(path, [zipfile.Path(archive, name) for name in archive.namelist()])
            elif Path(path).is_dir():
                files = _of_an_export(path, list(Path(path).iterdir()))
            for file in files:
                yield str(file), read_values(file, KNOWN_FORMATS)
    except (OSError, ValueError, RuntimeError, zipfile.BadZipFile, zlib.error) as error:
        raise (
            error if isinstance(error, InputError) else InputError(f"Cannot read {path}: {error}.")
        ) from None


def _of_an_export(path: object, files: list[Path | zipfile.Path]) -> list[Path | zipfile.Path]:
    if found := sorted((file for file in files if _EXPORT_FILE.fullmatch(file.name)), key=str):
        return found
    raise InputError(f"Cannot read {path}: it holds no conversations.json. Name a transcript file.")


def read_values(path: str | PathLike[str] | zipfile.Path, advice: str = "") -> list[Located]:
    """Each top-level value with its line: one for JSON, any number for JSON Lines.

    `advice` ends the error for a file that is not JSON from its start.
    """
    text = _read_text(path)
    decode = json.JSONDecoder().raw_decode
    values: list[Located] = []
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
                + (f" {advice}" if advice and error.pos == start and not values else "")
            ) from None
        except RecursionError, InputError:
            raise InputError(f"{path}, line {line}: nested more than {MAX_NESTING} levels deep.") from None
        except ValueError:
            raise InputError(
                f"{path}, line {line}: a number is too long to read. Put it in quotes."
            ) from None
        values.append(Located(value, f"line {line}"))
    if not values:
        raise InputError(f"{path} is empty.")
    return values


def numbered(values: list[Any], where: str, noun: str = "message") -> list[Located]:
    """The items of a list, each with its number added to `where`."""
    prefix = f"{where}, " if where else ""
    return [Located(value, f"{prefix}{noun} {number}") for number, value in enumerate(values, 1)]


@contextmanager
def errors_in(where: object) -> Iterator[None]:
    """Put the name of a file, or of a place in it, before any `InputError`."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{where}: {error}" if where else str(error)) from None


def shown(value: object) -> str:
    """A value, short enough to quote in an error."""
    text = repr(value)
    return text if len(text) <= _SHOWN_CHARS else text[:_SHOWN_CHARS] + "…"


def _read_text(path: str | PathLike[str] | zipfile.Path) -> str:
    try:
        with (path if isinstance(path, zipfile.Path) else Path(path)).open(encoding="utf-8-sig") as file:
            text = file.read(MAX_FILE_CHARS + 1)
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as JSON in UTF-8, uncompressed.") from None
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    if len(text) > MAX_FILE_CHARS:
        raise InputError(f"{path} is over the limit of {MAX_FILE_CHARS:,} characters. Split it.")
    return text
