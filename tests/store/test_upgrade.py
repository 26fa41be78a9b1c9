"""A store of format 1 is brought up to date when it is opened, or read as it is if it cannot be written."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from sqlalchemy import MetaData, NullPool, create_engine, make_url

from contextmode import ContextMode, StoreError
from contextmode.store import migrations, scrubbing
from contextmode.store.address import nested_id, owner_key, session_key
from contextmode.store.schema import FORMAT
from contextmode.view import timeline
from tests.store.tools import NOW, PATIENCE, all_bytes, execute, tables, texts

RELEASED = Path(__file__).parents[1] / "fixtures" / "format1.db"
NESTED = nested_id("trip", "helper")


@pytest.fixture
def old_store(store, tmp_path):
    """The tables and rows of the format 1 file in either database, with a nested session added."""
    copy = shutil.copy(RELEASED, tmp_path / ("memory.db" if store.startswith("sqlite") else "copy.db"))
    if not store.startswith("sqlite"):
        source, target = (create_engine(url, poolclass=NullPool) for url in (f"sqlite:///{copy}", store))
        (layout := MetaData()).reflect(source)
        with source.connect() as reading, target.begin() as writing:
            for table in layout.tables.values():
                for column in table.columns:
                    column.type = column.type.as_generic()
                table.create(writing)
                if found := reading.execute(table.select()).mappings().all():
                    writing.execute(table.insert(), found)
    row = (
        session_key("default", NESTED),
        owner_key("default", "mara"),
        "default",
        NESTED,
        "mara",
        "default",
        1.5,
    )
    execute(store, f"INSERT INTO contextmode_sessions VALUES {row}")
    return store


def format_of(store):
    return int(execute(store, "SELECT value FROM contextmode_meta WHERE name = 'format'")[0][0])


def test_workers_that_start_together_upgrade_it_once_and_lose_nothing(old_store, open_memory):
    before = tables(old_store)["events"]
    with ThreadPoolExecutor(4) as threads:
        workers = list(threads.map(open_memory, [old_store] * 4))
    assert format_of(old_store) == FORMAT and tables(old_store)["events"] == before
    assert [len(texts(worker.session("trip", user_id="mara"))) for worker in workers] == [48] * 4
    assert workers[0].forget(session_id="trip") == ["trip", NESTED]


def test_an_upgrade_that_fails_changes_nothing(old_store, open_memory, monkeypatch):
    before, upgrade = tables(old_store), migrations._UPGRADES[1]
    monkeypatch.setitem(migrations._UPGRADES, 1, lambda connection: upgrade(connection) or 1 / 0)
    with pytest.raises(ZeroDivisionError):
        ContextMode(old_store)
    assert format_of(old_store) == 1 and tables(old_store) == before


def test_messages_of_format_1_are_analysed_again_only_once(old_store, open_memory, monkeypatch):
    memory = open_memory(old_store)
    prompt = (
        (session := memory.session("trip", user_id="mara")).build("Which lighthouse?", now=NOW).to_openai()
    )
    dump = session.dump()
    assert memory.flush(PATIENCE)
    monkeypatch.delattr(timeline, "measure")
    session = open_memory(old_store).session("trip", user_id="mara")
    assert session.build("Which lighthouse?", now=NOW).to_openai() == prompt and session.dump() == dump


def test_a_read_only_backup_is_read_as_it_is(old_store, open_memory):
    url = make_url(old_store)
    if url.get_backend_name() == "sqlite":
        backup = f"sqlite:///file:{Path(url.database).as_posix()}?mode=ro&uri=true"
    else:
        backup = url.update_query_dict(
            {"options": f"{url.query['options']} -cdefault_transaction_read_only=on"}
        )
    session = open_memory(backup, create=False).session("trip", user_id="mara")
    assert session.build("What can I eat?").find("walnuts") and len(texts(session)) == 48
    assert not session._scope.begin_turn().was_erased()
    with pytest.raises(StoreError, match=r"read-?only"):
        session.add("user", "hello")
    assert format_of(old_store) == 1


def test_copies_that_format_1_left_in_unused_space_go_too(tmp_path, sqlite_store, open_memory, monkeypatch):
    monkeypatch.setattr(scrubbing, "SMALL_FILE_BYTES", 0)
    shutil.copy(RELEASED, tmp_path / "memory.db")
    copy = "CREATE TABLE copy AS SELECT data FROM contextmode_events"
    execute(sqlite_store, "PRAGMA secure_delete=OFF", copy, "DROP TABLE copy")
    open_memory(sqlite_store).forget(user_id="mara")
    assert b"walnuts" not in all_bytes(sqlite_store)
