"""A conversation of ChatGPT's data export: a tree of messages, of which the user sees one branch."""

import re
from typing import Any

from pydantic import Field

from contextmode.transcripts.exports import Exported, live_branch
from contextmode.transcripts.json_files import Located

_UNSPOKEN = ("thoughts", "reasoning_recap", "user_editable_context", "model_editable_context")
# The app draws a link in place of these private characters and the source's handle between them.
_CITATION = re.compile("\ue200(?:file)?cite\ue202[^\ue200\ue201]*\ue201")
_NOT_IN_A_TOOL_NAME = re.compile(r"[^A-Za-z0-9_-]")


class _Author(Exported):
    role: str
    name: str = "tool"


class _Part(Exported):
    content_type: str = ""
    text: str = ""


class _Content(_Part):
    parts: list[str | _Part | None] = Field(default_factory=list)
    result: str = ""

    def written(self) -> str:
        """The text, with a word for each picture, which the export keeps in a file of its own."""
        texts = [self.text, self.result]
        for part in filter(None, self.parts):
            is_image = isinstance(part, _Part) and part.content_type == "image_asset_pointer"
            texts.append(part if isinstance(part, str) else "[image]" if is_image else part.text)
        return _CITATION.sub("", "\n".join(filter(None, texts)))


class _Metadata(Exported):
    is_visually_hidden_from_conversation: bool = False


class _Message(Exported):
    author: _Author
    content: _Content = Field(default_factory=_Content)
    metadata: _Metadata = Field(default_factory=_Metadata)
    create_time: Any = None
    recipient: str = "all"


class _Node(Exported):
    message: _Message | None = None
    parent: str | None = None


class _Export(Exported):
    mapping: dict[str, _Node]
    current_node: str | None = None


def read_chatgpt(conversation: Located) -> list[Located]:
    """The messages of the live branch. Reasoning, custom instructions and the app's own notices are left out."""
    export = _Export.read(conversation)
    parents = {id: node.parent for id, node in export.mapping.items()}
    inner = set(parents.values())
    leaves = [id for id in parents if id not in inner]
    leaf = export.current_node if export.current_node in parents else next(reversed(leaves), None)
    messages: list[Located] = []
    for id in live_branch(parents, leaf):
        if message := export.mapping[id].message:
            _append(messages, message, id, f"{conversation.where}, node {id}".removeprefix(", "))
    return messages


def _append(messages: list[Located], message: _Message, id: str, where: str) -> None:
    def add(role: str, **fields: Any) -> None:
        messages.append(Located({"role": role, "at": message.create_time or None, **fields}, where))

    def call(tool: str, arguments: dict[str, str]) -> None:
        function = {"name": _NOT_IN_A_TOOL_NAME.sub("_", tool), "arguments": arguments}
        add("assistant", tool_calls=[{"id": id, "function": function}])

    role, text = message.author.role, message.content.written()
    last = messages[-1].value if messages else {}
    if message.content.content_type in _UNSPOKEN or role == "system":
        return
    if role == "assistant" and message.recipient != "all":
        call(message.recipient, {"input": text})
    elif role != "tool":
        if text.strip() and not message.metadata.is_visually_hidden_from_conversation:
            add(role, content=text)
    elif last.get("role") == "tool":  # One call can be answered in several messages.
        last["content"] = "\n".join(filter(None, [last["content"], text]))
    elif text or "tool_calls" in last:
        if "tool_calls" not in last:  # The app runs some tools unasked, such as the reader of uploads.
            call(message.author.name, {})
        add("tool", content=text, tool_call_id=messages[-1].value["tool_calls"][0]["id"])
