"""Looking inside a runnable, for its prompts and models."""

from collections.abc import Iterator, Mapping

from pydantic import BaseModel

# Where sequences, bindings, maps, fallbacks, branches, agents and classic chains keep their parts.
_HOLDERS = (
    "first", "middle", "last", "bound", "steps__", "mapper", "runnable", "fallbacks", "branches", "default",
    "alternatives", "agent", "llm_chain", "prompt", "llm",
)  # fmt: skip


def parts_of(runnable: object) -> Iterator[BaseModel]:
    """A runnable and all that it is visibly made of, in order. What a function calls cannot be seen."""
    if isinstance(runnable, BaseModel):
        yield runnable
        fields = vars(runnable)
        for name in _HOLDERS:
            if name in fields:
                yield from parts_of(fields[name])
    elif isinstance(runnable, list | tuple | Mapping):
        for item in runnable.values() if isinstance(runnable, Mapping) else runnable:
            yield from parts_of(item)
