"""Lining up a resent list with the log: which messages are stored, and which its caller gave up. No I/O."""

from collections import defaultdict, deque
from collections.abc import Sequence
from itertools import islice, pairwise, takewhile
from typing import NamedTuple

from contextmode.messages import Message
from contextmode.store.tombstones import after_expired
from contextmode.view.entry import Entry
from contextmode.view.session_view import SessionView
from contextmode.write.lineage import HEAD, Lineage, framework_of
from contextmode.write.overlap import CANDIDATES, MERGES, Intent, OverlapFinder, is_same


class Alignment(NamedTuple):
    sent: Sequence[Message]
    """The list, without a head that has expired."""
    entries: list[Entry | None]
    """For each of its messages, the stored one, which may be retired. None for a new message."""
    settled: int
    """How many at its start stay where they are in the log. The others go to its end."""
    given_up: list[Entry]
    """The live messages that the caller once had, and has edited, removed or forked away."""


def align(sent: Sequence[Message], view: SessionView, scene: str, intent: Intent) -> Alignment:
    """Line `sent` up with a session. What is missing from its head was trimmed, and stays."""
    greeting = _greeting(sent, view.live) if intent in MERGES else []
    live = [entry for entry in view.live if entry not in greeting] if greeting else view.live
    own = sent[len(greeting) :]
    overlap = (finder := OverlapFinder(own, live, view, scene, intent)).find()
    if view.tombstones and (overlap is None or (overlap.skipped and live[0] in overlap.entries[:1])):
        own = own[overlap.skipped :] if overlap else after_expired(own, view.tombstones)
        overlap = (finder := OverlapFinder(own, live, view, scene, intent)).find()

    matched, suspects = [], set[Entry]()
    if overlap and not overlap.skipped:
        matched = overlap.entries
    elif overlap and is_same(own[0], live[0].message):
        matched = finder.follow(0, 0)
    elif overlap and overlap.entries:
        # The list's first messages are edits of those before the overlap, or older than anything stored.
        suspects = finder.lineage.subtrees([finder.lineage.ancestor(overlap.entries[0], overlap.skipped)])
    rest = own[len(matched) :]
    if overlap and matched[-1:] != live[-1:]:
        ids = {message.id for message in rest if message.id}
        tops = [entry for entry in live if entry.message.id in ids] if ids else []
        suspects |= finder.lineage.subtrees(
            [*tops, *(finder.lineage.children[matched[-1]] if matched else ())]
        )
    if intent == "replace" or (intent == "import" and overlap):
        suspects.update(_within_reach(own, live, matched, scene if intent == "replace" else None))
    suspects.difference_update(matched)

    in_doubt = [entry for entry in live if entry in suspects] if suspects else []
    retired = finder.retired if rest else []
    keeps_ids = bool(matched) and matched[-1].message.id == own[len(matched) - 1].id
    entries = [*matched, *_recognise(rest, [*in_doubt, *retired], scene, keeps_ids)]
    if in_doubt:
        suspects.difference_update(entries)
    if suspects and intent in MERGES:
        is_overtaken = intent == "overtaken" or _goes_on_with_a_turn(own, entries, finder.lineage, retired)
        suspects -= _never_held(own, entries, finder.lineage, is_overtaken)
    given_up = [entry for entry in in_doubt if entry in suspects]
    settled = _settled(own, matched, view.history(matched[-1].scene).entries, suspects) if matched else 0
    return Alignment([*sent[: len(greeting)], *own], [*greeting, *entries], len(greeting) + settled, given_up)


def last_question(messages: Sequence[Message]) -> int:
    """Where the last user message is, or -1."""
    return next(
        (number for number in range(len(messages) - 1, -1, -1) if messages[number].role == "user"), -1
    )


def _greeting(sent: Sequence[Message], live: Sequence[Entry]) -> list[Entry]:
    """The stored copy of what the assistant says before the list's first question.

    An application may open every call with it, so sharing it is no sign that two lists are one history.
    """
    if sent and live and sent[0].id and sent[0].id == live[-1].message.id and live[-1].follows:
        return []  # The list goes on from the last reply.
    said = list(takewhile(lambda message: message.is_final_reply, sent))
    for position, entry in enumerate(live) if 0 < len(said) < len(sent) else ():
        if entry.follows == HEAD or not position:
            stored = list(live[position : position + len(said)])
            if len(stored) == len(said) and all(
                map(is_same, said, (each.message for each in stored), strict=True)
            ):
                return stored
    return []


