"""Searching a history for the current question, with the embedder and the reranker if there are any."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from contextmode.distill.forgetting import named_by
from contextmode.modes.request import BuildRequest
from contextmode.recall.matches import Match, Ranking, as_matches
from contextmode.recall.passages import texts_for_models
from contextmode.recall.query import without_names
from contextmode.recall.rank import rank, reranked
from contextmode.view.history import CacheKey, SceneHistory

# The reranker reads this many of the likeliest passages, from enough tokens to hold them. That is two or three
# times what a small budget has room for, and takes a small cross-encoder about half a second on one core.
_RERANKED, _RERANKED_TOKENS = 100, 8000


@dataclass(frozen=True, slots=True)
class _MaskedPassages(CacheKey[dict[int, str]]):
    position: int
    redact: str


@dataclass(frozen=True, slots=True)
class _Forgotten(CacheKey[list[int]]):
    requests: int


def search_passages(
    request: BuildRequest,
    history: SceneHistory,
    size: int,
    hidden: Sequence[int],
    room: int,
    previous: range = range(0),
) -> Ranking:
    """Rank the passages of a history's first `size` messages. `recall.rank.rank` describes the rest."""
    query = request.query
    hidden = [*hidden, *(at for at in forgotten(history, request.session_id) if at < size)]
    if request.embed and query.weights and query.vector is None:
        # It is masked first, since a secret that lost a part might not be recognised.
        names = [speaker.name for speaker in history.snapshot(size).named_in(query.weights)]
        query.vector = request.embed(without_names(request.mask(query.text), names))
    if not request.rerank:
        return rank(history.snapshot(size), query, hidden, room, previous)
    ranking = rank(history.snapshot(size), query, hidden, max(room, _RERANKED_TOKENS), previous)
    found = ranking.found.take((-ranking.found["probability"]).argsort(stable=True))
    texts = [_text(request, history, match) for match in as_matches(found[:_RERANKED])]
    scores = request.rerank(query.text, texts) if texts else None
    return ranking if scores is None else ranking._replace(found=reranked(found, scores))


def forgotten(history: SceneHistory, session_id: str) -> list[int]:
    """Return the positions of the turns in other sessions that tell of something the user asked to have forgotten."""
    requests, entries = history.ledger.requests_to_forget, history.entries
    if not requests:
        return []

    def find() -> list[int]:
        found = {
            history.position_of(fact.record) for fact in history.ledger.ended if fact.ended_by in requests
        }
        for asked in requests:
            stems, end = named_by(asked), history.position_of(asked) or 0
            texts = (entry.message.text.casefold() for entry in entries[:end]) if stems else ()
            found |= {end, *(at for at, text in enumerate(texts) if all(stem in text for stem in stems))}
        # A reply repeats what it was told.
        told = {at for at in found if at is not None}
        return sorted(told | {at + 1 for at in told if entries[at].message.role == "user"})

    positions = history.cached(_Forgotten(len(requests)), find)
    return [at for at in positions if at < len(entries) and entries[at].key[0] != session_id]


def _text(request: BuildRequest, history: SceneHistory, match: Match) -> str:
    make = partial(texts_for_models, history.entries[match.position].message, request.mask)
    return history.cached(_MaskedPassages(match.position, request.policy.redact), make)[match.start]
