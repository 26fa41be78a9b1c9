"""The keyword options that every adapter takes."""

import inspect
from difflib import get_close_matches
from typing import Any

from contextmode.errors import InputError
from contextmode.memory import ContextMode
from contextmode.policy import Policy


def resolve(memory: ContextMode | None = None, **options: Any) -> ContextMode:
    """For a plugin's one-line form: `memory`, or a new one from its options and `Policy`'s."""
    if memory is not None:
        if options or not isinstance(memory, ContextMode):
            raise InputError(
                "Give either a ContextMode, or the options to make one, such as store= and max_tokens=."
            )
        return memory
    settings = {name: options.pop(name) for name in options.keys() & Policy.model_fields.keys()}
    own = inspect.signature(ContextMode).parameters
    for name in sorted(options.keys() - own.keys()):
        close = get_close_matches(name, [*own, *Policy.model_fields], n=1, cutoff=0.85)
        hint = f"Did you mean {close[0]}?" if close else f"Give {', '.join(own)} or a field of Policy."
        raise InputError(f"There is no option {name!r} here. {hint}")
    policy = options.pop("policy", None) or Policy()
    return ContextMode(policy=policy.replace(**settings), **options)
