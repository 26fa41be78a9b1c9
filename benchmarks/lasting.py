"""Whether what a user meant to last is still in the prompt, and what the library claims has changed.

Run `python -m benchmarks.lasting DATA_DIR`. The statements in `benchmarks/statements` are model-written and
model-labelled, apart from the classifier's training data. They are used only to measure, so no miss is printed.

Each history is a real chat with some statements of one language planted at even spaces in its first half, each
as a turn of its own. A statement survives if all its sentences are in the prompt for an unrelated request.

`--claims` plants nothing. It loads every chat set, and prints each statement that was marked outdated or
withdrawn with the words that ended it, for reading.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path

from benchmarks import suites
from benchmarks.suites import Messages
from contextmode import ContextMode, Policy
from contextmode.evaluate.checks import text_of
from contextmode.evaluate.probes import comparable
from contextmode.text.sentences import split_sentences

STATEMENTS = Path(__file__).parent / "statements"
REQUEST = "How far away is the moon?"
LONG_REPLY = "That is useful to know, and there are several ways in which it could matter later on. " * 10
TARGETS = {"en": 0.9, "zh": 0.9, "others": 0.75}


def chat(folder: Path, name: str) -> Messages:
    if name == "prefeval_filler":
        return suites.filler(folder)
    return [
        {"role": m["role"], "content": m["content"]}
        for m in next(getattr(suites, name)(folder, "all")).messages
    ]


def survivors(statements: list[str], messages: Messages, budget: int, long_replies: bool) -> int:
    turns = [position for position, message in enumerate(messages) if message["role"] == "user"]
    planted = list(messages)
    for number, statement in reversed(list(enumerate(statements, 1))):
        position = turns[max(3, number * len(turns) // 2 // len(statements))]
        planted[position:position] = [
            {"role": "user", "content": statement},
            {"role": "assistant", "content": LONG_REPLY if long_replies else "OK."},
        ]
    with ContextMode(policy=Policy(max_tokens=budget)) as memory:
        session = memory.session("chat")
        session.extend(planted)
        prompt = comparable(" ".join(map(text_of, session.build(REQUEST).to_openai())))
    return sum(all(comparable(part) in prompt for part in split_sentences(text)) for text in statements)


def report_survival(messages: Messages, budget: int, together: int, long_replies: bool) -> None:
    totals = {group: [0, 0] for group in TARGETS}
    for path in sorted(STATEMENTS.glob("*.txt")):
        statements = path.read_text("utf-8").splitlines()
        histories = -(-len(statements) // together)
        kept = sum(
            survivors(statements[n::histories], messages, budget, long_replies) for n in range(histories)
        )
        total = totals.get(path.stem, totals["others"])
        total[:] = total[0] + kept, total[1] + len(statements)
        if path.stem not in TARGETS:
            print(f"    {path.stem}: {kept}/{len(statements)}")
    for group, (kept, count) in totals.items():
        verdict = "met" if kept / count >= TARGETS[group] else "MISSED"
        print(f"{group}: {kept}/{count} survive ({kept / count:.1%}, target {TARGETS[group]:.0%} {verdict})")


def all_chats(folder: Path) -> Iterator[tuple[str, Messages]]:
    yield "prefeval_filler", suites.filler(folder)
    for name in ("locomo", "longmemeval", "crosswoz", "beam"):
        yield from ((name, case.messages) for case in getattr(suites, name)(folder, "all"))
    yield from (("tau_airline", run["traj"]) for run in suites.read(folder, "tau_airline"))


def report_claims(folder: Path) -> None:
    messages = claims = 0
    for name, history in all_chats(folder):
        # Both speakers of a chat between two people are users, so that twice as many statements are read.
        said = [{**m, "role": "user"} if name == "locomo" else m for m in history]
        with ContextMode(tokenizer="estimate") as memory:
            session = memory.session("chat")
            session.extend(said)
            ended = [fact for fact in session.facts.history() if fact.ended_by]
        messages, claims = messages + len(said), claims + len(ended)
        for fact in ended:
            print(f"{name}: {fact.value!r} in {fact.text!r}\n    {fact.status} by {fact.ended_by.text!r}")
    print(f"{claims} statements were ended in {messages:,} messages")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data_dir", type=Path)
    parser.add_argument("--budget", type=int, default=8000)
    parser.add_argument("--together", type=int, default=10, help="statements in each history")
    parser.add_argument(
        "--chat", default="prefeval_filler", choices=("prefeval_filler", "beam", "crosswoz", "locomo")
    )
    parser.add_argument(
        "--long-replies", action="store_true", help="answer each statement at length, not with OK"
    )
    parser.add_argument("--claims", action="store_true", help="list what is marked outdated or withdrawn")
    arguments = parser.parse_args()
    if arguments.claims:
        report_claims(arguments.data_dir)
    else:
        messages = chat(arguments.data_dir, arguments.chat)
        report_survival(messages, arguments.budget, arguments.together, arguments.long_replies)


if __name__ == "__main__":
    main()
