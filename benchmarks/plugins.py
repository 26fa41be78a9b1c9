"""contextmode through the plugins' hosts that see the question, judged on what the model received.

The history goes straight into the session, since a host would write its own replies. Each probe is a real turn
through the host, which is then rewound.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from contextmode import ContextMode, Policy, Session
from contextmode.evaluate import Built
from contextmode.evaluate.checks import ChatMessage, Tools
from contextmode.evaluate.systems import SessionConversation

Ask = Callable[[str, datetime | None], Sequence[ChatMessage]]
"""From a question and the time to the messages that the model received."""
Host = Callable[[ContextMode, Session], Ask]

_REPLY = "OK."


@dataclass(frozen=True)
class Hosted:
    policy: Policy
    host: Host

    @property
    def max_tokens(self) -> int:
        return self.policy.max_tokens

    def start(self) -> SessionConversation:
        return _Conversation(ContextMode(policy=self.policy), self.host)


class _Conversation(SessionConversation):
    def __init__(self, memory: ContextMode, host: Host) -> None:
        super().__init__(memory)
        self._ask = host(memory, self.session)

    def build(self, question: str | None, *, tools: Tools, now: datetime | None) -> Built:
        if question is None or tools:
            raise SystemExit("The plugins are measured only on questions, with no tools.")
        before = self.session.messages()
        received = self._ask(question, now)
        prompt = self.session.last_prompt
        self.session.rewind()
        if self.session.messages() != before:
            raise SystemExit(f"Asking {question!r} changed the history.")
        return Built(received, lambda text: str(prompt and prompt.find(text)))


def middleware(memory: ContextMode, session: Session) -> Ask:
    from langchain.agents import create_agent

    from langchain_contextmode import ContextModeMiddleware

    def make(model: Any) -> Any:
        return create_agent(model, middleware=[ContextModeMiddleware(memory)])

    return _in_langchain(session, make, "messages")


def chain(memory: ContextMode, session: Session) -> Ask:
    from langchain_core.prompts import ChatPromptTemplate

    from langchain_contextmode import with_context

    template = ChatPromptTemplate([("placeholder", "{history}"), ("human", "{input}")])
    return _in_langchain(session, lambda model: with_context(template | model, memory), "input")


def chat_engine(memory: ContextMode, session: Session) -> Ask:
    from llama_index.core import llms
    from llama_index.core.chat_engine import SimpleChatEngine

    from llamaindex_contextmode import ContextModeMemory

    received: list[ChatMessage] = []

    class Recorder(llms.MockLLM):
        def chat(self, messages: Sequence[llms.ChatMessage], **options: Any) -> llms.ChatResponse:
            received[:] = [
                {"role": m.role.value, "content": m.content, "name": m.additional_kwargs.get("name")}
                for m in messages
            ]
            return llms.ChatResponse(message=llms.ChatMessage(_REPLY, role="assistant"))

    engine = SimpleChatEngine.from_defaults(llm=Recorder(), memory=ContextModeMemory.from_session(session))

    def ask(question: str, now: datetime | None) -> Sequence[ChatMessage]:
        engine.chat(question)  # A chat engine takes no time, so it asks today.
        return list(received)

    return ask


def _in_langchain(session: Session, make: Callable[[Any], Any], key: str) -> Ask:
    from langchain_core.language_models import SimpleChatModel
    from langchain_core.messages import BaseMessage, convert_to_openai_messages

    received: list[BaseMessage] = []

    class Recorder(SimpleChatModel):
        @property
        def _llm_type(self) -> str:
            return "recorder"

        def _call(self, messages: list[BaseMessage], *arguments: Any, **options: Any) -> str:
            received[:] = messages
            return _REPLY

    runnable = make(Recorder())

    def ask(question: str, now: datetime | None) -> Sequence[ChatMessage]:
        names = {"thread_id": session.id, "user_id": session.user_id, "contextmode": {"now": now}}
        runnable.invoke({key: question}, {"configurable": names})
        return convert_to_openai_messages(received)

    return ask
