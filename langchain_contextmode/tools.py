"""`memory_tools`: an agent's own memory, as tools."""

import inspect
from collections.abc import Callable
from typing import Any

from langchain_core.runnables import ensure_config
from langchain_core.tools import BaseTool, StructuredTool
from pydantic import create_model

from contextmode import ContextMode, InputError, Session
from contextmode.adapters import Setup, bound_tools, open_session, room_left, to_async
from langchain_contextmode.identity import Identify, current_caller, read_identity


def memory_tools(
    memory: ContextMode | Session | None = None,
    *,
    identify: Identify | None = None,
    reserve: int = 0,
    can_forget: bool = False,
    **options: Any,
) -> list[BaseTool]:
    """Tools to search the history, reopen a shortened result and remember a conclusion.

    The model cannot choose the session: it is the one given here, or the caller's.

    Args:
        memory: A `Session`; or a `ContextMode`, or `store=` and so on, to find the session from each call's
            config. In an agent that has `ContextModeMiddleware`, give nothing.
        identify: From the config to a session id, or to a dict of `session_id`, `user_id` and `scene`.
        reserve: Tokens of the policy's `max_tokens` that each result must leave unused.
        can_forget: Add `forget`, with which the model can erase an item of the user's memories for good.
    """
    if isinstance(memory, Session):
        session, _ = open_session(memory, options | ({"identify": identify} if identify else {}))
        room_left(session.policy.max_tokens, reserve)
        return list(map(_as_tool, bound_tools(lambda: session, reserve, can_forget)))
    given = Setup.of(memory, {**options, "reserve": reserve}) if memory is not None or options else None

    def find_session() -> Session | None:
        config = ensure_config()  # A tool runs in a context that holds the config of its call.
        caller = current_caller(config)
        if caller and (given is None or given.memory.namespace == caller.setup.memory.namespace):
            setup, identity = given or caller.setup, caller.identity
        elif given:
            setup, identity = given, read_identity(config, identify)
        else:
            raise InputError(
                "Outside an agent with ContextModeMiddleware, memory_tools needs a memory or a session."
            )
        return None if identity.session_id is None else identity.open(setup)

    return list(map(_as_tool, bound_tools(find_session, reserve, can_forget)))


def _as_tool(function: Callable[..., str]) -> BaseTool:
    fields: dict[str, Any] = {
        parameter.name: (
            parameter.annotation,
            ... if parameter.default is parameter.empty else parameter.default,
        )
        for parameter in inspect.signature(function).parameters.values()
    }
    return StructuredTool(
        name=function.__name__,
        description=inspect.getdoc(function) or "",
        args_schema=create_model(function.__name__, **fields),
        func=function,
        coroutine=to_async(function),
    )
