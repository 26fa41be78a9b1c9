"""The core's messages as LangChain's."""

import copy
from typing import Any, NamedTuple

from langchain_core.messages import (
    AIMessage,
    BaseMessage,
    FunctionMessage,
    HumanMessage,
    SystemMessage,
    ToolMessage,
)
from langchain_core.messages.tool import invalid_tool_call, tool_call

from contextmode import Message, Prompt
from contextmode.adapters import is_media, kind_of, question_as_sent, unwrapped
from langchain_contextmode.payloads import FRAMEWORK, stored_fields

_CLASSES = {"system": SystemMessage, "user": HumanMessage, "assistant": AIMessage, "tool": ToolMessage}
_UNCUT_COPIES = (
    "tool_calls",
    "function_call",
    "reasoning",
    "parsed",
    "tool_outputs",
    "__openai_function_call_ids__",
)
_REASONING_KEYS = {"reasoning", "reasoning_content"}
_NO_SCREENSHOT = {
    "type": "input_image",
    "image_url": "data:image/png;base64,iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGNgAAAAAgABSK+kcQAAAABJRU5ErkJggg==",  # noqa: E501
    "detail": "low",
}
"""One black pixel. A computer call can be answered with nothing but a picture."""


class _Shared(NamedTuple):
    """A message that later prompts reuse, and a copy of its content to show whether a caller has written in it."""

    message: BaseMessage
    content: str | list[Any]


def from_prompt(prompt: Prompt) -> list[BaseMessage]:
    """The prompt's messages. Unchanged ones are shared with later prompts."""
    result = []
    calling = None
    for message in prompt.messages:
        shared = message.translated
        if type(shared) is not _Shared or shared.message.content != shared.content:
            converted = from_core(message)
            converted = _without_blank_text(converted) if message.role == "assistant" else converted
            shared = message.translated = _Shared(converted, copy.deepcopy(converted.content))
        converted = shared.message
        if message.tool_calls:
            calling = message
        elif message.tool_call_id and calling and (message.shortened or message.native is None):
            call_types = {block.get("call_id"): block.get("type") for block in map(unwrapped, calling.parts)}
            converted = _as_output_of(call_types.get(message.tool_call_id), converted, message)
        result.append(_with_preface(converted, message.preface) if message.preface else converted)
    return result


def from_core(message: Message) -> BaseMessage:
    """A new LangChain message, without the preface."""
    native = message.native
    is_ours = native is not None and native.framework == FRAMEWORK
    fields = stored_fields(native.data()) if native and is_ours else {}
    kind = FunctionMessage if fields.pop("type", None) == "function" else _CLASSES[message.role]
    blocks = fields.get("content", ())
    has_reasoning = (
        any(map(_is_reasoning, blocks)) or fields.get("additional_kwargs", {}).keys() & _REASONING_KEYS
    )
    if message.shortened or (
        has_reasoning and not (message.reasoning or message.tool_calls or message.parts)
    ):
        fields = _in_plain_words(fields, message)
    elif "content" not in fields:
        fields["content"] = _content(message)
    elif has_reasoning and not message.reasoning:
        fields["content"] = [block for block in blocks if not _is_reasoning(block)]
    if message.tool_calls and (message.shortened or not is_ours):
        fields |= _calls(message)
    if kind is ToolMessage:
        fields["tool_call_id"] = message.tool_call_id
    converted: BaseMessage = kind(**fields, name=message.name, id=message.id)
    return converted


def shown_turn(prompt: Prompt) -> list[BaseMessage]:
    """The question as the prompt counts it, for a host that adds the question itself."""
    return list(map(from_core, question_as_sent(prompt)))


def with_host_system(messages: list[BaseMessage], system: BaseMessage | None, text: str) -> list[BaseMessage]:
    """The host's own system message, with its blocks and their cache marks, and then the task and pins."""
    if system is None or not text:
        return messages
    content, rest = system.content, messages[0].text.removeprefix(text)
    if rest:
        joined = content + rest if isinstance(content, str) else [*content, *as_blocks(rest.lstrip("\n"))]
        system = system.model_copy(update={"content": joined})
    return [system, *messages[1:]]


def as_blocks(content: str | list[Any]) -> list[Any]:
    return (
        list(content) if isinstance(content, list) else [{"type": "text", "text": content}] if content else []
    )


def _with_preface(message: BaseMessage, preface: str) -> BaseMessage:
    content = message.content
    joined = preface + content if isinstance(content, str) else [*as_blocks(preface), *content]
    return message.model_copy(update={"content": joined})


def _without_blank_text(reply: BaseMessage) -> BaseMessage:
    """Providers send blank text beside a call or at the start of a stream, and refuse to take it back."""
    content = reply.content
    if isinstance(content, str):
        return reply.model_copy(update={"content": ""}) if content.isspace() else reply
    kept = [block for block in content if not _is_blank(block)]
    return reply if len(kept) == len(content) else reply.model_copy(update={"content": kept})


def _is_blank(block: str | dict[str, Any]) -> bool:
    if isinstance(block, str):
        return not block.strip()
    is_referred_to = block.get("id") or block.get("extras")  # By a reasoning item, or by a signature.
    return kind_of(block) == "text" and not block["text"].strip() and not is_referred_to


def _is_reasoning(block: object) -> bool:
    return isinstance(block, dict) and kind_of(block) == "reasoning"


def _as_output_of(call_type: object, result: BaseMessage, message: Message) -> BaseMessage:
    """A result that the core cut or wrote, in the form that its call needs."""
    if call_type == "custom_tool_call":
        return result.model_copy(
            update={"content": [{"type": "custom_tool_call_output", "output": message.text}]}
        )
    if call_type == "computer_call":
        extras = {**result.additional_kwargs, "type": "computer_call_output"}
        screenshot = next(filter(is_media, message.parts), _NO_SCREENSHOT)
        return result.model_copy(update={"content": [dict(screenshot)], "additional_kwargs": extras})
    return result


def _content(message: Message) -> str | list[Any]:
    return copy.deepcopy(list(message.parts)) if message.parts else message.text


def _in_plain_words(fields: dict[str, Any], message: Message) -> dict[str, Any]:
    """The fields with the core's content, and with none of the items that refer to each other by id."""
    extras = {
        key: value for key, value in fields.get("additional_kwargs", {}).items() if key not in _UNCUT_COPIES
    }
    if "reasoning_content" in extras:  # Some providers refuse a call with no such field.
        extras["reasoning_content"] = message.reasoning and extras["reasoning_content"]
    # With this, a client would take the content for a list of standard blocks.
    about = {
        key: value
        for key, value in fields.get("response_metadata", {}).items()
        if key not in ("output_version", "id")
    }
    return {**fields, "content": _content(message), "additional_kwargs": extras, "response_metadata": about}


def _calls(message: Message) -> dict[str, list[Any]]:
    calls: dict[str, list[Any]] = {"tool_calls": [], "invalid_tool_calls": []}
    for call in message.tool_calls:
        if (parsed := call.parsed()) is not None:
            calls["tool_calls"].append(tool_call(name=call.name, args=parsed, id=call.id))
        else:
            calls["invalid_tool_calls"].append(
                invalid_tool_call(name=call.name, args=call.arguments, id=call.id)
            )
    return calls
