"""Recalled passages: taking as many as fit, and quoting those of one message together."""

import math
import sys
from bisect import bisect_right
from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate

from contextmode.assemble.shrink import shortened_note
from contextmode.blocks import Block
from contextmode.modes import annotations
from contextmode.modes.fact_blocks import Style
from contextmode.modes.quotations import call_of, date_heading, message_block
from contextmode.modes.request import BuildRequest
from contextmode.recall.corpus import Table
from contextmode.recall.matches import Match, Ranking, as_matches
from contextmode.recall.passages import quote_spans, readable, searchable_text, unpack_passages
from contextmode.recall.traits import QUESTION_MARK
from contextmode.text.quoting import spoken_line
from contextmode.view.history import CacheKey, SceneHistory

# What quoting costs beside the text, in tokens: a note that the message was shortened, and a date.
_NOTE, _DATE = 14, 12
# A line of no more tokens than the first is "Continue" or "OK.", and a question of no more than the second only
# asks. Neither tells the model anything, so each must be a hit, or a question as likely as the third says.
_BARE_TOKENS, _SHORT_QUESTION, _LIKELY = 6, 20, 0.01
# Such a question brings its answer at once. Other likely requests do if they were answered at such length, best
# first, while their answers fit in this share of the room. Others with so much of a match do if room is left.
_AT_LENGTH, _ANSWERS_SHARE, _ANSWERED_FROM = 120, 0.06, 0.3
# Whoever needs one step of a plan seldom needs that step alone. So a message is quoted whole if, token for token,
# it is this many times as likely to be needed as the last passage that there is room for, or if its share of the
# evidence is this part of its share of the budget.
_WHOLE_WORTH, _WHOLE_SHARE = 2, 0.3
# A reply of up to the first size leans on its question, which comes with it if it is within the second.
_BRIEF_REPLY, _BRIEF_QUESTION = 40, 60
# The blocks of so many whole messages are kept between builds: those of a few large prompts.
_CACHED_BLOCKS = 4000


@dataclass(frozen=True, slots=True)
class _WholeBlocks(CacheKey[dict[int, Block]]):
    """Blocks by position. A message that is quoted whole reads the same for every question."""

    reader: str
    style: Style
    revision: int


