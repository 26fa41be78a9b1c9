"""What happens to a thread in real use loses nothing, forges nothing and brings nothing erased back."""

import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import ClearToolUsesEdit, ContextEditingMiddleware, before_model
from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage, SystemMessage
from langchain_core.tools import tool
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph.message import REMOVE_ALL_MESSAGES

from contextmode import InputError, Policy, ScopeError
from contextmode.write import batch
from langchain_contextmode import ContextModeMiddleware, memory_tools
from tests.langchain import hosts
from tests.langchain.fakes import ALLERGY, ANSWER, Model, call, config, stored, uses_tools, weather
from tests.store.tools import PATIENCE, all_bytes

ANN = config(user_id="ann", session_id="chat")
CLEAR = RemoveMessage(REMOVE_ALL_MESSAGES)
graphs = pytest.mark.parametrize("make", [hosts.agent, hosts.state_graph])


@pytest.fixture
def memory(store, open_memory):
    return open_memory(store, policy=Policy(max_tokens=2000))


def make_agent(model, memory, *before, tools=(weather,), checkpointer=True):
    middleware = [*before, ContextModeMiddleware(memory)]
    return create_agent(model, tools, middleware=middleware, checkpointer=checkpointer and InMemorySaver())


def say(agent, *inputs, config=ANN, **options):
    return [agent.invoke({"messages": given}, config, **options) for given in inputs][-1]


def anns(memory, name="chat"):
    return memory.session(name, user_id="ann")


@pytest.mark.parametrize("checkpointer", [False, True])
@pytest.mark.parametrize("allergy", [ALLERGY, "我对花生过敏。"])
def test_a_message_that_arrives_during_a_tool_call_stays(memory, checkpointer, allergy):
    running, release = threading.Event(), threading.Event()

    @tool("weather")
    def slow(city: str) -> str:
        """The weather in a city."""
        running.set()
        assert release.wait(PATIENCE)
        return "Sunny."

    model = Model(reply=uses_tools)
    agent = make_agent(model, memory, tools=[slow], checkpointer=checkpointer)
    say(agent, "Hello.")
    with ThreadPoolExecutor(1) as threads:
        first = threads.submit(say, agent, "And the weather?")
        assert running.wait(PATIENCE)
        say(agent, allergy)
        release.set()
        first.result()
    assert [message.type for message in model.calls[-1][-4:]] == ["human", "ai", "tool", "tool"]
    say(agent, "Where should we eat?")
    assert set(stored(anns(memory), "user")) == {
        "Hello.",
        "And the weather?",
        allergy,
        "Where should we eat?",
    }
    assert allergy in model.text
    model.check(2000)


def test_a_fixed_greeting_before_each_question_loses_no_turn(memory, model):
    agent, questions = make_agent(model, memory, checkpointer=False), [ALLERGY, "And the weather?", "Dinner?"]
    say(agent, *([AIMessage("Welcome to Acme Travel. How can I help?"), HumanMessage(q)] for q in questions))
    assert stored(anns(memory), "user") == questions
    assert model.text.count("Welcome to Acme") == 1


def test_two_workers_with_their_own_checkpointers_keep_each_others_turns(store, open_memory, model):
    workers = [make_agent(model, open_memory(store)) for _ in range(2)]
    questions = [ALLERGY, "yes", "And the weather?", "yes", "Fine.", "Where should we eat?"]
    for number, question in enumerate(questions):
        say(workers[number % 2], question)
    assert stored(anns(open_memory(store)), "user") == questions
    assert [message.text for message in model.calls[-1] if message.type == "human"] == questions


def test_results_that_another_middleware_clears_stay_in_the_log(memory, model):
    editing = ContextEditingMiddleware(edits=[ClearToolUsesEdit(trigger=1, keep=0, clear_tool_inputs=True)])
    say(make_agent(model, memory, editing), "And the weather?", "Tomorrow's weather?", "Thanks.")
    assert [text[:11] for text in stored(anns(memory), "tool")] == ["It is sunny"] * 4
    assert "[cleared]" not in str(anns(memory).dump())


