"""Earlier passages that bear on the question, and how much room they deserve.

A passage's *worth* is its probability of being needed, scaled from its own size to the free budget. Passages of
some worth may use the room that the window leaves. Only those worth more than the window's oldest turns push
those out. So a follow-up recalls little, and a question about the past may take most of the budget.
"""

from collections.abc import Collection, Iterator
from itertools import accumulate
from typing import NamedTuple

from contextmode.blocks import FRAME_TOKENS, Offer, PackOrder
from contextmode.modes.conversation.allowances import ALLOWANCES
from contextmode.modes.conversation.passages import Selection, passages_of
from contextmode.modes.conversation.plan import Plan
from contextmode.modes.conversation.turn_order import turns_asked_for
from contextmode.modes.request import BuildRequest
from contextmode.modes.searching import search_passages
from contextmode.recall.index import Index
from contextmode.recall.rank import Match, Ranking
from contextmode.view.history import SceneHistory

# The least worth that is quoted at all, for a question that is surely about the past and for a sure follow-up.
# Below the first a passage is padding. The second is what it takes to pay for text that no provider can cache.
_LEAST_WORTH_ASKED, _LEAST_WORTH = 0.003, 0.1
# What a line that is beside the point costs the model in attention, in tokens. Without it a follow-up would be
# padded with one-liners, which are cheap enough to be worth quoting on the faintest chance.
_DISTRACTION = 80
# At even odds that the question is about the past: the worth of the window's oldest turns, and the probability
# that pushing them out must gain to pay for the provider's cache. Both rise steeply as a follow-up gets likelier.
_WINDOW_WORTH, _LEAST_GAIN = 0.03, 0.05
# From this probability that the question is about the past, recall may take its whole allowance. Below it, the
# window keeps a part in proportion.
_SURE = 0.8
# How many times likelier a follow-up is when no earlier passage has the question's words.
_WITHOUT_A_HIT = 2
# It is likelier still, in proportion, when the best passage's probability is below this: none stands out.
_STANDS_OUT = 0.1
# A hit with this share of the evidence is decisive, if no more than this share of all passages have any of the
# question's words. Beside it, a passage with under this part of its probability is padding.
_DECISIVE, _RARE, _OUTSHONE = 0.6, 0.1, 0.01


class _Searched(NamedTuple):
    """The history that is searched, and where this session's turns are in it."""

    history: SceneHistory
    stop: int
    """The search stops short of the current turn, so it reads the same whether or not that is stored yet."""
    window: Collection[int]
    last_turns: Collection[int]
    """Those that come before recall."""
    latest_turn: range