def passages_of(history: SceneHistory, position: int) -> Iterator[Match]:
    """A message's passages in order, for when they are wanted whatever their words are."""
    entry = history.entries[position]
    length = max(1, len(searchable_text(entry.message)))
    for start, end, *_ in unpack_passages(entry.passages):
        yield Match(position, start, end, entry.tokens * (end - start) // length)


def _last_worth(matches: Sequence[Match], room: int) -> float:
    """The probability for each token of the least likely match that fits, or infinity if all of them do."""
    fitting = bisect_right(list(accumulate(match.tokens for match in matches)), room)
    if fitting == len(matches):
        return math.inf
    return min(match.probability / (match.tokens or 1) for match in matches[: fitting or 1])


class Selection:
    """The passages chosen for one prompt, by message, in the order that the messages were first chosen."""

    def __init__(self, request: BuildRequest, history: SceneHistory, ranking: Ranking) -> None:
        self._request, self._history, self._ranking = request, history, ranking
        self._chosen: dict[int, list[Match]] = {}
        self._texts: set[str] = set()
        self._days: set[object] = set()
        self._quoted: set[int] = set()
        self.tokens = 0

    def take(self, matches: Sequence[Match], room: int, shown: Container[int]) -> list[Block]:
        """Choose more passages, best first, within `room` tokens, and return a block for each new message.

        Messages at the positions that are `shown` already are passed over, and so is a text that was said twice.
        """
        limit, for_answers = self.tokens + room, int(_ANSWERS_SHARE * room)
        whole_from = min(_WHOLE_WORTH * _last_worth(matches, room), _WHOLE_SHARE / (self._request.free or 1))
        for match in matches:
            if match.position in shown or self.tokens + match.tokens > limit:
                continue
            is_question = self._is_bare_question(match) and match.position + 1 not in self._chosen
            is_slight = match.tokens <= _BARE_TOKENS or (is_question and match.probability < _LIKELY)
            if is_slight and not match.is_hit:
                continue
            # Half of a brief exchange says nothing or misleads, so there must be room for the other half.
            asked = self._question_of(match, shown)
            other_half = asked.tokens if asked else _BRIEF_REPLY * is_question
            is_new = self._add(match, limit - other_half * bool(self._chosen))
            # It may be here already, as the answer to a question.
            if match.position in self._chosen and match.position not in self._quoted:
                self._complete(match.position, limit, whole_from)
            if not is_new:
                continue
            if asked:
                self._add(asked, limit, may_repeat=True)
            if is_question:
                self._add_answer(match.position, limit, shown)
            elif match.is_hit or match.probability >= _LIKELY:
                before = self.tokens
                self._add_answer(match.position, min(limit, before + for_answers), shown, _AT_LENGTH)
                for_answers -= self.tokens - before
        for position, (best, *_) in list(self._chosen.items()):
            if best.strength < _ANSWERED_FROM and best.probability < _LIKELY:
                continue
            # The brief reply to a remark adds nothing to it.
            asks = best.is_hit or QUESTION_MARK.search(self._history.entries[position].message.text)
            self._add_answer(position, limit, shown, 0 if asks else _AT_LENGTH)
        new = [position for position in self._chosen if position not in self._quoted]
        self._quoted.update(new)
        return list(self._blocks(new))

    def _add(self, match: Match, limit: int, *, may_repeat: bool = False) -> bool:
        if self.tokens + match.tokens > limit or match.position in self._quoted:
            return False
        message, others = self._history.entries[match.position].message, self._chosen.get(match.position, [])
        text, day = searchable_text(message), message.at and message.at.date()
        if any(other.start == match.start for other in others):
            return False
        passage, cost = text[match.start : match.end].strip(), match.tokens
        if not others:
            cost += _NOTE * (match.end - match.start < len(text)) + _DATE * (day not in self._days)
        # "Yes" may answer two different questions.
        if self.tokens + cost > limit or not passage or (passage in self._texts and not may_repeat):
            return False
        self._chosen[match.position] = [*others, match]
        self._texts.add(passage)
        self._days.add(day)
        self.tokens += cost
        return True

    def _complete(self, position: int, limit: int, least_worth: float) -> None:
        """Add the rest of a message if there is room, and it has this probability for each of its tokens."""
        entry, chosen = self._history.entries[position], self._chosen[position]
        if chosen[0].end - chosen[0].start >= len(entry.message.text):
            return
        # A message that has only one passage in the ranking has only a word in common with the question.
        found = self._found_in(position)
        if len(found) < 2 or found["probability"].sum() < least_worth * entry.tokens:
            return
        starts = {match.start for match in chosen}
        rest = [match for match in passages_of(self._history, position) if match.start not in starts]
        cost = sum(match.tokens for match in rest) - _NOTE
        if rest and self.tokens + cost <= limit:
            chosen += rest
            self.tokens += cost

    def _found_in(self, position: int) -> Table:
        found = self._ranking.found
        return found.compress(found["position"] == position)

    def _is_bare_question(self, match: Match) -> bool:
        """Whether a match only asks, and so tells the model nothing without its answer."""
        text = self._history.entries[match.position].message.text
        return match.tokens <= _SHORT_QUESTION and QUESTION_MARK.search(text) is not None

    def _question_of(self, match: Match, shown: Container[int]) -> Match | None:
        """What a brief reply answers, unless that is here. "It is 555 0114." alone could pass for any number."""
        entries, asked = self._history.entries, match.position - 1
        if asked < 0 or asked in shown or asked in self._chosen:
            return None
        reply, question = entries[match.position], entries[asked]
        is_brief = reply.tokens <= _BRIEF_REPLY and question.tokens <= _BRIEF_QUESTION
        # A named speaker in a group has their own say, and is not just answering.
        is_answer = (
            reply.message.is_final_reply and not reply.message.name and question.message.role == "user"
        )
        return next(passages_of(self._history, asked)) if is_brief and is_answer else None

    def _add_answer(self, position: int, limit: int, shown: Container[int], least: int = 0) -> None:
        """If a user's message got a final reply of `least` tokens that is more than "OK.", add its best passage."""
        history = self._history
        asked = history.entries[position].message
        if asked.role != "user" or self.tokens + _BARE_TOKENS > limit:
            return
        turn = history.turn_of(position)
        last = (history.turn_starts[turn] if turn < len(history.turn_starts) else len(history.entries)) - 1
        reply = history.entries[last]
        if (
            reply.message.is_final_reply
            and reply.tokens >= least
            and last not in self._chosen
            and last not in shown
        ):
            answer, *_ = as_matches(self._found_in(last)[:1]) or passages_of(history, last)
            if answer.tokens > _BARE_TOKENS or QUESTION_MARK.search(asked.text):
                self._add(answer, limit, may_repeat=True)

    def _blocks(self, positions: Iterable[int]) -> Iterator[Block]:
        request, history = self._request, self._history
        key = _WholeBlocks(request.session_id, Style.of(request), history.revision)
        whole = history.cached(key, dict)
        if len(whole) > _CACHED_BLOCKS:
            whole.clear()
        for position in positions:
            matches, message = self._chosen[position], history.entries[position].message
            if message.tool_calls or sum(m.end - m.start for m in matches) < len(searchable_text(message)):
                yield self._part(matches)
                continue
            if position not in whole:
                whole[position] = message_block(request, history, position, "recalled", sys.maxsize)
            yield whole[position] if len(matches) == 1 else self._shrinkable(whole[position], matches)

    def _part(self, matches: Sequence[Match]) -> Block:
        """Some passages of one message, with a mark wherever anything is left out."""
        request, history, position = self._request, self._history, matches[0].position
        entry = history.entries[position]
        message, text = entry.message, searchable_text(entry.message)
        is_mine = entry.key[0] == request.session_id
        if not is_mine and searchable_text(message, request.mask) != text:
            # Masking moves the passages, so the masked text is searched afresh.
            limit = sum(match.tokens for match in matches) + _NOTE
            return message_block(request, history, position, "recalled", limit, self._ranking.weights)
        quoted = quote_spans(text, [(match.start, match.end) for match in matches])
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
        return self._shrinkable(block, matches)

    def _shrinkable(self, block: Block, matches: Sequence[Match]) -> Block:
        """The block, able to give up its worst passages if the packer has less room than was expected."""

        def shrink(limit: int) -> Block | None:
            fewer = (self._part(matches[:count]) for count in range(len(matches) - 1, 0, -1))
            return next((smaller for smaller in fewer if smaller.tokens <= limit), None)

        return replace(block, shrink=shrink)
