"""Checks on OpenAI-style messages. They share no logic with the packer, so they can catch its mistakes."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from contextmode.text.tokens import load_tokenizer

ChatMessage = Mapping[str, Any]
Tools = Sequence[Mapping[str, Any]]
Count = Callable[[str], int]

# OpenAI's prices in tokens: a message's framing, a low-detail image, and one of 1,024 pixels square.
_PER_MESSAGE = 3
_LOW_DETAIL_IMAGE = 85
_IMAGE = 765


def count_tokens(messages: Sequence[ChatMessage], *, tools: Tools = (), count: Count | None = None) -> int:
    """The tokens of a request: text, names, tool calls, images, tool schemas and 3 a message.

    Audio and files are not counted, as their price cannot be read from a request.

    Args:
        messages: OpenAI-style dicts.
        tools: The tool schemas sent with them.
        count: From text to its number of tokens; `o200k_base` by default.
    """
    count = count or load_tokenizer().count
    tokens = count(json.dumps(list(tools), ensure_ascii=False, separators=(",", ":"))) if tools else 0
    for message in messages:
        tokens += _PER_MESSAGE + sum(map(count, _texts(message))) + sum(map(_image_tokens, _parts(message)))
        if message.get("name") and message["role"] != "tool":
            tokens += 1 + count(message["name"])
    return tokens


def validity_problems(messages: Sequence[ChatMessage]) -> list[str]:
    """Why a provider might refuse these messages; empty if there is no reason.

    The portable shape is at most one system message, first; then a user turn; and every tool call
    followed at once by its result.
    """
    problems = []
    roles = [message.get("role") for message in messages]
    if next((role for role in roles if role != "system"), None) != "user":
        problems.append("the conversation does not start with a user message")
    waiting: list[str] = []
    for number, (role, message) in enumerate(zip(roles, messages, strict=True), 1):
        if role == "tool":
            if message.get("tool_call_id") in waiting:
                waiting.remove(message["tool_call_id"])
            else:
                problems.append(f"message {number} is a tool result with no call")
            continue
        problems += [f"tool call {id} has no result" for id in waiting]
        waiting = [call.get("id") for call in message.get("tool_calls") or ()]
        if role == "system" and number > 1:
            problems.append(f"message {number} is a system message that is not first")
        elif role not in ("system", "user", "assistant"):
            problems.append(f"message {number} has the unknown role {role!r}")
    return problems + [f"tool call {id} has no result" for id in waiting]


def text_of(message: ChatMessage) -> str:
    """All that a model reads in a message: its text, then its tool calls."""
    return "\n".join(_texts(message))


def content_of(message: ChatMessage) -> str:
    """A message's text, without its tool calls."""
    return "\n".join(_texts({"content": message.get("content")}))


def _parts(message: ChatMessage) -> list[Mapping[str, Any]]:
    content = message.get("content") or ()
    parts = [content] if isinstance(content, str) else content
    return [{"type": "text", "text": part} if isinstance(part, str) else part for part in parts]


def _texts(message: ChatMessage) -> Iterator[str]:
    yield from (part["text"] for part in _parts(message) if isinstance(part.get("text"), str))
    for call in message.get("tool_calls") or ():
        yield call["function"]["name"]
        yield call["function"]["arguments"]


def _image_tokens(part: Mapping[str, Any]) -> int:
    if "image" not in str(part.get("type")):
        return 0
    image = part.get("image_url")
    detail = (image if isinstance(image, dict) else part).get("detail")
    return _LOW_DETAIL_IMAGE if detail == "low" else _IMAGE
