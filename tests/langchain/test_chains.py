"""`with_context`, the history and the classic memory, in the shapes that applications give them."""

import pytest
from langchain_classic.chains import ConversationChain, create_retrieval_chain
from langchain_classic.chains.combine_documents import create_stuff_documents_chain
from langchain_core.chat_history import InMemoryChatMessageHistory
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langchain_core.output_parsers import JsonOutputParser
from langchain_core.prompts import ChatPromptTemplate, MessagesPlaceholder, PromptTemplate
from langchain_core.runnables import ConfigurableFieldSpec, RunnableLambda
from langchain_core.runnables.history import RunnableWithMessageHistory

from contextmode import ContextMode, InputError
from langchain_contextmode import (
    ContextModeChatMessageHistory,
    ContextModeMemory,
    import_history,
    with_context,
)
from tests.langchain.fakes import ALLERGY, ANSWER, Model, config, filler, stored, weather
from tests.langchain.hosts import PROMPT, Guidebook

CHAT = {"configurable": {"session_id": "chat"}}
IN_PLACE = ChatPromptTemplate([("system", "Speak {language}."), MessagesPlaceholder("messages")])
NAMED = ChatPromptTemplate([("placeholder", "{past}"), ("human", "{ask}")])
RAG = ChatPromptTemplate([("system", "{context}"), MessagesPlaceholder("chat_history"), ("human", "{input}")])
SHAPES = {
    "a model given text": (lambda m: m, lambda q: q, {}),
    "a model given a message": (lambda m: m, HumanMessage, {}),
    "a model given dicts": (lambda m: m, lambda q: [{"role": "user", "content": q}], {}),
    "a model given blocks": (lambda m: m, lambda q: [{"type": "text", "text": q}], {}),
    "a template given text": (lambda m: PROMPT | m, lambda q: q, {}),
    "names of its own": (lambda m: NAMED | m, lambda q: {"ask": q}, {}),
    "a text template": (
        lambda m: PromptTemplate.from_template("{history}\n{input}") | m,
        lambda q: {"input": q},
        {},
    ),
    "one placeholder": (
        lambda m: IN_PLACE | m,
        lambda q: {"language": "French", "messages": [("user", q)]},
        {},
    ),
    "one placeholder given a list": (
        lambda m: IN_PLACE.partial(language="French") | m,
        lambda q: [("user", q)],
        {},
    ),
    "retrieval": (
        lambda m: create_retrieval_chain(Guidebook(), create_stuff_documents_chain(m, RAG)),
        lambda q: {"input": q},
        {},
    ),
    "a function": (
        lambda m: lambda values: {"said": m.invoke([*values["h"], values["q"]]), "n": 1},
        lambda q: {"q": q, "n": 0},
        {"input_messages_key": "q", "history_messages_key": "h", "output_messages_key": "said"},
    ),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_with_context_finds_its_way_into_a_chain(shape, memory, model):
    make, as_input, keys = SHAPES[shape]
    chain = with_context(make(model), memory, **keys)
    chain.invoke(as_input(ALLERGY), CHAT)
    list(chain.stream(as_input("Where should we eat?"), CHAT))
    assert [model.text.count(text) for text in (ALLERGY, ANSWER, "Where should we eat?")] == [1, 1, 1]
    assert stored(memory.session("chat")) == [ALLERGY, ANSWER, "Where should we eat?", ANSWER]
    model.check(600)


@pytest.mark.parametrize(
    ("chain", "value", "config", "complaint"),
    [
        (PROMPT, {"input": "Hi."}, {}, "session_id"),
        (PROMPT, {"a": "Hi.", "b": "Ho."}, CHAT, "input_messages_key"),
        (PromptTemplate.from_template("{input}"), {"input": "Hi."}, CHAT, "no place for the history"),
        (PROMPT, {"input": 7}, CHAT, "not int"),
        (PROMPT, {"input": "Hi."}, config(contextmode={"param": {}}), "keys among"),
    ],
)
def test_with_context_says_what_it_cannot_work_out(chain, value, config, complaint, memory, model):
    with pytest.raises(InputError, match=complaint):
        with_context(chain | model, memory).invoke(value, config)
    assert memory.sessions() == []


def test_two_users_can_each_have_a_conversation_1(model):
    specs = [ConfigurableFieldSpec(name, str) for name in ("user_id", "conversation_id")]
    chain = with_context(model, history_factory_config=specs, max_tokens=500)
    for user in ("ann", "bob"):
        chain.invoke(f"I am {user}.", {"configurable": {"user_id": user, "conversation_id": 1}})
    assert model.text == "I am bob."
    assert chain.memory.owners() == {"ann/1": "ann", "bob/1": "bob"}


def test_streamed_structured_output_is_stored_as_json(memory):
    answer = '{"city": "Oslo", "reason": "It has a harbour, a fortress and a great many museums."}'
    chain = with_context(PROMPT | Model(reply=lambda messages: answer) | JsonOutputParser(), memory)
    assert len(list(chain.stream({"input": "Where to?"}, CHAT))) > 1
    assert stored(memory.session("chat")) == ["Where to?", answer]


@pytest.mark.parametrize("wrapper", ["with_context", "history"])
def test_a_hand_written_tool_loop(wrapper, memory, model):
    bound = model.bind_tools([weather])
    chain = (
        with_context(bound, memory)
        if wrapper == "with_context"
        else RunnableWithMessageHistory(
            bound, lambda id: ContextModeChatMessageHistory(id, memory=memory, reserve=200)
        )
    )
    memory.session("chat").extend(filler(30))
    calls = chain.invoke([HumanMessage("And the weather?")], CHAT).tool_calls
    assert chain.invoke([weather.invoke(call) for call in calls], CHAT).text == ANSWER
    assert model.text.count("It is sunny") == 2
    assert len(memory.session("chat").messages()) == 65
    model.check(600)


def test_with_context_takes_a_history_that_the_caller_keeps(memory, model):
    chain, history = with_context(model, memory), []
    for question in ("One.", "Two.", "Three."):
        history.append(HumanMessage(question))
        history.append(chain.invoke(history, CHAT))
    assert stored(memory.session("chat")) == [message.text for message in history]


def test_a_history_given_the_question_recalls(memory):
    memory.session("chat").extend([*filler(1, "The lighthouse keeper is called Ingeborg."), *filler(40)])
    history = ContextModeChatMessageHistory(memory.session("chat"), question="Who keeps the lighthouse?")
    assert "Ingeborg" in str(history.messages)
    assert "Who keeps" not in str(history.messages)


async def test_a_history_shows_a_view_and_keeps_a_transcript():
    history = ContextModeChatMessageHistory(max_tokens=300)
    messages = [
        kind(f"Message {n}, with a few words more.") for n in range(40) for kind in (HumanMessage, AIMessage)
    ]
    await history.aadd_messages(messages)
    assert await history.aget_messages() == history.messages
    assert history.messages[-1] == messages[-1]
    history.messages[-1].content = "Scribbled on."
    assert history.messages[-1] == messages[-1]
    assert len(history.messages) < 30
    assert await history.atranscript() == messages
    await history.aclear()
    assert history.messages == history.transcript() == []


def test_odd_messages_are_stored_and_come_back():
    loop = []
    loop.append(loop)
    calls = [{"name": "weather", "args": {"city": "\0\ud800"}, "id": "a"}]
    messages = [
        HumanMessage("<|endoftext|> 🙂", name="ann"),
        AIMessage([{"type": "text", "text": "One, "}, "two."], tool_calls=calls),
        ToolMessage("Failed.", tool_call_id="a", status="error"),
    ]
    history = ContextModeChatMessageHistory()
    history.add_messages([*messages, ToolMessage("", tool_call_id="b", artifact=[b"\xff", object, loop])])
    assert history.transcript()[:3] == history.messages == messages
    assert history.transcript()[3].artifact[:2] == [b"\xff", "<class 'object'>"]


def test_histories_made_for_each_request_share_one_memory_until_it_is_closed(tmp_path):
    def history():
        return ContextModeChatMessageHistory("chat", store=tmp_path / "memory.db", max_tokens=500)

    first = history()
    first.add_user_message("Hello.")
    assert history().memory is first.memory
    first.memory.close()
    with history().memory:
        assert history().messages == [HumanMessage("Hello.")]


def test_an_import_can_be_repeated(memory):
    old = InMemoryChatMessageHistory(messages=[HumanMessage(ALLERGY), AIMessage("Noted that.")])
    session = memory.session("chat")
    import_history(session, old)
    session.add("user", "Later.")
    import_history(session, [("user", ALLERGY), {"role": "assistant", "content": "Noted that."}])
    assert stored(session) == [ALLERGY, "Noted that.", "Later."]


def test_the_classic_memory_in_one_line(model):
    memory = ContextModeMemory(max_tokens=300, ai_prefix="Guide")
    assert ConversationChain(llm=model, memory=memory).predict(input=ALLERGY) == ANSWER
    assert memory.load_memory_variables({}) == {"history": f"Human: {ALLERGY}\nGuide: {ANSWER}"}
    memory.clear()
    assert memory.memory.session("default").messages() == []


@pytest.mark.parametrize(
    ("make", "complaint"),
    [
        (lambda: ContextModeChatMessageHistory(ContextMode()), "not the ContextMode itself"),
        (lambda: ContextModeChatMessageHistory(ContextMode().session("a"), max_tokens=9), "max_tokens"),
        (lambda: ContextModeChatMessageHistory(memory=ContextMode()), "which conversation"),
        (lambda: ContextModeMemory(chat_memory=InMemoryChatMessageHistory()), "import_history"),
        (lambda: with_context(RunnableLambda(str), ContextMode(), store="other.db"), "either a ContextMode"),
        (lambda: import_history(ContextMode().session("a"), "Hello."), "Cannot read Hello"),
        (lambda: import_history(ContextMode().session("a"), [("wizard", "Hello.")]), "wizard"),
    ],
)
def test_bad_arguments_are_named(make, complaint):
    with pytest.raises(InputError, match=complaint):
        make()
