"""OpenAI's Responses API and Gemini's: their requests as plain messages, what they refuse, and their replies.

A request of either is read as a list of messages in Anthropic's blocks, which is how the other rules, the
counts and the tests read it.
"""

import base64
import json

from tests.support import provider_rules as rules
from tests.support.provider_rules import Refused

_OUTPUT_OF = {
    "function_call": "function_call_output",
    "custom_tool_call": "custom_tool_call_output",
    "computer_call": "computer_call_output",
}


def items_of(body):
    given = body["input"]
    items = [{"role": "user", "content": given}] if isinstance(given, str) else given
    return [{"type": "message", **item} for item in items]


def responses_messages(body):
    messages = [{"role": "system", "content": body["instructions"]}] if body.get("instructions") else []
    for item in items_of(body):
        kind = item["type"]
        if kind == "message":
            role, blocks = item["role"], _blocks(item["content"])
        elif kind in _OUTPUT_OF:
            arguments = item.get("arguments") or item.get("input") or item.get("action")
            call = {"type": "tool_use", "id": item["call_id"], "name": item.get("name", "computer")}
            role, blocks = "assistant", [{**call, "input": _parsed(arguments)}]
        elif kind in _OUTPUT_OF.values():
            result = {
                "type": "tool_result",
                "tool_use_id": item["call_id"],
                "content": _blocks(item["output"]),
            }
            role, blocks = "user", [result]
        elif kind == "additional_tools":
            continue
        else:
            role, blocks = "assistant", [item]
        if role == "assistant" and messages and messages[-1]["role"] == "assistant":
            messages[-1]["content"] += blocks
        else:
            messages.append({"role": role, "content": blocks})
    return messages


def check_responses(body, reasoning_by_item):
    """`reasoning_by_item` holds the id of the reasoning item that came with each other item, by that one's id."""
    items = items_of(body)
    ids = [item.get("id") for item in items]
    calls = {item["call_id"]: item["type"] for item in items if item["type"] in _OUTPUT_OF}
    for item, following in zip(items, [*ids[1:], None], strict=True):
        if reasoning_by_item.get(item.get("id"), item.get("id")) not in ids:
            raise Refused("reasoning_item", f"Item {item['id']} was provided without its 'reasoning' item.")
        if item["type"] == "reasoning" and reasoning_by_item.get(following) != item["id"]:
            raise Refused("reasoning_item", f"Item {item['id']} was provided without its following item.")
        if (
            item["type"] in _OUTPUT_OF.values()
            and _OUTPUT_OF.get(calls.get(item["call_id"]), item["type"]) != item["type"]
        ):
            raise Refused("output_type", f"The output for {item['call_id']} is not of its call's type.")
        if item["type"] == "computer_call_output" and not item["output"].get("image_url", "").startswith(
            ("data:image", "http")
        ):
            raise Refused("output_type", "A computer call's output must be a screenshot.")
    messages = responses_messages(body)
    rules.check_turns([m for m in messages if m["role"] not in ("system", "developer")])
    rules.check_breakpoints(body["model"], messages)


def responses_reply(reply_id, model, blocks, usage):
    output = [_item(f"{reply_id}_{number}", block) for number, block in enumerate(blocks)]
    return {
        "id": f"resp_{reply_id}",
        "object": "response",
        "created_at": 0,
        "model": model,
        "status": "completed",
        "output": [item for item in output if item],
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
        "usage": {
            "input_tokens": usage.input,
            "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
            "output_tokens": usage.output,
            "output_tokens_details": {"reasoning_tokens": usage.reasoning},
            "total_tokens": usage.input + usage.output,
        },
    }


def responses_events(response):
    events = [{"type": "response.created", "response": {**response, "output": [], "usage": None}}]
    for index, item in enumerate(response["output"]):
        at = {"output_index": index, "item_id": item["id"]}
        emptied = {"message": {"content": []}, "function_call": {"arguments": ""}}.get(item["type"], {})
        events.append({"type": "response.output_item.added", **at, "item": item | emptied})
        if item["type"] == "message":
            text, at = item["content"][0]["text"], {**at, "content_index": 0, "logprobs": []}
            events.append({"type": "response.output_text.delta", **at, "delta": text})
            events.append({"type": "response.output_text.done", **at, "text": text})
        elif item["type"] == "function_call":
            events.append(
                {"type": "response.function_call_arguments.delta", **at, "delta": item["arguments"]}
            )
            events.append({**item, "type": "response.function_call_arguments.done", **at})
        events.append({"type": "response.output_item.done", **at, "item": item})
    events.append({"type": "response.completed", "response": response})
    return "".join(
        f"event: {event['type']}\ndata: {json.dumps({**event, 'sequence_number': number})}\n\n"
        for number, event in enumerate(events)
    )


