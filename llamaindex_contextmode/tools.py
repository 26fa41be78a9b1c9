"""`memory_tools`: the core's tools as LlamaIndex's."""

import inspect
from bisect import bisect_right
from collections.abc import Callable
from typing import Any

from llama_index.core.tools import FunctionTool

from contextmode import Session
from contextmode.tools import TOOLS, reopen_result
from llamaindex_contextmode.options import check_reserve
from llamaindex_contextmode.source import Source, session_getter

_NOTE_TOKENS = 20


def memory_tools(source: Source = None, *, reserve: int = 0, **options: Any) -> list[FunctionTool]:
    """Tools to search the history, reopen a shortened result and remember a conclusion, in one session only.

    Args:
        source: A `Session` or `ContextModeMemory`; or a `ContextMode`, or nothing, with `options`.
        reserve: Tokens of the policy's `max_tokens` that each result must leave unused.
        options: `session_id`, and the rest of what `ContextModeMemory.from_defaults` opens a session with.
    """
    session = session_getter(source, options)
    check_reserve(reserve, session().policy.max_tokens)
    return [FunctionTool.from_defaults(_bound(tool, session, reserve)) for tool in TOOLS]


def _bound(tool: Callable[..., str], get_session: Callable[[], Session], reserve: int) -> Callable[..., str]:
    """The tool without its first parameter, so that a model has no way to name a session."""
    whole = inspect.signature(tool)
    signature = whole.replace(parameters=list(whole.parameters.values())[1:])

    def call(*args: Any, **kwargs: Any) -> str:
        session = get_session()
        result, limit = tool(session, *args, **kwargs), session.policy.max_tokens - reserve
        count = session.tokenizer.count
        if count(result) <= limit:
            return result
        stop = bisect_right(range(1, len(result)), limit - _NOTE_TOKENS, key=lambda end: count(result[:end]))
        stop = result.rfind(" ", stop // 2, stop) + 1 or max(stop, 1)
        if tool is not reopen_result:
            return f"{result[:stop]}\n[cut to fit]"
        offset = max(0, signature.bind(*args, **kwargs).arguments.get("offset", 0))
        return f"{result[:stop]}\n[cut to fit: call again with offset={offset + stop}]"

    call.__name__, call.__doc__ = tool.__name__, tool.__doc__
    call.__signature__ = signature  # type: ignore[attr-defined]
    return call
