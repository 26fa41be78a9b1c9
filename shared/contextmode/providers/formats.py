"""A prompt in the form that a provider's own client takes."""

from collections.abc import Sequence
from typing import Any

from contextmode.messages import Message
from contextmode.parts import Part, is_text_part
from contextmode.providers.caching import marks_at, marks_in, with_mark
from contextmode.providers.models import CacheRule
from contextmode.providers.order import with_unique_call_ids


def with_marks(
    messages: list[dict[str, Any]], points: Sequence[int], rule: CacheRule, tools: Sequence[Any]
) -> list[dict[str, Any]]:
    """Put cache marks into these dicts, beside any that they and `tools` have, and return them."""
    theirs = marks_in((message["content"] for message in messages), rule)
    theirs += [(-1, mark) for _, mark in marks_in([list(tools)], rule)]
    for point, mark in marks_at(points, rule, theirs).items():
        messages[point]["content"] = with_mark(messages[point]["content"], rule, mark)
    return messages


def to_anthropic(messages: Sequence[Message], points: Sequence[int], tools: Sequence[Any]) -> dict[str, Any]:
    """Return the `system` and `messages` of a request to Anthropic, with cache marks at `points`."""
    turns = with_marks(list(map(_anthropic_turn, with_unique_call_ids(messages))), points, "anthropic", tools)
    request = {"system": turns.pop(0)["content"]} if turns and turns[0]["role"] == "system" else {}
    merged: list[dict[str, Any]] = []
    for turn in turns:
        if merged and merged[-1]["role"] == turn["role"] == "user":
            merged[-1]["content"] += turn["content"]  # The results of parallel calls are one turn.
        else:
            merged.append(turn)
    return {**request, "messages": merged}


def _anthropic_turn(message: Message) -> dict[str, Any]:
    if message.parts:
        parts = message.to_openai()["content"]
        blocks = [_anthropic_block(part) for part in parts if not is_text_part(part) or part["text"].strip()]
    else:
        text = message.preface + message.text
        blocks = [{"type": "text", "text": text}] if text.strip() else []
    if message.role == "tool":
        result = {"type": "tool_result", "tool_use_id": message.tool_call_id, "content": blocks}
        return {"role": "user", "content": [result]}
    blocks += [
        {"type": "tool_use", "id": call.id, "name": call.name, "input": call.parsed() or {}}
        for call in message.tool_calls
    ]
    return {"role": message.role, "content": blocks}


def _anthropic_block(part: Part) -> Part:
    """Anthropic's form of an OpenAI-style part. Any other is taken to be in Anthropic's form already."""
    if is_text_part(part):
        return {**part, "type": "text"}
    kind = {"image_url": "image", "file": "document"}.get(str(part.get("type")))
    body = part.get(str(part.get("type")))
    url = body.get("url") or body.get("file_data") if isinstance(body, dict) else body
    if kind is None or not isinstance(url, str):
        return part
    media_type, is_inline, data = url.removeprefix("data:").partition(";base64,")
    source = (
        {"type": "base64", "media_type": media_type, "data": data}
        if is_inline
        else {"type": "url", "url": url}
    )
    return {"type": kind, "source": source}
