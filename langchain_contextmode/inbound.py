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

from contextmode import InputError, Message, Prompt
from contextmode.adapters import (
    HIDDEN_REASONING,
    Native,
    Receipt,
    Role,
    ToolCall,
    as_json,
    as_receipt,
    as_role,
    is_signed,
    is_text_part,
    kind_of,
    reasoning_text,
    result_text,
    said_by,
    unwrapped,
)
from langchain_contextmode.payloads import FRAMEWORK, to_payload

_ROLES: dict[type[BaseMessage], Role] = {
    HumanMessage: "user",
    AIMessage: "assistant",
    ToolMessage: "tool",
    FunctionMessage: "tool",
    SystemMessage: "system",
}
_CALL_BLOCKS = ("tool_use", "tool_call", "tool_call_chunk", "invalid_tool_call", "function_call")
_REQUEST_KEY = "contextmode_request"
_GEMINI_SIGNATURES = "__gemini_function_call_thought_signatures__"
_EDIT_NOTICE = "Note: a human reviewer replaced this tool call"
_NOTHING_MORE = Native(FRAMEWORK, {})
# Spaced as the OpenAI client sends it, so that the count is not short.
_encode_arguments = json.JSONEncoder(ensure_ascii=False, default=repr, skipkeys=True).encode


def as_langchain(messages: Iterable[Any]) -> list[BaseMessage]:
    """A new list, from any of the forms that LangChain takes: messages, dicts, (role, text) pairs and text."""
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
    if given and isinstance(system := given[0], SystemMessage):
        del given[0]
        return system, given
    return None, given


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
            plain.receipt = _receipt(message) if has_more else None
            return plain
    return _in_full(message)


def questions_in(messages: Sequence[BaseMessage]) -> Iterator[int]:
    """Return the index of each of the user's messages, last first."""
    for index in range(len(messages) - 1, -1, -1):
        message = messages[index]
        is_asked = _role(message) == "user" and not is_summary(message)
        if is_asked and not (index and is_repeat(message, messages[index - 1])):
            yield index


def split_system_updates(
    messages: list[BaseMessage],
) -> tuple[list[BaseMessage], list[tuple[str | None, Message]]]:
    """Take out the system messages that hold a provider's blocks, each with the id of the message before it.

    Those change the tools or settings from their place on, so they cannot join the first system message.
    """
    if SystemMessage not in map(type, messages):
        return messages, []
    rest: list[BaseMessage] = []
    updates = []
    for message in messages:
        if isinstance(message, SystemMessage) and (update := to_core(message)).parts:
            updates.append((rest[-1].id if rest else None, update))
        else:
            rest.append(message)
    return rest, updates


def note_request(reply: BaseMessage, prompt: Prompt) -> None:
    """Let a reply with signed thinking name its request, for whichever worker or checkpoint it reaches."""
    if isinstance(reply.content, list) and to_core(reply).signed:
        reply.response_metadata[_REQUEST_KEY] = prompt.sent.digest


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
    extras = message.additional_kwargs
    said_by(result, extras.get("user_id"))
    reasoning = [str(extras.get("reasoning_content") or "")]
    # A reasoning item in the oldest output form, and Gemini's signatures, have no text to show.
    reasoning += [HIDDEN_REASONING] if extras.get("reasoning") or extras.get(_GEMINI_SIGNATURES) else []
    content = message.content
    if isinstance(content, str) and extras.get("type") == "computer_call_output":
        content = [{"type": "input_image", "image_url": content}]
    if isinstance(content, str):
        result.text = str(content)
    else:
        thinking = [block for block in content if isinstance(block, dict) and kind_of(block) == "reasoning"]
        reasoning += map(reasoning_text, thinking)
        # Gemini's thinking has signatures too, which are not bound to what came before.
        is_gemini = str(message.response_metadata.get("model_provider")).startswith("google")
        result.signed = any(map(is_signed, thinking)) and not is_gemini
        parts = tuple(
            _part(block) for block in (*content, *extras.get("tool_outputs", ())) if _is_content(block)
        )
        texts = [part["text"] for part in parts if is_text_part(part)]
        # Providers split a reply into blocks as they please, and callers resend it as one text.
        if result.role in ("assistant", "system") and len(texts) == len(parts):
            result.text = ("" if result.role == "assistant" else "\n").join(texts)
        else:
            result.text, result.parts = (
                result_text(parts) if result.role == "tool" else "\n".join(texts),
                parts,
            )
    result.reasoning = "".join(reasoning)
    if isinstance(message, AIMessage):
        result.tool_calls, result.receipt = _calls(message) + _computer_calls(result), _receipt(message)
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
    return isinstance(block, str) or not (kind_of(block) == "reasoning" or block.get("type") in _CALL_BLOCKS)


def _part(block: str | dict[str, Any]) -> dict[str, Any]:
    """A content block in OpenAI's form, where it has one."""
    if isinstance(block, str):
        return {"type": "text", "text": block}
    if is_text_part(block) or (block.get("type") == "text-plain" and isinstance(block.get("text"), str)):
        return {"type": "text", "text": block["text"]}
    part: dict[str, Any] = as_json(block)
    if (inner := unwrapped(part)).get("type") == "computer_call_output":
        return {**inner.get("output", {}), "type": "input_image"}
    if inner.get("type") == "custom_tool_call":
        return {key: value for key, value in inner.items() if key != "input"}  # Its call has that already.
    source = part.get("source")
    if part.get("type") == "image" and isinstance(source, dict) and source.keys() & {"url", "data"}:
        url = source.get("url") or f"data:{source.get('media_type')};base64,{source['data']}"
        return {"type": "image_url", "image_url": {"url": url}}
    if is_data_content_block(part):
        try:
            # The converter warns of a file with no name.
            return convert_to_openai_data_block({"filename": "file", **part})
        except ValueError, KeyError:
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


def _computer_calls(reply: Message) -> tuple[ToolCall, ...]:
    """The client leaves these out of `tool_calls`, though each is answered by a tool message."""
    blocks = (block for block in map(unwrapped, reply.parts) if block.get("type") == "computer_call")
    return tuple(
        ToolCall(block["call_id"], "computer", _encode_arguments(block.get("action") or {}))
        for block in blocks
    )


def _receipt(reply: BaseMessage) -> Receipt | None:
    about = reply.response_metadata
    receipt = as_receipt(vars(reply)["usage_metadata"], about.get("model_name") or about.get("model"))
    return (receipt or Receipt())._replace(request=about[_REQUEST_KEY]) if _REQUEST_KEY in about else receipt


def _needs_attention(result: BaseMessage, text: str) -> bool:
    """Whether a tool result reports an error or a reviewer's decision."""
    return (
        getattr(result, "status", None) == "error"
        or str(result.additional_kwargs.get("lc_source")).startswith("hitl")
        or text.startswith(_EDIT_NOTICE)
    )
