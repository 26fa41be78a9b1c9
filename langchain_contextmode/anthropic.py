"""What Anthropic needs of a request: a cache mark, and tool call ids that do not repeat."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import count
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage, ToolMessage

from langchain_contextmode.outbound import as_blocks
from langchain_contextmode.runnables import parts_of

_MAX_MARKS = 4
_MARKABLE = ("text", "image", "image_url", "document", "file")


def is_anthropic(runnable: object) -> bool:
    """Whether it calls Anthropic models and no others, which might refuse a cache mark."""
    models = [part for part in parts_of(runnable) if isinstance(part, BaseChatModel)]
    return bool(models) and all("anthropic" in model._llm_type for model in models)


def for_anthropic(
    messages: list[BaseMessage], beside: Iterable[Mapping[str, Any]] = (), *, has_question: bool = True
) -> list[BaseMessage]:
    """A copy that is fit to send. `beside` is whatever else in the request may carry a mark."""
    result = _with_unique_ids(messages)
    blocks = [b for m in result if isinstance(m.content, list) for b in m.content if isinstance(b, dict)]
    marks = [item["cache_control"] for item in (*beside, *blocks) if item.get("cache_control")]
    # One mark leaves room for the three of LangChain's caching middleware, which may run after this.
    if len(marks) < _MAX_MARKS:
        # Lifetimes may not grow along a request, so ours follows the last of the others.
        _mark(result, _last_stable(result, has_question), marks[-1] if marks else {"type": "ephemeral"})
    return result


def _last_stable(messages: list[BaseMessage], has_question: bool) -> int:
    """The last user message carries this turn's context, which holds through a tool loop and no longer."""
    if has_question and messages and messages[-1].type == "tool":
        return len(messages) - 1
    for place in range(len(messages) - 1, -1, -1):
        if messages[place].type == "human":
            is_plain = not has_question and "</context>" not in messages[place].text
            return len(messages) - 1 if is_plain else place - 1
    return -1


def _mark(messages: list[BaseMessage], last: int, mark: Mapping[str, Any]) -> None:
    for place in range(last, -1, -1):
        blocks = as_blocks(messages[place].content)
        for number, given in reversed(list(enumerate(blocks))):
            block: dict[str, Any] = {"type": "text", "text": given} if isinstance(given, str) else given
            if block.get("type") in _MARKABLE and block.get("text", "media").strip():
                blocks[number] = {"cache_control": dict(mark), **block}
                messages[place] = messages[place].model_copy(update={"content": blocks})
                return


def _with_unique_ids(messages: list[BaseMessage]) -> list[BaseMessage]:
    """Some models number their calls afresh in each reply, and a conversation can change models."""
    seen: set[str | None] = set()
    waiting: dict[str | None, list[str | None]] = {}
    result = []
    for message in messages:
        if message.type == "tool" and isinstance(message, ToolMessage) and waiting.get(message.tool_call_id):
            if (new := waiting[message.tool_call_id].pop(0)) != message.tool_call_id:
                message = message.model_copy(update={"tool_call_id": new})
        elif vars(message).get("tool_calls") and isinstance(message, AIMessage):
            waiting = {}
            calls = []
            for call in message.tool_calls:
                seen.add(new_id := next(id for id in _variants(call["id"]) if id not in seen))
                waiting.setdefault(call["id"], []).append(new_id)
                calls.append({**call, "id": new_id})
            if calls != message.tool_calls:
                # The client writes these blocks again from `tool_calls`.
                content = [b for b in as_blocks(message.content) if not _is_call(b)]
                message = message.model_copy(update={"tool_calls": calls, "content": content})
        result.append(message)
    return result


def _variants(call_id: str | None) -> Iterator[str | None]:
    yield call_id
    yield from (f"{call_id}_{number}" for number in count(2))


def _is_call(block: object) -> bool:
    return isinstance(block, dict) and block.get("type") in ("tool_use", "tool_call")
