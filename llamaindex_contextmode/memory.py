"""`ContextModeMemory`: the memory of any chat engine or agent."""

import uuid
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import datetime
from typing import Any, Self

from llama_index.core.base.llms.types import ChatMessage
from llama_index.core.memory import BaseMemory
from pydantic import ConfigDict, Field, PrivateAttr, model_validator

from contextmode import ContextMode, InputError, Session
from contextmode.adapters import (
    BUILD_OPTIONS,
    MESSAGE_OVERHEAD,
    BuildOptions,
    Model,
    Source,
    check_reserve,
    needs_reading,
    open_session,
    take_build_options,
    to_async,
    to_json,
)
from llamaindex_contextmode import saving
from llamaindex_contextmode.documents import as_documents
from llamaindex_contextmode.inbound import to_messages
from llamaindex_contextmode.options import in_our_terms
from llamaindex_contextmode.outbound import to_chat_message
from llamaindex_contextmode.providers import model_of
from llamaindex_contextmode.turns import HostTurns, read_history, store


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
    model: Any = Field(default=None, exclude=True, repr=False)
    """The host's LLM, for its cache marks and, with no `max_tokens`, for a budget from its window."""

    _origin: saving.Origin | None = PrivateAttr(default=None)
    _opened: Session | None = PrivateAttr(default=None)
    _window: int | None = PrivateAttr(default=None)
    """That of the last LLM seen, so that an agent's own `get` has the budget of its steps."""
    _turns: HostTurns = PrivateAttr(default_factory=HostTurns)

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
        check_reserve(session.policy, fields.get("reserve", 0))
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
        fields = take_build_options(options) | {"model": options.pop("model", None)}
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
        return read_history(self.session, self._turns.for_get(input), **self.build_options(**kwargs))

    async def aget(self, input: str | ChatMessage | None = None, **kwargs: Any) -> list[ChatMessage]:
        return await to_async(read_history)(
            self.session, self._turns.for_get(input), **self.build_options(**kwargs)
        )

    def build_options(self, initial_token_count: int = 0, **overrides: Any) -> BuildOptions:
        """This memory's fields as options for `Session.build`."""
        options: Any = {name: getattr(self, name) for name in BUILD_OPTIONS}
        options |= {name: value for name, value in overrides.items() if name in BuildOptions.__annotations__}
        options["documents"] = as_documents(options["documents"])
        if (llm := options.get("model", self.model)) is not None:
            options["model"] = model_of(llm)
            self._window = options["model"].window
        else:
            options["model"] = Model(window=self._window)
        if initial_token_count:
            options["reserve"] += initial_token_count + MESSAGE_OVERHEAD
        built: BuildOptions = options
        return built

    def get_all(self) -> list[ChatMessage]:
        """The whole conversation in this scene, as it was put."""
        return [to_chat_message(message) for message in self.session.messages()]

    def put(self, message: ChatMessage) -> None:
        """Store a message. A question that repeats the unanswered one is a retry, and is stored once."""
        store(self.session, self._turns.for_put([message]), [message], may_be_retry=True)

    async def aput(self, message: ChatMessage) -> None:
        await to_async(store)(self.session, self._turns.for_put([message]), [message], may_be_retry=True)

    def put_messages(self, messages: list[ChatMessage]) -> None:
        """Store messages, all or none."""
        store(self.session, self._turns.for_put(messages), messages)

    async def aput_messages(self, messages: list[ChatMessage]) -> None:
        await to_async(store)(self.session, self._turns.for_put(messages), messages)

    def set(self, messages: list[ChatMessage]) -> None:
        """Follow a history that the caller keeps. What it drops is retired, and returns if it is resent."""
        self._turns.leave()
        self.session.reconcile(to_messages(messages), replace=True)

    def reset(self) -> None:
        """Erase this scene and all that was learnt from it. The task and pins stay."""
        self._turns.leave()
        self.session.clear()

    # The inherited forms would run on the loop's default executor, which is the application's.
    async def aget_all(self) -> list[ChatMessage]:
        return await to_async(self.get_all)()

    async def aset(self, messages: list[ChatMessage]) -> None:
        await to_async(self.set)(messages)

    async def areset(self) -> None:
        await to_async(self.reset)()

    def switch_scene(self, name: str) -> None:
        """Serve another scene of the session from now on. Going back restores the first."""
        is_opened = self.session is self._opened
        self.session = self.session.switch_scene(name)
        self._opened = self.session if is_opened else None

    def to_dict(self, **kwargs: Any) -> dict[str, Any]:
        """What `from_dict` needs. Raises `InputError` if that would not bring the memory back whole."""
        fields = {name: getattr(self, name) for name in BUILD_OPTIONS}
        fields["model"] = self.model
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


def import_history(
    session: Session | ContextModeMemory, messages: Source | BaseMemory, **options: Any
) -> None:
    """Bring over a list of messages, all that another memory holds, or a file. Repeating the call adds nothing.

    `options` are those of `Session.import_history`.
    """
    history: Any = messages.get_all() if isinstance(messages, BaseMemory) else messages
    session_of(session).import_history(history if needs_reading(history) else to_messages(history), **options)


async def aimport_history(
    session: Session | ContextModeMemory, messages: Source | BaseMemory, **options: Any
) -> None:
    """`import_history`, without blocking the event loop."""
    history = await messages.aget_all() if isinstance(messages, BaseMemory) else messages
    await to_async(import_history)(session, history, **options)


def session_of(source: Session | ContextModeMemory) -> Session:
    if not isinstance(source, Session | ContextModeMemory):
        raise InputError(f"Give a Session or a ContextModeMemory, not {type(source).__name__}.")
    return source if isinstance(source, Session) else source.session
