"""Entity memory, and the messages marked critical."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice, zip_longest

from contextmode.blocks import Block, MessageKey, Offer, PackOrder
from contextmode.distill.values import is_appointment
from contextmode.messages import Priority
from contextmode.modes.conversation.allowances import given_tokens
from contextmode.modes.conversation.plan import Plan
from contextmode.modes.quotations import cached_fact_block, distinct, fact_block, message_block, text_block
from contextmode.modes.request import BuildRequest
from contextmode.records import Fact
from contextmode.view.history import CacheKey, SceneHistory

# Kinds that are held outside compaction when they have a key, and when they have none.
_HELD_BY_KEY = ("amount", "date", "quantity", "identity", "contact", "identifier", "promise", "fact")
_HELD_WITHOUT_KEY = ("promise", "identifier", "contact", "amount")
_OTHER = [
    *((kind, False) for kind in ("identity", "decision", "date", "fact", "preference", "quantity")),
    *((kind, True) for kind in ("decision", "preference")),
]
_LATEST_KEYS = 12
_LATEST_VALUES = 30
_LATEST_DATES = 100
_FEW_VALUES = 3
_HEADINGS = 15
_SMALLEST_LINE = 10
_PASTED_TOKENS = 150
_LATEST_CHANGES = 5
_RELEVANT = 8
_LATEST_FLAGGED = 30


@dataclass(frozen=True, slots=True)
class _CriticalMessage(CacheKey[Block]):
    position: int
    share: int
    revision: int
    language: str


@dataclass(frozen=True, slots=True)
class _StableFacts(CacheKey[tuple[list[Block], ...]]):
    window_start: int
    revision: int
    limit: int
    from_messages: bool
    confirm_keys: tuple[str, ...]
    language: str


def offer_facts(request: BuildRequest, plan: Plan) -> Iterator[Offer]:
    """What the application set is shown under every strategy, and what the rules found under two."""
    history = request.history
    if not history.searchable:
        return
    limit = _limit(request, plan)
    given, held, other = _stable(request, plan)
    yield Offer(PackOrder.CRITICAL, given, "set by the application", limit, "facts")
    changes = _invalidated(request, plan) + _changes(request, plan)
    yield Offer(PackOrder.CRITICAL, changes, "it changed, or awaits confirmation", limit // 2)
    given_fit = len(given) == len(history.given) and sum(block.tokens for block in given) < limit // 2
    if (plan.facts and plan.start and not plan.recall) or not given_fit:
        stable = {block.content for block in chain(given, held)} if given_fit else set()
        relevant = [block for block in _relevant(request, plan) if block.content not in stable]
        yield Offer(PackOrder.CRITICAL, relevant, "it bears on the question", limit // 2)
    yield Offer(
        PackOrder.CRITICAL,
        held,
        "held outside compaction",
        min(limit, max(limit // 2, request.free // 10)),
        "facts",
    )
    yield Offer(PackOrder.STABLE, [*held, *other], "a recent fact from before the window", limit, "facts")


def quoted_as_facts(request: BuildRequest, plan: Plan) -> list[MessageKey]:
    """The messages that the stable facts have room to quote."""
    room = _limit(request, plan) - _HEADINGS
    keys: list[MessageKey] = []
    for block in chain.from_iterable(_stable(request, plan)):
        if (room := room - block.tokens) < 0:
            break
        keys += [block.quotes] if block.quotes else []
    return keys


def offer_flagged(request: BuildRequest, plan: Plan) -> Iterator[Offer]:
    history, share = request.history, request.free // 5
    if plan.whole or not history.flagged:
        return
    critical = (entry for entry in reversed(history.flagged) if entry.message.priority == "critical")
    positions = [history.positions[entry.key] for entry in islice(critical, 4 * _LATEST_FLAGGED)]
    # What the caller marked comes before tool errors, which soon stop mattering.
    positions.sort(key=lambda position: history.entries[position].message.role == "tool")
    blocks = [
        history.cached(
            _CriticalMessage(position, share, history.revision, request.labels["language"]),
            partial(message_block, request, history, position, "critical", share // 2),
        )
        for position in positions[:_LATEST_FLAGGED]
        if position < request.turn_start
    ]
    yield Offer(PackOrder.CRITICAL, blocks, "marked critical", share)


def _limit(request: BuildRequest, plan: Plan) -> int:
    return plan.facts or min(given_tokens(request), request.free // 4)


def _stable(request: BuildRequest, plan: Plan) -> tuple[list[Block], ...]:
    """The application's facts, those held outside compaction, and the rest."""
    limit, wording = _limit(request, plan), (request.policy.confirm_keys, request.labels["language"])
    key = _StableFacts(plan.start, request.history.revision, limit, bool(plan.facts), *wording)
    return request.history.cached(key, lambda: _stable_blocks(request, plan, limit))


