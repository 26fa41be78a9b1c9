"""Runs of messages as providers accept them: calls with their results, at whatever size there is room for."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import takewhile

from contextmode.assemble.shrink import Keep, Sized, least_tokens, shorten, whole
from contextmode.assemble.typed_frames import as_sent
from contextmode.messages import Message, ToolCall
from contextmode.policy import Policy
from contextmode.text.quoting import Labels
from contextmode.text.tokens import Tokenizer
from contextmode.text.written_calls import is_output
from contextmode.view.entry import Entry
from contextmode.view.history import CacheKey, SceneHistory

Step = list[Entry]
"""One message, or an assistant's calls with all their results. A step is never split."""

# With less content than this, a shortened message says nothing.
USEFUL_TOKENS = 40
# An error, or a result that the application marked, gets this many times the room of another.
_CRITICAL_FAVOUR = 3


def unstored(message: Message, scene: str, tokenizer: Tokenizer, number: int = 0) -> Entry:
    """An entry for a message that is not in the log."""
    return Entry(("", -number), message, scene, tokenizer.count_message(message))


@dataclass(frozen=True, slots=True)
class _LastUnstored(CacheKey[list[Entry]]):
    pass


def unstored_entries(history: SceneHistory, messages: Sequence[Message], tokenizer: Tokenizer) -> list[Entry]:
    """Entries for the end of a turn that is not in the log.

    A host that stores a run only when it ends gives all of its steps at every step. Those that the last build
    had too are not counted and shortened again.
    """
    if len(messages) < 2:
        return [unstored(message, history.scene, tokenizer, 1) for message in messages]
    last = history.cached(_LastUnstored(), list)
    pairs = zip(last, messages, strict=False)
    same = sum(
        1 for _ in takewhile(lambda pair: replace(pair[0].message, native=pair[1].native) == pair[1], pairs)
    )
    last[same:] = [unstored(messages[n], history.scene, tokenizer, n + 1) for n in range(same, len(messages))]
    return list(last)


def into_steps(turn: Sequence[Entry], tokenizer: Tokenizer, labels: Labels) -> list[Step]:
    """Group a turn into steps. It gains an opening user message and closes unanswered calls if it must.

    Results with no call and empty replies are left out.
    """
    turn = [as_sent(entry, tokenizer, labels) for entry in turn]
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
        elif message.role == "user" and entry is not turn[0] and is_output(steps[-1][-1].message, message):
            steps[-1].append(entry)
        elif message.role == "user" or message.tool_calls or message.parts or message.text.strip():
            close_calls()
            steps.append([entry])
            waiting += [call.id for call in message.tool_calls]
    close_calls()
    return steps


def results_of(step: Step) -> Iterator[tuple[ToolCall, Entry]]:
    """Each call of a step with its result. Some models give two calls one id, so those pair up in order."""
    results: dict[str | None, list[Entry]] = {}
    for entry in step[1:]:
        results.setdefault(entry.message.tool_call_id, []).append(entry)
    for call in step[0].message.tool_calls:
        yield call, results[call.id].pop(0)


def tools_of(steps: Sequence[Step]) -> dict[Entry, str]:
    """The steps' results, each with the name of its tool. A call that was written as text has none."""
    results = {entry: "" for step in steps for entry in step[1:]}
    return results | {entry: call.name for step in steps for call, entry in results_of(step)}


def with_results_capped(
    steps: Sequence[Step], tool_cap: int | None, tokenizer: Tokenizer, policy: Policy
) -> list[Sized]:
    """The messages with their tool results cut to `tool_cap`."""
    tools = tools_of(steps) if tool_cap else {}
    return [
        shorten(entry, tool_cap * _favour(entry), tokenizer, Keep(fields=policy.keep_fields.get(tool, ())))
        if tool_cap and (tool := tools.get(entry)) and tool not in policy.keep_whole
        else whole(entry)
        for step in steps
        for entry in step
    ]


def shorten_together(
    steps: Sequence[Step], limit: int, tokenizer: Tokenizer, policy: Policy, about: str
) -> list[Sized] | None:
    """The messages within `limit` tokens, if they can be. Results give way first, then whatever is longest."""
    entries, tools = [entry for step in steps for entry in step], tools_of(steps)
    least = [e.tokens if tools.get(e) in policy.keep_whole else least_tokens(e, tokenizer) for e in entries]
    if sum(least) > limit:
        return None

    def sizes(for_results: int, for_others: int) -> list[int]:
        return [
            min(entry.tokens, floor + (for_results * _favour(entry) if entry in tools else for_others))
            for entry, floor in zip(entries, least, strict=True)
        ]

    level = bisect_right(range(limit + 1), limit, key=lambda level: sum(sizes(level, limit))) - 1
    if level >= 0 and (level >= 2 * USEFUL_TOKENS or len(tools) > 1):
        chosen = sizes(level, limit)
    else:
        level = bisect_right(range(limit + 1), limit, key=lambda level: sum(sizes(level, level))) - 1
        chosen = sizes(level, level)
    return [
        shorten(
            entry,
            size,
            tokenizer,
            Keep(about, entry is entries[-1], policy.keep_fields.get(tools.get(entry, ""), ())),
        )
        for entry, size in zip(entries, chosen, strict=True)
    ]


def steps_worth_keeping(steps: Sequence[Step], limit: int, tokenizer: Tokenizer) -> list[Step]:
    """A turn's first step, and as many of its last as `limit` leaves a useful size."""

    def cost(step: Step) -> int:
        return sum(min(entry.tokens, least_tokens(entry, tokenizer) + USEFUL_TOKENS) for entry in step)

    room = limit - cost(steps[0])
    kept: list[Step] = []
    for step in reversed(steps[1:]):
        room -= cost(step)
        if room < 0 and kept:
            break
        kept.insert(0, step)
    if sum(least_tokens(entry, tokenizer) for step in (steps[0], *kept) for entry in step) > limit:
        kept = []
    return [steps[0], *kept]


def _favour(entry: Entry) -> int:
    return 1 if entry.message.priority == "background" else _CRITICAL_FAVOUR
