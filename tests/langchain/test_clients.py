"""The real OpenAI and Anthropic clients, against a server that enforces the providers' rules."""

import json

import httpx
import openai
import pytest
from langchain.agents import create_agent
from langchain_anthropic.middleware import AnthropicPromptCachingMiddleware
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver

from contextmode import ContextMode, Policy
from langchain_contextmode import ContextModeChatMessageHistory, ContextModeMiddleware
from tests.langchain import hosts
from tests.langchain.fakes import ALLERGY, ANSWER, Model, config, filler, weather
from tests.langchain.hosts import ask
from tests.support.provider import Call, Provider, Reply
from tests.support.provider_rules import blocks_of, sign

CLIENTS = ["chat_openai", "chat_anthropic"]
MARK = {"type": "ephemeral"}


def thinks_and_calls(request):
    if not request.follows_tool and request.texts[-1].endswith("weather?") and request.body.get("tools"):
        calls = [Call("weather", {"city": city}) for city in ("Oslo", "Rome")]
        return Reply(calls=calls, thinking="I should look both up.")
    return Reply(ANSWER, thinking="Now I can answer.")


def blocks(request, kind):
    return [b for message in request.messages for b in blocks_of(message["content"]) if b["type"] == kind]


def marked(request):
    return [place for place, message in enumerate(request.messages) if "cache_control" in json.dumps(message)]


def agent_of(model, *middleware, tools=(weather,), **options):
    return create_agent(model, tools, middleware=middleware, checkpointer=InMemorySaver(), **options)


@pytest.mark.parametrize("client", CLIENTS)
@pytest.mark.parametrize(
    ("make", "form"),
    [
        (hosts.agent, "invoke"),
        (hosts.agent_with_no_checkpointer, "ainvoke"),
        (hosts.state_graph, "astream"),
        (hosts.chain_with_context, "stream"),
        (hosts.model_with_context, "astream"),
        (hosts.chain_with_history, "stream"),
        (hosts.agent_executor, "invoke"),
    ],
)
async def test_the_provider_refuses_nothing(client, make, form, memory):
    with Provider(thinks_and_calls, max_tokens=600) as provider:
        host = make(getattr(provider, client)(streaming="stream" in form), memory)
        await ask(host, ALLERGY, form)
        for day in range(6):
            await ask(
                host, "We travel by train and keep afternoons free. " * 8 + f"Day {day}: the weather?", form
            )
    assert provider.refusals == []
    assert all(ALLERGY in request.text for request in provider.requests)
    if client == "chat_openai":
        assert not any(map(marked, provider.requests))
    elif make is not hosts.agent_executor:
        assert all(len(marked(request)) == 1 for request in provider.requests[1:5])


def test_the_cache_mark_is_on_the_last_stable_message_and_not_in_the_state(memory):
    with Provider(thinks_and_calls) as provider:
        agent = agent_of(provider.chat_anthropic(model="claude-opus-5-5"), ContextModeMiddleware(memory))
        result = agent.invoke({"messages": [*filler(40), ("user", "And the weather?")]}, config())
    first, second = provider.requests
    assert marked(first) == [len(first.messages) - 2]
    assert marked(second) == [len(second.messages) - 1]
    assert "cache_control" not in str(result) + str(memory.session("chat").dump())


@pytest.mark.parametrize("order", [1, -1])
def test_marks_stay_within_four_beside_the_caching_middleware(memory, order):
    with Provider() as provider:
        middleware = [ContextModeMiddleware(memory), AnthropicPromptCachingMiddleware()][::order]
        agent = agent_of(provider.chat_anthropic(), *middleware, system_prompt="Be brief.")
        memory.session("chat").pin("Never promise a refund.")
        agent.invoke({"messages": [*filler(2), ("user", "Hello.")]}, config())
    assert 4 in marked(provider.requests[0])
    assert 2 <= json.dumps(provider.requests[0].body).count("cache_control") <= 4


def test_no_mark_is_added_to_four_of_the_applications_own(memory):
    system = SystemMessage([{"type": "text", "text": f"Rule {n}.", "cache_control": MARK} for n in range(4)])
    with Provider() as provider:
        agent = agent_of(provider.chat_anthropic(), ContextModeMiddleware(memory), system_prompt=system)
        agent.invoke({"messages": [*filler(2), ("user", "Hello.")]}, config())
    assert provider.requests[0].body["system"] == system.content
    assert marked(provider.requests[0]) == [0]


def test_repeated_call_ids_are_made_unique_for_anthropic(memory):
    def turn(city):
        calls = [{"name": "weather", "args": {"city": city}, "id": "call_0"}]
        return [
            HumanMessage(city),
            AIMessage("", tool_calls=calls),
            ToolMessage("Sunny.", tool_call_id="call_0"),
        ]

    with Provider() as provider:
        agent = agent_of(provider.chat_anthropic(), ContextModeMiddleware(memory))
        result = agent.invoke({"messages": [*turn("Oslo"), *turn("Rome"), *turn("Bern")]}, config())
    assert [block["id"] for block in blocks(provider.requests[0], "tool_use")] == [
        "call_0",
        "call_0_2",
        "call_0_3",
    ]
    assert "call_0_" not in str(result)