def _stable_blocks(request: BuildRequest, plan: Plan, limit: int) -> tuple[list[Block], ...]:
    history, most = request.history, limit // _SMALLEST_LINE + 1

    def is_earlier(fact: Fact) -> bool:
        position = history.position_of(fact.record)
        if position is None:
            return _is_current(fact)
        # The loose numbers and names of a pasted text are not worth a place in every prompt.
        is_pasted = (
            history.entries[position].tokens > _PASTED_TOKENS * (4 if fact.key else 1)
            and fact.kind != "promise"
        )
        return _is_current(fact) and position < plan.start and not is_pasted and not _is_asked(request, fact)

    def in_turn(columns: Iterable[Iterable[Fact]]) -> list[Fact]:
        """The newest of each column, then the second newest, so that no key or kind crowds out another."""
        if not plan.facts or not plan.start:
            return []
        rows = zip_longest(*(filter(is_earlier, column) for column in columns))
        return list(islice(filter(None, chain.from_iterable(rows)), most))

    keyed = [values for kind in _HELD_BY_KEY for values in _by_key(history, kind, plan.start)]
    # Two order numbers are both needed, where the tenth value of a key is not.
    few = [[fact] for values in keyed if len(values) <= _FEW_VALUES for fact in values]
    many = [values for values in keyed if len(values) > _FEW_VALUES]
    promises, *unkeyed = (reversed(history.facts_by_kind[kind, False]) for kind in _HELD_WITHOUT_KEY)
    dates = (
        fact
        for fact in reversed(history.facts_by_kind["date", False])
        if not history.is_from(fact, plan.start)
    )
    appointments = (fact for fact in islice(dates, _LATEST_DATES) if is_appointment(fact.value or ""))
    quoted = {fact.text for fact in history.ledger.constraints}
    groups: list[tuple[list[Fact], Priority]] = [
        (list(islice(filter(is_earlier, reversed(history.given)), most)), "critical"),
        (in_turn([promises, *few, *many, *unkeyed, appointments]), "critical"),
        (in_turn(reversed(history.facts_by_kind[kind]) for kind in _OTHER), "background"),
    ]
    blocks = []
    for facts, priority in groups:
        fresh = [fact for fact in distinct(facts) if fact.text not in quoted]
        quoted.update(fact.text for fact in fresh)
        blocks.append([cached_fact_block(request, fact, "facts", priority) for fact in fresh])
    return tuple(blocks)


def _is_asked(request: BuildRequest, fact: Fact) -> bool:
    """Whether a loose value was only asked about. It can still be recalled, and corrected."""
    record = fact.record
    is_loose = record.kind in ("date", "amount", "quantity") and not record.key and record.origin == "rule"
    if not (is_loose and record.action == "state" and record.value):
        return False
    return request.rules.only_asks(record.text, record.value)


def _by_key(history: SceneHistory, kind: str, start: int) -> Iterator[list[Fact]]:
    """For each of a kind's latest keys, its values from before the window, newest first and each once."""
    histories = (
        facts
        for facts in reversed(history.facts_by_key[kind].values())
        if not history.is_from(facts[0], start)
    )
    for facts in islice(histories, _LATEST_KEYS):
        values: dict[str | None, Fact] = {}
        for fact in islice((f for f in reversed(facts) if not history.is_from(f, start)), _LATEST_VALUES):
            if _is_current(fact):
                values.setdefault(fact.value, fact)
        yield list(values.values())


def _changes(request: BuildRequest, plan: Plan) -> list[Block]:
    """Facts in the window that the model cannot make sense of from the window alone."""
    history = request.history
    if not plan.facts:
        return []
    changed = []
    for old in history.ledger.ended[-_LATEST_CHANGES:] if plan.start else ():
        if old.key and not history.is_from(old, plan.start):
            changed += [
                new for new in history.ledger.current(old.key) if new.replaces and new.kind != "constraint"
            ]
    for key in request.policy.confirm_keys:
        changed += [fact for fact in history.ledger.current(key) if not fact.confirmed]
    recent = distinct(fact for fact in changed if history.is_from(fact, plan.start))
    return [fact_block(request, fact, "changed facts", "critical") for fact in recent]


def _relevant(request: BuildRequest, plan: Plan) -> list[Block]:
    history = request.history
    wanted = (
        fact
        for _, fact in history.matching_facts(request.query.weights)
        if _is_current(fact)
        and fact.kind not in ("constraint", "summary")
        and (
            fact.record.origin == "app"
            or (plan.facts and not plan.recall and not history.is_from(fact, plan.start))
        )
    )
    return [
        fact_block(request, fact, "relevant facts", "critical")
        for fact in distinct(islice(wanted, _RELEVANT))
    ]


def _invalidated(request: BuildRequest, plan: Plan) -> list[Block]:
    """What the application withdrew. No message says so, and one in the window still states it."""
    blocks = {}
    for fact in request.history.ledger.ended[-_LATEST_CHANGES:]:
        later = request.history.ledger.successor(fact)
        if (
            later
            and later.origin == "app"
            and later.action == "withdraw"
            and request.history.is_from(fact, plan.start)
        ):
            text = f"{fact.key}: {request.labels['ended'].format(value=fact.value or fact.text)}"
            blocks[text] = text_block(request, "session", "changed facts", text, "the application", later.seq)
    return list(blocks.values())


def _is_current(fact: Fact) -> bool:
    return fact.status == "current" and fact.record.action in ("state", "correct")
