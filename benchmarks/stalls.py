"""Whether users hold each other up: many async turns at once, an erasure in a large file, and blocked writers.

python -m benchmarks.stalls [--postgres URL] [--megabytes 400]
"""

import argparse
import asyncio
import sqlite3
import tempfile
import time
import uuid
from collections.abc import Awaitable, Callable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np
from sqlalchemy import NullPool, create_engine, make_url

from contextmode import ContextMode, Policy, Session

POLICY = Policy(max_tokens=2000)
USERS, TURNS = 200, 3
PATIENCE_SECONDS = 120
WRITERS = 40
WRITE_EVERY_SECONDS = 2
READ_EVERY_SECONDS = 0.015
RESETS = 100
WATCHED_SECONDS = 5
TARGET = 5

_FILE_BYTES = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
_COPY_SESSION = """
INSERT INTO contextmode_sessions (key, owner, namespace, id, user_id, scene, time)
VALUES (:key, :key, 'default', :key, NULL, 'default', 1.5)"""
_COPY_EVENTS = """
INSERT INTO contextmode_events (session, seq, owner, tick, kind, scene, time, data, native, blob)
SELECT :key, seq, :key, tick, kind, scene, time, data, native, blob FROM template"""


def chat(turns: int) -> list[dict[str, str]]:
    answer = (
        "The path follows the river past the old mill, then climbs through beech woods to the ridge. " * 6
    )
    return [
        {"role": role, "content": text}
        for turn in range(turns)
        for role, text in (("user", f"What is stage {turn} of the walk like?"), ("assistant", answer))
    ]


async def many_users(store: object) -> str:
    """Each user's `documents` function waits, uses a thread of the loop's executor, and reads the session."""
    memory = ContextMode(store, policy=POLICY)

    async def model(messages: list[dict[str, str]]) -> str:
        await asyncio.sleep(0.05)
        return "It is steep." if "The ridge is steep." in repr(messages) else "No document came."

    async def converse(user: int) -> bool:
        session = await memory.asession(f"many {user}", user_id=f"many {user}")

        async def documents(question: str) -> list[str]:
            await asyncio.to_thread(time.sleep, 0.005)
            await session.asearch(question)
            return ["The ridge is steep."]

        for turn in range(TURNS):
            await session.areply(f"How steep is ridge {turn}?", model, documents=documents)
        return [row["content"] for row in await session.atranscript()][1::2] == ["It is steep."] * TURNS

    started = time.perf_counter()
    talks = [asyncio.create_task(converse(user)) for user in range(USERS)]
    done, _ = await asyncio.wait(talks, timeout=PATIENCE_SECONDS)
    finished = sum(talk.result() for talk in done)
    memory.close()
    return (
        f"{finished} of {USERS} async users finished {TURNS} turns in {time.perf_counter() - started:.1f} s"
    )


async def read_during(
    reader: Session, writers: list[Session], event: Callable[[], Awaitable[object]]
) -> list[float]:
    """The milliseconds that each of a reader's builds took while `event` ran, and other users wrote now and then."""

    async def write(number: int) -> None:
        await asyncio.wait([running], timeout=WRITE_EVERY_SECONDS * number / len(writers))
        while not running.done():
            await writers[number].aadd("user", "Is it far?")
            await asyncio.wait([running], timeout=WRITE_EVERY_SECONDS)

    async def read(number: int) -> float:
        started = time.perf_counter()
        await reader.abuild(f"What was stage {number % 50} like?")
        return 1000 * (time.perf_counter() - started)

    running, reads = asyncio.ensure_future(event()), []
    writing = asyncio.gather(*map(write, range(len(writers))))
    while not running.done():
        # No read waits for the one before, or a stall would count as a single slow read among hundreds.
        reads.append(asyncio.create_task(read(len(reads))))
        await asyncio.sleep(READ_EVERY_SECONDS)
    await asyncio.gather(running, writing)
    return await asyncio.gather(*reads)


