"""Inherit mode: a user's standing constraints, and a few relevant items, from their other sessions."""

from collections.abc import Iterator

import numpy as np

from contextmode.blocks import Claim, Offer
from contextmode.modes.lines import distinct, fact_block
from contextmode.modes.request import Request
from contextmode.records import Fact
from contextmode.view.thread import Thread

_CANDIDATES = 50
_UNDATED_WEIGHT = 0.25
_ADVICE_SCORE = 0.01
_SECONDS_A_DAY = 86400


def offer_inherited(request: Request) -> Iterator[Offer]:
    if request.user is None or not request.inherits:
        return
    thread = request.user.thread(request.scene)
    if len(thread.searchable) == len(request.thread.searchable):
        return  # Every record is this session's own.
    standing = [
        f for f in reversed(thread.ledger.constraints) if f.record.standing and _is_inheritable(request, f)
    ]
    standing.sort(key=lambda fact: not fact.record.safety)
    blocks = [
        fact_block(request, f, "inherited constraints", "constraint", "inherit") for f in distinct(standing)
    ]
    share = int(request.free * request.policy.constraint_share)
    yield Offer(Claim.CONSTRAINTS, blocks, "a standing constraint of this user's", limit=share)
    quoted = {fact.text for fact in standing}
    relevant = distinct(fact for fact in _by_relevance(request, thread) if fact.text not in quoted)
    blocks = [
        fact_block(request, f, "inherited", "background", "inherit")
        for f in relevant[: request.policy.inherit_items]
    ]
    yield Offer(Claim.STRONG_MATCHES, blocks, "relevant, from another session", limit=request.free // 4)


def _by_relevance(request: Request, thread: Thread) -> list[Fact]:
    if not request.query.weights or not request.policy.inherit_items:
        return []
    scores, _ = thread.fact_index.search(request.query.weights)
    places = scores.nonzero()[0][::-1]
    places = places[np.argsort(-scores[places], kind="stable")[:_CANDIDATES]]
    scored = [(scores[place], thread.searchable[place][0]) for place in places.tolist()]
    if request.query.wants_advice:
        for keyed in (False, True):
            scored += [
                (_ADVICE_SCORE, f) for f in reversed(thread.facts_by_kind["preference", keyed][-_CANDIDATES:])
            ]
    # A constraint that is not standing, such as "no spice tonight", ended with its session.
    weighted = [
        (score * _decay(request, fact), fact)
        for score, fact in scored
        if fact.kind != "constraint" and fact.record.action != "withdraw" and _is_inheritable(request, fact)
    ]
    return [fact for _, fact in sorted(weighted, key=lambda pair: -pair[0])]


def _is_inheritable(request: Request, fact: Fact) -> bool:
    """Current, from another session, and not overruled by this one."""
    record = fact.record
    if fact.status != "current" or record.session_id == request.session_id:
        return False
    return not (record.key and record.kind != "constraint" and request.thread.ledger.current(record.key))


def _decay(request: Request, fact: Fact) -> float:
    if fact.at is None:
        return _UNDATED_WEIGHT
    days = max(0, (request.now - fact.at).total_seconds() / _SECONDS_A_DAY)
    return float(0.5 ** (days / request.policy.inherit_half_life_days))
