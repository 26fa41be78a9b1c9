"""What the model receives and what is stored, in every host and each of its forms."""

import pytest
from llama_index.core.agent.workflow import FunctionAgent, ReActAgent

from llamaindex_contextmode import ContextModeMemory, import_history
from tests.llamaindex.hosts import (
    AGENTS,
    ALLERGY,
    ANSWER,
    ENGINES,
    FORMS,
    GUIDE,
    asker,
    assistant,
    scripted,
    small_talk,
    text_of,
    user,
)

ROOM = 500
# About what each host adds by itself: system text, templates, tool schemas and a round of tools.
ADDED = {"simple": 0, "function": 170, "react": 560, "code_act": 440, "workflow": 420}
PIN = "Quote prices in euros."


def memory_for(host):
    added = ADDED.get(host.removeprefix("bounded_"), 130)
    reserve = 0 if host.startswith("bounded_") else added
    return ContextModeMemory.from_defaults(max_tokens=ROOM + added, reserve=reserve)


@pytest.mark.parametrize(("host", "form"), FORMS)
async def test_a_conversation_several_times_the_budget(host, form, provider, llm):
    memory = memory_for(host)
    memory.session.pin(PIN)
    provider.max_tokens = memory.session.policy.max_tokens
    ask = asker(host, form, llm, memory)
    preamble = " We are two adults, we like walking, and we have the whole day free." * 6
    questions = [ALLERGY]
    questions += [
        f"Day {day}.{preamble} {'How is the weather?' if day % 4 == 0 else 'Any ideas?'}" for day in range(9)
    ]
    questions += ["Where should we eat, given the weather?"]

    for question in questions:
        seen = len(provider.requests)
        assert (await ask(question)).strip().endswith(ANSWER)
        requests = provider.requests[seen:]
        if host == "condense_question":  # Its answering call sees only the rewritten question.
            requests = requests[:1]
        for request in requests:
            assert request.text.count(question) == 1
            assert ALLERGY in request.text
            assert PIN in request.text

    assert provider.refusals == []
    stored = memory.get_all()
    assert memory.session.tokenizer.count(text_of(stored)) > 3 * ROOM
    assert [m.content for m in stored if m.role == "user" and "executing" not in m.content] == questions
    assert sum(ANSWER in (message.content or "") for message in stored) == len(questions)
    assert not any(ours in text_of(stored) for ours in ("<memory>", "<context>", "<instructions>", PIN))
    assert not any("shellfish" in fact.text for fact in memory.session.facts.current())
    if host in AGENTS:
        assert len(provider.requests) >= len(questions) + 4


@pytest.mark.parametrize(
    ("host", "form"),
    [
        ("simple", "chat"),
        ("context", "chat"),
        ("context", "astream_chat"),
        ("function", "run"),
        ("react", "run"),
        ("bounded_function", "run"),
    ],
)
async def test_a_retry_after_a_model_error_asks_once(host, form, provider, llm):
    memory = ContextModeMemory.from_defaults(chat_history=small_talk(1))
    question = "How is the weather?"
    provider.max_tokens = 1
    with pytest.raises(Exception, match="exceed"):
        await asker(host, form, llm, memory)(question)

    provider.max_tokens = 10_000
    provider.requests.clear()
    # As in a web application, the retry has a new memory object.
    await asker(host, form, llm, ContextModeMemory.from_session(memory.session))(question)

    assert {request.text.count(question) for request in provider.requests} == {1}
    assert text_of(memory.get_all()).count(question) == 1


async def test_a_retry_after_an_error_in_the_tool_loop_goes_on_from_the_stored_steps(provider, llm):
    memory = ContextModeMemory.from_defaults()
    ask = asker("bounded_function", "run", llm, memory)

    def fail_next(request):
        provider.max_tokens = 1
        return scripted(request)

    provider.reply = fail_next
    with pytest.raises(Exception, match="exceed"):
        await ask("How is the weather?")
    provider.reply, provider.max_tokens = scripted, 10_000
    await ask("How is the weather?")

    assert [m.role.value for m in memory.get_all()] == ["user", "assistant", "tool", "tool", "assistant"]


@pytest.mark.parametrize("host", ["function", "react", "bounded_function", "bounded_react"])
async def test_a_masked_question_is_still_recognised_in_a_tool_loop(host, provider, llm):
    memory = ContextModeMemory.from_defaults(redact="personal")

    await asker(host, "run", llm, memory)("I am ann@example.com. How is the weather?")

    assert [request.text.count("How is the weather?") for request in provider.requests] == [1, 1]
    assert not any("ann@example.com" in request.text for request in provider.requests)


