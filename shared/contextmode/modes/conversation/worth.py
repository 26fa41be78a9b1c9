"""Which matches earn a place in the prompt, and which of those are worth more than the window.

A passage's *worth* is its probability of being needed, scaled from its own size to the free budget. *Doubt* is
the probability that the question does not need the past at all. The bars rise with it, so a follow-up recalls
little. The numbers were chosen on the chats of `benchmarks/ordinary.py` and the retention suites.
"""

from itertools import compress
from typing import NamedTuple

import numpy as np

from contextmode.modes.request import BuildRequest
from contextmode.recall.index import Index
from contextmode.recall.matches import EVEN_NEED, HIT, Match, Ranking, as_matches
from contextmode.recall.query import Query
from contextmode.recall.ties import Flags
from contextmode.view.history import SceneHistory

# The least worth that is quoted at all, with no doubt and on a sure follow-up. Below the first a passage is
# padding. The second is what it takes to pay for text that no provider can cache.
_LEAST_WORTH_ASKED, _LEAST_WORTH = 0.003, 0.14
# Beyond this free budget, more room makes a follow-up no readier to quote.
_AMPLE_BUDGET = 24_000
# Above this doubt a passage must be tied to the question, and short lines begin to need a probability.
_SOME_DOUBT = 0.33
# A passage of under so many tokens is cheap enough to be worth quoting on the faintest chance, and each one that
# is beside the point distracts the model, whatever the budget. So on a sure follow-up it needs this probability.
_ONE_LINER, _FOR_A_LINE = 80, 0.01
# What a user is like is all in such lines, so where that matters the bar is only this part of it.
_FOR_PERSONAL = 0.1
# At even odds: the worth of the window's oldest turns, and the probability that pushing them out must gain to
# pay for the provider's cache. Both rise steeply with the odds of a follow-up.
_WINDOW_WORTH, _LEAST_GAIN = 0.015, 0.015
# Up to this doubt, recall may take its whole allowance. Above it, the window keeps a part in proportion.
_NO_REAL_DOUBT = 0.2
# Whatever the user once said of themselves might bear on a remark, so only so many short lines are quoted for one.
_LINES_FOR_A_REMARK = 28
# Evidence is spread thin only about people or the past. Where the wording makes the past less likely than the first,
# any other message has just its best matches: the second share of the free budget, or else so many tokens.
_MAY_RECALL, _FOR_ITS_OWN_SUBJECT, _FEW_PASSAGES = 0.15, 0.2, 700
# With no hit, the odds of a follow-up lengthen in proportion if no passage has this probability.
_STANDS_OUT = 0.1
# The search has found all that there is when the hits hold the first share of the evidence, and the question's
# words are in no more than the second share of all passages.
_DECISIVE, _RARE = 0.6, 0.1
# Or they are, and a literal match has this probability.
_SURELY_MEANT = 0.8
# Then, as when it has found nothing or the question is about the world, a passage needs this much of a match.
_SOME_WORDS = 0.2
# Or it needs the first probability for each token, and the second part of what an even spread would give it.
_LIKELY_FOR_ITS_SIZE, _OF_AN_EVEN_SPREAD = 2e-5, 0.5


class Weighed(NamedTuple):
    useful: list[Match]
    """The matches that may use the room that the window leaves, best first."""
    strong: list[Match]
    """Those of them that may push the window out."""
    least_gain: float
    """The probability that doing so must gain."""
    share: float
    """The part of recall's allowance that they may then take."""


def weigh(
    request: BuildRequest, ranking: Ranking, history: SceneHistory, size: int, *, is_answered: bool
) -> Weighed:
    """Sort by what they earn the matches among a history's first `size` messages.

    `is_answered` says that the evidence is in hand already.
    """
    found, query = ranking.found, request.query
    probability, tokens = found["probability"], found["tokens"]
    if is_answered:  # Words such as "first" and "ask" have hits everywhere.
        earns = probability >= _STANDS_OUT / 2
    else:
        earns = _is_not_padding(query, ranking, history.snapshot(size).index, history.offsets()[size] or 1)
    odds = (1 - ranking.need) / max(ranking.need, 1e-6)
    if not ranking.names_a_speaker and not (found["strength"] >= HIT).any(where=earns):
        odds *= max(1, _STANDS_OUT / probability.max(initial=1e-6, where=earns))
    doubt, worth = odds / (1 + odds), probability * request.free / tokens.clip(1)

    earns &= worth >= _LEAST_WORTH_ASKED + _LEAST_WORTH * max(1, request.free / _AMPLE_BUDGET) * doubt**2
    if doubt > _SOME_DOUBT:
        for_a_line = _FOR_A_LINE * (doubt - _SOME_DOUBT) / (1 - _SOME_DOUBT)
        for_a_line *= _FOR_PERSONAL if _is_personal(query) else 1
        earns &= found["is_tied"] | ranking.names_a_speaker
        earns &= (tokens >= _ONE_LINER) | (probability >= for_a_line)
    if query.only_tells:
        earns &= (tokens >= _ONE_LINER) | ((earns & (tokens < _ONE_LINER)).cumsum() <= _LINES_FOR_A_REMARK)
    is_about_people = ranking.names_a_speaker or query.is_about_us or query.wants_advice
    if not is_about_people and query.aim.recalls < _MAY_RECALL:
        earns &= (tokens * earns).cumsum() - tokens < max(_FEW_PASSAGES, _FOR_ITS_OWN_SUBJECT * request.free)
    useful = as_matches(found.compress(earns))
    strong = list(compress(useful, (worth[earns] >= _WINDOW_WORTH * odds**4).tolist()))
    return Weighed(useful, strong, _LEAST_GAIN * odds**2, min(1, (1 - doubt) / (1 - _NO_REAL_DOUBT)))


def _is_not_padding(query: Query, ranking: Ranking, index: Index, tokens: int) -> Flags:
    """Rule out the long tail of faint matches, unless the evidence may well be spread thin."""
    found = ranking.found
    probability, strength, decisive = found["probability"], found["strength"], _DECISIVE * ranking.need
    is_likely: Flags = probability >= max(_LIKELY_FOR_ITS_SIZE, _OF_AN_EVEN_SPREAD / tokens) * found["tokens"]
    # A passage that an embedder is sure of is as good as a hit.
    in_hits = probability.sum(where=(strength >= HIT) | (probability > decisive))
    is_about_the_world = ranking.need > EVEN_NEED and not (query.is_about_us or query.wants_advice)
    # So is a literal match that chance can hardly explain, however unlike the usual evidence it looks.
    is_found = in_hits > decisive or ranking.pointed_at["probability"].max(initial=0) > _SURELY_MEANT
    if is_found and _has_rare_words(query, index):
        is_likely &= found["is_tied"] | ranking.names_a_speaker
    elif ranking.names_a_speaker or (ranking.has_subject and not is_about_the_world):
        return np.ones(len(found), bool)
    return is_likely | (strength >= _SOME_WORDS)


def _has_rare_words(query: Query, index: Index) -> bool:
    # Framing words and single Chinese characters, which weigh less, are everywhere.
    words = {term: weight for term, weight in query.weights.items() if weight >= 1}
    return bool((index.search(words)[0] > 0).mean() <= _RARE)


def _is_personal(query: Query) -> bool:
    """Whether the reply may draw on what the user is like: it is advice, or answers a remark or a question on them."""
    return query.wants_advice or query.only_tells or (query.asks and query.says_i)
