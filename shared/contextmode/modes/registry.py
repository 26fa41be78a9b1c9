"""The modes that a build runs, and the one check on what they offer."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

from contextmode.blocks import Block, Offer, PackOrder
from contextmode.errors import InputError
from contextmode.modes.inherit import offer_inherited
from contextmode.modes.isolate import offer_other_scenes
from contextmode.modes.quotations import text_block
from contextmode.modes.request import BuildRequest, Request
from contextmode.modes.retrieval import offer_documents
from contextmode.modes.shared_board import offer_posts

_PACK_ORDERS = {
    "constraint": PackOrder.CONSTRAINTS,
    "critical": PackOrder.CRITICAL,
    "background": PackOrder.STRONG_MATCHES,
}
_BUILT_IN: dict[str, Callable[[BuildRequest], Iterable[Offer]]] = {
    "retrieval": offer_documents,
    "inherit": offer_inherited,
    "isolate": offer_other_scenes,
    "board": offer_posts,
}


@dataclass(frozen=True, slots=True)
class Mode:
    """A source of blocks. Pass your own as `ContextMode(modes=[...])`."""

    name: str
    builder: Callable[[Request], Iterable[Block | str] | Block | None]
    """Returns texts or `Block`s, best first. They are quoted beside the question."""
    scope: Literal["global", "scene"] = "scene"
    """In a scene mode, a block that names no scene belongs to the current one."""


class Registry:
    """The modes of one `ContextMode`, by name, in the order that they run."""

    def __init__(self, own: Iterable[Mode]) -> None:
        own = list(own)
        if not all(
            isinstance(mode, Mode) and callable(mode.builder) and mode.scope in ("global", "scene")
            for mode in own
        ):
            raise InputError("modes must be a list of Mode(name, builder, scope='scene' or 'global').")
        self._names = ["task", *_BUILT_IN, *(mode.name for mode in own), "session"]
        if len(set(self._names)) < len(self._names):
            raise InputError(f"Two modes have the same name, among {self._names}.")
        self.builders = _BUILT_IN | {mode.name: partial(_offer_own, mode) for mode in own}
        """Task mode runs before these, and session mode after, since it takes the room that they leave."""

    def check(self, switches: Mapping[str, bool]) -> None:
        for name, on in switches.items():
            if name not in self._names or not isinstance(on, bool):
                raise InputError(f"Cannot set mode {name}={on!r}. Set one of {self._names} to True or False.")


def _offer_own(mode: Mode, request: BuildRequest) -> Iterator[Offer]:
    """Run an application's mode, and make an offer of each text or block that it returns."""
    items = mode.builder(request.public()) or ()
    for order, item in enumerate([items] if isinstance(items, str | Block) else items):
        given = Block(mode.name, item) if isinstance(item, str) else item
        if (
            not isinstance(given, Block)
            or not isinstance(given.content, str)
            or given.priority not in _PACK_ORDERS
        ):
            raise InputError(f"Mode {mode.name!r} must give texts, or Blocks of text with a known priority.")
        if not given.content.strip():
            continue
        block = text_block(request, mode.name, "notes", given.content, given.source or mode.name, order)
        scene = given.scene or (request.scene if mode.scope == "scene" else None)
        block = replace(block, priority=given.priority, scene=scene, timestamp=given.timestamp)
        reason = f"offered by mode {mode.name!r}"
        yield Offer(_PACK_ORDERS[block.priority], [block], reason, limit=request.free // 2, pool=mode.name)


def keep_in_scope(offers: Sequence[Offer], scenes: set[str | None]) -> int:
    """Remove every block of a scene that this build may not see, and return how many there were."""
    removed = 0
    for offer in offers:
        allowed = [block for block in offer.blocks if block.scene in scenes]
        removed += len(offer.blocks) - len(allowed)
        offer.blocks = allowed
    return removed
