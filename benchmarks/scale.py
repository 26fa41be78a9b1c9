"""Speed and memory away from the usual case: large sessions, stores and budgets, cold starts and imports.

python -m benchmarks.scale DATA_DIR [--postgres URL] [--only NAME ...]
"""

import argparse
import json
import resource
import subprocess
import sys
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import cycle
from pathlib import Path
from statistics import median

from benchmarks.suites import read
from contextmode import ContextMode, Policy

BUDGET = 4000
TURNS = 40

_IMPORT = "import time; started = time.perf_counter(); import {}; print(time.perf_counter() - started)"
_FIRST_BUILD = """
import sys, time
from contextmode import ContextMode
from contextmode.text.tokens import load_tokenizer
load_tokenizer().count("warm")
started = time.perf_counter()
ContextMode(sys.argv[1]).session("chat").build(sys.argv[2]).to_openai()
print(time.perf_counter() - started)
"""
_FIRST_TRIM = """
import json, sys, time
from benchmarks.turns import trim_exact
turn = trim_exact(json.load(open(sys.argv[1])), 4000)
started = time.perf_counter()
turn(sys.argv[2], "")
print(time.perf_counter() - started)
"""
_MEMORY = "import sys; from benchmarks.scale import {0}; {0}(sys.argv[1], sys.argv[2])"


@dataclass
class Bench:
    data: Path
    folder: Path
    postgres: str | None

    def compare(self, name: str, ours: Callable[..., object], size: int = 1000, budget: int = BUDGET) -> str:
        """`ours` makes a turn from a history's texts. The peers get the same history and turns."""
        from benchmarks import speed, turns

        history, script = speed.conversation(self.data, "chat", size)
        systems = {"ours": ours(history), "trim_messages": turns.trim_exact(history, budget)}
        times = speed.interleaved(systems, script, TURNS)
        return f"{name}: " + ", ".join(f"{system} {median(taken):.2f} ms" for system, taken in times.items())


def long_session(bench: Bench) -> Iterator[str]:
    from benchmarks import speed

    for system, text in (
        ("core", "chat"),
        ("core", "questions"),
        ("llamaindex plugin", "chat"),
        ("chat history", "chat"),
    ):
        (small, script), (large, _) = (speed.conversation(bench.data, text, size) for size in (1000, 100_000))
        start = speed.SYSTEMS[system]
        systems = {"small": start(small, BUDGET, None), "large": start(large, BUDGET, None)}
        short, long = map(median, speed.interleaved(systems, script, TURNS).values())
        yield f"100,000 messages, {system}, {text}: {long:.2f} ms, {long / short:.1f}x the {short:.2f} ms at 1,000"


def large_budget(bench: Bench) -> Iterator[str]:
    from benchmarks import turns

    yield bench.compare(
        "budget 100,000, 10,000 messages", lambda texts: turns.core(texts, 100_000), 10_000, 100_000
    )


def stores(bench: Bench) -> Iterator[str]:
    from benchmarks import turns

    def on(store: object) -> Callable[..., object]:
        def start(texts: list[str]) -> object:
            session = ContextMode(store, namespace=uuid.uuid4().hex).session("chat")
            session.extend(turns.as_dicts(texts))
            return turns.on_session(session)

        return start

    yield bench.compare("SQLite file", on(bench.folder / "file.db"))
    if bench.postgres:
        yield bench.compare("PostgreSQL", on(bench.postgres))
    crowded = ContextMode(bench.folder / "crowded.db")
    for number in range(50_000):
        crowded.session(number, user_id=number).add("user", f"Message number {number} is about nothing much.")
    yield bench.compare("SQLite file with 50,000 sessions", on(bench.folder / "crowded.db"))
    started = time.perf_counter()
    crowded.forget(user_id=7)
    yield f"forget in that file: {time.perf_counter() - started:.2f} s"


def earlier_sessions(bench: Bench) -> Iterator[str]:
    from benchmarks import speed, turns

    past, _ = speed.conversation(bench.data, "chat", 20_000)
    for recall in ("scene", "user"):
        memory = ContextMode(policy=Policy(recall=recall))
        for number in range(1000):
            memory.session(number, user_id="u").extend(turns.as_dicts(past[20 * number : 20 * number + 20]))

        def start(texts: list[str], memory: ContextMode = memory) -> object:
            session = memory.session("chat", user_id="u")
            session.extend(turns.as_dicts(texts))
            return turns.on_session(session)

        yield bench.compare(f'1,000 earlier sessions, recall="{recall}"', start)


