"""Which passages have more to do with a query than chance gives.

Ranking always puts some passage first, and in a long history one will share a word with any message: "What does
tachycardia mean?" finds every "mean". Ties are judged on an absolute scale, so a new subject has next to none.
"""

import numpy as np
from numpy.typing import NDArray

from contextmode.recall.corpus import CorpusSnapshot
from contextmode.recall.evidence import Evidence
from contextmode.recall.features import Features
from contextmode.recall.index import Positions, highest
from contextmode.recall.matches import EVEN_NEED
from contextmode.recall.query import Query

Flags = NDArray[np.bool_]

# A passage matches if it has this share of the query's words, counting those that nobody said. For a long query it
# is enough to have the worth of so many words that no other passage has.
_OF_THE_QUERY, _RARE_WORDS = 0.33, 1.8
# It also needs this part of the match that the previous turn is, or it is about another of the same kind.
_OF_THE_PREVIOUS = 0.6
# So many of the best need only this part of one such word, since a question may be right in a single word. Their
# related words always count in full, and half a match will do.
_BEST, _FOR_THE_BEST = 2, 0.3
# For a message about its writer, the user's own words need only this part of a match.
_OWN_WORDS = 0.15
# For any other message, related words count for this much. They find a whole field, and it names one thing.
_RELATED_IF_IMPERSONAL = 0.3
# A match ties the short messages from two before it to four after it, and these have at most so many tokens.
_NEIGHBOURS, _SHORT_MESSAGE = np.arange(-2, 5), 120
# A passage is tied whatever its words if any of these features is above its value here.
_WITHOUT_WORDS = {
    "in_period": 0, "meaning": 2, "remark_on_self": 0, "lasting_for_a_remark": 0.5,
    "preference_for_advice": 0, "taste_for_advice": 0, "lasting_for_advice": 0.5,
}  # fmt: skip
# So is one with this much of the rare words of a match, or of the turn that the query follows.
_SECOND_HOP, _LIKE_PREVIOUS = 0.3, 0.8
# A message of more terms than the first leaves that turn behind if the second share of them was never said.
_BARE_FOLLOW_UP, _NEW_SUBJECT = 2, 0.4


def tied(
    corpus: CorpusSnapshot,
    query: Query,
    evidence: Evidence,
    chosen: Positions,
    features: Features,
    need: float,
) -> Flags:
    """Whether each of the `chosen` passages is tied to the query."""
    is_personal = query.is_about_us or query.wants_advice or evidence.names_a_speaker
    enough = min(_OF_THE_QUERY * evidence.full_match, _RARE_WORDS * evidence.unique_word) / evidence.scale
    if not query.looks_back:
        enough = max(enough, _OF_THE_PREVIOUS * evidence.in_previous)
    words, related = features["words"], features.get("related_words", 0) ** 2
    matches = words + related * (1 if is_personal else _RELATED_IF_IMPERSONAL) >= enough
    best = highest(scores := words + related, _BEST)
    one_word = _FOR_THE_BEST * evidence.unique_word / evidence.scale
    best = best[scores[best] >= max(one_word, enough / 2)]

    positions = corpus.passages["message"][chosen]
    is_tied: Flags = _with_their_context(corpus, positions[matches], positions[best])[positions]
    if is_personal:
        is_tied |= features["from_user"] & (scores >= _OWN_WORDS * enough)
    for name in _WITHOUT_WORDS.keys() & features.keys():
        is_tied |= features[name] > _WITHOUT_WORDS[name]
    if evidence.second_hop is not None and scores.max() >= enough:
        is_tied |= evidence.second_hop[chosen] > _SECOND_HOP
    goes_on = len(query.weights) <= _BARE_FOLLOW_UP or evidence.unknown < _NEW_SUBJECT
    if evidence.like_previous is not None and goes_on and need <= EVEN_NEED:
        is_tied |= evidence.like_previous[chosen] > _LIKE_PREVIOUS
    return is_tied


def _with_their_context(corpus: CorpusSnapshot, matching: Positions, best: Positions) -> Flags:
    """For each message, whether it is at one of these positions, replies to one, or is short and near a match."""
    messages, own = corpus.messages, np.concatenate((matching, best))
    near = (matching[:, None] + _NEIGHBOURS).clip(0, corpus.size - 1)
    is_tied = np.zeros(corpus.size + 1, bool)
    is_tied[near] = messages["tokens"][near] <= _SHORT_MESSAGE
    is_tied[own] = is_tied[own + messages["from_user"][own]] = True
    return is_tied
