"""What the plugins share. Besides the names in `contextmode` itself, they reach the core only through here."""

from contextmode.adapters.fitting import select_passages
from contextmode.adapters.options import resolve
from contextmode.adapters.sessions import is_closed, is_unanswered, open_turn, scene_of, scratch_memory

__all__ = [
    "is_closed",
    "is_unanswered",
    "open_turn",
    "resolve",
    "scene_of",
    "scratch_memory",
    "select_passages",
]