def _within_reach(
    sent: Sequence[Message], live: Sequence[Entry], matched: Sequence[Entry], scene: str | None
) -> Sequence[Entry]:
    """The messages from the list's start on. With a `scene`, only its own, in the list's framework if any are."""
    entries = live[live.index(matched[0]) :] if matched else live
    if scene is None:
        return entries
    entries = [entry for entry in entries if entry.scene == scene]
    framework = next((message.native.framework for message in sent if message.native), None)
    return [entry for entry in entries if framework and framework_of(entry) == framework] or entries


def _recognise(
    rest: Sequence[Message], stored: Sequence[Entry], scene: str, keeps_ids: bool
) -> list[Entry | None]:
    """For each message after the overlap, the one among `stored` that it repeats.

    In a list that `keeps_ids` from call to call, the same words under a new id were said anew.
    """
    by_text: defaultdict[str, deque[Entry]] = defaultdict(deque)
    by_id: dict[tuple[str | None, str], Entry] = {}
    for entry in stored:
        by_text[entry.message.text].append(entry)
        by_id.setdefault((entry.message.id, entry.message.text), entry)
    ids, question = {message.id for message in rest if message.id}, last_question(rest)
    found: list[Entry | None] = []
    for number, message in enumerate(rest):
        own = by_id.pop((message.id, message.text), None) if message.id else None
        same = [e for e in islice(by_text.get(message.text, ()), CANDIDATES) if e.message.id not in ids]
        if own:
            same = [own]
        elif message.id and (keeps_ids or number == question == len(rest) - 1):
            same = [entry for entry in same if not entry.message.id]
        if not own and number == question == len(rest) - 1:
            same = [entry for entry in same if entry.scene == scene]
        elif not own and number > question:
            asked = found[question] if question >= 0 else None
            same = [entry for entry in same if entry.scene == (asked.scene if asked else scene)]
        found.append(next((entry for entry in same if is_same(message, entry.message)), None))
        if found[-1]:
            by_text[message.text].remove(found[-1])
    return found


def _never_held(
    sent: Sequence[Message], entries: Sequence[Entry | None], lineage: Lineage, is_overtaken: bool
) -> set[Entry]:
    """The turns that branch off the list, and came from calls that overlapped with its own."""
    held = set(entries)
    # Where the list goes on as it did before, it has not just left the other branches there.
    passed = [
        x for x, following in pairwise(entries) if x and following and lineage.parents.get(following) is x
    ]
    if is_overtaken:
        passed = [entry for entry in entries if entry]
    edited = {message.id for message in sent if message.id}
    return lineage.subtrees(
        child
        for entry in passed
        for child in lineage.children.get(entry, ())
        if child not in held and child.message.id not in edited
    )


def _goes_on_with_a_turn(
    sent: Sequence[Message], entries: Sequence[Entry | None], lineage: Lineage, retired: Sequence[Entry]
) -> bool:
    """Whether the list only brings the first reply or result to a turn that was waiting for one."""
    known = len(entries)
    while known and entries[known - 1] is None and sent[known - 1].role != "user":
        known -= 1
    last = entries[known - 1] if known else None
    if last is None or known == len(entries) or last.message.is_final_reply or not all(entries[:known]):
        return False
    if any(lineage.parents.get(entry, before) is not before for before, entry in pairwise(entries) if entry):
        return False  # It also lacks something from between two of its messages.
    after = [*lineage.children.get(last, ()), *(entry for entry in retired if entry.follows == last.seq)]
    return all(entry.message.role == "user" for entry in after)


def _settled(
    sent: Sequence[Message], matched: Sequence[Entry], scene: Sequence[Entry], given_up: set[Entry]
) -> int:
    """How many of the matched messages stay in place. A turn that goes on moves past those said meanwhile."""
    count = len(matched)
    is_over = sent[count].role == "user" if count < len(sent) else sent[-1].is_final_reply
    if is_over or next(entry for entry in reversed(scene) if entry not in given_up) is matched[-1]:
        return count
    return max(0, last_question(sent[:count]))
