"""What OpenAI and Anthropic refuse, and how many tokens they charge.

The rules are the strictest that providers share, so a request that passes here is portable.
"""

import base64
import hashlib
import json

from contextmode.text.tokens import load_tokenizer

MESSAGE_TOKENS = 3
IMAGE_TOKENS = 85
MAX_CACHE_MARKS = 4


class Refused(Exception):
    def __init__(self, rule, message):
        super().__init__(message)
        self.rule = rule


def sign(thinking):
    """The signature that the provider accepts for this thinking, for tests that write their own history."""
    return base64.b64encode(hashlib.sha512(thinking.encode()).digest()).decode()


def blocks_of(content):
    return [{"type": "text", "text": content}] if isinstance(content, str) else content or []


def texts_of(message):
    """Everything in a message of either API that a model reads as text."""
    for block in _nested_blocks(message.get("content")):
        if block["type"] in ("text", "thinking"):
            yield block[block["type"]]
        elif block["type"] == "tool_use":
            yield from (block["name"], _compact(block["input"]))
    for call in message.get("tool_calls") or ():
        yield from (call["function"]["name"], call["function"]["arguments"])


def is_tool_result(message):
    return message["role"] == "tool" or bool(_of_type("tool_result", message))


def with_system(body):
    """The request's messages, with Anthropic's separate system text as the first."""
    system = [{"role": "system", "content": body["system"]}] if body.get("system") else []
    return system + body["messages"]


def count_tokens(body):
    count = load_tokenizer("o200k_base").count
    tokens = sum(count(_compact(tool)) for tool in body.get("tools") or ())
    for message in with_system(body):
        images = sum(
            block["type"] in ("image", "image_url") for block in _nested_blocks(message.get("content"))
        )
        tokens += MESSAGE_TOKENS + images * IMAGE_TOKENS + sum(map(count, texts_of(message)))
    return tokens


def check_openai(body):
    messages = body["messages"]
    _check_order(messages)
    _check_content(messages)
    waiting = []
    for message in messages:
        if message["role"] == "tool":
            _answer(waiting, message.get("tool_call_id"))
        else:
            _check_answered(waiting)
            waiting = [call["id"] for call in message.get("tool_calls") or ()]
    _check_answered(waiting)


def check_anthropic(body, thinking_by_call):
    """`thinking_by_call` holds the thinking blocks that were sent with each tool call, by the call's id."""
    if any(message["role"] not in ("user", "assistant") for message in body["messages"]):
        raise Refused("system", "Messages take the roles user and assistant. Use the top-level `system`.")
    _check_order(body["messages"])
    _check_cache_marks(body)
    _check_content(with_system(body))
    turns = _merge_turns(body["messages"])
    _check_tool_use(turns)
    _check_thinking(turns, thinking_by_call)


def _check_order(messages):
    roles = ["system" if message["role"] == "developer" else message["role"] for message in messages]
    if roles[:1] == ["system"]:
        del roles[0]
    if "system" in roles:
        raise Refused("system", "There may be one system message, and it must come first.")
    if roles[:1] != ["user"]:
        raise Refused("user_first", "The conversation must start with a user message.")


def _check_content(messages):
    for index, message in enumerate(messages):
        content = message.get("content")
        # A tool may return nothing, and a call needs no words.
        if not content and (message["role"] == "tool" or message.get("tool_calls")):
            continue
        if not content or any(map(_is_empty_text, _nested_blocks(content))):
            raise Refused("empty", f"messages.{index}: content and text blocks must be non-empty.")


def _check_tool_use(turns):
    waiting = []
    seen = set()
    for turn in turns:
        for block in turn["content"]:
            if block["type"] == "tool_result":
                _answer(waiting, block["tool_use_id"])
            else:
                _check_answered(waiting)
        _check_answered(waiting)
        waiting = [block["id"] for block in _of_type("tool_use", turn)]
        for call_id in waiting:
            if call_id in seen:
                raise Refused("repeated_call_id", f"`tool_use` ids must be unique: {call_id}.")
            seen.add(call_id)
    _check_answered(waiting)


def _answer(waiting, call_id):
    if call_id not in waiting:
        raise Refused("orphan_result", f"The tool result {call_id} answers no call in the preceding message.")
    waiting.remove(call_id)


def _check_answered(waiting):
    if waiting:
        raise Refused("unanswered_call", f"Tool calls must be followed directly by their results: {waiting}.")


def _check_cache_marks(body):
    blocks = [block for message in with_system(body) for block in _nested_blocks(message["content"])]
    marked = [item for item in (body, *(body.get("tools") or ()), *blocks) if item.get("cache_control")]
    if len(marked) > MAX_CACHE_MARKS:
        raise Refused(
            "cache_marks",
            f"A maximum of {MAX_CACHE_MARKS} blocks with cache_control may be provided. Found {len(marked)}.",
        )
    if any(item.get("type") in ("thinking", "redacted_thinking") or _is_empty_text(item) for item in marked):
        raise Refused("cache_mark_place", "cache_control cannot be set for thinking or empty text blocks.")


def _check_thinking(turns, thinking_by_call):
    in_running_loop = True
    for turn in reversed(turns):
        if turn["role"] == "user" and not is_tool_result(turn):
            in_running_loop = False
        if any(block.get("signature") != sign(block["thinking"]) for block in _of_type("thinking", turn)):
            raise Refused("signature", "Invalid `signature` in `thinking` block.")
        for call in _of_type("tool_use", turn) if in_running_loop else ():
            sent = thinking_by_call.get(call["id"], [])
            if [block.get("signature") for block in turn["content"][: len(sent)]] != [
                block["signature"] for block in sent
            ]:
                raise Refused("thinking", "`thinking` blocks in the running tool loop cannot be modified.")


def _merge_turns(messages):
    """Anthropic reads consecutive messages of one role as one turn."""
    turns = []
    for message in messages:
        if not turns or turns[-1]["role"] != message["role"]:
            turns.append({"role": message["role"], "content": []})
        turns[-1]["content"] += blocks_of(message["content"])
    return turns


def _nested_blocks(content):
    for block in blocks_of(content):
        yield block
        if block["type"] == "tool_result" and block.get("content"):
            yield from _nested_blocks(block["content"])


def _of_type(kind, message):
    return [block for block in blocks_of(message.get("content")) if block["type"] == kind]


def _is_empty_text(block):
    return block.get("type") == "text" and not block["text"].strip()


def _compact(value):
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))
