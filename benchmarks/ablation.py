"""What each ranking signal is worth: retention with that signal alone turned off.

python -m benchmarks.ablation DATA_DIR
"""

import argparse
from collections.abc import Iterator
from dataclasses import replace
from datetime import timedelta
from pathlib import Path

from benchmarks.suites import SPLITS, SUITES, Case, with_the_thread
from benchmarks.systems import CHATS
from contextmode import ContextMode, Policy
from contextmode.evaluate.probes import missing_sentences
from contextmode.recall import weights

SIGNALS = (
    "direct", "neighbours", "answers", "sitting", "second_hop", "related_words",
    "speaker", "preference", "period", "substance", "brevity",
)  # fmt: skip


def passes(case: Case, budget: int) -> Iterator[tuple[str, bool]]:
    """Each probe's result under each setting. The history is loaded once, since weights are read at each build."""
    default, last = weights.WEIGHTS, case.messages[-1].get("at")
    with ContextMode(policy=Policy(max_tokens=budget)) as memory:
        session = memory.session("chat")
        session.extend(case.messages)
        for signal in ("", *SIGNALS):
            weights.WEIGHTS = replace(default, **{signal: 0}) if signal else default
            for probe in case.probes:
                prompt = session.build(probe.question, now=last and last + timedelta(minutes=1))
                yield (
                    signal,
                    not missing_sentences(with_the_thread(probe, case.messages).evidence, prompt.to_openai()),
                )
    weights.WEIGHTS = default


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path, help="the folder of data sets")
    parser.add_argument("--split", choices=SPLITS, default="all")
    options = parser.parse_args()
    results: dict[str, dict[str, list[bool]]] = {
        signal: {suite: [] for suite in CHATS} for signal in ("", *SIGNALS)
    }
    for suite in CHATS:
        for case in SUITES[suite].load(options.data, options.split):
            for signal, passed in passes(case, SUITES[suite].budget):
                results[signal][suite].append(passed)
    print(f"{'without':<16}", *(f"{suite:>12}" for suite in CHATS))
    for signal, suites in results.items():
        print(
            f"{signal or '(nothing)':<16}", *(f"{sum(done) / len(done):>12.3f}" for done in suites.values())
        )


if __name__ == "__main__":
    main()
