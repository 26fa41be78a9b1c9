"""The ways to tell a retriever or a tool whose conversation it works on."""

from collections.abc import Callable
from typing import Any

from contextmode import ContextMode, InputError, Session
from contextmode.adapters import open_session
from llamaindex_contextmode.memory import ContextModeMemory, session_of
from llamaindex_contextmode.options import in_our_terms

Source = Session | ContextModeMemory | ContextMode | None


def session_getter(source: Source, options: dict[str, Any]) -> Callable[[], Session]:
    """A memory's session is looked up on each use, so that it follows a switch of scene."""
    if source is None or isinstance(source, ContextMode):
        options = in_our_terms(options)
        if "session_id" not in options or (source is None and "store" not in options):
            raise InputError(
                "Give a Session or a ContextModeMemory, or a session_id with the store it is in."
            )
        session_id = options.pop("session_id")
        session, _ = open_session(session_id, {**options, "memory": source})
        return lambda: session
    open_session(session_of(source), options)  # An open session takes no options.
    return lambda: session_of(source)
