"""Inherit mode: a user's standing constraints, and a few relevant items, from their other sessions."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice
from typing import NamedTuple

from contextmode.blocks import FRAME_TOKENS, Block, Offer, PackOrder
from contextmode.distill.speakers import is_owners
from contextmode.distill.statements import LEAST_WEIGHT
from contextmode.modes.conversation.constraints import SETTLED_SHARE, by_relevance
from contextmode.modes.fact_blocks import Style, distinct, fact_blocks, take_within
from contextmode.modes.request import BuildRequest
from contextmode.records import Fact
from contextmode.text.terms import terms
from contextmode.view.history import CacheKey, SceneHistory

_CANDIDATES = 50
"""How many matches, preferences and instructions are weighed for the few places."""
_LEAST_TERM_WEIGHT = 0.35
"""One shared Chinese character weighs less, and is too little to call something from another session relevant."""
_UNDATED_WEIGHT = 0.25
"""An item with no date counts as two half-lives old."""
_UNMATCHED_SCORE = 0.01
"""For what bears on a question without sharing a word with it. Any match comes first."""
_ITEMS_SHARE = 0.25
"""Of the free budget, for the relevant items."""
_KEY_SEARCH_CHARS = 200
"""How much of a question is searched for the keys of facts."""
_SECONDS_A_DAY = 86400


class _Standing(NamedTuple):
    settled: list[Block]
    """Those that are in every prompt."""
    competing: dict[Block, list[Fact]]
    """The rest, if there are too many, which a question may call up."""
    instructions: list[Fact]
    """The latest of the user's other constraints that say how to work."""
    sentences: set[str]


@dataclass(frozen=True, slots=True)
class _StandingFor(CacheKey[_Standing]):
    session_id: str
    revision: int
    constraints: int
    share: int
    style: Style


def offer_inherited(request: BuildRequest) -> Iterator[Offer]:
    if request.user is None or not request.inherits:
        return
    history = request.user.history(request.scene)
    ledger, mine = history.ledger, request.history
    if len(history.searchable) == len(mine.searchable) and ledger.revision == mine.ledger.revision:
        return  # Every record is this session's own.
    share = int(request.free * request.policy.constraint_share)
    key = _StandingFor(
        request.session_id, ledger.revision, ledger.constraints_stated, share, Style.of(request)
    )
    standing = history.cached(key, lambda: _standing(request, history, share))
    reason = "a standing constraint of this user's"
    yield Offer(PackOrder.CONSTRAINTS, standing.settled, reason, share, "inherited")
    matching, others = by_relevance(request, history, standing.competing)
    yield Offer(PackOrder.CONSTRAINTS, matching, reason, share, "inherited")
    yield Offer(PackOrder.CONSTRAINTS, others, "outranked: too many standing constraints", refused=True)
    fresh = (
        fact
        for fact in _relevant(request, history, standing.instructions)
        if fact.text not in standing.sentences and _lasts(request, history, fact)
    )
    items = distinct(islice(fresh, _CANDIDATES))[: request.policy.inherit_items]
    blocks = list(fact_blocks(request, items, "inherited", "background", "inherit"))
    limit = int(_ITEMS_SHARE * request.free)
    yield Offer(PackOrder.STRONG_MATCHES, blocks, "relevant, from another session", limit)


def _standing(request: BuildRequest, history: SceneHistory, share: int) -> _Standing:
    constraints = [f for f in reversed(history.ledger.constraints) if _is_inheritable(request, history, f)]
    added = [
        f for f in reversed(history.given) if f.kind != "constraint" and _is_inheritable(request, history, f)
    ]
    standing = sorted(
        (f for f in constraints + added if f.record.standing), key=lambda f: not f.record.safety
    )
    standing = _changed_elsewhere(request, history) + standing
    lines = fact_blocks(request, standing, "inherited constraints", "constraint", "inherit")
    settled = take_within(lines, share - FRAME_TOKENS)
    if len(settled) < len(lines):
        settled = take_within(lines, int(SETTLED_SHARE * share) - FRAME_TOKENS)
    competing = {replace(b, section="inherited"): lines[b] for b in lines if b not in set(settled)}
    # A budget or a deadline belongs to its own task.
    instructions = [f for f in constraints if f.key in (None, "reply language") and not f.record.standing]
    return _Standing(settled, competing, instructions[:_CANDIDATES], {fact.text for fact in standing})