def gemini_messages(body):
    system = [{**body["systemInstruction"], "role": "system"}] if body.get("systemInstruction") else []
    return [
        {
            "role": {"model": "assistant"}.get(turn["role"], turn["role"]),
            "content": list(map(_gemini_block, turn["parts"])),
        }
        for turn in (*system, *body["contents"])
    ]


def check_gemini(body, signatures):
    """`signatures` are those that were sent with calls."""
    turns = [message for message in gemini_messages(body) if message["role"] != "system"]
    rules.check_turns(turns, unique_ids=False)
    for turn in rules.running_loop(turns):
        calls = [block for block in turn["content"] if block["type"] == "tool_use"]
        if calls and _standard_base64(calls[0]["signature"]) not in signatures:
            raise Refused("thought_signature", "Function call is missing a thought_signature.")


def gemini_reply(reply_id, model, blocks, usage):
    parts = []
    for block in blocks:
        if block["type"] == "tool_use":
            is_first = not any("functionCall" in part for part in parts)
            signature = {"thoughtSignature": rules.sign(block["id"])} if is_first else {}
            parts.append({"functionCall": {"name": block["name"], "args": block["input"]}, **signature})
        elif block["type"] in ("text", "thinking"):
            parts.append(
                {"text": block[block["type"]], **({"thought": True} if block["type"] == "thinking" else {})}
            )
    return {
        "responseId": str(reply_id),
        "modelVersion": model,
        "candidates": [{"content": {"role": "model", "parts": parts}, "finishReason": "STOP"}],
        "usageMetadata": {
            "promptTokenCount": usage.input,
            "candidatesTokenCount": usage.output - usage.reasoning,
            "thoughtsTokenCount": usage.reasoning,
            "totalTokenCount": usage.input + usage.output,
        },
    }


def _item(number, block):
    kind = block["type"]
    if kind == "thinking":
        return {
            "type": "reasoning",
            "id": f"rs_{number}",
            "summary": [],
            "encrypted_content": block["signature"],
        }
    done = {"status": "completed"}
    if kind == "text":
        content = [{"type": "output_text", "text": block["text"], "annotations": []}]
        return {"type": "message", "id": f"msg_{number}", "role": "assistant", "content": content, **done}
    if kind == "server_tool_use":
        return {
            "type": "web_search_call",
            "id": f"ws_{number}",
            "action": {"type": "search", **block["input"]},
            **done,
        }
    if kind != "tool_use":
        return None
    call = {"id": f"fc_{number}", "call_id": block["id"]}
    if block["name"] == "computer":
        return {
            "type": "computer_call",
            **call,
            "action": block["input"],
            "pending_safety_checks": [],
            **done,
        }
    if isinstance(block["input"], str):
        return {"type": "custom_tool_call", **call, "name": block["name"], "input": block["input"]}
    return {
        "type": "function_call",
        **call,
        "name": block["name"],
        "arguments": json.dumps(block["input"]),
        **done,
    }


def _blocks(content):
    blocks = rules.blocks_of([content] if isinstance(content, dict) else content)
    # This API takes back the white space that its model wrote.
    blocks = [block for block in blocks if block["type"] != "output_text" or not block["text"].isspace()]
    return [{**block, "type": "text"} if block["type"].endswith("_text") else block for block in blocks]


def _parsed(arguments):
    try:
        return json.loads(arguments)
    except TypeError, ValueError:
        return arguments


def _gemini_block(part):
    if call := part.get("functionCall"):
        signature = part.get("thoughtSignature", "")
        return {
            "type": "tool_use",
            "id": call["name"],
            "name": call["name"],
            "input": call.get("args", {}),
            "signature": signature,
        }
    if result := part.get("functionResponse"):
        texts = [
            value if isinstance(value, str) else json.dumps(value) for value in result["response"].values()
        ]
        return {"type": "tool_result", "tool_use_id": result["name"], "content": "\n".join(texts)}
    if "text" in part:
        return (
            {"type": "thinking", "thinking": part["text"]}
            if part.get("thought")
            else {"type": "text", "text": part["text"]}
        )
    return {"type": "image"}


def _standard_base64(text):
    return base64.b64encode(base64.b64decode(text.translate(str.maketrans("-_", "+/")))).decode()
