"""A session as a `BaseChatMessageHistory`."""

from collections.abc import Sequence
from typing import Any

from langchain_core.chat_history import BaseChatMessageHistory
from langchain_core.messages import BaseMessage
from langchain_core.runnables import ensure_config

from contextmode import InputError, Prompt, Session
from contextmode.adapters import (
    LABELS,
    Source,
    Turn,
    Turns,
    check_reserve,
    needs_reading,
    open_session,
    store_cutting,
    take_build_options,
    to_async,
)
from langchain_contextmode.documents import to_core_documents
from langchain_contextmode.inbound import as_langchain, said_now, to_core
from langchain_contextmode.outbound import from_core, from_prompt
from langchain_contextmode.providers import for_provider, model_of
from langchain_contextmode.tracing import traced_host

TEMPLATE_HOST = traced_host(owns_system=True, adds_question=True)
"""A prompt template has a system message of its own before the history, and the question after it."""

_NO_RESULT = [labels["no_result"] for labels in LABELS.values()]


class ContextModeChatMessageHistory(BaseChatMessageHistory):
    """A chat history whose `messages` fit the budget, and whose `transcript()` has everything.

    Args:
        session: A `Session`, or a session id to go with `memory=` or with `store=`, `max_tokens=` and so on.
        question: The message about to be asked. Without it nothing is recalled, and `reserve` must cover it.
        model: The model that the messages are for, for its cache marks and a default budget.
        **options: `reserve`, `user_id`, `scene` and the other options that every adapter takes.
    """

    def __init__(
        self,
        session: Session | object = None,
        *,
        question: str | None = None,
        model: object = None,
        **options: Any,
    ) -> None:
        self.build_options = take_build_options(options)
        self.session, self.memory = open_session(session, options)
        check_reserve(self.session.policy, self.build_options.get("reserve", 0))
        self._question = question
        self._turns = Turns()
        self._chain_reads = 0
        self._model, self.build_options["model"] = model, model_of(model)

    @property
    def messages(self) -> list[BaseMessage]:  # type: ignore[override]
        """The budgeted view. It has no system message, and starts with a user turn."""
        return self.view(self._question, **self.build_options)[0]

    async def aget_messages(self) -> list[BaseMessage]:
        return (await to_async(self.view)(self._question, **self.build_options))[0]

    def view(self, question: Any, **options: Any) -> tuple[list[BaseMessage], Prompt]:
        """The messages that go before `question`, and the prompt that they came from."""
        options["documents"] = to_core_documents(options.get("documents"))
        prompt = self._for_reading(question).build(question, host=TEMPLATE_HOST, **options)
        messages = from_prompt(prompt)
        # In a hand-written tool loop, the next input is the results of the calls that are still open.
        while (
            not question and messages and messages[-1].type == "tool" and messages[-1].content in _NO_RESULT
        ):
            messages.pop()
        return for_provider(messages, prompt, self._model), prompt

    def transcript(self) -> list[BaseMessage]:
        """Every message of the scene, as it was given."""
        return list(map(from_core, self.session.messages()))

    def add_messages(self, messages: Sequence[BaseMessage]) -> None:
        said, turn, session = said_now(messages), self._turns.current(), self.session
        # A chain saves its input and output together, after the model call for which it read the history.
        if turn and len(said) > 1 and said[-1].role == "assistant":
            session = turn.handle(session, said)
            turn.end()
        store_cutting(session.extend, said)

    def clear(self) -> None:
        """Erase the scene, and all that came from it."""
        self._turns = Turns()
        self.session.clear()

    async def atranscript(self) -> list[BaseMessage]:
        return await to_async(self.transcript)()

    async def aadd_messages(self, messages: Sequence[BaseMessage]) -> None:
        await to_async(self.add_messages)(messages)

    async def aclear(self) -> None:
        await to_async(self.clear)()

    def _for_reading(self, question: object) -> Session:
        """The handle to build with. A chain's read begins a turn, which an erasure then keeps from being saved."""
        turn: Turn | None = None
        if ensure_config().get("configurable", {}).get("message_history") is self:
            # `RunnableWithMessageHistory` mostly makes a history for each call, and may read it twice.
            self._chain_reads += 1
            turn = self._turns.current() if self._chain_reads == 2 else None
        elif not question:
            return self.session
        turn = turn or self._turns.begin()
        return turn.handle(self.session)

    def __str__(self) -> str:
        return f"<ContextModeChatMessageHistory of {self.session!r}>"


def import_history(session: Session, messages: Source | BaseChatMessageHistory, **options: Any) -> None:
    """Bring over a list of messages, another history, or a file. It is safe to repeat, and never retires anything.

    `options` are those of `Session.import_history`.
    """
    if not isinstance(session, Session):
        raise InputError(f"Give a session, as in memory.session('chat-17'), not {type(session).__name__}.")
    if isinstance(messages, ContextModeChatMessageHistory):
        messages = messages.transcript()
    elif isinstance(messages, BaseChatMessageHistory):
        messages = messages.messages
    given: Any = messages
    session.import_history(given if needs_reading(given) else map(to_core, as_langchain(given)), **options)


aimport_history = to_async(import_history)
