"""Which session, scene and turn a graph's model call belongs to."""

import threading
from collections import OrderedDict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from langchain_core.messages import BaseMessage
from langchain_core.runnables import RunnableConfig

from contextmode import ContextMode, ScopeError, Session
from contextmode.adapters import (
    Erasure,
    Setup,
    as_its_owner,
    began_before,
    in_turn,
    last_erasure,
    nested_id,
    note_refusal,
    scene_of,
    was_erased,
)
from langchain_contextmode.checkpoints import Checkpoints
from langchain_contextmode.identity import Identify, Identity, current_caller, nesting, read_identity
from langchain_contextmode.inbound import questions_in, to_core

_RUNNING_TURNS = 10_000
"""How many unfinished turns a process remembers. Those that failed are never finished, and go oldest first."""


class Placement(NamedTuple):
    """Where a turn is stored. The middleware checkpoints it, since a resume's config has only the thread id."""

    identity: Identity
    thread_id: str | None = None
    question: str | None = None
    """The id of the turn's question."""
    erased_through: str | None = None
    """The id of the list's last message from before the session was erased."""

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> Placement:
        kept = state.get("contextmode") or {}
        return cls(Identity(*map(kept.get, Identity._fields)), *map(kept.get, cls._fields[1:]))

    def to_state(self) -> dict[str, Any]:
        return {**self.identity._asdict(), **dict(zip(self._fields[1:], self[1:], strict=True))}


NOWHERE = Placement(Identity())

_running: WeakKeyDictionary[ContextMode, OrderedDict[object, Placement]] = WeakKeyDictionary()
"""The turns under way in this process, for `prepare` and for failed calls, which checkpoint nothing."""
_running_lock = threading.Lock()


