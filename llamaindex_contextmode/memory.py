"""`ContextModeMemory`: the memory of any chat engine or agent."""

import uuid
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any, Self, Unpack

from llama_index.core.base.llms.types import ChatMessage
from llama_index.core.memory import BaseMemory
from pydantic import ConfigDict, Field, PrivateAttr, model_validator

from contextmode import ContextMode, Host, InputError, Message, Session
from contextmode.adapters import (
    BUILD_OPTIONS,
    MESSAGE_OVERHEAD,
    BuildOptions,
    is_unanswered,
    open_session,
    open_turn,
    room_left,
    take_build_options,
    to_async,
    to_json,
)
from llamaindex_contextmode import saving
from llamaindex_contextmode.documents import as_documents
from llamaindex_contextmode.inbound import quotes_a_tool, to_message, to_messages
from llamaindex_contextmode.options import in_our_terms
from llamaindex_contextmode.outbound import from_prompt, to_chat_message

_STORED_LATE = "llamaindex:stored-after-get:"
"""Starts the id of a question whose host sends it to the model by itself."""


class ContextModeMemory(BaseMemory):
    """Keeps every message, and gives its host the best history that fits. Any field can be set between turns."""

    model_config = ConfigDict(arbitrary_types_allowed=True, extra="forbid")

    session: Session = Field(exclude=True)
    """For the task, pins, state, facts, scenes and the trace."""
    reserve: int = 0
    """Tokens to leave for what the host adds: its system prompt, retrieved text and tool schemas."""
    documents: Any = Field(default=None, exclude=True, repr=False)
    """Passages for each prompt: texts or nodes, or a retriever or function that finds them."""
    params: Mapping[str, Any] | None = Field(default=None, repr=False)
    """Values that change on each call. They sit beside the question."""
    modes: Mapping[str, bool] | None = None
    include_scenes: Sequence[str] | None = None
    now: datetime | None = None

    _origin: saving.Origin | None = PrivateAttr(default=None)
    _opened: Session | None = PrivateAttr(default=None)
    _host_adds_question: bool | None = PrivateAttr(default=None)
    """What this turn's calls have shown of the host so far."""

    @model_validator(mode="before")
    @classmethod
    def _needs_a_session(cls, fields: Any) -> Any:
        if isinstance(fields, Mapping) and "session" not in fields:
            raise InputError("Make it with ContextModeMemory.from_defaults(...) or from_session(session).")
        return fields

    @classmethod
    def class_name(cls) -> str:
        return "ContextModeMemory"

    @classmethod
    def from_session(cls, session: Session, **fields: Any) -> Self:
        """The memory of a session that you opened. `fields` are this class's, such as `reserve`."""
        if not isinstance(session, Session):
            raise InputError(f"Give a Session, from ContextMode.session(), not {type(session).__name__}.")
        room_left(session.policy.max_tokens, fields.get("reserve", 0))
        return cls(session=session, **fields)

    @classmethod
    def from_defaults(
        cls,
        session_id: object = None,
        chat_history: Iterable[ChatMessage] | None = None,
        *,
        memory: ContextMode | None = None,
        **options: Any,
    ) -> Self:
        """Open a session in one line.

        Args:
            session_id: With none, a random one.
            chat_history: Messages to bring over. Those already stored are not added again.
            memory: A `ContextMode` to share, in place of the options that make one.
            options: This class's fields, and the options of `ContextMode`, `ContextMode.session` and
                `Policy`. The built-in memories' `token_limit` means `max_tokens`.
        """
        fields = take_build_options(options)
        options = in_our_terms({"session_id": session_id, **options})
        session_id = options.pop("session_id", uuid.uuid4())
        if isinstance(session_id, list | tuple):
            raise InputError("The first argument is the session's id. Give messages as chat_history=.")
        result = cls.from_session(open_session(session_id, {**options, "memory": memory})[0], **fields)
        result._origin, result._opened = None if memory else saving.origin_of(options), result.session
        if chat_history:
            result.session.import_history(to_messages(chat_history))
        return result

    def tokenizer_fn(self, text: str) -> list[int]:
        """One item for each token. `SimpleChatEngine` reports its system prompt only to a memory with this."""
        return [0] * self.session.tokenizer.count(text)

    def get(self, input: str | ChatMessage | None = None, **kwargs: Any) -> list[ChatMessage]:
        """The history for a model call. It ends with the question only if that is already stored.

        `kwargs` may override this class's fields for one call.
        """
        return self._get(input, **self.build_options(**kwargs))

    async def aget(self, input: str | ChatMessage | None = None, **kwargs: Any) -> list[ChatMessage]:
        return await to_async(self._get)(input, **self.build_options(**kwargs))

    def build_options(self, initial_token_count: int = 0, **overrides: Any) -> BuildOptions:
        """This memory's fields as options for `Session.build`."""
        options: Any = {name: getattr(self, name) for name in BUILD_OPTIONS}
        options |= {name: value for name, value in overrides.items() if name in BuildOptions.__annotations__}
        options["documents"] = as_documents(options["documents"])
        if initial_token_count:
            options["reserve"] += initial_token_count + MESSAGE_OVERHEAD
        built: BuildOptions = options
        return built

    def get_all(self) -> list[ChatMessage]:
        """The whole conversation in this scene, as it was put."""
        return [to_chat_message(message) for message in self.session.messages()]

    def put(self, message: ChatMessage) -> None:
        """Store a message. A question that repeats the unanswered one is a retry, and is stored once."""
        now = datetime.now(UTC)
        new = to_message(message, now)
        if new.role == "user":
            if self._host_adds_question:
                new.id = f"{_STORED_LATE}{now.timestamp()}"
            self._host_adds_question = None
            if is_unanswered(self.session, new):
                return
        self._store([new])

    def put_messages(self, messages: list[ChatMessage]) -> None:
        """Store messages, all or none."""
        self._store(to_messages(messages, datetime.now(UTC)))

    def set(self, messages: list[ChatMessage]) -> None:
        """Follow a history that the caller keeps. What it drops is retired, and returns if it is resent."""
        self._host_adds_question = None
        self.session.reconcile(to_messages(messages), replace=True)

    def reset(self) -> None:
        """Erase this scene and all that was learnt from it. The task and pins stay."""
        self._host_adds_question = None
        self.session.clear()

    def switch_scene(self, name: str) -> None:
        """Serve another scene of the session from now on. Going back restores the first."""
        is_opened = self.session is self._opened
        self.session, self._host_adds_question = self.session.switch_scene(name), None
        self._opened = self.session if is_opened else None

    def to_dict(self, **kwargs: Any) -> dict[str, Any]:
        """What `from_dict` needs. Raises `InputError` if that would not bring the memory back whole."""
        fields = {name: getattr(self, name) for name in BUILD_OPTIONS}
        fields["now"] = self.now and self.now.isoformat()
        to_json(fields)
        # A session that was assigned later may be in another store.
        saved = saving.save(self.session, self._origin if self.session is self._opened else None)
        return {"class_name": self.class_name(), "fields": fields, **saved}

    @classmethod
    def from_dict(cls, data: dict[str, Any], **kwargs: Any) -> Self:
        session, origin = saving.restore(data)
        result = cls.from_session(session, **data.get("fields", {}) | kwargs)
        result._origin, result._opened = origin, session
        return result

    def __reduce__(self) -> tuple[Callable[..., Self], tuple[Any, ...]]:
        return self.from_dict, (self.to_dict(),)  # The inherited pickling would silently drop the session.

    def __deepcopy__(self, memo: object = None) -> Self:
        return (
            self  # A workflow copies its state to edit it, and the caller's memory must see the whole turn.
        )

    def _get(self, input: str | ChatMessage | None, **options: Unpack[BuildOptions]) -> list[ChatMessage]:
        question = to_message(input) if isinstance(input, ChatMessage) else input
        adds_question = self._host_adds_question = question is not None and not self._holds(question)
        options["host"] = Host(owns_system=True, adds_question=adds_question)
        prompt = self.session.build(question if adds_question else None, **options)
        return from_prompt(prompt, ends_with_question=not adds_question)

    def _holds(self, question: str | Message) -> bool:
        """Whether the host counts on finding this question in the history.

        An agent stores its question first, and passes it again after each round of tools. A chat engine passes
        one that it will add itself, but which is also stored if this is the retry of a stream that failed.
        """
        turn = open_turn(self.session)
        if not turn or turn[0].role != "user":
            return False
        if isinstance(question, str) and turn[0].parts:  # An agent passes only the text of a question.
            question = Message("user", question, parts=turn[0].parts)
        if not is_unanswered(self.session, question):
            return False
        if self._host_adds_question is None:
            return not (turn[0].id or "").startswith(_STORED_LATE)
        return not self._host_adds_question

    def _store(self, messages: list[Message]) -> None:
        self.session.extend(messages, learn=not any(map(quotes_a_tool, messages)))


def import_history(
    session: Session | ContextModeMemory, messages: Iterable[ChatMessage] | BaseMemory
) -> None:
    """Bring over a list of messages, or all that another memory holds. Repeating the call adds nothing."""
    history = messages.get_all() if isinstance(messages, BaseMemory) else messages
    session_of(session).import_history(to_messages(history))


async def aimport_history(
    session: Session | ContextModeMemory, messages: Iterable[ChatMessage] | BaseMemory
) -> None:
    """`import_history`, without blocking the event loop."""
    history = await messages.aget_all() if isinstance(messages, BaseMemory) else messages
    await to_async(import_history)(session, history)


def session_of(source: Session | ContextModeMemory) -> Session:
    if not isinstance(source, Session | ContextModeMemory):
        raise InputError(f"Give a Session or a ContextModeMemory, not {type(source).__name__}.")
    return source if isinstance(source, Session) else source.session
