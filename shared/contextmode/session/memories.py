"""`ContextMode.memories`: what is remembered about one user, for them to see, add to, edit and erase."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import datetime
from hashlib import blake2b
from typing import NamedTuple

from contextmode.aio import to_async
from contextmode.display.table import Table
from contextmode.distill.ledger import Ledger
from contextmode.distill.rule_files import VALUE_KINDS
from contextmode.distill.rules import Rules, load_rules
from contextmode.distill.speakers import is_owners
from contextmode.distill.statements import LEAST_WEIGHT
from contextmode.errors import InputError
from contextmode.messages import as_time, to_json
from contextmode.records import Fact, Kind, Record
from contextmode.runtime import Scope
from contextmode.store import erasure
from contextmode.store.address import as_name
from contextmode.store.log import Event
from contextmode.view.codec import encode_record
from contextmode.view.timeline import Timeline
from contextmode.write.batch import Batch
from contextmode.write.erasing import without_sentence
lazy from contextmode.display.html import tables_fragment

_DRAWN = 200
"""A notebook draws so many of the latest items."""


@dataclass(frozen=True, slots=True)
class Remembered:
    """One sentence that later prompts may quote."""

    id: str
    text: str
    kind: Kind
    at: datetime | None
    """When it was said, if that is known."""
    session_id: str
    scene: str | None
    """None if it was promoted to every scene."""


class _Found(NamedTuple):
    fact: Fact
    ledger: Ledger


def added_session_id(user_id: str) -> str:
    """Return the id of the session that holds what the application adds to a user's memories."""
    return f"memories-{blake2b(user_id.encode(), digest_size=8).hexdigest()}"