def offer_recall(request: BuildRequest, plan: Plan) -> Iterator[Offer]:
    """Offer the passages that earn their room, ahead of the window if they need more than it leaves."""
    history = request.history
    if request.user and request.policy.recall_scope == "user":
        history = request.user.history(request.scene)
    if not plan.recall or (plan.whole and len(history.entries) == len(request.history.entries)):
        return
    _, stop, window, last_turns, latest_turn = _searched(request, plan, history)
    # Matches in the window take no room unless the window goes, so more are asked for than could be quoted.
    hidden = list(last_turns) if plan.last_turns_fit else []
    ranking = search_passages(request, history, stop, hidden, plan.recall + request.free // 2, latest_turn)
    ranking = _without_the_outshone(ranking, history.snapshot(stop).index)
    named = [next(passages_of(history, position)) for position in turns_asked_for(request, history, stop)]
    against = _odds_against(ranking)
    doubt = against / (1 + against)
    least, line_cost = _LEAST_WORTH_ASKED + _LEAST_WORTH * doubt**2, _DISTRACTION * doubt
    useful = _worth(request, ranking.matches, least, line_cost)
    strong = named + _worth(request, useful, _WINDOW_WORTH * against**4, line_cost)

    # A latest turn that has to be cut keeps the part of recall's room that its own passages deserve.
    most = int(plan.recall * (1 - _share_in(ranking.matches, last_turns)))
    spare, selection = min(most, plan.spare) - FRAME_TOKENS, Selection(request, history, ranking)
    if _gain(strong, window, spare) > _LEAST_GAIN * against**2:
        # The window's own matches are quoted too. Each gives way again if its turn keeps its place.
        room = most if named else max(spare, int(most * min(1, (1 - doubt) / _SURE)))
        blocks = selection.take(strong, room, last_turns)
        yield Offer(PackOrder.STRONG_MATCHES, blocks, "a strong match for the question", most, "recall")
        # The window loses whole turns, and so may leave some room again.
        spare = min(most - selection.tokens, int(ALLOWANCES.set_aside * request.free))
    blocks = selection.take(named + useful + _before_the_window(request, plan, history), spare, window)
    yield Offer(PackOrder.BACKGROUND, blocks, "it may bear on the question", most, "recall")


def _without_the_outshone(ranking: Ranking, index: Index) -> Ranking:
    """Where one hit plainly holds the answer, leave out what is far less likely and lacks the question's words."""
    best = max((match.probability for match in ranking.matches if match.is_hit), default=0)
    if best <= _DECISIVE * ranking.need or index.search(ranking.weights)[0].astype(bool).mean() > _RARE:
        return ranking
    return ranking._replace(
        matches=[m for m in ranking.matches if m.is_hit or m.probability >= _OUTSHONE * best]
    )


def _odds_against(ranking: Ranking) -> float:
    """The odds that the question does not need the past. They lengthen if nothing there has its words."""
    odds = (1 - ranking.need) / max(ranking.need, 1e-6)
    if any(match.is_hit for match in ranking.matches):
        return odds
    best = max((match.probability for match in ranking.matches), default=0)
    return odds * max(_WITHOUT_A_HIT, _STANDS_OUT / max(best, 1e-6))


def _gain(matches: list[Match], window: Collection[int], spare: int) -> float:
    """The probability of the matches for which there is no room unless the window gives way."""
    outside = [match for match in matches if match.position not in window]
    sizes = accumulate(match.tokens for match in outside)
    return sum(match.probability for match, size in zip(outside, sizes, strict=True) if size > spare)


def _before_the_window(request: BuildRequest, plan: Plan, history: SceneHistory) -> list[Match]:
    """The last reply before a window that slides. A plain window would hold some of it, and no cache is lost."""
    if not (plan.slides and plan.start and request.query.weights and plan.last_turns_fit):
        return []
    entry = request.history.entries[plan.start - 1]
    position = history.positions.get(entry.key)
    return list(passages_of(history, position)) if position and entry.message.is_final_reply else []


def _worth(request: BuildRequest, matches: list[Match], least: float, line_cost: float) -> list[Match]:
    """The matches of at least this worth, if each line costs so many tokens beside its own."""
    return [m for m in matches if m.probability * request.free >= least * (m.tokens + line_cost)]


def _share_in(matches: list[Match], positions: Collection[int]) -> float:
    inside = sum(match.probability for match in matches if match.position in positions)
    return inside and inside / sum(match.probability for match in matches)


def _searched(request: BuildRequest, plan: Plan, history: SceneHistory) -> _Searched:
    own, stop = request.history, request.turn_start
    turns = (plan.first_turn, plan.first_whole_turn, plan.turns - 1)
    window, last, latest = (range(own.turn_starts[t] if 0 <= t < plan.turns else stop, stop) for t in turns)
    if history is own:
        return _Searched(history, stop, window, last, latest)
    # Among all the user's sessions, the current turn comes last unless another has been written to since.
    size, current = len(history.entries), {entry.key for entry in request.turn}
    while size and history.entries[size - 1].key in current:
        size -= 1

    def moved(positions: range) -> set[int]:
        found = (history.positions.get(own.entries[position].key, size) for position in positions)
        return {position for position in found if position < size}

    around = moved(latest)
    latest = range(min(around), max(around) + 1) if around else range(0)
    return _Searched(history, size, moved(window), moved(last), latest)
