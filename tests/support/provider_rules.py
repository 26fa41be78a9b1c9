"""What the chat APIs refuse, and how many tokens they charge.

Most rules are the strictest that providers share. Those that only some models have go by the model's name.
"""

import base64
import hashlib
import io
import json
import math
import re
from itertools import pairwise

from PIL import Image
from pypdf import PdfReader

from contextmode.text.tokens import load_tokenizer

MESSAGE_TOKENS = 3
IMAGE_TOKENS = 85
TILE_TOKENS = 170
PAGE_TOKENS = 765
MAX_CACHE_MARKS = 4
MARKS = ("cache_control", "prompt_cache_breakpoint")
BINDS_THINKING = re.compile(r"claude-[a-z]+-5-[1-9]")
HAS_BREAKPOINTS = re.compile(r"gpt-(5\.[6-9]|6)")


class Refused(Exception):
    def __init__(self, rule, message):
        super().__init__(message)
        self.rule = rule


def sign(thinking, request=""):
    """The signature for this thinking. With no `request` it is bound to none, for tests that write a history."""
    binding = hashlib.sha256(request.encode()).digest() if request else b""
    return base64.b64encode(hashlib.sha512(thinking.encode()).digest() + binding).decode()


def requests_before(body):
    """For each turn, and then for the reply: what its thinking is bound to, or "" if the model binds none."""
    turns = merge_turns(body["messages"])
    if not BINDS_THINKING.match(body["model"]):
        return [""] * (len(turns) + 1)
    head = [body.get("tools") or [], blocks_of(body.get("system") or None)]
    digest, digests = hashlib.sha256(), []
    for piece in (head, *turns):
        digest.update(json.dumps(without_marks(piece), sort_keys=True).encode())
        digests.append(digest.hexdigest())
    return digests


def without_marks(data):
    """The data as a provider compares it: without cache marks, and with text the same in either of its forms."""
    if isinstance(data, dict):
        return {
            key: without_marks(blocks_of(value) if key == "content" else value)
            for key, value in data.items()
            if key not in MARKS
        }
    return list(map(without_marks, data)) if isinstance(data, list) else data


def blocks_of(content):
    return [{"type": "text", "text": content}] if isinstance(content, str) else content or []


def texts_of(message):
    """Everything in a message of either API that a model reads as text."""
    for block in _nested_blocks(message.get("content")):
        if block["type"] in ("text", "thinking"):
            yield block[block["type"]]
        elif block["type"] == "tool_use":
            yield from (block["name"], _compact(block["input"]))
        elif block["type"] in ("server_tool_use", "web_search_tool_result", "search_result"):
            yield _compact(block.get("input") or block["content"])
    if message.get("reasoning_content"):
        yield message["reasoning_content"]
    for call in message.get("tool_calls") or ():
        yield from (call["function"]["name"], call["function"]["arguments"])


def is_tool_result(message):
    return message["role"] == "tool" or bool(_of_type("tool_result", message))


def with_system(body):
    """The request's messages, with Anthropic's separate system text as the first."""
    system = [{"role": "system", "content": body["system"]}] if body.get("system") else []
    return system + body["messages"]


def count_tokens(body, count=None, hidden_tokens=None):
    """`hidden_tokens` holds what each signature stands for, beyond the thinking that is shown with it."""
    count, hidden_tokens = count or load_tokenizer("o200k_base").count, hidden_tokens or {}
    messages = with_system(body)
    blocks = [block for message in messages for block in _nested_blocks(message.get("content"))]
    found = {block["tool_name"] for block in blocks if block["type"] == "tool_reference"}
    tools = [
        tool for tool in body.get("tools") or () if not tool.get("defer_loading") or tool["name"] in found
    ]
    tokens = sum(count(_compact(tool)) for tool in tools)
    tokens += sum(MESSAGE_TOKENS + sum(map(count, texts_of(message))) for message in messages)
    for block in blocks:
        tokens += hidden_tokens.get(block.get("signature") or block.get("encrypted_content"), 0)
        if block["type"] in ("image", "image_url", "input_image", "computer_screenshot"):
            tokens += _image_tokens(block)
        elif block["type"] in ("document", "file", "input_file"):
            pages = PdfReader(_attached(block)).pages
            tokens += sum(PAGE_TOKENS + count(page.extract_text()) for page in pages)
    return tokens


def _attached(block):
    encoded = re.search(r'(?:base64,|"data": ")([\w+/=]+)', json.dumps(block))
    return io.BytesIO(base64.b64decode(encoded[1]) if encoded else b"")


def _image_tokens(block):
    try:
        short, long = sorted(Image.open(_attached(block)).size)
    except OSError:
        return IMAGE_TOKENS
    scale = min(1, 2048 / long, 768 / short)
    is_low = '"detail": "low"' in json.dumps(block)
    return IMAGE_TOKENS + (
        0 if is_low else TILE_TOKENS * math.ceil(short * scale / 512) * math.ceil(long * scale / 512)
    )


