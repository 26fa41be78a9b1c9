"""A message in no framework's form, and its way in from and out to OpenAI-style dicts."""

import json
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, fields
from datetime import UTC, datetime
from functools import cache
from operator import attrgetter
from typing import Any, Literal, NamedTuple, get_args

from pydantic import TypeAdapter

from contextmode.errors import InputError
from contextmode.parts import is_signed, kind_of, readable, reasoning_text
from contextmode.parts import is_text_part as is_text_part
from contextmode.usage import Receipt, as_receipt

Role = Literal["system", "user", "assistant", "tool"]
Priority = Literal["constraint", "critical", "background"]

MAX_TEXT_CHARS = 10_000_000
MAX_STORED_CHARS = 64_000_000
"""The limit on one message as JSON, attachments and native payload included."""
MAX_NESTING = 100
CONTAINERS = (dict, list, tuple)
"""What data nests in. Written out as a union, it would be built anew for every value that is tested."""

_PRIORITIES = get_args(Priority)
_ROLES: dict[str, Role] = {
    "system": "system",
    "developer": "system",
    "user": "user",
    "human": "user",
    "assistant": "assistant",
    "ai": "assistant",
    "gpt": "assistant",
    "model": "assistant",
    "chatbot": "assistant",
    "tool": "tool",
    "function": "tool",
}
_KNOWN_FIELDS = {
    "role", "content", "name", "id", "at", "turn", "handle", "priority", "tool_calls", "function_call",
    "tool_call_id", "refusal", "usage", "model", "user_id", "timestamp", "created_at",
    # What a provider says about its reply, and does not take back.
    "type", "status", "stop_reason", "stop_sequence", "stop_details", "container", "annotations", "parsed",
}  # fmt: skip
_KNOWN_CALL_FIELDS = {"id", "type", "function", "name", "arguments", "args", "index"}


class ToolCall(NamedTuple):
    id: str
    name: str
    arguments: str
    """JSON text, as the model wrote it."""

    def parsed(self) -> dict[str, Any] | None:
        """Return the arguments as a dict, or None if the model did not write a JSON object."""
        try:
            arguments = json.loads(self.arguments)
        except ValueError, RecursionError:
            return None
        return arguments if isinstance(arguments, dict) else None

    def written(self, mask: Callable[[str], str] = str) -> str:
        """As `name(arguments)`."""
        return f"{self.name}({mask(self.arguments)})"


class Native(NamedTuple):
    """A framework's own form of a message, kept so that it comes back unchanged."""

    framework: str
    payload: Any
    """JSON data, or a function that returns it and is called only if the message is stored."""

    def data(self) -> Any:
        return self.payload() if callable(self.payload) else self.payload