def _changed_elsewhere(request: BuildRequest, history: SceneHistory) -> list[Fact]:
    """Return what other sessions have since said of the standing constraints that this one states."""
    found = []
    for mine in request.history.ledger.constraints:
        if mine.record.standing and mine.record.sources:
            ended = history.ledger.ended_in(request.session_id, mine.record.sources[-1])
            later = [history.ledger.successor(fact) for fact in ended if fact.record.seq == mine.record.seq]
            later += history.ledger.later_words(mine.record)
            found += [Fact(record) for record in later if record and record.session_id != request.session_id]
    return found


def _relevant(request: BuildRequest, history: SceneHistory, instructions: list[Fact]) -> list[Fact]:
    """Return what matches the question, then preferences if it asks for advice, and instructions on how to work."""
    if not request.policy.inherit_items:
        return []
    words = {term: weight for term, weight in request.query.weights.items() if weight >= _LEAST_TERM_WEIGHT}
    matches = (
        pair for pair in history.matching_facts(words) if pair[1].record.session_id != request.session_id
    )
    scored = list(islice(matches, _CANDIDATES)) if words else []
    # "Where do I live?" has the words of "I live in Leeds", and none of "I moved to York".
    replaced = [(score, fact.key) for score, fact in scored if fact.status == "replaced" and fact.key]
    scored += [(score, fact) for score, key in replaced for fact in history.ledger.current(key)]
    # "What is my name?" has only words that are too common to search by.
    keyed_facts = (
        fact for term in terms(request.question[:_KEY_SEARCH_CHARS]) for fact in history.ledger.current(term)
    )
    scored += [(1, fact) for fact in keyed_facts]
    for keyed in (False, True) if request.query.wants_advice else ():
        preferences = history.facts_by_kind["preference", keyed][-_CANDIDATES:]
        scored += [(_UNMATCHED_SCORE, fact) for fact in reversed(preferences)]
    scored += [(_UNMATCHED_SCORE, fact) for fact in instructions]
    weighted = [
        (score * _decay(request, fact), fact)
        for score, fact in scored
        if not fact.record.standing and _is_inheritable(request, history, fact)
    ]
    return [fact for _, fact in sorted(weighted, key=lambda pair: -pair[0])]


def _is_inheritable(request: BuildRequest, history: SceneHistory, fact: Fact) -> bool:
    """Whether a fact is the user's own, from another session, and not overruled by this one."""
    record = fact.record
    if not fact.holds or record.session_id == request.session_id:
        return False
    if record.key and not record.standing and request.history.ledger.current(record.key):
        return False
    return is_owners(record, request.user_id or "", history.ledger.speakers[record.session_id])


def _lasts(request: BuildRequest, history: SceneHistory, fact: Fact) -> bool:
    """Not so "no spice tonight", a number from a pasted text, or a summary of something that has changed since."""
    record = fact.record
    if record.kind == "summary":
        return not any(history.ledger.is_amended(record.session_id, seq) for seq in record.sources)
    if record.origin == "app":
        return True
    return record.weight >= LEAST_WEIGHT and not request.rules.is_passing(record.text)


def _decay(request: BuildRequest, fact: Fact) -> float:
    if fact.at is None:
        return _UNDATED_WEIGHT
    days = max(0, (request.now - fact.at).total_seconds() / _SECONDS_A_DAY)
    return float(0.5 ** (days / request.policy.inherit_half_life_days))
