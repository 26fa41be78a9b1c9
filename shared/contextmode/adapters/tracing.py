"""What a host's own tracing shows of a build."""

from typing import Any

from contextmode.assemble.prompt import Prompt
from contextmode.display.plain import one_line

TRACE_NAME = "contextmode.build"
_PREVIEW_CHARS = 200
"""Enough to recognise a text by. A tracing service should not become a second copy of the conversation."""


def trace_data(prompt: Prompt) -> dict[str, Any]:
    """Return the tokens by section, what was cut or left out, and the helpers' work, as masked JSON data."""
    trace = prompt.trace(with_whole_blocks=False)
    cut, left_out = (
        [{**row._asdict(), "text": one_line(row.text, _PREVIEW_CHARS)} for row in rows]
        for rows in (trace.kept, trace.left_out)
    )
    return {
        "tokens": trace.tokens,
        "max_tokens": trace.max_tokens,
        "reserved": trace.reserved,
        "sections": trace.sections,
        "shortened": cut,
        "left_out": left_out,
        "more_left_out": trace.unlisted,
        "notes": trace.notes,
        "helper_calls": [call._asdict() for call in prompt.helper_calls],
    }
