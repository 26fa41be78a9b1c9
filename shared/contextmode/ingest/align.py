"""Lining up a history that the caller resent with the one that is stored. No I/O."""

from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from contextmode.assemble.shrink import MARK
from contextmode.messages import Message, is_text_part
from contextmode.text.outlines import parse
from contextmode.view.entry import Entry

_CANDIDATES = 50


class Alignment(NamedTuple):
    retire: list[Entry]
    rest: Sequence[Message]
    """The messages from the divergence on."""
    evidence: int
    """How many messages matched."""


def is_same(sent: Message, stored: Message) -> bool:
    """Whether two messages say the same. Ids are left to the caller: a stateless client makes new ones."""
    if sent.role != stored.role:
        return False
    if sent.text != stored.text:
        return _is_cut_from(sent, stored)
    if sent.tool_calls != stored.tool_calls and _calls(sent) != _calls(stored):
        return False
    return sent.parts == stored.parts or _media(sent) == _media(stored)


def align(sent: Sequence[Message], live: Sequence[Entry], *, replace: bool, head_expired: bool) -> Alignment:
    """Where `sent` leaves `live`. What is missing from its head was trimmed, and stays."""
    if not sent or not live:
        return Alignment(list(live) if replace else [], sent, 0)
    start, run = _best_start(sent, live, replace)
    if start is not None:
        return _diverge(sent, live, start, run, replace)
    for skipped, start, run in _later_starts(sent, live):
        if head_expired and start == 0:
            return _diverge(sent[skipped:], live, 0, run, replace)
        # Its first messages are edits of those before the match, or older than anything stored.
        return Alignment(list(live[max(0, start - skipped) :]), sent, run)
    return Alignment(list(live) if replace else [], sent, 0)


def revive(rest: Sequence[Message], retired: Sequence[Entry], scene: str) -> list[Entry | Message]:
    """Each message, or the retired one that it repeats."""
    by_text: defaultdict[str, deque[Entry]] = defaultdict(deque)
    for entry in retired:
        by_text[entry.message.text].append(entry)
    result: list[Entry | Message] = []
    for number, message in enumerate(rest):
        same = [
            entry
            for entry in list(by_text.get(message.text, ()))[:_CANDIDATES]
            if is_same(message, entry.message)
        ]
        # The same words, newly typed in another scene, are a new message.
        is_new = number == len(rest) - 1 and message.role == "user"
        match = next(
            (entry for entry in same if message.id and entry.message.id == message.id), None
        ) or next((entry for entry in same if entry.scene == scene or not is_new), None)
        if match:
            by_text[message.text].remove(match)
            result.append(match)
        else:
            result.append(message)
    return result


def _diverge(
    sent: Sequence[Message], live: Sequence[Entry], start: int, run: int, replace: bool
) -> Alignment:
    left_over = list(live[start + run :])
    stops_short = left_over and run == len(sent) and not replace and _is_finished(sent[-1])
    if stops_short and live[start + run - 1].resent and not left_over[0].resent:
        # An import made again after the conversation went on: what followed was never in the caller's list.
        return Alignment([], (), run)
    return Alignment(left_over, sent[run:], run)


def _best_start(sent: Sequence[Message], live: Sequence[Entry], replace: bool) -> tuple[int | None, int]:
    """Where the list's first message is stored, and how many match from there."""
    first = sent[0]
    from_top = _run(sent, 0, live, 0)
    has_first_id = bool(first.id) and first.id == live[0].message.id
    if from_top == len(live) or has_first_id:
        return 0, from_top
    candidates: list[int] = []
    for place in range(len(live) - 1, 0, -1):
        stored = live[place].message
        if first.id and first.id == stored.id:
            return place, _run(sent, 0, live, place)
        if stored.text == first.text and len(candidates) < _CANDIDATES:
            candidates.append(place)
    best: tuple[int, bool, bool, int] | None = None
    for place in (0, *candidates):
        run = _run(sent, 0, live, place) if place else from_top
        to_end = place + run == len(live)
        # One "hi" or "yes" that happens to match proves nothing, and must not retire a conversation.
        # Nor does one stock exchange, such as "thanks" and "you're welcome", in the middle of it.
        is_believed = run > 2 if place else len(sent) > 1 or replace or _is_regenerate(first, live)
        if run and (to_end or is_believed):
            best = max(best or (0, False, False, 0), (run, to_end, place == 0, place))
    return (best[3], best[0]) if best else (None, 0)


def _is_regenerate(lone: Message, live: Sequence[Entry]) -> bool:
    """Whether a lone message asks the only question so far again. With an id of its own, it is new."""
    return not (lone.id and live[0].message.id) and not any(
        entry.message.role == "user" for entry in live[1:]
    )


def _later_starts(sent: Sequence[Message], live: Sequence[Entry]) -> Iterator[tuple[int, int, int]]:
    """Matches that begin after the list's first message, as (messages skipped, place, length)."""
    if len(sent) < 2:
        return
    by_id = {entry.message.id: place for place, entry in enumerate(live) if entry.message.id}
    for skipped, message in enumerate(sent):
        if message.id in by_id:
            yield skipped, by_id[message.id], _run(sent, skipped, live, by_id[message.id])
    # Without ids, only a run that reaches the end of the log is believed.
    last = live[-1].message
    for end in [end for end in range(len(sent) - 1, 0, -1) if is_same(sent[end], last)][:_CANDIDATES]:
        run = 1
        while run <= min(end, len(live) - 1) and is_same(sent[end - run], live[-1 - run].message):
            run += 1
        if run > 2 or (run == len(live) == 2) or (run == 2 and end == len(live) - 1):
            yield end - run + 1, len(live) - run, run
    if len(live) > 1 and (run := _run(sent, 1, live, 1)) > 2:
        yield 1, 1, run


def _run(sent: Sequence[Message], skipped: int, live: Sequence[Entry], start: int) -> int:
    run = 0
    for message, entry in zip(sent[skipped:], live[start:], strict=False):
        stored = entry.message
        is_plain_copy = (
            message.text == stored.text
            and message.role == stored.role
            and message.tool_calls == stored.tool_calls
            and message.parts == stored.parts
        )
        if not is_plain_copy and not is_same(message, stored):
            break
        run += 1
    return run


def _is_finished(message: Message) -> bool:
    return message.role == "assistant" and not message.tool_calls


def _is_cut_from(sent: Message, stored: Message) -> bool:
    """A message that one of our prompts shortened, sent back by a caller who keeps prompts as history."""
    return sent.text.endswith("]") and MARK in sent.text[-40:] and sent.tool_call_id == stored.tool_call_id


def _calls(message: Message) -> list[object]:
    # Frameworks differ in how they space JSON.
    return [(call.id, call.name, parse(call.arguments) or call.arguments) for call in message.tool_calls]


def _media(message: Message) -> list[object]:
    return [part for part in message.parts if not is_text_part(part)]
