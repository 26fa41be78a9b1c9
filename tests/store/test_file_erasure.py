"""Erasing from a SQLite file that is too large to rewrite: nothing stays behind, and the cost follows what goes."""

import random
import re
import time
from collections import Counter
from contextlib import closing

import pytest
from sqlalchemy import create_engine, event

from contextmode import ContextMode, Policy
from contextmode.store import log, rows, scrubbing
from contextmode.store.database import Database
from contextmode.store.schema import events
from tests.store.tools import all_bytes, chat, execute, texts

DAY = 86400


@pytest.fixture(autouse=True)
def every_file_is_large(monkeypatch):
    monkeypatch.setattr(scrubbing, "SMALL_FILE_BYTES", 0)


def engine_with(store, *pragmas):
    engine = create_engine(store)
    for pragma in ("synchronous=OFF", *pragmas):
        event.listen(engine, "connect", lambda driver, _, pragma=pragma: driver.execute(f"PRAGMA {pragma}"))
    return engine


def marks_in(store):
    """Marks have three digits, or the end of one after a page number's byte could pass for another."""
    return set(re.findall(r"<\d{3}>", all_bytes(store).decode("latin-1")))


@pytest.mark.parametrize("seed", range(3))
def test_a_removed_row_leaves_no_copy_whatever_was_removed_around_it(tmp_path, sqlite_store, seed):
    """With plain deletions in place of `rows.remove`, some sessions leave a copy for each of these seeds."""
    chance, live = random.Random(seed), list(range(30))
    with closing(Database(engine_with(sqlite_store))) as database:
        for number in range(30, 130):
            with database.transaction() as connection:
                for seq, session in enumerate(chance.choices(live, k=60), 60 * number):
                    text = f"<{session:03}>" * int(1 + chance.lognormvariate(3.3, 1.3))
                    new = [log.Event(seq, "pin", None, None, text)]
                    log.append(connection, "owner" * 6, f"{session:032}", log.Clock(1, seq), new)
                erased = live.pop(chance.randrange(30))
                rows.remove(connection, events, events.c.session == f"{erased:032}")
            live.append(number)
            assert b"<%03d>" % erased not in (tmp_path / "memory.db").read_bytes()


def test_no_erased_text_or_id_stays_after_claims_posts_and_changes_of_scene(sqlite_store, open_memory):
    chance, said, erased = random.Random(2), {}, set()
    engine = engine_with(sqlite_store, "page_size=1024", "journal_mode=WAL")
    memory, layout = open_memory(engine, tokenizer=len), execute(sqlite_store, "PRAGMA schema_version")
    live = [f"<{number:03}>" for number in range(20)]
    for number in range(20, 140):
        for mark in chance.choices(live, k=6):
            new = [mark * int(1 + chance.lognormvariate(3.3, 1.3)) for _ in range(chance.randint(1, 9))]
            session = memory.session(mark, user_id=mark if mark in memory.sessions(mark) else None)
            session.extend([{"role": "assistant", "content": text} for text in new])
            said.setdefault(mark, []).extend(new)
            match chance.randrange(8):
                case 0:
                    memory.claim(mark, user_id=mark)
                case 1:
                    session.switch_scene(mark * chance.randint(1, 40)).switch_scene("default")
                case 2 | 3:
                    session.board("b").post(new[0], key=mark * chance.randint(1, 9))
        erased.add(mark := live.pop(chance.randrange(20)))
        live.append(f"<{number:03}>")
        memory.forget(**{"user_id" if memory.sessions(mark) else "session_id": mark})
        if number % 20 == 19:
            assert not marks_in(sqlite_store) & erased
    assert execute(sqlite_store, "PRAGMA schema_version") == layout  # A rewrite would have changed it.
    assert execute(sqlite_store, "SELECT min(rowid) FROM contextmode_events")[0][0] > 1000  # It was tidied.
    assert execute(sqlite_store, "PRAGMA integrity_check") == [("ok",)]
    fresh = open_memory(sqlite_store, tokenizer=len)
    kept = {id: texts(fresh.session(id, user_id=user)) for id, user in fresh.owners().items()}
    assert kept == {mark: new for mark, new in said.items() if mark not in erased}


def test_clear_and_expiry_leave_nothing_in_a_large_file(sqlite_store, open_memory, monkeypatch):
    memory = open_memory(sqlite_store, policy=Policy(retention_days=30))
    for mark, days_ago in (("<001>", 0), ("<002>", 29), ("<003>", 0)):
        memory.session(mark, user_id=mark).extend(chat(30, days_ago=days_ago, about=mark))
    (scene := memory.session("<001>", user_id="<001>", scene="<004>")).extend(chat(30, about="<005>"))
    scene.clear()
    assert marks_in(sqlite_store) == {"<001>", "<002>", "<003>"}
    later = time.time() + 2 * DAY
    monkeypatch.setattr(time, "time", lambda: later)
    assert open_memory(sqlite_store, policy=Policy(retention_days=30)).flush()
    assert marks_in(sqlite_store) == {"<001>", "<003>"}


def test_the_space_of_erased_rows_is_used_again(sqlite_store, open_memory):
    memory, pages = open_memory(engine_with(sqlite_store), tokenizer=len), []
    for _ in range(60):
        for id in ("kept", "brief"):
            memory.session(id).extend(chat(1 if id == "kept" else 100), learn=False)
        memory.forget(session_id="brief")
        pages.append(execute(sqlite_store, "PRAGMA page_count")[0][0])
    assert pages[-1] < 1.3 * pages[19]
    assert len(texts(memory.session("kept"))) == 120


def test_an_erasure_costs_no_more_in_a_store_ten_times_the_size(tmp_path):
    def steps_to_erase(sessions):
        """Counted in SQLite's own instructions, which a busy machine does not change."""
        engine, count = engine_with(f"sqlite:///{tmp_path / str(sessions)}"), Counter()
        event.listen(
            engine, "connect", lambda driver, _: driver.set_progress_handler(lambda: count.update("x"), 10)
        )
        with ContextMode(engine, tokenizer=len) as memory:
            for number in range(sessions):
                memory.session(number, user_id=number).extend(chat(5))
            count.clear()
            memory.session(1, user_id=1).clear()
            memory.forget(session_id=2)
            memory.forget(user_id=3)
        return count["x"]

    assert 0 < steps_to_erase(300) < 1.5 * steps_to_erase(30)
