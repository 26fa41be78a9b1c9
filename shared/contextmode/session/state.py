"""`session.state`: a task's slots, kept apart from the text."""

from collections.abc import Callable, Iterator, MutableMapping
from copy import deepcopy
from typing import Any

from pydantic import BaseModel, ValidationError
from pydantic_core import PydanticSerializationError, to_jsonable_python

from contextmode.errors import InputError, StateError
from contextmode.messages import check_nesting
from contextmode.runtime import Scope
from contextmode.session.overview import state_table
from contextmode.store.payloads import SetState
from contextmode.write.batch import Batch
lazy from contextmode.display.html import tables_fragment


class State(MutableMapping[str, Any]):
    """A scene's slots, as JSON values. "stage" and "pending" (what awaits confirmation) are packed first."""

    def __init__(self, scope: Scope, model: type[BaseModel] | None) -> None:
        self._scope = scope
        self._model = model

    def __getitem__(self, key: str) -> Any:
        return deepcopy(self._slots()[key])

    def __setitem__(self, key: str, value: Any) -> None:
        self.update({key: value})

    def __delitem__(self, key: str) -> None:
        self._change(lambda slots: slots.pop(key))

    def __iter__(self) -> Iterator[str]:
        return iter(self._slots())

    def __len__(self) -> int:
        return len(self._slots())

    def __repr__(self) -> str:
        return f"State({self._slots()!r})"

    def _repr_html_(self) -> str:
        return tables_fragment([state_table(self._scope)])

    def clear(self) -> None:
        self._change(dict.clear)

    def update(self, other: Any = (), /, **slots: Any) -> None:
        """Set several slots at once. If any is rejected, none changes."""
        changes = dict(other, **slots)
        if not all(isinstance(key, str) for key in changes):
            raise StateError("A slot's name must be text.")
        self._change(lambda current: current.update(self._checked(current, changes)))

    def _slots(self) -> dict[str, Any]:
        with self._scope.read() as view:
            return view.states.get(self._scope.scene, {})

    def _change(self, change: Callable[[dict[str, Any]], object]) -> None:
        def decide(batch: Batch) -> None:
            before = batch.view.states.get(batch.scene, {})
            change(after := dict(before))
            if after != before:
                batch.add(SetState(after))

        self._scope.write(decide)

    def _checked(self, current: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
        try:
            check_nesting(changes)
            if self._model:
                changes = self._validated(self._model, current, changes)
            stored: dict[str, Any] = self._scope.admit_data(to_jsonable_python(changes))
        except (PydanticSerializationError, UnicodeError, InputError) as error:
            raise StateError(f"The state was not changed: {error}") from None
        return stored

    @staticmethod
    def _validated(
        model: type[BaseModel], current: dict[str, Any], changes: dict[str, Any]
    ) -> dict[str, Any]:
        try:
            valid = model.model_validate({**current, **changes}).model_dump(mode="json")
        except ValidationError as error:
            # Slots fill one at a time, and an old one that has since gone stale must not block another.
            faults = [
                f"{'.'.join(map(str, fault['loc'])) or 'state'}: {fault['msg']}"
                for fault in error.errors()
                if not fault["loc"]
                or fault["loc"][0] in changes
                or _is_new_fault(model, current, fault["loc"])
            ]
            if faults:
                raise InputError("; ".join(faults)) from None
            return changes
        return {key: valid.get(key, value) for key, value in changes.items()}


def _is_new_fault(model: type[BaseModel], current: dict[str, Any], place: tuple[int | str, ...]) -> bool:
    try:
        model.model_validate(current)
    except ValidationError as error:
        return all(fault["loc"] != place for fault in error.errors())
    return True
