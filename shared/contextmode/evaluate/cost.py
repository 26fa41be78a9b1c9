"""What prompts cost when a provider caches the prefix that they share."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from contextmode.errors import InputError
from contextmode.evaluate.checks import ChatMessage, Count, Tools, count_tokens, text_of


@dataclass(frozen=True, slots=True)
class Pricing:
    """A provider's terms for input tokens, and the traffic to be paid for."""

    per_million: float | None = None
    """The price of a million uncached input tokens, in any currency. With None, only tokens are reported."""
    calls: int = 1000
    """The model calls that the cost is given for, such as a month's."""
    cached_rate: float = 0.1
    """What a cached token costs, as a part of the full price."""
    min_cached_tokens: int = 1024
    """The shortest prefix that the provider caches."""

    def __post_init__(self) -> None:
        for name in ("per_million", "calls", "min_cached_tokens"):
            value = getattr(self, name)
            if value is not None and not 0 <= value < math.inf:
                raise InputError(f"{name} must be zero or more, not {value!r}.")
        if not 0 <= self.cached_rate <= 1:
            raise InputError(f"cached_rate must be between 0 and 1, not {self.cached_rate!r}.")

    def cached(self, repeated_tokens: int) -> int:
        """How much of a repeated prefix is read from the cache."""
        return repeated_tokens if repeated_tokens >= self.min_cached_tokens else 0

    def billed(self, tokens: int, repeated_tokens: int) -> float:
        """A prompt's size in full-price tokens."""
        return tokens - (1 - self.cached_rate) * self.cached(repeated_tokens)


def repeated_prefix(
    previous: Sequence[ChatMessage], current: Sequence[ChatMessage], *, tools: Tools, count: Count
) -> int:
    """The tokens at the start of a request that repeat the start of the one before it."""
    if not previous or not current:
        return 0
    shared: list[ChatMessage] = []
    for old, new in zip(previous, current, strict=False):
        if old != new:
            same_speaker = (old["role"], old.get("name")) == (new["role"], new.get("name"))
            if same_speaker and (opening := _common_opening(text_of(old), text_of(new))):
                shared.append({"role": new["role"], "content": opening})
            break
        shared.append(new)
    return min(count_tokens(part, tools=tools, count=count) for part in (shared, current))


def _common_opening(old: str, new: str) -> str:
    differences = (index for index, (a, b) in enumerate(zip(old, new, strict=False)) if a != b)
    return new[: next(differences, len(old))]
