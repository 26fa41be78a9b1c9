"""The later words that bear on a statement, and are quoted with it.

Nothing is claimed about how they bear on it, so a wrong link only distracts, while a missed one misleads. The less
that ties later words to a statement, the surer it must be that they are a correction.
"""

import math
from collections import defaultdict
from dataclasses import dataclass

from contextmode.distill.corrections import comes_next
from contextmode.distill.topics import size_of, telling, topic_of
from contextmode.distill.wording import wording
from contextmode.records import Record

_BRIEF_BYTES = 100
"""A message this short, that comes next and shares a word or has a number too, needs no other evidence."""
# The weight that any other follow-up needs, by what ties it to the statement.
IF_NEXT = 0.3
_IF_RARE_WORD = 0.08
"""With one rare word in common. Words that tell a half of that need eight times the weight."""
_IF_SAME_TOPIC = 0.3
_MOST_TELLING = 2.5
"""Each further rare word lowers the weight for the same topic, up to so many words."""
_IF_SAME_MESSAGE = 0.5
_IF_NEARBY = 0.7
_SAME_TOPIC = 0.25
"""The cosine between two sets of words from which they are about the same thing."""
_SEARCHED = 50
"""So many of the latest follow-ups that have a word are compared with a statement that has it."""
_MOST = 3
"""How many are quoted with one statement."""


@dataclass(eq=False)
class _FollowUp:
    record: Record
    number: int
    is_settled: bool
    """It has ended the statement that it was about, so it bears only on other wordings of the same value."""

    @property
    def about(self) -> str:
        return (self.record.value or self.record.key or "") if self.is_settled else self.record.text


class FollowUps:
    """One ledger's possible corrections, by the messages that they came soon after and by their words."""

    def __init__(self) -> None:
        self.corrections = 0
        """How many are sure enough to count as correcting the message before them."""
        self._count = self._last_position = 0
        self._after: defaultdict[tuple[str, int], list[_FollowUp]] = defaultdict(list)
        self._by_word: defaultdict[str, list[_FollowUp]] = defaultdict(list)
        self._unindexed: list[_FollowUp] = []
        self._topics: dict[str, frozenset[str]] = {}
        self._stated: defaultdict[tuple[str, int], list[str]] = defaultdict(list)

    def note(self, statement: Record) -> None:
        """Take note of a statement, which a follow-up may fit better than another of the same message."""
        if statement.sources and statement.kind != "summary":
            self._stated[statement.session_id, statement.sources[-1]].append(statement.text)

    def add(self, record: Record, *, is_settled: bool = False) -> None:
        self._count, self._last_position = self._count + 1, record.seq
        follow_up = _FollowUp(record, self._count, is_settled)
        for seq in () if is_settled else (*record.sources, *(record.follows or ())):
            self._after[record.session_id, seq].append(follow_up)
        self._unindexed.append(follow_up)
        self.corrections += record.weight >= IF_NEXT

    def corrects(self, session_id: str, seq: int) -> bool:
        """Whether the next message of a message's speaker seems to correct it."""
        records = (follow_up.record for follow_up in self._after.get((session_id, seq), ()))
        return any(r.weight >= IF_NEXT and r.follows and r.follows[0] == seq for r in records)

    def on(self, statement: Record, since: float = 0) -> list[Record]:
        """Return the speaker's later words that bear on a statement, oldest first, from log position `since` on."""
        if not self._count or not statement.sources or self._last_position < since:
            return []
        for follow_up in self._unindexed:
            for word in self._topic(follow_up.about):
                self._by_word[word].append(follow_up)
        self._unindexed.clear()
        candidates = set(self._after.get((statement.session_id, statement.sources[-1]), ()))
        for word in filter(self._by_word.__contains__, self._topic(statement.text)):
            candidates.update(self._by_word[word][-_SEARCHED:])
        if not candidates:
            return []
        found = [
            record
            for follow_up in sorted(candidates, key=lambda follow_up: follow_up.number)
            if (record := follow_up.record).seq >= since
            and record.speaker == statement.speaker
            and is_later(record, statement)
            and record.weight >= self._least_weight(statement, follow_up)
        ]
        # The first is the likeliest to be about this statement, and the last is what holds now.
        return found if len(found) <= _MOST else [found[0], *found[1 - _MOST :]]

    def _least_weight(self, statement: Record, follow_up: _FollowUp) -> float:
        if follow_up.is_settled:
            return 0 if statement.key is None and statement.value is None else math.inf
        record, earlier, later = follow_up.record, self._topic(statement.text), self._topic(follow_up.about)
        shared = earlier & later
        if (record.session_id, record.sources) == (statement.session_id, statement.sources):
            return math.inf if record.key else _IF_SAME_MESSAGE
        # A correction that says what it is about is not about whatever came before it.
        if comes_next(statement, record) and (shared or not record.key):
            if self._fits(record, statement.text):
                return 0 if is_brief(record.text) else IF_NEXT
            return math.inf if self._fits_another(record, statement) else IF_NEXT
        by_topic = _least_by_topic(statement, record, earlier, later)
        is_nearby = (
            not record.key
            and record.session_id == statement.session_id
            and statement.sources[-1] in (record.follows or ())
        )
        return (
            min(by_topic, _IF_NEARBY) if is_nearby and not self._fits_another(record, statement) else by_topic
        )

    def _fits(self, follow_up: Record, sentence: str) -> bool:
        """Whether the two share a word, or each has a number."""
        have_numbers = all(any(map(str.isdigit, text)) for text in (sentence, follow_up.text))
        return have_numbers or not self._topic(sentence).isdisjoint(self._topic(follow_up.text))

    def _fits_another(self, follow_up: Record, statement: Record) -> bool:
        """Whether it fits another sentence of the statement's message, and not the statement itself."""
        if not statement.text or self._fits(follow_up, statement.text):
            return False
        sentences = self._stated.get((statement.session_id, statement.sources[-1]), ())
        return any(self._fits(follow_up, sentence) for sentence in sentences)

    def _topic(self, text: str) -> frozenset[str]:
        if text not in self._topics:
            self._topics[text] = topic_of(text)
        return self._topics[text]


def _least_by_topic(
    statement: Record, follow_up: Record, earlier: frozenset[str], later: frozenset[str]
) -> float:
    """Return the weight that a follow-up needs if nothing but the words of the two topics ties it to a statement."""
    if not (shared := earlier & later):
        return math.inf
    least = _IF_RARE_WORD / telling(shared) ** 3
    if statement.kind == "constraint":
        return 0 if wording("permits").search(follow_up.text) else least
    # Long sentences share a word by chance, and people return to a subject without correcting anything.
    is_same_topic = len(shared) >= _SAME_TOPIC * math.sqrt(size_of(earlier) * size_of(later))
    return (
        max(least, _IF_SAME_TOPIC / min(max(1, telling(shared)), _MOST_TELLING))
        if is_same_topic
        else math.inf
    )


def is_brief(text: str) -> bool:
    """Measure in bytes, since a Chinese character says about as much as three letters."""
    return len(text[: _BRIEF_BYTES + 1].encode("utf-8", "replace")) <= _BRIEF_BYTES


def is_later(record: Record, other: Record) -> bool:
    """Whether a record's words came after another's, and are not the same words."""
    if other.text in record.text and other.text:
        return False
    if record.session_id == other.session_id:
        return (record.sources[-1:], record.seq) > (other.sources[-1:], other.seq)
    return record.at is None or other.at is None or record.at >= other.at