class Memories:
    """What one user's sessions remember, oldest first. Like a session, it is a handle that holds no data."""

    def __init__(self, scope: Scope) -> None:
        self._scope = scope
        self.user_id = scope.address.user_id

    def __iter__(self) -> Iterator[Remembered]:
        return iter(self.all())

    def __len__(self) -> int:
        return len(self._found())

    def __repr__(self) -> str:
        return f"<Memories of {self.user_id!r}: {len(self)}>"

    def _repr_html_(self) -> str:
        return tables_fragment([self.table(_DRAWN)])

    def all(self, *, ended: bool = False) -> list[Remembered]:
        """Return every item, a repeat once. With `ended`, also what was corrected or withdrawn, which can be erased."""
        return [_as_item(found.fact.record) for found in self._found(ended=ended).values()]

    def add(self, text: str, *, at: datetime | str | None = None, scene: str | None = None) -> Remembered:
        """Remember a sentence in all the user's sessions of a scene, the default one unless another is named."""
        scope = self._scope if scene is None else replace(self._scope, scene=as_name(scene, "A scene"))
        record = self._given(scope, text)
        record.key, record.value, record.standing = None, None, True
        record.at, record.session_id = as_time(at) or record.at, scope.address.session_id

        def decide(batch: Batch) -> None:
            same = (f.record for f in batch.view.history(scope.scene).given if f.text == record.text)
            if known := next(same, None):
                record.seq, record.at = known.seq, known.at
            else:
                batch.add_record(record)
                record.seq = batch.events[-1].seq

        scope.write(decide)
        return _as_item(record)

    def edit(self, id: str, text: str) -> Remembered:
        """Put other words in an item's place. It keeps its id and date, and the old words are erased."""
        fact, ledger = self._find(id)
        old, new = fact.record, self._given(self._scope, text)
        if new.text == old.text:
            return _as_item(old)
        # The application's value ends all the others under its key, and only this one was edited.
        if new.key != old.key or ledger.current(old.key or "") != [fact]:
            new.key = new.value = None
        new.standing, new.safety = old.standing or new.standing, old.safety or new.safety
        new.kind = old.kind if old.kind == "constraint" else new.kind
        new.at, new.session_id, new.scene, new.seq = old.at, old.session_id, old.scene, old.seq
        self._erase(old, new)
        return _as_item(new)

    def erase(self, id: str) -> None:
        """Erase an item for good, and its sentence from the user's messages, summaries, searches and dumps."""
        fact = self._find(id).fact
        old, instead = fact.replaces and fact.replaces.record, None
        if old and old.key:
            # What this had corrected must not come back into force.
            instead = Record("fact", old.key, old.key, old.value, "withdraw", origin="app", scene=old.scene)
        self._erase(fact.record, instead)

    def table(self, latest: int | None = None) -> Table:
        """Return the items, or so many of the latest, as a table with secrets masked."""
        items, scope = self.all(), self._scope
        rows = [
            (
                item.id,
                f"{scope.policy.local(item.at):%Y-%m-%d}" if item.at else "-",
                item.kind,
                scope.redactor.mask(item.text),
            )
            for item in items[-(latest or len(items)) :]
        ]
        note = f"The latest {len(rows)} of {len(items):,}." if len(rows) < len(items) else ""
        title, columns = f"Remembered about {self.user_id!r}", ("Id", "Date", "Kind", "Text")
        return Table(title, columns, rows, prose=("Text",), note=note if rows else "Nothing yet.")

    aall = to_async(all)
    aadd = to_async(add)
    aedit = to_async(edit)
    aerase = to_async(erase)

    def _given(self, scope: Scope, text: str) -> Record:
        """Return the application's record of a sentence, of the kind that it would be if the user had said it."""
        record = scope.app_record(Record("fact", text))
        found = load_rules(scope.policy.rule_files).extract(record.text, "user")
        if stated := [each for each in found if each.action != "withdraw"]:
            best = max(stated, key=lambda each: each.weight)
            record.kind, record.key, record.value = best.kind, best.key, best.value
            record.standing, record.safety = best.standing, best.safety
        return record

    def _find(self, id: str) -> _Found:
        found = self._found().get(id) or self._found(ended=True).get(id) if isinstance(id, str) else None
        if found is None:
            raise InputError(f"No item with the id {id!r} is remembered about {self.user_id!r}.")
        return found

    def _found(self, *, ended: bool = False) -> dict[str, _Found]:
        scope, rules = self._scope, load_rules(self._scope.policy.rule_files)
        with scope.read() as view:
            if self.user_id is None:
                return _remembered(view, "", rules, ended)
            with scope.runtime.views.read_user(scope.address, view, messages=False) as user:
                return _remembered(user, self.user_id, rules, ended)

    def _erase(self, record: Record, instead: Record | None) -> None:
        """Erase a record's sentence from all the user's sessions, leaving `instead` in the record's place."""
        runtime, owner = self._scope.runtime, self._scope.address.owner
        mask = self._scope.redactor.mask
        forms = {record.text, mask(record.text)}
        rules = load_rules(self._scope.policy.rule_files)

        def change(session_id: str, events: list[Event]) -> list[Event]:
            is_source = session_id == record.session_id
            said = [json.loads(e.data)["text"] for e in events if is_source and e.seq in record.sources]
            # The `llm` saw the message masked, so its record may differ from the sentence that is stored.
            originals = {s for text in said for s in rules.asserted(text) if mask(s) == record.text}
            kept = without_sentence(events, forms | originals, record.sources if is_source else ())
            if instead and is_source:
                data = to_json(encode_record(instead).to_data())
                kept += [event._replace(data=data, blob=None) for event in events if event.seq == record.seq]
            return sorted(kept, key=lambda event: event.seq)

        erasure.revise(runtime.database, owner, change)
        runtime.after_erasure(owner)


def _remembered(timeline: Timeline, user_id: str, rules: Rules, ended: bool) -> dict[str, _Found]:
    """Return the user's own facts that a prompt may quote, and the later words that go with them, by id."""
    sentences: dict[tuple[str | None, str], _Found] = {}
    for ledger in (*(history.ledger for history in timeline.histories.values()), timeline.promoted):
        facts = [
            fact
            for fact in ledger.facts
            if (fact.holds or (ended and fact.record.action != "withdraw"))
            and (fact.record.weight >= LEAST_WEIGHT or fact.record.standing)
            and not rules.only_asks(fact.record)
            and (not user_id or is_owners(fact.record, user_id, ledger.speakers[fact.record.session_id]))
        ]
        later = (Fact(record) for fact in facts for record in ledger.later_words(fact.record))
        for fact in (
            *sorted(facts, key=lambda fact: (fact.kind in VALUE_KINDS, -fact.record.weight)),
            *later,
        ):
            sentences.setdefault((fact.record.scene, fact.text), _Found(fact, ledger))

    def order(found: _Found) -> tuple[float, str, int]:
        record = found.fact.record
        return record.at.timestamp() if record.at else 0, record.session_id, record.seq

    return {_as_item(found.fact.record).id: found for found in sorted(sentences.values(), key=order)}


def _as_item(record: Record) -> Remembered:
    id = f"{record.session_id}:{record.seq}"
    return Remembered(id, record.text, record.kind, record.at, record.session_id, record.scene)
