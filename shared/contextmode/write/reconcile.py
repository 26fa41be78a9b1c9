"""Bringing the log into line with a history that the caller keeps."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from itertools import groupby

from contextmode.messages import Message, to_json
from contextmode.store.payloads import Link, Restore, Retire
from contextmode.view.entry import Entry
from contextmode.write.align import Alignment, align, last_question
from contextmode.write.batch import Analysed, Batch
from contextmode.write.lineage import HEAD, Lineage
from contextmode.write.overlap import Intent


def reconcile(
    batch: Batch,
    given: Sequence[Message],
    intent: Intent,
    admit: Callable[[Message], Message],
    analyse: Callable[[Message], Analysed],
) -> list[Message]:
    """Add the events that make the log agree with a list, and return the messages that were new."""
    alignment = sent, entries, settled, given_up = align(given, batch.view, batch.scene, intent)
    numbers = [number for number in range(settled, len(sent)) if entries[number] is None]
    new = dict(zip(numbers, _dated([sent[number] for number in numbers]), strict=True))
    # An import adds what is missing, and has no say over what is there or was retired.
    is_import = intent == "import"
    scenes = {} if is_import else _scenes(alignment, batch.scene)
    if given_up and not is_import:
        batch.add(Retire([entry.seq for entry in given_up]))

    seqs = [entry.seq if entry else HEAD for entry in entries]
    for is_new, run in groupby(range(settled, len(sent)), key=new.__contains__):
        if is_new:
            for number in run:
                analysed = analyse(admit(new[number]))
                analysed.data.follows = seqs[number - 1] if number else HEAD
                seqs[number] = batch.add_message(analysed, scenes.get(number))
        elif not is_import:
            batch.add(Restore([seqs[number] for number in run]))
    if not is_import:
        _link(batch, entries, seqs, settled if intent == "replace" else 0)
        for message, entry in zip(sent, entries, strict=True):
            if entry and message.native and (current := _amended(entry.message, message, admit)):
                batch.amend_message(entry, analyse(current))
    return list(new.values())


def retire_history(batch: Batch, ids: Collection[str]) -> None:
    """Retire the whole of the list that held the messages with these ids, with any head that it had trimmed."""
    live = batch.view.live
    lineage = Lineage(live, chain_added=False)
    held = {entry for entry in live if entry.message.id in ids}
    roots = (root for root in lineage.children[None] if not held.isdisjoint(lineage.subtrees([root])))
    if seqs := sorted(entry.seq for entry in lineage.subtrees(roots)):
        batch.add(Retire(seqs))


def _link(batch: Batch, entries: Sequence[Entry | None], seqs: Sequence[int], start: int) -> None:
    """Record the list's order for the stored messages from `start` on, where the log does not have it."""
    pairs = zip(entries[max(1, start) :], seqs[max(1, start) - 1 :], strict=False)
    if links := [(entry.seq, before) for entry, before in pairs if entry and entry.follows != before]:
        batch.add(Link(links))


def _scenes(alignment: Alignment, current: str) -> dict[int, str]:
    """The scene of each new message. An edit of an earlier turn stays in that turn's, wherever the caller is now."""
    sent, entries, settled, given_up = alignment
    edited = {entry.message.id: entry.scene for entry in given_up if entry.message.id}
    question, following = last_question(sent), {len(sent) - 1: current}
    for number in range(len(sent) - 2, settled - 1, -1):
        entry = entries[number + 1]
        following[number] = entry.scene if entry else following[number + 1]
    before = entries[settled - 1] if settled else None
    scenes, scene = {}, before.scene if before else current
    for number in range(settled, len(sent)):
        if entry := entries[number]:
            scene = entry.scene
            continue
        if number >= question:
            scene = current
        elif sent[number].role == "user":
            scene = edited.get(sent[number].id or "", following[number])
        scenes[number] = scene
    return scenes


def _amended(stored: Message, sent: Message, admit: Callable[[Message], Message]) -> Message | None:
    """The stored message in its new form, if the framework that gave it now gives the same words differently."""
    old = stored.native
    if not (old and sent.native and old.framework == sent.native.framework):
        return None
    before = old.data()
    if sent.name == stored.name and sent.native.data() == before:
        return None
    sent = admit(sent)
    # What is stored may be masked, its JSON has lists for tuples, and NaN equals nothing.
    if sent.name == stored.name and to_json(sent.native and sent.native.data()) == to_json(before):
        return None
    return replace(sent, id=stored.id, at=stored.at, priority=stored.priority, receipt=stored.receipt)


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
