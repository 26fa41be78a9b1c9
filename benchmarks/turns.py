"""One turn of a chat through each interface, ours and the peers': add the question, build, add the reply."""

import asyncio
import uuid
from collections.abc import Callable, Sequence
from typing import Any

import tiktoken
from langchain.agents.middleware import ModelRequest, ModelResponse
from langchain_core.language_models import FakeListChatModel
from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, trim_messages
from langchain_core.runnables.config import var_child_runnable_config
from llama_index.core.llms import ChatMessage
from llama_index.core.memory import Memory

from contextmode import ContextMode, Policy, Session
from contextmode.text.tokens import load_tokenizer
from langchain_contextmode import ContextModeChatMessageHistory, ContextModeMiddleware, prepare, record
from llamaindex_contextmode import ContextModeMemory

Turn = Callable[[str, str], object]
Start = Callable[[Sequence[str], int, Any], Turn]
"""From a history's texts, a budget and a store to a function that takes one more turn."""

_ROLES = ("user", "assistant")


def as_dicts(texts: Sequence[str]) -> list[dict[str, Any]]:
    return [{"role": _ROLES[number % 2], "content": text} for number, text in enumerate(texts)]


def loaded_session(texts: Sequence[str], budget: int, store: Any = None, **options: Any) -> Session:
    session = _memory(budget, store).session("chat", **options)
    session.extend(as_dicts(texts))
    return session


def on_session(session: Session) -> Turn:
    def turn(question: str, reply: str) -> None:
        session.add("user", question)
        session.build().to_openai()
        session.add("assistant", reply)

    return turn


def core(texts: Sequence[str], budget: int, store: Any = None) -> Turn:
    return on_session(loaded_session(texts, budget, store))


def graph_node(texts: Sequence[str], budget: int, store: Any = None) -> Turn:
    memory, history = _memory(budget, store), _langchain_messages(texts)
    config: Any = {"configurable": {"thread_id": "chat"}}

    def turn(question: str, reply: str) -> None:
        history.append(HumanMessage(question))
        prepare(memory, history, config)
        history.append(AIMessage(reply))
        record(memory, history, config)

    return turn


def middleware(texts: Sequence[str], budget: int, store: Any = None) -> Turn:
    """The hook as an agent calls it, with the whole list each time, but without the graph around it."""
    hook, history, state = ContextModeMiddleware(_memory(budget, store)), _langchain_messages(texts), {}
    model = FakeListChatModel(responses=[""])

    def turn(question: str, reply: str) -> None:
        history.append(HumanMessage(question))
        answer = AIMessage(reply)
        request = ModelRequest(model=model, messages=list(history), state=state)
        config = var_child_runnable_config.set({"configurable": {"thread_id": "chat"}})
        response = hook.wrap_model_call(request, lambda _: ModelResponse([answer]))
        var_child_runnable_config.reset(config)
        state.update(response.command.update if response.command else {})
        history.append(answer)

    return turn


def chat_history(texts: Sequence[str], budget: int, store: Any = None) -> Turn:
    history = ContextModeChatMessageHistory(loaded_session(texts, budget, store))

    def turn(question: str, reply: str) -> None:
        assert history.messages
        history.add_messages([HumanMessage(question), AIMessage(reply)])

    return turn


def llamaindex_plugin(texts: Sequence[str], budget: int, store: Any = None) -> Turn:
    memory = ContextModeMemory.from_session(loaded_session(texts, budget, store))

    def turn(question: str, reply: str) -> None:
        memory.put(ChatMessage(role="user", content=question))
        memory.get()
        memory.put(ChatMessage(role="assistant", content=reply))

    return turn


def trim_exact(texts: Sequence[str], budget: int, store: Any = None) -> Turn:
    encode = tiktoken.get_encoding(load_tokenizer().name).encode_ordinary
    return _trim(texts, budget, lambda messages: sum(len(encode(m.content)) + 3 for m in messages))


def llamaindex_memory(texts: Sequence[str], budget: int, store: Any = None) -> Turn:
    """Through its async methods on one loop, which is its fastest form."""
    url = f"sqlite+aiosqlite:///{store or ':memory:'}"
    memory = Memory.from_defaults(session_id="chat", token_limit=budget, async_database_uri=url)
    loop = asyncio.new_event_loop()
    messages = [ChatMessage(**message) for message in as_dicts(texts)]
    for start in range(0, len(messages), 50):
        loop.run_until_complete(memory.aput_messages(messages[start : start + 50]))

    async def turn(question: str, reply: str) -> None:
        await memory.aput(ChatMessage(role="user", content=question))
        await memory.aget()
        await memory.aput(ChatMessage(role="assistant", content=reply))

    return lambda question, reply: loop.run_until_complete(turn(question, reply))


def _memory(budget: int, store: Any) -> ContextMode:
    return ContextMode(store, policy=Policy(max_tokens=budget), namespace=uuid.uuid4().hex)


def _trim(texts: Sequence[str], budget: int, counter: Callable[[Any], int]) -> Turn:
    history = _langchain_messages(texts)

    def turn(question: str, reply: str) -> None:
        history.append(HumanMessage(question))
        trim_messages(history, max_tokens=budget, token_counter=counter, start_on="human")
        history.append(AIMessage(reply))

    return turn


def _langchain_messages(texts: Sequence[str]) -> list[BaseMessage]:
    return [(AIMessage if number % 2 else HumanMessage)(text) for number, text in enumerate(texts)]
