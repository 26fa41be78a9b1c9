"""One model call of a graph: the list that the graph keeps goes in, and a prompt comes out."""

import uuid
import warnings
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from itertools import pairwise
from typing import Any

from langchain_core.messages import BaseMessage, SystemMessage
from langchain_core.runnables import RunnableConfig

from contextmode import Document, Message, Prompt, ScopeError, Session
from contextmode.adapters import (
    UNSEEN_REQUEST,
    KeptList,
    Receipt,
    Setup,
    build_from_list,
    holds_any,
    refused_ids,
    retire_list,
    scratch_memory,
    store_list,
)
from langchain_contextmode.checkpoints import checkpointer_of, cleared_ids
from langchain_contextmode.documents import to_core_documents
from langchain_contextmode.identity import Identify, session_only
from langchain_contextmode.inbound import (
    as_langchain,
    is_repeat,
    is_summary,
    questions_in,
    split_system_updates,
    to_core,
)
from langchain_contextmode.outbound import from_prompt, with_host_system
from langchain_contextmode.placement import NOWHERE, Placement, Placer
from langchain_contextmode.tracing import traced_host

_NO_ID = "Nothing is stored: this call names no conversation. Pass {'configurable': {'thread_id': '...'}}."


class GraphCall:
    """A graph's message list, and the session that it belongs to.

    Args:
        kept: What `placement` was at the thread's last model call.
    """

    def __init__(
        self,
        setup: Setup,
        messages: Iterable[Any],
        config: RunnableConfig,
        identify: Identify | None,
        kept: Placement = NOWHERE,
    ) -> None:
        given = as_langchain(messages)
        self._setup = setup
        self._summaries = [Document(message.text, "summary") for message in given[:2] if is_summary(message)]
        self._placer = Placer(setup, given, config, kept)
        self._session, self.placement = self._placer.place(identify)
        self._refused = refused_ids(self._session) if self._session else set()
        if given and given[-1].id in self._refused:
            raise ScopeError(
                "This thread's last message was another user's, and cannot be answered. Send a new one."
            )
        self._messages, self._system_updates = split_system_updates(self._sessions_own(given))
        start = next(questions_in(self._messages), None)
        self._question = None if start is None else self._messages[start]
        # Notices from the harness have the user's role too.
        is_notice = self._question is not None and "lc_source" in self._question.additional_kwargs
        self._learn = not (is_notice or self._placer.is_task)
        # A list that opens with a refused message was emptied by its sender, who has no say over the session.
        is_own = bool(given) and given[0].id not in self._refused
        if self._session and checkpointer_of(config) and is_own and not self._summaries:
            _retire_if_cleared(self._session, given, config)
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
        prompt = self._session and build_from_list(self._session, self._list(), question, **options)
        prompt = prompt or self._build_unstored(question, options)
        return with_host_system(from_prompt(prompt), system, text), prompt

    def store(self, replies: Sequence[BaseMessage] = ()) -> None:
        """Store the list, and after it the model's replies."""
        self._messages = [*self._messages, *replies]
        if self._session:
            store_list(self._session, self._list())
            if self._is_answered():
                self._placer.finish(self._session, self.placement)

    def _is_answered(self) -> bool:
        return bool(self._messages) and to_core(self._messages[-1]).is_final_reply

    def _sessions_own(self, given: list[BaseMessage]) -> list[BaseMessage]:
        """The list without a summary, what was erased, and what others sent."""
        if self._summaries:
            given = [*(message for message in given[:2] if not is_summary(message)), *given[2:]]
        if erased := self.placement.erased_through:
            given = given[next((n for n, message in enumerate(given, 1) if message.id == erased), 0) :]
        return [message for message in given if message.id not in self._refused] if self._refused else given

    def _list(self) -> KeptList:
        return KeptList(list(map(vars, self._messages)), partial(_converted, self._messages), self._learn)

    def _build_unstored(self, question: Message | None, options: dict[str, Any]) -> Prompt:
        """For a call with no session, and for the rest of a turn whose session was erased."""
        scratch, name = scratch_memory(self._setup.memory), uuid.uuid4().hex
        # Placeholders for masked values follow the owner, who must be the same all through a tool loop.
        owner = self._messages[0].id if self._messages else None
        policy = session_only(self._setup.policy)
        session = scratch.session(name, user_id=owner, policy=policy, state_model=self._setup.state_model)
        try:
            kept = self._list()
            unseen = kept._replace(convert=lambda start: list(map(_as_unseen, kept.convert(start))))
            prompt = build_from_list(session, unseen, question, **options)
            assert prompt is not None  # Nothing else knows its name, to erase it by.
            return prompt
        finally:
            scratch.forget(session_id=name)


def _converted(messages: Sequence[BaseMessage], start: int) -> list[Message]:
    given = messages[start:]
    later = (message for previous, message in pairwise(given) if not is_repeat(message, previous))
    return list(map(to_core, (*given[:1], *later)))


def _as_unseen(message: Message) -> Message:
    """With nothing stored, a reply that does not name its request may answer any prompt of ours."""
    if message.signed and not (message.receipt and message.receipt.request):
        message.receipt = (message.receipt or Receipt())._replace(request=UNSEEN_REQUEST)
    return message


def _retire_if_cleared(session: Session, messages: Sequence[BaseMessage], config: RunnableConfig) -> None:
    if holds_any(session, ids := {message.id for message in messages}) is False and (
        cleared := cleared_ids(config, ids, partial(holds_any, session))
    ):
        retire_list(session, cleared)
