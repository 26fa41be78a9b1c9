"""Fitting to a budget what a host puts into the prompt itself: its documents, and search results."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from contextmode.adapters.options import room_left
from contextmode.assemble.prompt import Prompt
from contextmode.memory import ContextMode
from contextmode.modes import retrieval
from contextmode.policy import Policy
from contextmode.session import Session

_JOINT_TOKENS = 2
"""What a host puts between two passages: a blank line."""


def select_passages(
    memory: ContextMode,
    documents: Iterable[Any],
    question: str,
    *,
    max_tokens: int,
    policy: Policy | None = None,
    as_shown: Callable[[retrieval.Passage], str] = lambda passage: passage.text,
) -> list[retrieval.Passage]:
    """Choose and cut a host's own documents by retrieval mode's rules. Given any, it keeps at least one.

    `as_shown` gives a passage as the host will write it, with its metadata. That is what must fit.
    """
    policy, given = policy or memory.policy, retrieval.as_documents(documents)
    if policy.redact == "personal":
        mask = memory._runtime.redactor(policy, memory.namespace).mask
        given = retrieval.as_documents((mask(each.text), each.source, each.score) for each in given)
    room, kept = max_tokens, list[retrieval.Passage]()
    # What the metadata costs is known only once the passages are chosen.
    while room > 0:
        passages = retrieval.select_passages(given, question, policy, memory.tokenizer, room)
        if kept and not all(passage.text for passage in passages):
            break
        kept = passages
        sizes = [memory.tokenizer.count(as_shown(passage)) for passage in kept]
        excess = sum(sizes) + _JOINT_TOKENS * (len(kept) - 1) - max_tokens
        if excess <= 0:
            break
        room -= min(excess, room // 2 + 1)
    return kept


def search_within_budget[T](
    session: Session,
    query: str,
    *,
    limit: int,
    reserve: int,
    convert: Callable[[dict[str, Any]], T],
    as_shown: Callable[[T], str],
) -> list[T]:
    """Search a session, `convert` each hit to the host's type, and return those that fit, best first."""
    room, kept = room_left(session.policy.max_tokens, reserve), []
    for hit in map(convert, session.search(query, limit=limit)):
        if (tokens := session.tokenizer.count(as_shown(hit))) <= room:
            kept.append(hit)
            room -= tokens + _JOINT_TOKENS
    return kept


def shown_documents(prompt: Prompt, texts: Sequence[str]) -> list[int]:
    """Return the indexes of the documents that a prompt holds, whole or cut, in the prompt's order."""
    waiting, shown = {place: set(text.split()) for place, text in enumerate(texts)}, []
    for block in prompt.blocks:
        if block.section == "documents" and waiting:
            words = set(block.content.split())
            # Of two that hold all of a passage's words, the shorter is the likelier source.
            shown.append(max(waiting, key=lambda place: (len(words & waiting[place]), -len(waiting[place]))))
            del waiting[shown[-1]]
    return shown
