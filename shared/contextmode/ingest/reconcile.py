"""Bringing the log into line with a history that the caller keeps."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from itertools import groupby

from contextmode.ingest.align import Alignment, align, revive
from contextmode.ingest.batch import Analysed, Batch
from contextmode.messages import Message, is_text_part
from contextmode.store.tombstones import after_expired
from contextmode.text.quoting import LABELS, strip_injected
from contextmode.view.entry import Entry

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
            system.append(text)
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
    analyse: Callable[[Message], Analysed],
    *,
    replace: bool,
    retire: bool,
) -> None:
    view = batch.view
    alignments = (
        align(sent, live, replace=replace, head_expired=bool(view.tombstones))
        for live in _readings(batch, sent)
    )
    best: Alignment | None = None
    for alignment in alignments:
        if best is None or alignment.evidence >= best.evidence:
            best = alignment
        if not best.retire and best.evidence:
            break
    assert best is not None
    if view.tombstones and not best.evidence:
        best = align(after_expired(sent, view.tombstones), view.live, replace=replace, head_expired=True)
    if not retire:
        # An import adds what is missing, and has no say over what is there.
        rest = [item for item in revive(best.rest, best.retire, batch.scene) if isinstance(item, Message)]
        best = Alignment([], rest, best.evidence)
    if best.retire:
        batch.add_setting("retire", {"seqs": [entry.seq for entry in best.retire]})
    retired = [entry for key in sorted(view.retired) if (entry := view.entry(key))] if best.rest else []
    items = revive(best.rest, best.retire + retired, batch.scene)
    new = [item for item in items if isinstance(item, Message)]
    dated = iter(_dated(new))
    for is_known, group in groupby(items, key=lambda item: isinstance(item, Entry)):
        if is_known:
            batch.add_setting("restore", {"seqs": [item.seq for item in group if isinstance(item, Entry)]})
        else:
            for _ in group:
                batch.add_message(analyse(next(dated)))


def _readings(batch: Batch, sent: Sequence[Message]) -> Iterator[Sequence[Entry]]:
    """What the caller's list may be a copy of, widest first. What it never held, it cannot have removed."""
    view = batch.view
    yield view.live
    scene = view.thread(batch.scene).entries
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
