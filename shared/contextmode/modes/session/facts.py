"""Entity memory, and the messages marked critical."""

from collections.abc import Iterator
from itertools import chain, islice, zip_longest

import numpy as np

from contextmode.blocks import Block, Claim, Offer
from contextmode.messages import Priority
from contextmode.modes.lines import distinct, fact_block, message_block
from contextmode.modes.request import Request
from contextmode.modes.session.plan import Plan
from contextmode.records import Fact

# Kinds, with whether they have a key. The first group is held outside compaction.
_HELD = [
    *(
        (kind, True)
        for kind in ("amount", "date", "quantity", "identity", "contact", "identifier", "promise", "fact")
    ),
    *((kind, False) for kind in ("promise", "identifier", "contact", "amount")),
]
_OTHER = [
    *((kind, False) for kind in ("identity", "decision", "date", "fact", "preference", "quantity")),
    *((kind, True) for kind in ("decision", "preference")),
]
_SMALLEST_LINE = 10
_LATEST_CHANGES = 5
_RELEVANT = 8
_LATEST_FLAGGED = 30


def offer_facts(request: Request, plan: Plan) -> Iterator[Offer]:
    """What the application set is shown under every strategy, and what the rules found under two."""
    thread, policy = request.thread, request.policy
    if not thread.searchable:
        return
    limit = plan.facts or min(policy.fact_tokens, request.free // 4)
    key = (
        "facts",
        plan.start,
        thread.revision,
        limit,
        bool(plan.facts),
        policy.confirm_keys,
        request.labels["start"],
    )
    given, held, other = thread.cached(key, lambda: _stable_blocks(request, plan, limit))
    yield Offer(Claim.CRITICAL, given, "set by the application", limit, "facts")
    yield Offer(Claim.CRITICAL, _changes(request, plan), "it changed, or awaits confirmation", limit // 2)
    given_fit = len(given) == len(thread.given) and sum(block.tokens for block in given) < limit // 2
    if (plan.facts and plan.start and not plan.recall) or not given_fit:
        stable = {block.content for block in chain(given, held)} if given_fit else set()
        relevant = [block for block in _relevant(request, plan) if block.content not in stable]
        yield Offer(Claim.CRITICAL, relevant, "it bears on the question", limit // 2)
    yield Offer(
        Claim.CRITICAL,
        held,
        "held outside compaction",
        min(limit, max(limit // 2, request.free // 10)),
        "facts",
    )
    yield Offer(Claim.STABLE, [*held, *other], "a recent fact from before the window", limit, "facts")


def offer_flagged(request: Request, plan: Plan) -> Iterator[Offer]:
    thread, share = request.thread, request.free // 5
    if plan.whole or not thread.flagged:
        return
    critical = (entry for entry in reversed(thread.flagged) if entry.message.priority == "critical")
    places = [thread.places[entry.key] for entry in islice(critical, 4 * _LATEST_FLAGGED)]
    # What the caller marked comes before tool errors, which soon stop mattering.
    places.sort(key=lambda place: thread.entries[place].message.role == "tool")
    blocks = [
        thread.cached(
            ("critical", place, share, thread.revision, request.labels["start"]),
            lambda place=place: message_block(request, thread, place, "critical", share // 2),  # type: ignore[misc]
        )
        for place in places[:_LATEST_FLAGGED]
        if place < request.history
    ]
    yield Offer(Claim.CRITICAL, blocks, "marked critical", share)


def _stable_blocks(request: Request, plan: Plan, limit: int) -> tuple[list[Block], ...]:
    thread, most = request.thread, limit // _SMALLEST_LINE + 1

    def newest(facts: list[Fact]) -> Iterator[Fact]:
        return (f for f in reversed(facts) if _is_current(f) and not thread.is_from(f, plan.start))

    def in_turn(kinds: list[tuple[str, bool]]) -> list[Fact]:
        """The newest of each kind, then the second newest, so that no kind crowds out another."""
        columns = [newest(thread.facts_by_kind[kind]) for kind in kinds if plan.facts and plan.start]
        return list(islice(filter(None, chain.from_iterable(zip_longest(*columns))), most))

    quoted = {fact.text for fact in thread.ledger.constraints}
    groups: list[tuple[list[Fact], Priority]] = [
        (list(islice(newest(thread.given), most)), "critical"),
        (in_turn(_HELD), "critical"),
        (in_turn(_OTHER), "background"),
    ]
    blocks = []
    for facts, priority in groups:
        fresh = [fact for fact in distinct(facts) if fact.text not in quoted]
        quoted.update(fact.text for fact in fresh)
        blocks.append([fact_block(request, fact, "facts", priority) for fact in fresh])
    return tuple(blocks)


def _changes(request: Request, plan: Plan) -> list[Block]:
    """Facts in the window that the model cannot make sense of from the window alone."""
    thread = request.thread
    if not plan.facts:
        return []
    changed = []
    for old in thread.ledger.ended[-_LATEST_CHANGES:] if plan.start else ():
        if old.key and not thread.is_from(old, plan.start):
            changed += [
                new for new in thread.ledger.current(old.key) if new.replaces and new.kind != "constraint"
            ]
    for key in request.policy.confirm_keys:
        changed += [fact for fact in thread.ledger.current(key) if not fact.confirmed]
    recent = distinct(fact for fact in changed if thread.is_from(fact, plan.start))
    return [fact_block(request, fact, "changed facts", "critical") for fact in recent]


def _relevant(request: Request, plan: Plan) -> list[Block]:
    thread = request.thread
    scores, _ = thread.fact_index.search(request.query.weights)
    places = scores.nonzero()[0][::-1]
    best = (
        thread.searchable[place][0] for place in places[np.argsort(-scores[places], kind="stable")].tolist()
    )
    wanted = (
        fact
        for fact in best
        if _is_current(fact)
        and fact.kind not in ("constraint", "summary")
        and (
            fact.record.origin == "app"
            or (plan.facts and not plan.recall and not thread.is_from(fact, plan.start))
        )
    )
    return [
        fact_block(request, fact, "relevant facts", "critical")
        for fact in distinct(islice(wanted, _RELEVANT))
    ]


def _is_current(fact: Fact) -> bool:
    return fact.status == "current" and fact.record.action in ("state", "correct")
