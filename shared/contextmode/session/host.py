"""What a plugin tells a build about the framework that will send the prompt."""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from contextmode.assemble.prompt import Prompt
from contextmode.messages import Message


@dataclass(frozen=True, slots=True)
class Host:
    """How a framework will use the prompt. For plugins."""

    system: str = ""
    """Its own system prompt. This leads the system message, and is not stored."""
    owns_system: bool = False
    """It writes the system message itself, so task text goes in the first user turn."""
    adds_question: bool = False
    """It appends the question itself, so the prompt is only the history before it."""
    pending: Sequence[Message] = ()
    """Steps of the current turn that it has not stored yet."""
    added: Sequence[str] = ()
    """The text of each message that it will add, such as a template's. It counts against the budget."""
    system_updates: Sequence[tuple[str | None, Message]] = ()
    """System messages that must keep their place in the conversation, each with the id of the message before."""
    tracer: Callable[[Callable[[], Prompt]], Prompt] = operator.call
    """Runs the build, so that it can show in the framework's own tracing."""
    is_sent: bool = True
    """False for a prompt that is not meant for a model call, and so is neither traced, counted nor kept."""
