"""The middleware and `prepare` in the situations that graphs get into."""

from datetime import date

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware, SummarizationMiddleware, dynamic_prompt
from langchain.agents.structured_output import ToolStrategy
from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage, SystemMessage
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.runtime import get_runtime
from langgraph.types import Command
from pydantic import BaseModel, Field

from contextmode import BudgetError, ContextMode, InputError, Policy, ScopeError
from contextmode.adapters import scratch_memory
from langchain_contextmode import ContextModeMiddleware, memory_tools, prepare
from tests.langchain import hosts
from tests.langchain.fakes import ALLERGY, ANSWER, Model, call, config, filler, stored, weather

ANN = config(user_id="ann", scene="travel")


def make_agent(model, memory, *others, tools=(weather,), checkpointer=True, **options):
    middleware = [*others, ContextModeMiddleware(memory, **options)]
    return create_agent(
        model, tools, middleware=middleware, checkpointer=InMemorySaver() if checkpointer else None
    )


def say(agent, *questions, config=config()):  # noqa: B008
    return [agent.invoke({"messages": question}, config) for question in questions][-1]


def anns(memory):
    return memory.session("chat", user_id="ann", scene="travel")


def before_answering(agent, question):
    history = agent.get_state_history(config())
    return next(s for s in history if s.next == ("model",) and s.values["messages"][-1].text == question)


def calls_once(*calls):
    return Model(
        reply=lambda m: (
            ANSWER if m[-1].type == "tool" else AIMessage("", tool_calls=[call(n, **a) for n, a in calls])
        )
    )


def test_the_agents_state_stays_whole_and_untouched(memory, model):
    messages = [*filler(1, ALLERGY), *filler(40), {"role": "user", "content": "Where should we eat?"}]
    result = say(make_agent(model, memory), messages)
    assert list(result) == ["messages"]
    assert [m.content for m in result["messages"]] == [*(m["content"] for m in messages), ANSWER]
    assert "<memory>" in model.text


@pytest.mark.parametrize(
    "decision",
    [
        {"type": "reject", "message": "Not today."},
        {"type": "edit", "edited_action": {"name": "weather", "args": {"city": "Bergen"}}},
    ],
)
def test_a_resume_keeps_owner_and_scene_and_the_reviewers_decision_is_critical(memory, model, decision):
    agent = make_agent(model, memory, HumanInTheLoopMiddleware({"weather": True}))
    assert "__interrupt__" in say(agent, ALLERGY, "And the weather?", config=ANN)
    agent.invoke(Command(resume={"decisions": [decision, {"type": "approve"}]}), config())
    results = [message for message in anns(memory).messages() if message.role == "tool"]
    assert [message.priority for message in results] == ["critical", "background"]
    assert stored(anns(memory))[-1] == ANSWER
    assert ALLERGY in model.text
    model.check(600)


@pytest.mark.parametrize("make", [hosts.agent, hosts.state_graph])
def test_a_turn_that_is_run_again_from_another_scene_stays_in_its_own(memory, model, make):
    agent = make(model, memory)[0]
    say(agent, "And the weather?", config=ANN)
    again = before_answering(agent, "And the weather?").config["configurable"]
    agent.invoke(None, {"configurable": again | {"user_id": "ann", "scene": "billing"}})
    assert [message.role for message in anns(memory).messages()] == [
        "user",
        "assistant",
        "tool",
        "tool",
        "assistant",
    ]
    assert anns(memory).scenes() == ["travel"]


def test_new_input_in_place_of_a_resume_closes_the_open_calls(memory, model):
    agent = make_agent(model, memory, HumanInTheLoopMiddleware({"weather": True}))
    say(agent, "And the weather?", "Never mind.", "Thanks.")
    model.check(600)
    assert stored(memory.session("chat"), "user") == ["And the weather?", "Never mind.", "Thanks."]


@pytest.mark.parametrize("make", [hosts.agent, hosts.state_graph])
@pytest.mark.parametrize("turn", [0, 1])
def test_a_regenerate_finds_its_owner_and_scene_and_the_old_branch_returns(memory, model, make, turn):
    agent, questions = make(model, memory)[0], ["Hello.", ALLERGY, "Where should we eat?"]
    say(agent, *questions, config=ANN)
    old_branch = agent.get_state(config()).config
    model.reply = lambda messages: "Another answer."
    agent.invoke(None, before_answering(agent, questions[turn]).config)
    assert stored(anns(memory)) == [*["Hello.", ANSWER][: 2 * turn], questions[turn], "Another answer."]
    say(agent, "Back again.", config={"configurable": ANN["configurable"] | old_branch["configurable"]})
    assert stored(anns(memory), "user") == [*questions, "Back again."]
    assert "Another answer." not in model.text