@dataclass(slots=True)
class Message:
    """One message. Stored messages are shared between prompts, so treat them as read-only."""

    role: Role
    text: str = ""
    name: str | None = None
    id: str | None = None
    at: datetime | None = None
    priority: Priority = "background"
    tool_calls: tuple[ToolCall, ...] = ()
    tool_call_id: str | None = None
    parts: tuple[dict[str, Any], ...] = ()
    """The content as OpenAI-style parts, if it came as a list. `text` is then the text parts, joined."""
    reasoning: str = ""
    """Reasoning that the native payload carries. It is counted, but never searched or quoted."""
    native: Native | None = None
    signed: bool = False
    """Whether `reasoning` is valid only after the very request that it was made after."""
    receipt: Receipt | None = None
    extras: dict[str, Any] | None = None
    """The fields of a reply's dict that we do not know. Those of its calls are a list, under "tool_calls"."""
    user_id: str | None = None
    """Which user the named speaker is, in a group. It is never sent to a model."""

    preface: str = ""
    """In a prompt only: the memory that goes in front of the content."""
    shortened: bool = False
    """In a prompt only: `text`, `parts` and `tool_calls` were cut, and override the native payload."""
    translated: Any = field(default=None, init=False, repr=False, compare=False)
    """Where a plugin may keep its framework's object for this message. Copies start without it."""

    @property
    def speaker(self) -> str:
        return self.name or self.role

    @property
    def is_final_reply(self) -> bool:
        """Whether it ends a turn: the assistant's, and calling no tool."""
        return self.role == "assistant" and not self.tool_calls

    @property
    def is_indivisible(self) -> bool:
        """Whether it is a reply with a block that we do not know, and so can only be sent whole or left out."""
        return self.role == "assistant" and any(kind_of(part) == "unknown" for part in self.parts)

    @property
    def has_spare_reasoning(self) -> bool:
        """Whether it has reasoning that no provider needs back: that of a final reply in plain words."""
        return (
            bool(self.reasoning)
            and self.is_final_reply
            and all(kind_of(part) in ("text", "reasoning") for part in self.parts)
        )

    def prefaced(self, text: str) -> Message:
        """A copy with `text` in front of whatever preface it has."""
        copy = Message(*_FIELDS(self))
        copy.preface = text + self.preface
        return copy

    def to_openai(self) -> dict[str, Any]:
        content: Any = self.preface + self.text
        if not (self.parts or self.extras or self.name or self.tool_calls or self.role == "tool"):
            return {"role": self.role, "content": content}
        if self.parts:
            content = json.loads(to_json(self.parts))
            if self.preface:
                content.insert(0, {"type": "text", "text": self.preface})
            # Providers send blank text beside a call, and refuse to take it back.
            if self.role == "assistant":
                content = [part for part in content if not is_text_part(part) or part["text"].strip()]
        extras = json.loads(to_json(self.extras)) if self.extras else {}
        call_extras = extras.pop("tool_calls", None) or [{}] * len(self.tool_calls)
        if "reasoning_content" in extras and not self.reasoning:
            # Some providers refuse a call with no such field, however little it says.
            extras["reasoning_content"] = ""
        result: dict[str, Any] = {**extras, "role": self.role, "content": content}
        if self.name:
            result["name"] = self.name
        if self.tool_calls:
            result["content"] = content if isinstance(content, list) or content.strip() else None
            result["tool_calls"] = [
                {**more, "id": id, "type": "function", "function": {"name": name, "arguments": arguments}}
                for (id, name, arguments), more in zip(self.tool_calls, call_extras, strict=False)
            ]
        if self.role == "tool":
            result["tool_call_id"] = self.tool_call_id
        return result


_FIELDS = attrgetter(*(each.name for each in fields(Message) if each.init))

MessageLike = Message | Mapping[str, Any]


def as_message(data: MessageLike) -> Message:
    """Check an OpenAI-style dict, which may also carry `id`, `at`, `priority`, and a reply's `usage` and `model`."""
    if isinstance(data, Message):
        return data
    if not isinstance(data, Mapping):
        raise InputError(f"A message must be a dict with a role and content, not {type(data).__name__}.")
    text, parts = _content(data.get("content"))
    calls = data.get("tool_calls") or ()
    if legacy := data.get("function_call"):
        calls = calls or [{"function": legacy}]
    if not isinstance(calls, list | tuple):
        raise InputError(f"tool_calls must be a list, not {type(calls).__name__}.")
    role = as_role(data.get("role"))
    if calls and role != "assistant":
        raise InputError(f"Only an assistant message can carry tool_calls, not a {role} message.")
    name = _optional_text(data.get("name"))
    if role == "tool" and parts:
        text = result_text(parts)
    message = Message(
        role,
        text or _optional_text(data.get("refusal")) or "",
        name,
        _optional_text(data.get("id")),
        as_time(data.get("at")),
        as_priority(data.get("priority")),
        tuple(map(_tool_call, calls)),
        # The older function-calling form has no ids: the function's name pairs a result with its call.
        (_optional_text(data.get("tool_call_id")) or name) if role == "tool" else None,
        parts,
    )
    if role == "assistant":
        _read_reply(message, data, calls)
    return said_by(message, data.get("user_id"))


def said_by(message: Message, user_id: object) -> Message:
    """Note on a user's message which user said it, if that is given, and return it."""
    if user_id is not None and message.role == "user":
        if not message.name or not str(user_id).strip():
            raise InputError(
                "A message's user_id must not be blank, and needs a name to quote its speaker by."
            )
        message.user_id = str(user_id)
    return message


def result_text(parts: Iterable[Mapping[str, Any]]) -> str:
    """Return all that a tool's result says in words, whatever blocks they came in."""
    return "\n".join(readable(part) for part in parts if kind_of(part) != "media")


def as_role(role: object) -> Role:
    known = _ROLES.get(role.strip().lower()) if isinstance(role, str) else None
    if known is None:
        raise InputError(f"Unknown role {role!r}. Use system, user, assistant or tool.")
    return known


