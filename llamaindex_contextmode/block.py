"""`ContextModeMemoryBlock`: long-term memory for LlamaIndex's own `Memory`."""

from collections.abc import Callable, Mapping, Sequence
from itertools import groupby
from typing import Any

from llama_index.core.base.llms.types import ChatMessage, MessageRole, TextBlock
from llama_index.core.memory import BaseMemoryBlock
from pydantic import PrivateAttr

from contextmode import ContextMode, InputError, Prompt, Session
from contextmode.adapters import Setup, spoken_line, take_build_options, to_async
from llamaindex_contextmode.documents import as_documents
from llamaindex_contextmode.inbound import to_messages
from llamaindex_contextmode.options import in_our_terms
from llamaindex_contextmode.outbound import from_prompt
from llamaindex_contextmode.tracing import traced_host

_SESSION_KEY = "session_id"
_FIELDS = ("name", "description", "priority", "accept_short_term_memory")


class ContextModeMemoryBlock(BaseMemoryBlock[Any]):
    """Keeps what a `Memory` evicts, and gives back the part that matters, as messages ahead of its window.

    Each call's session is the calling `Memory`'s `session_id`, so one block can serve many users.

    Args:
        memory: A `ContextMode` to share, in place of the options that make one.
        identify: From a session's id to the options of `ContextMode.session`, such as `user_id` and `scene`.
        reserve: Tokens of `max_tokens` to leave unused.
        options: `name`, `priority` and the other fields of a block, `documents`, `params`, `modes` and
            `include_scenes`, and the options of `ContextMode` and `Policy`. `max_tokens` bounds the block alone.
    """

    name: str = "contextmode"
    reserve: int = 0

    _setup: Setup = PrivateAttr()
    _identify: Callable[[str], Mapping[str, Any]] | None = PrivateAttr()

    def __init__(
        self,
        memory: ContextMode | None = None,
        *,
        identify: Callable[[str], Mapping[str, Any]] | None = None,
        reserve: int = 0,
        **options: Any,
    ) -> None:
        options = in_our_terms(options)
        if fixed := options.keys() & {"session_id", "user_id", "scene", "boards", "state_model"}:
            raise InputError(
                f"A block may serve several users, so it takes no {min(fixed)}. The session is its Memory's "
                "session_id; for the rest, give identify=lambda session_id: {'user_id': ...}."
            )
        super().__init__(**{name: options.pop(name) for name in _FIELDS if name in options})
        self._setup = Setup.of(memory, {**options, "reserve": reserve})
        self._identify = identify
        self.reserve = reserve

    def session(self, session_id: str | None) -> Session:
        """The session behind a `Memory`. `Memory.reset()` tells no block, so `clear()` this as well."""
        if session_id is None:
            raise InputError("This block needs a session_id with each call. A Memory passes its own.")
        scope = self._identify(session_id) if self._identify else {}
        return self._setup.memory.session(session_id, **{"policy": self._setup.policy, **scope})

    async def _aget(self, messages: list[ChatMessage] | None = None, **block_kwargs: Any) -> Any:
        options = self._setup.build_options({"reserve": self.reserve, **take_build_options(block_kwargs)})
        options["documents"] = as_documents(options.get("documents"))
        return await to_async(self._recall)(block_kwargs.get(_SESSION_KEY), messages or [], **options)

    async def _aput(self, messages: list[ChatMessage]) -> None:
        await to_async(self._keep)(messages)

    def _recall(self, session_id: str | None, window: Sequence[ChatMessage], **options: Any) -> Any:
        session = self.session(session_id)
        question = next((m.content for m in reversed(window) if m.role == MessageRole.USER), None)
        host = traced_host(owns_system=True, adds_question=True)
        prompt = session.build(question, host=host, **options)
        if window and window[0].role == MessageRole.SYSTEM:
            # Messages would go in front of this one, which must stay first.
            return _as_text(prompt, session)
        return from_prompt(prompt, ends_with_question=False)

    def _keep(self, evicted: Sequence[ChatMessage]) -> None:
        for session_id, group in groupby(evicted, lambda m: m.additional_kwargs.get(_SESSION_KEY)):
            own = [
                message
                for message in map(self._own_words, group)
                if message.blocks or message.additional_kwargs
            ]
            # Concurrent writes make a Memory evict the same messages twice, and so does a resent history.
            self.session(session_id).import_history(to_messages(own))

    def _own_words(self, message: ChatMessage) -> ChatMessage:
        """Without what the `Memory` added: its session's id, and its blocks' text if a prompt was put back."""
        blocks = [
            block
            for block in message.blocks
            if not isinstance(block, TextBlock)
            or not (block.text.lstrip().startswith("<memory>") and f"<{self.name}>" in block.text)
        ]
        extras = {key: value for key, value in message.additional_kwargs.items() if key != _SESSION_KEY}
        return message.model_copy(update={"blocks": blocks, "additional_kwargs": extras})


def _as_text(prompt: Prompt, session: Session) -> str:
    memory = "".join(message.preface for message in prompt.messages)
    said = [message for block in prompt.blocks if block.section == "recent" for message in block.messages]
    lines = [spoken_line(message.speaker, message.text) for message in said if message.text.strip()]
    while lines and session.tokenizer.count(memory + "".join(lines)) > prompt.max_tokens - prompt.reserved:
        del lines[0]
    return memory + "".join(lines)