def test_an_edit_and_a_removal_take_what_was_learnt_with_them(memory, model):
    agent = make_agent(model, memory)
    first, _, second, *_ = say(agent, ALLERGY, "I'm allergic to shellfish.", "Hello.")["messages"]
    agent.update_state(
        config(), {"messages": [HumanMessage("I like jazz.", id=first.id), RemoveMessage(second.id)]}
    )
    say(agent, "Where should we eat?")
    assert "allergic" not in model.text
    assert stored(memory.session("chat"), "user") == ["I like jazz.", "Hello.", "Where should we eat?"]


def test_a_message_changed_in_all_but_its_text_is_sent_as_it_is_now(memory, model):
    agent = make_agent(model, memory)
    first = say(agent, *(f"Question {number}." for number in range(8)))["messages"][0]
    changed = HumanMessage(first.content, id=first.id, additional_kwargs={"tag": "new"})
    agent.update_state(config(), {"messages": [changed]})
    say(agent, "Again.")
    assert model.calls[-1][0].additional_kwargs == {"tag": "new"}


@pytest.mark.parametrize("resends", [False, True])
def test_with_no_checkpointer_repeated_words_are_new_messages(memory, model, resends):
    agent, history = make_agent(model, memory, checkpointer=False), []
    words = ["hi", "hi", "yes", "yes", "hi", "yes"]
    for word in words:
        say(agent, [*(history if resends else ()), ("user", word)])
        history += [("user", word), ("assistant", ANSWER)]
    assert stored(memory.session("chat")) == [text for _, text in history]


def test_another_user_cannot_open_the_thread(memory, model):
    agent = make_agent(model, memory, checkpointer=False)
    say(agent, ALLERGY, config=ANN)
    for other in (config(user_id="bob"), config()):
        with pytest.raises(ScopeError):
            say(agent, ALLERGY, config=other)
    assert len(model.calls) == 1


def test_with_no_id_the_prompt_fits_and_nothing_is_stored(model):
    memory = ContextMode(
        policy=Policy(max_tokens=600, redact="personal"),
        detectors=[lambda text: [(0, 3, "NAME")] * text.startswith("Ann")],
    )
    agent = make_agent(model, memory, checkpointer=False)
    say(agent, [*filler(1, ALLERGY), *filler(40), ("user", "Ann asks about the weather?")], config={})
    assert ALLERGY in model.text
    assert "Ann" not in model.text
    model.check(600)
    say(agent, "Who am I?", config={})
    assert model.text == "Who am I?"
    assert memory.sessions() == scratch_memory(memory).sessions() == []


@pytest.mark.parametrize("form", ["invoke", "ainvoke"])
async def test_nested_agents_are_kept_apart_teach_nothing_and_are_forgotten_with_the_thread(
    memory, model, form
):
    inner = make_agent(model, memory, checkpointer=False)

    @tool
    def delegate(task: str) -> str:
        """Hand a task to a researcher."""
        return inner.invoke({"messages": task})["messages"][-1].text

    tasks = ["I'm allergic to shellfish. And the weather?", "I'm allergic to milk. And the weather?"]
    outer = make_agent(
        calls_once(*[("delegate", {"task": task}) for task in tasks]), memory, tools=[delegate]
    )
    await hosts.ask((outer, hosts.as_messages), "Plan my trip.", form, ANN)
    assert stored(anns(memory), "user") == ["Plan my trip."]
    assert len(model.calls) == 4
    assert all(str(messages).count("allergic") == 1 for messages in model.calls)
    assert (
        not memory.session("later", user_id="ann", scene="travel").build("What can I eat?").find("allergic")
    )
    assert len(memory.sessions("ann")) == len(memory.forget(session_id="chat")) == 3
    assert memory.sessions() == []


def test_an_agent_that_is_a_node_of_a_larger_graph_remembers_the_chat(memory, model):
    graph = StateGraph(MessagesState).add_node("assistant", make_agent(model, memory, checkpointer=False))
    graph = graph.add_edge(START, "assistant").compile(InMemorySaver())
    say(graph, ALLERGY, [*filler(40), ("user", "Hello.")], "Where should we eat?")
    assert ALLERGY in model.text
    model.check(600)
    assert len(stored(memory.session("chat|nested|assistant"), "user")) == 43


def test_the_built_in_summary_is_not_taken_for_the_users_words(memory, model):
    writer = Model(reply=lambda messages: "I'm allergic to kiwis.")
    agent = make_agent(
        model, memory, SummarizationMiddleware(writer, trigger=("messages", 5), keep=("messages", 2))
    )
    questions = [ALLERGY, *(f"On day {number}, the weather?" for number in range(4)), "Where should we eat?"]
    say(agent, *questions)
    session = memory.session("chat")
    assert stored(session, "user") == questions
    assert len(stored(session, "tool")) == 8
    assert ALLERGY in model.text
    assert "[summary]" in model.text
    assert "kiwis" not in str(session.facts.current())
    model.check(600)


