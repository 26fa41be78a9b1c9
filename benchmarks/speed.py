"""Speed: the median time of one turn through each interface, beside the peers in the same run.

python -m benchmarks.speed DATA_DIR [--text chat questions chinese] [--sizes 100 1000 10000]
"""

import argparse
import random
import time
from collections.abc import Iterator, Mapping
from itertools import cycle, islice
from pathlib import Path
from statistics import fmean, median

from benchmarks import turns
from benchmarks.suites import crosswoz, locomo
from benchmarks.turns import Start, Turn

SYSTEMS: dict[str, Start] = {
    "core": turns.core,
    "middleware": turns.middleware,
    "chat history": turns.chat_history,
    "llamaindex plugin": turns.llamaindex_plugin,
    "trim_messages, exact": turns.trim_exact,
    "trim_messages, estimate": turns.trim_estimate,
    "llamaindex Memory": turns.llamaindex_memory,
}
PEERS = {
    "core": ("trim_messages, exact", "llamaindex Memory"),
    "middleware": ("trim_messages, exact",),
    "chat history": ("trim_messages, exact",),
    "llamaindex plugin": ("llamaindex Memory",),
}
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
    parser.add_argument("--text", nargs="+", choices=TEXTS, default=list(TEXTS))
    parser.add_argument("--sizes", nargs="+", type=int, default=[100, 1000, 10_000])
    parser.add_argument("--budget", type=int, default=4000)
    parser.add_argument("--turns", type=int, default=40)
    options = parser.parse_args()
    for text in options.text:
        for size in options.sizes:
            history, script = conversation(options.data, text, size)
            systems = {name: start(history, options.budget) for name, start in SYSTEMS.items()}
            times = interleaved(systems, script, options.turns)
            print(
                f"\n{text}, {size} messages, budget {options.budget}: median and mean ms, and speed against the peer"
            )
            for name, taken in times.items():
                peer = min((median(times[peer]) for peer in PEERS.get(name, ())), default=None)
                ratio = f"{peer / median(taken):.1f}x" if peer else ""
                print(f"  {name:<26}{median(taken):>8.2f}{fmean(taken):>8.2f}{ratio:>8}", flush=True)


if __name__ == "__main__":
    main()
