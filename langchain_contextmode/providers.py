"""What a LangChain model shows of its provider, and a prompt's messages as that provider's client needs them."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from typing import Any

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import BaseMessage
from langchain_core.runnables import RunnableBinding
from langchain_core.tracers.context import register_configure_hook

from contextmode import InputError, Prompt
from contextmode.adapters import MARK_KEYS, CacheRule, Model, marks_at, marks_in, with_mark
from langchain_contextmode.runnables import parts_of

_SERVER_HISTORIES = ("previous_response_id", "conversation")


def model_of(runnable: object, settings: Mapping[str, Any] | None = None) -> Model:
    """Return what holds for every chat model in a runnable, its fallbacks included. A name will do too.

    Raises `InputError` if the provider is told to add a history of its own, which no budget could bound.
    """
    if isinstance(runnable, str):
        return Model.of(runnable)
    parts = list(parts_of(runnable))
    models = [part for part in parts if isinstance(part, BaseChatModel)]
    bound = [part.kwargs for part in parts if isinstance(part, RunnableBinding)]
    for given in (settings or {}, *bound, *(vars(model).get("model_kwargs") or {} for model in models)):
        if name := next(filter(given.get, _SERVER_HISTORIES), None):
            raise InputError(
                f"With {name}, the provider adds its own copy of the history to what contextmode sends. "
                "Leave it out: the history is kept here."
            )
    known = list(map(_described, models)) or [Model()]
    window = min(model.window or 0 for model in known) or None
    is_agreed = len({model.cache for model in known}) == 1
    return replace(known[0], window=window, cache=known[0].cache if is_agreed else None)


def for_provider(
    messages: list[BaseMessage],
    prompt: Prompt,
    runnable: object,
    beside: Iterable[Any] = (),
    settings: Mapping[str, Any] | None = None,
) -> list[BaseMessage]:
    """Return a prompt's messages with cache marks, and with nothing that would make the client skip some.

    Args:
        runnable: What will be called with them, or None if that is not known.
        beside: The tools and blocks that go before them in the request, which may have marks of their own.
        settings: The options of the call, which may have a mark too.
    """
    models = [part for part in parts_of(runnable) if isinstance(part, BaseChatModel)]
    skips = not models or any(vars(model).get("use_previous_response_id") for model in models)
    result = [_without_response_id(m) if skips and "id" in m.response_metadata else m for m in messages]
    if rule := prompt.sent.model.cache:
        bound = [part.kwargs for part in parts_of(runnable) if isinstance(part, RunnableBinding)]
        whole = [settings or {}, *bound, *(vars(model).get("model_kwargs") or {} for model in models)]
        for point, mark in _our_marks(prompt.cache_points, rule, result, beside, whole).items():
            # The output of a computer call is read by its shape, which has no place for a mark.
            if point < len(result) and "type" not in result[point].additional_kwargs:
                content = with_mark(result[point].content, rule, mark)
                result[point] = result[point].model_copy(update={"content": content})
    return result


@contextmanager
def yielding_marks(
    plain: Sequence[BaseMessage], marked: Sequence[BaseMessage], prompt: Prompt
) -> Iterator[None]:
    """While this lasts, our cache marks give way to what later middleware does to the request.

    That may add marks of its own, with a longer life than ours, or call another provider's model.
    """
    rule = prompt.sent.model.cache
    blocks = {
        point: block
        for point in prompt.cache_points
        if rule and marked[point].content != plain[point].content
        for block in marked[point].content
        if isinstance(block, dict) and MARK_KEYS[rule] in block
    }
    token = _reviser.set(_MarkReviser(rule, blocks, len(marked)) if rule and blocks else None)
    try:
        yield
    finally:
        _reviser.reset(token)


class _MarkReviser(BaseCallbackHandler):
    """Sees the request as it is about to be sent, and revises our marks in the blocks that it still shares."""

    run_inline = True

    def __init__(self, rule: CacheRule, blocks: dict[int, dict[str, Any]], length: int) -> None:
        self._rule, self._blocks, self._length = rule, blocks, length

    def on_chat_model_start(
        self, serialized: dict[str, Any], messages: list[list[BaseMessage]], **kwargs: Any
    ) -> None:
        request, key = kwargs.get("invocation_params") or {}, MARK_KEYS[self._rule]
        for block in self._blocks.values():
            block.pop(key, None)
        if (
            _cache_rule(str(request.get("_type")), str(request.get("model") or request.get("model_name")))
            == self._rule
        ):
            added = max(0, len(messages[0]) - self._length)  # A system message, where there was none.
            whole = [request, request.get("model_kwargs") or {}]
            points = [point + added for point in self._blocks]
            for point, mark in _our_marks(
                points, self._rule, messages[0], request.get("tools") or (), whole
            ).items():
                self._blocks[point - added][key] = mark


_reviser: ContextVar[BaseCallbackHandler | None] = ContextVar("contextmode_mark_reviser", default=None)
register_configure_hook(_reviser, inheritable=False)


def _our_marks(
    points: Sequence[int],
    rule: CacheRule,
    messages: Sequence[BaseMessage],
    before: Iterable[Any],
    whole: Iterable[Mapping[str, Any]],
) -> dict[int, dict[str, Any]]:
    theirs = marks_in((message.content for message in messages), rule)
    theirs += [(-1, mark) for _, mark in marks_in([list(before)], rule)]
    theirs += [(math.inf, mark) for settings in whole if (mark := settings.get(MARK_KEYS[rule]))]
    return marks_at(points, rule, theirs)


def _described(model: BaseChatModel) -> Model:
    fields = vars(model)
    name = str(fields.get("model_name") or fields.get("model") or fields.get("model_id") or "")
    return Model(
        name, (model.profile or {}).get("max_input_tokens"), _cache_rule(model._llm_type or "", name)
    )


def _cache_rule(client: str, name: str) -> CacheRule | None:
    """Other clients of the same models may refuse a mark."""
    if "anthropic" in client:
        return "anthropic"
    return "openai" if "openai" in client and Model.of(name).cache == "openai" else None


def _without_response_id(message: BaseMessage) -> BaseMessage:
    """With `use_previous_response_id`, the client sends only what follows the last reply that has such an id."""
    if not str(message.response_metadata.get("id")).startswith("resp_"):
        return message
    metadata = {name: value for name, value in message.response_metadata.items() if name != "id"}
    return message.model_copy(update={"response_metadata": metadata})
