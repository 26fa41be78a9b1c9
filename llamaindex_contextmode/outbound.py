"""The core's messages as LlamaIndex's."""

from copy import deepcopy
from operator import attrgetter, is_not
from typing import Any, NamedTuple

from llama_index.core.base.llms.types import (
    ChatMessage,
    MessageRole,
    TextBlock,
    ThinkingBlock,
    ToolCallBlock,
)

from contextmode import Message, Prompt
from contextmode.adapters import ToolCall, is_media, kind_of, readable
from llamaindex_contextmode import payload
from llamaindex_contextmode.media import from_part
from llamaindex_contextmode.providers import mark_for_anthropic

_ROLES = {role.value: role for role in MessageRole}
_CALL_KEYS = ("tool_calls", "function_call")
_FIELDS = attrgetter("__dict__")


class _Shared(NamedTuple):
    """A message that later prompts reuse, and copies of its fields to show whether a host has written in it."""

    chat: ChatMessage
    role: MessageRole
    extras: dict[str, Any]
    blocks: list[dict[str, Any]]


class LiteralText(TextBlock):
    """Text that stays as it is when a chat engine fills in the history as part of its template."""

    def get_template_vars(self) -> list[str]:
        return []

    def format_vars(self, **kwargs: Any) -> LiteralText:
        return self


def from_prompt(prompt: Prompt, *, ends_with_question: bool = True) -> list[ChatMessage]:
    """The prompt's messages. Those that hosts are known to write in are new, and the rest are shared."""
    # The engines that make a template of the history all add the question.
    is_template, result = not ends_with_question, []
    for message in prompt.messages[:-1]:
        shared = message.translated
        if is_template and "{" in message.text:
            result.append(_as_sent(message, is_template))
        elif (
            type(shared) is _Shared
            and (chat := shared.chat).role is shared.role
            and chat.additional_kwargs == shared.extras
            and list(map(_FIELDS, chat.blocks)) == shared.blocks
        ):
            result.append(chat)
        else:
            result.append(chat := _as_sent(message, is_template))
            if not (message.preface or message.parts or message.shortened):
                blocks = [dict(vars(b)) if type(b) is TextBlock else deepcopy(vars(b)) for b in chat.blocks]
                extras = deepcopy(chat.additional_kwargs) if chat.additional_kwargs else {}
                message.translated = _Shared(chat, chat.role, extras, blocks)
    result += [_as_sent(message, is_template) for message in prompt.messages[-1:]]
    mark_for_anthropic(result, prompt)
    return result


def to_chat_message(message: Message) -> ChatMessage:
    native = message.native
    stored = native.data() if native and native.framework == payload.FRAMEWORK else None
    chat = _as_the_core_left_it(payload.decode(stored), message) if stored else _from_neutral(message)
    if message.preface:
        put_in_front(chat, message.preface)
    return chat


def put_in_front(chat: ChatMessage, text: str) -> None:
    """In one block where there can be, as many clients read and set only `content`."""
    first = chat.blocks[0] if chat.blocks else None
    if isinstance(first, TextBlock):
        chat.blocks = [TextBlock(text=text + first.text), *chat.blocks[1:]]
    else:
        _set_blocks(chat, [TextBlock(text=text), *chat.blocks])


def _as_sent(message: Message, is_template: bool) -> ChatMessage:
    chat = to_chat_message(message)
    if message.tool_calls:  # Providers send blank text beside a call, and refuse to take it back.
        _set_blocks(chat, [b for b in chat.blocks if not isinstance(b, TextBlock) or b.text.strip()])
    if is_template:
        _keep_braces(chat.blocks)
    return chat


def _keep_braces(blocks: list[Any]) -> None:
    for place, block in enumerate(blocks):
        if type(block) is TextBlock and "{" in block.text:
            blocks[place] = LiteralText(text=block.text)


def _from_neutral(message: Message) -> ChatMessage:
    blocks, extras = _content(message), {}
    if message.tool_calls:
        blocks += map(_call_block, message.tool_calls)
    if message.role == "tool":
        extras["tool_call_id"] = message.tool_call_id
    if message.name:
        extras["name"] = message.name
    return ChatMessage(role=_ROLES[message.role], blocks=blocks, additional_kwargs=extras)


def _as_the_core_left_it(chat: ChatMessage, message: Message) -> ChatMessage:
    """The native message without the reasoning, the content and the arguments that the core took out."""
    extras = chat.additional_kwargs
    if "tool_call_id" in extras and message.tool_call_id:
        extras["tool_call_id"] = message.tool_call_id
    if not message.reasoning:
        _set_blocks(chat, [block for block in chat.blocks if not isinstance(block, ThinkingBlock)])
        # Some providers refuse a call with no such field, however little it says.
        extras.update((key, "") for key in payload.REASONING_KEYS if key in extras)
        for key in () if message.tool_calls else (*payload.REASONING_KEYS, payload.SIGNATURES_KEY):
            extras.pop(key, None)
    if message.shortened:
        calls = [block for block in chat.blocks if isinstance(block, ToolCallBlock)]
        # An agent that writes its calls as text has none of its own to cut.
        has_calls = any(map(extras.get, _CALL_KEYS)) or calls
        for key in _CALL_KEYS:
            extras.pop(key, None)
        cut = list(map(_call_block, message.tool_calls)) if has_calls else []
        for call, short in zip(calls, cut, strict=False):
            call.tool_call_id, call.tool_kwargs = short.tool_call_id, short.tool_kwargs
        thinking = [b for b in chat.blocks if isinstance(b, ThinkingBlock) and not payload.is_signed(b)]
        _set_blocks(chat, [*thinking, *_content(message), *(calls or cut)])
    return chat


def _set_blocks(chat: ChatMessage, blocks: list[Any]) -> None:
    """Give a message other blocks. Those that it had keep their signatures, which go by index."""
    if signatures := chat.additional_kwargs.get(payload.SIGNATURES_KEY):
        by_block = dict(zip(map(id, chat.blocks), signatures, strict=False))
        if len(blocks) != len(chat.blocks) or any(map(is_not, blocks, chat.blocks, strict=False)):
            chat.additional_kwargs[payload.SIGNATURES_KEY] = [by_block.get(id(block)) for block in blocks]
    chat.blocks = blocks


def _content(message: Message) -> list[Any]:
    if message.parts:
        parts = (part for part in message.parts if kind_of(part) != "reasoning")
        return [from_part(part) if is_media(part) else TextBlock(text=readable(part)) for part in parts]
    return [TextBlock(text=message.text)] if message.text or not message.tool_calls else []


def _call_block(call: ToolCall) -> ToolCallBlock:
    kwargs = call.arguments if (parsed := call.parsed()) is None else parsed
    return ToolCallBlock(tool_call_id=call.id, tool_name=call.name, tool_kwargs=kwargs)
