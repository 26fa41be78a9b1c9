"""What people do without contextmode: keep the latest messages, or first clear old tool results."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import cache

from contextmode.evaluate.checks import ChatMessage, Count, Tools, count_tokens
from contextmode.evaluate.systems import Built, Conversation
from contextmode.text.tokens import load_tokenizer

_CLEARED = "[cleared]"
_OPENING = {"role": "user", "content": "…"}
"""Goes before a window that starts with the assistant, which some providers refuse."""
_SENT_FIELDS = ("role", "content", "name", "tool_calls", "tool_call_id")


@dataclass(frozen=True)
class Window:
    """The system message, and the latest messages that fit."""

    max_tokens: int
    count: Count | None = field(default=None, repr=False)
    """From text to its number of tokens; `o200k_base` by default."""

    def start(self) -> Conversation:
        return _Trimmed(self)


@dataclass(frozen=True)
class Clearing(Window):
    """The system message, the task and every step, with the oldest results cleared until they fit.

    The latest step's results, which the model has not seen yet, are never cleared. Only when clearing is not enough
    do the oldest steps go. In a run with no tool messages, the user messages after the first are the results.
    """


class _Trimmed:
    def __init__(self, system: Window) -> None:
        self._max_tokens, self._clears = system.max_tokens, isinstance(system, Clearing)
        self._count = cache(system.count or load_tokenizer().count)
        self._history: list[ChatMessage] = []
        self._unanswered: dict[str | None, ChatMessage] = {}

    def extend(self, messages: Sequence[ChatMessage]) -> None:
        for message in messages:
            if message["role"] == "tool":
                self._unanswered.pop(message.get("tool_call_id"), None)
            else:
                # A call that was interrupted is the transcript's fault, and must not count as the baseline's.
                self._history += self._unanswered.values()
                ids = (call.get("id") for call in message.get("tool_calls") or ())
                self._unanswered = {id: {"role": "tool", "tool_call_id": id, "content": ""} for id in ids}
            self._history.append({key: message[key] for key in _SENT_FIELDS if key in message})

    def build(self, question: str | None, *, tools: Tools, now: datetime | None) -> Built:
        rest = [message for message in self._history if message["role"] != "system"]
        rest += [*self._unanswered.values(), {"role": "user", "content": question}] if question else []
        fixed = [message for message in self._history if message["role"] == "system"][-1:]
        if self._clears:
            task = next((index for index, message in enumerate(rest) if message["role"] == "user"), -1)
            fixed, rest = fixed + rest[task : task + 1], rest[task + 1 :]
        room = self._max_tokens - count_tokens(fixed, tools=tools, count=self._count)
        kept = self._latest(self._cleared(rest, room) if self._clears else rest, room)
        if not self._clears and kept and kept[0]["role"] != "user":
            kept = self._latest(kept, room - self._size(_OPENING))
            kept = kept if kept and kept[0]["role"] == "user" else [_OPENING, *kept]
        return Built(fixed + kept, lambda _: "It was cleared, or is older than the window.")

    def close(self) -> None:
        self._history.clear()

    def _size(self, message: ChatMessage) -> int:
        return count_tokens([message], count=self._count)

    def _cleared(self, steps: list[ChatMessage], room: int) -> list[ChatMessage]:
        result_role = "tool" if any(message["role"] == "tool" for message in steps) else "user"
        excess = sum(map(self._size, steps)) - room
        cleared: list[ChatMessage] = []
        latest = max((n for n, message in enumerate(steps) if message["role"] == "assistant"), default=0)
        for number, message in enumerate(steps):
            if excess > 0 and number < latest and message["role"] == result_role:
                cleared.append({**message, "content": _CLEARED})
                excess -= self._size(message) - self._size(cleared[-1])
            else:
                cleared.append(message)
        return cleared

    def _latest(self, messages: list[ChatMessage], room: int) -> list[ChatMessage]:
        """The latest messages that fit, less any results whose calls do not."""
        start = len(messages)
        for index in reversed(range(len(messages))):
            room -= self._size(messages[index])
            if room < 0:
                break
            if messages[index]["role"] != "tool":
                start = index
        return messages[start:]
