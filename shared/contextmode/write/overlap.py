"""Finding the part of a resent list that is stored already. No I/O."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import islice
from typing import Literal, NamedTuple

from contextmode.messages import Message, is_text_part
from contextmode.text.outlines import parse
from contextmode.view.entry import Entry
from contextmode.view.timeline import Timeline
from contextmode.write.lineage import Lineage

Intent = Literal["merge", "overtaken", "replace", "import"]
"""A merged list retires what its caller gave up, one that replaces retires all it lacks, and an import nothing.

An overtaken list is merged, but is known never to have had the turns that branch off it.
"""
MERGES = ("merge", "overtaken")

CANDIDATES = 50
"""How many stored messages with the same words are tried. It bounds the cost of a chat that says "go on" all day."""
_STOCK_PHRASE_BYTES = 24
"""A message no longer than this, such as "thanks a lot", may well be typed twice."""


class Overlap(NamedTuple):
    """A run of a list's messages that the log holds."""

    skipped: int
    """How many messages of the list come before it."""
    entries: list[Entry]


def is_same(sent: Message, stored: Message) -> bool:
    """Whether two messages say the same. Ids are left to the caller: a stateless client makes new ones."""
    if sent.text != stored.text or sent.role != stored.role or sent.tool_call_id != stored.tool_call_id:
        return False
    if sent.tool_calls != stored.tool_calls and _calls(sent) != _calls(stored):
        return False
    return sent.parts == stored.parts or _media(sent) == _media(stored)


