"""Does every step of real agent runs fit and stay valid, at budgets from just above the system prompt up?

    python -m benchmarks.agent_runs DATA_DIR

The runs are tau-bench's (Sierra Research), SWE-Gym's (Pan et al.) and SWE-agent's on SWE-bench Verified.
A prompt is faulty if it is over budget, invalid or missing, or changes the system prompt; the exit status is then 1.
It is cramped if it had no room for the first 40 characters of the question, or for the latest tool call. At the
tightest budget a build may raise BudgetError rather than hide the latest step, which is counted as refused.
"""

import argparse
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from benchmarks.ordinary import SETS
from benchmarks.suites import Messages, read, thread
from contextmode import Policy
from contextmode.evaluate import PolicySystem, Turn, count_tokens, run
from contextmode.evaluate.checks import ChatMessage, Tools, text_of
from contextmode.evaluate.probes import missing_sentences

HEADROOMS = (100, 250, 600)
"""The tight budgets, as tokens beyond the system prompt and the tool schemas."""
BUDGETS = (2500, 4000, 8000, 16000)
_FAULTS_SHOWN = 5
_NO_ROOM = "Raise max_tokens"


class AgentRun(NamedTuple):
    name: str
    messages: Messages
    tools: Tools


def load(folder: Path) -> dict[str, list[AgentRun]]:
    return {
        "tau": [
            AgentRun(f"task {item['task_id']} trial {item['trial']}", item["traj"], ())
            for item in read(folder, "tau_airline")
        ],
        "swe-gym": [
            AgentRun(item["instance_id"], item["messages"], item["tools"]) for item in read(folder, "swe_gym")
        ],
        **{
            name: [AgentRun(f"run {number}", run, ()) for number, run in enumerate(SETS[source].load(folder))]
            for name, source in (("swe-tools", "swe_agent_tools"), ("swe-text", "swe_agent_text"))
        },
    }


def check(agent_run: AgentRun, budget: int) -> Iterator[tuple[Turn, list[str], bool]]:
    """Each step, with what is wrong with its prompt, and whether that prompt is cramped."""
    system = PolicySystem(Policy(max_tokens=budget))
    for turn, prompt in run(system, agent_run.messages, turns=True, tools=agent_run.tools):
        assert isinstance(turn, Turn)
        history, problems = agent_run.messages[: turn.after], list(turn.problems)
        if prompt and text_of(history[0]).strip() not in text_of(prompt[0]):
            problems.append("the system prompt is not there word for word")
        yield turn, problems, bool(prompt) and _is_cramped(history, prompt)


def _is_cramped(history: Messages, prompt: Sequence[ChatMessage]) -> bool:
    question = [message for message in history if message["role"] == "user"][-1]
    return (
        bool(missing_sentences(thread([question], None), prompt)) or prompt[-1]["role"] != history[-1]["role"]
    )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path, help="the folder of data sets")
    options = parser.parse_args()
    all_sound = True
    print(
        f"{'runs':<9} {'budget':>7} {'prompts':>8} {'faulty':>7} {'refused':>8} {'cramped':>8} {'largest':>8}"
    )
    for name, agent_runs in load(options.data).items():
        fixed = max(count_tokens(each.messages[:1], tools=each.tools) for each in agent_runs)
        for budget in [fixed + headroom for headroom in HEADROOMS] + [
            size for size in BUDGETS if size > fixed
        ]:
            steps = [(each, *step) for each in agent_runs for step in check(each, budget)]
            is_tightest = budget == fixed + HEADROOMS[0]
            refused = [step for step in steps if is_tightest and _NO_ROOM in "".join(step[2])]
            faulty = [step for step in steps if step[2] and step not in refused]
            largest, cramped = max(step[1].tokens for step in steps), sum(step[3] for step in steps)
            print(
                f"{name:<9} {budget:>7} {len(steps):>8} {len(faulty):>7} {len(refused):>8} {cramped:>8} {largest:>8}",
                flush=True,
            )
            for each, turn, problems, _ in faulty[:_FAULTS_SHOWN]:
                print(f"    {each.name}, after message {turn.after}: {'; '.join(problems)}")
            all_sound &= not faulty
    raise SystemExit(0 if all_sound else 1)


if __name__ == "__main__":
    main()
