"""Signed thinking goes back while it is valid, and never once it is not."""

from itertools import cycle

import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from langchain.agents import create_agent
from langchain_core.messages import ToolMessage
from llama_index.core.agent.workflow import FunctionAgent

from contextmode import ContextMode, Message, Policy
from contextmode.messages import Native
from langchain_contextmode import ContextModeChatMessageHistory, ContextModeMiddleware
from llamaindex_contextmode import ContextModeMemory, memory_tools
from tests.core.histories import quick
from tests.support import provider_hosts as hosts
from tests.support.provider import Call, Provider, Reply, Request
from tests.support.provider_hosts import AGENTS, NEW_CLAUDE, OLD_CLAUDE, reads
from tests.support.provider_rules import blocks_of, sign

SIGNED = {"type": "thinking", "thinking": "Hm.", "signature": sign("Hm.")}
BINDING = [name for name in AGENTS if "claude 5.5" in name]


def thoughts(request):
    blocks = (block for message in request.messages for block in blocks_of(message["content"]))
    return [int(block["thinking"].split()[-1][:-1]) for block in blocks if block["type"] == "thinking"]


def one_worker(max_tokens, **settings):
    memory = ContextMode(policy=Policy(max_tokens=max_tokens, **settings))
    return lambda: memory


@pytest.mark.parametrize("name", AGENTS)
def test_a_loop_that_outgrows_the_budget_and_the_turn_after_it_are_accepted(name):
    with Provider(reads(12), max_tokens=2500) as provider:
        ask = AGENTS[name](provider, one_worker(2500))
        ask("Read the book.")
        provider.reply = reads(1)
        ask("再读一页。")
    assert (provider.refusals, len(provider.requests)) == ([], 15)
    if "claude" in name:
        # Thinking is lost when the loop is compacted, and goes back again after that.
        has_latest = [number in thoughts(request) for number, request in enumerate(provider.requests[:13])]
        assert has_latest[1] and any(has_latest[has_latest.index(False, 1) :])


@pytest.mark.parametrize("change", ["params", "pin"])
@pytest.mark.parametrize("name", BINDING)
def test_a_change_for_one_turn_or_for_good_breaks_no_later_turn_on_any_worker(name, change, tmp_path):
    workers = cycle(
        [ContextMode(tmp_path / "memory.db", policy=Policy(max_tokens=100_000)) for _ in range(3)]
    )
    with Provider(reads(1)) as provider:
        ask = AGENTS[name](provider, workers.__next__)
        ask("Read a page.")
        if change == "pin":
            next(workers).session("chat").pin("Never guess.")
        ask("And another.", **({"params": {"page": "checkout"}} if change == "params" else {}))
        ask("And a third.")
        ask("And a fourth.")
    assert provider.refusals == []
    # A graph's reply is stored here by a worker that did not prepare its request, and so cannot vouch for it.
    assert thoughts(provider.requests[-1])[-1:] == ([] if (name[:9], change) == ("langgraph", "pin") else [7])


@pytest.mark.parametrize("name", ["langchain claude 5.5", "core claude 5.5"])
def test_all_thinking_that_is_still_valid_goes_back_after_a_restart(name, tmp_path):
    def restarted():
        return ContextMode(tmp_path / "memory.db", policy=Policy(max_tokens=100_000))

    with Provider(reads(1)) as provider:
        ask = AGENTS[name](provider, restarted)
        ask("Read a page.")
        ask("And another.", params={"page": "checkout"})
        ask("And a third.")
    assert [thoughts(request) for request in provider.requests] == [
        [],
        [1],
        [1, 2],
        [1, 2, 3],
        [1, 2],
        [1, 2, 5],
    ]


def test_an_older_model_is_given_a_new_turn_where_its_loop_lost_its_thinking():
    with Provider(reads(12)) as provider:
        AGENTS["langchain claude 4.5"](provider, worker := one_worker(2500))("Read the book.")
    restarted = [request for request in provider.requests if not request.follows_tool][1:]
    assert restarted and all("Go on with the task" in request.texts[-1] for request in restarted)
    assert [message.role for message in worker().session("chat").messages()].count("user") == 1


@pytest.mark.parametrize("model", [NEW_CLAUDE, OLD_CLAUDE])
def test_an_agent_with_no_thread_keeps_the_thinking_that_it_can(model):
    with Provider(reads(2)) as provider:
        middleware = ContextModeMiddleware(max_tokens=8000)
        agent = create_agent(provider.chat_anthropic(model=model), [hosts.read], middleware=[middleware])
        said = agent.invoke(
            {"messages": "Read."}, {"configurable": {"contextmode": {"params": {"page": "home"}}}}
        )
        agent.invoke({"messages": [*said["messages"], ("user", "Again.")]})
    assert [thoughts(request) for request in provider.requests] == [[], [1], [1, 2], [], [4], [4, 5]]


def test_a_reply_to_either_of_two_prompts_has_its_thinking_left_out():
    session = ContextMode().session("chat")
    session.add("user", "Hello.")
    session.build(params={"page": "home"})
    session.build()
    session.add("assistant", [SIGNED, "Hi."])
    assert "thinking" not in str(session.build("Bye.").to_anthropic())


def test_an_imported_history_keeps_its_thinking_until_something_is_added_to_it():
    session = ContextMode().session("chat")
    reply = [SIGNED, "Hi."]
    session.extend([{"role": "user", "content": "Hello."}, {"role": "assistant", "content": reply}])
    assert "thinking" in str(session.build("Bye.").to_anthropic())
    session.set_task("Be brief.")
    assert "thinking" not in str(session.build("Bye.").to_anthropic())


