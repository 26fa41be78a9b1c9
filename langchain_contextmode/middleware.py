"""`ContextModeMiddleware`, for `create_agent`."""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import Annotated, Any, NotRequired, cast

from langchain.agents.middleware.types import (
    AgentMiddleware,
    AgentState,
    ExtendedModelResponse,
    ModelRequest,
    ModelResponse,
    PrivateStateAttr,
    ToolCallRequest,
    TracePolicy,
    omit_payload,
)
from langchain_core.exceptions import ContextOverflowError
from langchain_core.messages import AnyMessage, ToolMessage
from langchain_core.runnables import RunnableConfig, ensure_config
from langgraph.types import Command

from contextmode import BudgetError, ContextMode
from contextmode.adapters import Setup, store_cutting, to_async
from langchain_contextmode.conversation import GraphCall
from langchain_contextmode.identity import Identify, Identity, acting_as, call_options
from langchain_contextmode.inbound import as_langchain, note_request, said_now, split_system
from langchain_contextmode.placement import Placement
from langchain_contextmode.providers import for_provider, model_of, yielding_marks
from langchain_contextmode.schemas import output_schemas, tool_schemas

ToolResult = ToolMessage | Command[Any]

_RETRY_SHARE = 2 / 3


class ContextModeState(AgentState[Any]):
    contextmode: NotRequired[Annotated[dict[str, Any], PrivateStateAttr]]
    """The `Placement` of the last turn, which the config of a resume or a regenerate lacks."""


class ContextModeMiddleware(AgentMiddleware[ContextModeState, Any, Any]):
    """Stores an agent's conversation and fits each model call to the budget. The agent's state stays whole.

    List it after middleware that changes the system prompt, the tools or the model, so that it sees the result.

    Args:
        memory: A `ContextMode`, or None to make one from `store=`, `max_tokens=` and so on.
        identify: From the config to a session id, or to a dict of `session_id`, `user_id` and `scene`.
        **options: `reserve`, `documents`, `params` and the other options that every adapter takes.
    """

    state_schema = ContextModeState
    # The hook's input is the whole list, unmasked. The model's own span shows what was sent.
    trace_policy = TracePolicy(process_inputs=omit_payload)

    def __init__(
        self, memory: ContextMode | None = None, *, identify: Identify | None = None, **options: Any
    ) -> None:
        super().__init__()
        self._setup = Setup.of(memory, options)
        self._identify = identify
        self.memory = self._setup.memory

    def wrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], ModelResponse[Any]]
    ) -> ExtendedModelResponse[Any]:
        config = ensure_config()
        options = self._setup.build_options(call_options(config))
        call = _ModelCall(self._setup, request, config, self._identify, **options)
        try:
            with call.sending() as fitted:
                response = handler(fitted)
        except Exception as error:
            if not call.shrink_after(error):
                raise
            with call.sending() as fitted:
                response = handler(fitted)
        return call.finish(response)

    async def awrap_model_call(
        self,
        request: ModelRequest[Any],
        handler: Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]],
    ) -> ExtendedModelResponse[Any]:
        config = ensure_config()
        options = self._setup.build_options(call_options(config))
        call = await to_async(_ModelCall)(self._setup, request, config, self._identify, **options)
        try:
            with call.sending() as fitted:
                response = await handler(fitted)
        except Exception as error:
            if not await to_async(call.shrink_after)(error):
                raise
            with call.sending() as fitted:
                response = await handler(fitted)
        return await to_async(call.finish)(response)

    def wrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], ToolResult]
    ) -> ToolResult:
        with acting_as(self._setup, _identity(request), ensure_config()):
            result = handler(request)
        if _ends_the_run(request):
            self._store(request, result)
        return result

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[ToolResult]]
    ) -> ToolResult:
        with acting_as(self._setup, _identity(request), ensure_config()):
            result = await handler(request)
        if _ends_the_run(request):
            await to_async(self._store)(request, result)
        return result

    def _store(self, request: ToolCallRequest, result: ToolResult) -> None:
        identity = _identity(request)
        if identity.session_id is not None and isinstance(result, ToolMessage):
            store_cutting(identity.open(self._setup).extend, said_now([result]))


class _ModelCall:
    """All that is done around one model call, whether that call is sync or async."""

    def __init__(
        self,
        setup: Setup,
        request: ModelRequest[Any],
        config: RunnableConfig,
        identify: Identify | None,
        **options: Any,
    ) -> None:
        self._given = request
        self._options = {**options, "model": model_of(request.model, request.model_settings)}
        self._kept = Placement.from_state(request.state)
        messages = as_langchain(_before_clearing(request))
        aside = messages.pop() if _asks_for_a_summary(config) else None
        self._call = GraphCall(setup, messages, config, identify, self._kept)
        if aside:
            self._call.ask_aside(aside)
        self._build()

    def shrink_after(self, error: Exception) -> bool:
        """Make the request smaller if the provider found it too long. False if there is no use in trying again."""
        if not _is_overflow(error):
            return False
        self._options["reserve"] = self._prompt.max_tokens - int(self._prompt.tokens * _RETRY_SHARE)
        try:
            self._build()
        except BudgetError:
            return False
        return True

    def finish(self, response: ModelResponse[Any]) -> ExtendedModelResponse[Any]:
        for reply in response.result:
            note_request(reply, self._prompt)
        self._call.store(response.result)
        if self._call.placement == self._kept:
            return ExtendedModelResponse(response)
        return ExtendedModelResponse(
            response, Command(update={"contextmode": self._call.placement.to_state()})
        )

    def _build(self) -> None:
        given = self._given
        schemas = [*tool_schemas(given.tools), *output_schemas(given.response_format)]
        self._messages, self._prompt = self._call.build(given.system_message, schemas, **self._options)

    @contextmanager
    def sending(self) -> Iterator[ModelRequest[Any]]:
        """Give the request to pass on, for as long as the call lasts."""
        given = self._given
        tools = [tool if isinstance(tool, dict) else tool.extras or {} for tool in given.tools]
        marked = for_provider(self._messages, self._prompt, given.model, tools, given.model_settings)
        system, rest = split_system(marked)
        with yielding_marks(self._messages, marked, self._prompt):
            yield given.override(system_message=system, messages=cast("list[AnyMessage]", rest))


def _asks_for_a_summary(config: RunnableConfig) -> bool:
    """deepagents has its summaries written by the agent's own model call, with its instructions last."""
    return bool(config.get("metadata", {}).get("lc_source") == "summarization")


def _is_overflow(error: Exception) -> bool:
    # The clients do not always translate their provider's error.
    return (
        isinstance(error, ContextOverflowError)
        or getattr(error, "code", None) == "context_length_exceeded"
        or "prompt is too long" in str(error)
    )


def _before_clearing(request: ModelRequest[Any]) -> list[AnyMessage]:
    """The request's messages, with the results back that a `ContextEditingMiddleware` before ours has cleared."""
    originals: list[AnyMessage] = request.state.get("messages", [])
    if request.messages is originals:
        return originals
    by_id = {message.id: message for message in originals}
    return [by_id.get(m.id, m) if "context_editing" in m.response_metadata else m for m in request.messages]


def _identity(request: ToolCallRequest) -> Identity:
    return Placement.from_state(request.state).identity


def _ends_the_run(request: ToolCallRequest) -> bool:
    """No model call follows such a tool, so nothing else would store its result."""
    return request.tool is not None and request.tool.return_direct
