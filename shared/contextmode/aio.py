"""Async twins: the same body, run on a worker thread so that the event loop never waits for it."""

import asyncio
import inspect
from collections.abc import Callable, Coroutine
from typing import Any, ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")


def to_async(method: Callable[P, T]) -> Callable[P, Coroutine[Any, Any, T]]:
    async def run(*args: P.args, **kwargs: P.kwargs) -> T:
        if is_async(documents := kwargs.get("documents")):
            kwargs["documents"] = _on_this_loop(documents)
        return await asyncio.to_thread(method, *args, **kwargs)

    run.__name__ = run.__qualname__ = f"a{method.__name__}"
    run.__doc__ = f"`{method.__name__}`, without blocking the event loop."
    return run


def is_async(function: object) -> bool:
    return callable(function) and any(map(inspect.iscoroutinefunction, (function, type(function).__call__)))


def _on_this_loop(function: Any) -> Callable[[str], Any]:
    loop = asyncio.get_running_loop()
    return lambda question: asyncio.run_coroutine_threadsafe(function(question), loop).result()
