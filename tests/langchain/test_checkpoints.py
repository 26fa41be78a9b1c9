"""What a list alone cannot tell: a call that was overtaken, fixed examples, and a checkpoint older than an erasure."""

import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from typing import Annotated, TypedDict

import pytest
from deepagents import DeepAgentState
from langchain.agents import create_agent
from langchain.agents.middleware import before_model
from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage, SystemMessage
from langgraph.channels.transcript import TranscriptChannel
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.graph.message import REMOVE_ALL_MESSAGES

from contextmode import InputError, Policy
from langchain_contextmode import ContextModeMiddleware, prepare, record, with_context
from tests.langchain import hosts
from tests.langchain.fakes import ALLERGY, ANSWER, Model, config, stored
from tests.store.tools import PATIENCE, all_bytes

ANN = config(user_id="ann", session_id="chat")
SLOW, DINNER = "Is the museum open?", "Where should we eat?"
EXAMPLES = [("user", "2 + 2?"), ("assistant", "Four."), ("user", "3 + 3?"), ("assistant", "Six.")]


class TranscriptState(TypedDict):
    messages: Annotated[list, TranscriptChannel(list)]


def agent(model, memory, saver, before=lambda state: None):
    hook = before_model(lambda state, runtime: before(state), name="Before")
    return create_agent(model, middleware=[hook, ContextModeMiddleware(memory)], checkpointer=saver)


def graph_of(schema):
    def graph(model, memory, saver, before=lambda state: None):
        def answer(state, config):
            reply = model.invoke(prepare(memory, state["messages"], config))
            record(memory, [*state["messages"], reply], config)
            return {"messages": [reply]}

        return (
            StateGraph(schema)
            .add_sequence([("before", before), answer])
            .add_edge(START, "before")
            .compile(saver)
        )

    return graph


GRAPHS = {
    "agent": agent,
    "plain": graph_of(MessagesState),
    "deltas": graph_of(DeepAgentState),
    "transcript": graph_of(TranscriptState),
}
graphs = pytest.mark.parametrize("make", GRAPHS.values(), ids=GRAPHS)
DURABILITIES = ["sync", "async", "exit"]
durabilities = pytest.mark.parametrize("durability", DURABILITIES)


@pytest.fixture
def memory(open_memory):
    return open_memory(policy=Policy(max_tokens=2000))


def say(graph, *inputs, config=ANN, **options):
    for given in inputs:
        graph.invoke(
            {"messages": [HumanMessage(given)] if isinstance(given, str) else given}, config, **options
        )


def asked(memory):
    return stored(memory.session("chat", user_id="ann"), "user")


def from_checkpoint(saved):
    return {"configurable": ANN["configurable"] | saved["configurable"]}


def before_the_reply(graph, question):
    """The config of the checkpoint from which the answer to a question is made."""
    states = (s for s in graph.get_state_history(ANN) if s.next and s.values.get("messages"))
    return next(state.config for state in states if state.values["messages"][-1].text == question)


# With deltas that are saved on exit, LangGraph itself shuffles the messages of two runs together.
OVERLAPS = [pair for pair in product(GRAPHS, DURABILITIES) if pair != ("deltas", "exit")]


@pytest.mark.parametrize(("kind", "durability"), OVERLAPS)
def test_a_call_that_is_overtaken_before_it_reaches_the_model_retires_nothing(
    memory, model, kind, durability
):
    waiting, release = threading.Event(), threading.Event()

    def hold_up(state):
        if state["messages"][-1].text == SLOW:
            waiting.set()
            assert release.wait(PATIENCE)

    graph = GRAPHS[kind](model, memory, InMemorySaver(), hold_up)
    say(graph, "Hello.")
    with ThreadPoolExecutor(1) as pool:
        slow = pool.submit(say, graph, SLOW, durability=durability)
        assert waiting.wait(PATIENCE)
        say(graph, ALLERGY, "Thanks.", durability=durability)
        release.set()
        slow.result()
    assert model.calls[-1][-1].text.endswith(SLOW)
    say(graph, DINNER)
    assert sorted(asked(memory)) == sorted(["Hello.", SLOW, ALLERGY, "Thanks.", DINNER])
    assert ALLERGY in model.text
    model.check(2000)


