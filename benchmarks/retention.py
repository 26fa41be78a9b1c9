"""Retention: is what the answer needs in the prompt? This measures the memory, not a model's answers.

python -m benchmarks.retention DATA_DIR --suite locomo tau --system contextmode --split tune --misses
"""

import argparse
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice, product
from pathlib import Path
from statistics import fmean

from benchmarks.embeddings import MiniLM
from benchmarks.ours import FORMS
from benchmarks.suites import SPLITS, SUITES, Case, with_the_thread
from benchmarks.systems import SYSTEMS, Setup
from contextmode import Policy
from contextmode.evaluate import ProbeOutcome, System, run

WITH_SITTINGS = ("locomo", "longmemeval")
_FIGURES = ("retention", "evidence", "faulty", "tokens", "seconds")
_ROW = "{:<12} {:<12} {:<19} {:>6} {:>6} {:>9} {:>8} {:>7} {:>7} {:>7}"


def measure(
    system: System, cases: Sequence[Case], form: str = "single"
) -> Iterator[tuple[Case, ProbeOutcome]]:
    for case in cases:
        probes = case.probes
        # A new session has no previous message.
        if form != "new-session":
            probes = [with_the_thread(probe, case.messages) for probe in probes]
        for outcome, _ in run(system, case.messages, probes):
            assert isinstance(outcome, ProbeOutcome)
            yield case, outcome


def main() -> None:
    options = _parse_arguments()
    embedder = MiniLM(options.cache)
    policy = Policy.from_toml(options.policy) if options.policy else Policy()
    print(_ROW.format("suite", "form", "system", "budget", "probes", *_FIGURES))
    for suite in options.suite:
        cases = list(islice(SUITES[suite].load(options.data, options.split), options.cases))
        cases = [replace(case, probes=case.probes[:: options.every]) for case in cases]
        budgets = options.budget or [SUITES[suite].budget]
        for budget, (form, name) in product(budgets, _pairings(suite, options.form, options.system)):
            started = time.perf_counter()
            system = SYSTEMS[name].make(Setup(policy.replace(max_tokens=budget), embedder, form))
            results = list(measure(system, cases, form))
            outcomes = [outcome for _, outcome in results]
            figures = (
                f"{fmean(outcome.passed for outcome in outcomes):.3f}",
                f"{fmean(outcome.tokens > 0 and not outcome.misses for outcome in outcomes):.3f}",
                sum(bool(outcome.problems) for outcome in outcomes),
                f"{fmean(outcome.tokens for outcome in outcomes):.0f}",
                f"{time.perf_counter() - started:.0f}",
            )
            print(_ROW.format(suite, form, name, budget, len(outcomes), *figures), flush=True)
            if options.labels:
                _print_by_label(outcomes)
            for case, outcome in results:
                if options.misses and not outcome.passed:
                    print(f"[{case.name}, {outcome.probe.label}] {outcome}")


def _pairings(suite: str, forms: Sequence[str], names: Sequence[str]) -> list[tuple[str, str]]:
    return [
        (form, name)
        for form in forms
        for name in names
        if suite in SYSTEMS[name].suites
        and (form == "single" or (suite in WITH_SITTINGS and SYSTEMS[name].has_sessions))
    ]


def _print_by_label(outcomes: Sequence[ProbeOutcome]) -> None:
    groups = defaultdict(list)
    for outcome in outcomes:
        groups[outcome.probe.label].append(outcome.passed)
    for label, passed in sorted(groups.items()):
        print(f"    {label}: {sum(passed)}/{len(passed)}")


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__,
        epilog="`evidence` is retention with faulty prompts (over budget or invalid) forgiven.",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("data", type=Path, help="the folder of data sets")
    parser.add_argument("--suite", nargs="+", choices=SUITES, default=list(SUITES))
    parser.add_argument("--system", nargs="+", choices=SYSTEMS, default=list(SYSTEMS))
    parser.add_argument(
        "--form", nargs="+", choices=FORMS, default=["single"], help="how sittings are stored"
    )
    parser.add_argument("--split", choices=SPLITS, default="all")
    parser.add_argument("--budget", nargs="+", type=int, help="in place of each suite's own")
    parser.add_argument("--cases", type=int, help="use only the first so many histories")
    parser.add_argument("--every", type=int, default=1, help="ask only one probe in so many")
    parser.add_argument("--policy", type=Path, help="a TOML file to use in place of the default policy")
    parser.add_argument("--cache", type=Path, help="a folder that keeps embeddings between runs")
    parser.add_argument("--labels", action="store_true", help="also give the figures by kind of question")
    parser.add_argument("--misses", action="store_true", help="list each failed probe, with the reason")
    return parser.parse_args()


if __name__ == "__main__":
    main()
