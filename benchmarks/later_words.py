"""Whether a statement is quoted with the later words that correct it, and with no others.

Run `python -m benchmarks.later_words DATA_DIR`. Each line of `statements/later_words.tsv` has a statement, words
that correct or lift it, and an unrelated remark that looks like a correction. They are model-written and
model-labelled. The later words come a few turns after their statement, so only their wording ties them to it.

All the statements are also put in front of real chats, where any link to the chat's own words is wrong.
"""

import argparse
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from benchmarks import suites
from benchmarks.lasting import STATEMENTS
from contextmode import ContextMode

_BETWEEN = ["How do tides work?", "Who painted the Night Watch?", "What is a quasar?"]
_CHATS_A_SET = 5


def links(statements: list[str], later: list[str]) -> set[tuple[str, str]]:
    """Return each statement with each of the later texts that ends it or is quoted with it."""
    with ContextMode(tokenizer="estimate") as memory:
        session = memory.session("chat")
        session.extend(
            {"role": role, "content": content}
            for text in [*statements, *_BETWEEN, *later]
            for role, content in (("user", text), ("assistant", "OK."))
        )
        with session._scope.read() as view:
            history = view.history(session.scene)
            said = {entry.seq: entry.message.text for entry in history.entries}
            pairs = {
                (said[fact.record.sources[-1]], said[record.sources[-1]])
                for fact in history.ledger.facts
                for record in ([fact.ended_by] if fact.ended_by else history.ledger.later_words(fact.record))
                # A second name or home is rightly quoted beside the first, whatever its wording.
                if not (record.action == "state" and record.key == fact.key and len(statements) > 1)
            }
    return {(first, second) for first, second in pairs if first in statements and second not in statements}


def real_chats(folder: Path) -> Iterator[list[str]]:
    """Yield what the people in each chat said. In LoCoMo both speakers are people."""
    yield [message["content"] for message in suites.filler(folder) if message["role"] == "user"]
    for name in ("locomo", "longmemeval", "crosswoz", "beam"):
        for case in islice(getattr(suites, name)(folder, "all"), _CHATS_A_SET):
            yield [m["content"] for m in case.messages if m["role"] == "user" or name == "locomo"]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data_dir", type=Path)
    parser.add_argument("--show", action="store_true", help="list each missed and each wrong link")
    options = parser.parse_args()
    rows = [line.split("\t") for line in (STATEMENTS / "later_words.tsv").read_text("utf-8").splitlines()]
    statements, chats = [row[0] for row in rows], list(real_chats(options.data_dir))
    faults = {
        f"of {len(rows)} corrections are missed": [(a, b) for a, b, _ in rows if not links([a], [b])],
        f"of {len(rows)} unrelated remarks are linked": [(a, c) for a, _, c in rows if links([a], [c])],
        f"wrong links to {sum(map(len, chats)):,} messages of real chats": [
            pair for chat in chats for pair in sorted(links(statements, chat))
        ],
    }
    for name, pairs in faults.items():
        print(len(pairs), name)
        for first, second in pairs if options.show else ():
            print(f"    {first} -> {second[:200]!r}")


if __name__ == "__main__":
    main()
