"""`with_context`: memory around any runnable."""

from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any
from urllib.parse import quote

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import BaseMessage, get_buffer_string
from langchain_core.outputs import ChatGeneration, LLMResult
from langchain_core.runnables import ConfigurableFieldSpec, Runnable, RunnableConfig
from langchain_core.runnables.base import RunnableLike, coerce_to_runnable
from langchain_core.runnables.config import merge_configs
from langchain_core.runnables.utils import get_unique_config_specs

from contextmode import ContextMode, InputError, Message, Session
from contextmode.adapters import (
    Receipt,
    Setup,
    in_turn,
    is_unanswered,
    store_cutting,
    to_async,
    without_examples,
)
from langchain_contextmode.documents import to_core_documents
from langchain_contextmode.identity import Identify, call_options, read_identity
from langchain_contextmode.inbound import said_now, split_system, to_core
from langchain_contextmode.outbound import as_blocks, from_prompt, shown_turn, with_host_system
from langchain_contextmode.providers import for_provider, model_of
from langchain_contextmode.schemas import bound_schemas
from langchain_contextmode.shapes import Templates, input_key_of, input_messages, is_content, output_messages
from langchain_contextmode.tracing import traced_host


def with_context(
    runnable: RunnableLike[Any, Any],
    memory: ContextMode | None = None,
    *,
    input_messages_key: str | None = None,
    output_messages_key: str | None = None,
    history_messages_key: str | None = None,
    history_factory_config: Sequence[ConfigurableFieldSpec] | None = None,
    identify: Identify | None = None,
    **options: Any,
) -> RunnableWithContext:
    """Like `RunnableWithMessageHistory`, but the history is chosen for the question, and a failed save raises.

    Args:
        runnable: A model, or a chain that takes messages or a dict.
        memory: A `ContextMode`, or None to make one from `store=`, `max_tokens=` and so on.
        input_messages_key: The user's message in a dict input. Unset, it is the only key or a usual name.
        output_messages_key: The answer in a dict output. Unset, it is the only key or a usual name.
        history_messages_key: Where the history goes. Unset, it is read from the chain's prompt template.
        history_factory_config: The `configurable` keys that together name a session.
        identify: From the config to a session id, or to a dict of `session_id`, `user_id` and `scene`.
        **options: `reserve`, `documents`, `params` and the other options that every adapter takes.
    """
    return RunnableWithContext(
        coerce_to_runnable(runnable),
        Setup.of(memory, options),
        (input_messages_key, output_messages_key, history_messages_key),
        list(history_factory_config or ()),
        identify,
    )


@dataclass(eq=False)
class _Turn(BaseCallbackHandler):
    """One call of the runnable. It listens for the model's usage, which an output parser would drop."""

    session: Session
    new: list[Message]
    """The messages that are still to be stored."""
    input: Any
    receipt: Receipt | None = None
    run_inline: bool = True

    def listening(self, config: RunnableConfig) -> RunnableConfig:
        return merge_configs(config, {"callbacks": [self]})

    def on_llm_end(self, response: LLMResult, **kwargs: Any) -> None:
        """Of several model calls, the last gives the answer."""
        for generation in chain.from_iterable(response.generations):
            if isinstance(generation, ChatGeneration):
                self.receipt = to_core(generation.message).receipt


