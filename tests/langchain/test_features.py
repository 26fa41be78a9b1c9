"""The core's features, reached through the plugin."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest
from langchain.agents import create_agent
from langchain_core.documents import Document
from langchain_core.embeddings import Embeddings
from langchain_core.runnables import RunnableLambda
from langgraph.checkpoint.memory import InMemorySaver
from pydantic import BaseModel

from contextmode import ContextMode, InputError, Policy, StateError
from langchain_contextmode import ContextModeChatMessageHistory, ContextModeMiddleware, with_context
from tests.langchain import hosts
from tests.langchain.fakes import ALLERGY, ANSWER, Model, config, filler, stored, uses_tools, weather
from tests.langchain.hosts import PROMPT, Guidebook, ask

SUMMARY = "The user asked about museums and their opening hours."


@pytest.fixture(params=["middleware", "with_context"])
def make(request, model):
    def make(memory, **options):
        if request.param == "with_context":
            return with_context(PROMPT | model, memory, **options), hosts.as_input
        return create_agent(model, middleware=[ContextModeMiddleware(memory, **options)]), hosts.as_messages

    return make


async def test_scenes_are_apart_unless_one_is_named(memory, model):
    host = hosts.agent(model, memory)
    await ask(host, "My diagnosis is asthma.", config=config(scene="clinic"))
    await ask(host, "What was my diagnosis?", config=config(scene="shop"))
    assert "asthma" not in model.text
    await ask(
        host, "Name my diagnosis.", config=config(scene="shop", contextmode={"include_scenes": ["clinic"]})
    )
    assert "asthma" in model.text
    await ask(host, "Hello again.", config=config(scene="clinic"))
    assert stored(memory.session("chat", scene="clinic"), "user") == [
        "My diagnosis is asthma.",
        "Hello again.",
    ]


async def test_a_users_next_session_inherits_and_nobody_elses(make, memory, model):
    await ask(make(memory), ALLERGY, config=config("monday", user_id="ann"))
    for user, options, inherits in [
        ("ann", {}, True),
        ("bob", {}, False),
        ("ann", {"modes": {"inherit": False}}, False),
    ]:
        await ask(
            make(memory, **options), "Where should we eat?", config=config(f"{user}{inherits}", user_id=user)
        )
        assert (ALLERGY in model.text) == inherits


async def test_task_params_boards_and_reserve(make, memory, model):
    memory.session("chat").set_task("Answer in {language}.", params={"language": "French"})
    memory.session("chat").extend(filler(30))
    memory.board("trip").post("The flights are booked.", source="booker")
    host = make(memory, boards=["trip"], params={"page": "home"}, reserve=200)
    await ask(host, "What is left to do?", config=config(contextmode={"params": {"page": "checkout"}}))
    for text in ("Answer in French.", "The flights are booked.", "page: checkout"):
        assert text in model.text
    model.check(400 + 10)  # The template's own system message.


async def fetch(question):
    return await Guidebook().ainvoke(question)


@pytest.mark.parametrize(
    ("documents", "form"),
    [
        (Guidebook(), "invoke"),
        (Guidebook(), "astream"),
        (fetch, "ainvoke"),
        (fetch, "invoke"),
        ([(Document("The harbour tour costs 45 kroner.", metadata={"source": "guide.md"}), 0.9)], "invoke"),
    ],
)
async def test_documents_serve_one_turn_and_are_not_stored(make, memory, model, documents, form):
    await ask(make(memory, documents=documents), "What does the tour cost?", form)
    assert "[guide.md] The harbour tour costs 45 kroner." in model.text
    assert "kroner" not in str(memory.session("chat").dump())


async def test_langchain_embeddings_add_meaning_to_recall(make, model):
    class Pets(Embeddings):
        def embed_documents(self, texts):
            return list(map(self.embed_query, texts))

        def embed_query(self, text):
            return [1.0, 0.0] if "dachshund" in text or "canine" in text else [0.0, 1.0]

    memory = ContextMode(policy=Policy(max_tokens=500), embedder=Pets())
    memory.session("chat").extend([*filler(20), *filler(1, "Rex the dachshund snores."), *filler(40)])
    memory.flush()
    await ask(make(memory), "Which canine came up?")
    assert any(
        "Rex" in b.content for b in memory.session("chat").last_prompt.blocks if b.section == "recalled"
    )
    assert "Rex" in model.text


def test_an_object_of_the_wrong_kind_is_named():
    with pytest.raises(InputError, match="embedder must be LangChain Embeddings, not Model"):
        ContextMode(embedder=Model())
    with pytest.raises(InputError, match="not Document"):
        ContextMode(llm=Document(""))


@pytest.mark.parametrize("stream", ["messages", "events"])
async def test_the_summariser_never_reaches_the_users_stream(stream):
    writer = Model(reply=lambda messages: "[]" if "JSON" in messages[0].text else SUMMARY)
    memory = ContextMode(policy=Policy(max_tokens=800, strategy="summary"), llm=writer)
    memory.session("chat").extend(filler(20))
    # The answer waits for the summaries, so they are written while the stream is open.
    model = Model(reply=lambda messages: memory.flush() and ANSWER)
    agent, inputs = hosts.agent(model, memory)[0], hosts.as_messages("Hello.")
    if stream == "messages":
        chunks = [chunk async for chunk, _ in agent.astream(inputs, config(), stream_mode="messages")]
    else:
        events = agent.astream_events(inputs, config())
        chunks = [
            event["data"]["chunk"] async for event in events if event["event"] == "on_chat_model_stream"
        ]
    assert "".join(chunk.text for chunk in chunks) == ANSWER
    assert writer.calls
    await agent.ainvoke(hosts.as_messages("Go on."), config())
    assert SUMMARY in model.text


async def test_a_model_called_by_the_core_inside_a_run_stays_out_of_its_stream(memory, model):
    step = RunnableLambda(lambda question: memory.session("chat").reply(question, model))
    events = [event["event"] async for event in step.astream_events("Hello.")]
    assert stored(memory.session("chat")) == ["Hello.", ANSWER]
    assert not any("chat_model" in event for event in events)


@pytest.mark.parametrize("threads", [1, 8])
async def test_concurrent_first_calls_each_get_their_own_question(make, model, threads, tmp_path):
    with ContextMode(tmp_path / "memory.db") as memory:
        host, questions = make(memory), [f"Question {number}." for number in range(8)]
        await asyncio.gather(*(ask(host, q, "ainvoke", config(n % threads)) for n, q in enumerate(questions)))
        sessions = [memory.session(id) for id in memory.sessions()]
        assert sorted(text for session in sessions for text in stored(session)) == [ANSWER] * 8 + questions
    assert sorted(messages[-1].text for messages in model.calls) == questions
    assert threads == 1 or all(str(messages).count("Question") == 1 for messages in model.calls)


def test_threads_that_share_one_agent_keep_their_users_apart(memory, model):
    agent = hosts.agent(model, memory)[0]

    def talk(user):
        for question in (f"My code is {user * 4}.", "And the weather?"):
            agent.invoke({"messages": question}, config(user, user_id=user))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(talk, "1234"))
    assert [str(messages).count("My code is") for messages in model.calls] == [1] * 12


async def test_a_slow_store_does_not_block_the_event_loop(make):
    loop = asyncio.get_running_loop()

    def needs_the_loop(text):
        return asyncio.run_coroutine_threadsafe(asyncio.sleep(0, len(text) // 3), loop).result(5)

    memory = await asyncio.to_thread(ContextMode, tokenizer=needs_the_loop)
    await ask(make(memory), "Hello.", "ainvoke")
    assert len(await memory.session("chat").amessages()) == 2


def test_a_chain_and_a_checkpointed_agent_share_a_session(memory):
    model = Model(reply=uses_tools)
    agent = create_agent(
        model, [weather], middleware=[ContextModeMiddleware(memory)], checkpointer=InMemorySaver()
    )
    chain = with_context(model, memory)
    agent.invoke({"messages": "Hello."}, config())
    chain.invoke(ALLERGY, config())
    agent.invoke({"messages": "How is the weather?"}, config())
    assert ALLERGY in model.text
    chain.invoke("My budget is $900.", config())
    asked = next(s for s in agent.get_state_history(config()) if s.values["messages"][-1].type == "human")
    agent.invoke(None, asked.config)
    assert model.calls[-1][-1].type == "tool"
    agent.invoke({"messages": "Thanks."}, config())
    questions = ["Hello.", ALLERGY, "My budget is $900.", "How is the weather?", "Thanks."]
    assert stored(memory.session("chat"), "user") == questions
    model.check(memory.policy.max_tokens)


class Booking(BaseModel):
    city: str
    guests: int


def test_a_state_model_checks_updates_and_the_state_reaches_the_prompt(memory, model, make):
    state = ContextModeChatMessageHistory("chat", memory=memory, state_model=Booking).session.state
    state.update(city="Oslo", guests="2")
    with pytest.raises(StateError, match="guests"):
        state.update(city="Rome", guests="many")
    assert dict(state) == {"city": "Oslo", "guests": 2}
    host, as_input = make(memory, state_model=Booking)
    host.invoke(as_input("Book it."), config())
    assert "city is Oslo" in model.text


def test_an_agent_with_a_store_and_no_id_says_that_nothing_is_stored(model, tmp_path):
    agent = create_agent(model, middleware=[ContextModeMiddleware(store=tmp_path / "memory.db")])
    with pytest.warns(UserWarning, match="Nothing is stored.*thread_id"):
        agent.invoke({"messages": "Hello."})


@pytest.mark.parametrize(("name", "hint"), [("max_token", "Did you mean max_tokens"), ("user_id", "Policy")])
def test_an_unknown_option_is_named(name, hint):
    with pytest.raises(InputError, match=f"'{name}'.*{hint}"):
        ContextModeMiddleware(**{name: 100})
