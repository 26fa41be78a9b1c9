"""One model call of a graph: the list that the graph keeps goes in, and a prompt comes out."""

import uuid
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise
from operator import attrgetter
from typing import Any

from langchain_core.messages import BaseMessage, SystemMessage
from langchain_core.runnables import RunnableConfig

from contextmode import Document, Message, Prompt, ScopeError, Session
from contextmode.adapters import (
    UNSEEN_REQUEST,
    KeptList,
    Receipt,
    Setup,
    bearings,
    build_from_list,
    holds_any,
    refused_ids,
    retire_list,
    scratch_memory,
    store_list,
)
from langchain_contextmode.checkpoints import Checkpoints
from langchain_contextmode.documents import to_core_documents
from langchain_contextmode.identity import Identify, session_only
from langchain_contextmode.inbound import (
    is_repeat,
    is_summary,
    questions_in,
    split_system_updates,
    to_core,
)
from langchain_contextmode.outbound import from_prompt, with_host_system
from langchain_contextmode.placement import NOWHERE, Placement, Placer
from langchain_contextmode.tracing import traced_host

_FIELDS = attrgetter("__dict__")
_NO_ID = "Nothing is stored: this call names no conversation. Pass {'configurable': {'thread_id': '...'}}."


class GraphCall:
    """A graph's message list, and the session that it belongs to.

    Args:
        given: A copy of the list, to which the replies are added.
        kept: What `placement` was at the thread's last model call.
    """

    def __init__(
        self,
        setup: Setup,
        given: list[BaseMessage],
        config: RunnableConfig,
        identify: Identify | None,
        kept: Placement = NOWHERE,
    ) -> None:
        self._setup, fields = setup, list(map(_FIELDS, given))
        self._placer = Placer(setup, given, fields, config, kept)
        self._session, self.placement = self._placer.place(identify)
        checkpoints = self._placer.checkpoints
        refused = refused_ids(self._session) if self._session else set()
        if given and given[-1].id in refused:
            raise ScopeError(
                "This thread's last message was another user's, and cannot be answered. Send a new one."
            )
        summaries = list(filter(is_summary, given[:2]))
        # A summary of the list may hold what was erased.
        self._summaries = [
            Document(m.text, "summary") for m in summaries if not self.placement.erased_through
        ]
        own = _sessions_own(given, self.placement.erased_through, refused)
        self._messages, self._system_updates = split_system_updates(own)
        start = next(questions_in(self._messages), None)
        self._question = None if start is None else self._messages[start]
        # Notices from the harness have the user's role too.
        is_notice = self._question is not None and "lc_source" in self._question.additional_kwargs
        self._list = KeptList(
            fields if self._messages is given else list(map(_FIELDS, self._messages)),
            partial(_converted, self._messages),
            learn=not (is_notice or self._placer.is_task),
            is_checkpointed=bool(checkpoints),
        )
        # A list that opens with a refused message was emptied by its sender, who has no say over the session.
        if self._session and checkpoints and given:
            self._consult(
                self._session, checkpoints, may_be_cleared=not summaries and given[0].id not in refused
            )
        if self._session is None and setup.names_store:
            warnings.warn(_NO_ID, stacklevel=1)

    def build(
        self, system: SystemMessage | None, tools: Sequence[Mapping[str, Any]], **options: Any
    ) -> tuple[list[BaseMessage], Prompt]:
        """Return the messages to send, the system message first, and the prompt that they came from."""
        text = to_core(system).text if system else ""
        options["documents"] = to_core_documents(options.get("documents"), self._summaries)
        options |= {"tools": tools, "host": traced_host(text, system_updates=self._system_updates)}
        # A list that ends in a reply, as when another agent has just spoken, is served as it stands.
        question = to_core(self._question) if self._question and not self._is_answered() else None
        prompt = self._session and build_from_list(self._session, self._list, question, **options)
        prompt = prompt or self._build_unstored(question, options)
        return with_host_system(from_prompt(prompt), system, text), prompt

    def store(self, replies: Sequence[BaseMessage] = ()) -> None:
        """Store the list, and after it the model's replies."""
        self._extend(replies)
        if self._session:
            is_stored = store_list(self._session, self._list)
            if self._is_answered():
                self._placer.finish(self._session, self.placement, is_stored=is_stored)

    def ask_aside(self, request: BaseMessage) -> None:
        """End the list with a request of the harness's own, and store nothing from here on."""
        self._extend([request])
        self._session, self._question = None, request

    def _extend(self, messages: Sequence[BaseMessage]) -> None:
        self._messages += messages
        self._list.fields += map(_FIELDS, messages)

    def _is_answered(self) -> bool:
        return bool(self._messages) and to_core(self._messages[-1]).is_final_reply

    def _consult(self, session: Session, checkpoints: Checkpoints, *, may_be_cleared: bool) -> None:
        """Where the list leaves the log, find out from the checkpoints whether it gave the rest up."""
        held, rivals = bearings(session, self._list.fields)
        if held == 0 and may_be_cleared:
            ids = {message.id for message in self._messages}
            if cleared := checkpoints.cleared_ids(ids, partial(holds_any, session)):
                retire_list(session, cleared)
        elif held and rivals:
            # The same question sent twice is one turn, and a reply in a rival's place shows a removal.
            texts, following = {rival.text for rival in rivals}, self._messages[held : held + 1]
            if all(message.type == "human" and message.text not in texts for message in following):
                self._list.is_overtaken = checkpoints.never_had({rival.id for rival in rivals})

    def _build_unstored(self, question: Message | None, options: dict[str, Any]) -> Prompt:
        """For a call with no session, and for the rest of a turn whose session was erased."""
        scratch, name = scratch_memory(self._setup.memory), uuid.uuid4().hex
        # Placeholders for masked values follow the owner, who must be the same all through a tool loop.
        owner = self._messages[0].id if self._messages else None
        policy = session_only(self._setup.policy)
        session = scratch.session(name, user_id=owner, policy=policy, state_model=self._setup.state_model)
        try:
            kept = self._list
            unseen = replace(kept, convert=lambda start: list(map(_as_unseen, kept.convert(start))))
            prompt = build_from_list(session, unseen, question, **options)
            assert prompt is not None  # Nothing else knows its name, to erase it by.
            return prompt
        finally:
            scratch.forget(session_id=name)


def _sessions_own(
    given: list[BaseMessage], erased_through: str | None, refused: set[str]
) -> list[BaseMessage]:
    """The list without a summary, what was erased, and what others sent."""
    if any(map(is_summary, given[:2])):
        given = [*(message for message in given[:2] if not is_summary(message)), *given[2:]]
    if erased_through:
        given = given[next((n for n, message in enumerate(given, 1) if message.id == erased_through), 0) :]
    return [message for message in given if message.id not in refused] if refused else given


def _converted(messages: Sequence[BaseMessage], start: int) -> list[Message]:
    given = messages[start:]
    later = (message for previous, message in pairwise(given) if not is_repeat(message, previous))
    return list(map(to_core, (*given[:1], *later)))


def _as_unseen(message: Message) -> Message:
    """With nothing stored, a reply that does not name its request may answer any prompt of ours."""
    if message.signed and not (message.receipt and message.receipt.request):
        message.receipt = (message.receipt or Receipt())._replace(request=UNSEEN_REQUEST)
    return message
