"""Following the list of messages that a graph keeps, at a cost that depends on what is new in it."""

from collections.abc import Callable, Collection
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple, Unpack

from contextmode.adapters.oversized import store_cutting
from contextmode.assemble.prompt import Prompt
from contextmode.messages import Message
from contextmode.session import Session, build
from contextmode.store.fences import ErasedSince
from contextmode.view.session_view import SessionView
from contextmode.view.unstored import LastList
from contextmode.write import reconcile


class KeptList(NamedTuple):
    """A framework's list of messages, which is converted only as far back as is needed."""

    fields: list[dict[str, Any]]
    """Each message's fields, `id` among them. Two messages with equal fields are the same."""
    convert: Callable[[int], list[Message]]
    """From an index to the core's messages from there on."""
    learn: bool = True


def store_list(session: Session, kept: KeptList) -> None:
    """Reconcile the list with the session. If it only goes on from the last one, just its end is read."""
    with session._scope.read() as view:
        known = _known(view, kept)
        messages = kept.convert(max(0, known - 1))
        if known and any(message.role == "system" for message in messages):
            messages, known = kept.convert(0), 0  # A list's system messages replace all earlier ones.
        if not known or len(messages) > 1:
            store_cutting(partial(session.reconcile, learn=kept.learn), messages)
        last, view.unstored.last_list = view.unstored.last_list, None
        if not (kept.fields and _ends_with(view, kept.fields[-1])):
            return  # It cannot be recognised by its id, or an erasure kept it from being stored.
        fields = last.fields if last and known else []
        fields += map(dict, kept.fields[known:])
        view.unstored.last_list = LastList(fields, view.live, len(view.live))


def build_from_list(
    session: Session, kept: KeptList, question: Message | None, **options: Unpack[build.BuildOptions]
) -> Prompt | None:
    """Store the list and build its prompt, so that no concurrent call can put its own turn in between.

    Returns None if the session has been erased since the handle's turn began.
    """

    def store() -> None:
        store_list(session, kept)
        if session._scope.was_erased():
            raise ErasedSince

    with suppress(ErasedSince):
        asked = session._question(question) if question else None
        return build.build(session._scope, session._boards, asked, options, store)
    return None


def holds_any(session: Session, ids: Collection[str | None]) -> bool | None:
    """Return whether a message with one of these ids is in use, or None if the session has no messages."""
    with session._scope.read() as view:
        return any(e.message.id in ids for e in reversed(view.live) if e.message.id) if view.live else None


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
        if kept.fields[: len(last.fields)] == last.fields:
            return len(last.fields)
    return 0


def _ends_with(view: SessionView, fields: dict[str, Any]) -> bool:
    return bool(fields["id"] and view.live and view.live[-1].message.id == fields["id"])
