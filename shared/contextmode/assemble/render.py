"""Packed blocks as messages."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from operator import attrgetter
from typing import NamedTuple

from contextmode.blocks import SECTIONS, Block, Zone
from contextmode.messages import Message
from contextmode.text.quoting import Labels, closing, instructions, opening
from contextmode.text.tokens import MESSAGE_OVERHEAD, REPLY_OVERHEAD, Tokenizer

_TAGS = {Zone.MEMORY: "memory", Zone.CONTEXT: "context"}
_BY_ORDER = attrgetter("order")
_FRONT_ORDER = ["task", "pins", "constraints", "inherited constraints", "relevant constraints"]
_FRONT_ORDER += ["parameters", "state"]
_FRONT_ORDER += [section for section in SECTIONS if section not in _FRONT_ORDER]
# Joining a tag to the text after it can cost a token more than the two do apart.
_JOINT = 1


class Rendered(NamedTuple):
    messages: list[Message]
    blocks: list[Block]
    tokens: int


@dataclass(slots=True)
class Layout:
    """Where each zone goes for one host, and what its tags and headings cost."""

    tokenizer: Tokenizer
    labels: Labels
    headings: dict[str, str]
    front: bool
    system_role: bool
    """False where the host owns the system message, so task text goes in the first user turn."""
    sends_question: bool
    """False where the host adds the question itself."""

    def fixed_cost(self) -> int:
        """What every prompt costs before any block."""
        if self.sends_question:
            return REPLY_OVERHEAD
        return REPLY_OVERHEAD + 2 * MESSAGE_OVERHEAD + self._count(self.labels["noted"])

    def frame_cost(self, section: str, heading: str, already: set[object]) -> tuple[int, tuple[object, ...]]:
        """The cost of the frames around a block that are not open yet, and those frames."""
        zone = self._zone(section)
        cost = self._count(f"{heading}\n") if heading else 0
        if section not in already and section in self.headings:
            cost += self._count(f"{self.headings[section]}\n")
        if zone not in already:
            cost += self._zone_cost(zone)
        return cost, (zone, section, (section, heading))

    def render(self, blocks: Iterable[Block]) -> Rendered:
        sections: dict[str, list[Block]] = {}
        for block in blocks:
            sections.setdefault(block.section, []).append(block)
        ordered: list[Block] = []
        lines: dict[Zone, list[str]] = {zone: [] for zone in Zone}
        messages: list[Message] = []
        tokens = REPLY_OVERHEAD
        for section in filter(sections.__contains__, _FRONT_ORDER if self.front else SECTIONS):
            members = sorted(sections[section], key=_BY_ORDER)
            ordered += members
            zone = self._zone(section)
            tokens += sum([block.tokens for block in members])
            if zone != Zone.TURNS:
                tokens += self._write(section, members, lines[zone])
            elif section != "question" or self.sends_question:
                for block in members:
                    messages += block.messages
        exact = self.tokenizer.additive
        for zone in (Zone.CONTEXT, Zone.MEMORY, Zone.SYSTEM):
            if lines[zone]:
                added, joins_cleanly = self._place(zone, lines[zone], messages)
                tokens += added
                exact &= joins_cleanly
        if not exact:
            unsent = () if self.sends_question else sections.get("question", ())
            tokens = REPLY_OVERHEAD + sum(map(self.tokenizer.count_message, messages))
            tokens += sum(block.tokens for block in unsent)
        return Rendered(messages, ordered, tokens)

    def _write(self, section: str, blocks: list[Block], lines: list[str]) -> int:
        """Add a section's lines, and return what its headings cost."""
        if section not in self.headings:
            lines += [block.content for block in blocks]
            return 0
        groups: dict[str, list[Block]] = {"": []}
        for block in blocks:
            groups.setdefault(block.heading, []).append(block)
        cost = 0
        for heading, members in groups.items():
            lines.append(f"{heading or self.headings[section]}\n")
            cost += self._count(lines[-1])
            for number, block in enumerate(members):
                # Unmarked, two recalled messages would read as a question and its answer.
                if number and section == "recalled" and block.order != members[number - 1].order + 1:
                    cost += self._blank_line_cost(lines[-1])
                    lines.append("\n")
                lines.append(block.content)
        return cost

    def _blank_line_cost(self, line: str) -> int:
        """Mostly nothing, since a second line break joins the token of the first."""
        if any(map(str.isalnum, ending := line[-3:])):
            return self._count(f"{ending}\n") - self._count(ending)
        return self.tokenizer.count(f"{line}\n") - self.tokenizer.count(line)

    def _place(self, zone: Zone, lines: list[str], messages: list[Message]) -> tuple[int, bool]:
        """Put a zone's text among the messages. Returns the added cost, and whether that sum is exact."""
        if zone == Zone.SYSTEM and self.system_role:
            messages.insert(0, Message("system", "\n\n".join(lines)))
            return MESSAGE_OVERHEAD, len(lines) == 1
        if zone == Zone.SYSTEM:
            text = instructions("\n\n".join(lines))
        else:
            text = opening(_TAGS[zone], self.labels) + "".join(lines) + closing(_TAGS[zone])
        if not messages:
            # With no turn to carry it, memory gets its own, so that roles still alternate.
            messages += [Message("user", preface=text), Message("assistant", self.labels["noted"])]
            return 0, False
        place = len(messages) - 1 if zone == Zone.CONTEXT else 0
        while messages[place].role != "user":
            place -= 1
        carrier = messages[place]
        messages[place] = carrier.prefaced(text)
        joins_cleanly = zone != Zone.SYSTEM and not carrier.text[:1].isspace() and carrier.text[:1] != "/"
        return self._zone_cost(zone) - _JOINT, joins_cleanly

    def _zone(self, section: str) -> Zone:
        zone = SECTIONS[section]
        return Zone.MEMORY if self.front and zone == Zone.CONTEXT else zone

    def _zone_cost(self, zone: Zone) -> int:
        if zone in _TAGS:
            return self._count(opening(_TAGS[zone], self.labels)) + self._count(closing(_TAGS[zone])) + _JOINT
        if zone == Zone.SYSTEM:
            return MESSAGE_OVERHEAD if self.system_role else self._count(instructions("")) + 2 * _JOINT
        return 0

    def _count(self, frame: str) -> int:
        return _count_frame(self.tokenizer, frame)


@lru_cache(maxsize=4096)
def _count_frame(tokenizer: Tokenizer, text: str) -> int:
    return tokenizer.count(text)