def tool_results(bench: Bench) -> Iterator[str]:
    from langchain_core.messages import convert_to_messages, trim_messages

    ours, theirs = [], []
    for run in read(bench.data, "swe_gym"):
        memory, history, waiting = ContextMode(policy=Policy(max_tokens=16_000)), [], []
        session, count = memory.session("run"), memory.tokenizer.count
        for message in run["messages"]:
            waiting.append(
                {key: value for key, value in message.items() if value is not None or key == "content"}
            )
            if message["role"] == "tool":
                history += convert_to_messages(waiting)
                started = time.perf_counter()
                session.extend(waiting)
                session.build().to_openai()
                between = time.perf_counter()
                trim_messages(
                    history,
                    max_tokens=16_000,
                    token_counter=lambda kept, count=count: sum(count(m.content) + 3 for m in kept),
                    include_system=True,
                )
                ours.append(between - started)
                theirs.append(time.perf_counter() - between)
                waiting = []
    yield f"a SWE-Gym step at 16,000: ours {1000 * median(ours):.2f} ms, trim_messages {1000 * median(theirs):.2f} ms"


def cold_start(bench: Bench) -> Iterator[str]:
    from benchmarks import speed, turns

    history, script = speed.conversation(bench.data, "questions", 10_000)
    store, texts, question = bench.folder / "cold.db", bench.folder / "texts.json", next(script)[0]
    texts.write_text(json.dumps(history))
    with ContextMode(store) as memory:
        started = time.perf_counter()
        memory.session("chat").extend(turns.as_dicts(history))
        yield f"bulk import of 10,000 messages to a file: {time.perf_counter() - started:.2f} s"
    runs = [(_run(_FIRST_BUILD, store, question), _run(_FIRST_TRIM, texts, question)) for _ in range(5)]
    ours, theirs = (1000 * median(map(float, column)) for column in zip(*runs, strict=True))
    yield f"first build of a fresh process, 10,000 messages: ours {ours:.0f} ms, trim_messages {theirs:.0f} ms"


def imports(bench: Bench) -> Iterator[str]:
    for module in ("contextmode", "langchain_core.messages.utils", "llama_index.core.memory"):
        yield f"import {module}: {min(float(_run(_IMPORT.format(module))) for _ in range(3)):.2f} s"


def memory_use(bench: Bench) -> Iterator[str]:
    from benchmarks import speed, turns

    history, _ = speed.conversation(bench.data, "chat", 100_000)
    store, texts = bench.folder / "large.db", bench.folder / "some.json"
    texts.write_text(json.dumps(history[:2000]))
    with ContextMode(store) as memory:
        memory.session("chat").extend(turns.as_dicts(history))
    yield _run(_MEMORY.format("serve_one"), store, texts)
    yield _run(_MEMORY.format("serve_many"), bench.folder / "many.db", texts)


def serve_one(store: str, texts: str) -> None:
    memory = ContextMode(store)
    before, session = _peak_megabytes(), memory.session("chat")
    for text in json.loads(Path(texts).read_text())[:100]:
        session.reply(text, lambda messages: "I see.")
    print(
        f"peak memory serving 100,000 messages: {_peak_megabytes()} MB, of which {before} MB before the session"
    )


def serve_many(store: str, texts: str) -> None:
    memory, lines, peaks = ContextMode(store), cycle(json.loads(Path(texts).read_text())), []
    for number in range(1, 10_001):
        session = memory.session(number, user_id=number)
        session.extend([{"role": role, "content": next(lines)} for role in ("user", "assistant") * 3])
        session.build(next(lines))
        if number % 2500 == 0:
            peaks.append(f"{_peak_megabytes()} MB")
    print(f"peak memory after each 2,500 of 10,000 sessions: {', '.join(peaks)}")


def _peak_megabytes() -> int:
    # Linux's own figure, since `getrusage` keeps the peak of the process that started this one.
    status = Path("/proc/self/status")
    if status.exists():
        return int(status.read_text().split("VmHWM:")[1].split()[0]) // 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 2**20


def _run(code: str, *arguments: object) -> str:
    return subprocess.check_output([sys.executable, "-c", code, *map(str, arguments)], text=True).strip()


CASES = {
    case.__name__: case
    for case in (
        long_session,
        large_budget,
        stores,
        earlier_sessions,
        tool_results,
        cold_start,
        imports,
        memory_use,
    )
}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path, help="the folder of data sets")
    parser.add_argument("--postgres", help="the URL of a scratch PostgreSQL database")
    parser.add_argument("--only", nargs="+", choices=CASES, default=list(CASES))
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        for name in options.only:
            for line in CASES[name](Bench(options.data, Path(folder), options.postgres)):
                print(line, flush=True)


if __name__ == "__main__":
    main()
