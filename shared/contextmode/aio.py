"""Async methods: the same body as the sync one, run on a worker thread so that the event loop never waits for it.

A body may need one of the application's coroutines, such as an async `documents` function. Waiting for it on the
worker thread could deadlock, since the coroutine may need a thread or this library itself. So the body gives up
its thread, the coroutine is awaited on the caller's loop, and the body runs again with the result at hand.
"""

import asyncio
import inspect
import os
import threading
from collections.abc import Awaitable, Callable, Coroutine, Hashable
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import ContextVar, copy_context
from functools import cache, partial, wraps
from typing import Any

_MOST_THREADS = 1024
"""Threads are started only while the others are busy. With a small pool, a few blocked calls would stall all."""

_results: ContextVar[dict[Hashable, Any] | None] = ContextVar("contextmode_results", default=None)
"""In the body of an async method, what `once` has given so far."""


class _MustAwait(BaseException):
    """Unwinds a body, past any handler of errors, to the coroutine that is running it."""

    def __init__(self, key: Hashable, pending: Awaitable[Any]) -> None:
        self.key, self.pending = key, pending


def to_async[**P, T](body: Callable[P, T]) -> Callable[P, Coroutine[Any, Any, T]]:
    """Return the async form of a function. What it does before it calls `once` must be safe to repeat."""

    @wraps(body, updated=())
    async def run(*args: P.args, **kwargs: P.kwargs) -> T:
        loop, context, results = asyncio.get_running_loop(), copy_context(), dict[Hashable, Any]()
        context.run(_results.set, results)
        while True:
            try:
                return await loop.run_in_executor(_threads(), context.run, partial(body, *args, **kwargs))
            except _MustAwait as signal:
                key, pending = signal.key, signal.pending
            results[key] = await pending

    owner, dot, name = run.__qualname__.rpartition(".")
    run.__name__, run.__qualname__ = f"a{name}", f"{owner}{dot}a{name}"
    run.__doc__ = f"`{name}`, without blocking the event loop.\n\n{inspect.getdoc(body) or ''}".rstrip()
    return run


def once(key: Hashable, call: Callable[[], Any]) -> Any:
    """Return the result of a plain or async call, which is not made again if an async method's body is rerun.

    Hold no lock while calling it.
    """
    results = _results.get()
    if results is None:
        return wait_for(call())
    if key not in results:
        token = _results.set(None)  # What the application calls in turn is no part of this body.
        try:
            result = call()
        finally:
            _results.reset(token)
        if inspect.isawaitable(result):
            raise _MustAwait(key, result)
        results[key] = result
    return results[key]


def wait_for(result: Any) -> Any:
    """Return what a plain or async function gave, waiting for it even where an event loop is running."""

    async def wait() -> Any:
        return await result

    return start(lambda: asyncio.run(wait())).result() if inspect.isawaitable(result) else result


def start[T](call: Callable[[], T]) -> Future[T]:
    """Run a call on a thread of its own, which can be left behind if it hangs.

    The thread has none of the caller's context, so a helper's output cannot reach the caller's stream.
    """
    future: Future[T] = Future()

    def run() -> None:
        try:
            future.set_result(call())
        except BaseException as error:
            future.set_exception(
                error if isinstance(error, Exception) else RuntimeError(type(error).__name__)
            )

    threading.Thread(target=run, name="contextmode-call", daemon=True).start()
    return future


@cache
def _threads() -> ThreadPoolExecutor:
    """Our own, so that the loop's default executor stays free for the application."""
    return ThreadPoolExecutor(_MOST_THREADS, "contextmode-async")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_threads.cache_clear)  # The child has none of the threads.
