"""`memory_tools`: an agent's own memory, as tools."""

import inspect
from collections.abc import Callable
from typing import Any

from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool, StructuredTool
from pydantic import create_model

from contextmode import ContextMode, InputError, Session
from contextmode.tools import TOOLS
from langchain_contextmode.identity import Identify, current_caller, read_identity
from langchain_contextmode.options import open_memory

Locate = Callable[[RunnableConfig], Session | None]


def memory_tools(
    memory: ContextMode | Session | None = None, *, identify: Identify | None = None, **options: Any
) -> list[BaseTool]:
    """Tools to search the history, reopen a shortened result and remember a conclusion.

    The model cannot choose the session: it is the one given here, or the caller's.

    Args:
        memory: A `Session`; or a `ContextMode`, or `store=` and so on, to find the session from each call's
            config. In an agent that has `ContextModeMiddleware`, give nothing.
        identify: From the config to a session id, or to a dict of `session_id`, `user_id` and `scene`.
    """
    if isinstance(memory, Session):
        if options or identify:
            raise InputError("A Session already says whose memory this is, so it takes no other options.")
        session = memory
        return [_as_tool(function, lambda _: session) for function in TOOLS]
    given = open_memory(memory, options) if memory is not None or options else None

    def locate(config: RunnableConfig) -> Session | None:
        caller = current_caller(config)
        if caller and (given is None or given.namespace == caller.memory.namespace):
            store, (session_id, user_id, scene) = given or caller.memory, caller.identity
        elif given:
            store, (session_id, user_id, scene) = given, read_identity(config, identify)
        else:
            raise InputError(
                "Outside an agent with ContextModeMiddleware, memory_tools needs a memory or a session."
            )
        return None if session_id is None else store.session(session_id, user_id=user_id, scene=scene)

    return [_as_tool(function, locate) for function in TOOLS]


def _as_tool(function: Callable[..., str], locate: Locate) -> BaseTool:
    def run(*text: str, config: RunnableConfig, **arguments: Any) -> str:
        session = locate(config)
        return (
            function(session, *text, **arguments)
            if session
            else "This conversation has no id, so it has no memory."
        )

    _, *parameters = inspect.signature(function).parameters.values()
    fields: dict[str, Any] = {
        p.name: (p.annotation, ... if p.default is p.empty else p.default) for p in parameters
    }
    return StructuredTool(
        name=function.__name__,
        description=inspect.getdoc(function) or "",
        args_schema=create_model(function.__name__, **fields),
        func=run,
    )
