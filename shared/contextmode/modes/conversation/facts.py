"""The lasting statements from before the window, the application's facts, and the messages marked critical."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import NamedTuple

from contextmode.blocks import Block, MessageKey, Offer, PackOrder
from contextmode.distill.classifier import is_only_a_task
from contextmode.distill.statements import LEAST_WEIGHT, VALUE_WEIGHT, is_impersonal
from contextmode.distill.values import is_appointment
from contextmode.modes.conversation.allowances import given_tokens
from contextmode.modes.conversation.constraints import earlier_constraints, window_position
from contextmode.modes.conversation.plan import Plan
from contextmode.modes.fact_blocks import Style, fact_blocks, take_within
from contextmode.modes.quotations import message_block, text_block
from contextmode.modes.request import BuildRequest
from contextmode.records import Fact
from contextmode.view.history import CacheKey, SceneHistory

_HELD_BY_KEY = ("amount", "date", "quantity", "identity", "contact", "identifier", "promise", "fact")
_HELD_WITHOUT_KEY = ("promise", "identifier", "contact", "amount", "date")
_HELD_FACTOR = 1.5
"""Multiplies the weight of names, codes, amounts, appointments and promises, which nothing can stand in for."""
_PER_NEWER_VALUE = 0.85
"""A value's score is multiplied by this for each newer one of its key or kind, so that none crowds out the rest."""
_LONG_REPLY, _ANSWERED_ODDS = 80, 0.5
"""A reply of over so many tokens multiplies an impersonal sentence's odds by this: most such were requests."""
_LONG_REQUEST = 40
"""In a message of over so many tokens they are multiplied twice: such a sentence is mostly a part of the task."""
_SIGNS_IN_A_TASK = 2
"""They are multiplied so many more times for a sentence that only sets a task."""
_FEW_STATEMENTS, _MOST_CROWDING = 50, 20
"""Where there are more, the odds of what was said in passing are divided by up to this. Recall still finds it."""
_LEAST_HELD = 0.25
"""The score from which a sentence with a value has a line. Any date or amount in a short message has a weight."""
_USUAL_BYTES = 100
"""A longer statement takes the room of several, and scores less."""
_CANDIDATES_PER_LINE = 4
_SURE_SCORE = 0.6
"""From this score on a statement comes before documents and earlier steps too, and not only before recall."""
_SMALLEST_LINE = 10
"""In tokens. It bounds how many facts could fit, and so how many are looked at."""
_PASTED_TOKENS = 600
"""The values of a longer message are a document's, whatever weight a store of format 1 leaves them with."""
# How many of the latest are looked at, which bounds the work in a long session.
_LATEST_KEYS = 12
_LATEST_VALUES = 100
_LATEST_CHANGES = 5
_LATEST_FLAGGED = 30
_MOST_RELEVANT = 8
_FLAGGED_SHARE = 0.2
"""Of the free budget, for the messages marked critical. One of them may take half of it."""


class _Stable(NamedTuple):
    """What is quoted in front of the window, each best first."""

    given: list[Block]
    sure: list[Block]
    likely: list[Block]
    facts: list[Fact]
    """All that those quote."""


@dataclass(frozen=True, slots=True)
class _StableFacts(CacheKey[_Stable]):
    window_start: int
    settled: int
    limit: int
    from_messages: bool
    is_whole: bool
    style: Style


@dataclass(frozen=True, slots=True)
class _Changes(CacheKey[list[Block]]):
    stable: _StableFacts
    revision: int


@dataclass(frozen=True, slots=True)
class _CriticalMessage(CacheKey[Block]):
    position: int
    share: int
    revision: int
    style: Style


