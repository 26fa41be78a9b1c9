"""Facts as lines of a prompt: in their speaker's words, with what introduced them and what was said of them later."""

import math
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import NamedTuple

from contextmode.blocks import Block
from contextmode.messages import Priority
from contextmode.modes import annotations
from contextmode.modes.quotations import date_heading
from contextmode.modes.request import BuildRequest
from contextmode.records import Fact, Record
from contextmode.text.quoting import quote, spoken_line
from contextmode.view.history import CacheKey

_DATE_TOKENS = 13
"""About what a line such as "[2026-03-02 Mon UTC]" costs."""


class Style(NamedTuple):
    """The settings that a quoted line depends on, for the keys of caches."""

    language: str
    confirm_keys: tuple[str, ...]
    timezone: str | None
    redact: str

    @classmethod
    def of(cls, request: BuildRequest) -> Style:
        policy = request.policy
        return cls(request.labels["language"], policy.confirm_keys, policy.timezone, policy.redact)


@dataclass(frozen=True, slots=True)
class _LineTokens(CacheKey[int]):
    line: str


@dataclass(eq=False)
class _Line:
    """The facts of one message that are quoted together, and the later words that go with them."""

    rank: int
    facts: list[Fact]
    later: list[Record]


def fact_blocks(
    request: BuildRequest,
    facts: Iterable[Fact],
    section: str,
    priority: Priority,
    mode: str = "session",
    *,
    before: float = math.inf,
    quoted: Collection[str] = (),
) -> dict[Block, list[Fact]]:
    """Return a block for each message that the facts came from, in their order, and the facts that it quotes.

    Args:
        before: This session's later words are added only from before this log position. Those after it are in
            the window, and adding them would change the cached front of the prompt.
        quoted: The sentences that a more important section has already.
    """
    lines: dict[object, _Line] = {}
    listed: dict[str, _Line] = {}
    for fact in distinct(facts):
        record = fact.record
        if record.text in quoted:
            continue
        source = (record.session_id, record.sources) if record.sources and record.kind != "summary" else fact
        line = listed[record.text] = lines.setdefault(source, _Line(len(lines), [], []))
        line.facts.append(fact)
        line.later += [
            later
            for later in annotations.later_words(request, fact)
            if (later.session_id != request.session_id or later.sources[-1] < before)
            and later.text not in quoted
            # A newer value that has a line of its own needs no second mention.
            and (later.kind == "follow-up" or later.text not in listed)
        ]
    for line in lines.values():
        for later in line.later if line.facts else ():
            other = lines.get((later.session_id, later.sources), line)
            if other is not line and not other.later and all(f.text in later.text for f in other.facts):
                line.rank, other.facts = min(line.rank, other.rank), []
    ranked = sorted((line for line in lines.values() if line.facts), key=lambda line: line.rank)
    return {_block(request, line, section, priority, mode): line.facts for line in ranked}


def distinct(facts: Iterable[Fact]) -> list[Fact]:
    """Return one fact for each sentence, preferring the one that says what it replaced."""
    found: dict[tuple[str, str], Fact] = {}
    for fact in facts:
        words = (fact.record.speaker, fact.record.text)
        if words not in found or (fact.replaces and not found[words].replaces):
            found[words] = fact
    return list(found.values())


def take_within(blocks: Iterable[Block], room: int) -> list[Block]:
    """Return the blocks that fit in `room` tokens, in order, counting a heading's tokens for each new date."""
    taken, headings = [], set()
    for block in blocks:
        cost = block.tokens + (block.heading not in headings) * _DATE_TOKENS
        if cost <= room:
            taken.append(block)
            headings.add(block.heading)
            room -= cost
    return taken


def _block(request: BuildRequest, line: _Line, section: str, priority: Priority, mode: str) -> Block:
    facts = sorted(line.facts, key=lambda fact: fact.record.seq)
    record = facts[0].record
    is_mine = record.session_id == request.session_id
    key = (record.session_id, record.sources[-1]) if len(record.sources) == 1 else None
    entry = request.view.entry(key) if key else None
    words = _words(facts, entry.message.text if entry else "")
    status = [note for fact in facts for note in annotations.on_status(request, fact)]
    notes = status + [note for fact in facts for note in annotations.on_sentence(request, fact.record)]
    notes += [annotations.on_later(later, record, request.labels, request.policy) for later in line.later]
    notes += annotations.on_attachments(entry.message, request.labels) if entry else ()
    text = f"{words} {annotations.bracketed(dict.fromkeys(notes))}".rstrip()
    text = text if is_mine else request.mask(text)
    is_spoken = record.origin != "app" and record.kind != "summary"
    content = spoken_line(record.speaker, text) if is_spoken else f"- {quote(text)}\n"
    source = f"m{record.sources[-1]}" if record.sources else "the application"
    return Block(
        mode,
        content,
        priority,
        record.scene,
        record.at,
        request.history.cached(_LineTokens(content), lambda: request.tokenizer.count(content)),
        source if is_mine else f"session {record.session_id}",
        section,
        date_heading(request, record.at),
        order=record.seq if is_mine or not record.at else record.at.timestamp(),
        quotes=None if status else key,
        shows=(key,) if key and entry and not status and entry.message.text.split() == words.split() else (),
    )


def _words(facts: list[Fact], message: str) -> str:
    """Join sentences of one message, each after its introduction, with "…" wherever words may be left out."""
    words = previous = ""
    for record in (fact.record for fact in facts):
        piece = record.text if record.lead.strip("… ") in words else f"{record.lead} {record.text}"
        follows = message.partition(previous)[2].lstrip().startswith(piece) if previous else True
        words += f" {piece}" if follows else f" … {piece}"
        previous = record.text
    return words.strip()
