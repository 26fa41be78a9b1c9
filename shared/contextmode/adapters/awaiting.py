"""Reading from a host's object that has only async methods."""

from collections.abc import Awaitable, Callable, Hashable
from contextlib import suppress

from contextmode import aio


def once_if_async[T](key: Hashable, call: Callable[[], Awaitable[T]]) -> T | None:
    """In the body of an async method, await a call on the caller's loop. Hold no lock meanwhile.

    Returns None if the call is not implemented, and in sync code, since it may be bound to a loop that is waiting.
    """

    async def attempt() -> T | None:
        with suppress(NotImplementedError):
            return await call()
        return None

    result: T | None = None if aio._results.get() is None else aio.once(key, attempt)
    return result
