"""Fixed example turns, which a caller with no history of its own sends before each question.

By content, the second such call is an edit of the first question. What tells them apart is that the examples came
in one piece with that question, that no model reported writing their replies, and that the caller has never sent
a turn back. An edit of the very first question after a history was brought over looks the same. That question then
stays beside its edit, which loses less than retiring every turn would.
"""

from collections.abc import Sequence
from contextlib import suppress

from contextmode.errors import InputError
from contextmode.messages import Message
from contextmode.session import Session
from contextmode.view.entry import Entry
from contextmode.write.align import last_question
from contextmode.write.lineage import HEAD
from contextmode.write.overlap import is_same


def without_examples(session: Session, messages: Sequence[Message]) -> Sequence[Message]:
    """Return a list without the example turns that come before its question, once they are stored."""
    count = max(0, last_question(messages))
    opening = [message for message in messages[:count] if message.role != "system"]
    if not opening or not opening[-1].is_final_reply or any(message.receipt for message in opening):
        return messages
    with session._scope.read() as view:
        live = view.live
        starts = (at for at in range(len(live) - len(opening)) if live[at].follows == HEAD)
        start = next((at for at in starts if _came_as_one(session, opening, live, at)), None)
        if start is None:
            return messages
        first, *later = live[start + len(opening) :]
    asked = messages[count]
    if asked.id and asked.id == first.message.id:
        return messages
    if any(e.message.role == "user" and e.follows not in (None, HEAD, first.follows) for e in later):
        return messages
    return [*(message for message in messages[:count] if message.role == "system"), *messages[count:]]


def _came_as_one(session: Session, opening: Sequence[Message], live: Sequence[Entry], start: int) -> bool:
    """Whether these messages were stored from `start` on, by the list that brought the question after them."""
    # Of several turns that are stored at once, only the open question gets a date.
    first = live[start + len(opening)]
    if first.message.at is None or first.follows != live[start + len(opening) - 1].seq:
        return False
    stored = (live[start + number].message for number in range(len(opening)))
    with suppress(InputError):  # No example is over the size limit.
        return all(
            old.at is None and is_same(session._scope.admit(new), old)
            for new, old in zip(opening, stored, strict=True)
        )
    return False
