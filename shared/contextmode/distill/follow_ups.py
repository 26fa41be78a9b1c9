"""The later words that bear on a statement, and are quoted with it.

Nothing is claimed about how they bear on it, so a wrong link only distracts, while a missed one misleads. The less
that ties later words to a statement, the surer it must be that they are a correction.
"""

import math
from collections import defaultdict
from dataclasses import dataclass

from contextmode.distill.corrections import clause_of, comes_next, has_value
from contextmode.distill.rule_files import VALUE_KINDS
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
_SOME_WORD, _RARE_WORD = 0.4, 0.9
"""What shared words must tell, for a brief and a longer sentence, if it takes back a value that the statement lacks."""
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
        if self._takes_back_another_value(record, statement):
            return 0 if self._may_respell(record, statement) else math.inf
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

    def _takes_back_another_value(self, follow_up: Record, statement: Record) -> bool:
        """Whether it says "not 9 am" of a statement that has no such value. One with no text stands for its message."""
        if follow_up.action != "withdraw" or follow_up.kind not in VALUE_KINDS or not follow_up.value:
            return False
        sentences = [statement.text] if statement.text else self._sentences_beside(statement)
        return not any(has_value(sentence, follow_up.value) for sentence in sentences)

    def _may_respell(self, follow_up: Record, statement: Record) -> bool:
        """Whether a value that is taken back may be the statement's in other words, as "9 am" may be "nine".

        The rest of a long sentence tells of other things, so only the value's own clause counts.
        """
        is_short, is_next = is_brief(follow_up.text), comes_next(statement, follow_up)
        words = follow_up.text if is_short else clause_of(follow_up)
        earlier, later = self._topic(statement.text), self._topic(words)
        if is_short and is_next and not follow_up.key:
            return not self._fits_another(follow_up, statement)
        if telling(earlier & later) < (_SOME_WORD if is_short else _RARE_WORD):
            return False
        return (is_short and is_next) or _lifts(words, statement) or _is_same_topic(earlier, later)

    def _fits(self, follow_up: Record, sentence: str) -> bool:
        """Whether the two share a word, or each has a number."""
        have_numbers = all(any(map(str.isdigit, text)) for text in (sentence, follow_up.text))
        return have_numbers or not self._topic(sentence).isdisjoint(self._topic(follow_up.text))

    def _fits_another(self, follow_up: Record, statement: Record) -> bool:
        """Whether it fits another sentence of the statement's message, and not the statement itself."""
        if not statement.text or self._fits(follow_up, statement.text):
            return False
        return any(self._fits(follow_up, sentence) for sentence in self._sentences_beside(statement))

    def _sentences_beside(self, statement: Record) -> list[str]:
        """Return the statements of the same message."""
        return self._stated.get((statement.session_id, statement.sources[-1]), [])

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
        return 0 if _lifts(follow_up.text, statement) else least
    # Long sentences share a word by chance, and people return to a subject without correcting anything.
    return (
        max(least, _IF_SAME_TOPIC / min(max(1, telling(shared)), _MOST_TELLING))
        if _is_same_topic(earlier, later)
        else math.inf
    )


def _is_same_topic(earlier: frozenset[str], later: frozenset[str]) -> bool:
    return len(earlier & later) >= _SAME_TOPIC * math.sqrt(size_of(earlier) * size_of(later))


def _lifts(words: str, statement: Record) -> bool:
    """Whether the words allow something, and the statement is one that could have forbidden it."""
    return statement.kind == "constraint" and wording("permits").search(words) is not None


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
