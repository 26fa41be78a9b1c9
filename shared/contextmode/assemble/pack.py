"""The packer: a pure function from offers and a budget to the blocks that go in, and why."""

import sys
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from operator import attrgetter
from typing import NamedTuple

from contextmode.blocks import SECTIONS, Block, MessageKey, Offer, Outcome, Zone

FrameCost = Callable[[str, str, "set[object]"], tuple[int, tuple[object, ...]]]

OVER_ITS_SHARE = "over its share of the budget"
OUTRANKED = "outranked: no room left"

_WORTH_SHRINKING_TO = 30
_LONG_RUN = 6
_TOKENS, _SHOWS, _PACK_ORDER = attrgetter("tokens"), attrgetter("shows"), attrgetter("pack_order")


class Decision(NamedTuple):
    """What became of one block."""

    block: Block
    outcome: Outcome
    reason: str


class NoRoom(Exception):
    """A required block does not fit."""


@dataclass(slots=True)
class Packing:
    offers: Sequence[Offer]
    kept: dict[Block, Offer]
    """The blocks that go in, each with the offer that it came in."""
    shrunk: dict[Block, Block]
    """Offered blocks, and the smaller ones that stand for them."""
    dropped: dict[Block, str]
    left: int

    def decisions(self) -> Iterator[Decision]:
        """A decision for each block that was offered."""
        seen = set()
        for offer in self.offers:
            for offered in offer.blocks:
                block = self.shrunk.get(offered, offered)
                if block in seen:
                    continue
                if block in self.kept:
                    yield Decision(block, block.outcome, self.kept[block].reason)
                else:
                    yield Decision(block, "dropped", self.dropped.get(block, offer.reason))
                seen.add(block)


def pack(offers: Sequence[Offer], budget: int, frame_cost: FrameCost) -> Packing:
    """Give each offer room in pack order. `frame_cost` prices the tags and headings that a block opens."""
    packer = _Packer(budget, frame_cost)
    ordered = sorted(offers, key=_PACK_ORDER)
    for offer in ordered:
        if not offer.refused and (len(offer.blocks) < _LONG_RUN or not packer.take_all(offer)):
            packer.take(offer)
    return Packing(ordered, packer.kept, packer.shrunk, packer.dropped, packer.left)


class _Packer:
    def __init__(self, budget: int, frame_cost: FrameCost) -> None:
        self.left = budget
        self.kept: dict[Block, Offer] = {}
        self.shrunk: dict[Block, Block] = {}
        self.dropped: dict[Block, str] = {}
        self._frame_cost = frame_cost
        self._frames: set[object] = set()
        self._used: defaultdict[object, int] = defaultdict(int)
        self._broken: set[object] = set()
        self._shown: dict[MessageKey | None, int] = {}
        self._quoting: defaultdict[MessageKey, list[Block]] = defaultdict(list)

    def take_all(self, offer: Offer) -> bool:
        """Keep a long run of turns at once if it plainly fits, as it mostly does. They have no frames or quotes."""
        blocks, pool = offer.blocks, offer.pool or id(offer)
        if blocks[0].section != "recent" or offer.limit is not None or pool in self._broken:
            return False
        cost = sum(map(_TOKENS, blocks))
        if cost > self.left - offer.leave:
            return False
        shown = dict.fromkeys(chain.from_iterable(map(_SHOWS, blocks)), Zone.TURNS)
        for key in filter(shown.__contains__, self._quoting):
            self._release(self._quoting[key])
        self._shown.update(shown)
        self.kept.update(dict.fromkeys(blocks, offer))
        self.left -= cost
        self._used[pool] += cost
        return True

    def take(self, offer: Offer) -> None:
        # This loop runs for every block of every prompt, so its usual case calls nothing.
        pool = offer.pool or id(offer)
        kept, shrunk, used, shown, frames = self.kept, self.shrunk, self._used, self._shown, self._frames
        quoting, is_unquoted, is_broken = self._quoting, self._quoting.keys().isdisjoint, pool in self._broken
        limit, leave = sys.maxsize if offer.limit is None else offer.limit, offer.leave
        for block in offer.blocks:
            if block in kept or (block in shrunk and not self._make_way_for(block, offer)):
                continue
            zone, quotes, cost = SECTIONS[block.section], block.quotes, block.tokens
            if quotes in shown and shown[quotes] >= zone:
                self.dropped[block] = "already shown"
                continue
            if is_broken:
                self.dropped[block] = "a later turn did not fit"
                continue
            frame, opened = 0, None
            if (block.section, block.heading) not in frames:
                frame, opened = self._frame_cost(block.section, block.heading, frames)
                cost += frame
            copies = None if is_unquoted(block.shows) else self._copies(block, zone)
            room, share = self.left - leave, limit - used[pool]
            if cost > room or cost > share:
                may_yet_fit = copies or block.shrink or offer.required
                fitted = may_yet_fit and self._fit(offer, block, frame, room - frame, share - frame, copies)
                if not fitted:
                    self.dropped[block] = OVER_ITS_SHARE if share < room else OUTRANKED
                    is_broken = offer.unbroken
                    continue
                block, cost, copies = fitted, frame + fitted.tokens, self._copies(fitted, zone)
            if copies:
                self._release(copies)
            kept[block] = offer
            self.left -= cost
            used[pool] += cost
            if opened:
                frames.update(opened)
            for key in block.shows:
                shown[key] = zone
            if quotes:
                quoting[quotes].append(block)
        if is_broken:
            self._broken.add(pool)

    def _fit(
        self, offer: Offer, block: Block, frame: int, room: int, share: int, copies: list[Block] | None
    ) -> Block | None:
        """For a block over its room: itself if the quotations that it replaces make up for that, or a smaller one."""
        if copies and block.tokens <= min(share, room + sum(map(_TOKENS, copies))):
            return block
        return self._shrink(offer, block, min(room, share), frame)

    def _make_way_for(self, block: Block, offer: Offer) -> bool:
        """A block that is offered again after being shrunk may grow into the room that is left."""
        room = self.left - offer.leave
        if offer.limit is not None:
            room = min(room, offer.limit - self._used[offer.pool or id(offer)])
        if room < _WORTH_SHRINKING_TO:
            return False
        self._release([self.shrunk.pop(block)])
        return True

    def _shrink(self, offer: Offer, block: Block, room: int, frame: int) -> Block | None:
        smaller = None
        if block.shrink and not offer.whole and (offer.required or room >= _WORTH_SHRINKING_TO):
            smaller = block.shrink(room)
        if smaller is None and offer.required:
            # What it was asked to leave for others no longer matters.
            room = self.left - frame
            smaller = block if block.tokens <= room else block.shrink and block.shrink(room)
            if smaller is None:
                raise NoRoom(block)
        if smaller is None or smaller.tokens > room:
            return None
        self.shrunk[block] = smaller
        return smaller

    def _copies(self, block: Block, zone: int) -> list[Block]:
        """The kept quotations of messages that `block` shows whole."""
        quoting = self._quoting
        return [
            copy
            for key in block.shows
            if key in quoting
            for copy in quoting[key]
            if SECTIONS[copy.section] <= zone and copy in self.kept
        ]

    def _release(self, copies: list[Block]) -> None:
        for copy in copies:
            if offer := self.kept.pop(copy, None):
                self.left += copy.tokens
                self._used[offer.pool or id(offer)] -= copy.tokens
                self.dropped[copy] = "already shown"
