"""Messages that were sent to someone else's session. A checkpointer keeps them, and resends them as the owner's."""

from collections.abc import Sequence
from itertools import dropwhile, takewhile

from contextmode.memory import ContextMode
from contextmode.messages import Message
from contextmode.session import Session
from contextmode.store.address import owner_key
from contextmode.store.payloads import Refused
from contextmode.view.entry import Entry
from contextmode.write.batch import Batch


def as_its_owner(memory: ContextMode, session_id: str, scene: str | None = None) -> Session:
    """Return a handle for a session, whoever owns it."""
    return memory.session(session_id, user_id=memory.owners().get(session_id), scene=scene)


def note_refusal(session: Session, sender: str | None, messages: Sequence[Message]) -> None:
    """Record which messages of a list came from `sender`, who was refused this session."""

    def decide(batch: Batch) -> None:
        stored = [item.message for item in batch.view.items.values() if isinstance(item, Entry)]
        ids, said = {message.id for message in stored}, {(message.id, message.text) for message in stored}
        new = list(takewhile(lambda message: message.id not in ids, reversed(messages)))[::-1]
        if len(new) == len(messages):
            # With nothing to go by, only the questions at the end are surely the sender's.
            new = list(takewhile(lambda message: message.role != "assistant", reversed(new)))
        elif not messages[-len(new) - 1].is_final_reply:
            # The owner's last turn may have ended since it was stored.
            new = list(dropwhile(lambda message: message.role in ("assistant", "tool"), new))
        edited = [m for m in messages if m.role == "user" and m.id in ids and (m.id, m.text) not in said]
        is_masked = session.policy.redact == "personal"  # Then stored text differs from what was sent anyway.
        refused = [
            m.id for m in (*new, *(() if is_masked else edited)) if m.id and m.id not in batch.view.refused
        ]
        if refused:
            batch.add(Refused(refused, _digest(session, sender)))

    session._scope.write(decide)


def refused_ids(session: Session) -> set[str]:
    """Return the ids of the messages that others sent. Those of someone who has since claimed it are their own."""
    with session._scope.read() as view:
        owner = view.refused and _digest(session, session.user_id)
        return {id for id, sender in view.refused.items() if sender != owner}


def _digest(session: Session, user_id: str | None) -> str:
    return owner_key(session._scope.address.session, user_id or "")
