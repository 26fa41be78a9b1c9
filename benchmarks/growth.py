"""Growth: does a larger budget give a better prompt? This measures no model's answers.

    python -m benchmarks.growth DATA_DIR
    python -m benchmarks.growth DATA_DIR --chats 1 3 --budget 4000 8000

Every budget is scored on the same turns and the same questions, beside a window of that budget. It exits with
an error if a figure of ours falls as the budget grows.
"""

import argparse
from collections.abc import Callable, Sequence
from functools import cache, partial
from itertools import pairwise
from pathlib import Path
from statistics import fmean

from benchmarks.ordinary import SETS
from benchmarks.retention import measure
from benchmarks.suites import SUITES, Case, Messages
from contextmode import Policy
from contextmode.evaluate import PolicySystem, System, Window, run
from contextmode.evaluate.measures import Scorer
from contextmode.text.tokens import load_tokenizer

BUDGETS = (2000, 4000, 8000, 16000, 32000, 64000)
# One question or turn in a few hundred can go either way with where the window happens to step.
_NOISE = 0.005
_count = cache(load_tokenizer().count)


def reuse(chats: Sequence[Messages], every: int, system: System) -> float:
    """The mean reuse of one in `every` replies, those whose history fits the budget included."""
    scores = []
    for chat in chats:
        replies = [after for after, message in enumerate(chat) if after and message["role"] == "assistant"]
        sample, scorer = replies[every - 1 :: every], Scorer(chat, system.max_tokens, False, _count)
        # `run` scores only the turns that are over the budget, which would be other turns at each budget.
        for after, (_, prompt) in zip(sample, run(system, chat, turns=sample, count=_count), strict=True):
            if (score := scorer.score(after, prompt).reuse) is not None:
                scores.append(score)
    return fmean(scores)


def retention(cases: Sequence[Case], system: System) -> float:
    return fmean(outcome.passed for _, outcome in measure(system, cases))


def main() -> None:
    options = _parse_arguments()
    beam, cases = SETS["beam"].load(options.data), list(SUITES["beam"].load(options.data, "all"))
    rows: dict[str, Callable[[System], float]] = {
        "reuse, prefeval_filler": partial(reuse, SETS["prefeval_filler"].load(options.data), 1),
        "reuse, beam": partial(reuse, [beam[number] for number in options.chats], options.every),
        "retention, beam": partial(retention, [cases[number] for number in options.chats]),
        "retention, locomo": partial(retention, list(SUITES["locomo"].load(options.data, "confirm"))),
    }
    print(f"{'contextmode/window':<24}", *(f"{budget:>11,}" for budget in options.budget))
    falls = []
    for name, score in rows.items():
        ours = [score(PolicySystem(Policy(max_tokens=budget))) for budget in options.budget]
        window = [score(Window(budget, _count)) for budget in options.budget]
        print(f"{name:<24}", *(f"{a:.3f}/{b:.3f}" for a, b in zip(ours, window, strict=True)), flush=True)
        falls += [name] if any(later < earlier - _NOISE for earlier, later in pairwise(ours)) else []
    if falls:
        raise SystemExit(f"These fall as the budget grows: {'; '.join(falls)}.")


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path, help="the folder of data sets")
    parser.add_argument("--budget", nargs="+", type=int, default=BUDGETS, help="in rising order")
    parser.add_argument(
        "--chats", nargs="+", type=int, default=range(1, 10, 2), help="BEAM's, counting from 0"
    )
    parser.add_argument("--every", type=int, default=2, help="score only one of BEAM's turns in so many")
    return parser.parse_args()


if __name__ == "__main__":
    main()
