"""Speed: the median time of one turn through each interface, on a SQLite file, beside the peers in the same run.

python -m benchmarks.speed DATA_DIR [--text chat questions chinese] [--cases MESSAGES:BUDGET ...]
"""

import argparse
import random
import tempfile
import time
from collections.abc import Iterator, Mapping
from itertools import cycle, islice, product
from pathlib import Path
from statistics import fmean, median

from benchmarks import turns
from benchmarks.suites import crosswoz, locomo
from benchmarks.turns import Start, Turn

SYSTEMS: dict[str, Start] = {
    "prepare and record": turns.graph_node,
    "middleware": turns.middleware,
    "chat history": turns.chat_history,
    "trim_messages": turns.trim_exact,
    "llamaindex plugin": turns.llamaindex_plugin,
    "llamaindex Memory": turns.llamaindex_memory,
    "core": turns.core,
}
PEERS = {
    **dict.fromkeys(("prepare and record", "middleware", "chat history"), "trim_messages"),
    "llamaindex plugin": "llamaindex Memory",
}
TARGETS = {"100:4000": 2, "1000:4000": 3, "1000:16000": 5, "5000:32000": 8}
"""How many times as fast as its peer a plugin should be, by messages and budget."""
TEXTS = ("chat", "questions", "chinese")
_WARM_UP = 3


def conversation(folder: Path, text: str, size: int) -> tuple[list[str], Iterator[tuple[str, str]]]:
    """A history, and the turns that follow it. With "questions", every turn asks about the past."""
    cases = list((crosswoz if text == "chinese" else locomo)(folder, "all"))
    texts = cycle([message["content"] for case in cases for message in case.messages])
    history = list(islice(texts, size))
    asked = (
        cycle([probe.question for case in cases for probe in case.probes]) if text == "questions" else texts
    )
    return history, zip(asked, texts, strict=False)


def interleaved(
    systems: Mapping[str, Turn], script: Iterator[tuple[str, str]], count: int
) -> dict[str, list[float]]:
    """Each system's milliseconds for each turn. They take every turn one after another."""
    times: dict[str, list[float]] = {name: [] for name in systems}
    shuffle = random.Random(0)
    for question, reply in islice(script, _WARM_UP + count):
        # Whichever runs next finds the processor's caches as the last one left them, so the order varies.
        for name, turn in shuffle.sample(list(systems.items()), len(systems)):
            started = time.perf_counter()
            turn(question, reply)
            times[name].append(1000 * (time.perf_counter() - started))
    return {name: taken[_WARM_UP:] for name, taken in times.items()}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path, help="the folder of data sets")
    parser.add_argument("--text", nargs="+", choices=TEXTS, default=["chat"])
    parser.add_argument("--cases", nargs="+", default=list(TARGETS))
    parser.add_argument("--turns", type=int, default=60)
    options = parser.parse_args()
    for text, case in product(options.text, options.cases):
        size, budget = map(int, case.split(":"))
        history, script = conversation(options.data, text, size)
        with tempfile.TemporaryDirectory() as folder:
            systems = {name: start(history, budget, Path(folder, name)) for name, start in SYSTEMS.items()}
            times = interleaved(systems, script, options.turns)
        target = f", target {TARGETS[case]}x" if case in TARGETS else ""
        print(
            f"\n{text}, {size} messages, budget {budget}{target}: median and mean ms, and speed against the peer"
        )
        for name, taken in times.items():
            ratio = f"{median(times[PEERS[name]]) / median(taken):.1f}x" if name in PEERS else ""
            print(f"  {name:<26}{median(taken):>8.2f}{fmean(taken):>8.2f}{ratio:>8}", flush=True)


if __name__ == "__main__":
    main()
