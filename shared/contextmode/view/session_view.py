"""A session's timeline, with what only a session has: its task, pins, state and switches."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from contextmode.store import payloads
from contextmode.store.log import Event
from contextmode.view.timeline import Timeline
from contextmode.view.unstored import Unstored


class SessionView(Timeline):
    def reset(self) -> None:
        super().reset()
        self.is_being_read = False
        """Whether the holder of its lock has just brought it up to date."""
        self.head = 0
        """The last event's sequence number."""
        self.tasks: dict[str | None, payloads.SetTask] = {}
        """The instructions of each scene that has its own, and under None, those for every scene."""
        self.system: list[str] = []
        """The system messages that the caller added or resent."""
        self.pins: list[str] = []
        self.unpinned: set[int] = set()
        """Messages that were added as constraints and have been released."""
        self.modes: dict[str, bool] = {}
        self.states: dict[str, dict[str, Any]] = {}
        self.extracted: dict[str, int] = {}
        """For each scene, the last message that the `llm` has searched for facts."""
        self.helper_calls: Counter[str] = Counter()
        self.helper_failures: dict[str, dict[str, str]] = {}
        """For each scene, why the latest job of each kind fell back, if it did."""
        self.erased_at = 0
        """The sequence number of the last erasure's marker."""
        self.tombstones: list[int] = []
        """Traces of the last messages that expired."""
        self.refused: dict[str, str] = {}
        """For the id of each message that was refused, a digest of who sent it."""
        self.unstored = Unstored()

    def apply(self, session_ids: Sequence[str], new: Sequence[Event]) -> None:
        super().apply(session_ids, new)
        if new:
            self.head = new[-1].seq

    def _apply(self, session_id: str, event: Event, data: payloads.Payload) -> None:
        match data:
            case payloads.RecordData():  # By far the most of them, so first.
                super()._apply(session_id, event, data)
            case payloads.SetTask():
                self.tasks[data.scene] = data
            case payloads.SetSystem():
                self.system = data.texts
            case payloads.Pin():
                self.pins.append(data.text)
            case payloads.Unpin():
                self.pins = [pin for pin in self.pins if pin != data.text]
                self.unpinned.update(data.seqs)
            case payloads.SetModes():
                self.modes.update(data.values)
            case payloads.SetState():
                self.states[str(event.scene)] = data.values
            case payloads.Link():
                for seq, before in data.follows:
                    if entry := self.entry((session_id, seq)):
                        entry.follows = before
            case payloads.Refused():
                self.refused |= dict.fromkeys(data.messages, data.sender)
            case payloads.Helped():
                self._note_help(str(event.scene), data)
            case payloads.Erased():
                self.erased_at = event.seq
                self.tombstones = self.tombstones if data.expired is None else data.expired
            case _:
                super()._apply(session_id, event, data)

    def _note_help(self, scene: str, data: payloads.Helped) -> None:
        self.helper_calls[scene] += data.calls
        if data.through is not None:
            self.extracted[scene] = data.through
        failures = self.helper_failures.setdefault(scene, {})
        if data.failure is None:
            failures.pop(data.job, None)
        else:
            failures[data.job] = data.failure
