"""Providers: long runs with the real clients against the loopback provider of the tests. No real one is called.

python -m benchmarks.providers DATA_DIR [--only runs bills ceiling] [--client NAME ...]
"""

import argparse
import json
from collections.abc import Callable, Iterator
from functools import cache
from itertools import count, cycle
from pathlib import Path

from langchain_core.messages import BaseMessage, HumanMessage, SystemMessage, trim_messages

from benchmarks.suites import crosswoz, filler, read
from contextmode import ContextMode, Policy
from contextmode.text.tokens import load_tokenizer
from tests.support import provider_hosts as hosts
from tests.support.provider import Provider, Reply
from tests.support.provider_bills import bill

Turns = list[tuple[str, str]]
Ask = Callable[[str], object]

CLIENTS = {
    **hosts.AGENTS,
    "llamaindex gemini": lambda p, worker: hosts.bounded_agent(p.llama_gemini(), worker),
}
DEFAULT_CLIENTS = [
    "langchain claude 5.5",
    "langchain responses",
    "langchain gemini",
    "llamaindex claude 5.5",
    "llamaindex gpt-5.6",
]
RULES = {"prefix": "gpt-4o", "anthropic": hosts.NEW_CLAUDE, "openai": "gpt-5.6"}
BILL_BUDGET = 8000
FIRST_REQUESTS = 3
"""The requests that are made before there is any usage to learn from."""
TURNS_OF_A_KIND = 20


def worker(max_tokens: int) -> Callable[[], ContextMode]:
    memory = ContextMode(policy=Policy(max_tokens=max_tokens))
    return lambda: memory


def chat(provider: Provider, ask: Ask, turns: Turns, *, thinks: bool = False) -> None:
    for number, (question, answer) in enumerate(turns):
        reply = Reply(answer, thinking=f"Thought {number}.", hidden_tokens=150) if thinks else answer
        provider.reply = lambda _, reply=reply: reply
        ask(question)


def runs(turns: Turns, clients: list[str], budgets: list[int], length: int) -> None:
    """The provider refuses a request that breaks a rule or is over the budget, and the client then raises."""
    print(
        f"{'client':38}{'budget':>7}{'run':>6}{'requests':>10}{'refused':>9}{'largest':>9}{'last thinking sent':>20}"
    )
    for name in clients:
        for budget in budgets:
            for kind in ("loop", "chat"):
                with Provider(hosts.reads(length), max_tokens=budget) as provider:
                    ask = CLIENTS[name](provider, worker(budget))
                    if kind == "loop":
                        ask("Read the book, and tell me what it lists.")
                    else:
                        chat(provider, ask, turns[:length], thinks=True)
                sent = sum(f"number {n}." in request.text for n, request in enumerate(provider.requests))
                share = f"{sent / length:.0%}" if kind == "loop" and "claude" in name else "-"
                counts = (
                    f"{len(provider.requests):10}{len(provider.refusals):9}{max(provider.input_tokens):9}"
                )
                print(f"{name:38}{budget:7}{kind:>6}{counts}{share:>20}", flush=True)


def trimming(model: object) -> Ask:
    """`trim_messages` at its cheapest: a window that slides gains nothing from a mark, so it sets none."""
    history: list[BaseMessage] = [SystemMessage(hosts.SYSTEM)]
    size = cache(load_tokenizer().count)

    def ask(question: str) -> None:
        history.append(HumanMessage(question))
        window = trim_messages(
            history,
            max_tokens=BILL_BUDGET,
            token_counter=lambda messages: sum(3 + size(m.text) for m in messages),
            start_on="human",
            include_system=True,
        )
        history.append(model.invoke(window))

    return ask