@pytest.mark.parametrize("checkpointer", [InMemorySaver, None])
async def test_finished_thinking_is_left_out_only_once_what_came_before_it_changes(memory, checkpointer):
    with Provider(thinks_and_calls) as provider:
        host = hosts.agent(provider.chat_anthropic(), memory, checkpointer)
        await ask(host, "Hello.")
        await ask(host, "And the weather?")
        assert len(blocks(provider.requests[-1], "thinking")) == 2
        memory.session("chat").pin("Be brief.")
        await ask(host, "Again, the weather?")
    thinking = "I should look both up."
    assert blocks(provider.requests[-1], "thinking") == [
        {"type": "thinking", "thinking": thinking, "signature": sign(thinking)}
    ]


@pytest.mark.parametrize(("thinking", "kept"), [("Mail ann@example.com.", 0), ("Mail [EMAIL_0a1b2c].", 1)])
async def test_thinking_that_masking_changed_is_dropped(thinking, kept):
    with Provider(lambda request: Reply(ANSWER, thinking=thinking)) as provider:
        host = hosts.agent(provider.chat_anthropic(), ContextMode(policy=Policy(redact="personal")))
        await ask(host, "Hello.")
        await ask(host, "Again.")
    assert len(blocks(provider.requests[-1], "thinking")) == kept
    assert "example.com" not in provider.requests[-1].text


@pytest.mark.parametrize("client", CLIENTS)
def test_images_and_artifacts_survive_the_store(client, tmp_path):
    @tool("weather", response_format="content_and_artifact")
    def forecast(city: str):
        """The weather in a city."""
        return "Sunny.", {"city": city, "hourly": [14, 15]}

    image = {"type": "image", "base64": "iVBORw0KGgo=", "mime_type": "image/png"}
    question = HumanMessage([image, {"type": "text", "text": "Here, what is the weather?"}])
    with Provider(thinks_and_calls) as provider:
        model, store = getattr(provider, client)(), tmp_path / "memory.db"
        said = agent_of(model, ContextModeMiddleware(store=store), tools=[forecast]).invoke(
            {"messages": [question]}, config()
        )
        with ContextMode(store) as memory:
            history = ContextModeChatMessageHistory(memory.session("chat"))
            assert history.transcript() == said["messages"]
            history.session.state["stage"] = "packing"
            agent_of(model, ContextModeMiddleware(memory)).invoke({"messages": "Thanks."}, config())
            assert "data:image/png;base64,iVBORw0KGgo=" in str(history.session.last_prompt.to_openai())
    assert "iVBORw0KGgo=" in json.dumps(provider.requests[-1].body)


def test_a_long_tool_loop_with_thinking_is_shortened_and_accepted(memory):
    @tool
    def read(page: int) -> str:
        """Read a page."""
        return " ".join(f"Line {number} of page {page}." for number in range(300))

    def reply(request):
        page = len(provider.requests)
        return (
            ANSWER if page > 8 else Reply(calls=[Call("read", {"page": page})], thinking=f"Page {page} next.")
        )

    with Provider(reply, max_tokens=600) as provider:
        agent = agent_of(provider.chat_anthropic(), ContextModeMiddleware(memory), tools=[read])
        agent.invoke({"messages": "Read the book."}, config())
    assert "[shortened" in provider.requests[-1].text
    assert all("Read the book." in request.text for request in provider.requests)


@pytest.mark.parametrize("form", ["invoke", "ainvoke"])
@pytest.mark.parametrize("client", CLIENTS)
async def test_an_overflow_gets_one_smaller_retry(client, form, memory):
    memory.session("chat").extend([*filler(1, ALLERGY), *filler(11)])
    with Provider(max_tokens=420) as provider:
        host = hosts.agent(getattr(provider, client)(), memory)
        await ask(host, "Hello.", form)
        assert (len(provider.requests), len(provider.refusals)) == (2, 1)
        assert ALLERGY in provider.requests[-1].text
        provider.max_tokens = 20
        with pytest.raises(Exception, match=r"too long|exceed the configured limit"):
            await ask(host, "Again.", form)
    assert len(provider.requests) == 4


@pytest.mark.parametrize(("code", "calls"), [("context_length_exceeded", 2), ("invalid_value", 1)])
async def test_an_overflow_is_also_known_by_its_code(memory, code, calls):
    def refuse(messages):
        response = httpx.Response(400, request=httpx.Request("POST", "http://127.0.0.1"))
        raise openai.BadRequestError("Refused.", response=response, body={"code": code})

    memory.session("chat").extend(filler(11))
    model = Model(reply=refuse)
    with pytest.raises(openai.BadRequestError):
        await ask(hosts.agent(model, memory), "Hello.")
    assert len(model.calls) == calls
