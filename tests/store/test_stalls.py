"""One user's blocked or slow call holds up nobody else, and no call waits for ever.

Each test blocks something for as long as it likes, and sees the other calls return meanwhile. None measures speed.
"""

import threading
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing, contextmanager

import pytest
from sqlalchemy import NullPool, create_engine

from contextmode import ContextMode, StoreError
from contextmode.store import postgres
from contextmode.view.timeline import Timeline
from tests.store.cluster import Relay, running_pgbouncer
from tests.store.tools import PATIENCE, chat, texts

SOON = 10
"""Far longer than a call that is not blocked takes, and shorter than the store's own timeout."""


@pytest.fixture
def threads():
    pool = ThreadPoolExecutor(64)
    yield pool
    pool.shutdown(wait=False)


@contextmanager
def locked_out(store, users):
    """Another program holds the write locks of these users. On SQLite, that is everyone's."""
    theirs = f"SELECT owner FROM contextmode_sessions WHERE user_id IN ({', '.join(map(repr, users))})"
    with create_engine(store, poolclass=NullPool).connect() as connection:
        connection.exec_driver_sql(f"UPDATE contextmode_owners SET tick = tick WHERE key IN ({theirs})")
        yield


def start(memory, users, sessions_each):
    sessions = [memory.session(f"{user} {n}", user_id=user) for user in users for n in range(sessions_each)]
    for session in sessions:
        session.add("user", "before")
    return sessions


def test_blocked_writers_and_erasures_hold_up_no_other_users_read(store, open_memory, threads):
    memory, users = open_memory(store), [f"user {number}" for number in range(14)]
    blocked, (reader,) = start(memory, users, 1), start(memory, ["reader"], 1)
    with locked_out(store, users):
        calls = [threads.submit(session.add, "user", "after") for session in blocked[2:]]
        calls += [threads.submit(blocked[0].clear), threads.submit(memory.forget, user_id=users[1])]
        assert not wait(calls, timeout=0.5).done
        assert threads.submit(reader.build, "Well?").result(SOON).find("before")
    for call in calls:
        call.result(PATIENCE)
    assert list(map(texts, blocked)) == [[], [], *[["before", "after"]] * 12]


def test_one_blocked_user_with_many_sessions_holds_up_no_other_users_write(
    postgres_store, open_memory, threads
):
    memory = open_memory(postgres_store)
    blocked, (other,) = start(memory, ["ann"], 14), start(memory, ["bob"], 1)
    with locked_out(postgres_store, ["ann"]):
        calls = [threads.submit(session.add, "user", "after") for session in blocked]
        assert not wait(calls, timeout=0.5).done
        threads.submit(other.add, "user", "after").result(SOON)
    for call in calls:
        call.result(PATIENCE)


def test_long_cold_loads_hold_up_no_other_users_read(store, open_memory, threads, monkeypatch):
    start(open_memory(store), ["ann", "bob"], 12)
    memory, loading, go_on, apply = (
        open_memory(store),
        threading.Semaphore(0),
        threading.Event(),
        Timeline.apply,
    )

    def slowly_for_ann(view, session_ids, events):
        if session_ids and session_ids[0].startswith("ann"):
            loading.release()
            assert go_on.wait(PATIENCE)
        apply(view, session_ids, events)

    monkeypatch.setattr(Timeline, "apply", slowly_for_ann)
    anns, bob = (
        [memory.session(f"ann {n}", user_id="ann") for n in range(12)],
        memory.session("bob 0", user_id="bob"),
    )
    calls = [threads.submit(texts, session) for session in anns]
    try:
        assert all(loading.acquire(timeout=SOON) for _ in anns)
        assert threads.submit(texts, bob).result(SOON) == ["before"]
    finally:
        go_on.set()
    assert [call.result(PATIENCE) for call in calls] == [["before"]] * 12


def test_calls_queued_on_a_locked_session_do_not_each_wait_in_turn(store, open_memory, threads):
    (session,) = start(open_memory(f"{store}{'&' if '?' in store else '?'}timeout=0.4"), ["ann"], 1)
    with locked_out(store, ["ann"]):
        calls = [threads.submit(session.add, "user", "lost") for _ in range(50)]
        assert not wait(calls, timeout=SOON).not_done
    assert all(isinstance(call.exception(), StoreError) for call in calls)
    assert texts(session) == ["before"]


@pytest.mark.parametrize("own_engine", [False, True], ids=["url", "engine"])
def test_a_server_that_stops_answering_gives_an_error_then_recovers(
    postgres_store, open_memory, threads, monkeypatch, own_engine
):
    monkeypatch.setattr(postgres, "TIMEOUT_SECONDS", 0.75)
    with closing(Relay(postgres_store)) as relay:
        (session,) = start(open_memory(create_engine(relay.url) if own_engine else relay.url), ["ann"], 1)
        for relay.drops, call in (
            (b"", lambda: session.build("Well?")),
            (b"COMMIT\0", lambda: session.add("user", "lost")),
        ):
            with pytest.raises(StoreError, match="did not answer within 1 seconds"):
                threads.submit(call).result(SOON)
            relay.drops = None
            assert texts(session) == ["before"]
        session.add("user", "after")


def test_a_server_that_lets_us_in_and_then_says_nothing(postgres_store, threads):
    with closing(Relay(postgres_store)) as relay:
        relay.drops = b"select"
        with pytest.raises(StoreError, match="did not answer"):
            threads.submit(ContextMode, f"{relay.url}&timeout=0.3").result(SOON)


@pytest.mark.parametrize("seconds", ["soon", "0", "nan"])
def test_a_timeout_must_be_a_number_of_seconds(seconds):
    with pytest.raises(StoreError, match="number of seconds"):
        ContextMode(f"postgresql:///db?timeout={seconds}")


@pytest.mark.parametrize("own_engine", [False, True], ids=["url", "engine"])
def test_pgbouncer_in_transaction_mode(postgres_store, open_memory, threads, own_engine):
    with running_pgbouncer(postgres_store) as url:
        engine = create_engine(url)
        workers = list(threads.map(lambda _: open_memory(engine if own_engine else url), range(2)))

        def converse(user):
            for turn in range(8):
                session = workers[turn % 2].session(user, user_id=user)
                session.extend(chat(2))
                session.reply("And then?", lambda _: "Nothing.")
                session.board("notes").update("count", lambda count: count + 1, default=0)
            return len(texts(session))

        assert list(threads.map(converse, range(6))) == [48] * 6
        assert workers[0].board("notes").get("count") == 48
        assert workers[1].forget(user_id=0) == ["0"]
        with engine.connect() as connection:
            assert connection.connection.driver_connection.prepare_threshold == 5  # Its own setting is back.
        engine.dispose()
