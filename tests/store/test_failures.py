"""Stores that are missing, foreign, locked, full or down give a clear error, and work once that is put right."""

import logging
import socket
import sqlite3
import sys
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from sqlalchemy import NullPool, StaticPool, create_engine, event

from contextmode import ContextMode, InputError, Policy, StoreError
from contextmode.store import log
from tests.store.cluster import PASSWORD, running_cluster
from tests.store.tools import PATIENCE, Child, Held, chat, execute, first_line, summaries, tables, texts


@pytest.fixture(scope="module")
def cluster():
    with running_cluster() as running:
        yield running


def refusal(call, *arguments, **options):
    """All that a log could show of the `StoreError` that a call raises."""
    with pytest.raises(StoreError) as raised:
        call(*arguments, **options)
    error = raised.value
    assert error.__cause__ is None and error.__context__ is None
    return repr(error) + "".join(traceback.format_exception(error))


def test_create_false_makes_nothing(store, tmp_path, open_memory):
    assert "no store" in refusal(ContextMode, store, create=False)
    assert not list(tmp_path.iterdir())
    assert not tables(store)
    assert "no contextmode tables" in refusal(ContextMode, store, create=False)
    open_memory(store).session("s").add("user", "hello")
    assert open_memory(store, create=False).sessions() == ["s"]


def test_paths_that_cannot_hold_a_store(tmp_path):
    assert "there is no folder" in refusal(ContextMode, tmp_path / "missing" / "memory.db")
    assert "is a folder" in refusal(ContextMode, tmp_path)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("store", "reason"),
    [("", "must be a path"), (7, "must be a path"), ("mysql://db/x", "SQLite or PostgreSQL"),
     ("sqlite+aiosqlite:///x.db", "async driver"), ("postgresql+nothing://db/x", "driver")],
)  # fmt: skip
def test_things_that_name_no_store(store, reason):
    assert reason in refusal(ContextMode, store)


def test_other_files_are_refused_and_left_alone(tmp_path):
    notes, foreign = tmp_path / "notes.txt", tmp_path / "shop.db"
    notes.write_text("Not a database at all. " * 50)
    execute(f"sqlite:///{foreign}", "CREATE TABLE orders (id INTEGER)")
    before = notes.read_bytes(), foreign.read_bytes()
    assert "not a database" in refusal(ContextMode, notes)
    assert "another program's database" in refusal(ContextMode, foreign)
    assert (notes.read_bytes(), foreign.read_bytes()) == before


def test_a_newer_or_damaged_store_is_refused(store):
    ContextMode(store).close()
    execute(store, "DELETE FROM contextmode_meta WHERE name = 'secret'")
    assert "damaged" in refusal(ContextMode, store)
    execute(store, "UPDATE contextmode_meta SET value = '99' WHERE name = 'format'")
    assert "Upgrade contextmode" in refusal(ContextMode, store)


@pytest.mark.parametrize("journal_mode", ["wal", "delete"])
def test_a_read_only_file_can_be_read(tmp_path, open_memory, journal_mode):
    path = tmp_path / "memory.db"
    with ContextMode(path) as memory:
        memory.session("s").add("user", "hello")
    execute(f"sqlite:///{path}", f"PRAGMA journal_mode={journal_mode}")
    session = open_memory(f"sqlite:///file:{path.as_posix()}?mode=ro&uri=true").session("s")
    assert "readonly" in refusal(session.add, "user", "more")
    assert texts(session) == ["hello"]


def test_a_locked_file_is_still_read_and_is_written_once_it_is_free(tmp_path, sqlite_store, open_memory):
    session = open_memory(f"{sqlite_store}?timeout=0.2").session("s")
    session.add("user", "before")
    with closing(sqlite3.connect(tmp_path / "memory.db")) as other:
        other.execute("BEGIN EXCLUSIVE")
        assert "locked" in refusal(session.add, "user", "during")
        assert texts(session) == ["before"]
    session.add("user", "after")
    assert texts(session) == ["before", "after"]


def test_a_closed_store_says_so(store):
    with ContextMode(store) as memory:
        session = memory.session("s")
    assert "closed" in refusal(session.add, "user", "hello")
    assert "closed" in refusal(session.build, "hello")


def test_a_disk_that_refuses_writes_then_recovers(sqlite_store, open_memory):
    resource = pytest.importorskip("resource")

    def work():
        session, stored = ContextMode(sqlite_store).session("s"), []
        _, most = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (300_000, most))
        with pytest.raises(StoreError, match="disk"):
            for number in range(100):
                session.add("assistant", text := f"{number} " + "roses " * 2000)
                stored.append(text)
        assert stored and texts(session) == stored
        resource.setrlimit(resource.RLIMIT_FSIZE, (most, most))
        session.add("user", "room again")
        return [*stored, "room again"]

    assert Child(work).result() == texts(open_memory(sqlite_store).session("s"))
    assert execute(sqlite_store, "PRAGMA integrity_check") == [("ok",)]


def test_a_full_database_stores_none_of_a_batch(sqlite_store, open_memory):
    engine = create_engine(sqlite_store)
    event.listen(engine, "connect", lambda driver, _: driver.execute("PRAGMA max_page_count=40"))
    session = open_memory(engine).session("s")
    session.add("user", "before")
    assert "full" in refusal(session.extend, chat(1000))
    session.add("user", "after")
    assert texts(session) == texts(open_memory(sqlite_store).session("s")) == ["before", "after"]


