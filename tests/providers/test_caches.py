"""The stable prefix is marked so that each provider reads it back, beside the application's own marks."""

import json

import pytest
from langchain.agents.middleware import wrap_model_call
from langchain_anthropic.middleware import AnthropicPromptCachingMiddleware
from llama_index.core.chat_engine import SimpleChatEngine

from contextmode import ContextMode, InputError
from langchain_contextmode import ContextModeChatMessageHistory, with_context
from llamaindex_contextmode import ContextModeChatEngine, ContextModeMemory
from tests.providers.test_reasoning import one_worker
from tests.support import provider_hosts as hosts
from tests.support.provider import Provider
from tests.support.provider_bills import bill
from tests.support.provider_hosts import AGENTS, CONFIG, NEW_CLAUDE, reads

ANSWER = "The harbour is worth a morning, and the market an afternoon. " * 30


def stock_engine(llm, worker):
    def ask(question, **options):
        memory = ContextModeMemory.from_session(worker().session("chat"), model=llm, **options)
        SimpleChatEngine.from_defaults(llm=llm, memory=memory).chat(question)

    return ask


CHATS = {
    "anthropic": [
        AGENTS["langchain claude 5.5"],
        AGENTS["langgraph claude 5.5"],
        AGENTS["llamaindex claude 5.5"],
        AGENTS["core claude 5.5"],
        lambda p, w: hosts.template_chain(p.chat_anthropic(), w),
        lambda p, w: hosts.chat_engine(p.llama_anthropic(), w),
        lambda p, w: stock_engine(p.llama_anthropic(), w),
    ],
    "openai": [
        AGENTS["langchain responses"],
        AGENTS["llamaindex responses"],
        AGENTS["llamaindex gpt-5.6"],
        lambda p, w: hosts.template_chain(p.chat_openai(model="gpt-5.6"), w),
        lambda p, w: hosts.chat_engine(p.openai_like(model="gpt-5.6"), w),
        lambda p, w: hosts.core_loop(p, "gpt-6.1-sol", w),
    ],
}


@pytest.mark.parametrize(("rule", "make"), [(rule, make) for rule in CHATS for make in CHATS[rule]])
def test_a_chat_whose_context_changes_on_every_turn_is_read_from_the_cache(rule, make):
    worker = one_worker(50_000)
    worker().session("chat").extend(
        [{"role": "user", "content": "Plan."}, {"role": "assistant", "content": ANSWER * 20}]
    )
    with Provider(lambda _: ANSWER) as provider:
        ask = make(provider, worker)
        for day in range(4):
            ask(f"What about day {day}?", params={"day": day})
    last = bill(provider.requests, rule) - bill(provider.requests[:-1], rule)
    assert last < 0.3 * provider.requests[-1].tokens


@pytest.mark.parametrize(
    ("rule", "name"), [("anthropic", "langchain claude 5.5"), ("openai", "langchain responses")]
)
def test_the_turn_after_a_long_loop_still_finds_what_came_before_it(rule, name):
    worker = one_worker(50_000)
    worker().session("chat").set_task("Be brief.")
    with Provider(lambda _: ANSWER * 40) as provider:
        ask = AGENTS[name](provider, worker)
        ask("Plan.")
        provider.reply = lambda _: "Good."
        ask("Go on.")
        provider.reply = reads(9)
        ask("Read.", params={"day": 1})
        provider.reply = lambda _: "Done."
        ask("Thanks.", params={"day": 2})
    last = bill(provider.requests, rule) - bill(provider.requests[:-1], rule)
    assert last < 0.5 * provider.requests[-1].tokens


@pytest.mark.parametrize("ttl", ["5m", "1h"])
def test_our_marks_give_way_to_those_of_later_middleware(ttl):
    with Provider(reads(9)) as provider:
        ask = hosts.middleware_agent(
            provider.chat_anthropic(), one_worker(50_000), AnthropicPromptCachingMiddleware(ttl=ttl)
        )
        ask("Read.")
        ask("Again.")
    assert provider.refusals == []
    sent = json.dumps(provider.requests[-1].body)
    assert sent.count("cache_control") == sent.count(f'"ttl": "{ttl}"') == 4


def test_our_marks_go_if_later_middleware_calls_another_provider():
    with Provider() as provider:
        switch = wrap_model_call(
            lambda request, handler: handler(request.override(model=provider.chat_openai()))
        )
        ask = hosts.middleware_agent(provider.chat_anthropic(), one_worker(4000), switch)
        ask("Hello.")
        ask("Again.")
    assert "cache_control" not in json.dumps(provider.requests[-1].body)


def test_our_breakpoints_displace_none_of_the_applications():
    session, mark = ContextMode().session("chat"), {"prompt_cache_breakpoint": {"mode": "explicit"}}
    for number in range(5):
        session.add("user", [{"type": "text", "text": f"Part {number}.", **(mark if number < 2 else {})}])
        session.add("assistant", "Noted.")
    messages = session.build("Sum up.", model="gpt-5.6").to_openai()
    assert [place for place, message in enumerate(messages) if "breakpoint" in str(message)] == [0, 2, 8]
    assert str(session.build("Sum up.", model="gpt-4o").to_openai()).count("breakpoint") == 2


@pytest.mark.parametrize("host", ["agent", "chain", "history"])
def test_a_client_that_would_use_the_servers_history_is_given_ours(host):
    worker = one_worker(1000)
    with Provider(lambda _: ANSWER, max_tokens=1000) as provider:
        model = provider.chat_responses(use_previous_response_id=True)
        history = ContextModeChatMessageHistory(worker().session("chat"), reserve=20)
        ask = {
            "agent": hosts.middleware_agent(model, worker),
            "chain": hosts.template_chain(model, worker),
            "history": lambda said: history.add_messages(
                [("user", said), model.invoke([*history.messages, said])]
            ),
        }[host]
        for day in range(5):
            ask(f"What about day {day}?")
    assert not any("previous_response_id" in request.body for request in provider.requests)


def test_a_history_on_the_server_that_cannot_be_turned_off_is_refused_with_its_cause():
    with Provider() as provider:
        with pytest.raises(InputError, match="previous_response_id"):
            with_context(provider.chat_responses().bind(previous_response_id="resp_1")).invoke(
                "Hello.", CONFIG
            )
        with pytest.raises(InputError, match="track_previous_responses"):
            ContextModeChatEngine.from_defaults(llm=provider.llama_responses(track_previous_responses=True))
    assert provider.requests == []


def test_anthropics_form_has_its_own_blocks():
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
    session = ContextMode().session("chat")
    session.set_task("Be brief.")
    assert session.build(["Look.", image], model=NEW_CLAUDE).to_anthropic() == {
        "system": [{"type": "text", "text": "Be brief.", "cache_control": {"type": "ephemeral"}}],
        "messages": [
            {
                "role": "user",
                "content": [
                    {"type": "text", "text": "Look."},
                    {
                        "type": "image",
                        "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"},
                    },
                ],
            }
        ],
    }
