"""A `ContextMode` that is never closed, as in a one-line use, closes the connections that it opened."""

import gc
import subprocess
import sys
import warnings

import pytest
from sqlalchemy import StaticPool, create_engine, text

from contextmode import ContextMode


def use_and_drop(store):
    """The warnings from collecting a memory that has read and written."""
    gc.collect()
    with warnings.catch_warnings(record=True, action="always") as caught:
        memory = ContextMode(store)
        memory.session("chat").add("user", "Hello.")
        memory.itself = memory  # In a cycle, an object may be finalised before its owner.
        del memory
        gc.collect()
    return [str(warning.message) for warning in caught]


def test_a_dropped_memory_closes_its_connections(store):
    assert use_and_drop(store) == []


@pytest.mark.parametrize("name", [":memory:", "shared.db"])
def test_it_closes_only_its_own_connections_to_an_engine(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    engine = create_engine(f"sqlite:///{name}", poolclass=StaticPool)
    assert use_and_drop(engine) == []
    with engine.connect() as connection:
        assert connection.scalar(text("SELECT count(*) FROM contextmode_sessions")) == 1
    engine.dispose()


def test_a_session_outlives_the_memory_that_it_came_from(store):
    session = ContextMode(store).session("chat")
    gc.collect()
    session.add("user", "Hello.")
    assert session.build().find("Hello.")


def test_a_program_that_never_closes_ends_in_silence(store):
    code = "import sys, contextmode; kept = [contextmode.ContextMode(store) for store in (None, sys.argv[1])]"
    command = [sys.executable, "-W", "always::ResourceWarning", "-c", code, str(store)]
    assert subprocess.run(command, capture_output=True, text=True, check=True).stderr == ""
