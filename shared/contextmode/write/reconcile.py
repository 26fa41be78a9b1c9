"""Bringing the log into line with a history that the caller keeps."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from itertools import groupby, islice

from contextmode.messages import Message, is_text_part, to_json
from contextmode.store.payloads import Restore, Retire
from contextmode.store.tombstones import after_expired
from contextmode.text.quoting import LABELS, strip_injected
from contextmode.view.entry import Entry
from contextmode.write.align import (
    Alignment,
    Intent,
    added_aside,
    adopted,
    align,
    last_question,
    revive,
    with_open_turn_last,
)
from contextmode.write.batch import Analysed, Batch, check_size

_COMPARED_PAYLOADS = 8
_FILLERS = {labels[name] for labels in LABELS.values() for name in ("start", "no_result")}
_NOTED = {labels["noted"] for labels in LABELS.values()}


def own_words(messages: Sequence[Message]) -> tuple[list[str], list[Message]]:
    """A list's system texts, and its other messages without anything that one of our prompts added."""
    system: list[str] = []
    kept: list[Message] = []
    carrier = -2
    for number, message in enumerate(messages):
        text = message.text
        if message.role == "system":
            system.append(check_size(message).text)
        elif text.startswith("<") and message.role == "user" and (own := strip_injected(text)) != text:
            message = _without_preface(message, own)
            if (message.text or message.parts) and message.text not in _FILLERS:
                kept.append(message)
            else:
                carrier = number
        elif len(text) > 50 or not (text in _FILLERS or (carrier == number - 1 and text in _NOTED)):
            kept.append(message)
    return system, kept


def reconcile(
    batch: Batch,
    sent: Sequence[Message],
    intent: Intent,
    admit: Callable[[Message], Message],
    analyse: Callable[[Message], Analysed],
) -> list[Message]:
    """Add the events that make the log agree with `sent`, and return the messages that were new."""
    view = batch.view
    matched, left_over, rest, _ = _best_alignment(batch, sent, intent)
    retired = [entry for key in sorted(view.retired) if (entry := view.entry(key))] if rest else []
    known = revive(rest, [*left_over, *retired], batch.scene)
    new = _dated([message for message, entry in zip(rest, known, strict=True) if entry is None])
    if intent == "import":
        # An import adds what is missing, and has no say over what is there or was retired.
        for message in new:
            batch.add_message(analyse(admit(message)))
        return new
    if left_over:
        batch.add(Retire([entry.seq for entry in left_over]))
    placed = zip(new, _scenes(rest, known, matched[1], left_over, batch.scene), strict=True)
    for is_known, group in groupby(known, key=bool):
        if is_known:
            batch.add(Restore([entry.seq for entry in group if entry]))
        else:
            for message, scene in islice(placed, len(list(group))):
                batch.add_message(analyse(admit(message)), scene)
    revived = [(message, entry) for message, entry in zip(rest, known, strict=True) if entry]
    for message, entry in [*_worth_comparing(*matched), *revived]:
        if current := _amended(entry.message, message, admit):
            batch.amend_message(entry, analyse(current))
    for message, entry in adopted(*matched):
        batch.amend_message(entry, analyse(replace(entry.message, id=message.id)))
    return new


def _best_alignment(batch: Batch, sent: Sequence[Message], intent: Intent) -> Alignment:
    """The reading that accounts for most of the list. Among equals the narrowest, which retires least."""
    view = batch.view
    tried: list[Alignment] = []
    aside: set[Entry] = set()
    for live in _readings(batch, sent):
        alignment = align(sent, live, intent, head_expired=bool(view.tombstones))
        if not tried and alignment.left_over and intent == "merge":
            aside = added_aside(sent, live)
        if aside:
            held = [entry for entry in live if entry not in aside]
            alignment = align(sent, held, intent, head_expired=bool(view.tombstones))
            alignment = with_open_turn_last(alignment, live, aside)
        tried.append(alignment)
        if tried[0].overlaps and not tried[0].left_over:
            break
    best = tried[0] if len(tried) == 1 else max(reversed(tried), key=partial(_recognised, batch.scene))
    if view.tombstones and not best.overlaps:
        return align(after_expired(sent, view.tombstones), view.live, intent, head_expired=True)
    return best