def test_system_text_from_every_source_makes_one_message(memory, model):
    memory.session("chat").pin("Never promise a refund.")
    agent = make_agent(model, memory, dynamic_prompt(lambda request: "You are a travel agent."))
    say(agent, [SystemMessage("Answer in French."), HumanMessage("Hello.")], "Again.")
    assert (
        model.calls[-1][0].text == "You are a travel agent.\n\nAnswer in French.\n\nNever promise a refund."
    )
    assert "travel agent" not in str(memory.session("chat").dump())
    model.check(600)


class Booking(BaseModel):
    """A table to book."""

    place: str = Field(description="The restaurant, with its street and its district. " * 15)


@pytest.mark.parametrize("response_format", [Booking, ToolStrategy(Booking)])
def test_a_structured_outputs_schema_counts_against_the_budget(memory, response_format):
    model = calls_once(("Booking", {"place": "Roma"}))
    middleware = [ContextModeMiddleware(memory)]
    agent = create_agent(
        model, response_format=response_format, middleware=middleware, checkpointer=InMemorySaver()
    )
    assert say(agent, [*filler(40), ("user", "Book.")], "Again.")["structured_response"] == Booking(
        place="Roma"
    )
    model.check(600)
    assert memory.session("chat").last_prompt.tool_tokens > 150
    assert len(stored(memory.session("chat"), "tool")) == 2


def test_tools_that_leave_no_room_raise(model):
    with pytest.raises(BudgetError):
        say(make_agent(model, None, max_tokens=30), "Hello.")


def test_a_result_that_ends_the_run_is_stored(memory, model):
    direct = weather.model_copy(update={"return_direct": True})
    say(make_agent(model, memory, tools=[direct], checkpointer=False), "And the weather?", "Thanks.")
    assert "sunny in Oslo" in model.text
    assert len(stored(memory.session("chat"), "tool")) == 2


def test_an_invalid_tool_call_stays_with_its_error(memory):
    broken = AIMessage(
        "", invalid_tool_calls=[{"name": "weather", "args": "{oops", "id": "bad", "error": "?"}]
    )
    model = Model(reply=lambda messages: broken if len(messages) == 1 else ANSWER)
    say(make_agent(model, memory), "Hello.", "Again.")
    assert [message.type for message in model.calls[-1]][:3] == ["human", "ai", "tool"]


@pytest.mark.parametrize("form", ["invoke", "ainvoke"])
async def test_memory_tools_search_reopen_and_remember_in_the_callers_scope(form):
    memory = ContextMode(policy=Policy(max_tokens=2000))
    memory.session("other", user_id="bob").add("user", "The locker code is 9999.")
    anns(memory).extend(filler(1, "The locker code is 4711."))
    model = calls_once(
        ("search_history", {"query": "locker code"}),
        ("reopen_result", {"handle": "m1"}),
        ("remember", {"conclusion": "The trip is in May."}),
    )
    agent = make_agent(model, memory, HumanInTheLoopMiddleware({"remember": True}), tools=memory_tools())
    say(agent, "Look it up.", config=ANN)
    resume = Command(resume={"decisions": [{"type": "approve"}]})
    await hosts.ask((agent, lambda _: resume), "", form, config())
    found, reopened, _ = stored(anns(memory), "tool")
    assert "4711" in found
    assert "9999" not in found
    assert reopened == "The locker code is 4711."
    assert "The trip is in May." in str(anns(memory).facts.current())


def test_identify_names_the_session_its_owner_and_its_scene(memory, model):
    def identify(config):
        return {"session_id": config["metadata"]["ticket"], "user_id": "ann", "scene": "travel"}

    say(
        make_agent(model, memory, checkpointer=False, identify=identify),
        "Hello.",
        config={"metadata": {"ticket": 7}},
    )
    assert stored(memory.session("7", user_id="ann", scene="travel")) == ["Hello.", ANSWER]
    with pytest.raises(InputError, match="identify must return"):
        say(make_agent(model, memory, identify=lambda config: {"user": "ann"}), "Hello.")


def test_a_resume_keeps_the_session_that_identify_read_from_the_runs_context(memory, model):
    reviewer = HumanInTheLoopMiddleware({"weather": True})
    agent = make_agent(model, memory, reviewer, identify=lambda config: get_runtime().context)
    agent.invoke({"messages": "And the weather?"}, config(), context={"session_id": "trip", "user_id": "ann"})
    agent.invoke(Command(resume={"decisions": [{"type": "approve"}] * 2}), config())
    assert memory.owners() == {"trip": "ann"}
    assert stored(memory.session("trip", user_id="ann"))[-1] == ANSWER


def test_prepare_in_one_line_serves_a_list_that_ends_in_a_reply(tmp_path):
    messages = [("user", f"Today is {date(2030, 1, 1)}."), ("assistant", "A draft.")]
    shown = prepare(None, messages, config(), store=tmp_path / "memory.db", max_tokens=500)
    assert [message.text for message in shown] == [text for _, text in messages]
    with ContextMode(tmp_path / "memory.db") as memory:
        assert len(memory.session("chat").messages()) == 2
