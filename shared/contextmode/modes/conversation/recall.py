"""Earlier passages that bear on the question, in the room that they deserve.

A follow-up uses the room that the window leaves, and beyond that only a line for each passage that it points at.
A question about the past may push the window out.
"""

from collections.abc import Collection, Iterator
from itertools import accumulate
from operator import attrgetter
from typing import NamedTuple

from contextmode.blocks import FRAME_TOKENS, Offer, PackOrder
from contextmode.modes.conversation.allowances import ALLOWANCES, LEAST_LINES
from contextmode.modes.conversation.passages import Selection, passages_of
from contextmode.modes.conversation.plan import Plan
from contextmode.modes.conversation.turn_order import names_a_subject, turns_asked_for
from contextmode.modes.conversation.worth import weigh
from contextmode.modes.request import BuildRequest
from contextmode.modes.searching import search_passages
from contextmode.recall.matches import EVEN_NEED, Match, Ranking, as_matches
from contextmode.recall.passages import english_length
from contextmode.view.history import SceneHistory

# Quoting is estimated on the high side, so this much is chosen for a given room. The packer drops the worst.
_OVERSHOOT = 1.1
# The tokens that a line takes, and those of them that are for its date and the note that its message was shortened.
_FOR_A_LINE, _AROUND_A_LINE = 90, 40
# This is on the low side, to allow for the words that introduce a note.
_CHARS_IN_A_TOKEN = 2


class _Searched(NamedTuple):
    """The history that is searched, and where this session's turns are in it."""

    history: SceneHistory
    stop: int
    """The search stops short of the current turn, so it reads the same whether or not that is stored yet."""
    window: Collection[int]
    last_turns: Collection[int]
    """Those that come before recall."""
    latest_turn: range


class _Limits(NamedTuple):
    """The tokens that one question's recall may take."""

    most: int
    least: int
    """What the leading matches have ahead of memory."""
    for_leading: int
    """A line for each of them, which they have even if the window leaves less."""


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
    named = [next(passages_of(history, position)) for position in turns_asked_for(request, history, stop)]
    is_answered = bool(named) and not names_a_subject(request.query.text)
    weighed = weigh(request, ranking, history, stop, is_answered=is_answered)
    useful, strong = named + weighed.useful, named + weighed.strong

    leading, selection = _leading(ranking, strong), Selection(request, history, ranking)
    most, least, for_leading = _limits(request, plan, ranking, leading, last_turns)
    spare = min(most, plan.spare) - FRAME_TOKENS
    if _gain(history, strong, window, spare) > (0 if named else weighed.least_gain):
        # The window's own matches are quoted too. Each gives way again if its turn keeps its place.
        leading = [match for match in leading if match.position not in last_turns]
        room = most if named else max(spare, int(most * weighed.share))
        room = max(least, min(room, int(_OVERSHOOT * plan.beside_last_turns)))
        blocks = selection.take(strong, room, last_turns, leading)
        # The window loses whole turns, and so may leave some room again.
        spare = min(most - selection.tokens, int(ALLOWANCES.set_aside * request.free))
    else:
        leading = [match for match in leading if _is_out_of_sight(plan, history, window, match.position)]
        room = for_leading if request.query.aim.is_the_reply else max(spare, for_leading)
        blocks = selection.take([], room, last_turns, leading)
        spare -= selection.tokens
    # Where memory and the last turns fill the budget, the answer to a question about the past must still get in.
    positions = {match.position for match in leading if ranking.need > EVEN_NEED}
    best = [block for block in blocks if block.order in positions]
    yield Offer(PackOrder.LAST_TURNS, best, "one of the best matches", least, "recall")
    yield Offer(PackOrder.STRONG_MATCHES, blocks, "a strong match, or next to one", most, "recall")
    # The spare room is a cautious estimate, so a little more is offered. The packer knows what is really left.
    spare = min(spare + FRAME_TOKENS, most - selection.tokens)
    blocks = selection.take(useful + _before_the_window(request, plan, history, ranking), spare, window)
    yield Offer(PackOrder.BACKGROUND, blocks, "it may bear on the question", most, "recall")


def _limits(
    request: BuildRequest, plan: Plan, ranking: Ranking, leading: list[Match], last_turns: Collection[int]
) -> _Limits:
    # Only a hit can be cut to a line.
    lines = (_FOR_A_LINE if match.is_hit else match.tokens + _AROUND_A_LINE for match in leading)
    for_leading = min(plan.recall // 2, sum(lines))
    # A latest turn that has to be cut keeps the part of recall's room that its own passages deserve.
    most = int(plan.recall * (1 - (0 if plan.last_turns_fit else _share_in(ranking, last_turns))))
    if len(ranking.pointed_at):
        most = max(most, min(plan.recall, for_leading + 2 * FRAME_TOKENS))
    least = max(LEAST_LINES, int(ALLOWANCES.best_match * request.free) + FRAME_TOKENS)
    return _Limits(most, min(most, least), for_leading)


def _leading(ranking: Ranking, strong: list[Match]) -> list[Match]:
    """The likeliest match, if that is a hit, and then those pointed at. Short lines must not take their room."""
    others, best = as_matches(ranking.pointed_at), max(strong, key=attrgetter("probability"), default=None)
    if not (best and best.is_hit):
        return others
    return [
        best,
        *(match for match in others if (match.position, match.start) != (best.position, best.start)),
    ]


def _is_out_of_sight(plan: Plan, history: SceneHistory, window: Collection[int], position: int) -> bool:
    """Whether a message is before the window, or is a call or a result that the window shortens."""
    entry = history.entries[position]
    is_step = entry.message.role == "tool" or bool(entry.message.tool_calls)
    return position not in window or (is_step and entry.tokens > plan.tool_cap)


def _gain(history: SceneHistory, matches: list[Match], window: Collection[int], spare: int) -> float:
    """The probability of the matches for which there is no room unless the window gives way."""
    outside = [match for match in matches if match.position not in window]
    spare -= FRAME_TOKENS  # For the dates and notes that the best matches are quoted with.
    sizes = accumulate(match.tokens + _later_tokens(history, match) for match in outside)
    return sum(match.probability for match, size in zip(outside, sizes, strict=True) if size > spare)


def _later_tokens(history: SceneHistory, match: Match) -> int:
    """About what the later words beside a hit will take. In a list of like items, that is more than the items do."""
    later = history.later_words(match.position) if match.is_hit else ()
    return sum(int(english_length(record.text)) // _CHARS_IN_A_TOKEN for record in later)


def _before_the_window(
    request: BuildRequest, plan: Plan, history: SceneHistory, ranking: Ranking
) -> list[Match]:
    """The last reply before a window that moves often, if it is tied to the question.

    A plain window would hold some of it.
    """
    if not (plan.moves_often and plan.start and request.query.weights and plan.last_turns_fit):
        return []
    entry = request.history.entries[plan.start - 1]
    position = history.positions.get(entry.key)
    if not position or not entry.message.is_final_reply:
        return []
    return list(passages_of(history, position)) if ranking.in_message(position)["is_tied"].any() else []


def _share_in(ranking: Ranking, positions: Collection[int]) -> float:
    """The part of the matches' probability that is in the messages at these positions."""
    inside = sum(match.probability for match in ranking.matches if match.position in positions)
    return inside and inside / float(ranking.found["probability"].sum())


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
