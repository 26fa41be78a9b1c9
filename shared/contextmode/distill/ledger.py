"""What is true now, and what was: a pure fold over records in log order."""

import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import islice

from contextmode.distill.corrections import (
    announces_change,
    comes_next,
    is_same_sort,
    is_speakers_own,
    says_nothing_else,
)
from contextmode.distill.follow_ups import FollowUps, is_later
from contextmode.distill.forgetting import to_forget
from contextmode.distill.values import normal_key, normal_value
from contextmode.distill.wording import wording
from contextmode.records import Fact, Record, Status

# How far back a correction reaches, in facts and in log positions. "Both" reaches less far.
_RECENT_FACTS = 12
_RECENT_POSITIONS = 40
_JUST_SAID = 8
_SEARCHED_CONSTRAINTS = 200
"""So many of the latest constraints are compared with a correction, which bounds its cost."""
_SEARCHED_FACTS = 2000
"""So many of the latest facts are compared with a request to forget something, which is rare."""
_SURE_TO_FORGET = 0.6
"""The weight from which such a request is acted on. Below it, it is only quoted."""

_Entry = tuple[str, str]
"""A speaker and a normalised value."""


class Ledger:
    """Facts with their history. Feed it the records of one session, or of all of a user's sessions.

    A statement is ended only by the application, or by an unmistakable correction of that very statement.
    Otherwise values accumulate under their key, and `later_words` says what to quote with each.
    """

    def __init__(self) -> None:
        self.facts: list[Fact] = []
        """Every fact in order, ended ones and withdrawals too."""
        self.ended: list[Fact] = []
        """Facts in the order they were replaced or withdrawn."""
        self.follow_ups = FollowUps()
        self.requests_to_forget: list[Record] = []
        self.speakers: defaultdict[str, set[str]] = defaultdict(set)
        """The users who are known to have spoken in each session."""
        self.revision = 0
        """Changes whenever what there is to say about an earlier fact may have."""
        self.settled = 0
        """Like `revision`, but not changed by later words that are only quoted."""
        self.constraints_stated = 0
        """How many there have been, ended ones too."""
        self._by_weight: defaultdict[float, list[Fact]] = defaultdict(list)
        # Each current value has a list of the facts that stated it, so that repeats end together.
        self._current: defaultdict[str, dict[_Entry, list[Fact]]] = defaultdict(dict)
        self._history: defaultdict[str, list[Fact]] = defaultdict(list)
        self._sessions: defaultdict[str, list[Fact]] = defaultdict(list)
        self._withdrawals: dict[tuple[str, str, str], Fact] = {}
        self._constraints: dict[Fact, None] = {}
        # Both by session and log position: of the fact's record, and of the message that it came from.
        self._recorded: dict[tuple[str, int], Fact] = {}
        self._ended_in: dict[tuple[str, int], list[Fact]] = {}

    @property
    def constraints(self) -> list[Fact]:
        """The current constraints in order, each once however often it was said."""
        return list(self._constraints)

    def add(self, record: Record) -> Fact | None:
        """Apply a record to earlier facts, and keep it.

        A correction's fact holds a copy of the record with the key and kind of what it corrected.
        Confirmations, "both", and a passing "not that" which matched nothing give None.
        """
        # Stores of format 1 have no records of speakers, but only users state constraints and preferences.
        if record.origin != "app" and record.kind in ("speaker", "constraint", "preference", "identity"):
            self.speakers[record.session_id].add(record.speaker)
        if record.kind == "speaker":
            self.revision += 1
            return None
        ended = len(self.ended)
        has_rivals = bool(record.key and not _accumulates(record) and self._under(record.key))
        if record.key is None and record.action == "state" and record.kind != "constraint":
            fact: Fact | None = Fact(record)
        elif (fact := self._apply(record)) is not None:
            self._index(fact)
        is_settled = len(self.ended) > ended
        if record.action in ("correct", "withdraw") and record.origin == "rule":
            is_sure = record.kind != "follow-up" or record.action == "withdraw"
            self.follow_ups.add(replace(record, weight=1) if is_sure else record, is_settled=is_settled)
        self.revision += record.origin != "rule" or record.action != "state" or is_settled or has_rivals
        self.settled += record.origin != "rule" or record.action == "keep_both" or is_settled
        if fact:
            self.constraints_stated += fact.kind == "constraint"
            if fact.kind not in ("constraint", "promise"):
                self._by_weight[record.weight].append(fact)
            self.facts.append(fact)
            self.follow_ups.note(fact.record)
            self._sessions[record.session_id].append(fact)
        return fact

    def heaviest(self) -> Iterator[Fact]:
        """Yield the statements other than constraints and promises: the surest first, then the newest."""
        for weight in sorted(self._by_weight, reverse=True):
            yield from reversed(self._by_weight[weight])

    def count_before(self, seq: float, least_weight: float) -> int:
        """How many of the statements that `heaviest` yields are before a log position, and weigh this much."""
        columns = (facts for weight, facts in self._by_weight.items() if weight >= least_weight)
        return sum(bisect_left(facts, seq, key=lambda fact: fact.record.seq) for facts in columns)

    def is_amended(self, session_id: str, seq: int) -> bool:
        """Whether something in a message has ended, or its speaker's next message seems to correct it."""
        return bool(self.ended_in(session_id, seq)) or self.follow_ups.corrects(session_id, seq)

    def later_words(self, record: Record, since: float = 0) -> list[Record]:
        """Return what a statement's speaker said later that bears on it, oldest first and each message once.

        In the ledger of one session, `since` leaves out what is before that log position.
        """
        later = list(map(self._as_it_stands, self.follow_ups.on(record, since)))
        if record.key and not _accumulates(record):
            values = [
                fact.record
                for fact in self._under(record.key)
                if fact.record.speaker == record.speaker and _value_of(fact.record) != _value_of(record)
            ]
            later += [other for other in values[-1:] if other.seq >= since and is_later(other, record)]
        if not (later := [other for other in later if other.sources]):
            return later
        return list({(other.session_id, other.sources): other for other in reversed(later)}.values())[::-1]

    def revise(self, record: Record) -> None:
        """Apply a record to earlier facts without keeping it."""
        self._apply(record)

    def current(self, key: str) -> list[Fact]:
        """The key's current values, oldest first."""
        return self._under(key) if key else []

    def history(self, key: str) -> list[Fact]:
        """Everything recorded under the key, oldest first, withdrawals included."""
        return list(self._history.get(normal_key(key), ()))

    def ended_in(self, session_id: str, seq: int) -> list[Fact]:
        """The facts of one message that have been replaced or withdrawn."""
        return [fact for fact in self._ended_in.get((session_id, seq), ()) if fact.status != "current"]

    def successor(self, fact: Fact) -> Record | None:
        """The last of the records that ended a fact, and then ended each other."""
        later = fact.ended_by
        while later and (found := self._recorded.get((later.session_id, later.seq))) and found.ended_by:
            later = found.ended_by
        return later

    def _as_it_stands(self, later: Record) -> Record:
        """Return some later words, or if they have been ended in their turn, the words that ended them."""
        ended = (
            fact for fact in self.ended_in(later.session_id, later.sources[-1]) if fact.text in later.text
        )
        return next(filter(None, map(self.successor, ended)), later)

    def _apply(self, record: Record) -> Fact | None:
        if record.kind == "follow-up":
            if record.action == "withdraw" and record.weight >= _SURE_TO_FORGET:
                self.requests_to_forget.append(record)
                self._end(to_forget(record, self.facts[-_SEARCHED_FACTS:]), "withdrawn", record)
            return None
        if record.action == "withdraw":
            return self._withdraw(record)
        if record.action == "confirm":
            for fact in self._named(record):
                fact.confirmed = True
            return None
        if record.action == "keep_both":
            self._keep_both(record)
            return None
        return self._state(record)

    def _state(self, record: Record) -> Fact:
        if record.origin == "llm" and (original := self._outdated_original(record)):
            return Fact(record, original.status, original.ended_by)
        rivals = self.current(record.key or "") if record.origin == "app" else self._corrected(record)
        if not rivals:
            return Fact(record)
        record = _inherit(record, rivals[-1].record)
        value = _value_of(record)
        changed = [fact for fact in rivals if _value_of(fact.record) != value]
        self._end(changed, "replaced", record)
        return Fact(record, replaces=changed[-1] if changed else None)

    def _outdated_original(self, record: Record) -> Fact | None:
        """The ended fact, if any, that a model is reporting again from the same message."""
        for fact in self.ended[: -_RECENT_FACTS - 1 : -1]:
            if _order(record, fact.record) == 0 and _value_of(record) == _value_of(fact.record):
                return fact
        return None

    def _corrected(self, record: Record) -> list[Fact]:
        """Return the one statement that a record unmistakably corrects, or none."""
        if record.standing or record.safety or not announces_change(record):
            return []
        if record.key and record.kind != "identifier":
            candidates = self._about_the_same(record, normal_key(record.key))
        elif record.action == "correct":
            candidates = [
                fact
                for fact in self._just_said(record)
                if (not record.key or fact.key in (None, record.key)) and is_same_sort(record, fact.record)
            ]
            # In "not that order, I meant B-2" the withdrawal has already dealt with the old value.
            if any(fact.ended_by and fact.ended_by.sources == record.sources for fact in self.ended[-1:]):
                return []
        else:
            return []
        candidates = _of_one_value(
            [fact for fact in candidates if _may_change(record, fact.record)],
            is_near=not record.key or record.kind == "identifier",
        )
        return [
            f for f in candidates if is_same_sort(record, f.record) and says_nothing_else(record, f.record)
        ]

    def _about_the_same(self, record: Record, key: str) -> list[Fact]:
        """Return the current facts under a key, or under a narrower one, as "trip budget" is of "budget"."""
        narrower = [
            fact
            for fact in islice(reversed(self._constraints), _SEARCHED_CONSTRAINTS)
            if fact.key and set(key.split()) < set(fact.key.split())
        ]
        # A person has one name, but another session's budget is for something else.
        is_personal = record.kind in ("identity", "contact", "preference")
        return [
            fact
            for fact in self._under(key) + narrower
            if not fact.record.standing
            and (is_personal or fact.record.origin == "app" or fact.record.session_id == record.session_id)
        ]

    def _withdraw(self, record: Record) -> Fact | None:
        lasting = record.origin != "rule" or record.kind in ("constraint", "preference", "identity")
        if record.origin == "rule" and not (record.trusted or is_speakers_own(record)):
            return None
        targets = self._named(record) if lasting else self._pointed_at(record)
        if record.kind == "constraint":
            targets += self._echoes(targets)
        self._end(targets, "withdrawn", record)
        return Fact(record) if targets or lasting else None

    def _named(self, record: Record) -> list[Fact]:
        """The current facts with the record's key, and its value if it gives one."""
        if not record.key:
            is_given = record.origin == "app"
            return [f for f in self.facts if f.text == record.text and f.holds] if is_given else []
        if record.value is None:
            facts = self._under(record.key)
        elif record.origin == "app":
            value = _value_of(record)
            facts = [fact for fact in self._under(record.key) if _value_of(fact.record) == value]
        else:
            facts = self._current.get(normal_key(record.key), {}).get(_entry(record), [])[-1:]
        return [fact for fact in facts if _may_change(record, fact.record)]

    def _pointed_at(self, record: Record) -> list[Fact]:
        """What "not that order" or "not A-1029" means, with the assistant's repetitions of it."""
        recent = [
            fact
            for fact in self._recent(record)
            if fact.record.action != "withdraw"
            and fact.record.speaker in (record.speaker, "assistant")
            and fact.kind == record.kind
        ]
        if record.value is None:
            meant = [
                f
                for f in recent
                if comes_next(f.record, record) and (not record.key or f.key in (None, record.key))
            ]
            meant = _of_one_value(meant, is_near=True)
        else:
            # A code means one thing wherever it is. The same date or amount may come up again for another reason.
            meant = [f for f in recent if _value_of(f.record) == _value_of(record)]
            meant = [f for f in meant if f.kind in ("identifier", "contact") or comes_next(f.record, record)]
        if not meant or not _only_takes_back(record, meant[0].record):
            return []
        return [fact for fact in reversed(recent) if _value_of(fact.record) == _value_of(meant[0].record)]

    def _echoes(self, facts: list[Fact]) -> list[Fact]:
        """A model's copies of these constraints, which it may have filed under keys of its own."""
        return [
            echo
            for fact in facts
            for echo in islice(reversed(self._constraints), _SEARCHED_CONSTRAINTS)
            if echo.record.origin == "llm"
            and echo.record.speaker == fact.record.speaker
            and _value_of(echo.record) == _value_of(fact.record)
            and (echo.text in fact.text or fact.text in echo.text)
        ]

    def _keep_both(self, record: Record) -> None:
        for fact in self._recent(record, _JUST_SAID):
            old = fact.replaces
            # A limit that was changed on purpose stays changed: "both" is then about something else.
            deliberate = fact.kind == "constraint" and fact.record.action == "correct"
            if old is not None and not deliberate and _may_change(record, fact.record):
                del self.ended[next(i for i in range(-1, -len(self.ended) - 1, -1) if self.ended[i] is old)]
                old.status, old.ended_by, fact.replaces = "current", None, None
                self._enter(old)
                # Entering the newer one again keeps the two in the order they were said.
                self._enter(fact)
                return

    def _just_said(self, record: Record) -> list[Fact]:
        """Return the current facts of the speaker's previous message and this one, newest first."""
        recent = self._recent(record)
        return [f for f in recent if f.record.action != "withdraw" and comes_next(f.record, record)]

    def _under(self, key: str) -> list[Fact]:
        return [copies[-1] for copies in self._current.get(normal_key(key), {}).values()]

    def _recent(self, record: Record, positions: int = _RECENT_POSITIONS) -> list[Fact]:
        """The session's last few current facts, newest first."""
        return [
            fact
            for fact in self._sessions.get(record.session_id, [])[: -_RECENT_FACTS - 1 : -1]
            if fact.status == "current" and record.seq - fact.record.seq <= positions
        ]

    def _index(self, fact: Fact) -> None:
        record = fact.record
        if record.seq:
            self._recorded[record.session_id, record.seq] = fact
        if record.key:
            key = normal_key(record.key)
            self._history[key].append(fact)
            if record.action == "withdraw":
                self._withdrawals[key, record.speaker, normal_value(record.value or "")] = fact
            elif self._withdrawals and fact.status == "current":
                self._reinstate(key, fact)
        if fact.status != "current":
            self._note_ended(fact)
        elif record.action != "withdraw":
            self._enter(fact)

    def _reinstate(self, key: str, fact: Fact) -> None:
        """Saying a thing again ends its withdrawal, unless a model is reporting what came before."""
        for value in (_value_of(fact.record), ""):
            name = (key, fact.record.speaker, value)
            if (withdrawal := self._withdrawals.get(name)) is None:
                continue
            if _order(fact.record, withdrawal.record) < 0:
                fact.status, fact.ended_by = "withdrawn", withdrawal.record
                return
            withdrawal.status, withdrawal.ended_by = "replaced", fact.record
            self._note_ended(self._withdrawals.pop(name))

    def _enter(self, fact: Fact) -> None:
        record = fact.record
        if not record.key and record.kind != "constraint":
            return
        values, entry = self._current[normal_key(record.key or "")], _entry(record)
        copies = values[entry] = values.pop(entry, [])
        constraint = record.kind == "constraint"
        if copies:
            fact.confirmed = copies[-1].confirmed
            if copies[-1] in self._constraints and (not constraint or _only_alludes(record)):
                # A plainer repetition, or a passing mention, must not take a constraint's place.
                copies.insert(-1, fact)
                return
            self._constraints.pop(copies[-1], None)
        copies.append(fact)
        if constraint:
            self._constraints[fact] = None

    def _end(self, facts: Iterable[Fact], status: Status, by: Record) -> None:
        for fact in facts:
            values = self._current.get(normal_key(fact.key or ""), {})
            indexed = fact.key or fact.kind == "constraint"
            for copy in values.pop(_entry(fact.record), [fact]) if indexed else [fact]:
                if copy.status == "current":
                    copy.status, copy.ended_by = status, by
                    self._constraints.pop(copy, None)
                    self._note_ended(copy)

    def _note_ended(self, fact: Fact) -> None:
        self.ended.append(fact)
        for seq in fact.record.sources:
            self._ended_in.setdefault((fact.record.session_id, seq), []).append(fact)