def test_thinking_that_is_not_sent_takes_no_room_from_the_conversation():
    def kept(hidden_tokens):
        with Provider(
            lambda _: Reply("Fine. " * 60, thinking="Hm.", hidden_tokens=hidden_tokens), max_tokens=1500
        ) as provider:
            ask = AGENTS["core claude 5.5"](provider, one_worker(1500))
            prompts = [ask(f"Question {number}?") for number in range(5)]
        assert all(
            prompt.tokens >= counted for prompt, counted in zip(prompts, provider.input_tokens, strict=True)
        )
        return len(provider.requests[-1].messages), "Hm." in provider.requests[-1].text

    assert (kept(20), kept(3000)) == ((9, True), (9, False))


async def test_a_stock_agents_history_stays_as_it_was_while_its_loop_runs():
    def reply(request):
        call = Call("remember", {"conclusion": "We take the ferry."})
        return (
            Reply("Done.", thinking="Done.")
            if request.follows_tool
            else Reply(calls=[call], thinking="Note it.")
        )

    memory = ContextModeMemory.from_defaults()
    with Provider(reply) as provider:
        agent = FunctionAgent(tools=memory_tools(memory), llm=provider.llama_anthropic(model=NEW_CLAUDE))
        await agent.run("Ferry or train?", memory=memory)
        await agent.run("And back?", memory=memory)
    assert provider.refusals == []
    assert "We take the ferry." in provider.requests[2].texts[0]


@pytest.mark.parametrize(
    "payload",
    [
        Native("langchain", {"content": [SIGNED, "Hi."], "outlines": [[3, 0]]}),
        Native(
            "llamaindex",
            {
                "blocks": [
                    {
                        "block_type": "thinking",
                        "content": "Hm.",
                        "additional_information": {"signature": "c2ln", "type": "thinking"},
                        "seal": "abc",
                    }
                ]
            },
        ),
    ],
    ids=lambda payload: payload.framework,
)
def test_signed_thinking_in_a_format_1_store_is_left_out_of_finished_turns(payload):
    session = ContextMode().session("chat")
    session.extend([Message("user", "Hello."), Message("assistant", "Hi.", reasoning="Hm.", native=payload)])
    assert [message.reasoning for message in session.build("Bye.").messages] == ["", "", ""]


CHANGES = [
    "nothing",
    "nothing",
    "nothing",
    "params",
    "pin",
    "unpin",
    "state",
    "tools",
    "restart",
    "rewind",
    "budget",
]


@quick(25)
@example(OLD_CLAUDE, [("nothing", 1, 900), ("nothing", 1, 900), ("nothing", 0, 3)])
@given(
    st.sampled_from([NEW_CLAUDE, OLD_CLAUDE]),
    st.lists(
        st.tuples(st.sampled_from(CHANGES), st.sampled_from([0, 1, 1, 1, 2]), st.sampled_from([3, 60, 900])),
        min_size=4,
        max_size=16,
    ),
)
def test_no_run_of_changes_makes_a_request_that_is_refused(model, steps):
    provider, memory, max_tokens = Provider(), ContextMode(), 1500
    for number, (change, calls, size) in enumerate(steps):
        if change == "restart":
            memory, saved = ContextMode(), memory.session("chat").dump()
            memory.load(saved)
        max_tokens = 4000 - max_tokens if change == "budget" else max_tokens
        session = memory.session("chat", policy=Policy(max_tokens=max_tokens))
        if change in ("pin", "unpin"):
            getattr(session, change)("Never guess.")
        elif change == "state":
            session.state["stage"] = f"step {number}"
        elif change == "rewind":
            session.rewind()
        if not session.messages() or session.messages()[-1].is_final_reply:
            session.add("user", f"Question {number}?")
        tools = [
            {"name": "read", "description": "New." if change == "tools" else "Read.", "input_schema": {}}
        ]
        prompt = session.build(
            model=model, tools=tools, params={"step": number} if change == "params" else None
        )
        reply = Reply(
            "Fine. " * size, [Call("read", {"page": number})] * calls, f"Thought {number}.", hidden_tokens=30
        )
        provider.reply, provider.max_tokens = lambda _, reply=reply: reply, max_tokens
        body = {"model": model, "tools": tools, **hosts.THINKING, **prompt.to_anthropic()}
        _, answer = provider.respond(Request("anthropic", body))
        assert provider.refusals == []
        session.extend([answer])
        asked = session.messages()[-1].tool_calls
        session.extend(
            {"role": "tool", "tool_call_id": call.id, "content": "Text. " * size} for call in asked
        )


@pytest.mark.parametrize(("model", "kept"), [(OLD_CLAUDE, [1]), (NEW_CLAUDE, [])])
def test_a_hand_written_loop_over_a_history_has_the_thinking_that_its_model_needs(model, kept):
    history = ContextModeChatMessageHistory("chat", question="Read.")
    history.session.pin("Never guess.")
    with Provider(reads(1)) as provider:
        client = provider.chat_anthropic(model=model)
        history.add_messages([("user", "Read."), call := client.invoke([*history.messages, "Read."])])
        result = ToolMessage("Text.", tool_call_id=call.tool_calls[0]["id"])
        client.invoke([*ContextModeChatMessageHistory(history.session).messages, result])
    assert thoughts(provider.requests[-1]) == kept
