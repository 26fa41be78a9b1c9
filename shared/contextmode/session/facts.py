"""`session.facts`: entity memory, for the application to read and correct."""

from collections.abc import Iterator
from typing import Any

from contextmode.errors import InputError
from contextmode.records import Action, Fact, Record
from contextmode.runtime import Scope
from contextmode.session.overview import facts_table
from contextmode.store.address import as_name
from contextmode.write.batch import Batch


class Facts:
    """Iterating gives the scene's current `Fact`s, and `facts["budget"]` gives a key's newest value."""

    def __init__(self, scope: Scope) -> None:
        self._scope = scope

    def __iter__(self) -> Iterator[Fact]:
        return iter([f for f in self.history() if f.status == "current" and f.record.action != "withdraw"])

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __contains__(self, key: object) -> bool:
        return isinstance(key, str) and bool(self.current(key))

    def __getitem__(self, key: str) -> str | None:
        if not (current := self.current(key)):
            raise KeyError(key)
        return current[-1].value

    def __setitem__(self, key: str, value: object) -> None:
        self.set(key, value)

    def __repr__(self) -> str:
        return f"<Facts: {len(self)} current>"

    def _repr_html_(self) -> str:
        from contextmode.display.html import tables_fragment

        return tables_fragment([facts_table(self._scope)])

    def get(self, key: str, default: Any = None) -> Any:
        return current[-1].value if (current := self.current(key)) else default

    def current(self, key: str) -> list[Fact]:
        """A key's current values, oldest first. Identifiers and allergies can have several."""
        with self._scope.read() as view:
            return view.history(self._scope.scene).ledger.current(key)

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

    def invalidate(self, key: str, value: object = None) -> None:
        """Withdraw a key's values, or one of them."""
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
