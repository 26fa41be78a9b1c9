"""What a model's name tells about the rules that its requests must follow."""

import re
from dataclasses import dataclass
from typing import Literal

from contextmode.errors import InputError
from contextmode.policy import Policy

CacheRule = Literal["anthropic", "openai"]
"""The providers that cache only up to a mark in the request."""

MOST_DEFAULT_TOKENS = 32_000
"""The budget for a large window. More costs more on every call, and models use it less well."""

_REPLY_TOKENS = 1024
_GPT = re.compile(r"gpt-(\d+)(?:\.(\d+))?(?![\db])")
_CLAUDE = re.compile(r"claude-(?:[a-z]+-)?(\d+)")
_FIRST_GPT_WITH_BREAKPOINTS = (5, 6)
_AZURE_GPT_3_5 = 35
_FIRST_CLAUDE_THAT_ALWAYS_ADAPTS = 5


@dataclass(frozen=True, slots=True)
class Model:
    """The model that a prompt is for, as far as it is known."""

    name: str = ""
    window: int | None = None
    """The most tokens that it reads."""
    cache: CacheRule | None = None
    """Whose cache marks its client can send."""

    @classmethod
    def of(cls, given: object) -> Model:
        """Return the model for `build`'s option: a name, a `Model` from a plugin, or None."""
        if isinstance(given, Model):
            return given
        if not isinstance(given, str | None):
            raise InputError(f"model must be a model's name, such as 'gpt-5.6', not {type(given).__name__}.")
        name = (given or "").lower()
        gpt = _GPT.search(name)
        version = (int(gpt[1]), int(gpt[2] or 0)) if gpt else (0, 0)
        has_breakpoints = version >= _FIRST_GPT_WITH_BREAKPOINTS and version[0] != _AZURE_GPT_3_5
        return cls(name, cache="anthropic" if "claude" in name else "openai" if has_breakpoints else None)

    def with_default_budget(self, policy: Policy) -> Policy:
        """Return `policy`, with a budget from this model's window if it was given none."""
        if not self.window or "max_tokens" in policy.model_fields_set:
            return policy
        fitting = Policy.for_model(self.window, reply_tokens=min(_REPLY_TOKENS, self.window // 4))
        return policy.model_copy(update={"max_tokens": min(MOST_DEFAULT_TOKENS, fitting.max_tokens)})


def resumes_without_thinking(name: str) -> bool:
    """Return whether this model is known to take a running tool loop whose thinking was left out."""
    claude = _CLAUDE.search(name.lower())
    return claude is not None and int(claude[1]) >= _FIRST_CLAUDE_THAT_ALWAYS_ADAPTS


def takes_two_user_turns(name: str) -> bool:
    """Return False for a named model that may have a chat template in which roles must alternate."""
    return not name or re.search(r"gpt-\d|\bo\d|claude|gemini", name.lower()) is not None
