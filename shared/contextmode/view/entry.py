"""A stored message, with what was worked out about it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from contextmode.blocks import MessageKey
from contextmode.messages import Message
from contextmode.records import Fact
from contextmode.text.speech import without_reasoning


@dataclass(slots=True, eq=False)
class Entry:
    key: MessageKey
    message: Message
    scene: str
    tokens: int
    """Its cost as a message."""
    line_tokens: int = 0
    """Its cost as a quoted line; 0 if it is too long to have been counted that way."""
    passages: bytes = b""
    """As `recall.passages.pack_passages` made them."""
    resent: bool = False
    """Whether it came in a history that the caller keeps."""
    time: float | None = None
    """When its retention period started."""
    facts: tuple[Fact, ...] = ()
    vectors: Any = None
    """A row for each of its passages that has been embedded."""
    cache: dict[Any, Any] | None = None
    """Its shortened forms, which are costly to make."""
    learn: bool = True
    """False if no person wrote it, so that no fact may be drawn from it."""
    follows: int | None = None
    """The message before it in a history that the caller keeps. See `write/lineage.py`."""

    def masked(self, mask: Callable[[str], str]) -> Entry:
        """A copy for another session to quote: no secrets, and no handle.

        It is masked before it is cut, since a secret parted from its cue would not be recognised.
        """
        if self.cache is None:
            self.cache = {}
        text = mask(self.message.text)
        copy: Entry | None = self.cache.get("masked")
        if copy is None or copy.message.text != text:
            message = Message(self.message.role, text, self.message.name, at=self.message.at)
            copy = self.cache["masked"] = Entry(("", 0), message, self.scene, self.tokens)
        return copy

    def spoken(self) -> Entry:
        """The entry as it may be quoted: itself, or a copy without the reasoning that a model wrote inline."""
        message = self.message
        text = without_reasoning(message.text) if message.role == "assistant" else message.text
        if text == message.text:
            return self
        return Entry(self.key, replace(message, text=text, parts=(), native=None), self.scene, self.tokens)

    @property
    def seq(self) -> int:
        return self.key[1]

    @property
    def identifiers_key(self) -> MessageKey:
        """Stands for a tool result's identifiers, which a shortened copy may still show."""
        return f"{self.key[0]}\0identifiers", self.key[1]

    @property
    def handle(self) -> str | None:
        """What `Session.reopen` takes. A message that is not stored has none."""
        return f"m{self.seq}" if self.seq > 0 else None
