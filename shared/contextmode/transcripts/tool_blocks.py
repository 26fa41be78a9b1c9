"""Tool use as Anthropic's messages and OpenAI's Responses items hold it, rewritten as OpenAI-style messages.

Both differ from the chat form in where a message ends: Anthropic puts several results in one user message, and
the Responses API makes each call an item of its own.
"""

from collections.abc import Iterable, Iterator, Mapping
from itertools import groupby
from typing import Any

from contextmode.messages import is_text_part, to_json
from contextmode.transcripts.json_files import Located

_ITEM_BOOKKEEPING = ("type", "id", "call_id", "name", "status", "at", "timestamp", "created_at")
_ITEM_RESULTS = ("output", "outputs", "results", "error")
_PART_TYPES = ("text", "input_text", "output_text", "image", "input_image", "document", "input_file")


def has_tool_blocks(record: object) -> bool:
    """Whether a record is a Responses call or result, or a message with Anthropic's tool blocks."""
    return isinstance(record, Mapping) and (
        _is_tool_item(record) or any(_type(block) in ("tool_use", "tool_result") for block in _blocks(record))
    )


def as_chat_messages(records: Iterable[Located]) -> list[Located]:
    """The records, with tool blocks and items turned into `tool_calls` and tool messages. Others pass as they are."""
    messages: list[Located] = []
    for record, where in records:
        if _type(record) == "reasoning":
            continue  # The chat form has no place for it.
        if not has_tool_blocks(record):
            messages.append(Located(record, where))
        elif not _is_tool_item(record):
            messages += (Located(message, where) for message in _split_at_results(record))
        else:
            for message in _from_item(record):
                last = messages[-1].value if messages and isinstance(messages[-1].value, Mapping) else {}
                if "tool_calls" in message and str(last.get("role")).strip().lower() == "assistant":
                    calls = [*_list(last.get("tool_calls")), *message["tool_calls"]]
                    messages[-1] = Located({**last, "tool_calls": calls}, where)
                else:
                    messages.append(Located(message, where))
    return messages


def _split_at_results(message: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    """One message for each result, and one for each run of other blocks. Only the first keeps the id."""
    fields = {key: value for key, value in message.items() if key != "content"}
    for are_results, run in groupby(_blocks(message), lambda block: _type(block) == "tool_result"):
        blocks = list(run)
        for part in map(_from_result, blocks) if are_results else [_from_blocks(blocks, message)]:
            yield fields | part
            fields.pop("id", None)


def _from_result(block: Mapping[str, Any]) -> dict[str, Any]:
    content = _result_content(block.get("content"))
    if block.get("is_error") and isinstance(content, str) and not content.lower().startswith("error"):
        content = f"Error: {content}"  # The chat form has no other way to say that a call failed.
    call_id = block.get("tool_use_id") or block.get("name")
    return {"role": "tool", "name": None, "tool_call_id": call_id, "content": content}


def _from_blocks(blocks: list[Any], message: Mapping[str, Any]) -> dict[str, Any]:
    calls = [
        {"id": block.get("id"), "function": {"name": block.get("name"), "arguments": block.get("input")}}
        for block in blocks
        if _type(block) == "tool_use"
    ]
    content = [block for block in blocks if _type(block) != "tool_use"]
    return {"content": content, **({"tool_calls": message.get("tool_calls") or calls} if calls else {})}


def _is_tool_item(record: Mapping[str, Any]) -> bool:
    has_id = record.get("call_id") or record.get("id")
    return bool(has_id) and not record.get("role") and _type(record).endswith(("_call", "_call_output"))


def _from_item(item: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    """A call, a result, or both for a tool that the provider ran, whose item has no `call_id`."""
    call_id = item.get("call_id") or item["id"]
    times = {key: item[key] for key in ("at", "timestamp", "created_at") if key in item}
    if is_call := _type(item).endswith("_call"):
        name = item.get("name") or _type(item).removesuffix("_call")
        # An image tool's `result` is the picture itself.
        left_out = (*_ITEM_BOOKKEEPING, *_ITEM_RESULTS, "result")
        fields = {key: value for key, value in item.items() if key not in left_out and value is not None}
        call = {"id": call_id, "function": {"name": name, "arguments": fields.get("arguments", fields)}}
        yield {"role": "assistant", "content": None, "tool_calls": [call], **times}
    if not is_call or not item.get("call_id"):
        result = next((item[key] for key in _ITEM_RESULTS if item.get(key) is not None), item.get("status"))
        yield {"role": "tool", "tool_call_id": call_id, "content": _result_content(result), **times}


def _result_content(result: Any) -> Any:
    """Text where a result is only text, parts where it has media, and JSON for any other data."""
    if isinstance(result, Mapping) and isinstance(result.get("image_url"), str):
        return [{"type": "image_url", "image_url": {"url": result["image_url"]}}]
    if isinstance(result, list) and all(_type(part) in _PART_TYPES for part in result):
        return "\n".join(part["text"] for part in result) if all(map(is_text_part, result)) else result
    return result or "" if isinstance(result, str | None) else to_json(result)


def _blocks(message: Mapping[str, Any]) -> list[Any]:
    """A message's blocks as dicts. Applications often append a client's own objects to their history."""
    blocks = _list(message.get("content"))
    return [
        block.model_dump(exclude_none=True) if hasattr(block, "model_dump") else block for block in blocks
    ]


def _list(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else []


def _type(block: object) -> str:
    return str(block.get("type")) if isinstance(block, Mapping) else ""