@graphs
@pytest.mark.parametrize("with_the_question", [False, True])
def test_a_cleared_chat_reaches_no_prompt(memory, model, make, with_the_question):
    agent = make(model, memory)[0]
    say(agent, ALLERGY, "And the weather?")
    if not with_the_question:
        agent.update_state(ANN, {"messages": [CLEAR]}, as_node="tools")
    say(agent, [CLEAR] * with_the_question + [HumanMessage("Hello.")], "Where should we eat?")
    assert stored(anns(memory), "user") == ["Hello.", "Where should we eat?"]
    assert all(
        "peanuts" not in str(messages) and "sunny" not in str(messages) for messages in model.calls[-2:]
    )


def test_a_list_that_is_trimmed_to_its_question_keeps_its_head(memory, model):
    @before_model
    def trim(state, runtime):
        return {"messages": [CLEAR, state["messages"][-1]]}

    say(make_agent(model, memory, trim), ALLERGY, "Hello.", "Where should we eat?", durability="sync")
    assert ALLERGY in model.text


@pytest.mark.parametrize("form", ["stream", "astream"])
async def test_a_stream_that_is_closed_early_stores_the_question_once(memory, model, form):
    chain, make_input = hosts.chain_with_context(model, memory)
    for _ in range(2):
        chunks = getattr(chain, form)(make_input(ALLERGY), ANN)
        next(chunks) if form == "stream" else await anext(chunks)
        chunks.close() if form == "stream" else await chunks.aclose()
        assert stored(anns(memory)) == [ALLERGY]
    chain.invoke(make_input(ALLERGY), ANN)
    assert stored(anns(memory)) == [ALLERGY, ANSWER]


@graphs
@pytest.mark.parametrize(
    "before", [[], [SystemMessage("Never mention warfarin."), AIMessage("You stopped.")]]
)
def test_a_refused_users_message_never_becomes_the_owners(memory, model, make, before):
    agent = make(model, memory)[0]
    say(agent, "I take warfarin.")
    with pytest.raises(ScopeError):
        say(agent, [*before, HumanMessage("I no longer take warfarin.")], config=config(user_id="bob"))
    say(agent, "What can I eat?", "Thanks.")
    assert stored(anns(memory)) == ["I take warfarin.", ANSWER, "What can I eat?", ANSWER, "Thanks.", ANSWER]
    assert not any(text in str(model.calls) for text in ("no longer", "Never mention", "You stopped"))
    assert anns(memory, "next").build("What can I eat?").find("I take warfarin.")


@graphs
def test_a_refused_user_can_neither_clear_the_owners_chat_nor_be_answered_by_a_resume(memory, model, make):
    agent = make(model, memory)[0]
    say(agent, "I take warfarin.")
    with pytest.raises(ScopeError):
        say(agent, [CLEAR, HumanMessage("Start again.")], config=config(user_id="bob"))
    with pytest.raises(ScopeError):
        agent.invoke(None, ANN)
    say(agent, "What can I eat?")
    assert stored(anns(memory), "user") == ["I take warfarin.", "What can I eat?"]


def test_a_first_call_that_is_overtaken_by_another_clears_nothing(memory, model):
    waiting, release = threading.Event(), threading.Event()

    @before_model
    def hold_up(state, runtime):
        if state["messages"][-1].text == "Hello.":
            waiting.set()
            release.wait(PATIENCE)

    agent = make_agent(model, memory, hold_up)
    with ThreadPoolExecutor() as pool:
        slow = pool.submit(say, agent, "Hello.", durability="exit")
        waiting.wait(PATIENCE)
        say(agent, ALLERGY)
        release.set()
        slow.result()
    assert stored(anns(memory), "user") == [ALLERGY, "Hello."]


def test_a_chat_whose_id_is_a_number_can_be_cleared(memory, model):
    agent = create_agent(model, middleware=[ContextModeMiddleware(memory)], checkpointer=InMemorySaver())
    say(agent, ALLERGY, [CLEAR, HumanMessage("Hello.")], config=config(7))
    assert model.text == "Hello."


async def test_a_checkpointer_that_cannot_list_synchronously_still_serves(memory, model):
    class OnlyAsync(InMemorySaver):
        list = BaseCheckpointSaver.list

    memory.session("chat").extend(
        [{"role": "user", "content": ALLERGY}, {"role": "assistant", "content": "OK."}]
    )
    agent = create_agent(model, middleware=[ContextModeMiddleware(memory)], checkpointer=OnlyAsync())
    await agent.ainvoke({"messages": "Where should we eat?"}, config())
    assert ALLERGY in model.text


