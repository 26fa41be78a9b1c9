"""LlamaIndex's messages in the core's neutral form."""

import zlib
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from functools import partial
from itertools import takewhile
from typing import Any

from llama_index.core.base.llms.types import (
    ChatMessage,
    CitableBlock,
    CitationBlock,
    TextBlock,
    ThinkingBlock,
    ToolCallBlock,
)

from contextmode import InputError, Message
from contextmode.adapters import HIDDEN_REASONING, Native, ToolCall, as_role, is_text_part, said_by, to_json
from llamaindex_contextmode import payload
from llamaindex_contextmode.media import Media, inlined, to_part
from llamaindex_contextmode.usage import receipt_of

_CODE_OUTPUT = "Result of executing the code given:\n"
_OBSERVATION = "\nObservation: "
_NOTHING_MORE = Native(payload.FRAMEWORK, {})
"""For plain text, where the neutral fields say it all."""
_PLAIN_ROLES = ("system", "user", "assistant")
# Each provider's client keeps its own form of a call in `additional_kwargs`.
_ID_KEYS = ("tool_call_id", "id", "tool_id", "toolUseId")
_NAME_KEYS = ("name", "tool_name")
_ARGUMENT_KEYS = ("arguments", "input", "args", "tool_kwargs")


def to_messages(messages: Iterable[ChatMessage], at: datetime | None = None) -> list[Message]:
    if isinstance(messages, str | dict | ChatMessage) or not isinstance(messages, Iterable):
        raise InputError(f"Give a list of ChatMessage objects, not {type(messages).__name__}.")
    given = list(messages)
    converted = [to_message(message, at) for message in given]
    for place, message in enumerate(converted):
        if message.tool_calls:
            _name_calls(message, converted[place + 1 : place + 1 + len(message.tool_calls)])
        elif place and _is_code_output(message) and converted[place - 1].role == "assistant":
            pair = slice(place - 1, place + 1)
            as_tool_step(converted[pair], given[pair], "execute")
    return converted


def to_message(message: ChatMessage, at: datetime | None = None) -> Message:
    if not isinstance(message, ChatMessage):
        raise InputError(f"A message must be a ChatMessage, not {type(message).__name__}.")
    blocks, extras, role = message.blocks, message.additional_kwargs, as_role(message.role.value)
    receipt = receipt_of(message)
    is_text = len(blocks) == 1 and isinstance(blocks[0], TextBlock)
    if is_text and not extras and message.role.value in _PLAIN_ROLES:
        return Message(role, message.content or "", at=at, native=_NOTHING_MORE, receipt=receipt)
    # LlamaIndex sends a message's extra fields to the provider, and `user_id` is ours.
    sent = {key: value for key, value in extras.items() if key != "user_id" or role != "user"}
    blocks_inlined = [inlined(b) if isinstance(b, Media) else b for b in blocks]
    message = message.model_copy(update={"blocks": blocks_inlined, "additional_kwargs": sent})
    parts = tuple(_parts(message.blocks))
    name = str(extras["name"]) if extras.get("name") else None
    converted = Message(
        role,
        "\n".join(part["text"] for part in parts if is_text_part(part)),
        name,
        at=at,
        priority="critical" if role == "tool" and extras.get("is_error") else "background",
        tool_calls=tuple(_calls(message)) if role == "assistant" else (),
        tool_call_id=str(extras.get("tool_call_id") or name or "") if role == "tool" else None,
        parts=() if all(map(is_text_part, parts)) else parts,
        reasoning="\n".join(_unspoken(message)),
        native=Native(payload.FRAMEWORK, partial(payload.encode, message)),
        signed=any(map(payload.is_signed, blocks)),
        receipt=receipt,
    )
    return said_by(converted, extras.get("user_id"))


def as_tool_step(step: Sequence[Message], originals: Sequence[ChatMessage], tool: str) -> None:
    """Make a reply and the user-role output that follows it a call and its result, which is what they are.

    The output then stays in its turn, shrinks first and is never taken for the user's words. The native
    payloads bring both back as the agent wrote them.
    """
    call, result = step
    call_id = f"{tool}_{zlib.crc32(to_json([call.text, result.text]).encode()):x}"
    call.tool_calls += (ToolCall(call_id, tool, "{}"),)
    result.role, result.tool_call_id = "tool", call_id
    for message, original in zip(step, originals, strict=True):
        if message.native is _NOTHING_MORE:
            message.native = Native(payload.FRAMEWORK, partial(payload.encode, original))


def quotes_a_tool(message: Message) -> bool:
    """Whether a tool's output sits in a user or assistant message, as it does in a ReAct trace."""
    is_trace = message.role == "assistant" and message.text.startswith("Thought:")
    return (is_trace and _OBSERVATION in message.text) or _is_code_output(message)


def _is_code_output(message: Message) -> bool:
    return message.role == "user" and message.text.startswith(_CODE_OUTPUT)


def _parts(blocks: Iterable[Any]) -> Iterator[dict[str, Any]]:
    for block in blocks:
        if isinstance(block, TextBlock):
            yield {"type": "text", "text": block.text}
        elif isinstance(block, Media):
            yield to_part(inlined(block))
        elif isinstance(block, CitableBlock):
            yield {"type": "text", "text": f"{block.title} ({block.source})"}
            yield from _parts(block.content)


def _unspoken(message: ChatMessage) -> Iterator[str]:
    """Text that is sent and must be counted, but is not what the message says."""
    yield from map(str, filter(None, map(message.additional_kwargs.get, payload.REASONING_KEYS)))
    for block in message.blocks:
        if isinstance(block, ThinkingBlock):
            yield block.content or to_json(payload.plain(block.additional_information))
        elif isinstance(block, CitationBlock) and isinstance(block.cited_content, TextBlock):
            yield block.cited_content.text
    if any(message.additional_kwargs.get(payload.SIGNATURES_KEY) or ()):
        yield HIDDEN_REASONING


def _calls(message: ChatMessage) -> Iterator[ToolCall]:
    extras = message.additional_kwargs
    calls = (
        [block for block in message.blocks if isinstance(block, ToolCallBlock)]
        or extras.get("tool_calls")
        or [extras.get("function_call")]
    )
    for call in payload.plain(calls):
        if isinstance(call, dict):
            fields = {**call, **(call.get("function") or {})}
            call_id, name, arguments = (
                next(filter(None, map(fields.get, keys)), "")
                for keys in (_ID_KEYS, _NAME_KEYS, _ARGUMENT_KEYS)
            )
            is_text = arguments and isinstance(arguments, str)
            yield ToolCall(
                str(call_id or name), str(name), arguments if is_text else to_json(arguments or {})
            )


def _name_calls(message: Message, following: Sequence[Message]) -> None:
    """Some clients give a call no id, and make one up for its result. Their order pairs them."""
    ids = [result.tool_call_id for result in takewhile(lambda other: other.role == "tool", following)]
    if len(ids) == len(message.tool_calls) and all(ids):
        message.tool_calls = tuple(
            call._replace(id=str(result_id)) if call.id == call.name and call.id not in ids else call
            for call, result_id in zip(message.tool_calls, ids, strict=True)
        )
