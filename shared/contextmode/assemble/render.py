"""Packed blocks as messages."""

import re
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from functools import lru_cache
from itertools import groupby
from operator import attrgetter, is_
from typing import NamedTuple

from contextmode.blocks import SECTIONS, Block, Zone
from contextmode.messages import Message
from contextmode.text.quoting import LABELS, Labels, closing, instructions, opening
from contextmode.text.tokens import MESSAGE_OVERHEAD, REPLY_OVERHEAD, Tokenizer

_TAGS = {Zone.MEMORY: "memory", Zone.CONTEXT: "context"}
# In the order that their text is put in front of a message.
_TEXT_ZONES = (Zone.CONTEXT, Zone.MEMORY, Zone.SYSTEM)
# The `front` layout has one zone of text, which opens with what binds the model most.
_FRONT_ORDER = ["task", "pins", "constraints", "inherited constraints", "relevant constraints"]
_FRONT_ORDER += ["parameters", "state"]
_FRONT_ORDER += [section for section in SECTIONS if section not in _FRONT_ORDER]
_FRONT_ZONES: dict[str, Zone] = {
    name: Zone.MEMORY if zone == Zone.CONTEXT else zone for name, zone in SECTIONS.items()
}
# The digest is part of the current turn. In front of an earlier request, it would read as work done on that one.
_FRONT_ZONES["earlier steps"] = Zone.CONTEXT
# Joining a tag to the text after it can cost a token more than the two do apart.
_JOINT = 1
# Only the signs after a line's last letter or digit can join a line break that follows. There are seldom many.
_ENDING, _ENDING_CHARS = re.compile(r"[^\W_][\W_]*\Z"), 8
_SECTION, _HEADING, _ORDER, _TOKENS = map(attrgetter, ("section", "heading", "order", "tokens"))


class Rendered(NamedTuple):
    """The messages to send, their blocks in the prompt's order, and their exact size."""

    messages: list[Message]
    blocks: list[Block]
    tokens: int


