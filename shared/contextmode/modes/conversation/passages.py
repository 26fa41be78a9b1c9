"""Choosing recalled passages: as many as fit, each with what it needs to be understood."""

from collections.abc import Container, Iterator, Sequence
from functools import cached_property
from itertools import chain

import numpy as np

from contextmode.blocks import Block
from contextmode.modes.conversation.allowances import LEAST_LINE
from contextmode.modes.conversation.quoter import NOTE_TOKENS, Quoter
from contextmode.modes.request import BuildRequest
from contextmode.modes.searching import forgotten
from contextmode.recall.index import Scores
from contextmode.recall.matches import Match, Ranking, as_matches
from contextmode.recall.passages import searchable_text, unpack_passages
from contextmode.recall.traits import QUESTION_MARK
from contextmode.view.entry import Entry
from contextmode.view.history import SceneHistory

# What a date costs, in tokens, and about the share of the room that dates and notes leave.
_DATE, _FOR_TEXT = 12, 0.9
# A line of no more tokens than the first is "Continue" or "OK.", and a question of no more than the second only
# asks. Neither tells the model anything, so the line must be a hit, and the question a good match.
_BARE_TOKENS, _SHORT_QUESTION = 6, 20
# A good match has this probability, or this much of a full match.
_LIKELY, _SOME_MATCH = 0.01, 0.3
# Such a question brings its answer at once. Other likely requests do if they were answered at such length, best
# first, while their answers fit in this share of the room. Other good matches do if room is left.
_AT_LENGTH, _ANSWERS_SHARE = 120, 0.06
# The leading matches after the first take at most this share of the room.
_FOR_OTHERS = 0.7
# People type one thought as several brief messages, so a good match brings so many on either side of it.
_IN_A_BURST = 3
# Where there is room to spare, a message is quoted whole if its share of the evidence is this part of its share of
# the budget.
_WHOLE_SHARE = 0.3
# A reply of up to the first size leans on its question, which comes with it if it is within the second.
_BRIEF_REPLY, _BRIEF_QUESTION = 40, 60


