"""The agents that keep their running tool loop within the budget."""

import json
import re

import pytest
from llama_index.core.agent.workflow import AgentWorkflow, FunctionAgent

from contextmode import InputError
from llamaindex_contextmode import (
    BoundedCodeActAgent,
    BoundedFunctionAgent,
    BoundedReActAgent,
    ContextModeMemory,
    memory_tools,
)
from tests.core.runs import claims, source
from tests.llamaindex.hosts import ALLERGY, assistant, small_talk, text_of, user, weather
from tests.support.provider import Call, Reply

QUESTION = "Read all the pages."
PAGES = 8


def read(page: int) -> str:
    """A page of the manual."""
    return (
        f"Page {page} begins. "
        + "The valve opens slowly and the gauge settles. " * 200
        + f"Page {page} ends."
    )


async def run_code(code: str) -> str:
    return read(int(code))


LOOPS = {
    "function": (
        lambda llm: BoundedFunctionAgent(tools=[read], llm=llm, system_prompt="Be careful. " * 50),
        lambda page: Reply(calls=[Call("read", {"page": page})]),
    ),
    "react": (
        lambda llm: BoundedReActAgent(tools=[read], llm=llm),
        lambda page: f'Thought: Next.\nAction: read\nAction Input: {{"page": {page}}}',
    ),
    "code_act": (
        lambda llm: BoundedCodeActAgent(run_code, llm=llm),
        lambda page: f"<execute>{page}</execute>",
    ),
}


def in_turn(*replies):
    waiting = iter(replies)
    return lambda request: next(waiting)


@pytest.mark.parametrize("kind", LOOPS)
async def test_a_long_loop_fits_and_is_stored_whole(kind, provider, llm):
    make, step = LOOPS[kind]
    provider.reply = in_turn(*map(step, range(PAGES)), "Thought: Done.\nAnswer: All read.")
    provider.max_tokens = 1500
    history = [user(ALLERGY), assistant("Understood."), *small_talk(10)]
    memory = ContextModeMemory.from_defaults(max_tokens=1500, chat_history=history)

    await make(llm).run(QUESTION, memory=memory)

    assert len(provider.requests) == PAGES + 1
    for page, request in enumerate(provider.requests[1:]):
        assert request.text.count(QUESTION) == 1
        assert ALLERGY in request.text
        assert f"Page {page} begins" in request.texts[-1]
    assert [text_of(memory.get_all()).count(read(page)) for page in range(PAGES)] == [1] * PAGES


async def test_the_stock_agent_overflows_on_the_same_loop(provider, llm):
    provider.reply, provider.max_tokens = in_turn(LOOPS["function"][1](0)), 1500

    with pytest.raises(Exception, match="exceed"):
        await FunctionAgent(tools=[read], llm=llm).run(QUESTION, memory=ContextModeMemory.from_defaults())


async def test_a_result_shortened_in_the_loop_can_be_reopened(provider, llm):
    def reply(request):
        if handle := re.search(r"handle (m\d+)", request.texts[-1]):
            return Reply(calls=[Call("reopen_result", {"handle": handle[1], "offset": len(read(3)) - 100})])
        return "Done." if request.follows_tool else Reply(calls=[Call("read", {"page": 3})])

    provider.reply, provider.max_tokens = reply, 1200
    memory = ContextModeMemory.from_defaults(max_tokens=1200)

    await BoundedFunctionAgent(tools=[read, *memory_tools(memory)], llm=llm).run(QUESTION, memory=memory)

    assert provider.requests[-1].texts[-1] == read(3)[-100:]


async def test_a_tools_failure_is_critical(provider, llm):
    provider.reply = in_turn(Reply(calls=[Call("missing", {}), Call("weather", {"city": "Oslo"})]), "Sorry.")
    memory = ContextModeMemory.from_defaults()

    await BoundedFunctionAgent(tools=[weather], llm=llm).run("Try it.", memory=memory)

    results = {
        row["content"][:7]: row["priority"] for row in memory.session.transcript() if row["role"] == "tool"
    }
    assert results == {"Tool mi": "critical", "It is m": "background"}


