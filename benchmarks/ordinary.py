"""Ordinary turns: does the prompt hold what the real reply used? This measures no model's answers.

    python -m benchmarks.ordinary DATA_DIR
    python -m benchmarks.ordinary DATA_DIR --set beam --budget 4000 16000 --chats 0 2 --every 5 --worst 3

Each cell is contextmode's figure, then the peer's: a window for chats, and clearing for agents. The agent
runs are SWE-agent's on SWE-bench Verified.
"""

import argparse
import time
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from itertools import accumulate
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

from benchmarks.suites import Messages, beam_chat, filler, read
from contextmode import Policy
from contextmode.evaluate import (
    Clearing,
    PolicySystem,
    Pricing,
    Scores,
    System,
    Turn,
    Window,
    count_tokens,
    run,
)
from contextmode.evaluate.checks import ChatMessage, content_of, text_of
from contextmode.evaluate.measures import mean_scores
from contextmode.evaluate.runner import model_calls
from contextmode.text.tokens import load_tokenizer

_ROW = "{:<16} {:>6} {:>5}" + " {:>11}" * len(Scores._fields) + " {:>13} {:>5} {:>6} {:>7} {:>7}"
_count = cache(load_tokenizer().count)


class ChatSet(NamedTuple):
    load: Callable[[Path], list[Messages]]
    chats: Sequence[int]
    """Those that are measured by default, counting from 0."""
    budgets: Sequence[int]
    agent: bool = False


class Measured(NamedTuple):
    chat: int
    turn: Turn
    prompt: Sequence[ChatMessage]


def _agent_run(item: dict[str, Any]) -> Messages:
    return [
        {"role": m["role"], "content": content_of(m)}
        | ({"tool_calls": m["tool_calls"]} if m.get("tool_calls") else {})
        | ({"tool_call_id": m["tool_call_ids"][0]} if m.get("tool_call_ids") else {})
        for m in item["history"]
    ]


def _agent_runs(name: str) -> Callable[[Path], list[Messages]]:
    return lambda folder: list(map(_agent_run, read(folder, name)))


SETS = {
    "prefeval_filler": ChatSet(lambda folder: [filler(folder)], [0], (4000, 8000)),
    "beam": ChatSet(
        lambda folder: list(map(beam_chat, read(folder, "beam"))), range(0, 10, 2), (4000, 8000, 16000, 32000)
    ),
    "swe_agent_tools": ChatSet(_agent_runs("swe_agent_tools"), range(16), (8000, 16000), agent=True),
    "swe_agent_text": ChatSet(_agent_runs("swe_agent_text"), range(8), (8000, 16000), agent=True),
}


def measure(system: System, chats: dict[int, Messages], agent: bool, every: int) -> Iterator[Measured]:
    """One in `every` of the replies whose history is over the budget."""
    for number, chat in chats.items():
        sizes = [0, *accumulate(count_tokens([message], count=_count) for message in chat)]
        calls = [
            after for after in model_calls(chat) if sizes[after] > system.max_tokens and after < len(chat)
        ]
        sampled = range(every - 1, len(calls), every)
        # A turn's bill depends on the prompt before it, so that one is built too.
        built = sorted({calls[index] for last in sampled for index in (max(0, last - 1), last)})
        scored = {calls[index] for index in sampled}
        for turn, prompt in run(system, chat, turns=built, agent=agent, count=_count):
            if isinstance(turn, Turn) and turn.after in scored:
                yield Measured(number, turn, prompt)


def main() -> None:
    options = _parse_arguments()
    policy = Policy.from_toml(options.policy) if options.policy else Policy()
    print(
        _ROW.format("set", "budget", "turns", *Scores._fields, "bill", "ratio", "tokens", "faulty", "seconds")
    )
    for name in options.set:
        load, numbers, budgets, agent = SETS[name]
        wanted = options.chats or numbers
        chats = {number: chat for number, chat in enumerate(load(options.data)) if number in wanted}
        for budget in options.budget or budgets:
            started = time.process_time()
            peer = (Clearing if agent else Window)(budget, _count)
            systems = PolicySystem(policy.replace(max_tokens=budget)), peer
            ours, theirs = (list(measure(system, chats, agent, options.every)) for system in systems)
            if ours:
                seconds = f"{time.process_time() - started:.0f}"
                print(_ROW.format(name, budget, len(ours), *_cells(ours, theirs), seconds), flush=True)
                _print_worst(ours, theirs, options.worst, options.prompts)


def _cells(*sides: list[Measured]) -> list[str]:
    scores = [mean_scores([each.turn.scores or Scores() for each in side]) for side in sides]
    bills = [fmean(Pricing().billed(m.turn.tokens, m.turn.repeated_tokens) for m in side) for side in sides]
    return [
        *("" if ours is None else f"{ours:.3f}/{theirs:.3f}" for ours, theirs in zip(*scores, strict=True)),
        "{:,.0f}/{:,.0f}".format(*bills),
        f"{bills[0] / bills[1]:.2f}",
        f"{fmean(each.turn.tokens for each in sides[0]):,.0f}",
        "/".join(str(sum(bool(each.turn.problems) for each in side)) for side in sides),
    ]


def _print_worst(ours: list[Measured], theirs: list[Measured], number: int, with_prompts: bool) -> None:
    def shortfall(pair: tuple[Measured, Measured]) -> float:
        own, peer = (each.turn.scores or Scores() for each in pair)
        return sum(max(0, b - a) for a, b in zip(own, peer, strict=True) if a is not None and b is not None)

    for own, peer in sorted(zip(ours, theirs, strict=True), key=shortfall, reverse=True)[:number]:
        print(
            f"    chat {own.chat}, after message {own.turn.after}: {own.turn.scores}, peer {peer.turn.scores}"
        )
        for message in own.prompt if with_prompts else ():
            print(f"--- {message['role']} ---\n{text_of(message)}")


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path, help="the folder of data sets")
    parser.add_argument("--set", nargs="+", choices=SETS, default=list(SETS))
    parser.add_argument("--budget", nargs="+", type=int, help="in place of each set's own")
    parser.add_argument("--chats", nargs="+", type=int, help="which chats or runs, counting from 0")
    parser.add_argument("--every", type=int, default=1, help="score only one turn in so many")
    parser.add_argument("--policy", type=Path, help="a TOML file to use in place of the default policy")
    parser.add_argument("--worst", type=int, default=0, help="list so many turns that most trail the peer")
    parser.add_argument("--prompts", action="store_true", help="print those turns' prompts too")
    return parser.parse_args()


if __name__ == "__main__":
    main()
