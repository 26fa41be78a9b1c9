"""What is known of the call that made a reply: the counts that its provider reported, and ours."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from pydantic import BaseModel

_INPUT_COUNTS = (
    "prompt_tokens",
    "input_tokens",
    "prompt_token_count",
    "cache_read_input_tokens",
    "cache_creation_input_tokens",
)
"""Each provider uses one of the first three names. Anthropic counts what its cache held apart."""
_OUTPUT_COUNTS = ("completion_tokens", "output_tokens", "candidates_token_count")
_OUTPUT_DETAILS = ("completion_tokens_details", "output_tokens_details", "output_token_details")
_REASONING_COUNTS = ("reasoning_tokens", "thinking_tokens", "reasoning", "thoughts_token_count")

UNSEEN_REQUEST = "unseen"
"""In place of a digest: the reply may answer a prompt of ours that the process which stored it never saw."""
NO_REQUEST = "none"
"""In place of a digest: masking changed the thinking, so its signature holds after no request."""


class Receipt(NamedTuple):
    """What is known of the call that made a reply. The provider reports the first four, and we add the rest."""

    input_tokens: int = 0
    output_tokens: int = 0
    reasoning_tokens: int = 0
    model: str = ""
    request: str = ""
    """The digest of the request, if the reply's thinking is signed."""
    contents: Sequence[int] = ()
    """Our own counts of the request: see `providers.counts.Contents`."""
    correction: int = 0
    """The tokens that the request left unused to allow for the provider's count."""


def as_receipt(usage: object, model: object = None) -> Receipt | None:
    """Read the usage that any provider's client or framework gives with a reply. None if it says nothing."""
    if usage is None and model is None:
        return None
    counts = fields_of(usage)
    details = next(filter(None, (fields_of(counts.get(name)) for name in _OUTPUT_DETAILS)), counts)
    # A gateway may repeat Anthropic's cache counts beside a `prompt_tokens` that includes them.
    read = _numbers(counts, _INPUT_COUNTS[:1]) or _numbers(counts, _INPUT_COUNTS)
    written, reasoned = _numbers(counts, _OUTPUT_COUNTS), _numbers(details, _REASONING_COUNTS)
    receipt = Receipt(
        sum(read), max(written, default=0), max(reasoned, default=0), model if isinstance(model, str) else ""
    )
    return receipt if any(receipt) else None


def fields_of(value: object) -> dict[str, Any]:
    """Return the fields of a dict or of a client's object, and none for anything else."""
    return dict(value) if isinstance(value, Mapping | BaseModel) else {}


def _numbers(counts: Mapping[str, Any], names: Iterable[str]) -> list[int]:
    return [value for value in map(counts.get, names) if isinstance(value, int) and value > 0]
