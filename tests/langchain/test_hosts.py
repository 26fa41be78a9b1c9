"""What every host's model receives, and what is stored."""

import pytest

from contextmode import ContextMode, Policy, StoreError
from tests.langchain import hosts
from tests.langchain.fakes import ALLERGY, ANSWER, Model, filler, stored, uses_tools
from tests.langchain.hosts import ask

FORMS = ["invoke", "ainvoke", "stream", "astream"]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("make", hosts.ALL)
async def test_a_conversation_several_times_the_budget(make, form, memory):
    model = Model(reply=uses_tools) if make in hosts.USE_TOOLS else Model()
    host = make(model, memory)
    details = "We are a party of four, travelling by train, and would like to keep the afternoons free. " * 6
    questions = [
        ALLERGY,
        *(f"{details}On day {n}, what about the {('food', 'weather')[n % 2]}?" for n in range(10)),
    ]
    for question in questions:
        await ask(host, question, form)
        assert model.text.count(question) == 1
        assert ALLERGY in model.text
    model.check(600)
    session = memory.session("chat")
    assert sum(map(memory.tokenizer.count_message, session.messages())) > 2.5 * 600
    steps = ["assistant", "tool", "tool"] if make in hosts.STORE_TOOL_STEPS else []
    roles = [role for q in questions for role in ("user", *(steps if "weather" in q else ()), "assistant")]
    assert [message.role for message in session.messages()] == roles
    assert stored(session, "user") == questions
    assert set(stored(session, "assistant")) <= {ANSWER, ""}
    assert sum(event["kind"] == "message" for event in session.dump()["events"]) == len(roles)


@pytest.mark.parametrize("make", [hosts.agent, hosts.chain_with_context, hosts.chain_with_history])
@pytest.mark.parametrize(
    ("allergy", "middle", "question"),
    [
        (ALLERGY, filler(998), "Where should we eat?"),
        ("我对花生过敏", filler(998, "请介绍一下第{}号博物馆。", "它每天上午九点开门。"), "我们去哪里吃饭？"),
    ],
    ids=["English", "Chinese"],
)
async def test_an_allergy_at_turn_1_is_there_at_turn_1000(make, allergy, middle, question, tmp_path):
    model, options = Model(), {"store": tmp_path / "memory.db", "policy": Policy(max_tokens=1000)}
    with ContextMode(**options) as memory:
        host = make(model, memory)
        await ask(host, allergy)
        memory.session("chat").extend(middle)
        await ask(host, question)
        assert allergy in model.text
    with ContextMode(**options) as memory:
        await ask(make(model, memory), question)
        assert allergy in model.text
        assert len(stored(memory.session("chat"), "user")) == 1001
    model.check(1000)


@pytest.mark.parametrize("make", hosts.SEE_THE_QUESTION)
async def test_recall_pins_and_state_reach_the_model(make, memory, model):
    session = memory.session("chat")
    session.pin("Never promise a refund.")
    session.state["stage"] = "choosing dinner"
    session.extend([*filler(1, "The lighthouse keeper is called Ingeborg."), *filler(40)])
    await ask(make(model, memory), "What was the lighthouse keeper called?")
    for text in ("Ingeborg", "Never promise a refund.", "choosing dinner"):
        assert text in model.text
    model.check(600)


@pytest.mark.parametrize("make", hosts.SEE_THE_QUESTION)
async def test_personal_data_reaches_neither_the_model_nor_the_store(make, model):
    memory = ContextMode(policy=Policy(redact="personal"))
    host = make(model, memory)
    for question in ("Write to ann@example.com please.", "And copy bob@example.com."):
        await ask(host, question)
    session = memory.session("chat")
    assert "@example.com" not in str(model.calls) + str(session.dump())
    assert model.text.count("[EMAIL_") >= 2
    assert len(session.messages()) == 4


@pytest.mark.parametrize("make", hosts.SEE_THE_QUESTION)
async def test_an_oversized_question_is_shortened_and_stored_whole(make, memory, model):
    question = " ".join(f"Clause {number} of the contract applies." for number in range(400))
    await ask(make(model, memory), question)
    assert "[shortened" in model.text
    model.check(600)
    assert stored(memory.session("chat"), "user") == [question]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("make", [hosts.agent, hosts.chain_with_context, hosts.conversation_chain])
async def test_a_failed_save_raises(make, form, memory):
    model = Model(reply=lambda messages: memory.close() or ANSWER)
    with pytest.raises(StoreError, match="closed"):
        await ask(make(model, memory), "Hello.", form)


@pytest.mark.parametrize("make", hosts.ALL)
async def test_asking_again_after_a_model_error_stores_the_question_once(make, memory):
    replies = iter([ANSWER])
    model = Model(reply=lambda messages: next(replies, None) or 1 / 0)
    host = make(model, memory)
    await ask(host, "Hello.")
    with pytest.raises(ZeroDivisionError):
        await ask(host, "Where is the station?")
    model.reply = lambda messages: ANSWER
    await ask(host, "Where is the station?")
    assert model.text.count("Where is the station?") == 1
    await ask(host, "Thanks.")
    assert stored(memory.session("chat"), "user") == ["Hello.", "Where is the station?", "Thanks."]
