"""Finishing the requests of the stock chat engines, which add the question after the history themselves.

LlamaIndex shows its event handlers each request's messages just before they are sent. One of ours then puts what
was found for the question beside it, and gives the question the form that it has in the prompt.
"""

from functools import partial
from typing import Any

from llama_index.core.base.llms.types import ChatMessage, MessageRole, TextBlock
from llama_index.core.instrumentation.event_handlers import BaseEventHandler
from llama_index.core.instrumentation.events.llm import LLMChatStartEvent
from llama_index_instrumentation import get_dispatcher

from contextmode import Prompt
from contextmode.adapters import BesideQuestion, Turn, beside_question, question_as_sent, turn_begun_here
from llamaindex_contextmode.outbound import put_in_front


def finish_requests(turn: Turn, typed: str, prompt: Prompt) -> None:
    """Have the requests of this turn finished from the prompt that gave their history."""
    shown = next((message.text for message in question_as_sent(prompt)), typed)
    turn.before_request = partial(_finish, typed, shown, beside_question(prompt))


class RequestListener(BaseEventHandler):
    def handle(self, event: Any, **kwargs: Any) -> None:
        if isinstance(event, LLMChatStartEvent) and (turn := turn_begun_here()) and turn.before_request:
            turn.before_request(event.messages)


def _finish(typed: str, shown: str, beside: BesideQuestion | None, request: list[ChatMessage]) -> None:
    if not request or request[-1].role != MessageRole.USER:
        return
    *history, question = request
    # An engine may have set the question into a template of its own.
    if not _replace_last(question, typed, shown) or not beside:
        return
    carriers = (m for m in reversed(history) if (m.content or "").startswith(beside.carrier))
    if (carrier := next(carriers, None)) and _replace_last(carrier, beside.frame, ""):
        put_in_front(question, beside.frame)


def _replace_last(message: ChatMessage, old: str, new: str) -> bool:
    """Give the message a new block, since the engine's template may hold the one that it has."""
    blocks = list(message.blocks)
    for place, block in reversed(list(enumerate(blocks))):
        if isinstance(block, TextBlock) and old in block.text:
            before, _, after = block.text.rpartition(old)
            blocks[place : place + 1] = [TextBlock(text=text)] if (text := before + new + after) else []
            message.blocks = blocks
            return True
    return False


get_dispatcher().add_event_handler(RequestListener())
