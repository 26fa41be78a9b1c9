"""What a plugin needs to know about a session or a memory, and an application does not."""

from dataclasses import replace
from weakref import WeakKeyDictionary

from contextmode.cache.views import ViewCache
from contextmode.memory import ContextMode
from contextmode.messages import Message
from contextmode.session import Session, build
from contextmode.view.entry import Entry

_scratch_memories: WeakKeyDictionary[ContextMode, ContextMode] = WeakKeyDictionary()


def scene_of(session: Session, message_id: str, *, if_elsewhere: bool = False) -> str | None:
    """Return the scene of the stored message with this id, even a retired one, or None if there is none.

    With `if_elsewhere`, a session that has only the handle's own scene is not searched.
    """
    with session._scope.read() as view:
        if if_elsewhere and not view.retired and view.histories.keys() <= {session.scene}:
            return None
        entries = (item for item in reversed(view.items.values()) if isinstance(item, Entry))
        return next((entry.scene for entry in entries if entry.message.id == message_id), None)


def open_turn(session: Session) -> list[Message]:
    """Return the last turn's messages if it has no final reply yet, and an empty list otherwise."""
    with session._scope.read() as view:
        history = view.history(session.scene)
        start = history.turn_starts[-1] if history.entries else 0
        turn = [entry.message for entry in history.entries[start:]]
    return [] if turn and turn[-1].is_final_reply else turn


def is_unanswered(session: Session, question: str | Message) -> bool:
    """Return whether the last turn asks this and has no final reply yet, so that asking again is a retry."""
    message = session._question(question)
    with session._scope.read() as view:
        return build.is_unanswered(view.history(session.scene), message)


def scratch_memory(memory: ContextMode) -> ContextMode:
    """Return a memory with the same settings but no store or helper models, for calls that must store nothing."""
    if memory not in _scratch_memories:
        scratch = ContextMode(policy=memory.policy, namespace=memory.namespace)
        scratch.tokenizer, empty = memory.tokenizer, scratch._runtime
        empty.database.fences.in_use = False
        views = ViewCache(empty.database, memory.tokenizer, None, empty.background)
        scratch._runtime = replace(
            memory._runtime, database=empty.database, views=views, llm=None, semantics=empty.semantics
        )
        _scratch_memories.setdefault(memory, scratch)
    return _scratch_memories[memory]
