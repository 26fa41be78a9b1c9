"""Where a chain takes its question and its history, and where it leaves its answer."""

import json
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage
from langchain_core.prompt_values import PromptValue
from langchain_core.prompts import BasePromptTemplate, ChatPromptTemplate, MessagesPlaceholder

from contextmode import InputError
from contextmode.adapters import as_json
from langchain_contextmode.inbound import as_langchain
from langchain_contextmode.runnables import parts_of

_INPUT_KEYS = ("input", "question", "query", "messages")
_HISTORY_KEYS = ("history", "chat_history")
_OUTPUT_KEYS = ("output", "answer", "response", "result", "text")


@dataclass(frozen=True)
class Templates:
    """What the prompt templates inside a runnable ask for."""

    placeholders: tuple[str, ...]
    """The variables that take messages."""
    texts: tuple[str, ...]
    has_system: bool
    """Whether one of them may write a system message."""
    templates: tuple[BasePromptTemplate[Any], ...]

    @classmethod
    def of(cls, runnable: object) -> Self:
        templates = [part for part in parts_of(runnable) if isinstance(part, BasePromptTemplate)]
        messages = [m for t in templates if isinstance(t, ChatPromptTemplate) for m in t.messages]
        placeholders = [m.variable_name for m in messages if isinstance(m, MessagesPlaceholder)]
        texts = [name for t in templates for name in t.input_variables if name not in placeholders]
        return cls(
            tuple(name for name in dict.fromkeys(placeholders) if name != "agent_scratchpad"),
            tuple(dict.fromkeys(texts)),
            len(messages) > len(placeholders),
            tuple(templates),
        )

    def own_messages(self, given: Mapping[str, Any], ours: Collection[str | None]) -> list[BaseMessage]:
        """Return what the longest template writes around the history and the question, whose keys are `ours`.

        A variable that the chain works out for itself is left blank, since it cannot be known beforehand.
        """
        written: list[list[BaseMessage]] = [[]]
        for template in self.templates:
            blanks = {name: "" if name in self.texts else [] for name in template.input_variables}
            known = {name: value for name, value in given.items() if name not in ours}
            # A template that needs a real value, as to index it, is left to `reserve`.
            with suppress(LookupError, TypeError, ValueError, AttributeError):
                written.append(template.format_prompt(**blanks | known).to_messages())
        return max(written, key=lambda messages: sum(len(message.text) for message in messages))

    def history_key(self, given: Mapping[str, Any]) -> str | None:
        """The variable that the caller's input leaves for the history."""
        unfilled = [name for name in self.placeholders if name not in given]
        named = [name for name in _HISTORY_KEYS if name in (*self.placeholders, *self.texts)]
        if not named and len(unfilled) > 1:
            raise InputError(f"The history could go in any of {unfilled}. Set history_messages_key.")
        return next(iter(named or unfilled), None)


def input_key_of(values: Mapping[str, Any], chosen: str | None, option: str) -> str:
    key = chosen or (
        next(iter(values)) if len(values) == 1 else next((k for k in _INPUT_KEYS if k in values), None)
    )
    if key is None or key not in values:
        raise InputError(
            f"Cannot tell which of {list(values)} is the user's message. Set {option} to one of them."
        )
    return key


def input_messages(value: Any) -> list[BaseMessage]:
    if isinstance(value, PromptValue):
        return value.to_messages()
    if is_content(value):
        return [HumanMessage(value)]
    return [value] if isinstance(value, BaseMessage) else as_langchain(value)


def output_messages(value: Any, key: str | None, option: str) -> list[BaseMessage]:
    """What to store of a chain's result. Structured output is stored as JSON."""
    if isinstance(value, Mapping):
        if key is not None and key not in value:
            raise InputError(f"The output has no {key!r}. Set {option} to one of {list(value)}.")
        key = key or next((name for name in (*_OUTPUT_KEYS, "parsed") if name in value), None)
        if key is not None:
            value = value[key]
        elif len(value) == 1 and isinstance(only := next(iter(value.values())), str | BaseMessage | list):
            value = only
    if isinstance(value, BaseMessage):
        return [value]
    if isinstance(value, list | tuple) and value and all(isinstance(item, BaseMessage) for item in value):
        return list(value)
    return [
        AIMessage(str(value) if isinstance(value, str) else json.dumps(as_json(value), ensure_ascii=False))
    ]


def is_content(value: Any) -> bool:
    """Whether a value is one message's content: text, or blocks such as a text and an image."""
    return isinstance(value, str) or (
        isinstance(value, list)
        and bool(value)
        and all(isinstance(b, dict) and "type" in b and not b.keys() & {"role", "content"} for b in value)
    )
