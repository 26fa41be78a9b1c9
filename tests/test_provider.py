"""The loopback provider works with the real clients, and each of its rules refuses."""

import anthropic
import openai
import pytest
from langchain_core.exceptions import ContextOverflowError
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage
from llama_index.core.llms import ChatMessage
from llama_index.core.tools import FunctionTool

from tests.support.provider import Call, Provider, Reply
from tests.support.provider_rules import IMAGE_TOKENS, sign

ANSWER = "Sunny in Oslo, and 北京 has rain."
CALLS = [Call("weather", {"city": "Oslo"}), Call("weather", {"city": "北京"})]
THINKING = "I should look up both cities."
MARK = {"cache_control": {"type": "ephemeral"}}
BAD_REQUEST = (openai.BadRequestError, anthropic.BadRequestError)

langchain_clients = pytest.mark.parametrize("client", ["chat_openai", "chat_anthropic"])


def weather(city: str) -> str:
    """The weather in a city."""
    return f"Fine in {city}."


def look_up_then_answer(request):
    return ANSWER if request.follows_tool else Reply("Checking.", CALLS, THINKING)


@pytest.fixture
def provider():
    with Provider(look_up_then_answer) as provider:
        yield provider


async def call_langchain(model, messages, form):
    if form == "invoke":
        return model.invoke(messages)
    if form == "ainvoke":
        return await model.ainvoke(messages)
    chunks = list(model.stream(messages)) if form == "stream" else [c async for c in model.astream(messages)]
    assert len(chunks) > 2
    return sum(chunks[1:], chunks[0])


def results_for(message):
    return [ToolMessage(weather(**call["args"]), tool_call_id=call["id"]) for call in message.tool_calls]


@langchain_clients
@pytest.mark.parametrize("form", ["invoke", "ainvoke", "stream", "astream"])
async def test_langchain_clients_run_a_tool_loop(provider, client, form):
    model = getattr(provider, client)(stream_usage=True).bind_tools([weather])
    messages = [SystemMessage("Be brief."), HumanMessage("Weather?")]
    asked = await call_langchain(model, messages, form)
    answer = await call_langchain(model, [*messages, asked, *results_for(asked)], form)

    assert [(call["name"], call["args"]) for call in asked.tool_calls] == CALLS
    assert answer.text == ANSWER
    assert provider.refusals == []
    _, second = provider.requests
    assert second.texts[:2] == ["Be brief.", "Weather?"]
    assert "Fine in 北京." in second.text
    assert (sign(THINKING) in str(second.body)) == (client == "chat_anthropic")
    assert answer.usage_metadata["input_tokens"] == second.tokens


@pytest.mark.parametrize("form", ["chat", "achat", "stream_chat", "astream_chat"])
async def test_llamaindex_client_runs_a_tool_loop(provider, form):
    llm = provider.openai_like()

    async def call(messages):
        response = getattr(llm, f"{form}_with_tools")(
            [FunctionTool.from_defaults(weather)], chat_history=messages, allow_parallel_tool_calls=True
        )
        if form == "astream_chat":
            return [chunk async for chunk in await response][-1]
        if form == "stream_chat":
            return list(response)[-1]
        return await response if form == "achat" else response

    question = ChatMessage(role="user", content="Weather?")
    asked = await call([question])
    calls = llm.get_tool_calls_from_response(asked)
    results = [
        ChatMessage(role="tool", content="Fine.", additional_kwargs={"tool_call_id": call.tool_id})
        for call in calls
    ]
    answer = await call([question, asked.message, *results])

    assert [(call.tool_name, call.tool_kwargs) for call in calls] == CALLS
    assert answer.message.content == ANSWER
    assert provider.refusals == []


@langchain_clients
@pytest.mark.parametrize("form", ["invoke", "astream"])
async def test_one_token_over_the_limit_is_an_overflow(provider, client, form):
    model = getattr(provider, client)()
    provider.reply = lambda request: ANSWER
    provider.max_tokens = 5
    await call_langchain(model, "one two", form)
    with pytest.raises(ContextOverflowError):
        await call_langchain(model, "one two three", form)
    assert [(refusal.rule, refusal.request.tokens) for refusal in provider.refusals] == [("overflow", 6)]


def test_llamaindex_client_sees_the_overflow_code(provider):
    provider.max_tokens = 5
    with pytest.raises(openai.BadRequestError) as caught:
        provider.openai_like().chat([ChatMessage(role="user", content="one two three")])
    assert caught.value.code == "context_length_exceeded"


@langchain_clients
def test_images_schemas_and_calls_are_counted(provider, client):
    model = getattr(provider, client)()
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64," + "AAAA" * 500}}
    model.invoke("Look")
    model.invoke([HumanMessage([{"type": "text", "text": "Look"}, image])])
    model.bind_tools([weather]).invoke("Look")
    model.invoke([USER, calling("a", city="far " * 100), result("a")])
    plain, with_image, with_schema, with_call = (request.tokens for request in provider.requests)
    assert with_image == plain + IMAGE_TOKENS
    assert with_schema > plain + 20
    assert with_call > plain + 100