@pytest.mark.parametrize("agent", [FunctionAgent, BoundedFunctionAgent, BoundedReActAgent])
async def test_the_agents_state_reaches_the_model_and_not_the_log(agent, provider, llm):
    memory = ContextModeMemory.from_defaults(params={"page": "home"})

    await agent(llm=llm, initial_state={"basket": "two tickets"}).run("Hello.", memory=memory)

    assert [provider.requests[0].text.count(text) for text in ("two tickets", "Hello.", "home")] == [1, 1, 1]
    assert "two tickets" not in text_of(memory.get_all())


async def test_react_is_shown_a_reply_that_could_not_be_parsed(provider, llm):
    provider.reply = in_turn("Thought: Hm.\nAction: weather", "Thought: Done.\nAnswer: Mild.")

    await BoundedReActAgent(tools=[weather], llm=llm).run("Well?", memory=ContextModeMemory.from_defaults())

    question, reply, error = provider.requests[1].texts[1:]
    assert (question, reply) == ("Well?", "Thought: Hm.\nAction: weather")
    assert error.startswith("Error while parsing")


async def test_a_bounded_agent_says_which_memory_it_needs(llm):
    with pytest.raises(InputError, match="ContextModeMemory"):
        await BoundedFunctionAgent(llm=llm).run("Hello.")


def edit(path: str) -> str:
    """Rewrite a module."""
    return source(path)


async def run_edit(code: str) -> str:
    return source("line")


RUNS = {
    "function": (
        lambda llm: BoundedFunctionAgent(tools=[edit], llm=llm),
        lambda said, path: Reply(said, calls=[Call("edit", {"path": path})]),
    ),
    "react": (
        lambda llm: BoundedReActAgent(tools=[edit], llm=llm),
        lambda said, path: f'Thought: {said}\nAction: edit\nAction Input: {{"path": "{path}"}}',
    ),
    "code_act": (
        lambda llm: BoundedCodeActAgent(run_edit, llm=llm),
        lambda said, path: f"{said}\n<execute>edit('{path}')</execute>",
    ),
}


@pytest.mark.parametrize("kind", RUNS)
async def test_a_long_run_keeps_its_finding_and_its_changes(kind, provider, llm):
    make, step = RUNS[kind]
    finding, paths = "The valve sticks when it is cold.", [f"valve_{n}" for n in range(40)]
    steps = [step(finding if path == paths[1] else "Let me go on.", path) for path in paths]
    provider.reply, provider.max_tokens = in_turn(*steps, "Thought: Done.\nAnswer: All read."), 2500

    await make(llm).run(QUESTION, memory=ContextModeMemory.from_defaults(max_tokens=2500), max_iterations=50)

    last = provider.requests[-1].text
    assert (
        "already taken" in last
        and finding in last
        and all(re.search(rf"{path}\b", last) for path in paths[:-5])
    )


@pytest.mark.parametrize("agent", [BoundedFunctionAgent, FunctionAgent])
async def test_the_unusual_row_of_a_result_reaches_the_agent_that_takes_over(agent, provider, llm):
    def list_claims() -> str:
        """The user's expense claims."""
        return json.dumps(claims(177))

    handoff = Call("handoff", {"to_agent": "finance", "reason": "A claim needs mending."})
    provider.reply = in_turn(
        Reply(calls=[Call("list_claims", {})]), Reply(calls=[handoff]), "Add the invoice."
    )
    desk = agent(name="desk", description="Looks things up.", tools=[list_claims], llm=llm)
    finance = agent(name="finance", description="Mends claims.", llm=llm)

    workflow = AgentWorkflow([desk, finance], root_agent="desk")
    await workflow.run("What about my claims?", memory=ContextModeMemory.from_defaults(max_tokens=4000))

    assert "BX-20260177|277|Li Lei|rejected" in provider.requests[-1].text
