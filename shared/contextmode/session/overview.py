"""What a session holds, as tables with secrets masked."""

import json
from datetime import datetime
from functools import partial

from contextmode.display.plain import MASKED_CHARS, one_line
from contextmode.display.table import Table
from contextmode.modes.task import task_texts
from contextmode.records import Fact
from contextmode.runtime import Scope
from contextmode.view.session_view import SessionView

_LATEST_MESSAGES = 10
_LATEST_FACTS = 50
_VALUE_CHARS = 40


def scene_names(view: SessionView) -> list[str]:
    written = [scene for scene, history in view.histories.items() if history.entries or history.given]
    return list(dict.fromkeys([*written, *(scene for scene, slots in view.states.items() if slots)]))


def session_tables(scope: Scope) -> list[Table]:
    optional = [_instructions_table(scope), state_table(scope), facts_table(scope)]
    return [_scenes_table(scope), *(table for table in optional if table.rows), _messages_table(scope)]


def facts_table(scope: Scope) -> Table:
    with scope.read() as view:
        facts = [fact for fact in view.history(scope.scene).ledger.facts if fact.record.action != "withdraw"]
        rows = [_fact_row(scope, fact) for fact in facts[-_LATEST_FACTS:]]
    note = f"The latest {len(rows)} of {len(facts):,}." if len(facts) > len(rows) else ""
    columns = ("Kind", "Key", "Value", "Words", "Status")
    return Table("Facts", columns, rows, prose=("Words",), note=note if rows else "None yet.")


def state_table(scope: Scope) -> Table:
    with scope.read() as view:
        slots = scope.redactor.mask_data(view.states.get(scope.scene, {}))
    rows = [
        (name, value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))
        for name, value in slots.items()
    ]
    return Table("State", ("Slot", "Value"), rows, prose=("Value",), note="" if rows else "No slots yet.")


def _scenes_table(scope: Scope) -> Table:
    address, rows = scope.address, []
    with scope.read() as view:
        for scene in dict.fromkeys([scope.scene, *scene_names(view)]):
            history = view.history(scene)
            sizes = (
                len(history.turn_starts),
                len(history.entries),
                sum(entry.tokens for entry in history.entries),
            )
            latest = history.entries[-1].message.at if history.entries else None
            name = f"{scene} (shown)" if scene == scope.scene else scene
            rows.append((name, *(f"{size:,}" for size in sizes), _when(latest)))
    owner = "" if address.user_id is None else f" of user {address.user_id!r}"
    numbers = ("Turns", "Messages", "Tokens", "Latest")
    return Table(f"Session {address.session_id!r}{owner}", ("Scene", *numbers), rows, numbers)


def _instructions_table(scope: Scope) -> Table:
    with scope.read() as view:
        texts = {"task": task_texts(view, scope.scene), "system": view.system, "pin": view.pins}
        rows = [(kind, _masked(scope, text)) for kind in texts for text in texts[kind] if text]
    return Table("Instructions", ("Kind", "Text"), rows, prose=("Text",))


def _messages_table(scope: Scope) -> Table:
    with scope.read() as view:
        history, rows = view.history(scope.scene), []
        total = len(history.entries)
        for position in range(total)[-_LATEST_MESSAGES:]:
            entry = history.entries[position]
            message = entry.message
            calls = [call.written(partial(_masked, scope)) for call in message.tool_calls]
            text = " ".join([_masked(scope, message.text), *calls])
            rows.append(
                (str(history.turn_of(position)), _masked(scope, message.speaker), text, f"{entry.tokens:,}")
            )
    note = f"The latest {len(rows)} of {total:,}." if total > len(rows) else ""
    columns, numbers = ("Turn", "Speaker", "Text", "Tokens"), ("Turn", "Tokens")
    return Table("Messages", columns, rows, numbers, prose=("Text",), note=note if rows else "None yet.")


def _fact_row(scope: Scope, fact: Fact) -> tuple[str, ...]:
    words, value = _masked(scope, fact.text), fact.value or ""
    # Out of its sentence a secret has no cue to be found by, so it is known by having been masked there.
    if value.casefold() in fact.text.casefold() and value.casefold() not in words.casefold():
        value = "(masked)"
    status = "confirmed" if fact.confirmed and fact.status == "current" else fact.status
    return (
        fact.kind,
        _masked(scope, fact.key or ""),
        one_line(_masked(scope, value), _VALUE_CHARS),
        words,
        status,
    )


def _masked(scope: Scope, text: str) -> str:
    return scope.redactor.mask(text[:MASKED_CHARS])


def _when(at: datetime | None) -> str:
    return f"{at:%Y-%m-%d %H:%M}" if at else "-"
