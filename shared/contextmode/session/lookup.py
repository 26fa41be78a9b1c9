"""Looking things up in a session's log: by words, by handle, and for the trace."""

from contextlib import nullcontext
from datetime import UTC, datetime
from typing import Any

from contextmode.assemble.prompt import Finding
from contextmode.assemble.shrink import excerpt, shortened_note
from contextmode.blocks import MessageKey
from contextmode.distill.rules import load_rules
from contextmode.errors import InputError
from contextmode.modes.annotations import on_message
from contextmode.recall.query import make_query
from contextmode.recall.rank import rank
from contextmode.records import Record
from contextmode.runtime import Scope
from contextmode.text.quoting import LABELS
from contextmode.text.terms import has_unspaced_script
from contextmode.view.entry import Entry
from contextmode.view.history import SceneHistory
from contextmode.view.session_view import SessionView

_HIT_TOKENS = 300


def as_row(history: SceneHistory, position: int) -> dict[str, Any]:
    """An OpenAI-style dict with the message's time, turn and priority. `extend` takes it back."""
    message = history.entries[position].message
    return {
        **message.to_openai(),
        "at": message.at,
        "turn": history.turn_of(position),
        "priority": message.priority,
    }


def search(scope: Scope, text: str, limit: int) -> list[dict[str, Any]]:
    runtime, address = scope.runtime, scope.address
    text = scope.admit_data(text)
    query = make_query(text, load_rules(scope.policy.rule_files).asks_advice, datetime.now(UTC).date())
    all_turns = address.user_id is not None and scope.policy.recall_scope == "user"
    with (
        scope.read() as view,
        runtime.views.read_user(address, view, messages=True) if all_turns else nullcontext(view) as timeline,
    ):
        history = timeline.history(scope.scene)
        if not history.entries or not query.weights or limit < 1:
            return []
        ranking = rank(history.snapshot(len(history.entries)), query, [], 3 * limit + 10)
        hits = []
        for position in [
            position
            for position in dict.fromkeys(ranking.hits + ranking.positions)
            if history.entries[position].message.text
        ][:limit]:
            entry = history.entries[position]
            is_mine = entry.key[0] == address.session_id
            entry = entry if is_mine else entry.masked(scope.redactor.mask)
            content, _ = excerpt(entry, _HIT_TOKENS, runtime.tokenizer, ranking.weights)
            message = entry.message
            labels = LABELS["zh" if has_unspaced_script(content) else "en"]
            annotation = on_message(history, position, labels, address.session_id, scope.redactor.mask)
            notes = [
                "" if content == message.text else shortened_note(entry),
                annotation if is_mine else scope.redactor.mask(annotation),
            ]
            hits.append(
                {
                    "role": message.role,
                    "name": message.name,
                    "content": " ".join(filter(None, [content, *notes])),
                    "at": message.at,
                    "handle": entry.handle,
                }
            )
        return hits


def reopen(scope: Scope, handle: str) -> str:
    number = handle.strip().removeprefix("m") if isinstance(handle, str) else ""
    with scope.read() as view:
        history = view.history(scope.scene)
        position = (
            history.positions.get((scope.address.session_id, int(number)))
            if number.isdecimal() and len(number) < 20
            else None
        )
        if position is None:
            raise InputError(
                f"This scene has no message with the handle {handle!r}. Handles look like 'm12'."
            )
        message = history.entries[position].message
        return "\n".join(filter(None, [message.text, *(call.written() for call in message.tool_calls)]))


def locate(scope: Scope, text: str) -> tuple[Finding, MessageKey | None]:
    """Why a text that is not in a prompt is not."""
    with scope.read() as view:
        found = _locate(scope, view, text.casefold())
        masked = scope.redactor.mask(text) if scope.policy.redact == "personal" else text
        if found is None and masked != text and _locate(scope, view, masked.casefold()):
            return Finding("masked", f"it was stored as {masked}"), None
    return found or (Finding("never stored", "no message or fact of this session holds it"), None)


def _locate(scope: Scope, view: SessionView, wanted: str) -> tuple[Finding, MessageKey | None] | None:
    elsewhere: Finding | None = None
    history = view.history(scope.scene)
    for key, item in reversed(view.items.items()):
        if wanted not in _words(item).casefold():
            continue
        sources = [key] if isinstance(item, Entry) else [(key[0], seq) for seq in item.sources]
        if item.scene not in (scope.scene, None):
            if elsewhere is None:
                elsewhere = Finding("another scene", f"it is in scene {item.scene!r}")
        elif view.retired.intersection(sources):
            elsewhere = Finding("retired", "its message was edited, removed or rewound")
        elif isinstance(item, Entry):
            turn = history.turn_of(history.positions[key])
            why = (
                "recall is off"
                if scope.policy.recall_scope == "off"
                else "other text matched the question better"
            )
            return Finding(
                "outranked", f"it is in turn {turn} ({item.handle}), outside the window, and {why}"
            ), key
        elif item.origin == "app":
            return Finding("outranked", "it is among the facts, but was replaced or had no room"), None
    return None if elsewhere is None else (elsewhere, None)


def _words(item: Entry | Record) -> str:
    if isinstance(item, Record):
        return item.text
    return " ".join([item.message.text, *(call.arguments for call in item.message.tool_calls)])