def as_priority(priority: Any) -> Priority:
    if priority is not None and priority not in _PRIORITIES:
        raise InputError(f"Unknown priority {priority!r}. Use constraint, critical or background.")
    return priority or "background"


def as_time(at: object) -> datetime | None:
    """A datetime, ISO 8601 text or Unix time as an aware datetime. One with no zone is taken as UTC."""
    if at is None:
        return None
    if not isinstance(at, datetime):
        try:
            at = _time_reader().validate_python(at)
        except ValueError:
            raise InputError(f"Cannot read {at!r} as a time. Give a datetime or ISO 8601 text.") from None
    return at if at.tzinfo else at.replace(tzinfo=UTC)


@cache
def _time_reader() -> TypeAdapter[datetime]:
    return TypeAdapter(datetime)


def check_nesting(value: object) -> None:
    """Refuse data nested deeper than `MAX_NESTING`, which includes data that contains itself."""
    level: Collection[Any] = [value] if isinstance(value, CONTAINERS) else ()
    for _ in range(MAX_NESTING + 1):
        if not level:
            return
        level = {
            id(child): child
            for item in level
            for child in (item.values() if isinstance(item, dict) else item)
            if isinstance(child, CONTAINERS)
        }.values()
    raise InputError(f"The data is nested more than {MAX_NESTING} levels deep.")


def map_strings(value: Any, change: Callable[[str], str]) -> Any:
    """A copy of JSON data with every string changed, keys included."""
    if isinstance(value, str):
        return change(value)
    if isinstance(value, dict):
        return {map_strings(key, change): map_strings(item, change) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [map_strings(item, change) for item in value]
    return value


_encode = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode


def to_json(value: object) -> str:
    """Compact JSON that any database takes: NUL and lone surrogates are escaped."""
    try:
        text = _encode(value)
    except (TypeError, ValueError, RecursionError) as error:
        raise InputError(f"The data cannot be stored as JSON: {error}") from None
    return text if text.isascii() else text.encode("utf-8", "backslashreplace").decode()


def _content(content: object) -> tuple[str, tuple[dict[str, Any], ...]]:
    if content is None or isinstance(content, str):
        return content or "", ()
    if not isinstance(content, list | tuple) or not all(isinstance(part, str | dict) for part in content):
        raise InputError(f"Content must be text, a list of parts or None, not {type(content).__name__}.")
    check_nesting(content)
    parts = tuple({"type": "text", "text": part} if isinstance(part, str) else part for part in content)
    return "\n".join(part["text"] for part in parts if is_text_part(part)), parts


def _read_reply(message: Message, data: Mapping[str, Any], calls: Sequence[Mapping[str, Any]]) -> None:
    """Keep what a provider put into its reply and may want back: reasoning, signatures and the like."""
    extras = _unknown_fields(data, _KNOWN_FIELDS)
    if any(of_calls := [_unknown_fields(call, _KNOWN_CALL_FIELDS) for call in calls]):
        extras["tool_calls"] = of_calls
    thinking = [part for part in message.parts if kind_of(part) == "reasoning"]
    message.reasoning = str(extras.get("reasoning_content") or "") + "".join(map(reasoning_text, thinking))
    message.signed = any(map(is_signed, thinking))
    message.receipt = as_receipt(data.get("usage"), data.get("model"))
    message.extras = extras or None


def _unknown_fields(data: Mapping[str, Any], known: set[str]) -> dict[str, Any]:
    """What is not JSON, such as a row's datetime, is the application's own and not a provider's."""
    unknown = {}
    for name in data.keys() - known:
        with suppress(InputError):
            check_nesting(value := data[name])
            if isinstance(name, str) and to_json(value) != "null":
                unknown[name] = value
    return dict(sorted(unknown.items()))


def _tool_call(call: object) -> ToolCall:
    function = call.get("function", call) if isinstance(call, Mapping) else None
    if not isinstance(call, Mapping) or not isinstance(function, Mapping) or not function.get("name"):
        raise InputError(
            'A tool call needs the form {"id": ..., "function": {"name": ..., "arguments": ...}}.'
        )
    arguments = function.get("arguments", function.get("args")) or {}
    if not isinstance(arguments, str):
        check_nesting(arguments)
        arguments = to_json(arguments)
    name = str(function["name"])
    return ToolCall(_optional_text(call.get("id")) or name, name, arguments)


def _optional_text(value: object) -> str | None:
    return None if value is None or value == "" else str(value)
