"""The opening request, which says what the conversation is for, and in many agents is the whole task."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

from contextmode.blocks import Block, Offer, PackOrder
from contextmode.distill.wording import wording
from contextmode.modes.conversation.allowances import ALLOWANCES, LEAST_LINE
from contextmode.modes.conversation.plan import Plan
from contextmode.modes.quotations import message_block
from contextmode.modes.request import BuildRequest
from contextmode.recall.traits import QUESTION_MARK
from contextmode.text.terms import terms
from contextmode.view.history import CacheKey, SceneHistory

# A conversation may open with greetings. The request is the first of its first turns with enough search terms.
_FIRST_TURNS = 3
_LEAST_TERMS = 3
_OPENING_CHARS = 200
# So many turns tell a program's output from a person's messages.
_TELLING_TURNS = 20


@dataclass(frozen=True, slots=True)
class _Opening(CacheKey[Block]):
    position: int
    limit: int
    revision: int
    language: str


@dataclass(frozen=True, slots=True)
class _SaysSomething(CacheKey[bool]):
    position: int


def offer_opening(request: BuildRequest, plan: Plan) -> Iterator[Offer]:
    """Quote the opening request once it has left the window."""
    history, position = request.history, opening_position(request, plan)
    if position is None:
        return
    is_task = _is_run(history, plan)
    limit = max(LEAST_LINE, int((ALLOWANCES.task if is_task else ALLOWANCES.opening) * request.free))

    def quoted(tokens: int) -> Block:
        key = _Opening(position, tokens, history.revision, request.labels["language"])
        block = history.cached(key, lambda: message_block(request, history, position, "opening", tokens))
        return replace(block, heading=block.heading if block.timestamp else "", shrink=quoted)

    # One that only states a value is better quoted among the facts, so it waits to see whether it is.
    entry = history.entries[position]
    text = entry.message.text.strip()
    states = any(fact.value and fact.text == text for fact in entry.facts) and not QUESTION_MARK.search(text)
    order = PackOrder.CUT_TASK if is_task else PackOrder.STEPS if states else PackOrder.CRITICAL
    block = quoted(limit)
    if is_task and block.outcome == "kept":
        # A task that has to be cut anyway can spare a line for the best match. A whole one does not.
        yield Offer(PackOrder.LAST_TURNS, [block], "the opening request", whole=True)
    yield Offer(order, [block], "the opening request")


def opening_position(request: BuildRequest, plan: Plan) -> int | None:
    """Where the opening request is, if the strategy keeps it and it is before the window."""
    history = request.history
    if request.policy.strategy != "hybrid":
        return None
    for position in history.turn_starts[: min(_FIRST_TURNS, plan.first_turn)]:
        message = history.entries[position].message
        if message.role == "user" and history.cached(
            _SaysSomething(position), partial(_says_something, message.text)
        ):
            # A message with a priority has a section of its own, and one that is wholly outdated asks nothing.
            is_void = any(fact.text == message.text.strip() for fact in history.outdated(position))
            return None if is_void or message.priority != "background" else position
    return None


def _says_something(text: str) -> bool:
    return len(terms(wording("greeting").sub(" ", text[:_OPENING_CHARS]))) >= _LEAST_TERMS


def _is_run(history: SceneHistory, plan: Plan) -> bool:
    """Whether the user messages after the first are a program's output: they far outweigh the replies."""
    starts = history.turn_starts[1 : min(plan.turns, _TELLING_TURNS)]
    if not starts:
        return False
    from_user = sum(history.entries[position].tokens for position in starts)
    replies = sum(history.entries[position - 1].tokens for position in starts)
    return from_user > 2 * replies
