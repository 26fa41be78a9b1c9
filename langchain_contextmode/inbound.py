"""LangChain's messages as the core's."""

import json
from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime
from functools import partial
from typing import Any

from langchain_core.messages import (
    AIMessage,
    BaseMessage,
    ChatMessage,
    FunctionMessage,
    HumanMessage,
    SystemMessage,
    ToolMessage,
    convert_to_messages,
    convert_to_openai_data_block,
    is_data_content_block,
)

from contextmode import InputError, Message
from contextmode.adapters import Native, Role, ToolCall, as_json, as_role, is_text_part
from langchain_contextmode.payloads import FRAMEWORK, is_reasoning, reasoning_text, to_payload

_ROLES: dict[type[BaseMessage], Role] = {
    HumanMessage: "user",
    AIMessage: "assistant",
    ToolMessage: "tool",
    FunctionMessage: "tool",
    SystemMessage: "system",
}
_CALL_BLOCKS = ("tool_use", "tool_call", "tool_call_chunk", "invalid_tool_call", "function_call")
_EDIT_NOTICE = "Note: a human reviewer replaced this tool call"
_NOTHING_MORE = Native(FRAMEWORK, {})
# Spaced as the OpenAI client sends it, so that the count is not short.
_encode_arguments = json.JSONEncoder(ensure_ascii=False, default=repr, skipkeys=True).encode


def as_langchain(messages: Iterable[Any]) -> list[BaseMessage]:
    """From any of the forms that LangChain takes: messages, dicts, (role, text) pairs and text."""
    if isinstance(messages, str | dict | BaseMessage) or not isinstance(messages, Iterable):
        raise InputError(f"Give a list of messages, not {type(messages).__name__}.")
    given = list(messages)
    if all(issubclass(kind, BaseMessage) for kind in set(map(type, given))):
        return given
    try:
        return convert_to_messages(given)
    except (ValueError, NotImplementedError, KeyError, TypeError) as error:
        raise InputError(f"Cannot read the list as LangChain messages: {error}") from None


def split_system(messages: Iterable[Any]) -> tuple[SystemMessage | None, list[BaseMessage]]:
    given = as_langchain(messages)
    return (given[0], given[1:]) if given and isinstance(given[0], SystemMessage) else (None, given)


def to_core(message: BaseMessage) -> Message:
    # A resent history passes through here on every turn, so plain text takes the shortest way.
    fields, kind = message.__dict__, type(message)
    content = fields["content"]
    if type(content) is str and not fields["additional_kwargs"]:
        if kind is HumanMessage and not fields["response_metadata"]:
            plain = Message("user", content, fields["name"], fields["id"])
            plain.native = _NOTHING_MORE
            return plain
        if kind is AIMessage and not fields["tool_calls"] and not fields["invalid_tool_calls"]:
            plain = Message("assistant", content, fields["name"], fields["id"])
            has_more = fields["response_metadata"] or fields["usage_metadata"]
            plain.native = Native(FRAMEWORK, partial(to_payload, message)) if has_more else _NOTHING_MORE
            return plain
    return _in_full(message)


def questions_in(messages: Sequence[BaseMessage]) -> Iterator[int]:
    """Return the index of each of the user's messages, last first."""
    for index in range(len(messages) - 1, -1, -1):
        message = messages[index]
        is_asked = _role(message) == "user" and not is_summary(message)
        if is_asked and not (index and is_repeat(message, messages[index - 1])):
            yield index


def is_summary(message: BaseMessage) -> bool:
    """Return whether `SummarizationMiddleware` wrote it, in the user's role."""
    return message.additional_kwargs.get("lc_source") == "summarization"


def is_repeat(message: BaseMessage, previous: BaseMessage) -> bool:
    """After a model error the question stays in the checkpoint, so asking again puts it there twice."""
    is_same = message.content == previous.content and message.name == previous.name
    return is_same and _role(message) == _role(previous) == "user"


def said_now(messages: Iterable[Any]) -> list[Message]:
    """Messages of the turn that is happening, dated."""
    now, converted = datetime.now(UTC), list(map(to_core, as_langchain(messages)))
    for message in converted:
        message.at = now
    return converted


def _in_full(message: BaseMessage) -> Message:
    result = Message(_role(message), "", message.name, message.id)
    result.native = Native(FRAMEWORK, partial(to_payload, message))
    reasoning = [str(message.additional_kwargs.get("reasoning_content") or "")]
    if isinstance(message.content, str):
        result.text = str(message.content)
    else:
        reasoning += [reasoning_text(b) for b in message.content if isinstance(b, dict) and is_reasoning(b)]
        parts = tuple(_part(block) for block in message.content if _is_content(block))
        texts = [part["text"] for part in parts if is_text_part(part)]
        # Providers split a reply into blocks as they please, and callers resend it as one text.
        if result.role in ("assistant", "system") and len(texts) == len(parts):
            result.text = ("" if result.role == "assistant" else "\n").join(texts)
        else:
            result.text, result.parts = "\n".join(texts), parts
    result.reasoning = "".join(reasoning)
    if isinstance(message, AIMessage):
        result.tool_calls = _calls(message)
    elif result.role == "tool":
        result.tool_call_id = getattr(message, "tool_call_id", message.name)
        if _needs_attention(message, result.text):
            result.priority = "critical"
    return result


def _role(message: BaseMessage) -> Role:
    if isinstance(message, ChatMessage):
        return as_role(message.role)
    for kind in type(message).__mro__:
        if kind in _ROLES:
            return _ROLES[kind]
    raise InputError(f"A {type(message).__name__} is not part of a conversation.")


def _is_content(block: str | dict[str, Any]) -> bool:
    return isinstance(block, str) or not (is_reasoning(block) or block.get("type") in _CALL_BLOCKS)


def _part(block: str | dict[str, Any]) -> dict[str, Any]:
    """A content block in OpenAI's form, where it has one."""
    if isinstance(block, str):
        return {"type": "text", "text": block}
    if is_text_part(block) or (block.get("type") == "text-plain" and isinstance(block.get("text"), str)):
        return {"type": "text", "text": block["text"]}
    part: dict[str, Any] = as_json(block)
    source = part.get("source")
    if part.get("type") == "image" and isinstance(source, dict) and source.keys() & {"url", "data"}:
        url = source.get("url") or f"data:{source.get('media_type')};base64,{source['data']}"
        return {"type": "image_url", "image_url": {"url": url}}
    if is_data_content_block(part):
        try:
            # The converter warns of a file with no name.
            return convert_to_openai_data_block({"filename": "file", **part})
        except (ValueError, KeyError):
            pass  # Video, for one, has no OpenAI form.
    return part


def _calls(message: AIMessage) -> tuple[ToolCall, ...]:
    calls = [
        ToolCall(c["id"] or c["name"], c["name"], _encode_arguments(c["args"])) for c in message.tool_calls
    ]
    # Clients send these too, and an agent answers each with an error.
    calls += [
        ToolCall(c["id"], c["name"] or "", c["args"] or "") for c in message.invalid_tool_calls if c["id"]
    ]
    if not calls and (legacy := message.additional_kwargs.get("function_call")):
        calls.append(ToolCall(legacy["name"], legacy["name"], legacy.get("arguments") or "{}"))
    return tuple(calls)


def _needs_attention(result: BaseMessage, text: str) -> bool:
    """Whether a tool result reports an error or a reviewer's decision."""
    return (
        getattr(result, "status", None) == "error"
        or str(result.additional_kwargs.get("lc_source")).startswith("hitl")
        or text.startswith(_EDIT_NOTICE)
    )
