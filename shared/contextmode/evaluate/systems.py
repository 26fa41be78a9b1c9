"""What the runner measures: anything that takes in messages and builds prompts."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, NamedTuple, Protocol

from contextmode.evaluate.checks import ChatMessage, Tools
from contextmode.memory import ContextMode
from contextmode.policy import Policy


class Built(NamedTuple):
    """A prompt from a system under test."""

    messages: Sequence[ChatMessage]
    why_missing: Callable[[str], str] | None = None
    """From a text that the prompt lacks to the reason, if the system can tell."""


class Conversation(Protocol):
    """One conversation inside a system under test."""

    def extend(self, messages: Sequence[ChatMessage]) -> None:
        """Take in the next OpenAI-style messages, which may carry `at`."""

    def build(self, question: str | None, *, tools: Tools, now: datetime | None) -> Built:
        """The prompt for `question`, which is not kept, or with None for the last turn taken in."""

    def close(self) -> None:
        """Release whatever the conversation holds."""


class System(Protocol):
    """A memory to be measured. Any object of this shape can stand beside a `Policy` in `replay`."""

    @property
    def max_tokens(self) -> int:
        """The budget that its prompts are held to."""

    def start(self) -> Conversation:
        """A new, empty conversation."""


@dataclass(frozen=True)
class PolicySystem:
    """contextmode under one policy, in memory."""

    policy: Policy
    options: Mapping[str, Any] = field(default_factory=dict)
    """Further arguments for `ContextMode`, such as `llm` and `embedder`."""

    @property
    def max_tokens(self) -> int:
        return self.policy.max_tokens

    def start(self) -> Conversation:
        return SessionConversation(ContextMode(policy=self.policy, **self.options))


class SessionConversation:
    """A conversation held in one session of a `ContextMode`, which it closes."""

    def __init__(self, memory: ContextMode) -> None:
        self.memory = memory
        self.session = memory.session("replay", user_id="user")

    def extend(self, messages: Sequence[ChatMessage]) -> None:
        self.session.extend(messages)

    def build(self, question: str | None, *, tools: Tools, now: datetime | None) -> Built:
        # Otherwise the result would depend on how fast the helper models are.
        self.memory.flush()
        prompt = self.session.build(question, tools=tools, now=now)
        return Built(prompt.to_openai(), lambda text: str(prompt.find(text)))

    def close(self) -> None:
        self.memory.close()