def passages_of(history: SceneHistory, position: int) -> Iterator[Match]:
    """A message's passages in order, for when they are wanted whatever their words are."""
    entry = history.entries[position]
    length = max(1, len(searchable_text(entry.message)))
    for start, end, *_ in unpack_passages(entry.passages):
        yield Match(position, start, end, entry.tokens * (end - start) // length)


def _same_burst(one: Entry, other: Entry) -> bool:
    writers = {(entry.key[0], entry.message.role, entry.message.name) for entry in (one, other)}
    return len(writers) == 1 and other.tokens <= _BRIEF_REPLY


class _Room:
    """The room for some matches, which they fill best first."""

    def __init__(self, matches: Sequence[Match], tokens: int) -> None:
        self.for_matches = int(_FOR_TEXT * tokens)
        """The part of it that is for their text, less what whole messages have taken."""
        self.for_answers = int(_ANSWERS_SHARE * tokens)
        self._matches = matches

    def displaced_by(self, tokens: int) -> float:
        """The probability of the matches that would no longer fit if something else took so many tokens."""
        fewer, now = np.interp([self.for_matches - tokens, self.for_matches], *self._totals)
        return float(now - fewer)

    @cached_property
    def _totals(self) -> tuple[Scores, Scores]:
        """The tokens and the probability of the best so many matches, from none to all."""
        tokens, probability = np.cumsum(
            [(0, 0), *((m.tokens, m.probability) for m in self._matches)], axis=0
        ).T
        return tokens, probability


class Selection:
    """The passages chosen for one prompt, by message, in the order that the messages were first chosen."""

    def __init__(self, request: BuildRequest, history: SceneHistory, ranking: Ranking) -> None:
        self._request, self._history, self._ranking = request, history, ranking
        self._quoter = Quoter(request, history, ranking.weights)
        self._chosen: dict[int, list[Match]] = {}
        self._texts: set[str] = set()
        self._days: set[object] = set()
        self._quoted: set[int] = set()
        self._forgotten = frozenset(forgotten(history, request.session_id))
        self.tokens = 0

    def take(
        self, matches: Sequence[Match], tokens: int, shown: Container[int], leading: Sequence[Match] = ()
    ) -> list[Block]:
        """Choose more passages, best first, within so many tokens, and return a block for each new message.

        The `leading` ones come first, and are cut if they have to be. Messages at the positions that are `shown`
        already are passed over, and so is a text that was said twice.
        """
        limit, room = self.tokens + tokens, _Room(matches, tokens)
        for match in chain(self._cut_to_fit(leading, room.for_matches), matches):
            if match.position not in shown and self.tokens + match.tokens <= limit:
                self._add_with_context(match, limit, room, shown)
        self._add_other_answers(limit, shown)
        new = [position for position in self._chosen if position not in self._quoted]
        self._quoted.update(new)
        return list(self._quoter.blocks(self._chosen[position] for position in new))

    def _cut_to_fit(self, matches: Sequence[Match], room: int) -> Iterator[Match]:
        """The matches, cut if they have to be. The first has all the room but a line each for a few of the others."""
        others = matches[1 : 1 + int(_FOR_OTHERS * room) // LEAST_LINE]
        for match in matches[:1]:
            parts = self._quoter.cut(match, room - LEAST_LINE * len(others) - NOTE_TOKENS - _DATE)
            room -= sum(part.tokens for part in parts)
            yield from parts
        for match in others:
            yield from self._quoter.cut(
                match, max(LEAST_LINE, int(_FOR_OTHERS * room) // len(others)) - NOTE_TOKENS
            )
        for match in matches[:1]:
            following = [own for own in passages_of(self._history, match.position) if own.start == match.end]
            yield from following if following and self._quoter.breaks_off(match) else ()

    def _add_with_context(self, match: Match, limit: int, room: _Room, shown: Container[int]) -> None:
        """Add a match that says something, with the rest of its message or its exchange where it needs them."""
        is_question = self._is_bare_question(match) and match.position + 1 not in self._chosen
        is_slight = match.tokens <= _BARE_TOKENS or (is_question and not self._is_good(match))
        if is_slight and not match.is_hit:
            return
        # Half of a brief exchange says nothing or misleads, so there must be room for the other half.
        asked = self._question_of(match, shown)
        other_half = asked.tokens if asked else _BRIEF_REPLY * is_question
        is_new = self._add(match, limit - other_half * bool(self._chosen))
        # It may be here already, as the answer to a question.
        if match.position in self._chosen and match.position not in self._quoted:
            self._complete(match.position, limit, room)
        if not is_new:
            return
        if asked:
            self._add(asked, limit, may_repeat=True)
        if self._is_good(match):
            self._add_rest_of_burst(match.position, limit, shown)
        if is_question:
            self._add_answer(match.position, limit, shown)
        elif match.is_hit or self._is_likely(match):
            before = self.tokens
            self._add_answer(match.position, min(limit, before + room.for_answers), shown, _AT_LENGTH)
            room.for_answers -= self.tokens - before

    def _add_rest_of_burst(self, position: int, limit: int, shown: Container[int]) -> None:
        """Add the brief messages that the writer of a brief one sent just after it and just before it."""
        entries = self._history.entries
        first = entries[position]
        if first.tokens > _BRIEF_REPLY or first.message.role == "tool":
            return
        for step in (1, -1):
            for near in range(position + step, position + step * (_IN_A_BURST + 1), step):
                if not 0 <= near < len(entries) or near in shown or not _same_burst(first, entries[near]):
                    break
                self._add(next(passages_of(self._history, near)), limit, may_repeat=True)

    def _add_other_answers(self, limit: int, shown: Container[int]) -> None:
        """Give what room is left to the answers of the better matches."""
        for position, (best, *_) in list(self._chosen.items()):
            if self._is_good(best):
                # The brief reply to a remark adds nothing to it.
                asks = best.is_hit or QUESTION_MARK.search(self._history.entries[position].message.text)
                self._add_answer(position, limit, shown, 0 if asks else _AT_LENGTH)

    def _add(self, match: Match, limit: int, *, may_repeat: bool = False) -> bool:
        if self.tokens + match.tokens > limit or match.position in self._quoted:
            return False
        if match.position in self._forgotten:  # The search hides it, but it may be a match's neighbour.
            return False
        message, others = self._history.entries[match.position].message, self._chosen.get(match.position, [])
        text, day = searchable_text(message), message.at and message.at.date()
        if any(other.start < match.end and match.start < other.end for other in others):
            return False
        passage, cost = text[match.start : match.end].strip(), match.tokens
        if not others:
            cost += NOTE_TOKENS * (match.end - match.start < len(text)) + _DATE * (day not in self._days)
        # "Yes" may answer two different questions.
        if self.tokens + cost > limit or not passage or (passage in self._texts and not may_repeat):
            return False
        self._chosen[match.position] = [*others, match]
        self._texts.add(passage)
        self._days.add(day)
        self.tokens += cost
        return True

    def _complete(self, position: int, limit: int, room: _Room) -> None:
        """Add the rest of a message if it is likelier to be needed than the matches that it would push out.

        Whoever needs one step of a plan seldom needs that step alone, and then several of its passages match.
        """
        entry, chosen = self._history.entries[position], self._chosen[position]
        if chosen[0].end - chosen[0].start >= len(entry.message.text):
            return
        # A message that has only one passage in the ranking has only a word in common with the question.
        probabilities = self._ranking.in_message(position)["probability"]
        if len(probabilities) < 2:
            return
        own = {(match.start, match.end): match for match in passages_of(self._history, position)}
        if not all(own.pop((match.start, match.end), None) for match in chosen):
            return  # One was cut for want of room.
        rest = list(own.values())
        cost = sum(match.tokens for match in rest) - NOTE_TOKENS
        if not rest or self.tokens + cost > limit:
            return
        if displaced := room.displaced_by(cost):
            is_worth_it = probabilities.sum() - probabilities.max() >= displaced
        else:
            is_worth_it = probabilities.sum() * self._request.free >= _WHOLE_SHARE * entry.tokens
        if is_worth_it:
            chosen += rest
            self.tokens += cost
            room.for_matches -= cost

    def _is_good(self, match: Match) -> bool:
        return match.strength >= _SOME_MATCH or self._is_likely(match)

    def _is_likely(self, match: Match) -> bool:
        """Some passage is always the likeliest, even where the history has nothing on the subject."""
        return match.probability >= _LIKELY and (self._ranking.has_subject or self._ranking.names_a_speaker)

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
            answer, *_ = as_matches(self._ranking.in_message(last)[:1]) or passages_of(history, last)
            if answer.tokens > _BARE_TOKENS or QUESTION_MARK.search(asked.text):
                self._add(answer, limit, may_repeat=True)
