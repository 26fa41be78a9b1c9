"""What the rules find, what they find wrongly, and how fast.

Run `python -m benchmarks.extraction DATA_DIR`; docs/rules.md says where the files are published. Every
figure comes from `load_rules().extract(text, "user")`, as on each `add`.

Amounts are all the spans marked in the Recognizers-Text currency files, and calendar dates all those of
type `datetimeV2.date` in its date files; times, ranges, durations and sets are not counted. No input is
left out: questions count, and so does a currency's name marked with no number. A span is *found* if a
record of that kind has a value that overlaps it. A budget or deadline counts as its amount or date. It is
*whole* if the value covers all of it, leading "the" and "on" aside. A value is *unmarked* if it overlaps no
marked span of any type.

The chat sets have no labels for constraints, so their rate is an upper bound on false ones. `--show` lists
them for reading.
"""

import argparse
import time
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from benchmarks.suites import read
from contextmode.distill.ledger import Ledger
from contextmode.distill.rules import Rules, load_rules

TARGET = 0.9
SPECS = {"amount": ("currency", "currency"), "date": ("datetime", "datetimeV2.date")}
KEYED_AS = {"amount": ("budget",), "date": ("deadline", "birthday")}


def value_spans(rules: Rules, text: str, kind: str) -> Iterator[tuple[int, int]]:
    position = 0
    for record in rules.extract(text, "user"):
        if record.value and (record.kind == kind or any(key in (record.key or "") for key in KEYED_AS[kind])):
            value = record.value
            start = text.find(value, position) if value in text[position:] else text.find(value)
            position = start + len(value)
            yield start, position


def score_spans(rules: Rules, cases: list[dict[str, Any]], kind: str, type_name: str) -> Counter[str]:
    counts: Counter[str] = Counter()
    for case in cases:
        text = " ".join(case["Input"].split())
        ours = list(value_spans(rules, text, kind))
        marked = list(marked_spans(case, text))
        for start, end, name in marked:
            if name == type_name:
                counts["marked"] += 1
                counts["found"] += any(low < end and start < high for low, high in ours)
                counts["whole"] += any(low <= start and end <= high for low, high in ours)
        counts["values"] += len(ours)
        for low, high in ours:
            counts["unmarked"] += not any(low < end and start < high for start, end, _ in marked)
    return counts


def marked_spans(case: dict[str, Any], text: str) -> Iterator[tuple[int, int, str]]:
    """Each marked span's place in the text, which has had its runs of spaces closed up."""
    for result in case["Results"]:
        words = " ".join(result["Text"].lower().split()).removeprefix("on ").removeprefix("the ")
        nearby = max(0, len(" ".join(case["Input"][: result.get("Start", 0)].split())) - 1)
        start = text.lower().find(words, nearby)
        start = start if start >= 0 else nearby
        yield start, start + len(words), result["TypeName"]


def user_turns(folder: Path) -> dict[str, list[str]]:
    def said(messages: Any, role: str = "user") -> list[str]:
        return [message["content"] for message in messages if message["role"] == role and message["content"]]

    sets = {
        "locomo": [
            turn["text"]
            for sample in read(folder, "locomo")
            for session in sample["conversation"].values()
            if isinstance(session, list)
            for turn in session
        ],
        "longmemeval": said(
            turn
            for item in read(folder, "longmemeval")
            for chat in item["haystack_sessions"]
            for turn in chat
        ),
        "prefeval_filler": said(
            turn for chat in read(folder, "prefeval_filler") for turn in chat["conversation"]
        ),
        "crosswoz": said(
            (turn for chat in read(folder, "crosswoz").values() for turn in chat["messages"]), "usr"
        ),
        "tau_airline": said(turn for run in read(folder, "tau_airline") for turn in run["traj"]),
        "swe_gym": said(turn for run in read(folder, "swe_gym") for turn in run["messages"]),
    }
    return {name: list(dict.fromkeys(turns)) for name, turns in sets.items()}


def microseconds(function: Callable[[Any], object], inputs: list[Any]) -> float:
    """Mean CPU time of a call, in the best of three passes."""
    passes = []
    for _ in range(3):
        start = time.process_time()
        for item in inputs:
            function(item)
        passes.append(time.process_time() - start)
    return min(passes) / len(inputs) * 1e6


def report_values(rules: Rules, folder: Path) -> None:
    for language in ("english", "chinese"):
        for kind, (file, type_name) in SPECS.items():
            counts = score_spans(rules, read(folder, f"recognizers_{language}_{file}"), kind, type_name)
            share = counts["found"] / counts["marked"]
            print(
                f"{language} {kind}s: {counts['found']}/{counts['marked']} found ({share:.1%}, target "
                f"{TARGET:.0%} {'met' if share >= TARGET else 'MISSED'}), {counts['whole']} whole; "
                f"{counts['unmarked']}/{counts['values']} values unmarked"
            )


def report_preferences(rules: Rules, folder: Path) -> None:
    topics = [items for _, items in sorted(read(folder, "prefeval").items())]
    for name, half in (("even topics", topics[::2]), ("odd topics", topics[1::2])):
        items = [item for topic in half for item in topic]
        kinds = [{record.kind for record in rules.extract(item["preference"], "user")} for item in items]
        found = sum(bool(seen & {"preference", "constraint"}) for seen in kinds)
        advice = sum(rules.asks_advice(item["question"]) for item in items)
        print(f"prefeval, {name}: {found}/{len(items)} preferences found, {advice} questions ask for advice")


def report_chats(rules: Rules, folder: Path, show: bool) -> None:
    for name, turns in user_turns(folder).items():
        found = [rules.extract(turn, "user") for turn in turns]
        constraints = [
            [r for r in records if r.kind == "constraint" and r.action != "withdraw"] for records in found
        ]
        sample = turns[:3000]
        print(
            f"{name}: {sum(map(bool, constraints))}/{len(turns)} turns give a constraint; extract takes "
            f"{microseconds(lambda turn: rules.extract(turn, 'user'), sample):.0f} µs on "
            f"{sum(map(len, sample)) // len(sample)} characters"
        )
        for text in dict.fromkeys(r.text for records in constraints for r in records) if show else ():
            print(f"    {text}")
        if name == "locomo":
            records = [record for records in found for record in records]
            print(f"    Ledger.add: {microseconds(Ledger().add, records):.1f} µs")
            questions = [item["question"] for sample in read(folder, name) for item in sample["qa"]]
            for check in (rules.refers_back, rules.asks_advice):
                print(f"    {check.__name__}: {microseconds(check, questions):.1f} µs")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_dir", type=Path)
    parser.add_argument("--show", action="store_true", help="list the constraints found in the chat sets")
    arguments = parser.parse_args()
    rules = load_rules()
    report_values(rules, arguments.data_dir)
    report_preferences(rules, arguments.data_dir)
    report_chats(rules, arguments.data_dir, arguments.show)


if __name__ == "__main__":
    main()
