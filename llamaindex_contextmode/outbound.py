"""The core's messages as LlamaIndex's. Every call makes new objects, because hosts change what they get."""

from typing import Any

from llama_index.core.base.llms.types import (
    ChatMessage,
    MessageRole,
    TextBlock,
    ThinkingBlock,
    ToolCallBlock,
)

from contextmode import Message, Prompt
from contextmode.adapters import ToolCall, is_text_part, last_question
from llamaindex_contextmode import payload
from llamaindex_contextmode.media import from_part

_ROLES = {role.value: role for role in MessageRole}
_CALL_KEYS = ("tool_calls", "function_call")


class LiteralText(TextBlock):
    """Text that stays as it is when a chat engine fills in the history as part of its template."""

    def get_template_vars(self) -> list[str]:
        return []

    def format_vars(self, **kwargs: Any) -> "LiteralText":
        return self


def from_prompt(prompt: Prompt, *, ends_with_question: bool = True) -> list[ChatMessage]:
    messages = prompt.messages
    finished = 0
    if not prompt.verbatim:
        finished = last_question(messages) if ends_with_question else len(messages)
    result = []
    for place, message in enumerate(messages):
        chat = to_chat_message(message)
        if message.reasoning and place < finished:
            # Signed thinking is valid only after the very messages it first followed.
            chat.blocks = [block for block in chat.blocks if not payload.is_signed(block)]
        if not ends_with_question:  # The engines that make a template of the history all add the question.
            _keep_braces(chat.blocks)
        result.append(chat)
    return result


def to_chat_message(message: Message) -> ChatMessage:
    native = message.native
    stored = native.data() if native and native.framework == payload.FRAMEWORK else None
    if not stored:
        chat = _from_neutral(message)
    elif message.shortened:
        chat = _shortened(payload.decode(stored), message)
    else:
        chat = payload.decode(stored)
    if message.preface:
        # One block where there can be, as many clients read and set only `content`.
        first = chat.blocks[0] if chat.blocks else None
        if isinstance(first, TextBlock):
            first.text = message.preface + first.text
        else:
            chat.blocks.insert(0, TextBlock(text=message.preface))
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


def _shortened(chat: ChatMessage, message: Message) -> ChatMessage:
    """The native message with the content and arguments that the core cut."""
    thinking = [block for block in chat.blocks if isinstance(block, ThinkingBlock) and message.reasoning]
    extras = chat.additional_kwargs
    # An agent that writes its calls as text has none of its own to cut.
    has_calls = any(map(extras.get, _CALL_KEYS)) or any(isinstance(b, ToolCallBlock) for b in chat.blocks)
    chat.blocks = [*thinking, *_content(message), *map(_call_block, message.tool_calls if has_calls else ())]
    uncut = _CALL_KEYS if message.reasoning else (*_CALL_KEYS, *payload.REASONING_KEYS)
    chat.additional_kwargs = {key: value for key, value in extras.items() if key not in uncut}
    return chat


def _content(message: Message) -> list[Any]:
    if message.parts:
        return [TextBlock(text=p["text"]) if is_text_part(p) else from_part(p) for p in message.parts]
    return [TextBlock(text=message.text)] if message.text or not message.tool_calls else []


def _call_block(call: ToolCall) -> ToolCallBlock:
    kwargs = call.arguments if (parsed := call.parsed()) is None else parsed
    return ToolCallBlock(tool_call_id=call.id, tool_name=call.name, tool_kwargs=kwargs)
