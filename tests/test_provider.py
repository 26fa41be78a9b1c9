"""The loopback provider works with the real clients, and each of its rules refuses."""

import anthropic
import httpx
import openai
import pytest
from langchain_core.exceptions import ContextOverflowError
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage
from llama_index.core.llms import ChatMessage
from llama_index.core.tools import FunctionTool

from tests.support.provider import Call, Provider, Reply, Request
from tests.support.provider_bills import bill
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


def post(provider, path, **body):
    return httpx.post(provider.url + path, json=body, trust_env=False).json()


def refusals(provider):
    return [refusal.rule for refusal in provider.refusals]


HELLO = {"role": "user", "content": "Hello"}
CHAT_CALL = {"id": "a", "type": "function", "function": {"name": "weather", "arguments": "{}"}}
CHAT_LOOP = [
    HELLO,
    {"role": "assistant", "tool_calls": [CHAT_CALL]},
    {"role": "tool", "tool_call_id": "a", "content": "Fine."},
]
BREAKPOINT = [text("Hello", prompt_cache_breakpoint={"mode": "explicit"})]


@pytest.mark.parametrize(
    ("rule", "model", "messages"),
    [
        ("user_after_tool", "mistral-large", [*CHAT_LOOP, HELLO]),
        ("user_after_user", "gemma-3", [HELLO, HELLO]),
        ("reasoning_content", "deepseek-reasoner", CHAT_LOOP),
        ("thought_signature", "gemini-3-pro", CHAT_LOOP),
        ("breakpoint", "gpt-4o", [{"role": "user", "content": BREAKPOINT}]),
    ],
)
def test_some_models_refuse_what_others_take(provider, rule, model, messages):
    post(provider, "/v1/chat/completions", model="gpt-5.6", messages=messages)
    post(provider, "/v1/chat/completions", model=model, messages=messages)
    assert refusals(provider) == [rule]


def test_a_breakpoint_cannot_go_on_a_reply(provider):
    messages = [HELLO, {"role": "assistant", "content": BREAKPOINT}, HELLO]
    post(provider, "/v1/chat/completions", model="gpt-5.6", messages=messages)
    assert refusals(provider) == ["breakpoint"]


@pytest.mark.parametrize(
    ("change", "refused"),
    [
        (lambda body: None, []),
        (lambda body: body["messages"][0].update(content=[text("Hello", **MARK)]), []),
        (lambda body: [turn["content"].pop(0) for turn in body["messages"][1::2]], []),
        (lambda body: body.update(system="Be brief."), ["thinking_prefix"]),
        (lambda body: body.update(tools=[{"name": "weather", "input_schema": {}}]), ["thinking_prefix"]),
        (lambda body: body["messages"][0].update(content="Hi"), ["thinking_prefix"]),
        (lambda body: body["messages"][3]["content"].pop(0), ["thinking_prefix"]),
    ],
    ids=["nothing", "a mark", "all thinking", "system", "tools", "a message", "thinking in the middle"],
)
def test_thinking_is_bound_to_all_that_came_before_it(provider, change, refused):
    provider.reply = lambda request: Reply(ANSWER, thinking=THINKING)
    body = {"model": "claude-opus-5-5", "messages": [dict(HELLO)]}
    for _ in range(3):
        body["messages"] += [
            {"role": "assistant", "content": post(provider, "/v1/messages", **body)["content"]},
            dict(HELLO),
        ]
    change(body)
    post(provider, "/v1/messages", **body)
    assert refusals(provider) == refused


def test_older_models_need_thinking_at_the_start_of_a_running_turn(provider):
    messages = [HELLO, {"role": "assistant", "content": USE[1]}, {"role": "user", "content": [RESULT]}]
    for model in ("claude-opus-5-5", "claude-sonnet-4-5"):
        post(provider, "/v1/messages", model=model, messages=messages, thinking={"type": "enabled"})
    assert refusals(provider) == ["thinking"]