@graphs
@durabilities
@pytest.mark.parametrize("how", ["fork", "update", "removal", "removal in the input"])
def test_a_turn_that_the_caller_gave_up_is_still_retired(memory, model, make, durability, how):
    graph = make(model, memory, InMemorySaver())
    say(graph, "Hello.", durability=durability)
    earlier = graph.get_state(ANN).config
    say(graph, ALLERGY, durability=durability)
    removals = [RemoveMessage(message.id) for message in graph.get_state(ANN).values["messages"][2:]]
    if how == "update":
        graph.update_state(earlier, {"messages": []})
    elif how == "removal":
        graph.update_state(ANN, {"messages": removals})
    given = [*(removals if how == "removal in the input" else ()), HumanMessage(DINNER)]
    start = from_checkpoint(earlier) if how == "fork" else ANN
    say(graph, given, config=start, durability=durability)
    assert asked(memory) == ["Hello.", DINNER]


@graphs
@durabilities
def test_a_cleared_chat_is_seen_however_its_messages_are_saved(memory, model, make, durability):
    graph = make(model, memory, InMemorySaver())
    say(
        graph,
        "Hello.",
        ALLERGY,
        [RemoveMessage(REMOVE_ALL_MESSAGES), HumanMessage(DINNER)],
        durability=durability,
    )
    assert asked(memory) == [DINNER]


@graphs
@pytest.mark.parametrize(
    ("durability", "erase"), [("async", {"user_id": "ann"}), ("exit", {"session_id": "chat"}), ("sync", None)]
)
def test_no_worker_stores_an_erased_checkpoint_again(store, open_memory, model, make, durability, erase):
    saver = InMemorySaver()
    say(make(model, open_memory(store), saver), ALLERGY, "Hello.", durability=durability)
    memory = open_memory(store)
    memory.forget(**erase) if erase else memory.session("chat", user_id="ann").clear()
    for question in (DINNER, "Thanks.", "Goodbye."):
        say(make(model, open_memory(store), saver), question, durability=durability)
        assert "peanuts" not in model.text
    assert asked(memory) == [DINNER, "Thanks.", "Goodbye."]
    assert b"peanuts" not in all_bytes(store)


@graphs
@pytest.mark.parametrize("earlier", [[], ["Hello."]])
def test_a_regenerate_does_not_store_an_erased_question(store, open_memory, model, make, earlier):
    graph = make(model, memory := open_memory(store), InMemorySaver())
    say(graph, *earlier, ALLERGY)
    memory.forget(user_id="ann")
    graph.invoke(None, from_checkpoint(before_the_reply(graph, ALLERGY)))
    assert memory.sessions() == []
    say(graph, DINNER, "Thanks.")
    assert stored(memory.session("chat", user_id="ann")) == [DINNER, ANSWER, "Thanks.", ANSWER]
    assert b"peanuts" not in all_bytes(store)


@graphs
def test_a_regenerate_that_names_only_the_thread_stores_nothing_erased(store, open_memory, model, make):
    graph = make(model, memory := open_memory(store), InMemorySaver())
    say(graph, "Hello.", ALLERGY)
    memory.forget(user_id="ann")
    graph.invoke(None, before_the_reply(graph, ALLERGY))
    assert memory.sessions() == []
    assert b"peanuts" not in all_bytes(store)


@pytest.mark.parametrize("kind", ["agent", "plain"])
@pytest.mark.parametrize("later", [[], ["And the weather?"]])
def test_a_cleared_scene_does_not_come_back_through_another(store, open_memory, model, kind, later):
    saver, memory = InMemorySaver(), open_memory(store)
    graph = GRAPHS[kind](model, memory, saver)
    say(graph, "Hello.")
    say(graph, ALLERGY, config=config(user_id="ann", scene="clinic"))
    say(graph, *later)
    memory.session("chat", user_id="ann", scene="clinic").clear()
    for question in (DINNER, "Thanks."):
        say(GRAPHS[kind](model, open_memory(store), saver), question)
    graph.invoke(None, from_checkpoint(before_the_reply(graph, ALLERGY)))
    assert asked(memory) == ["Hello.", *later, DINNER, "Thanks."]
    assert b"peanuts" not in all_bytes(store)


@graphs
def test_a_user_who_was_once_forgotten_can_begin_a_thread_with_a_history(memory, model, make):
    memory.forget(user_id="ann")
    graph = make(model, memory, InMemorySaver())
    say(graph, [HumanMessage(ALLERGY), AIMessage("Noted."), HumanMessage("Hello.")], DINNER)
    graph.invoke(None, from_checkpoint(before_the_reply(graph, DINNER)))
    assert asked(memory) == [ALLERGY, "Hello.", DINNER]


