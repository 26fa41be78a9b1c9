"""Agents whose running tool loop is within the budget too.

LlamaIndex's agents append the loop after what the memory returned. These override `take_step`, the hook for
custom agents, to have the memory lay out the whole request instead.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

from llama_index.core.agent.react.types import BaseReasoningStep
from llama_index.core.agent.workflow import AgentOutput, CodeActAgent, FunctionAgent, ReActAgent
from llama_index.core.base.llms.types import ChatMessage, MessageRole, TextBlock
from llama_index.core.llms import LLM
from llama_index.core.memory import BaseMemory

from contextmode import InputError, Message, Prompt, Session
from contextmode.adapters import to_async
from llamaindex_contextmode.inbound import as_tool_step, to_messages
from llamaindex_contextmode.memory import ContextModeMemory
from llamaindex_contextmode.outbound import from_prompt, to_chat_message
from llamaindex_contextmode.providers import breakpoint_options
from llamaindex_contextmode.tracing import traced_host
from llamaindex_contextmode.turns import build_for_turn
from llamaindex_contextmode.usage import note_request

_RETRY_KEY = "contextmode_retry_messages"


class BoundedFunctionAgent(FunctionAgent):
    """A `FunctionAgent` whose whole request fits `max_tokens`: system prompt, tool schemas and tool loop."""

    async def take_step(
        self, ctx: Any, llm_input: list[ChatMessage], tools: Sequence[Any], memory: BaseMemory
    ) -> AgentOutput:
        ours = _checked(memory)
        await _store_steps(ctx, self.scratchpad_key, ours)
        schemas = [tool.metadata.to_openai_tool(skip_length_check=True) for tool in tools]
        system = _system_of(llm_input)
        history, prompt = await _history(ours, self.llm, llm_input, system, tools=schemas)
        messages, agent = [*system, *history], self
        if options := breakpoint_options(self.llm, messages, prompt):
            agent = self.model_copy(update={"llm": _CalledWith(self.llm, options)})
        output = await FunctionAgent.take_step(agent, ctx, messages, tools, memory)
        note_request(output.response, prompt)
        return output


class _CalledWith:
    """An LLM whose calls with tools get more options, since an agent passes none."""

    def __init__(self, llm: LLM, options: dict[str, Any]) -> None:
        self._llm, self._options = llm, options

    def __getattr__(self, name: str) -> Any:
        member = getattr(self._llm, name)
        return partial(member, **self._options) if name.endswith("chat_with_tools") else member


class BoundedCodeActAgent(CodeActAgent):
    """A `CodeActAgent` whose whole request fits `max_tokens`: system prompt, code and its output."""

    async def take_step(
        self, ctx: Any, llm_input: list[ChatMessage], tools: Sequence[Any], memory: BaseMemory
    ) -> AgentOutput:
        ours = _checked(memory)
        await _store_steps(ctx, self.scratchpad_key, ours)
        header = self.code_act_system_prompt.format(tool_descriptions=self._get_tool_descriptions(tools))
        schemas = [tool.metadata.to_openai_tool() for tool in tools if tool.metadata.name == "handoff"]
        history, _ = await _history(ours, self.llm, llm_input, [ChatMessage(header)], tools=schemas)
        return await super().take_step(ctx, history, tools, memory)


class BoundedReActAgent(ReActAgent):
    """A `ReActAgent` whose whole request fits `max_tokens`: header, thoughts and observations."""

    async def take_step(
        self, ctx: Any, llm_input: list[ChatMessage], tools: Sequence[Any], memory: BaseMemory
    ) -> AgentOutput:
        ours = _checked(memory)
        steps: list[BaseReasoningStep] = await ctx.store.get(self.reasoning_key, default=[])
        header, *trace = self.formatter.format(tools, [], steps)
        # After a reply that it could not parse, the agent shows the model that reply and the error.
        retry = await ctx.store.get(_RETRY_KEY, default=[])
        retry = retry if llm_input[-len(retry) :] == retry else []
        history, _ = await _history(ours, self.llm, llm_input, [header], pending=_as_steps([*trace, *retry]))
        # The history now holds the steps, so the formatter must not add them. The agent needs them back.
        await ctx.store.set(self.reasoning_key, [])
        try:
            output = await super().take_step(ctx, history, tools, memory)
        finally:
            await ctx.store.set(self.reasoning_key, [*steps, *await ctx.store.get(self.reasoning_key)])
        await ctx.store.set(_RETRY_KEY, output.retry_messages)
        return output


def _checked(memory: BaseMemory) -> ContextModeMemory:
    if not isinstance(memory, ContextModeMemory):
        raise InputError(
            f"A bounded agent needs run(memory=ContextModeMemory...), and has a {type(memory).__name__}."
        )
    return memory


async def _store_steps(ctx: Any, scratchpad_key: str, memory: ContextModeMemory) -> None:
    """Once stored, a result that the prompt shortens has a handle, and outlives a crash."""
    steps: list[ChatMessage] = await ctx.store.get(scratchpad_key, default=[])
    if steps:
        results = await ctx.store.get("current_tool_calls", default=[])
        failed = {result.tool_id for result in results if result.tool_output.is_error}
        for step in steps:
            if step.additional_kwargs.get("tool_call_id") in failed:
                step.additional_kwargs["is_error"] = True
        await memory.aput_messages(steps)
        await ctx.store.set(scratchpad_key, [])


def _system_of(llm_input: Sequence[ChatMessage]) -> list[ChatMessage]:
    return [message for message in llm_input[:1] if message.role == MessageRole.SYSTEM]


def _as_steps(trace: Sequence[ChatMessage]) -> list[Message]:
    steps = to_messages(trace)
    for place in range(1, len(steps)):
        if steps[place - 1].role == "assistant" and steps[place].role != "assistant":
            as_tool_step(steps[place - 1 : place + 1], trace[place - 1 : place + 1], "action")
    return steps


async def _history(
    memory: ContextModeMemory,
    llm: LLM,
    llm_input: Sequence[ChatMessage],
    system: Sequence[ChatMessage],
    *,
    tools: Sequence[dict[str, Any]] = (),
    pending: Sequence[Message] = (),
) -> tuple[list[ChatMessage], Prompt]:
    session = memory.session
    before, after = ("", "") if pending else await to_async(_state_around)(llm_input[-1], session)
    added = [before, after, *(message.content or "" for message in system)]
    options = memory.build_options(
        tools=tools, model=llm, host=traced_host(owns_system=True, pending=pending, added=added)
    )
    prompt = await to_async(build_for_turn)(memory.session, memory._turns.running(), **options)
    history = await to_async(from_prompt)(prompt)
    if block := _last_text(history[-1]):
        block.text = before + block.text + after
    return history, prompt


def _state_around(given: ChatMessage, session: Session) -> tuple[str, str]:
    """What the agent wrote around the question's text. It puts its `state` there, for the first step."""
    theirs, served = _last_text(given), session.last_prompt
    ours = _last_text(to_chat_message(served.messages[-1])) if served and served.messages else None
    if not theirs or not ours or not ours.text or ours.text not in theirs.text:
        return "", ""
    before, _, after = theirs.text.rpartition(ours.text)
    return before, after


def _last_text(message: ChatMessage) -> TextBlock | None:
    return next((block for block in reversed(message.blocks) if isinstance(block, TextBlock)), None)
