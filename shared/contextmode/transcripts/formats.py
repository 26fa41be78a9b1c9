"""One message, as OpenAI, LangChain, LlamaIndex or ShareGPT writes it, turned into an OpenAI-style dict."""

import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from contextmode.errors import InputError
from contextmode.messages import as_message, as_role, is_text_part
from contextmode.transcripts.json_files import shown
from contextmode.transcripts.times import read_time
from contextmode.transcripts.tool_blocks import has_tool_blocks

Fields = dict[str, Any]

_ROLE_KEYS = ("role", "from", "type")
_CONTENT_KEYS = ("blocks", "content", "value", "text")
_TIME_KEYS = (
    "at",
    "timestamp",
    "created_at",
    "createdat",
    "create_time",
    "created",
    "datetime",
    "date",
    "time",
)
_EXTRAS_KEYS = ("additional_kwargs", "metadata", "response_metadata")
_COPIED_KEYS = ("name", "tool_call_id", "refusal")
_KNOWN_KEYS = {*_ROLE_KEYS, *_TIME_KEYS, *_EXTRAS_KEYS, *_COPIED_KEYS, "id", "priority", "data", "kwargs"}
_ROLE_ALIASES = {
    "chatgpt": "assistant",
    "bing": "assistant",
    "bard": "assistant",
    "function_call": "assistant",
    "observation": "tool",
    "function_response": "tool",
}
_REASONING = ("thinking", "redacted_thinking", "reasoning", "cache")
_CALLS = ("tool_call", "tool_use", "function_call")
_IMAGES = ("image", "input_image")


def fields_of(record: Mapping[Any, Any]) -> Fields:
    """A record's fields by lower-case name. A null field is the same as none."""
    return {str(key).strip().lower(): value for key, value in record.items() if value is not None}


def is_message(value: object) -> bool:
    return isinstance(value, Mapping) and not fields_of(value).keys().isdisjoint(_ROLE_KEYS)


def is_bookkeeping(record: object) -> bool:
    """Whether a record has a type of its own and nobody speaks in it, like a summary line or a reasoning item."""
    fields = fields_of(record) if isinstance(record, Mapping) else {}
    if fields.keys() & _ROLE_KEYS != {"type"} or has_tool_blocks(fields):
        return False
    kind = _role_name(fields["type"])
    if kind in _REASONING:
        return True
    with suppress(InputError):
        return not as_role(_ROLE_ALIASES.get(kind, kind))
    return fields.keys().isdisjoint((*_CONTENT_KEYS, "data", "kwargs"))


def to_openai(record: object, day_first: bool | None) -> Fields:
    """From an `unwrapped` record to a checked message, with `at` and `priority` if it has them."""
    if not isinstance(record, Mapping) or not is_message(record):
        raise InputError(
            f'{shown(record)} is not a message. One looks like {{"role": "user", "content": "Hi"}}.'
        )
    fields = fields_of(record)
    written_role = _first(fields, _ROLE_KEYS)
    role = _role_name(written_role)
    extras = {key: value for name in _EXTRAS_KEYS for key, value in _section(fields, name).items()}
    content, content_calls = _split_content(_first(fields, _CONTENT_KEYS))
    if role == "function_call":
        content, content_calls = None, _sharegpt_calls(content)
    calls = _listed_calls(fields) or content_calls or extras.get("tool_calls")
    legacy_call = fields.get("function_call") or extras.get("function_call")
    if content is None and not calls and not legacy_call:
        _refuse_unread_text(fields)
    message = as_message(
        {
            "role": _ROLE_ALIASES.get(role, role) if role.isidentifier() else written_role,
            "content": content,
            "tool_calls": calls,
            "function_call": legacy_call,
            "priority": fields.get("priority"),
            **{key: fields.get(key) or extras.get(key) for key in _COPIED_KEYS},
        }
    )
    result = message.to_openai()
    if (time := _written_time(fields) or _written_time(extras)) is not None:
        result["at"] = read_time(time, day_first)
    if message.priority != "background":
        result["priority"] = message.priority
    return result


def unwrapped(record: object) -> object:
    """A message's own fields. LangChain puts them under `data` in `messages_to_dict`, and `kwargs` in `dumpd`."""
    if not isinstance(record, Mapping):
        return record
    fields = fields_of(record)
    if fields.get("type") == "constructor" and isinstance(path := fields.get("id"), list) and path:
        return {**fields, "type": path[-1], **_section(fields, "kwargs")}
    return {**fields, **_section(fields, "data")}


