"""The session's calls: replying, resending, bad input, async twins and the public names."""

import inspect
import threading

import pytest

import contextmode
from contextmode import ContextMode, InputError, Mode, Policy, Session
from tests.core.chats import START, new_session, say, sent, small_talk


def contents(session):
    return [row["content"] for row in session.transcript()]


def test_a_retried_reply_reuses_the_unanswered_turn():
    session = new_session()
    with pytest.raises(ZeroDivisionError):
        session.reply("Hello", lambda _: 1 / 0)
    assert session.reply("Hello", lambda messages: f"{len(messages)} message") == "1 message"
    assert contents(session) == ["Hello", "1 message"]


def test_building_leaves_the_whole_transcript():
    session, talk = new_session(300), small_talk(40)
    session.extend(talk)
    session.build("Not stored.")
    assert contents(session) == [message["content"] for message in talk]


def test_resending_a_history_adds_only_what_is_new():
    session = new_session()
    talk = [{"role": message["role"], "content": message["content"]} for message in small_talk(10)]
    for resent in (talk[:10], talk[:10], talk[:16], talk[12:]):
        session.reconcile(resent)
    assert contents(session) == [message["content"] for message in talk]


def test_facts_and_state_are_there_after_reopening(tmp_path):
    with ContextMode(tmp_path / "memory.db") as memory:
        say(memory.session("chat"), "My order number is A-1029.")
        memory.session("chat").state["stage"] = "paying"
    with ContextMode(tmp_path / "memory.db") as memory:
        session = memory.session("chat")
        assert (session.facts["order"], session.state["stage"]) == ("A-1029", "paying")


BAD_CALLS = {
    "role": lambda session: session.add("narrator", "Hello"),
    "content": lambda session: session.add("user", 7),
    "time": lambda session: session.add("user", "Hello", at="teatime"),
    "priority": lambda session: session.add("user", "Hello", priority="urgent"),
    "result with no id": lambda session: session.add("tool", "Sunny"),
    "half a batch": lambda session: session.extend([{"role": "user", "content": "Hello"}, {"content": "?"}]),
    "not a list": lambda session: session.extend("Hello"),
    "tool call": lambda session: session.extend([{"role": "assistant", "tool_calls": [{"id": "c1"}]}]),
    "rewind": lambda session: session.rewind(-1),
    "blank pin": lambda session: session.pin(" "),
    "task": lambda session: session.set_task(7),
    "task parameters": lambda session: session.set_task("Serve {shop}.", params=["Acme"]),
    "mode": lambda session: session.set_modes(telepathy=True),
    "scene": lambda session: session.switch_scene(""),
    "conclusion": lambda session: session.remember(None),
    "promotion": lambda session: session.promote(7),
    "fact": lambda session: session.facts.set("tier", None),
    "slot": lambda session: session.state.update({1: "one"}),
    "question": lambda session: session.build(7),
    "reserve": lambda session: session.build("Hello", reserve=-1),
    "documents": lambda session: session.build("Hello", documents=7),
    "score": lambda session: session.build("Hello", documents=[("Text.", "source", [1])]),
    "parameters": lambda session: session.build("Hello", params=["page"]),
    "modes": lambda session: session.build("Hello", modes=["task"]),
    "tools": lambda session: session.build("Hello", tools=[object()]),
    "model": lambda session: session.reply("Hello", "gpt"),
    "empty reply": lambda session: session.reply(None, lambda _: "Hm."),
    "search": lambda session: session.search(None),
    "handle": lambda session: session.reopen("m999"),
    "page": lambda session: session.transcript(limit=-1),
}


@pytest.mark.parametrize("fault", BAD_CALLS)
def test_bad_input_gets_a_clear_error_and_stores_nothing(fault):
    session = new_session()
    say(session, "The boat is blue.")
    before = session.dump()
    with pytest.raises(InputError):
        BAD_CALLS[fault](session)
    assert session.dump() == before


@pytest.mark.parametrize(
    "options",
    [
        {"llm": "gpt"},
        {"embedder": 7},
        {"reranker": 7},
        {"policy": {"max_tokens": 1}},
        {"modes": [Mode("task", list)]},
        {"modes": [Mode("x", 7)]},
    ],
)
def test_bad_options_are_refused_at_once(options):
    with pytest.raises(InputError):
        ContextMode(**options)


def test_a_policy_refuses_unknown_keys():
    with pytest.raises(ValueError, match="max_token"):
        Policy(max_token=100)


@pytest.mark.parametrize("owner", [Session, ContextMode])
def test_each_async_twin_has_a_plain_form(owner):
    twins = [name for name, _ in inspect.getmembers(owner, inspect.iscoroutinefunction) if name[0] != "_"]
    assert twins and all(name[0] == "a" and callable(getattr(owner, name[1:])) for name in twins)


async def test_async_twins_give_the_same_prompt_from_another_thread():
    threads = []
    spy = Mode("spy", lambda _: threads.append(threading.current_thread()))
    async with ContextMode(policy=Policy(max_tokens=500), modes=[spy]) as memory:
        session = await memory.asession("chat")
        await session.aset_task("Be brief.")
        await session.aextend(small_talk(40))
        built = await session.abuild("Tides?", now=START)
        assert threads != [threading.current_thread()]
        assert built.to_openai() == session.build("Tides?", now=START).to_openai()


async def test_async_models_and_retrievers_are_awaited():
    async def model(messages):
        return messages[-1]["content"]

    async def retrieve(question):
        return [f"A passage on {question}"]

    session = new_session()
    assert "A passage on tides" in await session.areply("tides", model, documents=retrieve)
    assert await session.areply("comets", lambda _: "Plain.") == "Plain."
    assert "A passage on ferns" in sent(session.build("ferns", documents=retrieve))


def test_all_lists_exactly_the_public_names():
    public = {
        name for name, value in vars(contextmode).items() if name[0] != "_" and not inspect.ismodule(value)
    }
    assert sorted(public) == sorted(name for name in contextmode.__all__ if name[0] != "_")
