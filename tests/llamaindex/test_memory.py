"""The memory's own contract: set and reset, options, copies, saved Contexts and races."""

import asyncio
import copy
import json
import pickle
import threading

import pytest
from llama_index.core.agent.workflow import FunctionAgent
from llama_index.core.chat_engine import SimpleChatEngine
from llama_index.core.llms import ChatMessage
from llama_index.core.memory import Memory
from llama_index.core.workflow import Context, HumanResponseEvent, InputRequiredEvent, JsonSerializer
from sqlalchemy import create_engine

from contextmode import BudgetError, ContextMode, InputError, ScopeError, StoreError
from llamaindex_contextmode import BoundedFunctionAgent, ContextModeMemory, aimport_history, import_history
from tests.llamaindex.hosts import ALLERGY, ANSWER, assistant, small_talk, text_of, user, weather

OPENING = [user(ALLERGY), assistant("Understood.")]


def test_an_empty_memory_is_not_replaced_by_the_hosts_default(llm):
    memory = ContextModeMemory.from_defaults()

    SimpleChatEngine.from_defaults(llm=llm, memory=memory).chat("Hello.")

    assert [message.content for message in memory.get_all()] == ["Hello.", ANSWER]


def test_it_can_be_an_engines_memory_cls(provider, llm):
    engine = SimpleChatEngine.from_defaults(llm=llm, memory_cls=ContextModeMemory, chat_history=OPENING)

    engine.chat("Hello.")

    assert provider.requests[0].texts == [ALLERGY, "Understood.", "Hello."]


def test_a_simple_engines_system_prompt_is_counted(provider, llm):
    provider.max_tokens = 600
    memory = ContextModeMemory.from_defaults(token_limit=600, chat_history=small_talk(4))

    SimpleChatEngine.from_defaults(llm=llm, memory=memory, system_prompt="Be brief. " * 110).chat("Hello.")

    assert provider.refusals == []


def test_an_empty_history_retires_and_resending_restores():
    memory = ContextModeMemory.from_defaults()
    memory.put_messages(OPENING)
    said_at = memory.session.transcript()[0]["at"]

    memory.set([])
    assert memory.get(input="Where should we eat?") == []
    assert memory.session.last_prompt.find("peanuts").verdict == "retired"

    memory.set(OPENING)
    assert memory.get_all() == OPENING
    assert memory.session.transcript()[0]["at"] == said_at


def test_reset_erases(tmp_path):
    memory = ContextModeMemory.from_defaults(store=tmp_path / "memory.db", chat_history=OPENING)

    memory.reset()

    assert memory.get(input="Where should we eat?") == []
    assert not any(b"peanuts" in file.read_bytes() for file in tmp_path.iterdir())


def test_a_prompt_that_is_set_back_stores_none_of_our_text():
    history = [*OPENING, *small_talk(20)]
    memory = ContextModeMemory.from_defaults(max_tokens=600, chat_history=history)
    memory.session.set_task("Be brief.")
    prompt = memory.get(input="Where should we eat?")
    assert "<memory>" in text_of(prompt)

    memory.set(prompt)

    assert memory.get_all() == history


def test_changing_what_get_returned_changes_nothing():
    memory = ContextModeMemory.from_defaults(chat_history=OPENING)

    for message in memory.get() + memory.get_all():
        message.blocks[0].text = "changed"
        message.additional_kwargs["seen"] = True

    assert memory.get() == OPENING


async def test_an_import_can_be_repeated_and_retires_nothing():
    old = Memory.from_defaults()
    await old.aput_messages([*OPENING, *small_talk(2)])
    memory = ContextModeMemory.from_defaults()

    await aimport_history(memory, old)
    memory.put_messages(small_talk(1, start=7))
    import_history(memory.session, await old.aget_all())

    assert memory.get_all() == [*OPENING, *small_talk(2), *small_talk(1, start=7)]


def test_sessions_share_a_contextmode_under_their_own_budgets():
    shared = ContextMode()
    memory = ContextModeMemory.from_defaults("s", memory=shared, user_id="ann", token_limit=900)
    memory.put_messages(OPENING)

    assert memory.session.policy.max_tokens == 900
    assert shared.sessions("ann") == ["s"]
    with pytest.raises(ScopeError):
        ContextModeMemory.from_defaults("s", memory=shared, user_id="bob")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"token_limit": 100, "max_tokens": 200}, "only one"),
        ({"memory_blocks": []}, "ContextModeMemoryBlock"),
        ({"async_database_uri": "sqlite://"}, "store="),
        ({"reserve": -1}, "reserve"),
        ({"session_id": ""}, "id"),
        ({"session_id": OPENING}, "chat_history="),
        ({"chat_history": [{"role": "user", "content": "Hi"}]}, "ChatMessage"),
        ({"memory": ContextMode(), "store": "other.db"}, "either"),
    ],
)
def test_bad_options_name_their_cause(options, cause):
    with pytest.raises(InputError, match=cause):
        ContextModeMemory.from_defaults(**options)


def test_instructions_that_cannot_fit_raise():
    memory = ContextModeMemory.from_defaults(max_tokens=100)
    memory.put(ChatMessage(role="system", content="Be brief. " * 100))

    with pytest.raises(BudgetError):
        memory.get(input="Hello.")


async def test_a_tool_that_edits_the_state_leaves_the_memory_in_place(llm):
    async def weather(ctx: Context, city: str) -> str:
        """The weather in a city."""
        async with ctx.store.edit_state() as state:
            state["city"] = city
        return "Mild."

    memory, agent = ContextModeMemory.from_defaults(), FunctionAgent(tools=[weather], llm=llm)
    context = Context(agent)
    await agent.run("How is the weather?", memory=memory, ctx=context)

    assert await context.store.get("memory") is memory is copy.deepcopy(memory)
    assert memory.get_all()[-1].content == ANSWER


