"""What is written beside a quotation. The quoted words themselves are never edited.

"Outdated" and "withdrawn" are claims, and follow only from what the ledger has ended. All else is quoted as "later".
"""

from collections.abc import Callable, Iterable

from contextmode.distill.ledger import Ledger
from contextmode.distill.values import normal_value
from contextmode.messages import Message
from contextmode.modes.request import BuildRequest
from contextmode.policy import Policy
from contextmode.records import Fact, Record
from contextmode.text.quoting import Labels
from contextmode.view.history import SceneHistory
from contextmode.view.timeline import Timeline

_MEDIA = {
    "image": "image",
    "audio": "audio",
    "video": "video",
    "file": "file",
    "document": "file",
    "media": "file",
}
"""A word in the type of a content part, and the label for a part of that type."""
_LONGEST_FILE_NAME = 80


def on_status(request: BuildRequest, fact: Fact) -> list[str]:
    """That a fact replaces another, or awaits confirmation."""
    record, labels = fact.record, request.labels
    notes = []
    if (
        fact.replaces
        and record.action == "correct"
        and record.origin != "app"
        and record.key
        and record.value
    ):
        notes.append(_now(record, labels))
    if record.key in request.policy.confirm_keys and not fact.confirmed:
        notes.append(labels["unconfirmed"])
    return notes


def on_sentence(request: BuildRequest, record: Record) -> list[str]:
    """One sentence can state two things, and is still quoted when only one of them holds."""
    if len(record.sources) != 1:
        return []
    timeline = _timeline(request, record)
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


def later_words(request: BuildRequest, fact: Fact) -> list[Record]:
    """Return the later words to quote with a fact. A promoted fact has none, since they stay in their scene."""
    record = fact.record
    if record.scene is None or record.origin == "app" or record.kind in ("summary", "follow-up"):
        return []
    return _timeline(request, record).history(record.scene).ledger.later_words(record)


def on_later(later: Record, earlier: Record, labels: Labels, policy: Policy | None = None) -> str:
    """Quote later words, with their date if that is another day."""
    days = [at and (policy.local(at) if policy else at).date() for at in (earlier.at, later.at)]
    is_dated = policy and days[1] and days[0] != days[1]
    text = f"{later.lead} {later.text}".lstrip()
    return str(labels["later on" if is_dated else "later"].format(day=days[1], text=text))


def on_attachments(message: Message, labels: Labels) -> list[str]:
    """Name the attachments that a quotation of the message's text leaves out."""
    notes = []
    for part in message.parts:
        kind = next((_MEDIA[word] for word in _MEDIA if word in str(part.get("type"))), None)
        if kind:
            inner = part.get("file")
            name = (inner if isinstance(inner, dict) else part).get("filename") or part.get("title") or ""
            what = f"{labels['media'][kind]} {str(name)[:_LONGEST_FILE_NAME]}".rstrip()
            notes.append(labels["not shown"].format(what=what))
    return notes


def on_message(
    history: SceneHistory, position: int, labels: Labels, session_id: str, mask: Callable[[str], str]
) -> str:
    """Say what a quotation of a message lacks: its attachments, and what has since been said of its words."""
    entry, ledger = history.entries[position], history.ledger
    notes = dict.fromkeys(on_attachments(entry.message, labels)) if entry.message.parts else {}
    if not ledger.revision:
        return bracketed(notes)
    spoken: list[Record] = []
    for fact in history.outdated(position):
        later = _last_word(ledger, fact)
        if not later or (later.session_id, later.sources) == (fact.record.session_id, fact.record.sources):
            continue
        news = _news(later, labels) if later.session_id == session_id else mask(_news(later, labels))
        if later.origin != "app" and (later.action == "state" or later.kind == "follow-up"):
            spoken.append(later)
        elif later.action == "withdraw":
            notes[labels["withdrawn"] + ("" if later.text == fact.text else f": {news}")] = None
        else:
            notes[labels["outdated"].format(change=news)] = None
    for later in spoken + history.later_words(position):
        note = on_later(later, later, labels)
        notes[note if later.session_id == session_id else mask(note)] = None
    return bracketed(notes)


def bracketed(notes: Iterable[str]) -> str:
    text = "; ".join(notes)
    return text and f"({text})"


def _timeline(request: BuildRequest, record: Record) -> Timeline:
    is_mine = record.session_id == request.session_id and record.scene is not None
    return request.view if is_mine else request.user or request.view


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
    is_sure = later.action == "correct" or (later.action == "state" and later.origin == "app")
    if is_sure and later.key and later.value and not later.standing:
        return _now(later, labels)
    return later.text


def _now(record: Record, labels: Labels) -> str:
    return str(labels["now"].format(key=labels["keys"].get(record.key, record.key), value=record.value))
