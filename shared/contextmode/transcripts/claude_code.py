"""Claude Code's log of a session: messages linked to their parents, among many kinds of bookkeeping."""

from collections.abc import Mapping
from typing import Any

from pydantic import Field

from contextmode.transcripts.exports import Exported, live_branch
from contextmode.transcripts.formats import fields_of
from contextmode.transcripts.json_files import Located

_SPEAKERS = ("user", "assistant")


class _Message(Exported):
    id: str | None = None
    model: str = ""
    content: str | list[dict[str, Any]] = ""


class _Attachment(Exported):
    type: str = ""
    commandmode: str = "prompt"
    ismeta: bool = False
    prompt: str | list[dict[str, Any]] = ""


class _Link(Exported):
    """Any entry. Bookkeeping has a place in the chain of parents too."""

    type: str = ""
    uuid: str | None = None
    parentuuid: str | None = None
    logicalparentuuid: str | None = None
    """Where the chain goes on across a compaction."""
    issidechain: bool = False
    parent_tool_use_id: str | None = None


class _Entry(_Link):
    """An entry in which somebody may speak."""

    timestamp: Any = None
    ismeta: bool = False
    iscompactsummary: bool = False
    message: _Message = Field(default_factory=_Message)
    attachment: _Attachment = Field(default_factory=_Attachment)

    def blocks(self) -> list[dict[str, Any]]:
        """What was said. What a user types while the agent works is logged as an attachment."""
        typed = self.attachment
        is_typed = (typed.type, typed.commandmode, typed.ismeta) == ("queued_command", "prompt", False)
        content = typed.prompt if is_typed else self.message.content
        if self.ismeta or self.message.model == "<synthetic>" or not content:
            return []
        return [{"type": "text", "text": content}] if isinstance(content, str) else list(content)

    def ids(self, key: str) -> set[str]:
        return {str(block[key]) for block in self.blocks() if block.get(key)}


def is_log_entry(record: object) -> bool:
    """Whether a record is a message of such a log."""
    fields = fields_of(record) if isinstance(record, Mapping) else {}
    return fields.get("type") in _SPEAKERS and isinstance(fields.get("message"), Mapping)


def read_claude_code(records: list[Located]) -> list[Located]:
    """The messages of the live branch, from before any compaction too. Sub-agents' own talk is left out."""
    messages: list[Located] = []
    replies: dict[str, list[Any]] = {}
    for entry, where in _live_entries(records):
        blocks, reply = entry.blocks(), entry.message.id if entry.type == "assistant" else None
        if not blocks or (entry.iscompactsummary and messages) or _starts(blocks, "<local-command-"):
            continue
        if reply in replies:  # Each block of a reply has an entry of its own.
            replies[reply] += blocks
            continue
        if reply:
            replies[reply] = blocks
        role = "assistant" if entry.type == "assistant" else "user"
        if role == "user" and messages and _starts(messages[-1].value["content"], "<command-"):
            messages.pop()  # A command that the model did not answer, such as /model, was for the app.
        messages.append(Located({"role": role, "content": blocks, "at": entry.timestamp}, where))
    if messages and _starts(messages[-1].value["content"], "<command-"):
        messages.pop()
    return messages


def _live_entries(records: list[Located]) -> list[tuple[_Entry, str]]:
    links = [(_Link.read(record), record) for record in records if isinstance(record.value, Mapping)]
    main = [(link, record) for link, record in links if not (link.issidechain or link.parent_tool_use_id)]
    # A sub-agent's own file has nothing but its side chain.
    links = main if any(link.type in _SPEAKERS for link, _ in main) else links
    # A resumed session can repeat earlier entries.
    by_id: dict[str, tuple[_Link, Located]] = {}
    for link, record in links:
        by_id.setdefault(link.uuid or record.where, (link, record))
    entries = {
        id: (_Entry.read(record), record.where)
        for id, (link, record) in by_id.items()
        if link.type in (*_SPEAKERS, "attachment")
    }
    if not any(link.parentuuid for link, _ in links):
        return list(entries.values())
    leaf = [id for id, (entry, _) in entries.items() if entry.type in _SPEAKERS][-1]
    live = set(live_branch(_parents({id: link for id, (link, _) in by_id.items()}), leaf))
    # Parallel calls fork the chain: each result is a child of its own call, and only one leads on.
    replies = {entry.message.id for id, (entry, _) in entries.items() if id in live} - {None}
    live |= {id for id, (entry, _) in entries.items() if entry.message.id in replies}
    kept = [entry for id, (entry, _) in entries.items() if id in live]
    calls = set[str]().union(*(entry.ids("id") for entry in kept))
    unanswered = calls.difference(*(entry.ids("tool_use_id") for entry in kept))
    return [pair for id, pair in entries.items() if id in live or pair[0].ids("tool_use_id") & unanswered]


def _parents(links: Mapping[str, _Link]) -> dict[str, str | None]:
    """Each entry's parent. One whose parent was never written follows the entry before it."""
    parents: dict[str, str | None] = {}
    previous = None
    for id, link in links.items():
        parent = link.parentuuid or link.logicalparentuuid
        parents[id] = parent if parent is None or parent in parents else previous
        previous = id if link.uuid else previous
    return parents


def _starts(blocks: list[dict[str, Any]], opening: str) -> bool:
    return str(blocks[0].get("text")).startswith(opening)
