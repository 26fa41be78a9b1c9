"""The blocks that several modes make: a quoted message, or a line of text."""

from collections.abc import Mapping
from datetime import datetime

from contextmode.assemble.shrink import excerpt, shortened_note
from contextmode.blocks import Block
from contextmode.modes import annotations
from contextmode.modes.request import BuildRequest
from contextmode.text.quoting import label, quote, spoken_line
from contextmode.view.history import SceneHistory

_CALL_CHARS = 200
"""A call's arguments are written beside its result only up to this length."""


def day_name(request: BuildRequest, at: datetime) -> str:
    """Write the day of a moment in the policy's time zone. With none set, write the moment's own, and name it."""
    local = request.policy.local(at)
    day = f"{local.date().isoformat()} {request.labels['weekdays'][local.weekday()]}"
    return day if request.policy.timezone else f"{day} {local.tzname()}"


def today(request: BuildRequest) -> str:
    """The day that recall's heading gives as today's, or "" if all that it could quote is from that day."""
    entries, day = request.history.entries, day_name(request, request.now)
    began = entries[0].message.at if entries else None
    return day if request.policy.recall_scope == "user" or (began and day_name(request, began) != day) else ""


def date_heading(request: BuildRequest, at: datetime | None) -> str:
    return f"[{day_name(request, at) if at else request.labels['undated']}]"


def without_zone(heading: str, today: str) -> str:
    """A date heading under one that gives today's date, which has named the time zone once for all."""
    zone = today.split()[2:]
    return heading.replace(f" {' '.join(zone)}]", "]") if zone else heading


def text_block(
    request: BuildRequest, mode: str, section: str, text: str, source: str, order: float = 0
) -> Block:
    """A listed item that belongs to the current scene."""
    line = f"- {quote(text)}\n"
    tokens = request.tokenizer.count(line)
    return Block(mode, line, "critical", request.scene, None, tokens, source, section, order=order)


def message_block(
    request: BuildRequest,
    history: SceneHistory,
    position: int,
    section: str,
    limit: int,
    weights: Mapping[int, float] = frozendict(),
) -> Block:
    """An earlier message as a quoted line, cut to its best part if it is over `limit` tokens."""
    entry = history.entries[position].spoken()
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
        date_heading(request, message.at),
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
