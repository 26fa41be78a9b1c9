"""The core's messages as LangChain's."""

import copy
from typing import Any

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
from contextmode.adapters import last_question
from langchain_contextmode.payloads import FRAMEWORK, is_signed, stored_fields

_CLASSES = {"system": SystemMessage, "user": HumanMessage, "assistant": AIMessage, "tool": ToolMessage}
_UNCUT_COPIES = ("tool_calls", "function_call", "reasoning", "parsed")


def from_prompt(prompt: Prompt) -> list[BaseMessage]:
    """The prompt's messages. Unchanged ones are shared with later prompts."""
    result = []
    for message in prompt.messages:
        converted = message.translated
        if not _is_intact(converted, message):
            converted = message.translated = from_core(message)
        if type(content := converted.content) is list and "" in content:
            # A streamed reply can start with an empty piece, which Anthropic refuses to take back.
            converted = converted.model_copy(update={"content": [block for block in content if block != ""]})
        result.append(_with_preface(converted, message.preface) if message.preface else converted)
    if not prompt.verbatim:
        _strip_finished_thinking(prompt.messages, result)
    return result


def from_core(message: Message) -> BaseMessage:
    """A new LangChain message, without the preface."""
    native = message.native
    is_ours = native is not None and native.framework == FRAMEWORK
    fields = stored_fields(native.data()) if native and is_ours else {}
    kind = FunctionMessage if fields.pop("type", None) == "function" else _CLASSES[message.role]
    if message.shortened:
        fields = _shortened(fields, message)
    elif "content" not in fields:
        fields["content"] = _content(message)
    if message.tool_calls and (message.shortened or not is_ours):
        fields |= _calls(message)
    if kind is ToolMessage:
        fields["tool_call_id"] = message.tool_call_id
    converted: BaseMessage = kind(**fields, name=message.name, id=message.id)
    return converted


def shown_turn(prompt: Prompt) -> list[BaseMessage]:
    """The question as the prompt counts it, for a host that adds the question itself."""
    return [from_core(m) for block in prompt.blocks if block.section == "question" for m in block.messages]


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


def _is_intact(cached: Any, message: Message) -> bool:
    """False if there is none, or if whoever it was last handed to has written in it."""
    return BaseMessage in type(cached).__mro__ and cached.content == message.text


def _with_preface(message: BaseMessage, preface: str) -> BaseMessage:
    content = message.content
    joined = preface + content if isinstance(content, str) else [*as_blocks(preface), *content]
    return message.model_copy(update={"content": joined})


def _strip_finished_thinking(shown: list[Message], result: list[BaseMessage]) -> None:
    """A signature can cover all that came before it. The running tool loop needs its own back regardless."""
    is_running = bool(shown) and not shown[-1].is_final_reply
    finished = last_question(shown) if is_running else len(shown)
    for place in [place for place in range(finished) if shown[place].reasoning]:
        content = result[place].content
        if isinstance(content, list) and any(map(is_signed, content)):
            kept = [block for block in content if not is_signed(block)]
            result[place] = result[place].model_copy(update={"content": kept})


def _content(message: Message) -> str | list[Any]:
    return copy.deepcopy(list(message.parts)) if message.parts else message.text


def _shortened(fields: dict[str, Any], message: Message) -> dict[str, Any]:
    # Reasoning of other kinds refers to the items after it by id, and those are gone.
    signed = list(filter(is_signed, fields.get("content", ()))) if message.reasoning else []
    dropped = _UNCUT_COPIES if message.reasoning else (*_UNCUT_COPIES, "reasoning_content")
    extra = {key: value for key, value in fields.get("additional_kwargs", {}).items() if key not in dropped}
    content = [*signed, *as_blocks(_content(message))] if signed else _content(message)
    return {**fields, "content": content, "additional_kwargs": extra}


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