@pytest.mark.parametrize(
    ("left_out", "refused"), [((), []), ((0, 1), []), ((0,), ["server_tool"]), ((1,), ["server_tool"])]
)
def test_a_server_tool_and_its_result_go_together(provider, left_out, refused):
    provider.reply = lambda request: Reply(ANSWER, found="Sun.")
    blocks = post(provider, "/v1/messages", model="m", messages=[HELLO])["content"]
    kept = [block for place, block in enumerate(blocks) if place not in left_out]
    post(provider, "/v1/messages", model="m", messages=[HELLO, {"role": "assistant", "content": kept}, HELLO])
    assert refusals(provider) == refused


def test_a_long_lived_mark_cannot_follow_a_short_one(provider):
    hour = {"type": "ephemeral", "ttl": "1h"}
    for first in (hour, MARK["cache_control"]):
        messages = [{"role": "user", "content": [text("Hello", cache_control=first)]}]
        post(provider, "/v1/messages", model="m", messages=messages, cache_control=hour)
    assert refusals(provider) == ["cache_lifetime"]


@pytest.mark.parametrize(
    ("call", "output"),
    [
        (CALLS[0], {"type": "function_call_output", "output": "Fine."}),
        (Call("run", "ls"), {"type": "custom_tool_call_output", "output": "Fine."}),
        (
            Call("computer", {"type": "screenshot"}),
            {
                "type": "computer_call_output",
                "output": {"type": "input_image", "image_url": "data:image/png;base64,AAAA"},
            },
        ),
    ],
)
def test_responses_items_need_their_reasoning_and_their_own_kind_of_output(provider, call, output):
    provider.reply = lambda request: Reply(calls=[call], thinking=THINKING)
    reasoning, item = post(provider, "/v1/responses", model="m", input="Hello")["output"]
    output = {**output, "call_id": item["call_id"]}
    other = {**output, "type": "function_call_output" if call != CALLS[0] else "custom_tool_call_output"}
    for rest in ([reasoning, item, output], [item, output], [reasoning, HELLO], [reasoning, item, other]):
        post(provider, "/v1/responses", model="m", input=[HELLO, *rest])
    assert refusals(provider) == ["reasoning_item", "reasoning_item", "output_type"]


def test_the_servers_own_copy_of_a_history_counts(provider):
    provider.reply, provider.max_tokens = lambda request: ANSWER * 20, 100
    first = post(provider, "/v1/responses", model="m", input="Hello")
    post(provider, "/v1/responses", model="m", input="Hello", previous_response_id=first["id"])
    assert refusals(provider) == ["overflow"]


def test_gemini_needs_a_calls_signature_back(provider):
    provider.reply = lambda request: Reply(calls=CALLS[:1])
    path, question = "/v1beta/models/gemini-3:generateContent", {"role": "user", "parts": [{"text": "Hello"}]}
    asked = post(provider, path, contents=[question])["candidates"][0]["content"]
    answer = {
        "role": "user",
        "parts": [{"functionResponse": {"name": "weather", "response": {"result": "Fine."}}}],
    }
    post(provider, path, contents=[question, asked, answer])
    del asked["parts"][0]["thoughtSignature"]
    post(provider, path, contents=[question, asked, answer])
    assert refusals(provider) == ["thought_signature"]


@pytest.mark.parametrize(
    ("rule", "mark", "share"),
    [
        ("prefix", {}, 0.1),
        ("anthropic", {}, 1),
        ("anthropic", MARK, 0.1),
        ("openai", {}, 1.25),
        ("openai", {"prompt_cache_breakpoint": {"mode": "explicit"}}, 0.1),
    ],
)
def test_a_stable_prefix_before_a_changing_end_is_billed_by_each_rule(rule, mark, share):
    requests = [
        Request(
            "openai", {"messages": [{"role": "user", "content": [text("word " * 2000, **mark), text(end)]}]}
        )
        for end in "AB"
    ]
    assert bill(requests, rule) - bill(requests[:1], rule) == pytest.approx(2000 * share, abs=15)