class Placer:
    """Places one list of messages.

    Args:
        fields: Each message's `vars`.
        kept: The placement of the thread's last model call, where that is checkpointed.
    """

    def __init__(
        self,
        setup: Setup,
        messages: Sequence[BaseMessage],
        fields: Sequence[dict[str, Any]],
        config: RunnableConfig,
        kept: Placement,
    ) -> None:
        self._setup, self._messages, self._config, self._kept = setup, messages, config, kept
        self._fields, self.checkpoints = fields, Checkpoints(config)
        positions = questions_in(messages)
        self._start = next(positions, len(messages))
        self._question = messages[self._start] if self._start < len(messages) else None
        self._earlier = next((messages[position] for position in positions), None)
        nodes = nesting(config)
        # A subgraph that is handed the whole chat carries it on. Any other was given a task by a program.
        self.is_task = bool(nodes) and (self._earlier is None or any(n.startswith("tools:") for n in nodes))

    def place(self, identify: Identify | None) -> tuple[Session | None, Placement]:
        """Return the turn's handle and placement. There is no handle if the call names no conversation."""
        named, thread_id = self._named(identify)
        if named.session_id is None:
            return None, NOWHERE
        kept = self._kept if self._kept.identity.session_id == named.session_id else NOWHERE
        asked = self._question.id if self._question else None
        is_resumed = kept is not NOWHERE and (self._question is None or asked == kept.question)
        is_asked_now = self._start == len(self._messages) - 1
        turn = kept if is_resumed else NOWHERE if is_asked_now else self._recall(named, self._question)
        named = named._replace(began=turn.identity.began or named.began)
        try:
            session, identity = self._open(named, kept, turn, is_resumed)
        except ScopeError:
            if self.checkpoints:
                owners = as_its_owner(self._setup.memory, str(named.session_id))
                note_refusal(owners, named.user_id, list(map(to_core, self._messages)))
            raise

        named_speaker = [m for m in self._messages[self._start :][:1] if "user_id" in m.additional_kwargs]
        session, began = in_turn(session, named.began, map(to_core, named_speaker))
        erased_through = turn.erased_through or kept.erased_through
        if turn is NOWHERE:
            last = self._recall(named, self._earlier)
            last = kept if last is NOWHERE else last
            erased_through = last.erased_through
            may_be_old = self.checkpoints and (self._start or self.checkpoints.is_resuming)
            if may_be_old and (erasure := last_erasure(session, self._fields)):
                count = self._older_than(erasure)
                if count > self._start:
                    session, began = in_turn(session, began_before(session, erasure.at))
                elif count:
                    erased_through = self._messages[count - 1].id
            if self._start and last.identity.began not in (None, began) and self._was_erased(last.identity):
                erased_through = self._messages[self._start - 1].id
        placement = Placement(identity._replace(began=began), thread_id, asked, erased_through)
        self._remember(placement)
        return session, placement

    def finish(self, session: Session, placement: Placement, *, is_stored: bool) -> None:
        """Forget a turn that has its reply, unless the next one must learn from it what was erased."""
        if not placement.erased_through and (is_stored or not was_erased(session)):
            with _running_lock:
                _running[self._setup.memory].pop(_key(placement.identity, self._question), None)

    def _named(self, identify: Identify | None) -> tuple[Identity, str | None]:
        """What the call and its callers say of the session, and the call's own thread id."""
        config = self._config
        identity = read_identity(config, identify)
        thread_id = (read_identity(config, None) if identify else identity).session_id
        if caller := current_caller(config):
            outer = caller.identity
            if identity.user_id is None:
                identity = outer._replace(session_id=identity.session_id, scene=identity.scene or outer.scene)
            identity = identity._replace(began=outer.began)
        if identity.session_id is None:
            return identity, thread_id
        if nodes := nesting(config):
            # A nested graph inherits its parent's thread id, but its messages are not the parent's.
            path = nodes if self.is_task else [node.partition(":")[0] for node in nodes]
            return identity._replace(session_id=nested_id(identity.session_id, "|".join(path))), thread_id
        if identity.session_id == self._kept.thread_id:
            # `identify` may have named another session from something that a resume does not have.
            return identity._replace(session_id=self._kept.identity.session_id), thread_id
        return identity, thread_id

    def _open(
        self, named: Identity, kept: Placement, turn: Placement, is_resumed: bool
    ) -> tuple[Session, Identity]:
        identity = named
        if named.user_id is None and kept.identity.user_id is not None:
            # A new question that names no user may be anyone's, who must not see the owner's other sessions.
            is_unnamed = kept.identity.is_unnamed if is_resumed else not self._is_rerun()
            identity = identity._replace(user_id=kept.identity.user_id, is_unnamed=is_unnamed)
        if turn is not NOWHERE:
            identity = identity._replace(scene=turn.identity.scene)
        asked = self._question.id if self._question else None
        try:
            session = identity.open(self._setup)
        except ScopeError:
            # Holding a stored question, id and all, shows that this is a resume of the owner's turn.
            owners = as_its_owner(self._setup.memory, str(named.session_id))
            if named.user_id is not None or not (asked and scene_of(owners, asked)):
                raise
            identity = identity._replace(user_id=owners.user_id)
            session = identity.open(self._setup)
        # A turn that is resumed or run again belongs where it was first asked.
        home = (asked and turn is NOWHERE and scene_of(session, asked, if_elsewhere=True)) or session.scene
        identity = identity._replace(scene=home)
        return session if home == session.scene else identity.open(self._setup), identity

    def _older_than(self, erasure: Erasure) -> int:
        """How many messages at the list's head are left over in the checkpoints from before an erasure."""
        messages, checkpoints = self._messages, self.checkpoints
        # What came before a message that has been stored since was left out then, so no checkpoint need be read.
        count = self._start if erasure.resumed is None else min(self._start, erasure.resumed)
        old = checkpoints.ids_before(erasure.at) if erasure.resumed is None else None

        def is_gone(message: BaseMessage) -> bool:
            return message.id not in erasure.held and (old is None or message.id in old)

        is_dated = old is not None or checkpoints.starts_before(erasure.at)
        if checkpoints.is_resuming and is_dated and self._question and is_gone(self._question):
            return len(messages)
        # A turn that was asked before the erasure goes whole, whenever it was answered.
        for position in questions_in(messages[:count]):
            if is_gone(messages[position]):
                return count
            count = position
        return count if any(m.type == "ai" and is_gone(m) for m in messages[:count]) else 0

    def _is_rerun(self) -> bool:
        """Whether the question is one that the owner's session holds, as in a regenerate."""
        asked = self._question.id if self._question else None
        return bool(asked and scene_of(self._kept.identity.open(self._setup), asked))

    def _was_erased(self, identity: Identity) -> bool:
        with suppress(ScopeError):  # It has been claimed since, which erases nothing.
            return was_erased(identity.open(self._setup))
        return False

    def _recall(self, identity: Identity, question: BaseMessage | None) -> Placement:
        with _running_lock:
            return _running.get(self._setup.memory, OrderedDict()).get(_key(identity, question), NOWHERE)

    def _remember(self, placement: Placement) -> None:
        with _running_lock:
            turns = _running.setdefault(self._setup.memory, OrderedDict())
            if self._question:
                turns[_key(placement.identity, self._question)] = placement
            if len(turns) > _RUNNING_TURNS:
                turns.popitem(last=False)


def _key(identity: Identity, question: BaseMessage | None) -> object:
    return question and (identity.session_id, question.id, hash(str(question.content)))
