"""Which matches earn a place in the prompt, and which of those are worth more than the window.

A passage's *worth* is its probability of being needed, scaled from its own size to the free budget. *Doubt* is
the probability that the question does not need the past at all. The bars rise with it, so a follow-up recalls
little. The numbers were chosen on the even-numbered chats of `benchmarks/ordinary.py` and the retention suites.
"""

from typing import NamedTuple

from contextmode.modes.request import BuildRequest
from contextmode.recall.index import Index
from contextmode.recall.query import Query
from contextmode.recall.rank import Match, Ranking

# The least worth that is quoted at all, with no doubt and on a sure follow-up. Below the first a passage is
# padding. The second is what it takes to pay for text that no provider can cache.
_LEAST_WORTH_ASKED, _LEAST_WORTH = 0.003, 0.14
# Beyond this free budget, more room makes a follow-up no readier to quote.
_AMPLE_BUDGET = 24_000
# A passage of under so many tokens is cheap enough to be worth quoting on the faintest chance, and each one that
# is beside the point distracts the model. So it must have a probability that rises from nothing at even odds, to
# so many tokens' share of the budget on a sure follow-up. What a user is like is all in such lines, so for advice
# the bar is only a part of that.
_ONE_LINER, _LINE_TOKENS, _FOR_PERSONAL = 60, 50, 0.1
# At even odds: the worth of the window's oldest turns, and the probability that pushing them out must gain to
# pay for the provider's cache. Both rise steeply with the odds of a follow-up.
_WINDOW_WORTH, _LEAST_GAIN = 0.03, 0.05
# Up to this doubt, recall may take its whole allowance. Above it, the window keeps a part in proportion.
_NO_REAL_DOUBT = 0.2
# The odds of a follow-up lengthen by the first factor if no passage has the question's words, and in proportion
# if none has the second probability.
_WITHOUT_A_HIT, _STANDS_OUT = 2, 0.1
# The long tail of faint matches is padding when the hits hold less of the evidence than the first share, since
# the search then found nothing to go by. It is also when they hold more than the second, and the question's
# words are in no more than the third share of all passages, since the search then found all that there is.
_FEEBLE, _DECISIVE, _RARE = 0.05, 0.6, 0.1
# A match is faint below this probability.
_FAINT = 0.01


class Weighed(NamedTuple):
    useful: list[Match]
    """The matches that may use the room that the window leaves, best first."""
    strong: list[Match]
    """Those of them that may push the window out."""
    least_gain: float
    """The probability that doing so must gain."""
    share: float
    """The part of recall's allowance that they may then take."""


def weigh(request: BuildRequest, ranking: Ranking, index: Index, *, is_answered: bool) -> Weighed:
    """Sort a ranking's matches by what they earn. `is_answered` says that the evidence is in hand already."""
    matches = ranking.matches
    if is_answered:  # Words such as "first" and "ask" have hits everywhere.
        matches = [match for match in matches if match.probability >= _STANDS_OUT / 2]
    elif _tail_is_padding(request, ranking, index):
        matches = [match for match in matches if match.is_hit or match.probability >= _FAINT]
    odds = (1 - ranking.need) / max(ranking.need, 1e-6)
    if not any(match.is_hit for match in matches):
        best = max((match.probability for match in matches), default=0)
        odds *= max(_WITHOUT_A_HIT, _STANDS_OUT / max(best, 1e-6))
    doubt = odds / (1 + odds)
    least = _LEAST_WORTH_ASKED + _LEAST_WORTH * max(1, request.free / _AMPLE_BUDGET) * doubt**2
    window = _WINDOW_WORTH * odds**4
    for_a_line = _LINE_TOKENS / request.free * (2 * doubt - 1)
    for_a_line *= _FOR_PERSONAL if _is_personal(request.query) else 1
    useful = [
        match
        for match in matches
        if match.probability * request.free >= least * match.tokens
        and (
            match.tokens >= _ONE_LINER or match.probability >= min(for_a_line, _FAINT if match.is_hit else 1)
        )
    ]
    strong = [match for match in useful if match.probability * request.free >= window * match.tokens]
    return Weighed(useful, strong, _LEAST_GAIN * odds**2, min(1, (1 - doubt) / (1 - _NO_REAL_DOUBT)))


def _tail_is_padding(request: BuildRequest, ranking: Ranking, index: Index) -> bool:
    # A passage that an embedder is sure of is as good as a hit.
    in_hits = sum(
        m.probability for m in ranking.matches if m.is_hit or m.probability > _DECISIVE * ranking.need
    )
    if in_hits < _FEEBLE * ranking.need:
        return request.query.vector is None and not _is_personal(request.query)  # These need no words.
    if in_hits <= _DECISIVE * ranking.need:
        return False
    # Framing words and single Chinese characters, which weigh less, are everywhere.
    words = {term: weight for term, weight in request.query.weights.items() if weight >= 1}
    return bool((index.search(words)[0] > 0).mean() <= _RARE)


def _is_personal(query: Query) -> bool:
    """Whether the reply may draw on what the user is like: it is to give advice, or to answer a remark."""
    return query.wants_advice or query.only_tells
