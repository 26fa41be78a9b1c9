"""Turns that are under way, so that one that began before an erasure stores nothing after it."""

from collections.abc import Callable, Iterable
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from contextmode.assemble.prompt import Prompt
from contextmode.messages import Message
from contextmode.session import Session
from contextmode.store.address import owner_key


def in_turn(session: Session, began: str | None = None, said: Iterable[Message] = ()) -> tuple[Session, str]:
    """Return a handle that stores nothing once the session is erased, and the token of when its turn began.

    Args:
        began: The token of a turn that is under way, or None to begin one now.
        said: The turn's messages. Forgetting a user whom one of them names as its speaker stops the turn too.
    """
    handle = session if began and began == session._scope.began else session._in_turn(began)
    scope = handle._scope
    if speakers := [owner_key(scope.address.namespace, m.user_id) for m in said if m.user_id]:
        handle = handle._in_turn(scope.runtime.database.fences.with_speakers(str(scope.began), speakers))
    return handle, str(handle._scope.began)


def began_before(session: Session, erased_at: float) -> str:
    """Return the token for a turn that was asked before the erasure at this time."""
    return session._scope.runtime.database.fences.token_before(erased_at, session._scope.address)


def was_erased(session: Session) -> bool:
    """Return whether the scene of a handle from `in_turn` has been erased since its turn began."""
    return session._scope.was_erased()


@dataclass(eq=False)
class Turn:
    """A turn of a host that reads the history in one call, and stores what was said in others."""

    question: Message | None = None
    """The question that the host read the history for, and has yet to store."""
    said: list[Message] = field(default_factory=list)
    """What the host has stored so far, the question first."""
    began: str | None = None
    is_over: bool = False
    is_left: bool = False
    """Whether the application has since replaced or erased the history through the same object."""
    served: Callable[[], Prompt | None] = lambda: None
    """A weak reference to the prompt that the host was given since it last stored anything."""
    before_request: Callable[[Any], None] | None = None
    """What a plugin does to each request that the host sends in this turn."""

    def handle(self, session: Session, said: Iterable[Message] = ()) -> Session:
        """Return the handle to write through. The first call fixes when the turn began."""
        handle, self.began = in_turn(session, self.began, said)
        return handle

    def end(self) -> None:
        self.question, self.said, self.before_request, self.is_over = None, [], None, True


_begun_here: ContextVar[tuple[object, Turn] | None] = ContextVar("contextmode_turn", default=None)


def turn_begun_here() -> Turn | None:
    """Return the turn that this thread or task began last, of whichever memory."""
    return (_begun_here.get() or (None, None))[1]


class Turns:
    """The turns of one memory object, which several threads or tasks may be using. It does no I/O."""

    def __init__(self) -> None:
        self._latest: Turn | None = None

    def begin(self, question: Message | None = None) -> Turn:
        turn = self._latest = Turn(question)
        _begun_here.set((self, turn))
        return turn

    def current(self) -> Turn | None:
        """Return the open turn that this thread or task began, or else the latest, since hosts change tasks."""
        owner, own = _begun_here.get() or (None, None)
        turns = (own if owner is self else None, self._latest)
        return next((turn for turn in turns if turn and not turn.is_over), None)
