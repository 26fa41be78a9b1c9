"""Task mode: the application's own text, first in every prompt and word for word."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from contextmode.blocks import Block, Offer, PackOrder
from contextmode.modes.quotations import text_block
from contextmode.modes.request import BuildRequest
from contextmode.text.quoting import label
from contextmode.view.history import CacheKey
from contextmode.view.session_view import SessionView

_PLACEHOLDER = re.compile(r"\{([^{}]+)\}")


@dataclass(frozen=True, slots=True)
class _TokenCount(CacheKey[int]):
    text: str


def fill(text: str, params: Mapping[str, Any]) -> str:
    """Substitute the named parameters, once. Other braces are literal."""
    return _PLACEHOLDER.sub(lambda found: str(params.get(found[1], found[0])), text) if params else text


def task_texts(view: SessionView, scene: str) -> list[str]:
    """Return the session's instructions and then the scene's own, filled in."""
    return [
        fill(task.text, task.params) for key in (None, scene) if (task := view.tasks.get(key)) and task.text
    ]


def offer_task(request: BuildRequest) -> Iterator[Offer]:
    """Offer the instructions and pins, each text once, and this call's parameters."""
    view = request.view
    if request.host_system or view.tasks or view.system or view.pins:
        texts = {request.host_system: "the host"} | dict.fromkeys(task_texts(view, request.scene), "set_task")
        texts |= {text: "a system message" for text in view.system if text not in texts}
        blocks = [system_block(request, text, "task", source) for text, source in texts.items() if text]
        blocks += [system_block(request, pin, "pins", "pin") for pin in view.pins if pin not in texts]
        yield Offer(PackOrder.INSISTED, blocks, "instructions and pins are in every prompt", required=True)
    if request.params:
        values = [
            text_block(request, "task", "parameters", f"{label(str(name))}: {value}", "build(params=)", order)
            for order, (name, value) in enumerate(request.params.items())
        ]
        yield Offer(PackOrder.INSISTED, values, "given for this call", required=True)


def system_block(request: BuildRequest, text: str, section: str, source: str) -> Block:
    """A part of the system message. It is the application's own text, so it is not quoted."""
    return Block("task", text, "constraint", None, None, count_system(request, text), source, section)


def count_system(request: BuildRequest, text: str) -> int:
    """The tokens of the system message or a part of it, which are counted once."""
    return request.history.cached(_TokenCount(text), lambda: request.tokenizer.count(text))
