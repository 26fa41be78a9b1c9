"""The arguments that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from contextmode.policy import Policy

Transcript = Annotated[
    Path, Argument(help="Messages as JSON or JSON Lines, a ChatGPT or Claude export, or a Claude Code log.")
]
ConversationId = Annotated[
    str | None, Option(help="Which one, if the file has several: its id, title, or number from 1.")
]
DayFirst = Annotated[
    bool | None, Option("--day-first/--month-first", help="How to read a date such as 01/02/2024.")
]
Tokenizer = Annotated[str | None, Option(help="A tiktoken encoding, or 'estimate'. By default, o200k_base.")]
Ask = Annotated[str | None, Option(help="The question. Without one, the prompt is for the last turn.")]
MaxTokens = Annotated[int | None, Option(min=1, help="The budget. By default the policy's, or 4000.")]
PolicyFile = Annotated[Path | None, Option("--policy", help="A policy in TOML.")]
Find = Annotated[
    list[str] | None, Option(help="Say where this text is, or why it is not in the prompt. Repeatable.")
]


def load_policy(file: Path | None, max_tokens: int | None) -> Policy:
    policy = Policy.from_toml(file) if file else Policy()
    # Looking at a conversation must not erase any of it, as a retention period would.
    return policy.replace(max_tokens=max_tokens or policy.max_tokens, retention_days=None)
