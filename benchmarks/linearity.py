"""Whether the time to read text grows in step with its length, on the most awkward input we can generate.

Run `python -m benchmarks.linearity`. Each input is timed at two lengths. A growth of 1 is linear, and
quadratic time would show as 8.
"""

import json
import random
import tempfile
import time
import timeit
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

from contextmode import InputError
from contextmode.distill.rules import load_rules
from contextmode.evaluate import read_transcript
from contextmode.text.redact import Redactor
from contextmode.text.sentences import split_sentences
from tests.support.generated import PIECES, mixture, run_of

SHORT, LONG = 10_000, 80_000
# Below this, the timer's noise is larger than the growth.
FLOOR_SECONDS = 0.002

Inputs = dict[str, Callable[[int], str]]


def text_inputs() -> Inputs:
    chance = random.Random(6)
    units = [*PIECES, *(mixture(chance, 2) for _ in range(40)), mixture(chance, 500)]
    return {ascii(unit)[:30]: partial(run_of, unit) for unit in units}


def file_inputs() -> Inputs:
    message = json.dumps({"role": "user", "content": "hello", "at": "2031-05-04 09:00"})
    chat = json.dumps({"messages": [json.loads(message)]})
    return {
        "JSON Lines": partial(run_of, message + "\n"),
        "one array": lambda length: f"[{run_of(message + ',', length)}{message}]",
        "many conversations": partial(run_of, chat + "\n"),
        "one long message": lambda length: message.replace("hello", "x" * length),
        "one long date": lambda length: message.replace("2031", run_of("1 ", length)),
        **{ascii(unit): partial(run_of, unit) for unit in ("[", "{}\n", "{} ", "\n", '{"messages":')},
    }


def read_file(path: Path, text: str) -> None:
    path.write_text(text)
    with suppress(InputError):
        read_transcript(path)


def seconds(read: Callable[[str], object], text: str) -> float:
    return min(timeit.repeat(partial(read, text), timer=time.process_time, number=1, repeat=2))


def report(name: str, read: Callable[[str], object], inputs: Inputs) -> None:
    times = {label: (seconds(read, make(SHORT)), seconds(read, make(LONG))) for label, make in inputs.items()}
    growth = {
        label: long / max(short * LONG / SHORT, FLOOR_SECONDS) for label, (short, long) in times.items()
    }
    worst, slowest = max(growth, key=growth.__getitem__), max(times, key=lambda label: times[label][1])
    per_million = times[slowest][1] * 1e6 / LONG
    print(
        f"| {name} | {len(inputs)} | {growth[worst]:.1f} ({worst}) | {per_million:.2f} ({slowest}) |",
        flush=True,
    )


def main() -> None:
    print("| Reader | Inputs | Worst growth | Most seconds per million characters |\n|---|---|---|---|")
    report("rules", partial(load_rules().extract, role="user"), text_inputs())
    report("sentences", split_sentences, text_inputs())
    report("redaction", Redactor("personal", b"key").mask, text_inputs())
    with tempfile.TemporaryDirectory() as folder:
        report("transcripts", partial(read_file, Path(folder, "chat.json")), file_inputs())


if __name__ == "__main__":
    main()