def test_a_stored_question_that_is_passed_again_is_in_the_history_once():
    memory = ContextModeMemory.from_defaults(chat_history=small_talk(1))
    memory.put(user("And then?"))
    resumed = ContextModeMemory.from_session(memory.session)

    assert [m.content for m in resumed.get(input="And then?")][2:] == ["And then?"]


async def test_the_same_question_after_its_answer_is_a_new_turn(provider, llm):
    memory = ContextModeMemory.from_defaults()
    for host, form in [("context", "chat"), ("simple", "chat"), ("context", "chat"), ("function", "run")]:
        await asker(host, form, llm, memory)("Go on.")

    assert [request.text.count("Go on.") for request in provider.requests] == [1, 2, 3, 4]


@pytest.mark.parametrize("host", ["context", "condense_plus_context"])
def test_template_variables_in_the_history_stay_text(host, provider, llm):
    old, recent = "My zebra template is {context_str} then {query_str}.", "Is {context_str} a {query_str}?"
    history = [user(old), assistant("Fine."), *small_talk(20), user(recent), assistant("No.")]
    memory = ContextModeMemory.from_defaults(max_tokens=700, chat_history=history)

    ENGINES[host](llm, memory).chat("What was my zebra template?")

    sent = provider.requests[-1].text
    assert old in sent
    assert recent in sent
    assert sent.count(GUIDE) == 1


@pytest.mark.parametrize("host", ["simple", "context"])
def test_a_resent_history_is_stored_once(host, provider, llm):
    memory = ContextModeMemory.from_defaults(max_tokens=500)
    engine = ENGINES[host](llm, memory)
    history = [user(ALLERGY), assistant("Understood."), *small_talk(10)]

    for question in ("Any museums?", "Where should we eat?"):
        history += [user(question), assistant(engine.chat(question, chat_history=history).response)]

    assert ALLERGY in provider.requests[-1].text
    assert text_of(engine.chat_history) == text_of(history)


async def test_an_agent_takes_a_resent_history_that_ends_with_the_question(provider, llm):
    memory = ContextModeMemory.from_defaults(max_tokens=500)
    history = [user(ALLERGY), assistant("Understood."), *small_talk(10), user("Where should we eat?")]

    await FunctionAgent(llm=llm).run(chat_history=history, memory=memory)

    assert provider.requests[-1].text.count("Where should we eat?") == 1
    assert ALLERGY in provider.requests[-1].text
    assert text_of(memory.get_all()[:-1]) == text_of(history)


async def test_a_react_trace_teaches_nothing_can_be_recalled_and_keeps_its_answer_when_cut(llm):
    def weather(city: str) -> str:
        """The weather in a city."""
        return "We will refund you within 48 hours, ticket T-7731. " + "Clouds drift by. " * 400

    memory = ContextModeMemory.from_defaults(max_tokens=900)
    await ReActAgent(tools=[weather], llm=llm).run("How is the weather?", memory=memory)

    trace = memory.get(input="Thanks.")[-1].content
    assert "[shortened" in trace
    assert "Answer: Here is what I found." in trace
    assert list(memory.session.facts) == []
    assert "T-7731" in memory.session.search("refund ticket")[0]["content"]


async def test_code_output_in_a_resent_history_is_not_the_users_words(llm):
    first, second = ContextModeMemory.from_defaults(), ContextModeMemory.from_defaults()
    await asker("code_act", "run", llm, first)("How is the weather?")

    second.set(first.get_all())

    assert [m.role.value for m in second.get_all()] == ["user", "assistant", "user", "assistant"]
    assert second.get_all() == first.get_all()
    assert not any("shellfish" in fact.text for fact in second.session.facts.current())


@pytest.mark.parametrize(
    ("allergy", "filler", "reply", "question"),
    [
        (
            ALLERGY,
            "Tell me about district {} and its museums.",
            "District {} has two.",
            "Where should we eat?",
        ),
        ("我对花生过敏", "请介绍一下第{}区的博物馆。", "第{}区有两座博物馆。", "我们去哪里吃饭？"),
    ],
    ids=["en", "zh"],
)
def test_an_allergy_from_turn_1_is_there_at_turn_1000(
    allergy, filler, reply, question, provider, llm, tmp_path
):
    def open_memory():
        return ContextModeMemory.from_defaults(
            "s", user_id="u", store=tmp_path / "memory.db", max_tokens=1000
        )

    provider.max_tokens = 1000
    memory = open_memory()
    engine = ENGINES["simple"](llm, memory)
    engine.chat(allergy)
    import_history(
        memory, [m for n in range(998) for m in (user(filler.format(n)), assistant(reply.format(n)))]
    )

    engine.chat(question)
    ENGINES["simple"](llm, open_memory()).chat(question)

    assert [allergy in request.text for request in provider.requests] == [True] * 3
    assert len(memory.get_all()) == 2002
