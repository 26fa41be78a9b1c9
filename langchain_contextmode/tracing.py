"""Each build as a run in LangChain's callbacks, where LangSmith, Langfuse and OpenTelemetry find it."""

from collections.abc import Callable
from functools import partial

from langchain_core.runnables import ensure_config
from langchain_core.runnables.config import get_callback_manager_for_config

from contextmode import Host, Prompt
from contextmode.adapters import TRACE_NAME, trace_data


def _traced(build: Callable[[], Prompt]) -> Prompt:
    """Run a build as a child of the current run, and return its prompt."""
    callbacks = get_callback_manager_for_config(ensure_config())
    if not callbacks.handlers:
        return build()
    run = callbacks.on_chain_start(None, {}, name=TRACE_NAME)
    try:
        prompt = build()
    except Exception as error:
        run.on_chain_error(error)
        raise
    run.on_chain_end(trace_data(prompt))
    return prompt


traced_host = partial(Host, tracer=_traced)
"""Makes a `Host` whose builds are traced."""
