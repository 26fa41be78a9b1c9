"""`forget`, `clear` and expiry leave nothing behind, and touch nothing else."""

import sqlite3
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from contextmode import ContextMode, InputError, Policy, ScopeError, StoreError
from contextmode.cache import retention
from tests.store.tools import (
    NOW,
    PATIENCE,
    Held,
    all_bytes,
    chat,
    execute,
    first_line,
    letter_counts,
    summaries,
    tables,
    texts,
)

SECRET = "xyloquartz"
SMALL = Policy(max_tokens=600)
MONTH = SMALL.replace(retention_days=30)
DAY = 86400


@pytest.fixture
def pass_days(monkeypatch):
    def advance(days):
        real = time.time
        monkeypatch.setattr(time, "time", lambda: real() + days * DAY)

    return advance


def plant(session):
    session.add("user", f"I'm allergic to {SECRET}.")
    session.extend(chat(25, about=SECRET))
    session.add("user", f"A rewound word on {SECRET}.")
    session.rewind()
    session.remember(f"Avoid {SECRET}.")
    session.promote(f"Never serve {SECRET}.")
    session.state["dish"] = SECRET
    session.facts["password_hint"] = SECRET
    session.board("kitchen").post(f"No {SECRET} for table four.", key=SECRET)
    session.board("kitchen").post([SECRET], key="banned")


def shown(prompt):
    return repr(prompt and (prompt.to_openai(), prompt.explain()))


@pytest.mark.parametrize("in_flight", [False, True], ids=["settled", "in flight"])
@pytest.mark.parametrize("how", ["user", "session", "clear", "expiry"])
def test_a_planted_secret_is_gone_from_everywhere(store, open_memory, pass_days, how, in_flight):
    llm, embedder = Held(first_line), Held(letter_counts)
    writer = open_memory(store, policy=SMALL, llm=llm, embedder=embedder)
    other = open_memory(store, policy=SMALL.replace(max_tokens=2000, recall="user"))
    if not in_flight:
        llm.release.set()
        embedder.release.set()
    plant(planted := writer.session("planted", user_id="ann"))
    assert llm.called.wait(PATIENCE) and embedder.called.wait(PATIENCE)
    assert in_flight or (writer.flush(PATIENCE) and summaries(planted))
    if how == "expiry":
        pass_days(31)
    bob = other.session("bob's", user_id="bob", boards=["kitchen"])
    bob.add("user", "I'm allergic to shellfish.", at=NOW)
    bob.board("kitchen").update("banned", lambda banned: [*banned, "shellfish"])
    bob.board("kitchen").post("Table five is free.", key="tables")
    readers = [other.session(name, user_id="ann") for name in ("planted", "unwritten")]
    readers += [other.session("elsewhere", user_id="ann", scene="bar"), bob]
    readers += [other.session("guest", boards=["kitchen"])]
    assert all(SECRET in shown(reader.build("What can we eat?")) for reader in readers)
    assert SECRET.encode() in all_bytes(store)
    bobs = bob.dump()

    eraser = open_memory(store, policy=MONTH if how == "expiry" else SMALL)
    if how == "clear":
        eraser.session("planted", user_id="ann").clear()
    elif how == "expiry":
        assert eraser.flush(PATIENCE)
    else:
        assert eraser.forget(**{f"{how}_id": "ann" if how == "user" else "planted"}) == ["planted"]
    llm.release.set()
    embedder.release.set()
    assert writer.flush(PATIENCE)

    assert SECRET.encode() not in all_bytes(store)
    assert not any(row[4] in ("vectors", "helped") for row in tables(store)["events"])
    for reader in readers:
        assert SECRET not in shown(reader.last_prompt)
        assert SECRET not in shown(reader.build("What can we eat?"))
    assert bob.dump() == bobs
    assert [post.key for post in other.board("kitchen").entries()] == ["tables"]


def test_forgetting_a_user_leaves_no_row_and_no_id(store, open_memory):
    memory = open_memory(store)
    empty = tables(store)
    plant(memory.session(f"chat of {SECRET}", user_id=SECRET, scene=SECRET))
    memory.session("only switched", user_id=SECRET).switch_scene(SECRET)
    memory.session("only posted", user_id=SECRET).board("b").post(SECRET)
    memory.session("only pinned", user_id=SECRET).pin(SECRET)
    assert memory.forget(user_id=SECRET) == [
        f"chat of {SECRET}",
        "only pinned",
        "only posted",
        "only switched",
    ]
    assert tables(store) == empty
    assert SECRET.encode() not in all_bytes(store)
    assert memory.forget(user_id=SECRET) == memory.forget(session_id="only pinned") == []


@pytest.mark.parametrize(
    "ids", [{}, {"user_id": "ann", "session_id": "s"}, {"user_id": ""}, {"session_id": " "}]
)
def test_forget_needs_exactly_one_id(open_memory, ids):
    memory = open_memory()
    memory.session("s", user_id="ann").add("user", "hello")
    with pytest.raises(InputError):
        memory.forget(**ids)
    assert memory.sessions() == ["s"]


