"""Many processes, threads and tasks on one store."""

import asyncio
import gc
import itertools
import os
import random
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from contextmode import ContextMode, Policy, ScopeError
from contextmode.cache import views as view_cache
from contextmode.store import leases
from contextmode.text import terms
from tests.store.tools import (
    NOW,
    PATIENCE,
    Child,
    Held,
    chat,
    first_line,
    forking,
    results,
    summaries,
    tables,
    texts,
)

SMALL = Policy(max_tokens=400)

pytestmark = pytest.mark.filterwarnings("ignore:This process .* is multi-threaded:DeprecationWarning")


@pytest.fixture(scope="module", autouse=True)
def warm_parent():
    with ContextMode() as memory:
        session = memory.session("warm")
        session.extend(chat(3))
        session.build("Where is the pond?")


def test_four_processes_lose_double_and_reorder_nothing(store, open_memory):
    together = forking().Barrier(4, timeout=PATIENCE)

    def work(worker):
        together.wait()
        with ContextMode(store, policy=SMALL) as memory:
            shared, own = (memory.session(name, user_id="ann") for name in ("shared", f"own {worker}"))
            for turn in range(30):
                said = f"worker {worker} turn {turn}"
                shared.extend([{"role": role, "content": said} for role in ("user", "assistant")])
                own.add("user", f"My order number is A-{worker}{turn}0{turn}.")
                shared.build("And then?")
            together.wait()
            return shared.build("What was my order number in turn 7?", now=NOW).to_openai()

    prompts = results([Child(work, worker) for worker in range(4)])
    memory = open_memory(store, policy=SMALL)
    shared = memory.session("shared", user_id="ann")
    stored = texts(shared)
    assert stored[::2] == stored[1::2]
    for worker in range(4):
        assert [text for text in stored[::2] if text.startswith(f"worker {worker}")] == [
            f"worker {worker} turn {turn}" for turn in range(30)
        ]
        assert len(texts(memory.session(f"own {worker}", user_id="ann"))) == 30
    assert prompts == [shared.build("What was my order number in turn 7?", now=NOW).to_openai()] * 4


def test_workers_that_resend_one_history_store_it_once(store, open_memory):
    history = chat(20)

    def work():
        with ContextMode(store) as memory:
            for end in range(2, 41, 2):
                memory.session("s").import_history(history[:end])

    results([Child(work) for _ in range(4)])
    assert texts(open_memory(store).session("s")) == [message["content"] for message in history]


def test_only_one_of_the_users_who_race_for_an_id_gets_it(store, open_memory):
    together = forking().Barrier(4, timeout=PATIENCE)

    def work(user):
        with ContextMode(store) as memory:
            session = memory.session("wanted", user_id=user)
            together.wait()
            try:
                session.add("user", user)
            except ScopeError:
                return None
            return user

    (winner,) = filter(None, results([Child(work, user) for user in "abcd"]))
    assert texts(open_memory(store).session("wanted", user_id=winner)) == [winner]
    assert len(tables(store)["owners"]) == 1


def test_eight_threads_and_four_processes_lose_no_board_update(store, open_memory):
    def update(memory, name):
        board = memory.session(name).board("plan")
        for step in range(10):
            board.update("done", lambda done, step=step: [*done, f"{name} {step}"], default=[])

    def work(worker):
        with ContextMode(store) as memory, ThreadPoolExecutor(8) as threads:
            list(threads.map(lambda thread: update(memory, f"{worker}.{thread}"), range(8)))

    results([Child(work, worker) for worker in range(4)])
    (entry,) = open_memory(store).board("plan").entries()
    assert len(set(entry.content)) == len(entry.content) == entry.version == 4 * 8 * 10


async def test_200_async_sessions_never_use_the_store_on_the_loop(store, open_memory):
    memory = open_memory(store)
    database, on_loop = memory._runtime.database, threading.get_ident()
    threads = set()

    def watched(opener):
        return lambda *given: threads.add(threading.get_ident()) or opener(*given)

    database.read, database.transaction = watched(database.read), watched(database.transaction)

    async def converse(number):
        session = await memory.asession(number, user_id=number % 50)
        for turn in range(2):
            await session.areply(f"question {turn} of {number}", lambda messages: f"answer for {number}")
        return [row["content"] for row in await session.atranscript()]

    talks, beats = asyncio.gather(*map(converse, range(200))), [time.monotonic()]
    while not talks.done():
        await asyncio.sleep(0.001)
        beats.append(time.monotonic())
    assert await talks == [
        [f"question 0 of {n}", f"answer for {n}", f"question 1 of {n}", f"answer for {n}"] for n in range(200)
    ]
    assert threads and on_loop not in threads
    assert max(later - earlier for earlier, later in itertools.pairwise(beats)) < 5


def test_a_childs_writes_outlive_the_parents_connections(store, open_memory):
    """A child that kept SQLite's inherited state would write to a log that the parent had deleted."""
    memory, steps = open_memory(store), forking().Barrier(2, timeout=PATIENCE)
    session = memory.session("s")
    session.add("user", "parent")

    def work():
        session.add("user", "child, before")
        steps.wait()
        steps.wait()
        session.add("user", "child, after")

    child = Child(work)
    steps.wait()
    session.add("user", "parent again")
    memory.close()
    steps.wait()
    child.result()
    assert texts(open_memory(store).session("s")) == [
        "parent",
        "child, before",
        "parent again",
        "child, after",
    ]