@dataclass(slots=True)
class Layout:
    """Where each zone goes for one host, and what its tags and headings cost."""

    tokenizer: Tokenizer
    labels: Labels
    headings: dict[str, str]
    """Each section's heading, by the section's name."""
    front: bool
    """Whether all quoted text goes before the recent turns, and none beside the question."""
    system_role: bool
    """False where the host owns the system message, so task text goes in the first user turn."""
    sends_question: bool
    """False where the host adds the question itself."""
    count_system: Callable[[str], int]
    """Counts the system message's text, which is long and the same from one prompt to the next."""

    def fixed_cost(self) -> int:
        """What every prompt costs before any block."""
        if self.sends_question:
            return REPLY_OVERHEAD
        return REPLY_OVERHEAD + 2 * MESSAGE_OVERHEAD + _count(self.tokenizer, self.labels["noted"])

    def frame_cost(
        self, section: str, heading: str, already: set[Hashable]
    ) -> tuple[int, tuple[Hashable, ...]]:
        """The cost of the frames around a block that are not open yet, and those frames."""
        zone = self._zones[section]
        cost = _count(self.tokenizer, f"{heading}\n") if heading else 0
        if section not in already and section in self.headings:
            cost += _count(self.tokenizer, f"{self.headings[section]}\n")
        if zone not in already:
            cost += self._zone_cost(zone)
        return cost, (zone, section, (section, heading))

    def render(self, blocks: Iterable[Block]) -> Rendered:
        """Write the kept blocks as messages, each section in its zone and under its heading."""
        sections = _grouped(blocks, _SECTION)
        ordered: list[Block] = []
        lines: dict[Zone, list[str]] = {}
        messages: list[Message] = []
        costs, question = dict.fromkeys(Zone, 0), None
        for section in filter(sections.__contains__, _FRONT_ORDER if self.front else SECTIONS):
            members, zone = sorted(sections[section], key=_ORDER), self._zones[section]
            ordered += members
            costs[zone] += sum(map(_TOKENS, members))
            if zone in _TEXT_ZONES:
                costs[zone] += self._write(section, members, lines.setdefault(zone, []))
            elif section != "question" or self.sends_question:
                question = len(messages) if section == "question" else question
                messages += [*block.messages for block in members]
        system = lines.pop(Zone.SYSTEM, None) if self.system_role else None
        plain, added, is_exact = messages.copy(), 0, self.tokenizer.additive
        for zone in filter(lines.__contains__, _TEXT_ZONES):
            is_exact &= self._place(zone, lines[zone], messages, question)
            added += costs[zone] + self._zone_cost(zone) - _JOINT
        # Counting the text again would be much of a build's time, so the parts are summed where that is exact.
        tokens = REPLY_OVERHEAD + costs[Zone.TURNS]
        tokens += added if is_exact else growth(plain, messages, self.tokenizer)
        if system:
            messages.insert(0, Message("system", "\n\n".join(system)))
            tokens += MESSAGE_OVERHEAD + self.count_system(messages[0].text)
        return Rendered(messages, ordered, tokens)

    def _write(self, section: str, blocks: list[Block], lines: list[str]) -> int:
        """Add a section's lines, and return what its headings and blank lines cost."""
        if section not in self.headings:
            lines += [block.content for block in blocks]
            return 0
        cost = 0
        by_heading = _grouped(blocks, _HEADING)
        for heading in dict.fromkeys(["", *by_heading]):
            members = by_heading.get(heading, [])
            lines.append(f"{heading or self.headings[section]}\n")
            cost += _count(self.tokenizer, lines[-1])
            for number, block in enumerate(members):
                # Unmarked, two recalled messages would read as a question and its answer.
                if section == "recalled" and number and block.order != members[number - 1].order + 1:
                    cost += _blank_line_cost(self.tokenizer, lines[-1])
                    lines.append("\n")
                lines.append(block.content)
        return cost

    def _place(self, zone: Zone, lines: list[str], messages: list[Message], question: int | None) -> bool:
        """Put a zone's text in front of a user's message. Returns whether it costs just the sum of its parts."""
        if zone == Zone.SYSTEM:
            text = instructions("\n\n".join(lines))
        else:
            text = opening(_TAGS[zone], self.labels) + "".join(lines) + closing(_TAGS[zone])
        if not messages:
            # With no turn to carry it, memory gets its own, so that roles still alternate.
            messages += [Message("user", preface=text), Message("assistant", self.labels["noted"])]
            return False
        position = 0 if zone != Zone.CONTEXT else len(messages) - 1 if question is None else question
        while messages[position].role != "user":
            position -= 1
        carrier = messages[position]
        messages[position] = carrier.prefaced(text)
        return zone != Zone.SYSTEM and not carrier.text[:1].isspace() and carrier.text[:1] != "/"

    @property
    def _zones(self) -> dict[str, Zone]:
        return _FRONT_ZONES if self.front else SECTIONS

    def _zone_cost(self, zone: Zone) -> int:
        if zone in _TAGS:
            return _tags_cost(self.tokenizer, _TAGS[zone], self.labels["language"])
        if zone != Zone.SYSTEM:
            return 0
        return MESSAGE_OVERHEAD if self.system_role else _count(self.tokenizer, instructions("")) + 2 * _JOINT


def growth(before: list[Message], after: list[Message], tokenizer: Tokenizer) -> int:
    """How many more tokens the second list has. Only the messages that the two do not share are counted."""
    if len(before) == len(after) and all(map(is_, before, after, strict=True)):
        return 0
    old, new, count = set(map(id, before)), set(map(id, after)), tokenizer.count_message
    added = sum([count(message) for message in after if id(message) not in old])
    return added - sum([count(message) for message in before if id(message) not in new])


def _grouped(blocks: Iterable[Block], key: Callable[[Block], str]) -> dict[str, list[Block]]:
    groups: dict[str, list[Block]] = {}
    for name, run in groupby(blocks, key):
        groups.setdefault(name, []).extend(run)
    return groups


def _blank_line_cost(tokenizer: Tokenizer, line: str) -> int:
    """What a blank line after `line` adds: mostly nothing, as a second line break joins the token of the first."""
    if ending := _ENDING.search(line[-_ENDING_CHARS:]):
        return _cached_break_cost(tokenizer, ending[0])
    return _break_cost(tokenizer, line)


def _break_cost(tokenizer: Tokenizer, text: str) -> int:
    return tokenizer.count(f"{text}\n") - tokenizer.count(text)


_cached_break_cost = lru_cache(maxsize=4096)(_break_cost)


@lru_cache(maxsize=64)
def _tags_cost(tokenizer: Tokenizer, tag: str, language: str) -> int:
    return tokenizer.count(opening(tag, LABELS[language])) + tokenizer.count(closing(tag)) + _JOINT


@lru_cache(maxsize=4096)
def _count(tokenizer: Tokenizer, frame: str) -> int:
    return tokenizer.count(frame)
