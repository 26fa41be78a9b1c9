"""What a LlamaIndex LLM shows of its provider, and the cache marks that its client can send."""

from contextlib import suppress
from importlib import import_module
from typing import Any

from llama_index.core.base.llms.base import BaseLLM
from llama_index.core.base.llms.types import CachePoint, ChatMessage
from llama_index.core.constants import DEFAULT_CONTEXT_WINDOW

from contextmode import InputError, Prompt
from contextmode.adapters import CacheRule, Model, marks_at, with_marks

_OPENAI_CLIENTS = "llama_index.llms.openai"


def model_of(llm: object) -> Model:
    """Return what is known of an LLM, or of a model's name.

    Raises `InputError` if the provider is told to add a history of its own, which no budget could bound.
    """
    if not isinstance(llm, BaseLLM):
        return Model.of(llm)
    if getattr(llm, "track_previous_responses", False):
        raise InputError(
            "With track_previous_responses, the provider adds its own copy of the history to what contextmode "
            "sends. Leave it out: the history is kept here."
        )
    name, window = str(getattr(llm, "model", "")), None
    with suppress(ValueError):  # OpenAI's client raises for a model that it has not heard of.
        window = llm.metadata.context_window
    cache: CacheRule | None = None
    if _is_from(llm, "llama_index.llms.anthropic"):
        cache = "anthropic"
    elif _is_from(llm, _OPENAI_CLIENTS) and Model.of(name).cache == "openai":
        cache = "openai"
    # A client that was not told its window reports the default.
    return Model(name, window if window and window > 0 and window != DEFAULT_CONTEXT_WINDOW else None, cache)


def mark_for_anthropic(messages: list[ChatMessage], prompt: Prompt) -> None:
    """Mark a prompt's own messages, if they are for Anthropic. Its client sends no mark on a system message."""
    if prompt.sent.model.cache != "anthropic":
        return
    theirs: list[tuple[float, Any]] = []
    for place, message in enumerate(messages):
        marks = [
            block.cache_control.model_dump() for block in message.blocks if isinstance(block, CachePoint)
        ]
        theirs += [(place, mark) for mark in (*marks, message.additional_kwargs.get("cache_control")) if mark]
    points = [point for point in prompt.cache_points if prompt.messages[point].role != "system"]
    for point, mark in marks_at(points, "anthropic", theirs).items():
        extras = {**messages[point].additional_kwargs, "cache_control": mark}
        messages[point] = messages[point].model_copy(update={"additional_kwargs": extras})


def breakpoint_options(llm: BaseLLM, messages: list[ChatMessage], prompt: Prompt) -> dict[str, Any]:
    """Return the options of a call that put OpenAI's breakpoints into it. `messages` end with the prompt's.

    The client sends a message's text without its marks, so the messages are given again in `extra_body`.
    """
    if prompt.sent.model.cache != "openai" or not prompt.cache_points:
        return {}
    is_responses = any(cls.__name__ == "OpenAIResponses" for cls in type(llm).__mro__)
    convert = import_module(f"{_OPENAI_CLIENTS}.utils").to_openai_message_dicts
    options = {
        "model": prompt.sent.model.name,
        "is_responses_api": is_responses,
        "store": getattr(llm, "store", False),
    }
    groups = [convert([message], **options) for message in messages]
    # A lone question comes back as bare text.
    groups = [[{"role": "user", "content": group}] if isinstance(group, str) else group for group in groups]
    added = len(messages) - len(prompt.messages)
    ends = [{"content": group[-1].get("output", group[-1].get("content"))} for group in groups]
    marked = with_marks(
        [dict(end) for end in ends], [point + added for point in prompt.cache_points], "openai", ()
    )
    for group, before, after in zip(groups, ends, marked, strict=True):
        if after != before:
            blocks = after["content"]
            if is_responses:
                blocks = [{**block, "type": "input_text"} if "text" in block else block for block in blocks]
            group[-1]["output" if "output" in group[-1] else "content"] = blocks
    items = [item for group in groups for item in group]
    return {"extra_body": {"input" if is_responses else "messages": items}}


def _is_from(llm: BaseLLM, package: str) -> bool:
    return any(cls.__module__.startswith(f"{package}.") for cls in type(llm).__mro__)
