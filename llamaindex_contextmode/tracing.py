"""Each build as a span and an event in LlamaIndex's instrumentation, where tracing tools find it."""

from collections.abc import Callable
from functools import partial
from typing import Any

from llama_index.core import instrumentation
from llama_index.core.instrumentation.event_handlers import NullEventHandler
from llama_index.core.instrumentation.events import BaseEvent
from llama_index.core.instrumentation.span_handlers import NullSpanHandler

from contextmode import Host, Prompt
from contextmode.adapters import TRACE_NAME, trace_data
from llamaindex_contextmode.requests import RequestListener
from llamaindex_contextmode.usage import UsageListener

_dispatcher = instrumentation.get_dispatcher(__name__)  # type: ignore[attr-defined]


class PromptBuiltEvent(BaseEvent):
    """Some tools record a span's result, and others only its events, so the same data goes in both."""

    trace: dict[str, Any]

    @classmethod
    def class_name(cls) -> str:
        return "PromptBuiltEvent"


def _traced(build: Callable[[], Prompt]) -> Prompt:
    """Run a build as a child of the current span, and return its prompt."""
    handlers = (
        h for each in (_dispatcher, _dispatcher.root) for h in (*each.span_handlers, *each.event_handlers)
    )
    if all(
        type(handler) in (NullSpanHandler, NullEventHandler, RequestListener, UsageListener)
        for handler in handlers
    ):
        return build()
    prompts = []

    # Handlers record a span's arguments and result, so the prompt, which is not masked, is neither.
    def span() -> dict[str, Any]:
        prompts.append(build())
        _dispatcher.event(PromptBuiltEvent(trace=(data := trace_data(prompts[0]))))
        return data

    span.__qualname__ = TRACE_NAME
    _dispatcher.span(span)()
    return prompts[0]


traced_host = partial(Host, tracer=_traced)
"""Makes a `Host` whose builds are traced."""