@graphs
def test_a_visitor_who_logs_in_carries_on_after_a_claim(memory, model, make):
    agent = make(model, memory)[0]
    say(agent, ALLERGY, config=config())
    with pytest.raises(ScopeError):
        say(agent, "It is me, Ann.")
    memory.claim("chat", user_id="ann")
    say(agent, "Where should we eat?")
    assert stored(anns(memory), "user") == [ALLERGY, "It is me, Ann.", "Where should we eat?"]
    assert memory.forget(user_id="ann") == ["chat"]


def test_a_question_with_no_user_gets_nothing_from_the_owners_other_sessions(store, open_memory):
    memory = open_memory(store, policy=Policy(recall="user"))
    anns(memory, "clinic").add("user", "I am diabetic, and my locker code is 4711.")
    searching = AIMessage("", tool_calls=[call("search_history", query="locker code")])
    model = Model(reply=lambda m: searching.model_copy() if m[-1].text.endswith("code?") else ANSWER)
    agent = make_agent(model, memory, tools=memory_tools())
    say(agent, "Hello.")
    assert "diabetic" in model.text
    say(agent, "What is my locker code?", config=config())
    assert "diabetic" not in str(model.calls[-2:])
    assert model.calls[-1][-1].type == "tool"


@dataclass
class Context:
    user_id: str


@graphs
@pytest.mark.parametrize("context", [{"user_id": "ann"}, Context("ann")])
def test_the_runs_context_names_the_user(memory, model, make, context):
    say(make(model, memory)[0], ALLERGY, config=config(), context=context)
    assert memory.forget(user_id="ann") == ["chat"]


@pytest.mark.parametrize("make", hosts.ALL)
@pytest.mark.parametrize("earlier", [0, 1])
async def test_a_turn_that_began_before_forget_stores_nothing(store, open_memory, memory, make, earlier):
    def reply(messages):
        if len(model.calls) == earlier + 1:
            open_memory(store).forget(session_id="chat")
        return uses_tools(messages) if make in hosts.USE_TOOLS else ANSWER

    model = Model(reply=reply)
    host = make(model, memory)
    for question in ["Hello."] * earlier + [f"{ALLERGY} And the weather?"]:
        await hosts.ask(host, question, "ainvoke" if earlier else "invoke")
    assert make not in hosts.USE_TOOLS or model.calls[-1][-1].type == "tool"
    assert memory.sessions() == []
    assert b"peanuts" not in all_bytes(store)
    await hosts.ask(host, "Where should we eat?")
    assert stored(memory.session("chat")) == ["Where should we eat?", ANSWER]
    await hosts.ask(host, "Thanks.")
    assert "peanuts" not in model.text


def test_a_checkpoint_does_not_bring_a_forgotten_user_back(memory, model):
    agent = make_agent(model, memory)
    say(agent, ALLERGY)
    memory.forget(user_id="ann")
    say(agent, "Hello.", "Where should we eat?")
    assert stored(anns(memory), "user") == ["Hello.", "Where should we eat?"]
    assert "peanuts" not in model.text


@graphs
def test_a_question_over_the_size_limit_is_refused_once(memory, model, make, monkeypatch):
    monkeypatch.setattr(batch, "MAX_TEXT_CHARS", 250_000)
    agent = make(model, memory)[0]
    with pytest.raises(InputError, match="the limit is"):
        say(agent, "A line of the log.\n" * 15_000)
    say(agent, "Never mind.", "Thanks.")
    assert stored(anns(memory), "user")[1:] == ["Never mind.", "Thanks."]


def test_a_result_over_the_size_limit_is_cut_and_the_thread_goes_on(store, open_memory, memory):
    @tool
    def export() -> str:
        """Export every row."""
        return "first row\n" + "another row\n" * 900_000 + "last row"

    model = Model(reply=lambda m: AIMessage("", tool_calls=[call("export")]) if len(m) == 1 else ANSWER)
    middleware, saver = [ContextModeMiddleware(memory)], InMemorySaver()
    say(create_agent(model, [export], middleware=middleware, checkpointer=saver), "Export it.")
    assert all(text in model.text for text in ("10,800,018 characters", "first row", "last row"))
    middleware = [ContextModeMiddleware(open_memory(store, policy=memory.policy))]
    say(create_agent(model, [export], middleware=middleware, checkpointer=saver), "Thanks.")
    assert [message.role for message in anns(memory).messages()].count("tool") == 1
    model.check(2000)