def _value_of(record: Record) -> str:
    return normal_value(record.text if record.value is None else record.value)


def _entry(record: Record) -> _Entry:
    return record.speaker, _value_of(record) if record.key else normal_value(record.text)


def _only_alludes(record: Record) -> bool:
    """Whether the words take a constraint as known, as "ignore my allergy for this recipe" does."""
    return record.origin == "rule" and wording("not_forgetting").search(record.text) is not None


def _accumulates(record: Record) -> bool:
    """Whether a second value under the record's key is simply another one, as a second allergy is."""
    return record.kind in ("identifier", "preference") or record.standing or record.safety


def _of_one_value(facts: list[Fact], *, is_near: bool) -> list[Fact]:
    """Return the facts if they agree, or else none. If `is_near`, only those of the newest message count."""
    if is_near:
        facts = [fact for fact in facts if fact.record.sources == facts[0].record.sources]
    return facts if len({_value_of(fact.record) for fact in facts}) == 1 else []


def _only_takes_back(withdrawal: Record, old: Record) -> bool:
    """Whether "not Friday" stands alone or beside another value, unlike "I'm not free on Friday"."""
    clause = next(
        (c for c in re.split("[,;，；](?!\\d)", withdrawal.text) if (withdrawal.value or "") in c), ""
    )
    return says_nothing_else(replace(withdrawal, text=clause), old)


def _may_change(new: Record, old: Record) -> bool:
    if new.origin == "app" or new.speaker == old.speaker:
        return True
    return old.origin == "app" and new.speaker != "assistant"


def _order(new: Record, old: Record) -> int:
    """Negative if `new` comes from an earlier message than `old`, zero if from the same one."""
    if new.session_id != old.session_id or not new.sources or not old.sources:
        return 1
    return max(new.sources) - max(old.sources)


def _inherit(new: Record, old: Record) -> Record:
    """A new value takes over the key of the one it replaces, and its force as a constraint."""
    if new.origin == "rule" and new.key != old.key and old.key:
        new = replace(new, key=old.key, kind=old.kind if old.kind != "fact" else new.kind)
    if old.kind == "constraint" and (new.kind != "constraint" or old.standing or old.safety):
        return replace(new, kind="constraint", standing=old.standing, safety=old.safety)
    return new
