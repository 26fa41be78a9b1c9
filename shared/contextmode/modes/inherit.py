"""Inherit mode: a user's standing constraints, and a few relevant items, from their other sessions."""

from collections.abc import Iterator
from itertools import islice

from contextmode.blocks import Offer, PackOrder
from contextmode.modes.quotations import distinct, fact_block
from contextmode.modes.request import BuildRequest
from contextmode.records import Fact
from contextmode.view.history import SceneHistory

_CANDIDATES = 50
_FACTS_PER_SENTENCE = 4
_LEAST_TERM_WEIGHT = 0.35
_UNDATED_WEIGHT = 0.25
_ADVICE_SCORE = 0.01
_SECONDS_A_DAY = 86400


def offer_inherited(request: BuildRequest) -> Iterator[Offer]:
    if request.user is None or not request.inherits:
        return
    history = request.user.history(request.scene)
    if len(history.searchable) == len(request.history.searchable):
        return  # Every record is this session's own.
    standing = [
        f for f in reversed(history.ledger.constraints) if f.record.standing and _is_inheritable(request, f)
    ]
    standing.sort(key=lambda fact: not fact.record.safety)
    standing += _withdrawn_elsewhere(request, history)
    blocks = [
        fact_block(request, f, "inherited constraints", "constraint", "inherit") for f in distinct(standing)
    ]
    share = int(request.free * request.policy.constraint_share)
    yield Offer(PackOrder.CONSTRAINTS, blocks, "a standing constraint of this user's", limit=share)
    quoted = {fact.text for fact in standing}
    fresh = (
        f for f in _by_relevance(request, history) if f.text not in quoted and _lasts(request, history, f)
    )
    relevant = distinct(islice(fresh, _FACTS_PER_SENTENCE * request.policy.inherit_items))
    blocks = [
        fact_block(request, f, "inherited", "background", "inherit")
        for f in relevant[: request.policy.inherit_items]
    ]
    yield Offer(PackOrder.STRONG_MATCHES, blocks, "relevant, from another session", limit=request.free // 4)


def _withdrawn_elsewhere(request: BuildRequest, history: SceneHistory) -> list[Fact]:
    """The words with which another session has since ended a standing constraint that this one states."""
    found = []
    for mine in request.history.ledger.constraints if history.ledger.ended else ():
        if mine.record.standing and mine.record.sources:
            for fact in history.ledger.ended_in(request.session_id, mine.record.sources[-1]):
                later = history.ledger.successor(fact)
                if fact.record.seq == mine.record.seq and later and later.action == "withdraw":
                    found.append(Fact(later))
    return found


def _lasts(request: BuildRequest, history: SceneHistory, fact: Fact) -> bool:
    """Not so "no spice tonight", nor a summary that may repeat something that has changed since."""
    record = fact.record
    if record.kind == "summary":
        return not any(history.ledger.ended_in(record.session_id, seq) for seq in record.sources)
    return record.origin == "app" or not request.rules.is_passing(record.text)


def _by_relevance(request: BuildRequest, history: SceneHistory) -> list[Fact]:
    if not request.query.weights or not request.policy.inherit_items:
        return []
    # One shared Chinese character is too little to call something from another session relevant.
    words = {term: weight for term, weight in request.query.weights.items() if weight >= _LEAST_TERM_WEIGHT}
    scored = list(islice(history.matching_facts(words), _CANDIDATES))
    if request.query.wants_advice:
        for keyed in (False, True):
            scored += [
                (_ADVICE_SCORE, f)
                for f in reversed(history.facts_by_kind["preference", keyed][-_CANDIDATES:])
            ]
    weighted = [
        (score * _decay(request, fact), fact)
        for score, fact in scored
        if not fact.record.standing and fact.record.action != "withdraw" and _is_inheritable(request, fact)
    ]
    return [fact for _, fact in sorted(weighted, key=lambda pair: -pair[0])]


def _is_inheritable(request: BuildRequest, fact: Fact) -> bool:
    """Current, from another session, and not overruled by this one."""
    record = fact.record
    if fact.status != "current" or record.session_id == request.session_id:
        return False
    return not (record.key and not record.standing and request.history.ledger.current(record.key))


def _decay(request: BuildRequest, fact: Fact) -> float:
    if fact.at is None:
        return _UNDATED_WEIGHT
    days = max(0, (request.now - fact.at).total_seconds() / _SECONDS_A_DAY)
    return float(0.5 ** (days / request.policy.inherit_half_life_days))
