"""What is written beside a quotation that no longer holds. The quoted words themselves are never edited."""

from collections.abc import Callable, Iterable

from contextmode.distill.ledger import Ledger
from contextmode.distill.values import normal_value
from contextmode.modes.request import BuildRequest
from contextmode.records import Fact, Record
from contextmode.text.quoting import Labels
from contextmode.view.history import SceneHistory


def on_status(request: BuildRequest, fact: Fact) -> list[str]:
    """That a fact replaces another, or awaits confirmation."""
    record, labels = fact.record, request.labels
    notes = []
    if fact.replaces and record.origin != "app" and record.key and record.value:
        notes.append(_now(record, labels))
    if record.key in request.policy.confirm_keys and not fact.confirmed:
        notes.append(labels["unconfirmed"])
    return notes


def on_sentence(request: BuildRequest, record: Record) -> list[str]:
    """One sentence can state two things, and is still quoted when only one of them holds."""
    if len(record.sources) != 1:
        return []
    is_mine = record.session_id == request.session_id and record.scene is not None
    timeline = request.view if is_mine else request.user or request.view
    histories = timeline.histories.values() if record.scene is None else [timeline.history(record.scene)]
    notes: dict[str, None] = {}
    for ledger in (history.ledger for history in histories):
        for fact in ledger.ended_in(record.session_id, record.sources[0]):
            later = _last_word(ledger, fact) if fact.text == record.text else None
            if later and later.text != record.text:
                ended = request.labels["ended"].format(value=fact.value or fact.key or "…")
                # What ended it was not promoted, so its words stay in their scene.
                notes[ended if record.scene is None else f"{ended}: {_news(later, request.labels)}"] = None
    return list(notes)


def on_message(
    history: SceneHistory, position: int, labels: Labels, session_id: str, mask: Callable[[str], str]
) -> str:
    """What has changed of the things that a message says, or repeats from the one before it."""
    if not (outdated := history.outdated(position)):
        return ""
    notes: dict[str, None] = {}
    for fact in outdated:
        later = _last_word(history.ledger, fact)
        if later and (later.session_id, later.sources) != (fact.record.session_id, fact.record.sources):
            news = _news(later, labels)
            news = news if later.session_id == session_id else mask(news)
            is_withdrawal = later.action == "withdraw"
            notes[
                f"{labels['withdrawn']}: {news}" if is_withdrawal else labels["outdated"].format(change=news)
            ] = None
    return bracketed(notes)


def bracketed(notes: Iterable[str]) -> str:
    text = "; ".join(notes)
    return text and f"({text})"


def _last_word(ledger: Ledger, fact: Fact) -> Record | None:
    """The record that now stands in a fact's place, unless it says the same again."""
    later, record = ledger.successor(fact), fact.record
    if later is None or later.action == "withdraw" or record.action == "withdraw":
        return later
    return (
        None
        if normal_value(later.value or later.text) == normal_value(record.value or record.text)
        else later
    )


def _news(later: Record, labels: Labels) -> str:
    if later.action != "withdraw" and later.key and later.value and not later.standing:
        return _now(later, labels)
    return later.text


def _now(record: Record, labels: Labels) -> str:
    return str(labels["now"].format(key=labels["keys"].get(record.key, record.key), value=record.value))
