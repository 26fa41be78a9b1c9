"""Taking one sentence, or one guest's messages, out of a session's events, and keeping them out when resent."""

import json
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from typing import Any
from zlib import crc32

from contextmode.messages import Message, map_strings, to_json
from contextmode.store.log import Event
from contextmode.store.payloads import PAYLOADS, MessageData, Payload, RecordData, SetState, Vectors
from contextmode.text.quoting import strip_injected
from contextmode.usage import NO_REQUEST, Receipt
from contextmode.view.entry import Entry
from contextmode.view.session_view import SessionView

ERASED = "[erased]"
"""What stands where words were erased, so that the model can tell that something is missing."""
_DISTINCTIVE_BYTES = 12
"""A shorter sentence, such as "Yes.", is erased only where it was said: elsewhere it means something else."""


def without_sentence(
    events: Sequence[Event], forms: Collection[str], sources: Collection[int]
) -> list[Event]:
    """Return the events with a sentence gone from every message and record, and nothing that was made from it.

    Args:
        forms: The sentence as it may be stored, such as with and without its secrets masked.
        sources: The log positions of the messages in this session that it was taken from.
    """
    spellings = sorted({*forms, *(json.dumps(form)[1:-1] for form in forms)}, key=len, reverse=True)
    is_distinctive = all(len(form.encode("utf-8", "replace")) >= _DISTINCTIVE_BYTES for form in forms)

    def erase(text: str) -> str:
        for spelling in spellings:
            text = text.replace(spelling, ERASED)
        return text

    def rewrite(event: Event, data: Payload) -> Event | None:
        if isinstance(data, RecordData):
            return _record_without(event, data, forms, erase, is_distinctive)
        is_source = isinstance(data, MessageData) and (data.amends or event.seq) in sources
        if not isinstance(data, MessageData | SetState) or not (is_source or is_distinctive):
            return event
        native = event.native and to_json(map_strings(json.loads(event.native), erase))
        return _rewritten(event, data, type(data).from_data(map_strings(data.to_data(), erase)), native)

    return _revised(events, rewrite)


def without_guest(events: Sequence[Event], user_id: str) -> list[Event]:
    """Return the events with a user's messages emptied, and nothing that was made from them."""
    theirs: set[int] = set()

    def rewrite(event: Event, data: Payload) -> Event | None:
        if isinstance(data, MessageData) and (data.user_id == user_id or data.amends in theirs):
            theirs.add(event.seq)
            blank = replace(data, text=ERASED, name=None, user_id=None, parts=(), framework=None, learn=False)
            return _rewritten(event, data, blank, None)
        return None if isinstance(data, RecordData) and theirs.intersection(data.sources) else event

    return _revised(events, rewrite)


def as_erased(sent: Sequence[Message], view: SessionView) -> Sequence[Message]:
    """Return a resent history with each message that lost words to an erasure in the form that is stored now."""
    if not view.rewritten:
        return sent
    places: defaultdict[int, list[int]] = defaultdict(list)
    for place, message in enumerate(sent):
        mark = checksum(message)
        if mark not in view.rewritten and message.text.startswith("<"):
            # The history may be one of our prompts, with memory in front of the message.
            mark = checksum(replace(message, text=strip_injected(message.text)))
        if mark in view.rewritten:
            places[mark].append(place)
    result = list(sent)
    for mark, found in places.items():
        entries = view.rewritten[mark]
        for place, entry in zip(_not_said_again(found, sent, entries, view), entries, strict=False):
            result[place] = entry.message
    return result


def checksum(message: Message | MessageData) -> int:
    """Return 32 bits by which a message is known when it is resent. Countless other texts have the same."""
    words = [message.role, message.text, *(arguments for _, _, arguments in message.tool_calls)]
    return crc32(" ".join(words).encode("utf-8", "replace"))


def _not_said_again(
    found: list[int], sent: Sequence[Message], entries: list[Entry], view: SessionView
) -> list[int]:
    """Of the places where a history has an erased message's words, return those that are that very message."""
    if ids := {entry.message.id for entry in entries if entry.message.id}:
        return [place for place in found if sent[place].id in ids or not sent[place].id]
    words = sent[found[0]]
    again = sum((e.message.role, e.message.text) == (words.role, words.text) for e in view.live if words.text)
    last_question = next((entry for entry in reversed(view.live) if entry.message.role == "user"), None)
    is_asked_now = found[-1] == len(sent) - 1 and words.role == "user" and last_question not in entries
    is_stored = last_question is not None and last_question.message.text == words.text
    return found[: max(0, len(found) - again - (is_asked_now and not is_stored))]


def _revised(events: Sequence[Event], rewrite: Callable[[Event, Payload], Event | None]) -> list[Event]:
    """Rewrite each event, and drop the summaries and vectors of the messages that this changes."""
    changed: set[int] = set()
    kept = []
    for event, data in _decoded(events):
        is_summary = isinstance(data, RecordData) and data.kind == "summary"
        made_from = (
            data.seqs if isinstance(data, Vectors) else getattr(data, "sources", ()) if is_summary else ()
        )
        if changed.isdisjoint(made_from) and (new := rewrite(event, data)):
            kept.append(new)
            if new != event and isinstance(data, MessageData):
                changed.add(data.amends or event.seq)
    return kept


def _decoded(events: Sequence[Event]) -> Iterator[tuple[Event, Payload]]:
    return ((event, PAYLOADS[event.kind].from_data(json.loads(event.data))) for event in events)


def _rewritten(event: Event, old: Payload, new: Payload, native: str | None) -> Event:
    """Return the event with new contents. Its counts and search terms are made again when it is next read."""
    before: list[Any] = [old.to_data(), event.native and json.loads(event.native)]
    if to_json(before) == to_json([new.to_data(), native and json.loads(native)]):
        return event
    if isinstance(old, MessageData) and isinstance(new, MessageData):
        new = replace(new, tokens=(), analysis=None, was=[*old.was, checksum(old)], extras=None)
        if new.signed and new.reasoning != old.reasoning:
            # The provider would refuse the changed reasoning, so it is not sent again.
            new.receipt = Receipt(*old.receipt or ())._replace(request=NO_REQUEST)
    return event._replace(data=to_json(new.to_data()), native=native, blob=None)


def _record_without(
    event: Event, data: RecordData, forms: Collection[str], erase: Callable[[str], str], is_distinctive: bool
) -> Event | None:
    if data.text in forms:
        return None
    # A long introduction is stored in part, and a long sentence may itself be one.
    lead = data.lead.strip("… ")
    new = replace(data, lead=ERASED if lead and any(lead in form for form in forms) else erase(data.lead))
    if is_distinctive and (text := erase(data.text)) != data.text:
        new = replace(new, text=text, key=None, value=None)
    return _rewritten(event, data, new, None)
