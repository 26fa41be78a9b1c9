"""Where a request is marked for the providers that cache only up to a mark, and with what."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from contextmode.messages import Message
from contextmode.parts import Part, is_media, is_text_part
from contextmode.providers.models import CacheRule

MARK_KEYS: dict[CacheRule, str] = {"anthropic": "cache_control", "openai": "prompt_cache_breakpoint"}

_MOST_MARKS: dict[CacheRule, int] = {"anthropic": 4, "openai": 3}
"""Anthropic refuses a fifth. OpenAI writes only the last three, so more would displace the application's."""
_LOOKBACK_BLOCKS = 20
"""Anthropic finds an earlier write by itself if it is within this many blocks of a mark."""
_LEAST_CACHED_TOKENS = 1024


def cache_points(
    messages: Sequence[Message], rule: CacheRule, *, question_follows: bool, head_tokens: int
) -> list[int]:
    """Return the indexes of the messages to mark, the most valuable first.

    The first ends the prefix that the next request will repeat. The next is where the request before this
    one wrote, and the last ends the tools and system text, which outlast a step of the window.

    Args:
        question_follows: Whether the host adds the question after these messages.
        head_tokens: The size of the tool schemas and the system message.
    """
    users = [place for place, message in enumerate(messages) if message.role == "user"]
    if not users:
        return []
    if question_follows and "</context>" not in messages[users[-1]].preface:
        users.append(len(messages))
    # The last user message has this turn's context, which holds through a tool loop and no longer.
    ends = [place - 1 for place in users[:-3:-1]]
    if messages[-1].role == "tool":
        step = max(place for place, message in enumerate(messages) if message.tool_calls)
        ends = [len(messages) - 1, *([step - 1] if step - 1 > users[-1] else []), ends[0]]
    points: list[int] = []
    for end in ends:
        point = next((place for place in range(end, -1, -1) if _takes_a_mark(messages[place], rule)), None)
        if (
            point is not None
            and point not in points
            and not (points and _is_found(messages[point + 1 : points[-1] + 1], rule))
        ):
            points.append(point)
    if messages[0].role == "system" and head_tokens >= _LEAST_CACHED_TOKENS and 0 not in points:
        points.append(0)
    return points


def marks_at(
    points: Sequence[int], rule: CacheRule, others: Iterable[tuple[float, Any]]
) -> dict[int, dict[str, Any]]:
    """Return our mark for each of the points that there is room for.

    `others` are the application's own marks, each with the index of its message: -1 for one on a tool, and
    infinity for one on the whole request.
    """
    theirs = sorted(others, key=lambda other: other[0])
    taken = {place for place, _ in theirs}
    free = [point for point in points if point not in taken][: max(0, _MOST_MARKS[rule] - len(theirs))]
    if rule == "openai":
        return {point: {"mode": "explicit"} for point in free}
    # Lifetimes may not grow along a request, so ours is that of the next mark, or else of the last.
    marks = [(place, mark) for place, mark in theirs if isinstance(mark, Mapping)] or [
        (-1, {"type": "ephemeral"})
    ]
    return {
        point: dict(next((mark for place, mark in marks if place > point), marks[-1][1])) for point in free
    }


def marks_in(contents: Iterable[Any], rule: CacheRule) -> list[tuple[float, Any]]:
    """Return the marks in these messages' contents, each with the index of its message."""
    key = MARK_KEYS[rule]
    return [
        (place, holder[key])
        for place, content in enumerate(contents)
        if isinstance(content, list)
        for block in content
        if isinstance(block, dict)
        for holder in (block, block.get("extras"))
        if isinstance(holder, dict) and holder.get(key)
    ]


def with_mark(content: Any, rule: CacheRule, mark: Mapping[str, Any]) -> Any:
    """Return a message's content as blocks, with the mark on the last that can take one."""
    given = [content] if isinstance(content, str) else content or []
    blocks = [{"type": "text", "text": block} if isinstance(block, str) else block for block in given]
    for place in reversed(range(len(blocks))):
        if _is_markable(blocks[place]):
            blocks[place] = {**blocks[place], MARK_KEYS[rule]: dict(mark)}
            return blocks
    return content


def _is_markable(part: Part) -> bool:
    return (
        bool(part["text"].strip())
        if is_text_part(part)
        else is_media(part) or part.get("type") == "tool_result"
    )


def _takes_a_mark(message: Message, rule: CacheRule) -> bool:
    if message.role == "assistant" and (rule == "openai" or message.tool_calls):
        return False
    if message.parts:
        return any(map(_is_markable, message.parts))
    return bool((message.preface or message.text).strip())


def _is_found(between: Sequence[Message], rule: CacheRule) -> bool:
    """Whether the provider looks back over these messages by itself."""
    blocks = sum(max(1, len(m.parts)) + len(m.tool_calls) + bool(m.reasoning) for m in between)
    return rule == "anthropic" and blocks < _LOOKBACK_BLOCKS