USER = HumanMessage("Hello")


def calling(*ids, city="Oslo"):
    return AIMessage("", tool_calls=[{"id": id, "name": "weather", "args": {"city": city}} for id in ids])


def result(id):
    return ToolMessage("Fine.", tool_call_id=id)


def assert_refused(provider, rule, send):
    with pytest.raises(BAD_REQUEST) as caught:
        send()
    assert not isinstance(caught.value, ContextOverflowError)
    assert [refusal.rule for refusal in provider.refusals] == [rule]


@langchain_clients
@pytest.mark.parametrize(
    ("rule", "messages"),
    [
        ("user_first", [SystemMessage("Be brief."), AIMessage("Hi"), USER]),
        ("orphan_result", [USER, AIMessage("Hi"), result("a")]),
        ("orphan_result", [USER, calling("a"), result("a"), result("a")]),
        ("unanswered_call", [USER, calling("a")]),
        ("unanswered_call", [USER, calling("a", "b"), result("a")]),
        ("unanswered_call", [USER, calling("a"), USER, AIMessage("Hi"), result("a")]),
        ("empty", [HumanMessage(" ")]),
    ],
)
def test_both_providers_refuse(provider, client, rule, messages):
    assert_refused(provider, rule, lambda: getattr(provider, client)().invoke(messages))


@pytest.mark.parametrize(
    ("rule", "turns"),
    [
        ("system", [("system", "One."), ("system", "Two."), ("user", "Hello")]),
        ("system", [("user", "Hello"), ("system", "Late."), ("user", "Hello")]),
        ("user_first", [("system", "Alone.")]),
        ("empty", [("user", "Hello"), ("assistant", ""), ("user", "Hello")]),
    ],
)
def test_openai_refuses(provider, rule, turns):
    assert_refused(provider, rule, lambda: provider.chat_openai().invoke(turns))
    provider.refusals.clear()
    messages = [ChatMessage(role=role, content=content) for role, content in turns]
    assert_refused(provider, rule, lambda: provider.openai_like().chat(messages))


def text(words, **extra):
    return {"type": "text", "text": words, **extra}


def thought(words, **extra):
    return {"type": "thinking", "thinking": words, "signature": sign(THINKING), **extra}


def exchange(*reply):
    return [("user", "Hello"), ("assistant", [*reply, text("Hi")]), ("user", "Bye")]


USE = ("assistant", [{"type": "tool_use", "id": "a", "name": "weather", "input": {}}])
RESULT = {"type": "tool_result", "tool_use_id": "a", "content": "Fine."}


# ChatAnthropic repairs some of these before sending, so they go through Anthropic's own client.
@pytest.mark.parametrize(
    ("rule", "turns"),
    [
        ("system", [("user", "Hello"), ("system", "Late.")]),
        ("empty", exchange(text(""))),
        ("empty", [("user", [])]),
        ("cache_marks", [("user", [text("Hello", **MARK)] * 5)]),
        ("cache_mark_place", exchange(text("", **MARK))),
        ("cache_mark_place", exchange(thought(THINKING, **MARK))),
        ("signature", exchange(thought("Edited."))),
        ("unanswered_call", [("user", "Hello"), USE, ("user", [text("First"), RESULT])]),
        ("repeated_call_id", [("user", "Hello"), USE, ("user", [RESULT]), USE, ("user", [RESULT])]),
    ],
)
def test_anthropic_refuses(provider, rule, turns):
    messages = [{"role": role, "content": content} for role, content in turns]
    with anthropic.Anthropic(base_url=provider.url, api_key="unused") as client:
        assert_refused(
            provider, rule, lambda: client.messages.create(model="m", max_tokens=9, messages=messages)
        )


def test_four_cache_marks_are_accepted(provider):
    provider.chat_anthropic().invoke([HumanMessage([text("Hello", **MARK)] * 4)])
    assert str(provider.requests[0].body).count("cache_control") == 4


def test_thinking_may_be_dropped_only_once_its_tool_loop_has_ended(provider):
    model = provider.chat_anthropic()
    asked = model.invoke([USER])
    loop = [USER, AIMessage(asked.text, tool_calls=asked.tool_calls), *results_for(asked)]
    model.invoke([*loop, AIMessage(ANSWER), USER])
    assert_refused(provider, "thinking", lambda: model.invoke(loop))


def test_a_failing_reply_function_fails_the_test_even_if_the_client_error_is_swallowed():
    with (
        pytest.raises(ZeroDivisionError),
        Provider(lambda request: 1 / 0) as provider,
        pytest.raises(openai.InternalServerError),
    ):
        provider.chat_openai().invoke("Hello")
