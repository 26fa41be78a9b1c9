"""Quoting the recalled passages of one message together, as a block."""

import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from contextmode.assemble.shrink import shortened_note
from contextmode.blocks import Block
from contextmode.modes import annotations
from contextmode.modes.fact_blocks import Style
from contextmode.modes.quotations import call_of, date_heading, message_block, today, without_zone
from contextmode.modes.request import BuildRequest
from contextmode.recall.matches import Match
from contextmode.recall.passages import quote_spans, readable, searchable_text, with_headings
from contextmode.text.excerpts import Excerpts
from contextmode.text.quoting import spoken_line
from contextmode.text.units import Units
from contextmode.view.history import CacheKey, SceneHistory

NOTE_TOKENS = 14
"""About what it costs to note that a message was shortened."""

# The blocks of so many whole messages are kept between builds: those of a few large prompts.
_CACHED_BLOCKS = 4000
# So many hits in one message may each be the answer. More are a subject that the whole message is about.
_FEW_HITS = 3
# The part of the room that a second try gives to the matches, since the headings above them take some too.
_BESIDE_HEADINGS = 0.5


@dataclass(frozen=True, slots=True)
class _WholeBlocks(CacheKey[dict[int, Block]]):
    """Blocks by position. A message that is quoted whole reads the same for every question."""

    reader: str
    style: Style
    revision: int
    today: str


@dataclass(frozen=True)
class Quoter:
    """Makes the blocks of one prompt's recall."""

    request: BuildRequest
    history: SceneHistory
    weights: Mapping[int, float]
    """The question's terms."""

    def blocks(self, messages: Iterable[Sequence[Match]]) -> Iterator[Block]:
        """A block for each message, given its chosen passages, best first."""
        request, history = self.request, self.history
        key = _WholeBlocks(request.session_id, Style.of(request), history.revision, self._today)
        whole = history.cached(key, dict)
        if len(whole) > _CACHED_BLOCKS:
            whole.clear()
        for matches in messages:
            position = matches[0].position
            message = history.entries[position].message
            if message.tool_calls or sum(m.end - m.start for m in matches) < len(searchable_text(message)):
                yield self._part(matches)
                continue
            if position not in whole:
                whole[position] = self._dated(
                    message_block(request, history, position, "recalled", sys.maxsize)
                )
            can_shrink = len(matches) > 1 or matches[0].is_hit
            yield self._shrinkable(whole[position], matches) if can_shrink else whole[position]

    def cut(self, match: Match, tokens: int) -> list[Match]:
        """The parts of a hit that have the question's words, in about so many tokens, or else the match as it is."""
        if not match.is_hit or tokens >= match.tokens:
            return [match]
        text, count = self._text(match), self.request.tokenizer.count
        parts = [
            match._replace(start=match.start + start, end=match.start + end, tokens=count(text[start:end]))
            for start, end in Excerpts(text, count).places(self.weights, tokens)
        ]
        return parts or [match]

    def breaks_off(self, match: Match) -> bool:
        """Whether a passage ends just where it has the question's words, so that the answer may be in the next."""
        return Units(self._text(match), self.request.tokenizer.count).breaks_off(self.weights)

    def _text(self, match: Match) -> str:
        return searchable_text(self.history.entries[match.position].message)[match.start : match.end]

    def _part(self, matches: Sequence[Match], *, has_headings: bool = True) -> Block:
        """Some passages of one message, with a mark wherever anything is left out."""
        request, history, position = self.request, self.history, matches[0].position
        entry = history.entries[position]
        message, text = entry.message, searchable_text(entry.message)
        is_mine = entry.key[0] == request.session_id
        if not is_mine and searchable_text(message, request.mask) != text:
            # Masking moves the passages, so the masked text is searched afresh.
            limit = sum(match.tokens for match in matches) + NOTE_TOKENS
            return self._dated(message_block(request, history, position, "recalled", limit, self.weights))
        spans = [(match.start, match.end) for match in matches]
        quoted = quote_spans(text, with_headings(text, spans) if has_headings else spans)
        is_whole = quoted == text.strip()
        note = "" if is_whole or not is_mine else shortened_note(entry)
        changes = annotations.on_message(history, position, request.labels, request.session_id, request.mask)
        speaker = call_of(history, position) if message.role == "tool" else message.speaker
        if not is_mine:
            speaker, changes = request.mask(speaker), request.mask(changes)
        line = spoken_line(speaker, " ".join(filter(None, [readable(message, quoted), note, changes])))
        block = Block("session" if is_mine else "inherit", line, message.priority, entry.scene, message.at)
        block.tokens, block.section, block.order = request.tokenizer.count(line), "recalled", position
        block.source = f"m{entry.seq}" if is_mine else f"session {entry.key[0]}"
        block.heading, block.quotes = date_heading(request, message.at), entry.key
        block.outcome = "kept" if is_whole else "shortened"
        return self._shrinkable(self._dated(block), matches)

    def _dated(self, block: Block) -> Block:
        block.heading = without_zone(block.heading, self._today)
        return block

    @cached_property
    def _today(self) -> str:
        return today(self.request)

    def _shrinkable(self, block: Block, matches: Sequence[Match]) -> Block:
        """The block, able to give up its worst passages and then parts of its best, should the packer lack room."""

        def shrink(limit: int) -> Block | None:
            smaller = (self._part(parts) for parts in self._ever_less(matches, limit - 2 * NOTE_TOKENS))
            fitting = next((block for block in smaller if block.tokens <= limit), None)
            return fitting or self._part(self.cut(matches[0], limit - 2 * NOTE_TOKENS), has_headings=False)

        return replace(block, shrink=shrink)

    def _ever_less(self, matches: Sequence[Match], room: int) -> Iterator[Sequence[Match]]:
        """Fewer and fewer of some matches. A few hits are each cut to their place before one of them goes."""
        for count in range(len(matches), 0, -1):
            if count < len(matches):
                yield matches[:count]
            if count == 1 or (count <= _FEW_HITS and matches[count - 1].is_hit):
                for share in (1, _BESIDE_HEADINGS):
                    tokens = int(share * room) // count
                    yield [part for match in matches[:count] for part in self.cut(match, tokens)]
