"""What is stored of a LangChain message beyond the core's own fields, as JSON."""

from collections.abc import Mapping
from typing import Any

from langchain_core.messages import BaseMessage

from contextmode.adapters import as_json, with_bytes

FRAMEWORK = "langchain"

_FIELDS = ("additional_kwargs", "response_metadata", "usage_metadata", "tool_calls", "invalid_tool_calls")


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
    return payload


def stored_fields(payload: Mapping[str, Any]) -> dict[str, Any]:
    """Return a payload as constructor arguments."""
    fields: dict[str, Any] = with_bytes(payload)
    fields.pop("outlines", None)  # Format 1 kept these of signed thinking.
    return fields
