"""`ContextModeMemory`, for the chains and agents of langchain-classic."""

from typing import Any

from langchain_classic.base_memory import BaseMemory
from langchain_core.messages import get_buffer_string

from contextmode import ContextMode, InputError, Session
from contextmode.adapters import to_async
from langchain_contextmode.history import ContextModeChatMessageHistory
from langchain_contextmode.inbound import to_core
from langchain_contextmode.outbound import shown_turn
from langchain_contextmode.shapes import input_key_of, input_messages, output_messages


class _Altered(str):
    """A question that was masked or shortened for the model. The chain hands it back to be saved."""

    original: str


class ContextModeMemory(BaseMemory):
    """Takes the place of `ConversationBufferMemory` and its relatives, and has the same keys.

    Args:
        session: A `Session`, or a session id to go with `memory=` or with `store=`, `max_tokens=` and so on.
        **options: The fields below, `reserve`, `user_id`, `scene` and the other options of every adapter.
    """

    chat_memory: ContextModeChatMessageHistory
    memory_key: str = "history"
    input_key: str | None = None
    output_key: str | None = None
    return_messages: bool = False
    """Give the history as messages, for a `MessagesPlaceholder`, instead of text."""
    human_prefix: str = "Human"
    ai_prefix: str = "AI"

    def __init__(self, session: Session | object = None, **options: Any) -> None:
        fields = {name: options.pop(name) for name in options.keys() & type(self).model_fields.keys()}
        if "chat_memory" not in fields:
            fields["chat_memory"] = ContextModeChatMessageHistory(session, **options)
        elif (
            session is not None
            or options
            or not isinstance(fields["chat_memory"], ContextModeChatMessageHistory)
        ):
            raise InputError(
                "chat_memory must be a ContextModeChatMessageHistory, given in place of a session. "
                "To bring over another history, use import_history()."
            )
        super().__init__(**fields)

    @property
    def session(self) -> Session:
        return self.chat_memory.session

    @property
    def memory(self) -> ContextMode | None:
        return self.chat_memory.memory

    @property
    def memory_variables(self) -> list[str]:
        return [self.memory_key]

    def load_memory_variables(self, inputs: dict[str, Any]) -> dict[str, Any]:
        return self._load(inputs, **self.chat_memory.build_options)

    async def aload_memory_variables(self, inputs: dict[str, Any]) -> dict[str, Any]:
        return await to_async(self._load)(inputs, **self.chat_memory.build_options)

    def save_context(self, inputs: dict[str, Any], outputs: dict[str, str]) -> None:
        asked = inputs[self._input_key(inputs)]
        question = input_messages(asked.original if isinstance(asked, _Altered) else asked)
        self.chat_memory.add_messages([*question, *output_messages(outputs, self.output_key, "output_key")])

    def clear(self) -> None:
        self.chat_memory.clear()

    async def asave_context(self, inputs: dict[str, Any], outputs: dict[str, str]) -> None:
        await to_async(self.save_context)(inputs, outputs)

    async def aclear(self) -> None:
        await to_async(self.clear)()

    def _load(self, inputs: dict[str, Any], **options: Any) -> dict[str, Any]:
        key = self._input_key(inputs) if inputs.keys() - {self.memory_key} else ""
        asked = inputs.get(key)
        question = to_core(input_messages(asked)[-1]) if asked else None
        messages, prompt = self.chat_memory.view(question, **options)
        history = (
            messages
            if self.return_messages
            else get_buffer_string(messages, self.human_prefix, self.ai_prefix)
        )
        variables = {self.memory_key: history}
        if asked and isinstance(asked, str) and (shown := shown_turn(prompt)[0].text) != asked:
            altered = variables[key] = _Altered(shown)
            altered.original = asked
        return variables

    def _input_key(self, inputs: dict[str, Any]) -> str:
        own = {name: value for name, value in inputs.items() if name not in (self.memory_key, "stop")}
        return input_key_of(own, self.input_key, "input_key")
