"""Does a run of hundreds of steps keep its task, plan, findings and changes, and what does a step cost?

    python -m benchmarks.long_runs

The run is the scripted one of `contextmode demo --agent`. The exit status is 1 if contextmode loses any of those,
or fewer than four steps in five only append.
"""

import argparse
import json
import tempfile
import time
from statistics import fmean

from contextmode import ContextMode, Policy
from contextmode.cli.agent_run import AgentRun, play, scripted_run, still_there
from contextmode.evaluate import Clearing, PolicySystem, count_tokens

BUDGETS = (16_000, 100_000)
_LEAST_APPENDED = 0.8
# Times are means over this many steps, so that they include compactions, and the best of this many runs.
_STEPS_TIMED, _REPEATS = 60, 5
_TURNS_SINCE_RESULT = 200


def step_times(run: AgentRun, budget: int) -> list[float]:
    """The milliseconds of CPU that storing each step and building the next prompt take, on a SQLite file."""
    policy, times = Policy(max_tokens=budget), []
    with (
        tempfile.TemporaryDirectory() as folder,
        ContextMode(f"sqlite:///{folder}/run.db", policy=policy) as memory,
    ):
        session = memory.session("run")
        session.extend(run.messages[:2])
        for start in range(2, len(run.messages), 2):
            started = time.process_time()
            session.extend(run.messages[start : start + 2])
            session.build()
            times.append(1000 * (time.process_time() - started))
    return times


def cold_build(rows: int) -> float:
    """The milliseconds of a new process's first build, long after a JSON result of so many rows."""
    result = json.dumps([{"order_id": f"A{n:06}", "note": "left with a neighbour " * 3} for n in range(rows)])
    call = {"id": "c1", "type": "function", "function": {"name": "list_orders", "arguments": "{}"}}
    messages = [
        {"role": "user", "content": "List the orders."},
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "c1", "content": result},
        {"role": "assistant", "content": "There they are."},
    ]
    for turn in range(_TURNS_SINCE_RESULT):
        messages.append({"role": "user", "content": f"Tell me about the tides, part {turn}."})
        messages.append({"role": "assistant", "content": "The moon pulls on the sea. " * 8})
    times = []
    with tempfile.TemporaryDirectory() as folder:
        with ContextMode(f"sqlite:///{folder}/chat.db") as memory:
            memory.session("chat").extend(messages)
        for _ in range(_REPEATS):
            with ContextMode(f"sqlite:///{folder}/chat.db") as memory:
                started = time.process_time()
                memory.session("chat").build("And what about the glaciers?")
                times.append(1000 * (time.process_time() - started))
    return min(times)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--steps", type=int, default=300)
    steps = parser.parse_args().steps
    all_met = True
    for language in ("en", "zh"):
        run = scripted_run(steps, language)
        print(f"{language}: {steps} steps, {count_tokens(run.messages):,} tokens")
        for budget in BUDGETS:
            for name, system in (
                ("contextmode", PolicySystem(Policy(max_tokens=budget))),
                ("clearing", Clearing(budget)),
            ):
                prompt, appended = play(system, run)
                found = still_there(run, prompt)
                cells = ", ".join(f"{kind} {found[kind]}/{len(each)}" for kind, each in run.expected.items())
                print(
                    f"  {budget:>7} {name:<12} {cells}, appended {appended:.2f}, last {count_tokens(prompt):,}"
                )
                is_met = appended >= _LEAST_APPENDED and all(
                    found[k] == len(v) for k, v in run.expected.items()
                )
                all_met &= is_met or name == "clearing"
    run = scripted_run(steps)
    print(f"Milliseconds a step, by {_STEPS_TIMED} steps:")
    for budget in BUDGETS:
        best = list(map(min, zip(*(step_times(run, budget) for _ in range(_REPEATS)), strict=True)))
        means = (fmean(best[start : start + _STEPS_TIMED]) for start in range(0, steps, _STEPS_TIMED))
        print(f"  {budget:>7} {' '.join(f'{mean:.2f}' for mean in means)}")
    print(
        f"A cold build, in milliseconds: {cold_build(5):.0f} after a small result, {cold_build(50_000):.0f} after 5 MB"
    )
    raise SystemExit(0 if all_met else 1)


if __name__ == "__main__":
    main()