def bills(turns: Turns) -> None:
    print(f"{'rule':11}{'host':12}{'ours':>7}{'trimming':>10}{'share':>7}  (full-price tokens a turn)")
    for rule, name in RULES.items():
        langchain = Provider.chat_anthropic if rule == "anthropic" else Provider.chat_openai
        llamaindex = Provider.llama_anthropic if rule == "anthropic" else Provider.openai_like
        billed = {}
        for host in ("trimming", "langchain", "llamaindex"):
            with Provider() as provider:
                if host == "trimming":
                    ask = trimming(langchain(provider, model=name))
                elif host == "langchain":
                    ask = hosts.middleware_agent(
                        langchain(provider, model=name), worker(BILL_BUDGET), tools=()
                    )
                else:
                    ask = hosts.chat_engine(llamaindex(provider, model=name), worker(BILL_BUDGET))
                chat(provider, ask, turns)
            billed[host] = bill(provider.requests, rule) / len(turns)
            if host != "trimming":
                share = billed[host] / billed["trimming"]
                print(
                    f"{rule:11}{host:12}{billed[host]:7.0f}{billed['trimming']:10.0f}{share:7.2f}", flush=True
                )


def mixed_chat(folder: Path, turns: Turns, length: int) -> Turns:
    """Stretches of everyday chat, of numbers, and of Chinese, Russian and Hindi prose, one after another."""

    def numbers() -> Iterator[tuple[str, str]]:
        for page in range(1, length):
            rows = [{"id": page * 104729 + row, "price": round(7919.25 * row / page, 2)} for row in range(25)]
            yield f"Show page {page}.", json.dumps(rows)

    def prose(language: str) -> Iterator[tuple[str, str]]:
        for article in read(folder, "xquad")[language]:
            yield from ((each["qas"][0]["question"], each["context"]) for each in article["paragraphs"])

    def chinese() -> Iterator[tuple[str, str]]:
        said = [message["content"] for case in crosswoz(folder, "all") for message in case.messages]
        # Its turns are a line each, so several make an answer.
        yield from ((said[start], "".join(said[start + 1 : start + 12])) for start in count(0, 12))

    talk = iter(turns)
    kinds = cycle([talk, numbers(), talk, chinese(), prose("ru"), prose("hi")])
    return [
        next(kind)
        for _, kind in zip(range(length // TURNS_OF_A_KIND), kinds, strict=False)
        for _ in range(TURNS_OF_A_KIND)
    ]


def ceiling(turns: Turns, budgets: list[int], length: int) -> None:
    """The provider counts with Mistral's tokenizer, and takes whatever it is sent."""
    print(f"{'client':24}{'budget':>7}{'run':>6}{'requests':>10}{'over':>6}{'largest':>9}{'mean':>7}")
    for name in ("langchain mistral", "llamaindex claude 5.5"):
        for budget in budgets:
            for kind in ("loop", "chat"):
                with Provider(hosts.reads(length), count=hosts.mistral_tokenizer()) as provider:
                    ask = CLIENTS[name](provider, worker(budget))
                    ask("Read the book.") if kind == "loop" else chat(provider, ask, turns)
                shares = [tokens / budget for tokens in provider.input_tokens[FIRST_REQUESTS:]]
                sizes = f"{sum(share > 1 for share in shares):6}{max(shares):9.1%}{sum(shares) / len(shares):7.0%}"
                print(f"{name:24}{budget:7}{kind:>6}{len(shares):10}{sizes}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path, help="the folder of data sets")
    parts = ["runs", "bills", "ceiling"]
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument(
        "--client", nargs="+", choices=list(CLIENTS), default=DEFAULT_CLIENTS, help="for runs"
    )
    parser.add_argument(
        "--budget", nargs="+", type=int, default=[4000, 8000, 16_000], help="for runs and ceiling"
    )
    parser.add_argument("--length", type=int, default=200, help="the steps of a loop and the turns of a chat")
    options = parser.parse_args()
    said = [message["content"] for message in filler(options.data)]
    turns = list(zip(said[::2], said[1::2], strict=True))
    if "runs" in options.only:
        runs(turns, options.client, options.budget, options.length)
    if "bills" in options.only:
        bills(turns)
    if "ceiling" in options.only:
        ceiling(mixed_chat(options.data, turns, options.length), options.budget, options.length)


if __name__ == "__main__":
    main()
