"""A framework's objects as JSON data and as the core's documents."""

import base64
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from enum import Enum
from inspect import isawaitable
from pathlib import PurePath
from typing import Any

from pydantic import AnyUrl, BaseModel

from contextmode.modes.request import Document

_BYTES = "$bytes"
_DEEPEST = 50
"""Where `as_json` stops following an object, which may contain itself. It is well under what a store takes."""


def as_json(value: Any, *, keep_none: bool = True, depth: int = 0) -> Any:
    """Return any object as JSON data. One that JSON cannot hold becomes its fields or its `repr`.

    Bytes are tagged, so that `with_bytes` brings them back: some signatures are raw bytes.
    With `keep_none=False`, the unset fields of pydantic models are left out.
    """
    if isinstance(value, Enum):
        value = value.value
    if value is None or isinstance(value, str | int | float):
        return value
    if depth > _DEEPEST:
        return "…"
    if isinstance(value, BaseModel):
        value = {name: item for name, item in value if keep_none or item is not None}
    if isinstance(value, Mapping):
        return {str(key): as_json(item, keep_none=keep_none, depth=depth + 1) for key, item in value.items()}
    if isinstance(value, list | tuple | set):
        return [as_json(item, keep_none=keep_none, depth=depth + 1) for item in value]
    if isinstance(value, bytes):
        return {_BYTES: base64.b64encode(value).decode()}
    return str(value) if isinstance(value, AnyUrl | PurePath) else repr(value)


def with_bytes(data: Any) -> Any:
    """Return a copy of what `as_json` made, with its bytes back."""
    if isinstance(data, dict):
        if data.keys() == {_BYTES}:
            return base64.b64decode(data[_BYTES])
        return {key: with_bytes(item) for key, item in data.items()}
    return [with_bytes(item) for item in data] if isinstance(data, list) else data


def convert_documents(given: Any, convert: Callable[[Any], Any], extra: Sequence[Document] = ()) -> Any:
    """Return what `Session.build` takes as `documents`.

    Args:
        given: One document, several, or a function from the question to them, plain or async.
        convert: From one of the framework's documents to the core's. It returns anything else as it is.
        extra: Documents to put in front.
    """

    async def convert_when_ready(pending: Awaitable[Any]) -> Any:
        return convert_documents(await pending, convert, extra)

    def fetch(question: str) -> Any:
        found = given(question) if question else None
        return convert_when_ready(found) if isawaitable(found) else convert_documents(found, convert, extra)

    if callable(given):
        return fetch
    is_one = isinstance(given, str | Mapping | BaseModel | Document) or not isinstance(given, Iterable)
    return [*extra, *map(convert, () if given is None else [given] if is_one else given)]
