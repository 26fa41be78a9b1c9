"""Constraints, facts, conclusions and summaries: one kind of record."""

from dataclasses import dataclass
from datetime import datetime
from typing import Literal

Kind = Literal[
    "constraint",
    "preference",
    "identity",
    "identifier",
    "amount",
    "date",
    "quantity",
    "contact",
    "decision",
    "promise",
    "conclusion",
    "fact",
    "summary",
    "follow-up",
    "speaker",
]
"""A "follow-up" may correct something said before it, and a "speaker" notes that a named user took part."""
Action = Literal["state", "correct", "withdraw", "keep_both", "confirm"]
Status = Literal["current", "replaced", "withdrawn"]


@dataclass(slots=True)
class Record:
    """Something distilled from messages or given by the application. Never changed once stored."""

    kind: Kind
    text: str
    """The words as they were said. Rules quote; they never paraphrase."""
    key: str | None = None
    """What the value is a value of, such as "budget"."""
    value: str | None = None
    """For a summary, its level: 0, or one more than those it merges."""
    action: Action = "state"
    """What the record does to those before it."""
    standing: bool = False
    """A constraint that outlives the session: health, diet, legal."""
    safety: bool = False
    """A constraint whose loss could hurt someone. It is packed before the others."""
    origin: Literal["rule", "llm", "app"] = "rule"
    speaker: str = "user"
    at: datetime | None = None
    session_id: str = ""
    scene: str | None = None
    """None for a promoted record, which every scene may see."""
    sources: tuple[int, ...] = ()
    """The log positions of the messages it came from. Retiring one of them retires the record."""
    seq: int = 0
    """The record's own log position."""
    lead: str = ""
    """The words that introduce the text, such as "My aunt wrote:". They are always quoted with it."""
    weight: float = 0.5
    """From 0 to 1: how surely the text is meant to last, or for a follow-up, to correct something."""
    follows: tuple[int, ...] | None = None
    """For a correction, the log position of its speaker's previous message, then of any before mere thanks."""
    user_id: str | None = None
    """Who said it, if the message says so."""
    trusted: bool = False
    """Whether a rule of the application's own found it."""


@dataclass(slots=True, eq=False)
class Fact:
    """A record, and what has become of it since."""

    record: Record
    status: Status = "current"
    ended_by: Record | None = None
    """The record that replaced or withdrew this one."""
    replaces: Fact | None = None
    confirmed: bool = False

    @property
    def holds(self) -> bool:
        """Whether it states something, and nothing has ended it."""
        return self.status == "current" and self.record.action != "withdraw"

    @property
    def kind(self) -> Kind:
        return self.record.kind

    @property
    def text(self) -> str:
        return self.record.text

    @property
    def key(self) -> str | None:
        return self.record.key

    @property
    def value(self) -> str | None:
        return self.record.value

    @property
    def at(self) -> datetime | None:
        return self.record.at
