"""A `ChatMessage` as the JSON that is stored beside its neutral form, and back."""

import zlib
from typing import Any

from llama_index.core.base.llms.types import ChatMessage, ThinkingBlock

from contextmode.adapters import as_json, check_nesting, to_json, with_bytes

FRAMEWORK = "llamaindex"
REASONING_KEYS = ("reasoning_content", "thinking")
"""Where clients that make no `ThinkingBlock` put a model's reasoning, in `additional_kwargs`."""

_LETTERS = str.maketrans("0123456789", "ghijklmnop")


def encode(message: ChatMessage) -> dict[str, Any]:
    # ChatMessage turns the older `images` option into blocks, and would do so again on the way back.
    extras = {key: value for key, value in message.additional_kwargs.items() if key != "images"}
    check_nesting(extras)
    blocks = [plain(block) for block in message.blocks]
    for block in blocks:
        if block["block_type"] == "thinking":
            block["seal"] = _seal(block)
    return {"role": message.role.value, "blocks": blocks, "additional_kwargs": plain(extras)}


def decode(payload: dict[str, Any]) -> ChatMessage:
    """Thinking that was masked in storage is left out, since its signature no longer matches."""
    blocks = [b for b in payload["blocks"] if b["block_type"] != "thinking" or b["seal"] == _seal(b)]
    return ChatMessage(**with_bytes({**payload, "blocks": blocks}))


def plain(value: Any) -> Any:
    """Return JSON data, without the unset fields that some clients and older versions refuse to take back."""
    return as_json(value, keep_none=False)


def is_signed(block: object) -> bool:
    """Whether this is thinking that a provider may have bound to everything before it."""
    return isinstance(block, ThinkingBlock) and (
        bool(block.additional_information.get("signature"))
        or block.additional_information.get("type") == "redacted_thinking"
    )


def _seal(thinking: dict[str, Any]) -> str:
    """A checksum in letters alone, which no detector takes for a number to mask."""
    words = to_json([thinking.get("content"), thinking.get("additional_information")])
    return f"{zlib.crc32(words.encode()) >> 8:x}".translate(_LETTERS)