def test_clear_keeps_the_task_pins_and_other_scenes(store, open_memory):
    session = open_memory(store).session("s")
    session.set_task("Be brief.")
    session.pin("Quote euros.")
    session.add("user", "here")
    (bar := session.switch_scene("bar")).add("user", "there")
    session.clear()
    assert (texts(session), texts(bar)) == ([], ["there"])
    assert session.build("Well?").to_openai()[0]["content"] == "Be brief.\n\nQuote euros."


def test_clear_erases_the_posts_of_a_session_with_no_messages(store, open_memory):
    session = open_memory(store).session("s")
    session.board("b").post(SECRET)
    session.clear()
    assert SECRET.encode() not in all_bytes(store)


def test_an_entry_goes_with_anyone_whose_words_it_may_hold(store, open_memory):
    memory = open_memory(store)
    anns, bobs = (memory.session(name).board("b") for name in ("ann", "bob"))
    for key in ("updated by bob", "updated by the application", "replaced by bob"):
        anns.post([SECRET], key=key)
    bobs.update("updated by bob", lambda old: [*old, "more"])
    memory.board("b").update("updated by the application", lambda old: [*old, "more"])
    bobs.post("new", key="replaced by bob")
    bobs.post([], key="updated by ann")
    anns.update("updated by ann", lambda old: [*old, SECRET])
    memory.forget(session_id="ann")
    assert [post.key for post in bobs.entries()] == ["replaced by bob"]
    assert len(tables(store)["board_authors"]) == 1


def test_an_update_in_flight_does_not_bring_an_erased_entry_back(store, open_memory):
    memory = open_memory(store)
    memory.session("ann").board("b").post([SECRET], key="k")

    def change(old):
        if SECRET in old:
            memory.forget(session_id="ann")
            memory.board("b").post(["fresh"], key="k")
        return [*old, "more"]

    assert memory.board("b").update("k", change).content == ["fresh", "more"]


def test_last_prompt_outlasts_board_updates_and_other_peoples_erasure(store, open_memory):
    memory = open_memory(store)
    memory.session("stranger").add("user", "hello")
    session = memory.session("s", boards=["b"])
    memory.board("b").post("first", key="k")
    prompt = session.build("Well?")
    memory.board("b").post("second", key="k")
    assert session.last_prompt is prompt
    prompt = session.build("Well?")
    memory.forget(session_id="stranger")
    assert session.last_prompt is prompt


def test_a_stale_handle_starts_afresh(store, open_memory):
    stale = open_memory(store).session("s", user_id="ann")
    stale.extend(chat(1, about=SECRET))
    other = open_memory(store)
    other.forget(user_id="ann")
    # The log is then as long as it was, and its owner has written as often.
    other.session("s", user_id="ann").extend(chat(1))
    stale.add("user", "again")
    assert texts(stale) == [*(message["content"] for message in chat(1)), "again"]
    assert other.forget(user_id="ann") == ["s"]


@pytest.mark.parametrize("first_use", [lambda s: s.add("user", "mine"), lambda s: s.board("b").post("mine")])
@pytest.mark.parametrize("owner", ["bob", None])
def test_a_stale_handle_cannot_reach_the_next_owner_of_its_id(store, open_memory, owner, first_use):
    stale = open_memory(store).session("s", user_id="ann")
    stale.add("user", "hello")
    other = open_memory(store)
    other.forget(session_id="s")
    first_use(other.session("s", user_id=owner))
    before = tables(store)
    for use in (
        lambda: stale.add("user", "hello"),
        lambda: stale.build("Well?"),
        lambda: stale.switch_scene("bar"),
        lambda: stale.board("b").post("hello"),
        stale.transcript,
        stale.dump,
        stale.clear,
    ):
        with pytest.raises(ScopeError):
            use()
    assert tables(store) == before


def test_namespaces_share_nothing(store, open_memory):
    one, other = (open_memory(store, namespace=name) for name in ("one", "other"))
    plant(one.session("s", user_id="ann"))
    one.session("t", user_id="ann").extend(chat(1, days_ago=90))
    assert other.sessions() == other.sessions("ann") == other.board("kitchen").entries() == []
    other.session("s", user_id="bob").add("user", "hello")
    assert SECRET not in shown(
        other.session("new", user_id="ann", boards=["kitchen"]).build("What can I eat?")
    )
    assert other.forget(user_id="ann") == []
    assert other.forget(session_id="s") == ["s"]
    open_memory(store, namespace="other", policy=MONTH)
    assert [len(texts(one.session(name, user_id="ann"))) for name in "st"] == [51, 2]


def test_no_copy_survives_in_the_files_unused_space(sqlite_store, open_memory):
    """SQLite leaves such copies only now and then, as it moves rows between pages, so these are planted."""
    memory = open_memory(sqlite_store)
    memory.session("s").extend(chat(200, about=SECRET))
    copy = "CREATE TABLE copy AS SELECT data FROM contextmode_events"
    execute(sqlite_store, "PRAGMA secure_delete=OFF", copy, "DROP TABLE copy")
    memory.forget(session_id="s")
    assert SECRET.encode() not in all_bytes(sqlite_store)