class OverlapFinder:
    """Looks for `sent` among the `live` messages of a session: by id where there is one, or else by content."""

    def __init__(
        self, sent: Sequence[Message], live: Sequence[Entry], view: Timeline, scene: str, intent: Intent
    ) -> None:
        self._sent, self._live, self._view, self._scene, self._intent = sent, live, view, scene, intent

    @cached_property
    def retired(self) -> list[Entry]:
        return [entry for key in sorted(self._view.retired) if (entry := self._view.entry(key))]

    def find(self) -> Overlap | None:
        return (self._from_first() or self._from_later()) if self._sent and self._live else None

    @cached_property
    def lineage(self) -> Lineage:
        # A list that keeps its ids is a checkpoint, which did not write the turns that were added beside it.
        ids = {message.id for message in self._sent if message.id}
        keeps_ids = any(entry.resent and entry.message.id in ids for entry in self._live)
        return Lineage(self._live, chain_added=not keeps_ids)

    def follow(self, skipped: int, start: int) -> list[Entry]:
        """The entries that match the list from `skipped` on, beginning at `start` and passing others' turns by."""
        found: list[Entry] = []
        position: int | None = start
        while position is not None:
            length = self._run(skipped + len(found), position)
            found += self._live[position : position + length]
            if not length or position + length == len(self._live):
                break
            if len(found) > 1 and not self._belongs(skipped + len(found) - 1, found[-1], found[-2]):
                found.pop()
            position = self._next(skipped + len(found), found[-1])
        return found

    @cached_property
    def _positions(self) -> dict[Entry, int]:
        return {entry: position for position, entry in enumerate(self._live)}

    @cached_property
    def _in_scene(self) -> list[Entry]:
        return [entry for entry in self._live if entry.scene == self._scene] or list(self._live)

    def _from_first(self) -> Overlap | None:
        """The best overlap that begins with the list's first message."""
        first, live = self._sent[0], self._live
        if first.id:
            for position in range(len(live) - 1, -1, -1):
                if live[position].message.id == first.id:
                    return Overlap(0, self.follow(0, position))
        top = self.follow(0, 0)
        if len(top) == len(live):
            return Overlap(0, top)
        starts = [position for position, entry in enumerate(live) if entry.message.text == first.text]
        others = [*starts[-CANDIDATES:], *islice(self._reaching_the_end(starts), 1)]
        ranked = []
        for entries in filter(None, [top, *(self.follow(0, start) for start in others if start)]):
            # "Go on", "OK", "go on" matches in many places, and says no more than "go on", "OK".
            variety = len({entry.message.text for entry in entries})
            is_latest = entries[-1] in (live[-1], self._in_scene[-1])
            if is_latest or self._is_convincing(entries, variety):
                weight = variety if self._intent in MERGES else len(entries)
                rank = (weight, is_latest, len(entries), entries[0] is live[0], entries[0].seq)
                ranked.append((rank, entries))
        return Overlap(0, max(ranked, key=lambda pair: pair[0])[1]) if ranked else None

    def _is_convincing(self, entries: list[Entry], variety: int) -> bool:
        """Whether a match by content is enough to retire what follows it. A stray "yes" or "thanks" is not."""
        sent = self._sent
        if variety > 2 or (self._intent == "import" and len(entries) == len(sent)):
            return True
        is_specific = len(sent[0].text.encode("utf-8", "replace")) > _STOCK_PHRASE_BYTES
        if entries[0] not in (self._live[0], self._in_scene[0]):
            # It may be where another caller's list began.
            if variety < 2 or self.lineage.parents[entries[0]]:
                return False
            goes_on = len(sent) > len(entries) and (is_specific or entries[-1] not in self.lineage.children)
            return goes_on or self._intent == "replace"
        if variety == 2 or self._intent == "replace":
            return True
        is_only_turn = not any(entry.message.role == "user" for entry in islice(self._in_scene, 1, None))
        branches = (entry.message for entry in self.retired if entry.follows == entries[0].seq)
        return len(sent) > 1 and (is_only_turn or is_specific or any(is_same(sent[1], m) for m in branches))

    def _reaching_the_end(self, starts: Sequence[int]) -> Iterator[int]:
        """Those of `starts` from which the list's head is the log's tail, earliest first."""
        for start in starts:
            length = len(self._live) - start
            could_reach = length <= len(self._sent) and is_same(
                self._sent[length - 1], self._live[-1].message
            )
            if could_reach and self._run(0, start) == length:
                yield start

    def _from_later(self) -> Overlap | None:
        """An overlap that begins after the list's first message."""
        sent, live = self._sent, self._live
        if len(sent) < 2:
            return None
        by_id = {entry.message.id: position for position, entry in enumerate(live) if entry.message.id}
        for skipped, message in enumerate(sent):
            if message.id in by_id:
                return Overlap(skipped, self.follow(skipped, by_id[message.id]))
        ends = (end for end in range(len(sent) - 1, 0, -1) if is_same(sent[end], live[-1].message))
        for end in islice(ends, CANDIDATES):
            length = 1
            while length <= min(end, len(live) - 1) and is_same(
                sent[end - length], live[-1 - length].message
            ):
                length += 1
            # Two messages are believed only if they are all that is stored, or sit where they were stored.
            if length > 2 or (length == 2 and len(live) in (2, end + 1)):
                return Overlap(end - length + 1, list(live[-length:]))
        entries = self.follow(1, 1)
        return Overlap(1, entries) if len({entry.message.text for entry in entries}) > 2 else None

    def _next(self, number: int, previous: Entry) -> int | None:
        """Where the list's message `number` is, given that the one before it is `previous`."""
        if number == len(self._sent):
            return None
        message, children = self._sent[number], self.lineage.children
        # The caller may also have copied into its list a turn that someone else added.
        roots = (root for root in children[None] if self._positions[root] > self._positions[previous])
        for entries in (reversed(children.get(previous, ())), roots):
            same = (entry for entry in entries if is_same(message, entry.message))
            for entry in sorted(islice(same, CANDIDATES), key=lambda entry: entry.message.id != message.id):
                if self._belongs(number, entry, previous):
                    return self._positions[entry]
        return None

    def _belongs(self, number: int, entry: Entry, previous: Entry) -> bool:
        """Whether `entry` is the list's own message, and not another caller's question in the same words."""
        message = self._sent[number]
        if message.role != "user" or (message.id and message.id == entry.message.id):
            return True
        if self.lineage.parents[entry] is previous:
            return True
        position = self._positions[entry]
        return position == len(self._live) - 1 or self._run(number, position, most=2) == 2

    def _run(self, number: int, position: int, most: int | None = None) -> int:
        """How many messages in a row are the same, from these places in the list and the log on."""
        sent, live = self._sent, self._live
        most = min(len(sent) - number, len(live) - position, most or len(sent))
        length = 0
        while length < most and is_same(sent[number + length], live[position + length].message):
            length += 1
        return length


def _calls(message: Message) -> list[object]:
    # Frameworks differ in how they space JSON.
    return [(call.id, call.name, parse(call.arguments) or call.arguments) for call in message.tool_calls]


def _media(message: Message) -> list[object]:
    return [part for part in message.parts if not is_text_part(part)]
