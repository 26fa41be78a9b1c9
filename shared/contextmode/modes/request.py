"""Everything that one build may read."""

from collections.abc import Callable, Mapping, Sequence, Set
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property, partial
from itertools import chain, islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from contextmode.distill.aim import aim_of
from contextmode.distill.rules import Rules
from contextmode.policy import Policy
from contextmode.recall.index import unpack_terms
from contextmode.recall.passages import unpack_passages
from contextmode.recall.query import Query, make_query, searchable
from contextmode.text.logs import ends_of
from contextmode.text.quoting import Labels
from contextmode.text.tokens import Tokenizer
from contextmode.view.entry import Entry
from contextmode.view.history import CacheKey, SceneHistory
from contextmode.view.session_view import SessionView
from contextmode.view.timeline import Timeline

# "It" seldom means something from before the last two turns, or from deep in a long message.
_MESSAGES_WITH_MENTIONS = 4
_MENTION_CHARS = 1000
# Of each of the latest messages, so many passages are read for what a message may be about. That is several pages.
_PASSAGES_READ = 40


@dataclass(frozen=True, slots=True)
class Document:
    """A retrieved passage."""

    text: str
    source: str | None = None
    score: float | None = None


@dataclass(frozen=True, slots=True)
class Request:
    """What the builder of your own `Mode` is given."""

    question: str
    session_id: str
    user_id: str | None
    scene: str
    now: datetime
    policy: Policy


@dataclass(frozen=True, slots=True)
class _Mentions(CacheKey[list[str]]):
    entry: Entry
    rules: Rules


@dataclass
class BuildRequest:
    """What the built-in modes are given: the fields of a `Request`, and the session's stored state."""

    question: str
    session_id: str
    user_id: str | None
    scene: str
    now: datetime
    policy: Policy
    tokenizer: Tokenizer
    rules: Rules
    labels: Labels
    view: SessionView
    history: SceneHistory
    turn_start: int
    """How many of the history's messages precede the current turn."""
    turn: Sequence[Entry]
    """The current turn: the question and any tool loop since."""
    params: Mapping[str, Any]
    host_system: str
    documents: Sequence[Document]
    posts: Sequence[Any]
    """The entries of the session's boards."""
    other_scenes: Sequence[str]
    user: Timeline | None
    """The user's sessions, this one included."""
    mask: Callable[[str], str]
    """Masks secrets in what comes from another session."""
    inherits: bool
    embed: Callable[[str], NDArray[np.float32] | None] | None
    rerank: Callable[[str, list[str]], Sequence[float] | None] | None
    free: int = 0
    """The budget, less what the application insists on."""
    claimed: int = 0
    """What the modes that ran before this one have offered."""
    notes: list[str] = field(default_factory=list)

    def public(self) -> Request:
        """The part that an application's own modes may read."""
        return Request(self.question, self.session_id, self.user_id, self.scene, self.now, self.policy)

    @cached_property
    def leans_back(self) -> bool:
        """Whether the question cannot be understood without the latest turns."""
        return bool(self.question) and self.rules.refers_back(searchable(self.question))

    @cached_property
    def mentions(self) -> list[str]:
        """What a question that says "it" may mean, newest first. Empty for any other question."""
        if not self.leans_back:
            return []
        found: dict[str, None] = {}
        for entry in reversed(
            self.history.entries[max(0, self.turn_start - _MESSAGES_WITH_MENTIONS) : self.turn_start]
        ):
            if entry.message.role != "tool":
                find = partial(self.rules.mentions, ends_of(entry.message.text, 2 * _MENTION_CHARS))
                found |= dict.fromkeys(reversed(self.history.cached(_Mentions(entry, self.rules), find)))
        return list(found)[: self.policy.mentions]

    @cached_property
    def query(self) -> Query:
        now, before = self.policy.local(self.now), self.turn_start
        return read_question(
            self.question, self.rules, now, lambda: self.mentions, partial(latest_terms, self.history, before)
        )


def read_question(
    question: str,
    rules: Rules,
    now: datetime,
    mentions: Callable[[], Sequence[str]] = list,
    latest: Callable[[], Set[int]] = frozenset,
) -> Query:
    """Make the query for a user's message, with what the rules and the model of aims make of its wording."""
    leans_back, aim = rules.refers_back(searchable(question)), aim_of(question)
    return make_query(
        question, rules.asks_advice, now, mentions, leans_back=leans_back, aim=aim, latest=latest
    )


def latest_terms(history: SceneHistory, stop: int) -> set[int]:
    """The terms of the two messages before a position: as a rule, a request and its reply."""
    passages = (
        islice(unpack_passages(entry.passages), _PASSAGES_READ)
        for entry in history.entries[max(0, stop - 2) : stop]
    )
    return {term for passage in chain.from_iterable(passages) for term in unpack_terms(passage.terms)}