def test_a_reader_that_keeps_a_copy_is_reported_and_a_second_forget_finishes(
    tmp_path, sqlite_store, open_memory
):
    memory = open_memory(f"{sqlite_store}?timeout=0.2")
    memory.session("s").add("user", SECRET)
    with closing(sqlite3.connect(tmp_path / "memory.db")) as reader:
        reader.executescript("BEGIN; SELECT * FROM contextmode_events")
        with pytest.raises(StoreError, match="Erase again"):
            memory.forget(session_id="s")
    assert SECRET.encode() in all_bytes(sqlite_store)
    memory.forget(session_id="s")
    assert SECRET.encode() not in all_bytes(sqlite_store)


def test_erasing_nothing_does_not_rewrite_the_file(sqlite_store, open_memory):
    memory = open_memory(sqlite_store)
    memory.session("s").add("user", "hello")
    rewrites = execute(sqlite_store, "PRAGMA schema_version")
    memory.forget(user_id="nobody")
    memory.session("s", scene="unused").clear()
    assert execute(sqlite_store, "PRAGMA schema_version") == rewrites
    memory.forget(session_id="s")
    assert execute(sqlite_store, "PRAGMA schema_version") != rewrites


def test_writers_outwait_a_rewrite_that_is_longer_than_their_timeout(tmp_path, sqlite_store, open_memory):
    session = open_memory(f"{sqlite_store}?timeout=0.05").session("s")
    execute(sqlite_store, f"INSERT INTO contextmode_meta VALUES ('rewrite owed', '{time.time()}')")
    with closing(sqlite3.connect(tmp_path / "memory.db", check_same_thread=False)) as rewriter:
        rewriter.execute("BEGIN IMMEDIATE")
        threading.Timer(0.5, rewriter.rollback).start()
        session.add("user", "hello")
    assert texts(session) == ["hello"]


def test_erasers_and_writers_side_by_side(store):
    def work(worker):
        with ContextMode(store) as memory:
            for number in range(15):
                memory.session(f"kept {worker}").add("user", str(number))
                doomed = memory.session(f"doomed {worker}", user_id="ann")
                doomed.add("user", SECRET)
                doomed.board("b").update(str(number % 3), lambda old: [*old, SECRET], default=[])
                memory.forget(user_id="ann")
            return texts(memory.session(f"kept {worker}"))

    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(work, range(4))) == [list(map(str, range(15)))] * 4
    assert SECRET.encode() not in all_bytes(store)


def test_a_session_in_use_loses_what_expires_and_keeps_the_rest(store, open_memory, pass_days):
    memory = open_memory(store, policy=MONTH, llm=first_line)
    session = memory.session("s", user_id="ann")
    session.pin("Quote euros.")
    session.extend([*chat(22, days_ago=29, about=SECRET), *chat(2)])
    assert memory.flush(PATIENCE) and summaries(session)
    pass_days(2)
    assert "Quote euros." in shown(session.build("Well?"))
    assert texts(session) == [message["content"] for message in chat(2)]
    assert memory.flush(PATIENCE)
    assert SECRET.encode() not in all_bytes(store)


def test_the_hourly_sweep_takes_idle_sessions_and_their_ids(store, open_memory, pass_days, monkeypatch):
    monkeypatch.setattr(retention, "_SWEEP_SECONDS", 0)
    memory = open_memory(store, policy=MONTH)
    idle = memory.session(f"chat of {SECRET}", user_id=SECRET)
    idle.pin("Quote euros.")
    idle.extend(chat(2))
    memory.session("only switched", user_id=SECRET).switch_scene("bar")
    memory.session("only posted", user_id=SECRET).board("b").post(SECRET)
    assert memory.flush(PATIENCE) and len(memory.sessions()) == 3
    pass_days(31)
    memory.session("another").build("Well?")
    assert memory.flush(PATIENCE)
    assert memory.sessions() == []
    assert SECRET.encode() not in all_bytes(store)
    with pytest.raises(ScopeError):
        memory.session(idle.id, user_id="bob")
    idle.add("user", "I am back.", at=NOW)
    assert "Quote euros." in shown(idle.build())
    assert memory.forget(user_id=SECRET) == [idle.id]
    assert not any(tables(store).values())


@pytest.mark.parametrize("trimmed", [0, 3, 5])
@pytest.mark.parametrize("recent_turns", [0, 1, 3])
def test_a_resent_history_brings_nothing_back(store, open_memory, pass_days, recent_turns, trimmed):
    def undated(messages):
        return [{**message, "at": None} for message in messages]

    old, recent = chat(3, about=SECRET), [{**message, "at": NOW} for message in chat(recent_turns)]
    session = open_memory(store, policy=MONTH).session("s")
    session.reconcile(old)
    pass_days(20)
    session.reconcile(old + recent)
    pass_days(20)
    for new in undated(chat(2, about="the orchard")):
        recent.append({**new, "at": NOW})
        session.reconcile(undated(old[trimmed:]) + recent)
        assert texts(session) == [message["content"] for message in recent]
    session.import_history(undated(old))
    assert SECRET not in repr(session.dump())
