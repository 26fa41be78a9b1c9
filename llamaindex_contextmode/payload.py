"""A `ChatMessage` as the JSON that is stored beside its neutral form, and back."""

from typing import Any

from llama_index.core.base.llms.types import ChatMessage, ThinkingBlock

from contextmode.adapters import as_json, check_nesting, with_bytes

FRAMEWORK = "llamaindex"
REASONING_KEYS = ("reasoning_content", "thinking")
"""Where clients that make no `ThinkingBlock` put a model's reasoning, in `additional_kwargs`."""
SIGNATURES_KEY = "thought_signatures"
"""Where Gemini's client keeps a signature for each block, by the block's index."""


def encode(message: ChatMessage) -> dict[str, Any]:
    # ChatMessage turns the older `images` option into blocks, and would do so again on the way back.
    extras = {key: value for key, value in message.additional_kwargs.items() if key != "images"}
    check_nesting(extras)
    blocks = [plain(block) for block in message.blocks]
    return {"role": message.role.value, "blocks": blocks, "additional_kwargs": plain(extras)}


def decode(payload: dict[str, Any]) -> ChatMessage:
    return ChatMessage(**with_bytes(payload))


def plain(value: Any) -> Any:
    """Return JSON data, without the unset fields that some clients refuse to take back."""
    return as_json(value, keep_none=False)


def is_signed(block: object) -> bool:
    """Whether this is thinking that a provider may have bound to everything before it."""
    return isinstance(block, ThinkingBlock) and (
        bool(block.additional_information.get("signature"))
        or block.additional_information.get("type") == "redacted_thinking"
    )
