"""Through both plugins, an agent can forget what it is asked to, and a guest can be forgotten."""

import json

import pytest
from langchain.agents import create_agent
from langchain_core.messages import HumanMessage
from langgraph.checkpoint.memory import InMemorySaver
from llama_index.core.agent.workflow import FunctionAgent
from llama_index.core.llms import ChatMessage

import langchain_contextmode as langchain
import llamaindex_contextmode as llamaindex
from contextmode import ContextMode
from tests.support.provider import Call, Provider, Reply


def in_langchain(provider, memory):
    """The checkpointer keeps every message as it was said, and resends them all on each turn."""
    agent = create_agent(
        provider.chat_openai(),
        langchain.memory_tools(can_forget=True),
        middleware=[langchain.ContextModeMiddleware(memory)],
        checkpointer=InMemorySaver(),
    )

    async def ask(text, name=None, **extras):
        question = HumanMessage(text, name=name, additional_kwargs=extras)
        await agent.ainvoke({"messages": [question]}, {"configurable": {"thread_id": "s", "user_id": "ann"}})

    return ask


def in_llamaindex(provider, shared):
    memory = llamaindex.ContextModeMemory.from_defaults("s", user_id="ann", memory=shared)
    agent = FunctionAgent(tools=llamaindex.memory_tools(memory, can_forget=True), llm=provider.openai_like())

    async def ask(text, **extras):
        await agent.run(ChatMessage(content=text, additional_kwargs=extras), memory=memory)

    return ask


def held(provider, memory):
    return "".join(provider.requests[-1].texts) + json.dumps(
        memory.session("s", user_id="ann").dump(), ensure_ascii=False
    )


@pytest.mark.parametrize("host", [in_langchain, in_llamaindex])
@pytest.mark.parametrize(("said", "word"), [("I have depression.", "depression"), ("我有抑郁症。", "抑郁症")])
async def test_the_agent_forgets_a_sentence_and_it_stays_forgotten(host, said, word):
    def reply(request):
        is_asked = request.texts[-1].endswith("Please forget my depression, 忘掉我的抑郁症。")
        return Reply(calls=[Call("forget", {"about": word})]) if is_asked else "I see."

    with Provider(reply) as provider, ContextMode() as memory:
        ask = host(provider, memory)
        for text in (
            said,
            "I'm allergic to peanuts.",
            "Please forget my depression, 忘掉我的抑郁症。",
            "Hello again.",
        ):
            await ask(text)
        assert said not in held(provider, memory)
        assert provider.requests[-1].texts[0] == "[erased]" and "Erased." in provider.requests[-1].texts
        assert "I'm allergic to peanuts." in [item.text for item in memory.memories("ann")]


@pytest.mark.parametrize("host", [in_langchain, in_llamaindex])
async def test_a_guest_is_not_the_owner_and_can_be_forgotten(host):
    with Provider(lambda request: "I see.") as provider, ContextMode() as memory:
        ask = host(provider, memory)
        await ask("I have diabetes.", name="Bob", user_id="guest-7")
        assert "guest-7" not in json.dumps(provider.requests[-1].body)
        assert not list(memory.memories("ann"))
        memory.forget(user_id="guest-7")
        await ask("Hello again.")
        assert not any(trace in held(provider, memory) for trace in ("diabetes", "Bob", "guest-7"))
        assert len(memory.session("s", user_id="ann").transcript()) == 4


@pytest.mark.parametrize("host", [in_langchain, in_llamaindex])
@pytest.mark.parametrize(("forgotten", "replies"), [("guest-7", 0), ("guest-8", 1)])
async def test_a_guest_who_is_forgotten_during_their_turn_is_not_quoted_by_its_reply(
    host, forgotten, replies
):
    def reply(request):
        if len(provider.requests) > 1:
            return "I see."
        memory.forget(user_id=forgotten)
        return "Sorry about your diabetes."

    with Provider(reply) as provider, ContextMode() as memory:
        ask = host(provider, memory)
        await ask("I have diabetes.", name="Bob", user_id="guest-7")
        await ask("Hello again.")
        texts = [message.text for message in memory.session("s", user_id="ann").messages()]
        assert texts[1:] == [*["Sorry about your diabetes."] * replies, "Hello again.", "I see."]
        assert ("diabetes" in held(provider, memory)) == bool(replies)
