"""`contextmode demo --agent`: a scripted run of many steps, under clearing and under the default policy."""

import json
import random
import tomllib
from importlib.resources import files
from typing import Any, NamedTuple

from rich.text import Text

from contextmode.cli.output import show
from contextmode.evaluate import Clearing, PolicySystem, System, count_tokens
from contextmode.evaluate.checks import ChatMessage, text_of
from contextmode.policy import Policy

_DEMO_STEPS = 160
_FOLDERS = ("cart", "checkout", "refunds", "jobs", "admin", "reports", "webhooks")
# One step in this many edits a file, and one runs the tests. The rest read.
_CYCLE = 10
# The shortest and the longest file that is read, in lines.
_FILE_LINES = 20, 90
_LINES_SHOWN = 14


class AgentRun(NamedTuple):
    """A run's messages, and what its last prompt should still hold."""

    messages: list[dict[str, Any]]
    expected: dict[str, list[str]]


class Played(NamedTuple):
    last_prompt: list[ChatMessage]
    appended: float
    """The share of the steps whose prompt began with the whole of the one before."""


def scripted_run(steps: int, language: str = "en") -> AgentRun:
    """One request and `steps` tool calls. The to-do list is last written a fifth of the way in."""
    words = tomllib.loads(files(__package__).joinpath("conversations", "agent.toml").read_text("utf-8"))[
        language
    ]
    messages = [{"role": "system", "content": words["system"]}, {"role": "user", "content": words["task"]}]
    findings = {
        steps * n // (len(words["findings"]) + 1): text for n, text in enumerate(words["findings"], 1)
    }
    chance, changed, previous = random.Random(0), [], "README.md"
    for step in range(steps):
        path = f"shop/{_FOLDERS[step % len(_FOLDERS)]}/part_{step}.py"
        arguments: dict[str, Any]
        if step in (0, steps // 5):
            todos = [
                {"content": todo, "status": "completed" if step and not number else "pending"}
                for number, todo in enumerate(words["todos"])
            ]
            name, arguments, result = "write_todos", {"todos": todos}, "Updated."
        elif step % _CYCLE == _CYCLE // 2:
            edit = {"old": "old_client.charge(order.total)", "new": "client.charge(cents(order.total))"}
            name, arguments, result = "edit_file", {"path": path, **edit}, "Edited."
            changed.append(path)
        elif step % _CYCLE == _CYCLE - 1:
            name, arguments, result = "shell", {"command": "pytest -v"}, _test_log(step, chance)
        else:
            name, arguments, result = "read_file", {"path": path}, _source(chance)
        said = findings.get(step) or chance.choice(words["routine"]).format(path=path, previous=previous)
        function = {"name": name, "arguments": json.dumps(arguments, ensure_ascii=False)}
        call = {"id": f"call_{step}", "type": "function", "function": function}
        messages.append({"role": "assistant", "content": said or None, "tool_calls": [call]})
        messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})
        previous = path
    expected = {"task": [words["task"]], "to-dos": words["todos"], "findings": words["findings"]}
    return AgentRun(messages, expected | {"changed files": changed})


def play(system: System, run: AgentRun) -> Played:
    """Build the prompt after each step."""
    conversation, appended = system.start(), 0
    conversation.extend(run.messages[:2])
    prompt = list(conversation.build(None, tools=(), now=None).messages)
    starts = range(2, len(run.messages), 2)
    for start in starts:
        conversation.extend(run.messages[start : start + 2])
        before, prompt = prompt, list(conversation.build(None, tools=(), now=None).messages)
        appended += prompt[: len(before)] == before
    conversation.close()
    return Played(prompt, appended / len(starts))


def still_there(run: AgentRun, prompt: list[ChatMessage]) -> dict[str, int]:
    """For each kind of thing that is expected, how many the prompt holds."""
    text = "\n".join(map(text_of, prompt))
    return {kind: sum(each in text for each in expected) for kind, expected in run.expected.items()}


def demo_agent(language: str, max_tokens: int) -> list[dict[str, Any]]:
    """Play the run under both, and print what each still has at the end. Returns the run's messages."""
    run = scripted_run(_DEMO_STEPS, language)
    tokens = count_tokens(run.messages)
    show(f"An agent's run of {_DEMO_STEPS} steps and {tokens:,} tokens has to fit in {max_tokens:,}.", "bold")
    show("Clearing replaces the oldest results with a word, and then drops the oldest steps.")
    systems: dict[str, System] = {
        "clearing": Clearing(max_tokens),
        "contextmode": PolicySystem(Policy(max_tokens=max_tokens)),
    }
    for name, system in systems.items():
        prompt, appended = play(system, run)
        show(f"\n{name}: {count_tokens(prompt):,} tokens at the last step", "bold")
        for kind, found in still_there(run, prompt).items():
            total = len(run.expected[kind])
            show(
                Text.assemble(f"  {kind:<15}", (f"{found} of {total}", "green" if found == total else "red"))
            )
        show(f"  {appended:.0%} of the steps only appended, which is what a provider can cache")
    if len(lines := text_of(prompt[1]).splitlines()) > 1:
        show("\nHow contextmode's last prompt begins:", "bold")
        show("\n".join(f"  {line}" for line in [*lines[:_LINES_SHOWN], "…"]), "dim")
    show("\nThe run is scripted. No model was called.", "bold")
    return run.messages


def _source(chance: random.Random) -> str:
    lines = range(chance.randint(*_FILE_LINES))
    return "\n".join(f"{n + 1:>4}  value_{n} = {chance.choice(_FOLDERS)}.total(order)" for n in lines)


def _test_log(step: int, chance: random.Random) -> str:
    passed = [f"tests/test_{chance.choice(_FOLDERS)}.py::test_{n} PASSED" for n in range(40)]
    if step // _CYCLE % 3:
        return "\n".join([*passed, "40 passed"])
    return "\n".join(
        [*passed, f"E   AssertionError: order {step} was charged 12 and not 1200", "1 failed, 40 passed"]
    )
