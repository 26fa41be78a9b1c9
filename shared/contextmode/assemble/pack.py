"""The packer: a pure function from offers and a budget to the blocks that go in, and why."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from operator import attrgetter
from typing import NamedTuple

from contextmode.blocks import SECTIONS, Block, MessageKey, Offer, Outcome, Zone

FrameCost = Callable[[str, str, "set[object]"], tuple[int, tuple[object, ...]]]

_WORTH_SHRINKING_TO = 30
_LONG_RUN = 6
_TOKENS, _SHOWS = attrgetter("tokens"), attrgetter("shows")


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
    """Give each offer room in order of claim. `frame_cost` prices the tags and headings that a block opens."""
    packer = _Packer(budget, frame_cost)
    ordered = sorted(offers, key=lambda offer: offer.claim)
    for offer in ordered:
        if offer.blocks and not offer.refused and not packer.take_all(offer):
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
        self._used: dict[object, int] = {}
        self._broken: set[object] = set()
        self._shown: dict[MessageKey | None, int] = {}
        self._quoting: dict[MessageKey, tuple[Block, ...]] = {}

    def take_all(self, offer: Offer) -> bool:
        """Keep a long run of turns at once if it plainly fits, as it mostly does. They have no frames or quotes."""
        blocks, pool = offer.blocks, offer.pool or id(offer)
        if (
            len(blocks) < _LONG_RUN
            or blocks[0].section != "recent"
            or offer.limit is not None
            or pool in self._broken
        ):
            return False
        cost = sum(map(_TOKENS, blocks))
        if cost > self.left - offer.leave:
            return False
        shown = dict.fromkeys(chain.from_iterable(map(_SHOWS, blocks)), Zone.TURNS)
        self._release([copy for key, copies in self._quoting.items() if key in shown for copy in copies])
        self._shown.update(shown)
        self.kept.update(dict.fromkeys(blocks, offer))
        self.left -= cost
        self._used[pool] = self._used.get(pool, 0) + cost
        return True

    def take(self, offer: Offer) -> None:
        # This loop runs for every block of every prompt, so its usual case calls nothing.
        pool, limit = offer.pool or id(offer), math.inf if offer.limit is None else offer.limit
        kept, used, shown, frames, quoting = self.kept, self._used, self._shown, self._frames, self._quoting
        used.setdefault(pool, 0)
        for block in offer.blocks:
            if block in kept or (block in self.shrunk and not self._make_way_for(block, offer)):
                continue
            zone, quotes = SECTIONS[block.section], block.quotes
            if quotes in shown and shown[quotes] >= zone:
                self.dropped[block] = "already shown"
                continue
            if pool in self._broken:
                self.dropped[block] = "a later turn did not fit"
                continue
            cost, opened = block.tokens, None
            if (block.section, block.heading) not in frames:
                frame, opened = self._frame_cost(block.section, block.heading, frames)
                cost += frame
            copies = None if quoting.keys().isdisjoint(block.shows) else self._copies(block, zone)
            if cost > self.left - offer.leave or cost > limit - used[pool]:
                if not (fitted := self._fit(offer, block, cost - block.tokens, copies)):
                    continue
                block, cost, copies = fitted, cost - block.tokens + fitted.tokens, self._copies(fitted, zone)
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
                quoting[quotes] = (*quoting[quotes], block) if quotes in quoting else (block,)

    def _fit(self, offer: Offer, block: Block, frame: int, copies: list[Block] | None) -> Block | None:
        """For a block over its room: itself if the quotations that it replaces make up for that, or a smaller one."""
        pool, room = offer.pool or id(offer), self.left - offer.leave - frame
        share = math.inf if offer.limit is None else offer.limit - self._used[pool] - frame
        if copies and block.tokens <= min(share, room + sum([copy.tokens for copy in copies])):
            return block
        smaller = (
            self._shrink(offer, block, int(min(room, share)), frame)
            if block.shrink or offer.required
            else None
        )
        if smaller is None:
            self.dropped[block] = (
                "over its share of the budget" if share < room else "outranked: no room left"
            )
            if offer.unbroken:
                self._broken.add(pool)
        return smaller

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