def _role_name(written: object) -> str:
    """A role as it is written, or as a class such as `AIMessageChunk` implies it."""
    return str(written).strip().lower().removesuffix("chunk").removesuffix("message")


def _section(fields: Fields, name: str) -> Fields:
    section = fields.get(name)
    return fields_of(section) if isinstance(section, Mapping) else {}


def _first(fields: Fields, keys: tuple[str, ...]) -> Any:
    return next((fields[key] for key in keys if key in fields), None)


def _written_time(fields: Fields) -> Any:
    given = {key: fields[key] for key in _TIME_KEYS if str(fields.get(key, "")).strip()}
    if given.keys() == {"date", "time"} and str(given["date"]) not in str(given["time"]):
        return f"{given['date']} {given['time']}"
    return _first(given, _TIME_KEYS)


def _refuse_unread_text(fields: Fields) -> None:
    """A message whose text is under a name that we do not know must not pass for an empty one."""
    for key, value in fields.items():
        if key not in _KNOWN_KEYS and value and isinstance(value, str | list | dict):
            raise InputError(
                f'It has no "content", but "{key}": {shown(value)}. Put its text under "content".'
            )


def _listed_calls(fields: Fields) -> Any:
    calls, unparsed = fields.get("tool_calls"), fields.get("invalid_tool_calls")
    # A call whose arguments LangChain could not parse was still made, and may have a result.
    are_lists = isinstance(unparsed, list) and isinstance(calls, list | None)
    return [*(calls or []), *(unparsed or [])] if are_lists else calls


def _sharegpt_calls(text: Any) -> list[Any]:
    try:
        calls = json.loads(text) if isinstance(text, str) else text
    except ValueError, RecursionError:
        raise InputError(
            f'A function_call must be JSON with "name" and "arguments", not {shown(text)}.'
        ) from None
    return calls if isinstance(calls, list) else [calls]


def _split_content(content: Any) -> tuple[Any, list[Fields]]:
    """The content without reasoning or tool calls, as plain text if it is no more; and those calls."""
    if isinstance(content, int | float) and not isinstance(content, bool):
        return str(content), []
    if not isinstance(content, list) or not all(isinstance(part, str | dict) for part in content):
        return content, []
    parts, calls = [], []
    for written in content:
        part = {"type": "text", "text": written} if isinstance(written, str) else fields_of(written)
        kind = part.get("block_type") or part.get("type")
        if kind in ("text", "input_text", "output_text") and "text" not in part:
            continue
        if kind == "refusal":
            parts.append({"type": "text", "text": str(part.get("refusal", ""))})
        elif kind in _CALLS:
            calls.append(
                {
                    "id": _first(part, ("tool_call_id", "call_id", "id")),
                    "name": _first(part, ("tool_name", "name")),
                    "arguments": _first(part, ("tool_kwargs", "args", "input", "arguments")),
                }
            )
        elif kind not in _REASONING:
            parts.append(_openai_part(str(kind), part) if "block_type" in part or kind in _IMAGES else part)
    if all(map(is_text_part, parts)):
        return "\n".join(part["text"] for part in parts), calls
    return parts, calls


def _openai_part(kind: str, block: Fields) -> Fields:
    """A LlamaIndex block, or anyone's image, as OpenAI takes it. No file that it names is opened."""
    kind, written, block = kind.removeprefix("input_"), block, {**block, **_section(block, "source")}
    data = _first(block, (kind, "data", "base64"))
    if kind == "text":
        return {"type": "text", "text": block.get("text", "")}
    if kind == "audio" and data:
        return {"type": "input_audio", "input_audio": {"data": data, "format": block.get("format")}}
    media_type = _first(block, (f"{kind}_mimetype", "mime_type", "media_type")) or "application/octet-stream"
    url = f"data:{media_type};base64,{data}" if data else _first(block, ("url", "path", "image_url"))
    if kind == "image" and url:
        detail = {"detail": block["detail"]} if "detail" in block else {}
        return {"type": "image_url", "image_url": {"url": url, **detail}}
    if kind == "document" and data:
        return {"type": "file", "file": {"filename": block.get("title"), "file_data": url}}
    return {"type": kind, **{key: value for key, value in written.items() if key != "block_type"}}
