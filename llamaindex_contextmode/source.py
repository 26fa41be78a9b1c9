"""The ways to tell a retriever or a tool whose conversation it works on."""

from collections.abc import Callable
from typing import Any

from contextmode import ContextMode, InputError, Session
from llamaindex_contextmode.memory import ContextModeMemory, session_of
from llamaindex_contextmode.options import in_our_terms, open_session

Source = Session | ContextModeMemory | ContextMode | None


def session_getter(source: Source, options: dict[str, Any]) -> Callable[[], Session]:
    """A memory's session is looked up on each use, so that it follows a switch of scene."""
    if source is None or isinstance(source, ContextMode):
        options = in_our_terms(options)
        if "session_id" not in options or (source is None and "store" not in options):
            raise InputError(
                "Give a Session or a ContextModeMemory, or a session_id with the store it is in."
            )
        session = open_session(source, options)
        return lambda: session
    if options:
        raise InputError(f"{min(options)} cannot be given with a session that is already open.")
    session_of(source)
    return lambda: session_of(source)
