"""Following the list of messages that a graph keeps, at a cost that depends on what is new in it."""

from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, Unpack

from contextmode.adapters.examples import without_examples
from contextmode.adapters.oversized import store_cutting
from contextmode.assemble.prompt import Prompt
from contextmode.messages import Message
from contextmode.session import Session, build, writes
from contextmode.store.fences import ErasedSince
from contextmode.view.session_view import SessionView
from contextmode.view.unstored import LastList
from contextmode.write import reconcile
from contextmode.write.overlap import Intent


@dataclass
class KeptList:
    """A framework's list of messages, which is converted only as far back as is needed. It may only grow."""

    fields: list[dict[str, Any]]
    """Each message's fields, `id` among them. Two messages with equal fields are the same."""
    convert: Callable[[int], list[Message]]
    """From an index to the core's messages from there on."""
    learn: bool = True
    is_checkpointed: bool = False
    """Whether the framework keeps it from call to call. Any other may open with fixed example turns."""
    is_overtaken: bool = False
    """Whether the turns that the log has in place of its last came from calls that overlapped with its own."""
    stored: LastList | None = None
    """What it was when it was last stored, which saves comparing that part again."""


def store_list(session: Session, kept: KeptList) -> bool:
    """Reconcile the list with the session. If it only goes on from the last one, just its end is converted.

    Returns whether this wrote the list's last message, which shows that no erasure has stopped the turn.
    """
    intent: Intent = "overtaken" if kept.is_overtaken else "merge"
    with session._scope.read() as view:
        known, head = _known(view, kept), view.head
        messages = kept.convert(max(0, known - 1))
        if known and any(message.role == "system" for message in messages):
            messages, known = kept.convert(0), 0  # A list's system messages replace all earlier ones.
        if not known or len(messages) > 1:
            store_cutting(
                partial(writes.reconcile, session._scope, intent=intent, learn=kept.learn),
                messages if known or kept.is_checkpointed else without_examples(session, messages),
            )
        last, view.unstored.last_list = view.unstored.last_list, None
        if not (kept.fields and _ends_with(view, kept.fields[-1])):
            return False  # It cannot be recognised by its id, or an erasure kept it from being stored.
        fields = last.fields if last and known else []
        fields += map(dict, kept.fields[known:])
        kept.stored = view.unstored.last_list = LastList(fields, view.live, len(view.live))
        return view.live[-1].seq > head


def build_from_list(
    session: Session, kept: KeptList, question: Message | None, **options: Unpack[build.BuildOptions]
) -> Prompt | None:
    """Store the list and build its prompt, so that no concurrent call can put its own turn in between.

    Returns None if the session has been erased since the handle's turn began.
    """

    def store() -> None:
        if not store_list(session, kept) and session._scope.was_erased():
            raise ErasedSince

    with suppress(ErasedSince):
        asked = session._question(question) if question else None
        return build.build(session._scope, session._boards, asked, options, store)
    return None


def holds_any(session: Session, ids: Collection[str]) -> bool:
    """Return whether a message with one of these ids is in use."""
    with session._scope.read() as view:
        return any(entry.message.id in ids for entry in reversed(view.live))


def retire_list(session: Session, ids: Collection[str]) -> None:
    """Retire the whole of the list that held these messages, since its caller has emptied it."""
    session._scope.write(partial(reconcile.retire_history, ids=ids))


def _known(view: SessionView, kept: KeptList) -> int:
    """How many of the list's messages were the whole of the last list, if the log still ends with that one."""
    last, live = view.unstored.last_list, view.live
    # Whatever retires or moves a message makes the view a new list of them.
    if not (last and last.live is live and last.length == len(live)):
        return 0
    with suppress(ValueError):  # An array in a message has no one truth value.
        if last is kept.stored or kept.fields[: len(last.fields)] == last.fields:
            return len(last.fields)
    return 0


def _ends_with(view: SessionView, fields: dict[str, Any]) -> bool:
    return bool(fields["id"] and view.live and view.live[-1].message.id == fields["id"])
