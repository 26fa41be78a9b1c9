"""Reading and writing a session for engines and agents, whose calls do not say which turn they belong to."""

import re
import weakref
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from typing import NamedTuple, Unpack

from llama_index.core.base.llms.types import ChatMessage, MessageRole
from llama_index.core.instrumentation.span import active_span_id

from contextmode import Message, Prompt, Session
from contextmode.adapters import (
    BuildOptions,
    Turn,
    Turns,
    is_unanswered,
    open_turn,
    store_cutting,
)
from llamaindex_contextmode.inbound import quotes_a_tool, to_message, to_messages
from llamaindex_contextmode.outbound import from_prompt
from llamaindex_contextmode.requests import finish_requests
from llamaindex_contextmode.tracing import traced_host

_ENGINE_SPAN = re.compile(r".*\.a?(?:stream_)?chat-")
"""LlamaIndex names the span of a chat engine's call by its method, as in "ContextChatEngine.achat-<uuid>"."""


class Asked(NamedTuple):
    """What a call of `get` is for."""

    turn: Turn | None
    question: Message | None
    is_engine: bool = False


class HostTurns(Turns):
    """Tells each call's turn. Ask it in the caller's own thread or task, before any work is handed on."""

    def running(self) -> Turn | None:
        """Return the turn that the calling engine or agent is in. A call from outside any host is in none."""
        return self.current() if active_span_id.get() else None

    def for_get(self, input: str | ChatMessage | None) -> Asked:
        question = to_message(input) if isinstance(input, ChatMessage) else input
        question = Message("user", question) if isinstance(question, str) else question
        if question and _ENGINE_SPAN.match(active_span_id.get() or ""):
            return Asked(self.begin(question), question, is_engine=True)
        return Asked(self.running(), question)

    def for_put(self, messages: object) -> Turn | None:
        """Return the turn that these messages begin or go on with."""
        turn, first = self.current(), messages[0] if isinstance(messages, list) and messages else None
        if not isinstance(first, ChatMessage) or first.role != MessageRole.USER:
            return turn if turn and turn.said and (active_span_id.get() or not turn.is_left) else None
        is_awaited = turn and not turn.said and turn.question and turn.question.text == (first.content or "")
        return turn if is_awaited else self.begin()

    def leave(self) -> None:
        """What the application puts after it has changed the history is no part of the open turn."""
        if turn := self.current():
            turn.is_left = True


def read_history(session: Session, asked: Asked, **options: Unpack[BuildOptions]) -> list[ChatMessage]:
    """Return the history for a model call. It ends with the question unless the host will add that itself."""
    turn, question, is_engine = asked
    # An engine that passes the question adds it itself. An agent passes the one that it has put.
    if question and (is_engine or not _is_put(session, question, turn)):
        options["host"] = traced_host(owns_system=True, adds_question=True)
        handle = turn.handle(session) if turn else session
        prompt = handle.build(question if question.text or question.parts else None, **options)
        if turn and is_engine and question.text:
            finish_requests(turn, question.text, prompt)
        return from_prompt(prompt, ends_with_question=False)
    if turn and question and (served := turn.served()) and served is session.last_prompt:
        # The agent keeps its steps to itself, and their thinking holds only after the same history.
        return from_prompt(served)
    # An agent reads its memory once more after its final reply, when no model call follows.
    is_sent = bool(question or turn or not active_span_id.get() or open_turn(session))
    options["host"] = traced_host(owns_system=True, is_sent=is_sent)
    return from_prompt(build_for_turn(session, turn, **options))


def build_for_turn(session: Session, turn: Turn | None, **options: Unpack[BuildOptions]) -> Prompt:
    """Return the prompt for a turn whose question has been put. `options` must name the host."""
    question = None
    if turn and turn.said and not is_unanswered(session, turn.said[0]):
        # Another call's turn has been stored since, or the session was erased.
        question, host = turn.said[0], options["host"]
        options["host"] = replace(host, pending=[*turn.said[1:], *host.pending])
    prompt = session.build(question, **options)
    if turn:
        turn.served = weakref.ref(prompt)
    return prompt


def store(
    session: Session, turn: Turn | None, messages: list[ChatMessage], *, may_be_retry: bool = False
) -> None:
    """Store messages as part of a turn. With `may_be_retry`, a question that is still open is not stored again."""
    new = to_messages(messages, datetime.now(UTC))
    handle = turn.handle(session, new) if turn else session
    if not (may_be_retry and new[0].role == "user" and is_unanswered(handle, new[0])):
        store_cutting(partial(handle.extend, learn=not any(map(quotes_a_tool, new))), new)
    if turn and new:
        turn.said += new
        turn.served = lambda: None
        if new[-1].is_final_reply:
            turn.end()


def _is_put(session: Session, question: Message, turn: Turn | None) -> bool:
    said = (turn and turn.said) or open_turn(session)
    # An agent passes only the text of a question, and the log may hold it masked.
    is_same = bool(said) and said[0].role == "user" and said[0].text == question.text
    return is_same or (bool(said) and is_unanswered(session, replace(question, parts=said[0].parts)))