@pytest.mark.parametrize("is_older", [False, True])
def test_a_thread_with_many_checkpoints_since_an_erasure_is_still_dated(memory, model, is_older):
    graph = agent(model, memory, InMemorySaver())
    for step in range(60):
        if step == is_older:
            memory.forget(user_id="ann")
        graph.update_state(
            ANN, {"messages": [] if step else [HumanMessage(ALLERGY), AIMessage("Noted.")]}, "model"
        )
    say(graph, DINNER)
    assert asked(memory) == [ALLERGY, DINNER][is_older:]


class OnlyAsync(InMemorySaver):
    async def alist(self, *args, **options):
        for saved in InMemorySaver.list(self, *args, **options):
            yield saved

    list = BaseCheckpointSaver.list


async def test_a_checkpointer_that_is_only_async_shows_a_cleared_chat(memory, model):
    graph = agent(model, memory, OnlyAsync())
    for given in (ALLERGY, [RemoveMessage(REMOVE_ALL_MESSAGES), HumanMessage(DINNER)]):
        await graph.ainvoke({"messages": given}, ANN)
    assert asked(memory) == [DINNER]


STATELESS = {
    "agent": lambda model, memory: (
        lambda given: say(hosts.agent_with_no_checkpointer(model, memory)[0], given)
    ),
    "prepare": lambda model, memory: lambda given: say(GRAPHS["plain"](model, memory, None), given),
    "with_context": lambda model, memory: lambda given: with_context(model, memory).invoke(given, ANN),
}


@pytest.mark.parametrize("make", STATELESS.values(), ids=STATELESS)
@pytest.mark.parametrize(
    "opening", [EXAMPLES, [SystemMessage("Be brief."), HumanMessage("Hi."), AIMessage("Hi!")]]
)
def test_fixed_examples_before_each_question_lose_no_turn(memory, model, make, opening):
    ask, questions = make(model, memory), [ALLERGY, "yes", "And the weather?", "yes", DINNER]
    for question in questions:
        ask([*opening, HumanMessage(question)])
    examples = ["2 + 2?", "3 + 3?"] if opening is EXAMPLES else ["Hi."]
    assert asked(memory) == [*examples, *questions]
    assert [message.text for message in model.calls[-1] if message.type == "human"] == asked(memory)
    model.check(2000)


@pytest.mark.parametrize("make", STATELESS.values(), ids=STATELESS)
@pytest.mark.parametrize("sign", ["a later turn", "the same id", "a model's usage"])
def test_a_history_that_was_brought_over_can_be_edited(memory, make, sign):
    ask, usage = make(Model(), memory), {"input_tokens": 9, "output_tokens": 2, "total_tokens": 11}
    old = [
        HumanMessage("Hello."),
        AIMessage("Hi!", usage_metadata=usage if sign == "a model's usage" else None),
    ]
    ask([*old, question := HumanMessage(ALLERGY, id="q")])
    if sign == "a later turn":
        ask([*old, question, AIMessage(ANSWER), HumanMessage("Thanks.")])
    ask([*old, HumanMessage(DINNER, id="q" if sign == "the same id" else "other")])
    assert asked(memory) == ["Hello.", DINNER]


def test_a_message_that_is_edited_in_place_is_noticed(memory):
    history = [HumanMessage(ALLERGY), AIMessage(ANSWER), HumanMessage(DINNER)]
    prepare(memory, history, ANN)
    history[0].content = "Hello."
    record(memory, [*history, AIMessage(ANSWER)], ANN)
    assert asked(memory) == ["Hello.", DINNER]


@pytest.mark.parametrize("content", [ANSWER, [{"type": "text", "text": ANSWER}]])
def test_writing_in_a_prompt_does_not_change_the_next(memory, content):
    history = [HumanMessage("Hello."), AIMessage(content), HumanMessage(DINNER)]
    reply = prepare(memory, history, ANN)[1]
    if isinstance(content, str):
        reply.content = "Changed."
    else:
        reply.content[0]["text"] = "Changed."
    assert prepare(memory, history, ANN)[1].content == content


@pytest.mark.parametrize("function", [prepare, record])
def test_leaving_the_memory_out_says_where_it_goes(function):
    with pytest.raises(
        InputError, match=rf"first argument is the memory.*{function.__name__}\(None, messages"
    ):
        function([HumanMessage("Hello.")], ANN, store="memory.db")
