"""`contextmode replay`: a transcript under several policies, as a table and a page."""

from collections import deque
from functools import partial
from pathlib import Path
from typing import Annotated, get_args

from typer import Option

from contextmode.assemble.prompt import Prompt
from contextmode.cli import options
from contextmode.cli.output import check_destination, progress, show, write_file
from contextmode.display.terminal import draw_tables
from contextmode.evaluate import PolicySystem, Pricing, replay
from contextmode.evaluate.cost import Caching
from contextmode.evaluate.drawing import report_page, report_tables
from contextmode.policy import Policy, Strategy


def replay_command(
    transcript: options.Transcript,
    max_tokens: Annotated[
        list[int] | None, Option(min=1, help="A budget. Repeat it to compare several.")
    ] = None,
    policy_files: Annotated[
        list[Path] | None, Option("--policy", help="A policy in TOML. Repeatable. By default, each strategy.")
    ] = None,
    probes: Annotated[
        Path | None, Option(help="What must stay answerable. By default, the details that replies reuse.")
    ] = None,
    price: Annotated[float | None, Option(min=0, help="The price of a million input tokens.")] = None,
    calls: Annotated[int, Option(min=1, help="The model calls to give the cost for.")] = Pricing().calls,
    caching: Annotated[Caching, Option(help="The provider's rule for caching.")] = "prefix",
    report: Annotated[Path, Option("--report", "--output", "-o", help="The HTML file to write.")] = Path(
        "contextmode-report.html"
    ),
    agent: Annotated[
        bool | None,
        Option("--agent/--chat", help="Is it an agent run? By default, if tools speak more than the user."),
    ] = None,
    conversation: options.ConversationId = None,
    day_first: options.DayFirst = None,
    tokenizer: options.Tokenizer = None,
) -> None:
    """Compare policies with a plain window, on a transcript or a whole export."""
    check_destination(report, transcript, probes, *policy_files or ())
    policies = _policies(policy_files or [], max_tokens or [])
    latest: dict[str, deque[Prompt]] = {name: deque(maxlen=1) for name in policies}
    systems = {
        name: PolicySystem(policy, {"tokenizer": tokenizer, "on_trace": latest[name].append})
        for name, policy in policies.items()
    }
    play = partial(replay, transcript, conversation=conversation, day_first=day_first, agent=agent)
    with progress("Replaying") as advance:
        pricing = Pricing(price, calls, caching=caching)
        results = play(systems, probes, baseline=True, pricing=pricing, tokenizer=tokenizer, progress=advance)
    show(draw_tables(report_tables(results.results)))
    prompts = {name: built[0] for name, built in latest.items() if built}
    write_file(report, report_page(results.results, transcript.name, prompts))


def _policies(files: list[Path], budgets: list[int]) -> dict[str, Policy]:
    if files:
        stems_differ = len({file.stem for file in files}) == len(files)
        named = {file.stem if stems_differ else str(file): options.load_policy(file, None) for file in files}
    else:
        # The plain window that stands beside every replay takes the place of our own.
        named = {name: Policy(strategy=name) for name in reversed(get_args(Strategy)) if name != "window"}
    return {
        f"{name} {budget}": policy.replace(max_tokens=budget)
        for name, policy in named.items()
        for budget in budgets or [policy.max_tokens]
    }
