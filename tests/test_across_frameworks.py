"""A conversation begun in one framework goes on in the other, from the same store, and back again."""

import base64

import pytest
from langchain.agents import create_agent
from langchain_core.messages import HumanMessage
from langgraph.checkpoint.memory import InMemorySaver
from llama_index.core.agent.workflow import FunctionAgent
from llama_index.core.chat_engine import SimpleChatEngine
from llama_index.core.llms import ChatMessage, ImageBlock, TextBlock

from contextmode import ContextMode, Policy
from langchain_contextmode import ContextModeMiddleware, with_context
from llamaindex_contextmode import ContextModeMemory
from tests.core import chats
from tests.core.test_long_memory import QUESTIONS, SCRIPTS, WORDS
from tests.llamaindex.hosts import ALLERGY, PNG, asker, small_talk, weather
from tests.store.tools import all_bytes
from tests.support.provider import Call, Provider, Reply

IMAGE = base64.b64encode(PNG).decode()
CITIES = ("Oslo", "Bergen", "Tromsø", "Bodø")


def reply(request):
    if request.follows_tool:
        return "Take a coat."
    return Reply(calls=[Call("weather", {"city": request.texts[-1].split()[-1]})])


def in_langchain(provider, store, *, client="chat_openai", checkpointer=None):
    async def ask(text, *, image=False):
        picture = {"type": "image", "base64": IMAGE, "mime_type": "image/png"}
        question = HumanMessage([{"type": "text", "text": text}, picture] if image else text)
        with ContextMode(store) as memory:
            middleware = [ContextModeMiddleware(memory)]
            agent = create_agent(
                getattr(provider, client)(), [weather], middleware=middleware, checkpointer=checkpointer
            )
            await agent.ainvoke(
                {"messages": [question]}, {"configurable": {"thread_id": "s", "user_id": "ann"}}
            )

    return ask


def in_llamaindex(provider, store):
    async def ask(text, *, image=False):
        question = ChatMessage(blocks=[TextBlock(text=text), *([ImageBlock(image=PNG)] if image else [])])
        with ContextMode(store) as shared:
            memory = ContextModeMemory.from_defaults("s", user_id="ann", memory=shared)
            await FunctionAgent(tools=[weather], llm=provider.openai_like()).run(question, memory=memory)

    return ask


@pytest.mark.parametrize("first", ["langchain", "llamaindex"])
@pytest.mark.parametrize(
    ("client", "checkpointed"), [("chat_openai", False), ("chat_openai", True), ("chat_anthropic", True)]
)
async def test_tool_calls_and_an_image_cross_over_and_back(first, client, checkpointed, tmp_path):
    store = tmp_path / "memory.db"
    questions = [f"{ALLERGY} This is {CITIES[0]}", *(f"And now {city}" for city in CITIES[1:])]
    with Provider(reply) as provider:
        hosts = [
            in_langchain(
                provider, store, client=client, checkpointer=InMemorySaver() if checkpointed else None
            ),
            in_llamaindex(provider, store),
        ]
        for turn, question in enumerate(questions):
            await hosts[(turn + (first == "llamaindex")) % 2](question, image=turn == 0)

            sent = provider.requests[-1]
            assert [sent.text.count(asked) for asked in questions[: turn + 1]] == [1] * (turn + 1)
            assert [sent.text.count(weather(city)) for city in CITIES[: turn + 1]] == [1] * (turn + 1)
            assert str(sent.messages[0]).count(IMAGE) == 1

    assert provider.refusals == []
    with ContextMode(store) as memory:
        roles = [row["role"] for row in memory.session("s", user_id="ann").transcript()]
    assert roles == ["user", "assistant", "tool", "assistant"] * len(questions)


async def test_what_left_the_window_in_one_framework_is_remembered_in_the_other(tmp_path):
    store = tmp_path / "memory.db"
    with Provider(reply, max_tokens=4000) as provider:
        await in_langchain(provider, store)(f"{ALLERGY} This is Oslo")
        ContextModeMemory.from_defaults("s", user_id="ann", store=store).put_messages(small_talk(100))

        await in_llamaindex(provider, store)("Where should we eat in Bergen")
        await in_langchain(provider, store)("Where should we eat in Bodø")

    assert all(ALLERGY in request.text for request in provider.requests)


async def test_code_that_a_llamaindex_agent_ran_is_a_valid_history_for_langchain(tmp_path):
    store = tmp_path / "memory.db"
    with Provider(
        lambda request: "<execute>1</execute>" if request.texts[-1] == "Run it." else "Done."
    ) as provider:
        memory = ContextModeMemory.from_defaults("s", user_id="ann", store=store)
        for _ in range(2):
            await asker("code_act", "run", provider.openai_like(), memory)("Run it.")

        await in_langchain(provider, store, client="chat_anthropic")("What did it print?")

    assert provider.requests[-1].text.count("Result of executing") == 2


