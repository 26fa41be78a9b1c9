"""`contextmode demo`: one long conversation, under a plain window and under the default policy."""

import tomllib
from collections import Counter
from importlib.resources import files
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

from rich.text import Text
from typer import Option

from contextmode.assemble.prompt import Prompt
from contextmode.cli.agent_run import demo_agent
from contextmode.cli.output import as_json, check_destination, show, write_file
from contextmode.evaluate import count_tokens
from contextmode.memory import ContextMode
from contextmode.policy import Policy

Messages = list[dict[str, str]]


class _Verdict(NamedTuple):
    kept: bool
    tokens: int
    why: str


def demo(
    language: Annotated[Literal["en", "zh"], Option("--language", "--lang", help="Of the chat.")] = "en",
    agent: Annotated[
        bool, Option("--agent", help="Play an agent's long run, beside clearing old results.")
    ] = False,
    max_tokens: Annotated[
        int | None,
        Option(min=100, help="The budget that both must fit. By default 500, or 4000 for the agent."),
    ] = None,
    save: Annotated[Path | None, Option(help="Also write the chat, for the other commands to read.")] = None,
) -> None:
    """See what a plain window forgets and contextmode keeps. No key or network is needed."""
    if save:
        check_destination(save)
    messages = demo_agent(language, max_tokens or 4000) if agent else _demo_chat(language, max_tokens or 500)
    if save:
        write_file(save, as_json(messages))


def _demo_chat(language: str, max_tokens: int) -> Messages:
    script = tomllib.loads(
        files(__package__).joinpath("conversations", f"{language}.toml").read_text("utf-8")
    )
    messages = [{"role": "system", "content": script["task"]}]
    for said, reply in script["turns"]:
        messages += [{"role": "user", "content": said}, {"role": "assistant", "content": reply}]
    scores: Counter[str] = Counter()
    with ContextMode(policy=Policy(max_tokens=max_tokens)) as memory:
        session = memory.session("demo")
        session.extend(messages)
        if memory.tokenizer.note:
            show(memory.tokenizer.note, "dim")
        _introduce(script, count_tokens(messages), max_tokens)
        for probe in script["probes"]:
            question, evidence = probe["question"], probe["evidence"]
            verdicts = {
                "plain window": _judge_window(messages, question, evidence, max_tokens),
                "contextmode": _judge_prompt(session.build(question), evidence),
            }
            show(f"\n{question}", "bold")
            for name, (kept, tokens, why) in verdicts.items():
                word = Text("kept  ", "green") if kept else Text("forgot", "red")
                show(Text.assemble(f"  {name:<14}", word, f" {tokens:>4} tokens  ", (why, "dim")))
                scores[name] += kept
    totals = ", ".join(f"{name} {score} of {len(script['probes'])}" for name, score in scores.items())
    show(f"\nDetails kept: {totals}. No model was called.", "bold")
    show('Try your own: contextmode build chat.json --ask "..." --max-tokens 4000', "dim")
    return messages


def _introduce(script: dict[str, Any], tokens: int, max_tokens: int) -> None:
    show(
        f"A chat of {len(script['turns'])} turns and {tokens:,} tokens has to fit in {max_tokens:,}.", "bold"
    )
    show("Along the way, the user says:")
    for turn, (said, _) in enumerate(script["turns"], 1):
        if any(probe["evidence"] in said for probe in script["probes"]):
            show(f"  turn {turn:<3} {said}")
    show("At the end come these questions. Does the prompt hold what each one needs?")


def _judge_window(messages: Messages, question: str, evidence: str, max_tokens: int) -> _Verdict:
    """The system message and as many of the latest turns as fit. Our `window` strategy keeps more than that."""
    window, first_turn = [*messages, {"role": "user", "content": question}], 1
    while (tokens := count_tokens(window)) > max_tokens and len(window) > 2:
        del window[1:3]
        first_turn += 1
    kept = any(evidence in message["content"] for message in window)
    return _Verdict(kept, tokens, f"the window starts at turn {first_turn}")


def _judge_prompt(prompt: Prompt, evidence: str) -> _Verdict:
    for row in prompt.trace().kept:
        if evidence in row.text:
            return _Verdict(True, prompt.tokens, f"in {row.section}: {row.reason}")
    return _Verdict(False, prompt.tokens, prompt.find(evidence).reason)
