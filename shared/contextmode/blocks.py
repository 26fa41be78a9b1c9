"""Blocks, the sections they go in, and the offers in which modes hand them to the packer."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime
from enum import IntEnum
from typing import Literal

from contextmode.messages import Message, Priority

MessageKey = tuple[str, int]
"""A stored message: its session's id and its place in that session's log."""
Outcome = Literal["kept", "shortened", "summarised", "dropped"]


class Zone(IntEnum):
    """The parts of a prompt. Text in a higher zone makes a quotation of it in a lower one needless."""

    CONTEXT = 0
    """Beside the question, and new on each turn."""
    MEMORY = 1
    """Before the recent turns, and stable between the window's steps."""
    TURNS = 2
    SYSTEM = 3


SECTIONS = {
    "task": Zone.SYSTEM,
    "pins": Zone.SYSTEM,
    "opening": Zone.MEMORY,
    "constraints": Zone.MEMORY,
    "inherited constraints": Zone.MEMORY,
    "facts": Zone.MEMORY,
    "promoted": Zone.MEMORY,
    "critical": Zone.MEMORY,
    "summaries": Zone.MEMORY,
    "earlier work": Zone.MEMORY,
    "tool results": Zone.MEMORY,
    "recent": Zone.TURNS,
    "parameters": Zone.CONTEXT,
    "state": Zone.CONTEXT,
    "relevant constraints": Zone.CONTEXT,
    "relevant facts": Zone.CONTEXT,
    "changed facts": Zone.CONTEXT,
    "inherited": Zone.CONTEXT,
    "mentions": Zone.CONTEXT,
    "other scenes": Zone.CONTEXT,
    "recalled": Zone.CONTEXT,
    "recent identifiers": Zone.CONTEXT,
    "documents": Zone.CONTEXT,
    "board": Zone.CONTEXT,
    "notes": Zone.CONTEXT,
    "earlier steps": Zone.CONTEXT,
    "question": Zone.TURNS,
    "steps": Zone.TURNS,
}
"""Every section, in the order that a prompt has them."""


FRAME_TOKENS = 40
"""About what a section's heading and its zone's tags cost, for allowances set before the packer prices them."""


class PackOrder(IntEnum):
    """The order in which offers get room."""

    INSISTED = 0
    QUESTION = 1
    LAST_STEP = 2
    CONSTRAINTS = 3
    LAST_TURNS = 4
    CUT_TASK = 5
    CRITICAL = 6
    DOCUMENTS = 7
    STEPS = 8
    LIKELY_STATEMENTS = 9
    STRONG_MATCHES = 10
    STABLE = 11
    BACKGROUND = 12


@dataclass(slots=True, eq=False)
class Block:
    """One piece of a prompt. A mode of your own needs only the first five fields."""

    mode: str
    content: str
    priority: Priority = "background"
    scene: str | None = None
    """None if every scene may see it."""
    timestamp: datetime | None = None
    tokens: int = 0
    source: str = ""
    section: str = "notes"
    heading: str = ""
    """A line, such as a date, written once above all the section's blocks that share it."""
    order: float = 0
    """Its place within the section."""
    quotes: MessageKey | None = None
    """The message it was taken from. It is left out when that message is shown whole."""
    shows: tuple[MessageKey, ...] = ()
    """The messages that it shows whole."""
    covers: tuple[MessageKey, ...] = ()
    """For turns: all their messages, whole or not."""
    messages: tuple[Message, ...] = ()
    """For turns, which are sent as messages rather than as text."""
    outcome: Outcome = "kept"
    """What it has done to its source, should it be packed."""
    shrink: Callable[[int], Block | None] | None = None
    """Makes a version within so many tokens, if there is one."""
    cut_from: str = ""
    """For a document, its whole text."""


@dataclass(slots=True)
class Offer:
    """Blocks that claim room together, best first."""

    pack_order: PackOrder
    blocks: Sequence[Block]
    reason: str
    """Why they belong in the prompt, for the trace."""
    limit: int | None = None
    """The most that they may take, together with earlier offers of the same `pool`."""
    pool: str | None = None
    leave: int = 0
    """Room that they must leave for later offers."""
    hold: int = 0
    """Room that its pool takes from later offers even if it needs less, so that it can grow without moving them."""
    holds_if_full: bool = False
    """The hold applies only if the budget is too small for all the offers without it."""
    required: bool = False
    """A block that cannot fit is an error."""
    unbroken: bool = False
    """After one block of the pool is dropped, so are the rest."""
    whole: bool = False
    """A block that does not fit is dropped, not shrunk."""
    refused: bool = False
    """The mode itself left these out, for `reason`. They appear only in the trace."""
