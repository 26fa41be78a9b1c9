"""Long tool loops through the middleware, beside LangChain's own middleware and deepagents."""

import asyncio
import json
from itertools import count, pairwise

import pytest
from deepagents import create_deep_agent
from deepagents.middleware.subagents import GENERAL_PURPOSE_SUBAGENT
from langchain.agents import create_agent
from langchain.agents.middleware import SummarizationMiddleware, TodoListMiddleware
from langchain_core.messages import AIMessage
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph

from contextmode import ContextMode, Policy
from langchain_contextmode import ContextModeMiddleware, prepare
from tests.core.runs import ask, claims, reads, source, step
from tests.langchain.fakes import Model, call, config

TASK = "Find out why refunds are rounded down."
FINDING = "The tax table is stored in whole cents."
TODOS = [{"content": "Check the tax table", "status": "in_progress"}]
SUMMARY = "So far the agent has read the modules of the shop and blames the currency converter."


@tool
def show(path: str) -> str:
    """A module's source."""
    return source(path, 90)


@tool
def refund(order_id: str) -> str:
    """Refund an order."""
    return f"Refunded {order_id}."


def showing(steps, first=0):
    return [AIMessage("", tool_calls=[call("show", path=f"m{n}")]) for n in range(first, first + steps)]


def scripted(*replies):
    remaining = iter(replies)
    return Model(reply=lambda messages: next(remaining))


def run(agent, is_async=False):
    arguments = {"messages": [{"role": "user", "content": TASK}]}, {**config(), "recursion_limit": 1000}
    return asyncio.run(agent.ainvoke(*arguments)) if is_async else agent.invoke(*arguments)


def appended_share(model):
    lists = [[(m.type, m.content) for m in messages] for messages in model.calls]
    return sum(b[: len(a)] == a for a, b in pairwise(lists)) / (len(lists) - 1)


def everything(messages):
    return "\n".join(f"{m.text} {getattr(m, 'tool_calls', '')}" for m in messages)


def test_the_to_do_list_and_a_finding_outlast_their_steps():
    model = scripted(AIMessage(FINDING, tool_calls=[call("write_todos", todos=TODOS)]), *showing(60), "Done.")
    run(
        create_agent(model, [show], middleware=[TodoListMiddleware(), ContextModeMiddleware(max_tokens=4000)])
    )
    assert all(
        each in model.text for each in (TASK, FINDING, "Latest call of write_todos", "Check the tax table")
    )
    model.check(4000)


def test_the_refunds_of_a_wide_step_run_once():
    orders = [f"A-{n:04}" for n in range(80)]

    def reply(messages):
        waiting = [order for order in orders if order not in everything(messages)]
        return AIMessage("", tool_calls=[call("refund", order_id=o) for o in waiting]) if waiting else "Done."

    model = Model(reply=reply)
    run(create_agent(model, [refund], middleware=[ContextModeMiddleware(max_tokens=2000)]))
    assert len(model.calls) == 2
    model.check(2000)


@pytest.mark.parametrize("stored", [True, False], ids=["stored", "not stored"])
@pytest.mark.parametrize("ours_first", [False, True], ids=["after it", "before it"])
def test_the_built_in_summary_is_quoted_in_a_tool_loop(stored, ours_first):
    model = scripted(AIMessage(FINDING, tool_calls=[call("show", path="tax")]), *showing(20), "Done.")
    summarising = SummarizationMiddleware(
        Model(reply=lambda _: SUMMARY),
        trigger=("messages", 20),
        keep=("messages", 6),
        trim_tokens_to_summarize=None,
    )
    middleware = [summarising, ContextModeMiddleware(max_tokens=4000)]
    agent = create_agent(model, [show], middleware=middleware[:: -1 if ours_first else 1])
    agent.invoke({"messages": [{"role": "user", "content": TASK}]}, config() if stored else {})
    assert SUMMARY in model.text and source("m19", 90) in model.text
    assert not stored or (TASK in model.text and FINDING in model.text)
    model.check(4000)


@pytest.mark.parametrize("later", [0, 30])
def test_the_unusual_row_of_a_result_reaches_the_node_that_takes_over(later):
    memory, model = ContextMode(policy=Policy(max_tokens=4000)), Model()
    rows = step(1, "list_claims", {}, json.dumps(claims(177)))
    handoff = step(2, "transfer_to_finance", {}, "Transferred.")

    def finance(state, config):
        return {"messages": model.invoke(prepare(memory, state["messages"], config))}

    graph = StateGraph(MessagesState).add_node(finance).add_edge(START, "finance").compile()
    graph.invoke({"messages": [*ask("What about my claims?"), *rows, *handoff, *reads(later)]}, config())
    assert "BX-20260177|277|Li Lei|rejected" in model.text
    model.check(4000)


def deep_agent(model, ours, **options):
    subagent = {**GENERAL_PURPOSE_SUBAGENT, "middleware": [ours]}
    return create_deep_agent(model, [show], middleware=[ours], subagents=[subagent], **options)


def delegating(description):
    return AIMessage("", tool_calls=[call("task", description=description, subagent_type="general-purpose")])


@pytest.mark.parametrize("is_async", [False, True], ids=["sync", "async"])
def test_a_deep_agent_and_its_sub_agent_both_fit_and_the_sub_agents_result_stays(is_async):
    memory = ContextMode(policy=Policy(max_tokens=16_000))
    report = f"I read twenty modules.\n\n{source('seen', 12)}\n\nThey agree. {FINDING}"
    model = scripted(delegating("Read the tax code."), *showing(25), report, *showing(40, 100), "Done.")
    run(deep_agent(model, ContextModeMiddleware(memory), checkpointer=InMemorySaver()), is_async)
    assert "Read the tax code." in everything(model.calls[26]) and TASK not in everything(model.calls[26])
    assert TASK in model.text and FINDING in model.text
    assert [m.text for m in memory.session("chat").messages() if m.role == "user"] == [TASK]
    assert appended_share(model) >= 0.8
    model.check(16_000)


def test_a_deep_agents_own_summary_is_quoted_beside_its_sub_agents_result():
    replies = iter([delegating("Read the tax code."), FINDING, *showing(45), "Done."])
    summaries = count()

    def reply(messages):
        return f"{SUMMARY} ({next(summaries)})" if "<messages>" in messages[-1].text else next(replies)

    model = Model(reply=reply, profile={"max_input_tokens": 24_000})
    run(deep_agent(model, ContextModeMiddleware(max_tokens=12_000)))
    assert next(summaries) and all(each in model.text for each in (TASK, FINDING, SUMMARY))


def test_a_deep_agents_request_for_a_summary_is_no_part_of_the_conversation():
    replies, memory = iter([*showing(45), "Done."]), ContextMode(policy=Policy(max_tokens=12_000))
    model = Model(
        reply=lambda messages: SUMMARY if "<messages>" in messages[-1].text else next(replies),
        profile={"max_input_tokens": 24_000},
    )
    run(deep_agent(model, ContextModeMiddleware(memory)))
    assert any("Every message above this one" in messages[-1].text for messages in model.calls)
    assert not any(text in str(memory.session("chat").dump()) for text in ("Every message above", SUMMARY))
    model.check(12_000)