async def compare(memory: ContextMode, events: dict[str, Callable[[], Awaitable[object]]]) -> list[str]:
    reader = memory.session("reader", user_id="reader")
    reader.extend(chat(50))
    reader.build("Is it far?")
    writers = [
        memory.session(f"writer {number}", user_id=f"writer {number // 2}") for number in range(WRITERS)
    ]
    for writer in writers:
        writer.add("user", "Hello.")
    usual = np.percentile(await read_during(reader, writers, lambda: asyncio.sleep(WATCHED_SECONDS)), 99)
    lines = []
    for name, event in events.items():
        taken = await read_during(reader, writers, event)
        ratio = np.percentile(taken, 99) / usual
        lines.append(
            f"{name}: p99 of {len(taken)} reads {ratio * usual:.1f} ms, usually {usual:.1f} ms, "
            f"{ratio:.1f} times ({'within' if ratio <= TARGET else 'OVER'} {TARGET}); slowest {max(taken):.0f} ms"
        )
    return lines


def fill(path: Path, megabytes: int) -> None:
    """Sessions to erase, with copies of another between them until the file has its size."""
    with ContextMode(path) as memory, closing(sqlite3.connect(path)) as raw:
        memory.session("template").extend(chat(100))
        raw.executescript(
            "PRAGMA synchronous=OFF; CREATE TEMP TABLE template AS SELECT * FROM contextmode_events"
        )
        for number in range(RESETS):
            memory.session(f"doomed {number}", user_id=f"doomed {number}").extend(chat(50))
            with raw:
                while raw.execute(_FILE_BYTES).fetchone()[0] < megabytes * 1e6 * (number + 1) / RESETS:
                    copy = {"key": uuid.uuid4().hex}
                    raw.execute(_COPY_SESSION, copy)
                    raw.execute(_COPY_EVENTS, copy)
        memory.session("long", user_id="long").extend(chat(5000))


async def erasure(path: Path) -> list[str]:
    memory, resets = ContextMode(path, policy=POLICY), {}

    async def reset(name: str, ids: list[str]) -> None:
        deadline = time.monotonic() + WATCHED_SECONDS
        for id in ids:
            started = time.perf_counter()
            await (await memory.asession(id, user_id=id)).aclear()
            resets.setdefault(name, []).append(1000 * (time.perf_counter() - started))
            if time.monotonic() > deadline:
                break

    doomed = {"100 messages": [f"doomed {number}" for number in range(RESETS)], "10,000 messages": ["long"]}
    lines = await compare(
        memory, {f"resets of {name}": partial(reset, name, ids) for name, ids in doomed.items()}
    )
    memory.close()
    return [*lines, *(f"a reset of {name} takes {median(taken):.0f} ms" for name, taken in resets.items())]


async def blocked_writers(store: str) -> list[str]:
    """Another program holds the rows of every user who writes."""
    theirs = "SELECT owner FROM contextmode_sessions WHERE starts_with(user_id, 'writer')"

    async def block() -> None:
        with connection.begin():
            connection.exec_driver_sql(f"SELECT 1 FROM contextmode_owners WHERE key IN ({theirs}) FOR UPDATE")
            await asyncio.sleep(WATCHED_SECONDS)

    with (
        ContextMode(store, policy=POLICY) as memory,
        create_engine(store, poolclass=NullPool).connect() as connection,
    ):
        return await compare(memory, {f"behind {WRITERS} blocked writers": block})


@contextmanager
def scratch_schema(server: str) -> Iterator[str]:
    url, schema = make_url(server).set(drivername="postgresql+psycopg"), f"stalls_{uuid.uuid4().hex}"
    with create_engine(url, poolclass=NullPool, isolation_level="AUTOCOMMIT").connect() as connection:
        connection.exec_driver_sql(f"CREATE SCHEMA {schema}")
        try:
            yield url.update_query_dict({"options": f"-csearch_path={schema}"}).render_as_string(
                hide_password=False
            )
        finally:
            connection.exec_driver_sql(f"DROP SCHEMA {schema} CASCADE")


def show(store: str, lines: list[str]) -> None:
    for line in lines:
        print(f"{store}, {line}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--postgres", help="the URL of a scratch PostgreSQL database")
    parser.add_argument("--megabytes", type=int, default=400, help="the size of the SQLite file")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        fill(path := Path(folder, "large.db"), options.megabytes)
        show(f"SQLite of {path.stat().st_size / 1e6:.0f} MB", asyncio.run(erasure(path)))
        show("SQLite", [asyncio.run(many_users(path))])
    if options.postgres:
        with scratch_schema(options.postgres) as store:
            show("PostgreSQL", asyncio.run(blocked_writers(store)))
            show("PostgreSQL", [asyncio.run(many_users(store))])


if __name__ == "__main__":
    main()
