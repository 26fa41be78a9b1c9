"""Runs of messages as providers accept them: calls with their results, at whatever size there is room for."""

from bisect import bisect_right
from collections.abc import Sequence

from contextmode.assemble.shrink import Keep, Sized, least_tokens, shorten
from contextmode.messages import Message
from contextmode.text.quoting import Labels
from contextmode.text.tokens import Tokenizer
from contextmode.view.entry import Entry

Step = list[Entry]
"""One message, or an assistant's calls with all their results. A step is never split."""

_USEFUL_TOKENS = 40
_CRITICAL_FAVOUR = 3


def unstored(message: Message, scene: str, tokenizer: Tokenizer, number: int = 0) -> Entry:
    """An entry for a message that is not in the log."""
    return Entry(("", -number), message, scene, tokenizer.count_message(message))


def into_steps(turn: Sequence[Entry], tokenizer: Tokenizer, labels: Labels) -> list[Step]:
    """Group a turn into steps. It gains an opening user message and closes unanswered calls if it must.

    Results with no call and empty replies are left out.
    """
    steps: list[Step] = []
    waiting: list[str] = []

    def filler(message: Message) -> Entry:
        return unstored(message, turn[0].scene, tokenizer)

    def close_calls() -> None:
        while waiting:
            steps[-1].append(filler(Message("tool", labels["no_result"], tool_call_id=waiting.pop(0))))

    if turn and turn[0].message.role != "user":
        steps.append([filler(Message("user", labels["start"]))])
    for entry in turn:
        message = entry.message
        if message.role == "tool":
            if message.tool_call_id in waiting:
                waiting.remove(message.tool_call_id)
                steps[-1].append(entry)
        elif message.role == "user" or message.tool_calls or message.parts or message.text.strip():
            close_calls()
            steps.append([entry])
            waiting += [call.id for call in message.tool_calls]
    close_calls()
    return steps


def with_results_capped(entries: Sequence[Entry], tool_cap: int | None, tokenizer: Tokenizer) -> list[Sized]:
    """The messages with their tool results cut to `tool_cap`."""
    return [
        shorten(entry, tool_cap * _favour(entry), tokenizer)
        if tool_cap and entry.message.role == "tool"
        else Sized(entry.message, entry.tokens)
        for entry in entries
    ]


def shorten_together(
    entries: Sequence[Entry], limit: int, tokenizer: Tokenizer, about: str
) -> list[Sized] | None:
    """The messages within `limit` tokens. Tool results give way first, then whatever is longest."""
    least = [least_tokens(entry, tokenizer) for entry in entries]
    if sum(least) > limit:
        return None

    def sizes(for_results: int, for_others: int) -> list[int]:
        return [
            min(
                entry.tokens,
                floor + (for_results * _favour(entry) if entry.message.role == "tool" else for_others),
            )
            for entry, floor in zip(entries, least, strict=True)
        ]

    level = bisect_right(range(limit + 1), limit, key=lambda level: sum(sizes(level, limit))) - 1
    if level >= 2 * _USEFUL_TOKENS:
        chosen = sizes(level, limit)
    else:
        level = bisect_right(range(limit + 1), limit, key=lambda level: sum(sizes(level, level))) - 1
        chosen = sizes(level, level)
    return [
        shorten(entry, size, tokenizer, Keep(about, json_opening=entry is entries[-1]))
        for entry, size in zip(entries, chosen, strict=True)
    ]


def steps_worth_keeping(steps: Sequence[Step], limit: int, tokenizer: Tokenizer) -> list[Entry]:
    """A turn's first step, and as many of its last as `limit` leaves a useful size."""

    def cost(step: Step) -> int:
        return sum(min(entry.tokens, least_tokens(entry, tokenizer) + _USEFUL_TOKENS) for entry in step)

    room = limit - cost(steps[0])
    kept: list[Entry] = []
    for step in reversed(steps[1:]):
        room -= cost(step)
        if room < 0 and kept:
            break
        kept[:0] = step
    if sum(least_tokens(entry, tokenizer) for entry in (*steps[0], *kept)) > limit:
        kept = []
    return [*steps[0], *kept]


def _favour(entry: Entry) -> int:
    return 1 if entry.message.priority == "background" else _CRITICAL_FAVOUR
