"""The parts of a message's content, sorted by what may be done with each.

Providers add types of block all the time, so a part is known by the shape of its type's name where that is
safe. Whatever is left is unknown, and is never parted from its message.
"""

import json
from collections.abc import Mapping
from typing import Any, Literal

Part = Mapping[str, Any]
Kind = Literal["text", "media", "reasoning", "data", "server", "unknown"]
"""`data` is text in a wrapper, such as a search result. `server` is the work of a tool that the provider ran."""

HIDDEN_REASONING = "[hidden reasoning]"
"""Stands for reasoning that a reply carries only as a signature."""

_TEXT = ("text", "input_text", "output_text")
_REASONING = ("thinking", "redacted_thinking", "reasoning", "reasoning_content")
_MEDIA_WORDS = ("image", "audio", "video")
_FILES = ("file", "input_file", "document", "media")
_DATA = ("search_result", "json", "custom_tool_call_output", "refusal")
_SERVER_ENDINGS = ("_tool_use", "_tool_result", "_call", "_call_chunk")
_SERVER = ("mcp_list_tools", "tool_search_output", "executable_code", "code_execution_result")
_REFERENCES = ("tool_use_id", "tool_call_id", "approval_request_id")


def is_text_part(part: Part) -> bool:
    return part.get("type") in _TEXT and isinstance(part.get("text"), str)


def is_media(part: Part) -> bool:
    return kind_of(part) == "media"


def unwrapped(part: Part) -> Part:
    """Return a provider's own block, out of the wrapper that LangChain puts around those it does not know."""
    value = part.get("value")
    return value if part.get("type") == "non_standard" and isinstance(value, Mapping) else part


def kind_of(part: Part) -> Kind:
    if is_text_part(part):
        return "text"
    part = unwrapped(part)
    name = str(part.get("type"))
    if name in _REASONING:
        return "reasoning"
    if name in _DATA:
        return "data"
    if name.endswith(_SERVER_ENDINGS) or name in _SERVER:
        # With a `call_id` it is the application's to answer, in a form that only this block tells.
        return "unknown" if part.get("call_id") and part.get("execution") != "server" else "server"
    return "media" if name in _FILES or any(word in name for word in _MEDIA_WORDS) else "unknown"


def is_signed(part: Part) -> bool:
    """Return whether this is reasoning that is valid only after the very request that it was made after."""
    part = unwrapped(part)
    if kind_of(part) != "reasoning":
        return False
    holders = (part, part.get("extras"), part.get(part["type"]))
    has_signature = any(isinstance(holder, Mapping) and holder.get("signature") for holder in holders)
    return has_signature or part["type"] == "redacted_thinking"


def reasoning_text(part: Part) -> str:
    """Return what a reasoning part says. It is never empty, since that would mean there is no reasoning."""
    part = unwrapped(part)
    text = part.get(part["type"]) or part.get("data") or part.get("summary") or HIDDEN_REASONING
    return text if isinstance(text, str) else str(text)


def readable(part: Part) -> str:
    """Return a part that is neither media nor reasoning as text, so that it can be searched and cut."""
    part = unwrapped(part)
    if is_text_part(part):
        return str(part["text"])
    name, content = str(part.get("type")), part.get("content")
    if name == "search_result" and isinstance(content, list):
        lines = (readable(item) if isinstance(item, Mapping) else str(item) for item in content)
        return "\n".join([f"{part.get('title')} ({part.get('source')})", *lines])
    value = part.get(name, part.get("output", part))
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)


def answers(part: Part) -> str | None:
    """Return the id of the block that this one answers, if it answers any."""
    part = unwrapped(part)
    keys = ("call_id",) if str(part.get("type")).endswith("_output") else _REFERENCES
    return next((str(part[key]) for key in keys if part.get(key)), None)
