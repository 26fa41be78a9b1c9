"""Child processes, stand-in models, and looking into a store from outside."""

import multiprocessing
import os
import subprocess
import sys
import threading
import traceback
from datetime import UTC, datetime, timedelta

import pytest
from sqlalchemy import MetaData, NullPool, create_engine, make_url

NOW = datetime(2031, 5, 4, tzinfo=UTC)
PATIENCE = 120

# Closing a file drops all of a process's locks on it, SQLite's included, so another process reads it.
_READ_FILES = """
import pathlib, sys
path = pathlib.Path(sys.argv[1])
for file in path.parent.glob(path.name + "*"):
    if not file.name.endswith("-shm"):
        sys.stdout.buffer.write(file.read_bytes())
"""


class Child:
    """A forked process that runs `work`, with this one's imports and tokenizer already loaded."""

    def __init__(self, work, *arguments):
        context = forking()
        self._outcome, sender = context.Pipe(duplex=False)
        self.process = context.Process(target=_report, args=(sender, work, arguments), daemon=True)
        self.process.start()
        sender.close()

    def result(self):
        try:
            assert self._outcome.poll(PATIENCE), "the child hangs"
            failure, value = self._outcome.recv()
        finally:
            self.kill()
        assert not failure, failure
        return value

    def kill(self):
        self.process.kill()
        self.process.join()


def _report(sender, work, arguments):
    try:
        sender.send((None, work(*arguments)))
    except BaseException:
        sender.send((traceback.format_exc(), None))


def forking():
    if not hasattr(os, "fork"):
        pytest.skip("this system cannot fork")
    return multiprocessing.get_context("fork")


def results(children):
    try:
        return [child.result() for child in children]
    finally:
        for child in children:
            child.kill()


class Held:
    """A model whose answers wait for `release`."""

    def __init__(self, model):
        self._model = model
        self.called, self.release = threading.Event(), threading.Event()

    def __call__(self, given):
        self.called.set()
        assert self.release.wait(PATIENCE)
        return self._model(given)


def first_line(messages):
    """An `llm` that summarises a stretch as its first line, and finds no facts."""
    return "[]" if "JSON" in messages[0]["content"] else messages[1]["content"].splitlines()[1][:150]


def letter_counts(texts):
    return [[1 + text.count(letter) for letter in "aeiost"] for text in texts]


def chat(turns, *, days_ago=0, about="the garden"):
    at = datetime.now(UTC) - timedelta(days=days_ago)
    return [
        {"role": role, "content": text, "at": at}
        for turn in range(turns)
        for role, text in (
            ("user", f"Tell me more about {about}, part {turn}."),
            ("assistant", f"Part {turn} of {about} has roses along the wall and a pond near the gate."),
        )
    ]


def texts(session):
    return [row["content"] for row in session.transcript()]


def events(session, kind):
    return [event["data"] for event in session.dump()["events"] if event["kind"] == kind]


def summaries(session):
    return [record for record in events(session, "record") if record["kind"] == "summary"]


def execute(store, *statements):
    with create_engine(store, poolclass=NullPool, isolation_level="AUTOCOMMIT").connect() as connection:
        for statement in statements:
            result = connection.exec_driver_sql(statement)
        return result.all() if result.returns_rows else None


def tables(store):
    """Every row of every table but the store's own settings and the numbers of its erasures."""
    found = MetaData()
    with create_engine(store, poolclass=NullPool).connect() as connection:
        found.reflect(connection)
        return {
            name.removeprefix("contextmode_"): sorted(
                map(tuple, connection.execute(table.select())), key=repr
            )
            for name, table in found.tables.items()
            if name not in ("contextmode_meta", "contextmode_fences")
        }


def all_bytes(store):
    """What the tables hold, and on SQLite every byte of its files too."""
    found, url = repr(tables(store)).encode(), make_url(store)
    if url.get_backend_name() == "sqlite":
        found += subprocess.check_output([sys.executable, "-S", "-c", _READ_FILES, url.database])
    return found
