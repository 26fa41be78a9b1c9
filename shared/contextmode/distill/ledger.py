"""What is true now, and what was: a pure fold over records in log order."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from itertools import islice

from contextmode.distill.values import is_clock_time, magnitude, normal_key, normal_value, similar_size
from contextmode.records import Fact, Record, Status

# How far back "it" and "that" reach, in facts and in log positions. "Both" and "that one" reach less far.
_RECENT_FACTS = 12
_RECENT_POSITIONS = 40
_JUST_SAID = 8
_SEARCHED_CONSTRAINTS = 200

_Entry = tuple[str, str]
"""A speaker and a normalised value."""


class Ledger:
    """Facts with their history. Feed it the records of one session, or of all of a user's sessions.

    A value replaces another only under the same key or by a correction. Identifiers, preferences and
    health, diet or legal constraints accumulate under their key instead, until they are withdrawn.
    """

    def __init__(self) -> None:
        self.facts: list[Fact] = []
        """Every fact in order, ended ones and withdrawals too."""
        self.ended: list[Fact] = []
        """Facts in the order they were replaced or withdrawn."""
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
        if record.key is None and record.action == "state" and record.kind != "constraint":
            fact = Fact(record)
        elif (applied := self._apply(record)) is not None:
            fact = applied
            self._index(fact)
        else:
            return None
        self.facts.append(fact)
        self._sessions[record.session_id].append(fact)
        return fact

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

    def _apply(self, record: Record) -> Fact | None:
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
        rivals = self._rivals(record)
        if not rivals and record.action == "correct" and record.origin != "app":
            rivals = self._corrected(record)
        if not rivals:
            return Fact(record)
        latest = rivals[-1]
        if record.origin == "llm" and _order(record, latest.record) <= 0:
            # A model reports in the background, so its record may be older news than the log suggests.
            stale = _order(record, latest.record) < 0
            return Fact(record, "replaced", latest.record) if stale else Fact(record)
        record = _inherit(record, latest.record)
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

    def _rivals(self, record: Record) -> list[Fact]:
        """The current facts that cannot stand beside this one under its key."""
        if not record.key or (record.origin != "app" and _accumulates(record)):
            return []
        facts = self._under(record.key)
        if record.origin == "app":
            return facts
        return [fact for fact in facts if _may_change(record, fact.record) and not _accumulates(fact.record)]

    def _corrected(self, record: Record) -> list[Fact]:
        """What "make it 8,000" means, or "make the budget 8,000" after a "trip budget"."""
        if record.key and record.kind in ("amount", "constraint"):
            key = normal_key(record.key)
            related = [
                fact
                for fact in islice(reversed(self._constraints), _SEARCHED_CONSTRAINTS)
                if fact.key and _qualifies(key, fact.key) and fact.record.session_id == record.session_id
            ] or [fact for fact in self._recent(record) if fact.key and _qualifies(key, fact.key)]
            candidates = related[:1] if len({fact.key for fact in related}) == 1 else []
        elif record.key and record.kind != "identifier":
            return []
        else:
            candidates = [
                fact for fact in self._recent(record) if not record.key or fact.key in (None, record.key)
            ]
        for fact in candidates:
            if fact.record.action == "withdraw":
                # In "not that order, I meant B-2" the withdrawal has already dealt with the old value.
                if fact.record.sources == record.sources and fact.kind == record.kind:
                    break
            elif _may_change(record, fact.record) and _could_correct(record, fact.record):
                return [fact]
        return []

    def _withdraw(self, record: Record) -> Fact | None:
        lasting = record.origin != "rule" or record.kind in ("constraint", "preference", "identity")
        targets = self._named(record) if lasting else self._pointed_at(record)
        if record.kind == "constraint":
            targets += self._echoes(targets)
        self._end(targets, "withdrawn", record)
        return Fact(record) if targets or lasting else None

    def _named(self, record: Record) -> list[Fact]:
        """The current facts with the record's key, and its value if it gives one."""
        if not record.key:
            return []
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
            for fact in self._recent(record, _RECENT_POSITIONS if record.key or record.value else _JUST_SAID)
            if fact.record.action != "withdraw"
            and fact.record.speaker in (record.speaker, "assistant")
            and not fact.record.safety
        ]
        if record.value is None:
            same_kind = [fact for fact in recent if fact.kind == record.kind]
            meant = [fact for fact in same_kind if record.key in (None, fact.key)]
            meant = meant or [fact for fact in same_kind if fact.key is None]
            if not meant:
                return []
            value = _value_of(meant[0].record)
        else:
            value = _value_of(record)
        return [fact for fact in reversed(recent) if _value_of(fact.record) == value]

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
            if copies[-1] in self._constraints and not constraint:
                # A plainer repetition must not take a constraint out of force.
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


def _accumulates(record: Record) -> bool:
    """Whether the record stands beside the other values of its key."""
    if record.origin == "llm" and record.kind == "constraint":
        # A model may file two allergies under one key, so only its numbers replace each other.
        return record.safety or magnitude(record.value or "") is None
    if record.origin == "app":
        return record.safety
    if record.kind == "preference":
        return record.action != "correct"
    return record.kind == "identifier" or record.standing or record.safety


def _may_change(new: Record, old: Record) -> bool:
    if new.origin == "app" or new.speaker == old.speaker:
        return True
    return old.origin == "app" and new.speaker != "assistant"


def _could_correct(new: Record, old: Record) -> bool:
    """Whether a value given with no key is of the same sort as an earlier one."""
    if old.value is None or new.value is None or old.safety:
        return False
    if new.key and new.kind != "identifier":
        return True
    kind = old.kind
    if kind == "constraint" and old.key:
        kind = "date" if "deadline" in old.key else "amount" if "budget" in old.key else kind
    if new.kind == "date":
        return kind == "date" and is_clock_time(new.value) == is_clock_time(old.value)
    if new.kind == "quantity":
        return kind in ("amount", "quantity") and similar_size(new.value, old.value)
    if new.kind == "contact":
        return kind == "contact" and ("@" in new.value) == ("@" in old.value)
    return kind == new.kind


def _qualifies(key: str, other: str) -> bool:
    """Whether `other` is a narrower form of the key, as "trip budget" is of "budget"."""
    return set(key.split()) < set(other.split())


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
