"""The later words that bear on a statement, and are quoted with it.

Nothing is claimed about how they bear on it, so a wrong link costs a few tokens and a missed one misleads.
"""

import math
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from itertools import islice, takewhile

from contextmode.distill.corrections import comes_next
from contextmode.distill.wording import wording
from contextmode.records import Record
from contextmode.text.terms import has_unspaced_script, terms

# The weight that a follow-up needs, by what else ties it to the statement. Both ties together need none.
_IF_NEXT = 0.2
IF_SAME_TOPIC = 0.15
_IF_NEARBY = 0.7
_SAME_TOPIC = 0.3
"""The cosine between two sets of words from which they are about the same thing."""
_BRIEF_CHARS = 80
"""A message this short, that comes next and shares a word or has a number too, is about the statement."""
_SEARCHED = 200
"""So many of a speaker's latest follow-ups are compared with a statement by topic."""
_MOST = 3
"""How many are quoted with one statement."""
_STEM_CHARS = 5
"""Words are compared by their first letters, so that "allergic" meets "allergies" in any language."""


@dataclass(eq=False)
class _FollowUp:
    record: Record
    is_settled: bool
    """It has ended the statement that it was about, so it bears only on other wordings of the same value."""

    @cached_property
    def topic(self) -> frozenset[str]:
        record = self.record
        return topic_of((record.value or record.key or "") if self.is_settled else record.text)


class FollowUps:
    """One ledger's possible corrections, by speaker and by the messages that they came soon after."""

    def __init__(self) -> None:
        self._by_speaker: defaultdict[str, list[_FollowUp]] = defaultdict(list)
        self._after: defaultdict[tuple[str, int], list[_FollowUp]] = defaultdict(list)
        self._topics: dict[str, frozenset[str]] = {}

    def add(self, record: Record, *, is_settled: bool = False) -> None:
        self._by_speaker[record.speaker].append(follow_up := _FollowUp(record, is_settled))
        for seq in () if is_settled else (*record.sources, *(record.follows or ())):
            self._after[record.session_id, seq].append(follow_up)

    def corrects(self, session_id: str, seq: int) -> bool:
        """Whether the next message of a message's speaker seems to correct it."""
        records = (follow_up.record for follow_up in self._after.get((session_id, seq), ()))
        return any(r.weight >= _IF_NEXT and r.follows and r.follows[0] == seq for r in records)

    def on(self, statement: Record, since: float = 0) -> list[Record]:
        """Return the speaker's later words that bear on a statement, oldest first, from log position `since` on."""
        newest_first = islice(reversed(self._by_speaker.get(statement.speaker, ())), _SEARCHED)
        latest = list(takewhile(lambda f: f.record.seq >= since, newest_first) if since else newest_first)
        if not statement.sources or not latest:
            return []
        near = self._after.get((statement.session_id, statement.sources[-1]), [])
        near = [follow_up for follow_up in near if follow_up.record.seq >= since]
        if (topic := self._topics.get(statement.text)) is None:
            topic = self._topics[statement.text] = topic_of(statement.text)
        on_topic = [follow_up for follow_up in reversed(latest) if not topic.isdisjoint(follow_up.topic)]
        found = [
            follow_up.record
            for follow_up in dict.fromkeys(near + on_topic)
            if is_later(follow_up.record, statement)
            and follow_up.record.weight >= _least_weight(statement, topic, follow_up)
        ]
        # The first is the likeliest to be about this statement, and the last is what holds now.
        return found if len(found) <= _MOST else [found[0], *found[1 - _MOST :]]


def topic_of(text: str) -> frozenset[str]:
    """Return the words that say what a text is about. One Chinese character alone says too little."""
    found = terms(wording("vague").sub(" ", text))
    return frozenset(term[:_STEM_CHARS] for term in found if len(term) > 2 - has_unspaced_script(term))


def is_later(record: Record, other: Record) -> bool:
    """Whether a record's words came after another's, and are not the same words."""
    if other.text in record.text and other.text:
        return False
    if record.session_id == other.session_id:
        return (record.sources[-1:], record.seq) > (other.sources[-1:], other.seq)
    return record.at is None or other.at is None or record.at >= other.at


def _least_weight(statement: Record, topic: frozenset[str], follow_up: _FollowUp) -> float:
    record = follow_up.record
    shared = len(topic & follow_up.topic)
    # Long sentences share a word by chance. What may lift an allergy is worth quoting even so.
    sizes = _size(topic) * _size(follow_up.topic)
    is_same_topic = shared > 0 and (statement.safety or shared**2 >= _SAME_TOPIC**2 * sizes)
    is_brief = len(record.text) <= _BRIEF_CHARS
    if follow_up.is_settled:
        return 0 if statement.key is None and statement.value is None else math.inf
    if comes_next(statement, record):
        have_numbers = all(any(map(str.isdigit, text)) for text in (statement.text, record.text))
        return 0 if is_brief and (shared or have_numbers) else IF_SAME_TOPIC if is_same_topic else _IF_NEXT
    is_nearby = record.session_id == statement.session_id and statement.sources[-1] in (record.follows or ())
    return IF_SAME_TOPIC if is_same_topic else _IF_NEARBY if is_nearby else math.inf


def _size(topic: frozenset[str]) -> float:
    """Count a topic's words. Of the overlapping pairs of Chinese characters, about a third are words."""
    return sum(1 / 3 if has_unspaced_script(term) else 1 for term in topic)