def through_json(agent, context):
    saved = json.dumps(context.to_dict(serializer=JsonSerializer()))
    return Context.from_dict(agent, json.loads(saved), serializer=JsonSerializer())


@pytest.mark.parametrize("in_file", [True, False])
async def test_a_restored_context_has_the_whole_memory(in_file, provider, llm, tmp_path):
    store = tmp_path / "memory.db" if in_file else None
    memory = ContextModeMemory.from_defaults("s", user_id="u", store=store, max_tokens=600, reserve=100)
    memory.switch_scene("trip")
    memory.put_messages([*OPENING, *small_talk(20)])
    agent = FunctionAgent(tools=[weather], llm=llm)
    context = Context(agent)
    await agent.run("How is the weather?", memory=memory, ctx=context)

    context = through_json(agent, context)
    await agent.run("Where should we eat?", ctx=context)

    restored = await context.store.get("memory")
    assert ALLERGY in provider.requests[-1].text
    assert (restored.reserve, restored.session.policy, restored.session.scene) == (
        100,
        memory.session.policy,
        "trip",
    )
    assert len(restored.get_all()) == 49
    assert len(memory.get_all()) == (49 if in_file else 47)


@pytest.mark.filterwarnings("ignore:Skipping serialization")
@pytest.mark.parametrize("is_saved", [True, False])
@pytest.mark.parametrize("kind", [FunctionAgent, BoundedFunctionAgent])
async def test_a_run_that_waits_for_a_person_resumes_with_its_question(
    kind, is_saved, provider, llm, tmp_path
):
    async def weather(ctx: Context, city: str) -> str:
        """The weather in a city."""
        if city == "Oslo":
            await ctx.wait_for_event(HumanResponseEvent, waiter_event=InputRequiredEvent(prefix="Sure?"))
        return "Mild."

    memory = ContextModeMemory.from_defaults(store=tmp_path / "memory.db")
    memory = memory if is_saved else ContextModeMemory.from_session(memory.session)
    agent = kind(tools=[weather], llm=llm)
    handler = agent.run("How is the weather?", memory=memory)
    async for event in handler.stream_events():
        if isinstance(event, InputRequiredEvent):
            break
    context = through_json(agent, handler.ctx)
    await handler.cancel_run()

    handler = agent.run(ctx=context)
    if not is_saved:
        await handler.ctx.store.set("memory", ContextModeMemory.from_session(memory.session))
    handler.ctx.send_event(HumanResponseEvent(response="yes"))
    await handler

    assert provider.requests[-1].text.count("How is the weather?") == 1
    assert [m.role.value for m in memory.get_all()] == ["user", "assistant", "tool", "tool", "assistant"]


async def test_a_memory_that_cannot_come_back_whole_is_left_out_of_a_context(provider, llm):
    memory = ContextModeMemory.from_defaults(llm=lambda messages: "", chat_history=OPENING)
    agent = FunctionAgent(llm=llm)
    context = Context(agent)
    await agent.run("Hello.", memory=memory, ctx=context)

    with pytest.warns(Warning, match="memory"):
        context = through_json(agent, context)
    await agent.run("Again.", memory=memory, ctx=context)

    assert provider.requests[-1].texts == [ALLERGY, "Understood.", "Hello.", ANSWER, "Again."]


def test_a_url_or_engine_is_never_serialised(tmp_path):
    url = f"sqlite:///{tmp_path}/hunter2.db"
    for store in (url, create_engine(url)):
        memory = ContextModeMemory.from_defaults(store=store)

        for save in (memory.to_json, lambda memory=memory: pickle.dumps(memory)):
            with pytest.raises(InputError, match="cannot be serialised"):
                save()
        assert "hunter2" not in repr(memory) + memory.model_dump_json()


def test_a_pickle_comes_back_whole():
    memory = ContextModeMemory.from_defaults(chat_history=OPENING, params={"page": "home"})

    assert pickle.loads(pickle.dumps(memory)).get(input="Hello.") == memory.get(input="Hello.")


def test_restoring_without_the_file_is_refused(tmp_path):
    saved = ContextModeMemory.from_defaults(store=tmp_path / "memory.db").to_json()

    with pytest.raises(StoreError, match="not there"):
        ContextModeMemory.from_json(saved.replace("memory.db", "moved.db"))


async def test_concurrent_first_reads_and_writes_lose_and_repeat_nothing(tmp_path):
    memory = ContextModeMemory.from_defaults(store=tmp_path / "memory.db", max_tokens=300)

    assert await asyncio.gather(*(memory.aget() for _ in range(5))) == [[]] * 5
    await asyncio.gather(*(memory.aput_messages(small_talk(2, start=2 * n)) for n in range(4)))

    # A sync call, inside the running loop.
    assert sorted(m.content for m in memory.get_all()) == sorted(m.content for m in small_talk(8))


async def test_async_calls_do_their_work_off_the_loop():
    threads = set()

    def count(text):
        threads.add(threading.current_thread())
        return len(text)

    memory = ContextModeMemory.from_defaults(tokenizer_fn=count)
    threads.clear()
    await memory.aset(OPENING)
    await memory.aput(user("Hello."))
    await memory.aget()

    assert threads
    assert threading.current_thread() not in threads


def test_the_bare_constructor_points_to_from_defaults():
    with pytest.raises(ValueError, match="from_defaults"):
        ContextModeMemory(max_tokens=1000)
