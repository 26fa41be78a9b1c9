"""LangChain's `trim_messages`, alone and after `ClearToolUsesEdit`, counting exactly."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cache

from langchain.agents.middleware import ClearToolUsesEdit
from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, convert_to_messages, trim_messages

from contextmode.evaluate import Built, count_tokens
from contextmode.evaluate.checks import ChatMessage, Tools
from contextmode.messages import to_json
from contextmode.text.tokens import load_tokenizer

_ROLES = {"human": "user", "ai": "assistant"}


@dataclass(frozen=True)
class TrimMessages:
    max_tokens: int
    keep_tool_results: int | None = None
    """If set, older tool results are cleared before any message is dropped."""

    def start(self) -> _Conversation:
        return _Conversation(self)


class _Conversation:
    def __init__(self, system: TrimMessages) -> None:
        self._system = system
        self._history: list[BaseMessage] = []
        self._count_text = cache(load_tokenizer().count)

    def extend(self, messages: Sequence[ChatMessage]) -> None:
        extras = ("at", "sitting")
        self._history += convert_to_messages(
            {k: v for k, v in m.items() if k not in extras} for m in messages
        )

    def build(self, question: str | None, *, tools: Tools, now: datetime | None) -> Built:
        budget = self._system.max_tokens - count_tokens([], tools=tools)
        messages = [*self._history, HumanMessage(question)] if question else list(self._history)
        if (keep := self._system.keep_tool_results) is not None:
            edit = ClearToolUsesEdit(trigger=budget, keep=keep)
            edit.apply(messages, count_tokens=self._count)
        kept = trim_messages(
            messages, max_tokens=budget, token_counter=self._count, include_system=True, start_on="human"
        )
        return Built(list(map(_to_openai, kept)))

    def close(self) -> None:
        self._history.clear()

    def _count(self, messages: Sequence[BaseMessage]) -> int:
        return count_tokens(list(map(_to_openai, messages)), count=self._count_text)


def _to_openai(message: BaseMessage) -> ChatMessage:
    """With compact arguments, as the model wrote them. LangChain's converter adds costly spaces."""
    calls = message.tool_calls if isinstance(message, AIMessage) else []
    return {
        "role": _ROLES.get(message.type, message.type),
        "content": message.content,
        "name": message.name,
        "tool_call_id": getattr(message, "tool_call_id", None),
        "tool_calls": [
            {"id": call["id"], "function": {"name": call["name"], "arguments": to_json(call["args"])}}
            for call in calls
        ],
    }
