"""What prompts cost when a provider caches the prefix that they share."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, takewhile
from typing import Literal, NamedTuple, get_args

from contextmode.errors import InputError
from contextmode.evaluate.checks import ChatMessage, Count, Tools, count_tokens
from contextmode.messages import Message, as_message
from contextmode.providers.caching import cache_points
from contextmode.providers.models import CacheRule

Caching = Literal["prefix", "anthropic", "openai"]

_WRITE_RATE = 1.25
"""What Anthropic, and OpenAI from GPT-5.6, charge for a token that they write to the cache."""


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
    caching: Caching = "prefix"
    """`prefix` reads any repeated start and writes for free. The others cache up to marks, and charge to write."""

    def __post_init__(self) -> None:
        for name in ("per_million", "calls", "min_cached_tokens"):
            value = getattr(self, name)
            if value is not None and not 0 <= value < math.inf:
                raise InputError(f"{name} must be zero or more, not {value!r}.")
        if self.caching not in get_args(Caching):
            raise InputError(f"caching must be one of {get_args(Caching)}, not {self.caching!r}.")
        if not 0 <= self.cached_rate <= 1:
            raise InputError(f"cached_rate must be between 0 and 1, not {self.cached_rate!r}.")

    def cached(self, repeated_tokens: int) -> int:
        """How much of a repeated prefix is read from the cache."""
        return repeated_tokens if repeated_tokens >= self.min_cached_tokens else 0

    def billed(self, tokens: int, repeated_tokens: int, marked_tokens: int = 0) -> float:
        """A prompt's size in full-price tokens. What is marked and was not read is written."""
        read = self.cached(repeated_tokens)
        written = max(0, self.cached(marked_tokens) - read)
        return tokens - (1 - self.cached_rate) * read + (_WRITE_RATE - 1) * written


class CacheUse(NamedTuple):
    """The tokens of a request that were found in the cache, and those up to its last mark."""

    repeated: int
    marked: int = 0


class Cache:
    """A provider's cache through one conversation. Every system's requests are marked where ours would be."""

    def __init__(self, caching: Caching, tools: Tools, count: Count) -> None:
        self._caching, self._tools, self._count = caching, tools, count
        self._previous: Sequence[ChatMessage] = ()
        self._written: set[int] = set()

    def use(self, messages: Sequence[ChatMessage]) -> CacheUse:
        previous, self._previous = self._previous, messages
        if self._caching != "prefix":
            return self._use_marks(messages, self._caching)
        if not previous or not messages:
            return CacheUse(0)
        pairs = takewhile(lambda pair: pair[0] == pair[1], zip(previous, messages, strict=False))
        return CacheUse(self._tokens([message for message, _ in pairs]))

    def _use_marks(self, messages: Sequence[ChatMessage], rule: CacheRule) -> CacheUse:
        head = self._tokens([message for message in messages[:1] if message["role"] == "system"])
        points = cache_points(list(map(_outline, messages)), rule, question_follows=False, head_tokens=head)
        if rule == "openai" and messages:
            points.append(len(messages) - 1)  # It always adds a breakpoint of its own.
        if not points:
            return CacheUse(0)
        prefixes = list(accumulate(messages, lambda before, new: hash((before, str(new))), initial=0))[1:]
        # Anthropic looks back from a mark, and there is a second mark wherever that would not reach.
        looked_up = points if rule == "openai" else range(max(points) + 1)
        found = max((point for point in looked_up if prefixes[point] in self._written), default=None)
        self._written.update(prefixes[point] for point in points)
        repeated = 0 if found is None else self._tokens(messages[: found + 1])
        return CacheUse(repeated, self._tokens(messages[: max(points) + 1]))

    def _tokens(self, messages: Sequence[ChatMessage]) -> int:
        return count_tokens(messages, tools=self._tools, count=self._count)


def _outline(data: ChatMessage) -> Message:
    """Enough of a message to place the marks by. A dict does not keep our text apart from the user's."""
    message = as_message(data)
    message.preface = message.text
    return message