def _recognised(scene: str, alignment: Alignment) -> int:
    """How many of the list's messages a reading holds, apart from a last question, which may be new."""
    (matched, _), left_over, rest, overlaps = alignment
    if not overlaps:
        return -1
    found = [True] * len(matched) + list(map(bool, revive(rest, left_over, scene)))
    return sum(found[:-1] if (rest or matched)[-1].role == "user" else found)


def _scenes(
    rest: Sequence[Message],
    known: Sequence[Entry | None],
    before: Sequence[Entry],
    left_over: Sequence[Entry],
    current: str,
) -> list[str]:
    """The scene of each new message. An edit of an earlier turn stays in that turn's, wherever the caller is now."""
    edited = {entry.message.id: entry.scene for entry in left_over if entry.message.id}
    following, question = [current] * len(rest), last_question(rest)
    for number in range(len(rest) - 2, -1, -1):
        entry = known[number + 1]
        following[number] = entry.scene if entry else following[number + 1]
    scenes, scene = [], before[-1].scene if before else current
    for number, (message, entry) in enumerate(zip(rest, known, strict=True)):
        if entry:
            scene = entry.scene
            continue
        if number >= question:
            scene = current
        elif message.role == "user":
            scene = edited.get(message.id or "", following[number])
        scenes.append(scene)
    return scenes


def _worth_comparing(sent: Sequence[Message], stored: Sequence[Entry]) -> list[tuple[Message, Entry]]:
    """The latest messages, and any whose reasoning changed. To make every payload would take too long."""
    pairs = zip(sent[:-_COMPARED_PAYLOADS], stored, strict=False)
    earlier = [(message, entry) for message, entry in pairs if message.reasoning != entry.message.reasoning]
    return [*earlier, *zip(sent[-_COMPARED_PAYLOADS:], stored[-_COMPARED_PAYLOADS:], strict=True)]


def _amended(stored: Message, sent: Message, admit: Callable[[Message], Message]) -> Message | None:
    """The stored message in its new form, if the framework that gave it now gives the same words differently."""
    old = stored.native
    if not (old and sent.native and old.framework == sent.native.framework and sent.text == stored.text):
        return None
    sent = admit(sent)
    payload, before = sent.native and sent.native.data(), old.data()
    # Stored JSON has lists for tuples, and NaN equals nothing.
    if sent.name == stored.name and (payload == before or to_json(payload) == to_json(before)):
        return None
    return replace(sent, id=stored.id, at=stored.at, priority=stored.priority)


def _readings(batch: Batch, sent: Sequence[Message]) -> Iterator[Sequence[Entry]]:
    """What the caller's list may be a copy of, widest first. What it never held, it cannot have removed."""
    view = batch.view
    yield view.live
    scene = view.history(batch.scene).entries
    if len(scene) < len(view.live):
        yield scene
    if framework := next((message.native.framework for message in sent if message.native), None):
        for entries in (view.live, scene) if len(scene) < len(view.live) else (scene,):
            own = [
                entry
                for entry in entries
                if entry.message.native and entry.message.native.framework == framework
            ]
            if 0 < len(own) < len(entries):
                yield own


def _dated(new: list[Message]) -> list[Message]:
    """One turn is happening now. More is an import, whose dates are unknown but for an open question's."""
    is_live = sum(message.role == "user" for message in new) <= 1
    now = datetime.now(UTC)
    return [
        replace(message, at=now)
        if message.at is None and (is_live or (message is new[-1] and message.role == "user"))
        else message
        for message in new
    ]


def _without_preface(message: Message, text: str) -> Message:
    parts = message.parts
    if parts and is_text_part(parts[0]):
        first = strip_injected(parts[0]["text"])
        parts = ({**parts[0], "text": first}, *parts[1:]) if first else parts[1:]
        text = "\n".join(part["text"] for part in parts if is_text_part(part))
    # The native payload holds the injected text too.
    return replace(message, text=text, parts=parts, native=None)
