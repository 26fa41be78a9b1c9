"""What prompts cost when a provider caches the prefix that they share."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile

from contextmode.errors import InputError
from contextmode.evaluate.checks import ChatMessage, Count, Tools, count_tokens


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
    """The tokens of the whole messages at the start of a request that repeat the one before it."""
    if not previous or not current:
        return 0
    pairs = takewhile(lambda pair: pair[0] == pair[1], zip(previous, current, strict=False))
    return count_tokens([message for message, _ in pairs], tools=tools, count=count)