class RunnableWithContext(Runnable[Any, Any]):
    """What `with_context` returns. A question is stored once its answer begins, and the answer once it is complete."""

    def __init__(
        self,
        runnable: Runnable[Any, Any],
        setup: Setup,
        keys: tuple[str | None, str | None, str | None],
        id_specs: list[ConfigurableFieldSpec],
        identify: Identify | None,
    ) -> None:
        self.bound = runnable
        self.memory = setup.memory
        self._setup = setup
        self._input_key, self._output_key, self._history_key = keys
        self._id_specs = id_specs
        self._identify = identify
        self._templates = Templates.of(runnable)
        self._schemas = bound_schemas(runnable)
        self._model = model_of(runnable)

    @property
    def config_specs(self) -> list[ConfigurableFieldSpec]:
        default = ConfigurableFieldSpec("session_id", str, "Session ID", default="", is_shared=True)
        return get_unique_config_specs([*self.bound.config_specs, *(self._id_specs or [default])])

    def invoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        def run(value: Any, run_manager: object, config: RunnableConfig) -> Any:
            turn = self._enter(value, config, **self._setup.build_options(call_options(config)))
            output = self.bound.invoke(turn.input, turn.listening(config), **kwargs)
            self._exit(turn, output)
            return output

        return self._call_with_config(run, input, config)

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        async def run(value: Any, run_manager: object, config: RunnableConfig) -> Any:
            turn = await to_async(self._enter)(
                value, config, **self._setup.build_options(call_options(config))
            )
            output = await self.bound.ainvoke(turn.input, turn.listening(config), **kwargs)
            await to_async(self._exit)(turn, output)
            return output

        return await self._acall_with_config(run, input, config)

    def stream(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Iterator[Any]:
        def run(values: Iterator[Any], run_manager: object, config: RunnableConfig) -> Iterator[Any]:
            for value in values:
                turn = self._enter(value, config, **self._setup.build_options(call_options(config)))
                output = None
                for chunk in self.bound.stream(turn.input, turn.listening(config), **kwargs):
                    turn.new = turn.new and _store(
                        turn.session, turn.new
                    )  # The caller may close the stream at any chunk.
                    output = _joined(output, chunk)
                    yield chunk
                self._exit(turn, output)

        return self._transform_stream_with_config(iter([input]), run, config)

    async def astream(
        self, input: Any, config: RunnableConfig | None = None, **kwargs: Any
    ) -> AsyncIterator[Any]:
        async def only_input() -> AsyncIterator[Any]:
            yield input

        async def run(
            values: AsyncIterator[Any], run_manager: object, config: RunnableConfig
        ) -> AsyncIterator[Any]:
            async for value in values:
                turn = await to_async(self._enter)(
                    value, config, **self._setup.build_options(call_options(config))
                )
                output = None
                async for chunk in self.bound.astream(turn.input, turn.listening(config), **kwargs):
                    turn.new = turn.new and await to_async(_store)(turn.session, turn.new)
                    output = _joined(output, chunk)
                    yield chunk
                await to_async(self._exit)(turn, output)

        async for chunk in self._atransform_stream_with_config(only_input(), run, config):
            yield chunk

    def _enter(self, value: Any, config: RunnableConfig, **options: Any) -> _Turn:
        session = self._session(config)
        options |= {"documents": to_core_documents(options.get("documents")), "tools": self._schemas}
        key, history_key = self._keys(value)
        if key is not None and not isinstance(value, Mapping):
            value = {key: value}
        given = value if key is None else value[key]
        system, messages = split_system(input_messages(given))
        new = said_now(messages)
        session, _ = in_turn(session, said=new[-1:])
        question = new[0] if len(new) == 1 and new[0].role == "user" else None
        if question is None:
            # Tool results, or a history that the caller keeps: some of it may be stored already.
            store_cutting(session.reconcile, without_examples(session, list(map(to_core, messages))))
        if question is None or is_unanswered(session, question):
            new = []
        is_apart = history_key is not None and question is not None
        owns_system = system is None and (history_key is not None or self._templates.has_system)
        own = self._templates.own_messages({} if key is None else value, (key, history_key))
        host = traced_host(
            to_core(system).text if system else "", owns_system, is_apart, added=[m.text for m in own]
        )
        prompt = session.build(question, host=host, model=self._model, **options)
        shown = with_host_system(from_prompt(prompt), system, host.system)
        blocks = [block for message in own for block in as_blocks(message.content)]
        shown = for_provider(shown, prompt, self.bound, [*self._schemas, *blocks])
        if key is None:
            return _Turn(session, new, shown)
        if history_key is None:
            return _Turn(session, new, {**value, key: shown})
        history = get_buffer_string(shown) if history_key in self._templates.texts else shown
        asked = _shaped_like(given, shown_turn(prompt)) if is_apart else []
        return _Turn(session, new, {**value, history_key: history, key: asked})

    def _exit(self, turn: _Turn, output: Any) -> None:
        replies = said_now(output_messages(output, self._output_key, "output_messages_key"))
        if len(replies) == 1 and replies[0].receipt is None:
            replies[0].receipt = turn.receipt
        _store(turn.session, [*turn.new, *replies])

    def _keys(self, value: Any) -> tuple[str | None, str | None]:
        """The keys of the question and of the history. With no history key, the history joins the question."""
        templates = self._templates
        if not isinstance(value, Mapping):
            history_key = (
                self._history_key or templates.history_key({}) if templates.texts else self._history_key
            )
            if history_key is None:
                return None, None
            free = dict.fromkeys(name for name in templates.texts if name != history_key)
            return self._input_key or input_key_of(free, None, "input_messages_key"), history_key
        key = input_key_of(value, self._input_key, "input_messages_key")
        history_key = self._history_key or templates.history_key(value)
        takes_messages = key in templates.placeholders or self._input_key or isinstance(value[key], list)
        if history_key is None and (key in templates.texts or not takes_messages):
            raise InputError(
                "Found no place for the history. Give the prompt a MessagesPlaceholder, or set history_messages_key."
            )
        return key, None if history_key == key else history_key

    def _session(self, config: RunnableConfig) -> Session:
        session_id, user_id, scene, *_ = read_identity(config, self._identify, ("session_id", "thread_id"))
        names = [spec.id for spec in self._id_specs]
        if names and not self._identify:
            values = [config.get("configurable", {}).get(name) for name in names]
            # Two users may each have a conversation "1".
            parts = [quote(str(value), safe="@") for value in values] if len(values) > 1 else map(str, values)
            session_id = None if None in values else "/".join(parts)
        if session_id is None:
            example = dict.fromkeys(names or ["session_id"], "...")
            raise InputError(f"Say which conversation this is: pass config={{'configurable': {example}}}.")
        return self._setup.session(session_id, user_id, scene)


def _store(session: Session, messages: list[Message]) -> list[Message]:
    """Store the messages, and return those that are left to store, which is none."""
    store_cutting(session.extend, messages)
    return []


def _shaped_like(given: Any, turn: list[BaseMessage]) -> Any:
    """The question as the prompt has it, which may be masked or shortened, in the form that it came in."""
    if is_content(given):
        return turn[0].content
    return turn[0] if isinstance(given, BaseMessage) else turn


def _joined(output: Any, chunk: Any) -> Any:
    try:
        return chunk if output is None else output + chunk
    except TypeError:
        return chunk  # Parsers of structured output yield the whole result so far.
