"""`memory_tools`: the core's tools as LlamaIndex's."""

from typing import Any

from llama_index.core.tools import FunctionTool

from contextmode.adapters import bound_tools, room_left, to_async
from llamaindex_contextmode.source import Source, session_getter


def memory_tools(
    source: Source = None, *, reserve: int = 0, can_forget: bool = False, **options: Any
) -> list[FunctionTool]:
    """Tools to search the history, reopen a shortened result and remember a conclusion, in one session only.

    Args:
        source: A `Session` or `ContextModeMemory`; or a `ContextMode`, or nothing, with `options`.
        reserve: Tokens of the policy's `max_tokens` that each result must leave unused.
        can_forget: Add `forget`, with which the model can erase an item of the user's memories for good.
        options: `session_id`, and the rest of what `ContextModeMemory.from_defaults` opens a session with.
    """
    session = session_getter(source, options)
    room_left(session().policy.max_tokens, reserve)
    return [
        FunctionTool.from_defaults(tool, async_fn=to_async(tool))
        for tool in bound_tools(session, reserve, can_forget)
    ]
