"""The memory tools as a model calls them: with no way to name a session, and with results that fit."""

import inspect
from bisect import bisect_right
from collections.abc import Callable
from typing import Any

from contextmode.adapters.options import room_left
from contextmode.session import Session
from contextmode.tools import TOOLS, forget, reopen_result

_NOTE_TOKENS = 20
"""Room for the line that says a result was cut."""


def bound_tools(
    find_session: Callable[[], Session | None], reserve: int, can_forget: bool = False
) -> list[Callable[..., str]]:
    """Return each tool as a function of the model's arguments alone, with its name, docstring and signature.

    Args:
        find_session: Called on each use. None means that the conversation has no id.
        reserve: Tokens of the session's budget that each result must leave unused.
        can_forget: Whether to add the tool that erases, which an application has to ask for.
    """
    tools: list[Callable[..., str]] = [*TOOLS, forget] if can_forget else [*TOOLS]
    return [_bound(tool, find_session, reserve) for tool in tools]


def _bound(
    tool: Callable[..., str], find_session: Callable[[], Session | None], reserve: int
) -> Callable[..., str]:
    whole = inspect.signature(tool)
    signature = whole.replace(parameters=list(whole.parameters.values())[1:])

    def call(*args: Any, **kwargs: Any) -> str:
        if (session := find_session()) is None:
            return "This conversation has no id, so it has no memory."
        result, room = tool(session, *args, **kwargs), room_left(session.policy.max_tokens, reserve)
        count = session.tokenizer.count
        if count(result) <= room:
            return result
        stop = bisect_right(range(1, len(result)), room - _NOTE_TOKENS, key=lambda end: count(result[:end]))
        stop = result.rfind(" ", stop // 2, stop) + 1 or max(stop, 1)
        if tool is not reopen_result:
            return f"{result[:stop]}\n[cut to fit]"
        offset = max(0, signature.bind(*args, **kwargs).arguments.get("offset", 0))
        return f"{result[:stop]}\n[cut to fit: call again with offset={offset + stop}]"

    call.__name__, call.__doc__ = tool.__name__, tool.__doc__
    call.__signature__ = signature  # type: ignore[attr-defined]
    return call
