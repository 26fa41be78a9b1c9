"""Async methods: they never deadlock, and no caller stalls another."""

import asyncio
import inspect
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from contextmode import ContextMode, Policy, Session
from langchain_contextmode import aprepare, prepare
from llamaindex_contextmode import ContextModeMemory
from tests.langchain import hosts
from tests.langchain.fakes import Model, filler

PATIENCE = 60
FARE = "The ferry costs 45 kroner."


async def through_the_core(memory, name, documents):
    return str((await memory.session(name).abuild("How much?", documents=documents)).to_openai())


def through(make_host):
    async def ask(memory, name, documents):
        model, config = (
            Model(),
            {"configurable": {"thread_id": name, "contextmode": {"documents": documents}}},
        )
        await hosts.ask(make_host(model, memory), "How much?", "ainvoke", config)
        return model.text

    return ask


async def through_llamaindex(memory, name, documents):
    return str(
        await ContextModeMemory.from_session(memory.session(name), documents=documents).aget("How much?")
    )


ASKERS = {
    "core": through_the_core,
    "agent": through(hosts.agent),
    "graph": through(hosts.state_graph),
    "chain": through(hosts.chain_with_context),
    "llamaindex": through_llamaindex,
}


@pytest.mark.parametrize("interface", ASKERS)
async def test_documents_may_use_threads_and_the_session_itself(interface, store, open_memory):
    memory, loop, callers = open_memory(store), asyncio.get_running_loop(), 8
    loop.set_default_executor(ThreadPoolExecutor(2))
    all_fetching = asyncio.Barrier(callers)

    def ask(name):
        async def documents(question):
            assert asyncio.get_running_loop() is loop
            await all_fetching.wait()
            await memory.session(name).asearch(question)
            return await asyncio.to_thread(lambda: [FARE])

        # A plain function that returns a coroutine is as common as an async one.
        return ASKERS[interface](memory, name, documents if name < "4" else lambda q: documents(q))

    prompts = await asyncio.wait_for(asyncio.gather(*map(ask, map(str, range(callers)))), PATIENCE)
    assert all(FARE in prompt for prompt in prompts)


async def test_no_thread_waits_for_the_applications_coroutine(open_memory):
    memory, callers = open_memory(), 100
    entered, release = asyncio.Semaphore(0), asyncio.Event()

    async def documents(question):
        entered.release()
        await release.wait()
        return [FARE]

    before, builds = threading.active_count(), []
    for number in range(callers):
        builds.append(asyncio.create_task(memory.session(number).abuild("How much?", documents=documents)))
        await asyncio.wait_for(entered.acquire(), PATIENCE)
    assert threading.active_count() - before < callers // 2
    release.set()
    assert all(prompt.find(FARE) for prompt in await asyncio.gather(*builds))


async def test_blocked_calls_hold_up_neither_others_nor_the_default_executor(open_memory):
    memory, release = open_memory(), threading.Event()
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(1))
    blocked = [
        asyncio.create_task(memory.session(number).areply("Hi", lambda _: str(release.wait(PATIENCE))))
        for number in range(40)
    ]
    await asyncio.sleep(0.2)
    assert (await memory.session("other").abuild("How much?", documents=[FARE])).find(FARE)
    await asyncio.to_thread(release.set)
    assert set(await asyncio.gather(*blocked)) == {"True"}


async def test_an_error_in_async_documents_reaches_the_caller_and_a_retry_stores_the_question_once(
    open_memory,
):
    session, answers = open_memory().session("chat"), iter([TimeoutError("The index is down."), [FARE]])

    async def documents(question):
        if isinstance(answer := next(answers), Exception):
            raise answer
        return answer

    async def model(messages):
        return "45." if FARE in str(messages) else "No idea."

    with pytest.raises(TimeoutError, match="index is down"):
        await session.areply("How much?", model, documents=documents)
    await session.areply("How much?", model, documents=documents)
    assert [row["content"] for row in session.transcript()] == ["How much?", "45."]


@pytest.mark.parametrize(
    ("plain", "asynchronous"),
    [(Session.add, Session.aadd), (ContextMode.forget, ContextMode.aforget), (prepare, aprepare)],
)
def test_an_async_method_shows_its_real_signature(plain, asynchronous):
    assert inspect.iscoroutinefunction(asynchronous)
    assert inspect.signature(asynchronous) == inspect.signature(plain)
    assert asynchronous.__name__ == f"a{plain.__name__}"
    assert inspect.getdoc(plain) in asynchronous.__doc__


@pytest.mark.parametrize("role", ["embedder", "reranker"])
async def test_an_async_embedder_or_reranker_may_use_the_session(open_memory, role):
    async def model(*given):
        assert await memory.session("chat").atranscript(limit=1)
        return [[1.0, len(text)] for text in given[0]] if role == "embedder" else [1.0] * len(given[1])

    memory = open_memory(policy=Policy(max_tokens=500, query_timeout=PATIENCE), **{role: model})
    memory.session("chat").extend([*filler(1, FARE), *filler(40)])
    prompt = await asyncio.wait_for(memory.session("chat").abuild("What does the ferry cost?"), PATIENCE / 2)
    assert prompt.find(FARE)
    assert prompt.notes == []
