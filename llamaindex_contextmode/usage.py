"""The token counts that come with a reply.

Hosts hand a memory only the reply's message, and the counts are in the response around it. LlamaIndex
announces every response to its event handlers, so one of ours notes the counts for as long as the message lives.
"""

import weakref
from contextvars import ContextVar
from typing import Any

from llama_index.core.base.llms.types import ChatMessage, ChatResponse, MessageRole
from llama_index.core.instrumentation.event_handlers import BaseEventHandler
from llama_index.core.instrumentation.events.llm import LLMChatEndEvent
from llama_index_instrumentation import get_dispatcher

from contextmode import Prompt
from contextmode.adapters import Receipt, as_receipt, fields_of
from llamaindex_contextmode.payload import is_signed

_receipts: dict[int, Receipt] = {}
_latest: ContextVar[tuple[int, Receipt] | None] = ContextVar("contextmode_latest_reply", default=None)
"""The hash of this thread's or task's last reply, for the engines that store a copy of its text."""


def receipt_of(message: ChatMessage) -> Receipt | None:
    """Return what the provider reported with this message, if a model in this process has just made it."""
    if (receipt := _receipts.get(id(message))) or message.role != MessageRole.ASSISTANT:
        return receipt
    text, receipt = _latest.get() or (None, None)
    return receipt if text == hash((message.content or "").strip()) else None


def note_request(reply: ChatMessage, prompt: Prompt) -> None:
    """Say which prompt a reply with signed thinking answers, where the host built others for its place too."""
    if any(map(is_signed, reply.blocks)):
        _keep(reply, (receipt_of(reply) or Receipt())._replace(request=prompt.sent.digest))


class UsageListener(BaseEventHandler):
    def handle(self, event: Any, **kwargs: Any) -> None:
        response = event.response if isinstance(event, LLMChatEndEvent) else None
        if response and (receipt := _read(response)):
            _keep(response.message, receipt)
            _latest.set((hash((response.message.content or "").strip()), receipt))


def _keep(message: ChatMessage, receipt: Receipt) -> None:
    _receipts[id(message)] = receipt
    weakref.finalize(message, _receipts.pop, id(message), None)


def _read(response: ChatResponse) -> Receipt | None:
    raw = fields_of(response.raw)
    raw = fields_of(raw.get("response")) or raw  # The last event of a Responses stream holds the whole.
    places = (raw, response.additional_kwargs, response.message.additional_kwargs)
    reports = (fields_of(place.get(name)) for place in places for name in ("usage", "usage_metadata"))
    receipts = [as_receipt(usage, raw.get("model")) for usage in (*reports, response.additional_kwargs)]
    return next((receipt for receipt in receipts if receipt and receipt.input_tokens), None)


get_dispatcher().add_event_handler(UsageListener())
