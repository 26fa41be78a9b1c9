"""`prepare` and `record`: the middleware's work, for a node of any graph."""

from collections.abc import Iterable, Sequence
from typing import Any

from langchain_core.messages import BaseMessage
from langchain_core.runnables import RunnableConfig, ensure_config

from contextmode import ContextMode, InputError
from contextmode.adapters import Setup, to_async
from langchain_contextmode.conversation import GraphCall
from langchain_contextmode.identity import Identify, call_options
from langchain_contextmode.inbound import split_system
from langchain_contextmode.providers import for_provider, model_of
from langchain_contextmode.schemas import bound_schemas, tool_schemas


def prepare(
    memory: ContextMode | None,
    messages: Iterable[Any],
    config: RunnableConfig | None = None,
    *,
    model: object = None,
    tools: Sequence[Any] | None = None,
    identify: Identify | None = None,
    **options: Any,
) -> list[BaseMessage]:
    """Store a graph's messages, and return what the model should see of them.

    Args:
        memory: A `ContextMode`, or None to make one from `store=`, `max_tokens=` and so on.
        messages: The graph's list. A system message at its head is the node's own: it is sent, not stored.
        config: The node's config, which is found by itself inside a graph. With no id, nothing is stored.
        model: The model about to be called. It gives the tools to count, the cache marks and a default budget.
        tools: The tools that go with the request, if `model` does not show them.
        identify: From the config to a session id, or to a dict of `session_id`, `user_id` and `scene`.
        **options: `reserve`, `documents`, `params` and the other options that every adapter takes.
    """
    setup, config = _setup("prepare", memory, options), ensure_config(config)
    system, rest = split_system(messages)
    schemas = bound_schemas(model) if tools is None else tool_schemas(tools)
    options = {**setup.build_options(call_options(config)), "model": model_of(model)}
    result, prompt = GraphCall(setup, rest, config, identify).build(system, schemas, **options)
    return for_provider(result, prompt, model, schemas)


def record(
    memory: ContextMode | None,
    messages: Iterable[Any],
    config: RunnableConfig | None = None,
    *,
    identify: Identify | None = None,
    **options: Any,
) -> None:
    """Store a graph's messages, reply included. Without this, a reply is stored by the next `prepare`."""
    setup = _setup("record", memory, options)
    GraphCall(setup, split_system(messages)[1], ensure_config(config), identify).store()


def _setup(name: str, memory: Any, options: dict[str, Any]) -> Setup:
    if isinstance(memory, list | tuple):
        raise InputError(
            f"The first argument is the memory: {name}(memory, messages, config). To make one from options, "
            f"write {name}(None, messages, config, store=...)."
        )
    return Setup.of(memory, options)


aprepare = to_async(prepare)
arecord = to_async(record)