@pytest.mark.parametrize("isolation", [None, "AUTOCOMMIT", "SERIALIZABLE"])
@pytest.mark.parametrize("failure", [RuntimeError, KeyboardInterrupt])
def test_a_failed_write_leaves_nothing(store, open_memory, monkeypatch, isolation, failure):
    memory = open_memory(
        create_engine(store, isolation_level=isolation, poolclass=NullPool) if isolation else store
    )
    old, new = memory.session("old", user_id="ann"), memory.session("new", user_id="bob")
    old.add("user", "before")
    before, append = tables(store), log.append

    def append_and_fail(*arguments):
        append(*arguments)
        raise failure

    with monkeypatch.context() as patch:
        patch.setattr(log, "append", append_and_fail)
        for session in (old, new):
            with pytest.raises(failure):
                session.extend(chat(3))
    with pytest.raises(InputError, match="Message 7"):
        new.extend([*chat(3), {"role": "narrator", "content": "The end."}])
    assert tables(store) == before
    old.add("user", "after")
    assert (texts(old), texts(new)) == (["before", "after"], [])


def write_from_threads(*memories):
    def write(number):
        memories[number % len(memories)].session("s").add("user", str(number))

    with ThreadPoolExecutor(8) as threads:
        list(threads.map(write, range(80)))
    return [sorted(map(int, texts(memory.session("s")))) for memory in memories]


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"isolation_level": "AUTOCOMMIT"},
        {"isolation_level": "SERIALIZABLE"},
        {"pool_size": 1, "max_overflow": 0},
    ],
)
def test_a_callers_engine_is_shared_and_left_as_it_was(store, options):
    engine = create_engine(store, **options)
    with engine.begin() as connection:
        connection.exec_driver_sql("CREATE TABLE orders (id INTEGER)")
        isolation = connection.get_isolation_level()
    with ContextMode(engine) as one, ContextMode(engine) as other:
        assert write_from_threads(one, other) == [list(range(80))] * 2
        assert one.forget(session_id="s") == ["s"]
    with engine.connect() as connection:
        assert connection.get_isolation_level() == isolation
        connection.exec_driver_sql("INSERT INTO orders VALUES (1)")
        connection.rollback()
    assert bool(tables(store)["orders"]) == (options.get("isolation_level") == "AUTOCOMMIT")
    engine.dispose()


@pytest.mark.parametrize(
    "options", [{}, {"poolclass": StaticPool, "connect_args": {"check_same_thread": False}}]
)
def test_a_callers_in_memory_engine_works_from_threads(options, open_memory):
    engine = create_engine("sqlite://", **options)
    assert write_from_threads(open_memory(engine), open_memory(engine)) == [list(range(80))] * 2


def test_an_engine_that_hides_its_file_still_writes_to_it(tmp_path, open_memory):
    path = tmp_path / "memory.db"
    engine = create_engine("sqlite://", creator=lambda: sqlite3.connect(path, check_same_thread=False))
    open_memory(engine).session("s").add("user", "hello")
    assert texts(open_memory(path).session("s")) == ["hello"]


def test_a_restarted_server_gives_an_error_then_recovers(cluster, open_memory, caplog):
    caplog.set_level(logging.DEBUG, "contextmode")
    llm = Held(first_line)
    memory = open_memory(cluster.url, policy=Policy(max_tokens=400), llm=llm)
    idle = open_memory(cluster.url).session("s")
    session = memory.session("s")
    session.extend(chat(20))
    assert llm.called.wait(PATIENCE)
    cluster.crash()
    llm.release.set()
    assert memory.flush(PATIENCE)
    shown = [
        refusal(session.add, "user", "lost"),
        refusal(session.build, "hello"),
        refusal(ContextMode, cluster.url),
    ]
    assert all("Cannot use the store at postgresql://tester:***@127.0.0.1" in text for text in shown)
    assert "put off" in caplog.text
    assert PASSWORD not in repr([shown, caplog.text, memory, session, memory._runtime, session._scope])
    cluster.start()
    idle.add("user", "back")  # Its pooled connection died with the server.
    session.build()
    assert memory.flush(PATIENCE)
    assert texts(session) == [*(message["content"] for message in chat(20)), "back"]
    assert summaries(session)


def test_a_wrong_password_or_database_is_named_but_no_password_is(cluster):
    wrong = cluster.url.replace(PASSWORD, PASSWORD[::-1])
    assert "authentication failed" in (shown := refusal(ContextMode, wrong))
    assert PASSWORD[::-1] not in shown
    missing = f"{cluster.url}_missing"
    assert "does not exist" in (shown := refusal(ContextMode, missing))
    assert PASSWORD not in shown


@pytest.mark.parametrize(
    "template",
    [
        "postgresql://ann:{password}@127.0.0.1:{port}/db",
        "postgres://ann@127.0.0.1:{port}/db?password={password}",
        "postgresql://ann:x@{password}@127.0.0.1:{port}/db",
        "postgresql://ann:{password}/db",
        "postgresql://ann:{password}@127.0.0.1:port/db",
        "postgresql:/ann:{password}@127.0.0.1:{port}/db",
        "postgresql+asyncpg://ann:{password}@127.0.0.1:{port}/db",
        "mysql://ann:{password}@127.0.0.1:{port}/db",
        "host=127.0.0.1 port={port} password={password}",
    ],
)
def test_no_error_shows_a_password(template, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        store = template.format(password=PASSWORD, port=deaf.getsockname()[1])
        assert PASSWORD not in refusal(ContextMode, store)
    assert not list(tmp_path.iterdir())


def test_a_missing_driver_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "psycopg", None)
    assert "psycopg[binary]" in refusal(ContextMode, "postgresql:///db")
