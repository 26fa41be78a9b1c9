"""Replies and errors as OpenAI and Anthropic put them on the wire. A reply is a list of Anthropic blocks."""

import json
import re

from tests.support.provider_rules import thought_signature


def openai_error(rule, message):
    code = "context_length_exceeded" if rule == "overflow" else None
    return {"error": {"message": message, "type": "invalid_request_error", "param": "messages", "code": code}}


def anthropic_error(message):
    return {"type": "error", "error": {"type": "invalid_request_error", "message": message}}


def openai_completion(reply_id, model, blocks, usage):
    message = {"role": "assistant", "content": _joined("text", blocks) or None}
    if thinking := _joined("thinking", blocks):
        message["reasoning_content"] = thinking
    calls = [
        {
            "id": block["id"],
            "type": "function",
            "function": {"name": block["name"], "arguments": json.dumps(block["input"], ensure_ascii=False)},
        }
        for block in blocks
        if block["type"] == "tool_use"
    ]
    if calls and model.startswith("gemini"):
        calls[0]["extra_content"] = thought_signature(calls[0]["id"])
    if calls:
        message["tool_calls"] = calls
    return {
        "id": f"chatcmpl-{reply_id}",
        "object": "chat.completion",
        "created": 0,
        "model": model,
        "choices": [{"index": 0, "message": message, "finish_reason": "tool_calls" if calls else "stop"}],
        "usage": {
            "prompt_tokens": usage.input,
            "completion_tokens": usage.output,
            "total_tokens": usage.input + usage.output,
        },
    }


def openai_events(completion, *, include_usage):
    (choice,) = completion["choices"]
    message = choice["message"]
    deltas = [{"role": "assistant", "content": ""}]
    for key in ("reasoning_content", "content"):
        deltas += [{key: piece} for piece in _pieces(message.get(key) or "")]
    for index, call in enumerate(message.get("tool_calls", ())):
        deltas.append(
            {"tool_calls": [{**call, "index": index, "function": {**call["function"], "arguments": ""}}]}
        )
        for piece in _pieces(call["function"]["arguments"]):
            deltas.append({"tool_calls": [{"index": index, "function": {"arguments": piece}}]})

    head = {**completion, "object": "chat.completion.chunk", "usage": None}
    chunks = [{**head, "choices": [{"index": 0, "delta": delta, "finish_reason": None}]} for delta in deltas]
    chunks.append({**head, "choices": [{"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]}]})
    if include_usage:
        chunks.append({**head, "choices": [], "usage": completion["usage"]})
    return "".join(f"data: {data}\n\n" for data in (*map(json.dumps, chunks), "[DONE]"))


def anthropic_message(reply_id, model, blocks, usage, *, is_cached):
    cached = usage.input // 2 if is_cached else 0  # These are not among its `input_tokens`.
    return {
        "id": f"msg_{reply_id}",
        "type": "message",
        "role": "assistant",
        "model": model,
        "content": blocks,
        "stop_reason": "tool_use" if any(block["type"] == "tool_use" for block in blocks) else "end_turn",
        "stop_sequence": None,
        "usage": {
            "input_tokens": usage.input - cached,
            "cache_read_input_tokens": cached,
            "output_tokens": usage.output,
        },
    }


def anthropic_events(message):
    events = [{"type": "message_start", "message": {**message, "content": [], "stop_reason": None}}]
    for index, block in enumerate(message["content"]):
        emptied, deltas = _anthropic_deltas(block)
        events.append({"type": "content_block_start", "index": index, "content_block": block | emptied})
        events += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
        events.append({"type": "content_block_stop", "index": index})
    stop = {"stop_reason": message["stop_reason"], "stop_sequence": None}
    events += [{"type": "message_delta", "delta": stop, "usage": message["usage"]}, {"type": "message_stop"}]
    return "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events)


def _anthropic_deltas(block):
    """The fields that a block starts without, and the deltas that fill them."""
    if block["type"] == "text":
        return {"text": ""}, [{"type": "text_delta", "text": piece} for piece in _pieces(block["text"])]
    if block["type"] == "thinking":
        deltas = [{"type": "thinking_delta", "thinking": piece} for piece in _pieces(block["thinking"])]
        signature = {"type": "signature_delta", "signature": block["signature"]}
        return {"thinking": "", "signature": ""}, [*deltas, signature]
    if "input" not in block:
        return {}, []
    pieces = _pieces(json.dumps(block["input"]))
    return {"input": {}}, [{"type": "input_json_delta", "partial_json": piece} for piece in pieces]


def _pieces(text):
    # Short enough to split most replies, and few enough that long replies do not slow the clients down.
    return re.findall(f"(?s).{{1,{max(8, len(text) // 8)}}}", text)


def _joined(kind, blocks):
    return "".join(block[kind] for block in blocks if block["type"] == kind)
