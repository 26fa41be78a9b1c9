"""The blocks that several modes make: a quoted fact, a quoted message, a line of text."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import date, datetime
from functools import lru_cache

from contextmode.assemble.shrink import excerpt, shortened_note
from contextmode.blocks import Block
from contextmode.messages import Priority
from contextmode.modes import annotations
from contextmode.modes.request import BuildRequest
from contextmode.records import Fact
from contextmode.text.quoting import LABELS, Labels, label, quote, spoken_line
from contextmode.view.history import CacheKey, SceneHistory

_CALL_CHARS = 200
"""A call's arguments are written beside its result only up to this length."""


@dataclass(frozen=True, slots=True)
class _FactBlock(CacheKey[Block]):
    fact: Fact
    section: str
    priority: Priority
    revision: int
    confirm_keys: tuple[str, ...]
    language: str


def day_name(day: date, labels: Labels) -> str:
    return f"{day.isoformat()} {labels['weekdays'][day.weekday()]}"


def date_heading(at: datetime | None, labels: Labels) -> str:
    return _heading(at.toordinal() if at else 0, labels["language"])


@lru_cache(maxsize=4096)
def _heading(day: int, language: str) -> str:
    labels = LABELS[language]
    return f"[{day_name(date.fromordinal(day), labels) if day else labels['undated']}]"


def text_block(
    request: BuildRequest, mode: str, section: str, text: str, source: str, order: float = 0
) -> Block:
    """A listed item that belongs to the current scene."""
    line = f"- {quote(text)}\n"
    tokens = request.tokenizer.count(line)
    return Block(mode, line, "critical", request.scene, None, tokens, source, section, order=order)


def fact_block(
    request: BuildRequest, fact: Fact, section: str, priority: Priority, mode: str = "session"
) -> Block:
    """A fact in its speaker's words, under the date it was said."""
    record, labels = fact.record, request.labels
    is_mine = record.session_id == request.session_id
    status = annotations.on_status(request, fact)
    text = (
        f"{record.text} {annotations.bracketed(status + annotations.on_sentence(request, record))}".rstrip()
    )
    if not is_mine:
        text = request.mask(text)
    is_spoken = record.origin != "app" and record.kind != "summary"
    line = spoken_line(record.speaker, text) if is_spoken else f"- {quote(text)}\n"
    key = (record.session_id, record.sources[-1]) if len(record.sources) == 1 and not status else None
    entry = request.view.entry(key) if key else None
    source = f"m{record.sources[-1]}" if record.sources else "the application"
    return Block(
        mode,
        line,
        priority,
        record.scene,
        record.at,
        request.tokenizer.count(line),
        source if is_mine else f"session {record.session_id}",
        section,
        date_heading(record.at, labels),
        order=record.seq if is_mine or not record.at else record.at.timestamp(),
        quotes=key,
        shows=(key,) if key and entry and entry.message.text.strip() == record.text else (),
    )


def cached_fact_block(request: BuildRequest, fact: Fact, section: str, priority: Priority) -> Block:
    """`fact_block` for a fact of this scene that is quoted turn after turn."""
    history, language = request.history, request.labels["language"]
    key = _FactBlock(fact, section, priority, history.revision, request.policy.confirm_keys, language)
    return history.cached(key, lambda: fact_block(request, fact, section, priority))


def distinct(facts: Iterable[Fact]) -> list[Fact]:
    """One fact for each sentence, preferring the one that says what it replaced."""
    found: dict[tuple[str, str], Fact] = {}
    for fact in facts:
        words = (fact.record.speaker, fact.record.text)
        if words not in found or (fact.replaces and not found[words].replaces):
            found[words] = fact
    return list(found.values())


def message_block(
    request: BuildRequest,
    history: SceneHistory,
    position: int,
    section: str,
    limit: int,
    weights: Mapping[int, float] = {},
) -> Block:
    """An earlier message as a quoted line, cut to its best part if it is over `limit` tokens."""
    entry = history.entries[position]
    message, key = entry.message, entry.key
    is_mine = key[0] == request.session_id
    annotation = annotations.on_message(history, position, request.labels, request.session_id, request.mask)
    speaker, quoted = call_of(history, position) if message.role == "tool" else message.speaker, entry
    if not is_mine:
        speaker, annotation, quoted = (
            request.mask(speaker),
            request.mask(annotation),
            entry.masked(request.mask),
        )
    if not annotation and 0 < entry.line_tokens <= limit and quoted.message.text == message.text:
        line, tokens, whole = spoken_line(speaker, message.text), entry.line_tokens, True
    else:
        room = limit - request.tokenizer.count(f"{speaker}: {annotation} {shortened_note(quoted)}\n")
        text, _ = excerpt(quoted, max(room, 0), request.tokenizer, weights)
        whole = text == quoted.message.text
        line = spoken_line(
            speaker, " ".join(filter(None, [text, "" if whole else shortened_note(quoted), annotation]))
        )
        tokens = request.tokenizer.count(line)
    return Block(
        "session" if is_mine else "inherit",
        line,
        message.priority,
        entry.scene,
        message.at,
        tokens,
        f"m{key[1]}" if is_mine else f"session {key[0]}",
        section,
        date_heading(message.at, request.labels),
        position,
        quotes=key,
        shows=(key,) if whole else (),
        outcome="kept" if whole else "shortened",
    )


def call_of(history: SceneHistory, position: int) -> str:
    """The call that a tool result answers, as `name(arguments)`."""
    result = history.entries[position].message
    while position and history.entries[position].message.role == "tool":
        position -= 1
    for call in history.entries[position].message.tool_calls:
        if call.id == result.tool_call_id:
            arguments = (
                call.arguments.strip("{} ").replace('"', "") if len(call.arguments) <= _CALL_CHARS else "…"
            )
            return label(f"tool {call.name}({arguments})")
    return "tool"
