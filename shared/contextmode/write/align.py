"""Lining up a history that the caller resent with the one that is stored. No I/O."""

from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Literal, NamedTuple

from contextmode.assemble.shrink import SHORTENED
from contextmode.messages import Message, is_text_part
from contextmode.text.outlines import parse
from contextmode.view.entry import Entry

Intent = Literal["merge", "replace", "import"]

_CANDIDATES = 50
_STOCK_PHRASE_BYTES = 24


class Alignment(NamedTuple):
    matched: tuple[Sequence[Message], Sequence[Entry]]
    """The messages before the divergence, as sent and as stored."""
    left_over: Sequence[Entry]
    """What is stored from the divergence on."""
    rest: Sequence[Message]
    """What was sent from the divergence on."""
    overlaps: bool


class _Match(NamedTuple):
    skipped: int
    """Where it starts in the list that was sent."""
    position: int
    """Where it starts in the log."""
    length: int


def is_same(sent: Message, stored: Message) -> bool:
    """Whether two messages say the same. Ids are left to the caller: a stateless client makes new ones."""
    if sent.role != stored.role or sent.tool_call_id != stored.tool_call_id:
        return False
    if sent.text != stored.text:
        # One of our prompts may have shortened it, for a caller who keeps prompts as history.
        return sent.text.endswith("]") and SHORTENED in sent.text[-40:]
    if sent.tool_calls != stored.tool_calls and _calls(sent) != _calls(stored):
        return False
    return sent.parts == stored.parts or _media(sent) == _media(stored)


def align(sent: Sequence[Message], live: Sequence[Entry], intent: Intent, *, head_expired: bool) -> Alignment:
    """Where `sent` leaves `live`. What is missing from its head was trimmed, and stays."""
    match = (_from_first(sent, live, intent) or _from_later(sent, live)) if sent and live else None
    if match is None:
        return Alignment(((), ()), list(live) if intent == "replace" else [], sent, False)
    skipped, start, run = match
    if skipped and head_expired and start == 0:
        sent = sent[skipped:]
    elif skipped:
        # Its first messages are edits of those before the match, or older than anything stored.
        start = 0 if is_same(sent[0], live[0].message) else max(0, start - skipped)
        run = _run(sent, 0, live, start)
    left_over = live[start + run :]
    stops_short = intent == "merge" and left_over and run == len(sent) and sent[-1].is_final_reply
    if stops_short and live[start + run - 1].resent and not left_over[0].resent:
        left_over = []  # The same list again after the conversation went on: it never held what followed.
    return Alignment((sent[:run], live[start : start + run]), left_over, sent[run:], True)


def revive(rest: Sequence[Message], retired: Sequence[Entry], scene: str) -> list[Entry | None]:
    """For each message, the retired one that it repeats."""
    by_text: defaultdict[str, deque[Entry]] = defaultdict(deque)
    for entry in retired:
        by_text[entry.message.text].append(entry)
    question = last_question(rest)
    found: list[Entry | None] = []
    for number, message in enumerate(rest):
        same = [e for e in islice(by_text.get(message.text, ()), _CANDIDATES) if is_same(message, e.message)]
        if message.id and (own := [entry for entry in same if entry.message.id == message.id]):
            same = own
        elif number == question == len(rest) - 1:
            # The same words under a new id, or in another scene, were typed anew.
            same = [entry for entry in same if entry.scene == scene and not (message.id and entry.message.id)]
        elif number > question:
            asked = found[question] if question >= 0 else None
            same = [entry for entry in same if entry.scene == (asked.scene if asked else scene)]
        found.append(same[0] if same else None)
        if same:
            by_text[message.text].remove(same[0])
    return found


def added_aside(sent: Sequence[Message], live: Sequence[Entry]) -> set[Entry]:
    """The turns that another writer added while the caller kept this list.

    They have no id, in a list that keeps its ids. Any other turn that is missing may have been edited out.
    """
    ids = {message.id for message in sent if message.id}
    if not any(entry.resent and entry.message.id in ids for entry in live):
        return set()
    stored_ids = {entry.message.id for entry in live if entry.message.id}
    unknown: defaultdict[str, list[int]] = defaultdict(list)
    for position, message in enumerate(sent):
        if message.id not in stored_ids:
            unknown[message.text].append(position)
    aside: set[Entry] = set()
    is_aside = False
    for position in range(next(p for p, entry in enumerate(live) if entry.resent) + 1, len(live)):
        entry, message = live[position], live[position].message
        is_claimed = message.id in ids or (message.id and message.role == "user")
        if is_claimed or (entry.resent and message.role != "tool"):
            is_aside = False
        elif _opens_unnamed(live, position) and (message.role == "user" or not is_aside):
            # The caller may have copied the turn into its list, under ids of its own.
            length = 2 if message.role == "user" and position + 1 < len(live) else 1
            opening = live[position : position + length]
            if opening[-1].message.role == "user":
                opening = opening[:1]
            is_aside = all(_run(sent, p, opening, 0) < len(opening) for p in unknown.get(message.text, ()))
        if is_aside:
            aside.add(entry)
    return aside


def adopted(sent: Sequence[Message], stored: Sequence[Entry]) -> Iterator[tuple[Message, Entry]]:
    """The matched turns that were added aside. They take the list's ids, so that it can remove them later."""
    positions = (
        p for p, entry in enumerate(stored) if entry.resent and entry.message.id == (sent[p].id or "")
    )
    for position in range(next(positions, len(stored)) + 1, len(stored)):
        if not stored[position].resent and sent[position].id and _opens_unnamed(stored, position):
            yield sent[position], stored[position]


