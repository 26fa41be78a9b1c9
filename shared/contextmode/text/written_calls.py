"""Tool calls that a model writes as text, for a harness that sends their output back as a user message."""

import json
import re
from typing import Any, NamedTuple

from contextmode.messages import Message
from contextmode.text.outlines import as_json, parse
from contextmode.text.step_words import OUTPUT_OPENING

# A reply that calls a tool ends with the call: in tags, as ReAct's action, or as a block of code or JSON.
_TAGGED = re.compile(r"^[ \t]*<([A-Za-z_][\w:-]*)(?:[= ][^<>\n]{0,200})?>", re.MULTILINE)
_CLOSING_TAG = re.compile(r"</([A-Za-z_][\w:-]*)>\Z")
_ACTION = re.compile(r"^Action: *(.+)(?:\s+Action Input:)?", re.MULTILINE)
_FENCE = re.compile(r"^```(\w*)\n((?:(?!^```).)*)^```\Z", re.MULTILINE | re.DOTALL)
_NAME = re.compile(r'<(?:function=|invoke name=")([\w.-]+)')
_PARAMETER = re.compile(r'<(?:parameter(?:=| name="))?(\w+)"?>([^<]*)')
_CALL_ENDINGS = ("</function>", "</function_calls>", "</tool_call>", "</tool_use>", "</invoke>")
# A call is looked for in this much of the end of a reply.
_CHARS_READ = 50_000
_OPENING_CHARS = 100


class WrittenCall(NamedTuple):
    name: str
    arguments: dict[str, Any]
    words: str
    """What the reply says before the call."""


def is_output(reply: Message, message: Message) -> bool:
    """Whether a user message is the output of a call at the end of the reply before it.

    A person's message must not pass for one. So unless the call is in tags that are used for nothing else, the
    message also has to open as a harness opens it.
    """
    if message.role != "user" or not reply.is_final_reply:
        return False
    is_announced = OUTPUT_OPENING.match(message.text, 0, _OPENING_CHARS)
    is_awaited = reply.text[-_OPENING_CHARS:].rstrip().endswith(_CALL_ENDINGS)
    return bool(is_announced or is_awaited) and written_call(reply.text) is not None


def written_call(reply: str) -> WrittenCall | None:
    """The call that a reply ends with, if it does."""
    reply = reply[-_CHARS_READ:].rstrip()
    if closing := _CLOSING_TAG.search(reply[-_OPENING_CHARS:]):
        opening = next((tag for tag in _TAGGED.finditer(reply) if tag[1] == closing[1]), None)
        if opening:
            body = reply[opening.end() : -len(closing[0])].strip()
            named = _NAME.search(reply, opening.start())
            fields = {key: value.strip() for key, value in _PARAMETER.findall(body) if value.strip()}
            is_fields = body.startswith("<") and fields
            return _call(
                named[1] if named else closing[1], fields if is_fields else body, reply[: opening.start()]
            )
    if action := _ACTION.search(reply):
        words = reply[: action.start()].removeprefix("Thought:")
        return _call(action[1].strip(), reply[action.end() :].strip(), words)
    if reply.endswith("```") and (fence := _FENCE.search(reply)):
        return _call(fence[1] or "run", fence[2].strip(), reply[: fence.start()])
    return _call("call", reply, "") if isinstance(parse(reply), dict) else None


def _call(name: str, body: str | dict[str, Any], words: str) -> WrittenCall:
    if isinstance(body, dict):
        return WrittenCall(name, body, words)
    if not isinstance(parse(body), dict):
        return WrittenCall(name, {"input": body} if body else {}, words)
    data = json.loads(as_json(body))
    inner = [value for value in data.values() if isinstance(value, dict)]
    named = data.get("name") or data.get("tool") or data.get("action")
    if len(inner) == 1 and isinstance(named, str):
        return WrittenCall(named, inner[0], words)
    return WrittenCall(name, data, words)
