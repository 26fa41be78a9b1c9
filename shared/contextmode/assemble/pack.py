"""The packer: a pure function from offers and a budget to the blocks that go in, and why."""

import sys
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from contextmode.blocks import SECTIONS, Block, MessageKey, Offer, Outcome, Zone

FrameCost = Callable[[str, str, set[Hashable]], tuple[int, tuple[Hashable, ...]]]
"""From a section, a heading and the frames already open, to the tokens that a block adds and the frames it opens.

A frame is the tags or heading written once around all the blocks that share it.
"""

OVER_ITS_SHARE = "over its share of the budget"
OUTRANKED = "outranked: no room left"
ALREADY_SHOWN = "already shown"

# In fewer tokens than this, a shortened block is little more than the mark that says it was shortened.
_WORTH_SHRINKING_TO = 30


class Decision(NamedTuple):
    """What became of one block."""

    block: Block
    outcome: Outcome
    reason: str


class NoRoom(Exception):
    """A required block does not fit."""


@dataclass(slots=True)
class Packing:
    """What the packer chose."""

    offers: Sequence[Offer]
    kept: dict[Block, Offer]
    """The blocks that go in, each with the offer that it came in."""
    shrunk: dict[Block, Block]
    """Offered blocks, and the smaller ones that stand for them."""
    dropped: dict[Block, str]
    """The blocks that stay out, each with the reason."""
    left: int
    """The tokens of the budget that nothing took."""

    def swap(self, block: Block, smaller: Block) -> None:
        """Put a smaller block in the place of one that was kept."""
        self.kept = {smaller if each is block else each: offer for each, offer in self.kept.items()}
        offered = next((each for each, kept in self.shrunk.items() if kept is block), block)
        self.shrunk[offered] = smaller
        self.left += block.tokens - smaller.tokens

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
    """Give each offer's blocks room, in pack order, until `budget` tokens are spent.

    A block that does not fit is shrunk if it can be. A quotation is left out, or taken out again, when the
    message that it comes from is shown whole. Raises `NoRoom` if a required block cannot fit.
    """
    ordered = sorted(offers, key=lambda offer: offer.pack_order)
    for is_full in (False, True) if any(offer.holds_if_full for offer in offers) else (True,):
        packer = _Packer(budget, frame_cost)
        for offer in ordered:
            if not offer.refused:
                packer.take(offer)
                if is_full or not offer.holds_if_full:
                    packer.hold(offer)
        if not packer.ran_out:
            break
    return Packing(ordered, packer.kept, packer.shrunk, packer.dropped, packer.left)


class _Packer:
    def __init__(self, budget: int, frame_cost: FrameCost) -> None:
        self.left = budget
        self.ran_out = False
        self.kept: dict[Block, Offer] = {}
        self.shrunk: dict[Block, Block] = {}
        self.dropped: dict[Block, str] = {}
        self._frame_cost = frame_cost
        self._open_frames: set[Hashable] = set()
        self._used_by_pool: defaultdict[Hashable, int] = defaultdict(int)
        self._broken_pools: set[Hashable] = set()
        self._shown: dict[MessageKey, Zone] = {}
        self._quotations: dict[MessageKey, list[Block]] = {}

    def take(self, offer: Offer) -> None:
        """Keep each of an offer's blocks, keep a smaller version of it, or record why it was dropped."""
        # A large window has thousands of blocks, so one that simply fits costs no call.
        pool, limit = offer.pool or id(offer), sys.maxsize if offer.limit is None else offer.limit
        kept, shown, used, quoted = self.kept, self._shown, self._used_by_pool, self._quotations.keys()
        for block in offer.blocks:
            if block in kept:
                continue
            if block in self.shrunk:
                # A block that is offered again after being shrunk may grow into the room that is left.
                if min(self.left - offer.leave, limit - used[pool]) < _WORTH_SHRINKING_TO:
                    continue
                self._release(self.shrunk.pop(block))
            zone = SECTIONS[block.section]
            if block.quotes and shown.get(block.quotes, -1) >= zone:
                self.dropped[block] = ALREADY_SHOWN
                continue
            if pool in self._broken_pools:
                self.dropped[block] = "a later turn did not fit"
                continue
            frame, opened = 0, None
            if (block.section, block.heading) not in self._open_frames:
                frame, opened = self._frame_cost(block.section, block.heading, self._open_frames)
            room, share = self.left - offer.leave - frame, limit - used[pool] - frame
            copies = () if quoted.isdisjoint(block.shows) else self._copies(block)
            if block.tokens > share or (block.tokens > room and block.tokens > room + _tokens(copies)):
                self.ran_out |= room < share
                smaller = self._shrink(block, offer, min(room, share), frame)
                if smaller is None:
                    self.dropped[block] = OVER_ITS_SHARE if share < room else OUTRANKED
                    if offer.unbroken:
                        self._broken_pools.add(pool)
                    continue
                self.shrunk[block] = smaller
                block, copies = smaller, self._copies(smaller)
            for copy in copies:
                self._release(copy)
            kept[block] = offer
            self.left -= frame + block.tokens
            used[pool] += frame + block.tokens
            if opened:
                self._open_frames.update(opened)
            for key in block.shows:
                shown[key] = zone
            if block.quotes:
                self._quotations.setdefault(block.quotes, []).append(block)

    def hold(self, offer: Offer) -> None:
        """Take out of the budget whatever an offer holds and its pool has not used."""
        if offer.hold:
            self.left -= max(0, min(self.left, offer.hold - self._used_by_pool[offer.pool or id(offer)]))

    def _shrink(self, block: Block, offer: Offer, room: int, frame: int) -> Block | None:
        """A version of a block within `room` tokens, if there is one."""
        smaller = None
        if block.shrink and not offer.whole and (offer.required or room >= _WORTH_SHRINKING_TO):
            smaller = block.shrink(room)
        if smaller is None and offer.required:
            # What it was asked to leave for others no longer matters.
            room = self.left - frame
            smaller = block if block.tokens <= room else block.shrink and block.shrink(room)
            if smaller is None:
                raise NoRoom(block)
        return smaller if smaller and smaller.tokens <= room else None

    def _copies(self, block: Block) -> list[Block]:
        """The kept quotations that `block` makes needless, by showing their messages whole."""
        return [
            copy
            for key in block.shows
            for copy in self._quotations.get(key, ())
            if SECTIONS[copy.section] <= SECTIONS[block.section] and copy in self.kept
        ]

    def _release(self, block: Block) -> None:
        if offer := self.kept.pop(block, None):
            self.left += block.tokens
            self._used_by_pool[offer.pool or id(offer)] -= block.tokens
            self.dropped[block] = ALREADY_SHOWN


def _tokens(blocks: Sequence[Block]) -> int:
    return sum(block.tokens for block in blocks)