def with_open_turn_last(alignment: Alignment, live: Sequence[Entry], aside: set[Entry]) -> Alignment:
    """A turn that is resumed or run again moves past those that were added aside, to be the current one."""
    (sent, stored), left_over, rest, overlaps = alignment
    start = last_question(sent)
    if start < 0 or last_question(rest) >= 0 or (not rest and sent[-1].is_final_reply):
        return alignment
    if aside.isdisjoint(live[live.index(stored[start]) :]):
        return alignment
    moved = [*stored[start:], *left_over]
    return Alignment((sent[:start], stored[:start]), moved, [*sent[start:], *rest], overlaps)


def last_question(messages: Sequence[Message]) -> int:
    """Where the last user message is, or -1."""
    return next(
        (position for position in range(len(messages) - 1, -1, -1) if messages[position].role == "user"), -1
    )


def _from_first(sent: Sequence[Message], live: Sequence[Entry], intent: Intent) -> _Match | None:
    """The best match that begins with the list's first message."""
    first, top = sent[0], _Match(0, 0, _run(sent, 0, live, 0))
    if top.length == len(live) or (first.id and first.id == live[0].message.id):
        return top
    text, first_id = first.text, first.id or object()
    positions = [
        p for p, entry in enumerate(live) if entry.message.text == text or entry.message.id == first_id
    ]
    for position in reversed(positions):
        if live[position].message.id == first_id:
            return _Match(0, position, _run(sent, 0, live, position))
    middle = (
        _Match(0, position, _run(sent, 0, live, position))
        for position in positions[-_CANDIDATES:]
        if position
    )
    ranked = []
    for match in (top, *middle, *islice(_to_the_end(sent, live, positions), 1)):
        variety = len({message.text for message in sent[: match.length]})
        retires_nothing = match.position + match.length == len(live)
        if match.length and (retires_nothing or _is_convincing(match, variety, sent, live, intent)):
            # "Go on", "OK", "go on" matches in many places, and says no more than "go on", "OK".
            weight = variety if intent == "merge" else match.length
            ranked.append((weight, retires_nothing, match.length, match.position == 0, match))
    return max(ranked)[-1] if ranked else None


def _is_convincing(
    match: _Match, variety: int, sent: Sequence[Message], live: Sequence[Entry], intent: Intent
) -> bool:
    """Whether a match by content is enough to retire what follows it. A stray "yes" or "thanks" is not."""
    if variety > 2 or (intent == "import" and match.length == len(sent)):
        return True
    if match.position:
        return False
    if variety == 2 or intent == "replace":
        return True
    is_only_turn = not any(entry.message.role == "user" for entry in islice(live, 1, None))
    is_specific = len(sent[0].text.encode("utf-8", "replace")) > _STOCK_PHRASE_BYTES
    return len(sent) > 1 and (is_only_turn or is_specific)


def _to_the_end(sent: Sequence[Message], live: Sequence[Entry], positions: Sequence[int]) -> Iterator[_Match]:
    """Matches of the list's head with the log's tail, longest first."""
    for position in positions:
        length = len(live) - position
        could_reach = length <= len(sent) and is_same(sent[length - 1], live[-1].message)
        if could_reach and _run(sent, 0, live, position) == length:
            yield _Match(0, position, length)


def _from_later(sent: Sequence[Message], live: Sequence[Entry]) -> _Match | None:
    """A match that begins after the list's first message."""
    if len(sent) < 2:
        return None
    by_id = {entry.message.id: position for position, entry in enumerate(live) if entry.message.id}
    for skipped, message in enumerate(sent):
        if message.id in by_id:
            return _Match(skipped, by_id[message.id], _run(sent, skipped, live, by_id[message.id]))
    last = live[-1].message
    for end in islice((end for end in range(len(sent) - 1, 0, -1) if is_same(sent[end], last)), _CANDIDATES):
        run = 1
        while run <= min(end, len(live) - 1) and is_same(sent[end - run], live[-1 - run].message):
            run += 1
        # Two messages are believed only if they are all that is stored, or sit where they were stored.
        if run > 2 or (run == 2 and len(live) in (2, end + 1)):
            return _Match(end - run + 1, len(live) - run, run)
    run = _run(sent, 1, live, 1)
    return _Match(1, 1, run) if len({message.text for message in sent[1 : 1 + run]}) > 2 else None


def _run(sent: Sequence[Message], skipped: int, live: Sequence[Entry], start: int) -> int:
    """How many messages match from two given places on."""
    run = 0
    for message, entry in zip(sent[skipped:], live[start : start + len(sent)], strict=False):
        stored = entry.message
        # This runs over a whole history on every turn, so the usual case is spelt out.
        is_plain_copy = (
            message.text == stored.text
            and message.role == stored.role
            and message.tool_calls == stored.tool_calls
            and message.tool_call_id == stored.tool_call_id
            and message.parts == stored.parts
        )
        if not is_plain_copy and not is_same(message, stored):
            break
        run += 1
    return run


def _opens_unnamed(live: Sequence[Entry], position: int) -> bool:
    """Whether a message has no id and answers nothing: a question, or a remark between turns."""
    message = live[position].message
    return not message.id and (message.role == "user" or live[position - 1].message.is_final_reply)


def _calls(message: Message) -> list[object]:
    # Frameworks differ in how they space JSON.
    return [(call.id, call.name, parse(call.arguments) or call.arguments) for call in message.tool_calls]


def _media(message: Message) -> list[object]:
    return [part for part in message.parts if not is_text_part(part)]
