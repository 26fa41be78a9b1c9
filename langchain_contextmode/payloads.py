"""What is stored of a LangChain message beyond the core's own fields, as JSON."""

from collections.abc import Mapping
from typing import Any

from langchain_core.messages import BaseMessage

from contextmode.adapters import as_json, with_bytes

FRAMEWORK = "langchain"

_FIELDS = ("additional_kwargs", "response_metadata", "usage_metadata", "tool_calls", "invalid_tool_calls")
_REASONING_BLOCKS = ("thinking", "redacted_thinking", "reasoning", "reasoning_content")


def to_payload(message: BaseMessage) -> dict[str, Any]:
    """Plain text, the name and the id are left out: the core has them, and ids differ from run to run."""
    fields = vars(message)
    payload = {name: as_json(fields[name]) for name in _FIELDS if fields.get(name)}
    if fields.get("artifact") is not None:
        payload["artifact"] = as_json(fields["artifact"])
    if fields.get("status") == "error":
        payload["status"] = "error"
    if message.type == "function":
        payload["type"] = "function"
    if not isinstance(message.content, str):
        payload["content"] = as_json(message.content)
        if outlines := [_outline(block) for block in message.content if is_signed(block)]:
            payload["outlines"] = outlines
    return payload


def stored_fields(payload: Mapping[str, Any]) -> dict[str, Any]:
    """A payload as constructor arguments, less any signed reasoning that masking has changed."""
    fields: dict[str, Any] = with_bytes(payload)
    if outlines := fields.pop("outlines", None):
        remaining = iter(outlines)
        fields["content"] = [
            block for block in fields["content"] if not is_signed(block) or _outline(block) == next(remaining)
        ]
    return fields


def is_reasoning(block: object) -> bool:
    return isinstance(block, dict) and block.get("type") in _REASONING_BLOCKS


def is_signed(block: Any) -> bool:
    """Whether a block is reasoning that its provider accepts only unchanged, and in its original context."""
    return is_reasoning(block) and (
        block["type"] == "redacted_thinking"
        or any(
            "signature" in (part or ())
            for part in (block, block.get("extras"), block.get(block["type"]))
            if isinstance(part, dict)
        )
    )


def reasoning_text(block: Mapping[str, Any]) -> str:
    """Never empty, since the core takes a message with no reasoning text to have no reasoning."""
    text = block.get(block["type"]) or block.get("data") or block.get("summary") or "[hidden reasoning]"
    return text if isinstance(text, str) else str(text)


def _outline(block: Any) -> list[int]:
    """Changes when masking puts a [PLACEHOLDER] in and, unlike a hash, cannot confirm a guess at the text."""
    text = reasoning_text(block)
    return [len(text), text.count("[")]
