"""A conversation of Claude's data export."""

from typing import Any

from pydantic import Field

from contextmode.transcripts.exports import Exported, live_branch
from contextmode.transcripts.json_files import Located


class _Attachment(Exported):
    file_name: str = ""
    extracted_content: str = ""

    def written(self) -> str:
        """Fenced, so that a file's words are not taken for the user's own."""
        text = f"\n````\n{self.extracted_content}\n````" if self.extracted_content else ""
        return f"[file: {self.file_name or 'pasted text'}]{text}"


class _Message(Exported):
    sender: str
    uuid: str | None = None
    parent_message_uuid: str | None = None
    created_at: Any = None
    text: str = ""
    content: list[dict[str, Any]] = Field(default_factory=list)
    attachments: list[_Attachment] = Field(default_factory=list)
    files: list[_Attachment] = Field(default_factory=list)

    def blocks(self) -> list[Any]:
        # `text` is for old apps. It mixes in the reasoning, and has a notice in place of each tool's block.
        blocks: list[Any] = [
            block if block.get("type") in ("tool_use", "tool_result") else block["text"]
            for block in self.content or [{"text": self.text}]
            if block.get("type") in ("tool_use", "tool_result") or block.get("text")
        ]
        read = {attachment.file_name for attachment in self.attachments}
        files = self.attachments + [file for file in self.files if file.file_name not in read]
        return [file.written() for file in files] + blocks


class _Export(Exported):
    chat_messages: list[_Message]
    current_leaf_message_uuid: str | None = None


def read_claude(conversation: Located) -> list[Located]:
    """The messages of the live branch, with the text of attached files. An older export has only one branch."""
    export = _Export.read(conversation)
    numbered = list(enumerate(export.chat_messages, 1))
    parents = {message.uuid: message.parent_message_uuid for _, message in numbered if message.uuid}
    if any(parents.values()):
        leaf = export.current_leaf_message_uuid
        by_id = {message.uuid: (number, message) for number, message in numbered}
        numbered = [by_id[id] for id in live_branch(parents, leaf if leaf in parents else list(parents)[-1])]
    return [
        Located(
            {"role": message.sender, "content": blocks, "at": message.created_at},
            f"{conversation.where}, message {number}".removeprefix(", "),
        )
        for number, message in numbered
        if (blocks := message.blocks())
    ]