def config(session_id):
    return {"configurable": {"thread_id": session_id, "user_id": "ann"}}


def agent(provider, memory, session_id):
    host = create_agent(provider.chat_openai(), middleware=[ContextModeMiddleware(memory)])
    return lambda text: host.invoke({"messages": [HumanMessage(text)]}, config(session_id))


def chain(provider, memory, session_id):
    host = with_context(provider.chat_openai(), memory)
    return lambda text: host.invoke(text, config(session_id))


def chat_engine(provider, memory, session_id):
    ours = ContextModeMemory.from_defaults(session_id, user_id="ann", memory=memory)
    return SimpleChatEngine.from_defaults(llm=provider.openai_like(), memory=ours).chat


@pytest.mark.parametrize(
    ("language", "allergy"), [("en", ALLERGY), ("zh", "我对花生过敏。")], ids=["en", "zh"]
)
@pytest.mark.parametrize("make", [agent, chain, chat_engine])
def test_corrections_and_withdrawals_hold_long_after_in_every_framework(make, language, allergy):
    words, script = WORDS[language], [*SCRIPTS[language], (allergy, "OK.")]
    replies = (answer for _, answer in script)
    with (
        Provider(lambda _: next(replies, "OK."), max_tokens=1000) as provider,
        ContextMode(policy=Policy(max_tokens=1000)) as memory,
    ):
        ask = make(provider, memory, "chat")
        for said, _ in script:
            ask(said)
        memory.session("chat", user_id="ann").extend(chats.small_talk(300, language, busy=True))
        ask(QUESTIONS[language][0])
        make(provider, memory, "later")(QUESTIONS[language][3])
        constraints = [
            f.text for f in memory.session("chat", user_id="ann").facts.current() if f.kind == "constraint"
        ]

    text, later = (request.text for request in provider.requests[-2:])
    for kept in (words["new budget"], "A-1029", "B-2210", words["promise"], words["no spice"]):
        assert kept in text
    for prompt in (text, later):
        assert prompt.count(words["no spice"]) == prompt.count(words["spice"])
        assert allergy in prompt
        assert all(words["diet ended"] in line for line in chats.lines_with(prompt, words["diet"]))
    assert all(words["new budget"] in line for line in chats.lines_with(text, words["old budget"]))
    assert all(words["not that"] in line for line in chats.lines_with(text, "C-3300"))
    assert constraints and not any(words["contract"] in said for said in constraints)


DETAILS = {
    "en": ("Call me on +1 415-555-0132. My SSN is 536-22-8145.", "415-555-0132", "536-22-8145"),
    "zh": ("我的手机是13812345678，身份证号是11010519491231002X。", "13812345678", "11010519491231002X"),
}
ORDERS = {"en": "My order number is 4111111111111111.", "zh": "我的订单号是4111111111111111。"}


@pytest.mark.parametrize("language", ["en", "zh"])
@pytest.mark.parametrize("make", [agent, chain, chat_engine])
def test_personal_details_are_masked_and_an_order_number_is_not(make, language, store, open_memory):
    said, *details = DETAILS[language]
    memory = open_memory(store, policy=Policy(redact="personal"))
    with Provider(lambda _: "OK.") as provider:
        ask = make(provider, memory, "chat")
        ask(said)
        ask(ORDERS[language])
        ask(QUESTIONS[language][0])

    text = provider.requests[-1].text
    assert "[PHONE_" in text and "[ID_" in text and ORDERS[language] in text
    assert not any(detail in text or detail.encode() in all_bytes(store) for detail in details)


@pytest.mark.parametrize("language", ["en", "zh"])
@pytest.mark.parametrize("make", [agent, chain, chat_engine])
def test_what_one_worker_forgets_is_gone_for_another(make, language, store, open_memory):
    said, phone, _ = DETAILS[language]
    open_memory(store).session("other", user_id="bob").add("user", ORDERS[language])
    with Provider(lambda _: "OK.") as provider:
        ask = make(provider, open_memory(store), "chat")
        ask(said)
        ask(QUESTIONS[language][0])
        assert phone in provider.requests[-1].text and phone.encode() in all_bytes(store)

        assert open_memory(store).forget(user_id="ann") == ["chat"]
        ask(QUESTIONS[language][0])

    assert phone not in provider.requests[-1].text and phone.encode() not in all_bytes(store)
    assert open_memory(store).session("other", user_id="bob").transcript()[0]["content"] == ORDERS[language]