@pytest.mark.parametrize("in_memory", [False, True])
def test_forking_in_the_middle_of_other_threads_work(store, in_memory, open_memory):
    memory = open_memory(None if in_memory else store, policy=SMALL, llm=first_line)
    session, stop = memory.session("busy", user_id="ann"), threading.Event()

    def keep_busy():
        for turn in itertools.takewhile(lambda _: not stop.wait(0.002), itertools.count()):
            memory.session("busy", user_id="ann").reply(f"Is word{turn} growing?", lambda _: "It is. " * 20)

    def work(number):
        own = memory.session(f"child {number}", user_id="ann")
        own.extend(chat(15, about=f"orchard{number}"))
        return memory.flush(PATIENCE), bool(summaries(own)), bool(session.build("Well?").tokens)

    with ThreadPoolExecutor(1) as threads:
        busy = threads.submit(keep_busy)
        try:
            assert [Child(work, number).result() for number in range(8)] == [(True, True, True)] * 8
        finally:
            stop.set()
        busy.result()


def test_forking_while_a_thread_holds_the_stemmers_lock(open_memory):
    memory = open_memory()
    session, holding, done = memory.session("s"), threading.Event(), threading.Event()

    def hold():
        with terms._stemmer_lock:
            holding.set()
            done.wait(PATIENCE)

    threading.Thread(target=hold).start()
    holding.wait(PATIENCE)
    try:
        assert Child(lambda: session.reply("Unstemmed quinces?", lambda _: "Yes.")).result() == "Yes."
    finally:
        done.set()


def test_kill_9_at_100_moments_loses_no_acknowledged_message(store, open_memory, monkeypatch):
    monkeypatch.setattr(leases, "LEASE_SECONDS", 0.02)
    moments = random.Random(6)

    def work(life, acknowledgements):
        session = ContextMode(store, policy=SMALL, llm=first_line).session(life % 10)
        for turn in itertools.count():
            said = f"life {life} turn {turn} " + "of the garden " * 10
            session.extend([{"role": role, "content": said, "at": NOW} for role in ("user", "assistant")])
            os.write(acknowledgements, b".")

    acknowledged = []
    for life in range(100):
        readable, writable = os.pipe()
        child = Child(work, life, writable)
        os.close(writable)
        with open(readable, "rb", buffering=0) as pipe:
            # One in five dies while opening the store, the first of them while making it.
            first = pipe.read(1) if life % 5 else b""
            time.sleep(moments.uniform(0, 0.02))
            child.kill()
            assert child.process.exitcode == -9
            acknowledged.append(len(first + pipe.readall()))
    assert sum(acknowledged) >= 80
    memory = open_memory(store)
    for life, count in enumerate(acknowledged):
        stored = [text.split()[3] for text in texts(memory.session(life % 10)) if f"life {life} " in text]
        assert len(stored) in (2 * count, 2 * count + 2)
        assert stored == [str(number // 2) for number in range(len(stored))]
    for session in map(memory.session, range(10)):
        covered = [tuple(summary["sources"]) for summary in summaries(session)]
        assert len(covered) == len(set(covered))


def test_a_summary_whose_worker_was_killed_resumes(store, open_memory, monkeypatch):
    monkeypatch.setattr(leases, "LEASE_SECONDS", 0.4)

    def work():
        llm = Held(first_line)
        ContextMode(store, policy=SMALL, llm=llm).session("s").extend(chat(20))
        return llm.called.wait(PATIENCE)

    assert Child(work).result()
    assert tables(store)["leases"]
    memory = open_memory(store, policy=SMALL, llm=first_line)
    session = memory.session("s")
    assert not summaries(session)
    session.build("Where were we?")
    assert memory.flush(PATIENCE)
    assert [summary["origin"] for summary in summaries(session)] == ["llm"] * 5
    assert not tables(store)["leases"]


def test_two_workers_do_not_both_pay_for_a_summary(store, open_memory):
    open_memory(store).session("s").extend(chat(15))
    together = forking().Barrier(2, timeout=PATIENCE)

    def work():
        asked = []

        def llm(messages):
            asked.append(messages[1]["content"])
            time.sleep(0.1)
            return first_line(messages)

        with ContextMode(store, policy=SMALL.replace(strategy="summary"), llm=llm) as memory:
            together.wait()
            memory.session("s").build("Where were we?")
            assert memory.flush(PATIENCE)
        return asked

    first, second = results([Child(work), Child(work)])
    assert len(first + second) == len(set(first + second)) == 3


def test_a_slow_holder_keeps_its_lease(store, open_memory, monkeypatch):
    monkeypatch.setattr(leases, "LEASE_SECONDS", 0.1)
    one, other = (open_memory(store)._runtime.database for _ in range(2))
    with leases.lease(one, "s") as is_held:
        ((*_, first_end),) = tables(store)["leases"]
        deadline = time.monotonic() + PATIENCE
        while tables(store)["leases"][0][-1] < first_end + 0.2:
            assert time.monotonic() < deadline
    with leases.lease(other, "s") as is_free_afterwards:
        assert is_held and is_free_afterwards


def test_memory_stays_flat_over_10000_sessions(open_memory):
    memory = open_memory()  # The count is of Python's blocks, so it leaves out the database itself.

    def serve(numbers):
        for number in numbers:
            session = memory.session(number, user_id=number)
            session.add("user", "I'm allergic to peanuts.")
            session.build("Where should we eat?")
        gc.collect()
        return sys.getallocatedblocks()

    settled = serve(range(2500))
    assert serve(range(2500, 10_000)) - settled < 2500


def test_the_cache_is_bounded_in_bytes(store, open_memory, monkeypatch):
    monkeypatch.setattr(view_cache, "CACHED_BYTES", 1_000_000)
    memory, text = open_memory(store, tokenizer=len), "- " * 25_000
    for number in range(40):
        memory.session(number).add("assistant", text)
    views = memory._runtime.views._views.values()
    held = [entry.message.text for cached in views for entry in cached.view.live]
    assert 0 < sum(map(len, held)) < 1_000_000
    assert texts(memory.session(0)) == [text]
