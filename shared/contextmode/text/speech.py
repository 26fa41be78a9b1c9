"""What a message says, as opposed to the reasoning that some models write in front of it."""

import re

# A reply may be cut off while it reasons, and some chat templates write the opening tag themselves.
_TAG = "(?:think|thinking|reasoning|thought|scratchpad)"
_REASONING = re.compile(
    rf"(?:^[ \t]*<{_TAG}>.*?(?:</{_TAG}>|\Z)|\A(?:(?!<{_TAG}>|`).)*?</{_TAG}>)\s*",
    re.DOTALL | re.IGNORECASE | re.MULTILINE,
)
_ANY_TAG = re.compile(f"</?{_TAG}>", re.IGNORECASE)


def without_reasoning(text: str) -> str:
    """Return an assistant's text without what it wrote between tags such as `<think>`."""
    return _REASONING.sub("", text) if "<" in text and _ANY_TAG.search(text) else text
