"""How other people's text is set into a prompt so that it stays text, and how it is taken out again."""

import re
import tomllib
from pathlib import Path
from typing import Any

Labels = dict[str, Any]
LABELS: dict[str, Labels] = tomllib.loads(
    (Path(__file__).parent / "languages" / "labels.toml").read_text("utf-8")
)

_OUR_TAG = re.compile(r"<(?=[\s/]{0,20}(?:memory|context|conversation|instructions)\b)", re.IGNORECASE)
_WORDING_WITHIN_CHARS = 300
"""Our frames have their preamble on the line after the tag, and then a heading."""
_OUR_WORDING = re.compile(
    "|".join(
        r"\s*".join(map(re.escape, words.split()))
        for labels in LABELS.values()
        for words in ("<!-- contextmode", labels["preamble"][:-1], *labels["sections"].values())
    ),
    re.IGNORECASE,
)
_PREAMBLES = "|".join(re.escape(labels["preamble"]) for labels in LABELS.values())
_INJECTED = re.compile(
    rf"(?:<instructions>\n<!-- contextmode -->\n.*?\n</instructions>\n\n)?"
    rf"(?:<memory>\n(?:{_PREAMBLES})\n.*?\n</memory>\n\n)?"
    rf"(?:<context>\n(?:{_PREAMBLES})\n.*?\n</context>\n\n)?",
    re.DOTALL,
)


def defuse(text: str) -> str:
    """Text that can neither open nor close one of our tags."""
    return _OUR_TAG.sub("‹", text) if "<" in text else text


def imitates_a_frame(text: str) -> bool:
    """Whether a text has one of our tags, followed closely by a preamble or heading of ours."""
    tags = _OUR_TAG.finditer(text) if "<" in text else ()
    return any(_OUR_WORDING.search(text, tag.end(), tag.end() + _WORDING_WITHIN_CHARS) for tag in tags)


def quote(text: str) -> str:
    """Text for one item. Further lines are indented, so none can pass for a heading or another speaker."""
    if text.isprintable():
        return defuse(text).strip()
    lines = defuse(text).strip().splitlines()
    return lines[0] if len(lines) == 1 else "\n  ".join(line for line in lines if line.strip())


def label(name: str) -> str:
    """A speaker, key or source, fit to start a line."""
    if name.isalnum():
        return name
    return " ".join(defuse(name).split()).lstrip("/ ") or "?"


def spoken_line(speaker: str, text: str) -> str:
    return f"{label(speaker)}: {quote(text)}\n"


def opening(tag: str, labels: Labels) -> str:
    return f"<{tag}>\n{labels['preamble']}\n"


def closing(tag: str) -> str:
    return f"</{tag}>\n\n"


def instructions(text: str) -> str:
    """Task text for a host that owns the system message."""
    return f"<instructions>\n<!-- contextmode -->\n{text}\n</instructions>\n\n"


def strip_injected(text: str) -> str:
    """A user message as it was before a prompt put memory in front of it."""
    found = _INJECTED.match(text) if text.startswith("<") else None
    return text[found.end() :] if found else text