def offer_facts(request: BuildRequest, plan: Plan) -> Iterator[Offer]:
    """What the application set is shown under every strategy, and what users said under `hybrid` and `entity`."""
    history = request.history
    if not history.searchable:
        return
    key = _key(request, plan)
    limit, stable = key.limit, _stable(request, plan)
    yield Offer(PackOrder.CRITICAL, stable.given, "set by the application", limit, "facts")
    changes = history.cached(_Changes(key, history.revision), lambda: _changes(request, plan, stable.facts))
    changes = changes + _unconfirmed(request, plan)
    yield Offer(PackOrder.CRITICAL, changes, "it changed, or awaits confirmation", limit // 2)
    given_fit = len(stable.given) == len(history.given) and sum(b.tokens for b in stable.given) < limit // 2
    if (plan.facts and plan.start and not plan.recall) or not given_fit:
        shown = {block.content for block in stable.given + stable.sure} if given_fit else set()
        relevant = [block for block in _relevant(request, plan) if block.content not in shown]
        yield Offer(PackOrder.CRITICAL, relevant, "it bears on the question", limit // 2)
    yield Offer(PackOrder.CRITICAL, stable.sure, "it was meant to last", limit, "facts")
    yield Offer(PackOrder.LIKELY_STATEMENTS, stable.likely, "it may have been meant to last", limit, "facts")


def quoted_as_facts(request: BuildRequest, plan: Plan) -> list[MessageKey]:
    """Return the messages that the stable facts may have room to quote. The packer decides, so this errs high."""
    stable = _stable(request, plan)
    blocks = take_within(stable.given + stable.sure + stable.likely, 2 * _key(request, plan).limit)
    return [block.quotes for block in blocks if block.quotes]


def offer_flagged(request: BuildRequest, plan: Plan) -> Iterator[Offer]:
    history, share = request.history, int(_FLAGGED_SHARE * request.free)
    if plan.whole or not history.flagged:
        return
    critical = (entry for entry in reversed(history.flagged) if entry.message.priority == "critical")
    positions = [history.positions[entry.key] for entry in islice(critical, 4 * _LATEST_FLAGGED)]
    # What the caller marked comes before tool errors, which soon stop mattering.
    positions.sort(key=lambda position: history.entries[position].message.role == "tool")
    blocks = [
        history.cached(
            _CriticalMessage(position, share, history.revision, Style.of(request)),
            partial(message_block, request, history, position, "critical", share // 2),
        )
        for position in positions[:_LATEST_FLAGGED]
        if position < request.turn_start
    ]
    yield Offer(PackOrder.CRITICAL, blocks, "marked critical", share)


def _key(request: BuildRequest, plan: Plan) -> _StableFacts:
    limit = plan.facts or min(given_tokens(request), request.free // 4)
    return _StableFacts(
        plan.start, request.history.ledger.settled, limit, bool(plan.facts), plan.whole, Style.of(request)
    )


def _stable(request: BuildRequest, plan: Plan) -> _Stable:
    key = _key(request, plan)
    return request.history.cached(key, lambda: _choose(request, plan, key.limit))


def _choose(request: BuildRequest, plan: Plan, limit: int) -> _Stable:
    history, most = request.history, limit // _SMALLEST_LINE + 1
    given = list(islice((fact for fact in reversed(history.given) if fact.holds), most))
    scores = _scores(request, plan, most) if plan.facts and plan.start else {}
    said = sorted(scores, key=lambda fact: -scores[fact])[:most]
    constraints = [] if plan.whole else earlier_constraints(request, plan)
    quote = partial(fact_blocks, before=window_position(history, plan), quoted={f.text for f in constraints})
    lines = quote(request, said, "facts", "critical")
    sure, likely = [], []
    for block, facts in lines.items():
        if scores[facts[0]] >= _SURE_SCORE:
            sure.append(block)
        else:
            block.priority = "background"
            likely.append(block)
    shown = [fact for block in take_within(lines, limit) for fact in lines[block]]
    given_blocks = quote(request, given, "facts", "critical")
    return _Stable(list(given_blocks), sure, likely, constraints + shown)


def _scores(request: BuildRequest, plan: Plan, most: int) -> dict[Fact, float]:
    """Score the facts from before the window that are worth a line in every prompt."""
    history, start = request.history, plan.start
    statements = history.ledger.count_before(window_position(history, plan), LEAST_WEIGHT)
    crowd = min(max(1, statements / _FEW_STATEMENTS) ** 3, _MOST_CROWDING)

    def is_worthy(fact: Fact) -> bool:
        position = history.position_of(fact.record)
        if position is None or position >= start or not fact.holds or fact.record.weight < LEAST_WEIGHT:
            return False
        is_pasted = (
            fact.value and fact.kind != "promise" and history.entries[position].tokens > _PASTED_TOKENS
        )
        return not is_pasted and not request.rules.only_asks(fact.record)

    heaviest = islice(filter(is_worthy, history.ledger.heaviest()), _CANDIDATES_PER_LINE * most)
    scores = {
        fact: score
        for fact in heaviest
        if (score := _worth(history, fact, crowd)) >= (_LEAST_HELD if fact.value else LEAST_WEIGHT)
    }
    for column in _held(history, start):
        values: dict[str, Fact] = {}
        for fact in islice(filter(is_worthy, column), most):
            values.setdefault(fact.value or fact.text, fact)
        for newer, fact in enumerate(values.values()):
            is_loose = not fact.key and fact.kind in ("amount", "date", "promise")
            weight = _with_odds(fact.record.weight, crowd ** -_in_passing(history, fact) if is_loose else 1)
            score = weight * _brevity(fact) * _HELD_FACTOR * _PER_NEWER_VALUE**newer
            if score >= max(_LEAST_HELD, scores.get(fact, 0)):
                scores[fact] = score
    return scores


def _worth(history: SceneHistory, fact: Fact, crowd: float) -> float:
    """Return a statement's weight, lowered if it is long, one of a crowd, or reads and was answered like a request."""
    record, position = fact.record, history.position_of(fact.record) or 0
    odds, entries = crowd ** -_in_passing(history, fact), history.entries
    if record.origin == "rule" and position + 1 < len(entries) and entries[position + 1].tokens > _LONG_REPLY:
        signs = is_impersonal(record.text) * (1 + (entries[position].tokens > _LONG_REQUEST))
        odds *= _ANSWERED_ODDS ** (signs + _SIGNS_IN_A_TASK * is_only_a_task(record.text))
    return _with_odds(record.weight, odds) * _brevity(fact)


def _in_passing(history: SceneHistory, fact: Fact) -> float:
    """Return the share of a statement's message that is about other things. What an llm chose has none."""
    if fact.value and not fact.key and fact.record.weight <= VALUE_WEIGHT:
        return 1  # Nothing but its value is worth keeping.
    message = history.entries[history.position_of(fact.record) or 0].message
    return max(0, 1 - len(fact.text) / (len(message.text) or 1)) if fact.record.origin == "rule" else 0


def _with_odds(chance: float, factor: float) -> float:
    return factor * chance / (factor * chance + 1 - chance)


def _brevity(fact: Fact) -> float:
    size = len(f"{fact.record.lead}{fact.text}".encode("utf-8", "replace"))
    return math.sqrt(_USUAL_BYTES / max(size, _USUAL_BYTES))


def _held(history: SceneHistory, start: int) -> Iterator[Iterable[Fact]]:
    """Yield the values of each recent key, and those of each kind that have none, newest first."""

    def earlier(facts: list[Fact]) -> Iterator[Fact]:
        return islice((fact for fact in reversed(facts) if not history.is_from(fact, start)), _LATEST_VALUES)

    for kind in _HELD_BY_KEY:
        keyed = reversed(history.facts_by_key[kind].values())
        yield from map(earlier, islice((f for f in keyed if not history.is_from(f[0], start)), _LATEST_KEYS))
    for kind in _HELD_WITHOUT_KEY:
        facts = earlier(history.facts_by_kind[kind, False])
        yield (fact for fact in facts if fact.kind != "date" or is_appointment(fact.value or ""))


def _changes(request: BuildRequest, plan: Plan, stable: list[Fact]) -> list[Block]:
    """Quote what the window says of the stable facts. The packer drops each block whose message it shows."""
    history, ledger = request.history, request.history.ledger
    since = window_position(history, plan)
    changed = [Fact(later) for fact in stable for later in ledger.later_words(fact.record, since)]
    blocks = []
    for old in ledger.ended[-_LATEST_CHANGES:]:
        later, is_in_window = ledger.successor(old), history.is_from(old, plan.start)
        if is_in_window and later and (later.origin, later.action) == ("app", "withdraw"):
            # No message says that the application withdrew it, and one in the window still states it.
            text = request.labels["ended"].format(value=old.value or old.text)
            text = f"{old.key}: {text}" if old.key else text
            blocks.append(text_block(request, "session", "changed facts", text, "the application", later.seq))
        elif old.key and plan.facts and not is_in_window:
            # "Make it 8,000" makes no sense from the window alone.
            news = (new for new in ledger.current(old.key) if new.replaces and new.kind != "constraint")
            changed += [new for new in news if history.is_from(new, plan.start)]
    blocks = list({block.content: block for block in blocks}.values())
    return [*blocks, *fact_blocks(request, changed[::-1], "changed facts", "critical")]


def _unconfirmed(request: BuildRequest, plan: Plan) -> list[Block]:
    history = request.history
    facts = [fact for key in request.policy.confirm_keys for fact in history.ledger.current(key)]
    waiting = [
        fact for fact in facts if plan.facts and not fact.confirmed and history.is_from(fact, plan.start)
    ]
    return list(fact_blocks(request, waiting, "changed facts", "critical")) if waiting else []


def _relevant(request: BuildRequest, plan: Plan) -> list[Block]:
    history = request.history
    wanted = (
        fact
        for _, fact in history.matching_facts(request.query.weights)
        if fact.holds
        and fact.kind not in ("constraint", "summary")
        and (
            fact.record.origin == "app"
            or (plan.facts and not plan.recall and not history.is_from(fact, plan.start))
        )
    )
    return list(fact_blocks(request, islice(wanted, _MOST_RELEVANT), "relevant facts", "critical"))
