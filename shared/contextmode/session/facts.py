"""`session.facts`: entity memory, for the application to read and correct."""

from collections.abc import Iterator, MutableMapping

from contextmode.distill.values import normal_key
from contextmode.errors import InputError
from contextmode.records import Action, Fact, Record
from contextmode.runtime import Scope
from contextmode.session.overview import facts_table
from contextmode.store.address import as_name
from contextmode.write.batch import Batch
lazy from contextmode.display.html import tables_fragment


class Facts(MutableMapping[str, str | None]):
    """A scene's keys, each with its newest value. `current` and `history` give the `Fact`s themselves."""

    def __init__(self, scope: Scope) -> None:
        self._scope = scope

    def __iter__(self) -> Iterator[str]:
        return iter({normal_key(fact.key): fact.key for fact in self.current() if fact.key}.values())

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __getitem__(self, key: str) -> str | None:
        if not isinstance(key, str) or not (current := self.current(key)):
            raise KeyError(key)
        return current[-1].value

    def __setitem__(self, key: str, value: object) -> None:
        self.set(key, value)

    def __delitem__(self, key: str) -> None:
        if key not in self:
            raise KeyError(key)
        self.invalidate(key)

    def __repr__(self) -> str:
        return f"<Facts: {len(self.current())} current>"

    def _repr_html_(self) -> str:
        return tables_fragment([facts_table(self._scope)])

    def current(self, key: str | None = None) -> list[Fact]:
        """Return every fact that holds, with or without a key, or one key's values. The oldest is first."""
        with self._scope.read() as view:
            ledger = view.history(self._scope.scene).ledger
            return [fact for fact in ledger.facts if fact.holds] if key is None else ledger.current(key)

    def history(self, key: str | None = None) -> list[Fact]:
        """All that was recorded, or all under one key, with what was replaced or withdrawn."""
        with self._scope.read() as view:
            ledger = view.history(self._scope.scene).ledger
            return list(ledger.facts) if key is None else ledger.history(key)

    def set(self, key: str, value: object) -> None:
        """Give a key a value, in place of any that it has."""
        self._record("state", key, value)

    def correct(self, key: str, value: object) -> None:
        """Replace the value of a key that has one."""
        self._record("correct", key, value)

    def confirm(self, key: str) -> None:
        """Note that the user has confirmed a key's value. See `Policy.confirm_keys`."""
        self._record("confirm", key, None)

    def invalidate(self, key: str | Fact, value: object = None) -> None:
        """Withdraw a key's values, or one of them. For what has no key, give the `Fact` or its sentence."""
        if isinstance(key, Fact) and key.key:
            value, key = key.value, key.key
        elif isinstance(key, Fact) or key not in self:
            sentence = key.text if isinstance(key, Fact) else key
            if any(fact.text == sentence for fact in self.current()):
                record = self._scope.app_record(Record("fact", sentence, action="withdraw"))
                self._scope.write(lambda batch: batch.add_record(record))
                return
            key = sentence
        self._record("withdraw", key, value)

    def _record(self, action: Action, key: str, value: object) -> None:
        key = as_name(key, "A fact's key")
        if value is None and action in ("state", "correct"):
            raise InputError(f"Fact {key!r} needs a value. To withdraw it, use facts.invalidate().")
        text = None if value is None else str(self._scope.admit_data({key: value}).popitem()[1])
        record = self._scope.app_record(
            Record("fact", key if text is None else f"{key}: {text}", key, text, action)
        )

        def decide(batch: Batch) -> None:
            current = batch.view.history(batch.scene).ledger.current(key)
            if action != "state" and not current:
                raise InputError(f"There is no current fact with the key {key!r}.")
            if action != "state" or [fact.value for fact in current] != [text]:
                batch.add_record(record)

        self._scope.write(decide)