def check_openai(body):
    model, messages = body.get("model", ""), body["messages"]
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
    check_breakpoints(model, messages)
    roles = set(pairwise(message["role"] for message in messages))
    if model.startswith("mistral") and ("tool", "user") in roles:
        raise Refused("user_after_tool", "Unexpected role 'user' after role 'tool'.")
    if model.startswith(("mistral", "gemma")) and ("user", "user") in roles:
        raise Refused("user_after_user", "Conversation roles must alternate.")
    for message in running_loop(messages):
        if calls := message.get("tool_calls"):
            if model.startswith(("deepseek", "kimi")) and "reasoning_content" not in message:
                raise Refused("reasoning_content", "Missing `reasoning_content` in the assistant message.")
            if model.startswith("gemini") and calls[0].get("extra_content") != thought_signature(
                calls[0]["id"]
            ):
                raise Refused("thought_signature", "Function call is missing a thought_signature.")


def thought_signature(call_id):
    return {"google": {"thought_signature": sign(call_id)}}


def check_breakpoints(model, messages):
    for message in messages:
        if any("prompt_cache_breakpoint" in block for block in _nested_blocks(message.get("content"))):
            if not HAS_BREAKPOINTS.match(model):
                raise Refused("breakpoint", "prompt_cache_breakpoint is not supported on this model.")
            if message["role"] == "assistant":
                raise Refused("breakpoint", "A breakpoint goes on a user, system or tool block.")


def running_loop(messages):
    """The messages since the user last spoke."""
    questions = [place for place, m in enumerate(messages) if m["role"] == "user" and not is_tool_result(m)]
    return messages[max(questions, default=-1) + 1 :]


def check_turns(messages, *, unique_ids=True):
    """The rules that all APIs with results in user turns share."""
    _check_order(messages)
    _check_content(messages)
    _check_tool_use(merge_turns(messages), unique_ids)


def check_anthropic(body, thinking_by_call):
    """`thinking_by_call` holds the thinking blocks that were sent with each tool call, by the call's id."""
    if any(message["role"] not in ("user", "assistant") for message in body["messages"]):
        raise Refused("system", "Messages take the roles user and assistant. Use the top-level `system`.")
    _check_cache_marks(body)
    _check_content(with_system(body))
    check_turns(body["messages"])
    turns = merge_turns(body["messages"])
    _check_server_tools(turns)
    _check_thinking(body, turns, thinking_by_call)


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


def _check_tool_use(turns, unique_ids):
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
            if unique_ids and call_id in seen:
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
    marked = [item for item in (*(body.get("tools") or ()), *blocks, body) if item.get("cache_control")]
    if len(marked) > MAX_CACHE_MARKS:
        raise Refused(
            "cache_marks",
            f"A maximum of {MAX_CACHE_MARKS} blocks with cache_control may be provided. Found {len(marked)}.",
        )
    if any(item.get("type") in ("thinking", "redacted_thinking") or _is_empty_text(item) for item in marked):
        raise Refused("cache_mark_place", "cache_control cannot be set for thinking or empty text blocks.")
    if ("5m", "1h") in pairwise(item["cache_control"].get("ttl", "5m") for item in marked):
        raise Refused("cache_lifetime", "A ttl='1h' cache_control block must not come after a ttl='5m' one.")


def _check_server_tools(turns):
    blocks = [block for turn in turns for block in turn["content"]]
    used = [block["id"] for block in blocks if block["type"] == "server_tool_use"]
    if used != [block["tool_use_id"] for block in blocks if block["type"] == "web_search_tool_result"]:
        raise Refused(
            "server_tool", "Each `server_tool_use` needs its result block, and each result its use."
        )


def _check_thinking(body, turns, thinking_by_call):
    before = requests_before(body)
    for place, turn in enumerate(turns):
        for block in _of_type("thinking", turn):
            if not block.get("signature", "").startswith(sign(block["thinking"])[:80]):
                raise Refused("signature", "Invalid `signature` in `thinking` block.")
            bound = sign(block["thinking"], before[place])
            if block["signature"] not in (sign(block["thinking"]), bound):
                raise Refused(
                    "thinking_prefix", f"messages.{place}: The block is bound to a different conversation."
                )
    loop = [] if BINDS_THINKING.match(body["model"]) else running_loop(turns)
    for turn in loop:
        for call in _of_type("tool_use", turn):
            sent = [block["signature"] for block in thinking_by_call.get(call["id"], [])]
            if [block.get("signature") for block in turn["content"][: len(sent)]] != sent:
                raise Refused("thinking", "`thinking` blocks in the running tool loop cannot be modified.")
    if loop and body.get("thinking", {}).get("type") == "enabled" and not _of_type("thinking", loop[0]):
        raise Refused("thinking", "When `thinking` is enabled, a final assistant turn must start with it.")


def merge_turns(messages):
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
