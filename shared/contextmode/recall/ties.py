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
from contextmode.recall.passages import english_length
from contextmode.recall.query import Query

Flags = NDArray[np.bool_]

# A passage matches a message about the speakers if it scores this share of the message's words, counting those that
# nobody said, and related words too. For a long message, the worth of so many words that no other passage has will do.
_OF_THE_QUERY, _RARE_WORDS = 0.33, 1.8
# For any other message only its own words count, each once, and one word alone must be this share of them. "Blue"
# is no match for "Why is the sky blue?".
_MOST_OF_THE_QUERY = 0.6
# It also needs this part of the match that the previous turn is, or it is about another of the same kind.
_OF_THE_PREVIOUS = 0.6
# So many of the best need only half a match and this part of one such word, since a question may be right in a
# single word.
_BEST, _FOR_THE_BEST = 2, 0.3
# The user's own words need only the first part of a match for a message about them. They need the second
# once the subject has been found, since an update is brief: "The webinar has moved to Friday."
_OWN_WORDS, _OWN_UPDATE = 0.15, 0.5
# A match ties the short messages from two before it to four after it, and these have at most so many tokens.
_NEIGHBOURS, _SHORT_MESSAGE = np.arange(-2, 5), 120
# A passage is tied whatever its words if any of these features is above its value here.
_WITHOUT_WORDS = {
    "in_period": 0, "meaning": 2, "remark_on_self": 0, "lasting_for_a_remark": 0.5,
    "preference_for_advice": 0, "taste_for_advice": 0, "lasting_for_advice": 0.5,
}  # fmt: skip
# So is one with this much of the rare words of a match, or of the turn that the query follows.
_SECOND_HOP, _LIKE_PREVIOUS = 0.3, 0.8
# For a message about the speakers, so are the best by gist, from this cosine.
_SAME_GIST = 0.25
# A message of more terms than the first leaves that turn behind if the second share of them was never said.
_BARE_FOLLOW_UP, _NEW_SUBJECT = 2, 0.4
# A query has about one word worth searching for in so many English characters, and that has at most so many terms.
_CHARS_IN_A_WORD, _MOST_TERMS_IN_A_WORD = 8, 2.5


def tied(
    corpus: CorpusSnapshot,
    query: Query,
    evidence: Evidence,
    chosen: Positions,
    features: Features,
    need: float,
) -> tuple[Flags, bool]:
    """Whether each of the `chosen` passages is tied to the query, and whether the history has its subject at all."""
    words, related = features["words"], features.get("related_words", 0) ** 2
    scores, unit = words + related, evidence.unique_word / evidence.scale
    rare_words = _RARE_WORDS * unit * _terms_in_a_word(query)
    enough = min(_OF_THE_QUERY * evidence.full_match / evidence.scale, rare_words)
    for_one_word = min(_MOST_OF_THE_QUERY * evidence.full_match / evidence.scale, rare_words)
    held = evidence.words_held[chosen] / evidence.scale
    matches = held >= np.where(evidence.has_two_words[chosen], enough, for_one_word)

    is_about_us = query.is_about_us or evidence.names_a_speaker
    # The "I" of "How do I change a tyre?" is anyone. It is personal only if the chat has its subject.
    is_general = query.wants_advice and not (query.looks_back or evidence.names_a_speaker or matches.any())
    # The words of "try again" say what to do, and not what about.
    has_no_subject = need <= EVEN_NEED and (query.aim.is_the_reply or query.substance < 1)
    is_personal = is_about_us and not (is_general or has_no_subject)
    matches = scores >= enough if is_personal else matches & (not has_no_subject)
    if not query.looks_back:
        matches &= scores >= _OF_THE_PREVIOUS * evidence.in_previous

    # Where only parts of words were found, the rest of the query is mostly endings, which no match would have.
    has_only_parts = evidence.best and not evidence.weights
    for_the_best = 0 if has_only_parts else min(enough, _RARE_WORDS * unit) / 2
    best = highest(scores * (scores >= max(_FOR_THE_BEST * unit, for_the_best)), _BEST)
    best = best[: 0 if query.aim.is_the_reply else None]

    positions = corpus.passages["message"][chosen]
    is_tied: Flags = _with_their_context(corpus, positions[matches], positions[best])[positions]
    is_tied[best] = True
    if is_personal or matches.any():
        is_tied |= features["from_user"] & (scores >= (_OWN_WORDS if is_personal else _OWN_UPDATE) * enough)
    for name in _WITHOUT_WORDS.keys() & features.keys():
        is_tied |= features[name] > _WITHOUT_WORDS[name]
    if evidence.second_hop is not None and matches.any():
        is_tied |= evidence.second_hop[chosen] > _SECOND_HOP
    goes_on = len(query.weights) <= _BARE_FOLLOW_UP or evidence.unknown < _NEW_SUBJECT
    if evidence.like_previous is not None and goes_on and need <= EVEN_NEED:
        is_tied |= evidence.like_previous[chosen] > _LIKE_PREVIOUS
    has_subject = bool(is_tied.any() if is_personal else matches.any())
    if is_about_us and "gist_cosine" in features:
        is_tied[highest(features["gist_cosine"] * (features["gist_cosine"] >= _SAME_GIST), _BEST)] = True
    return is_tied, has_subject


def _terms_in_a_word(query: Query) -> float:
    """Outside English a word is searched for several times over, by its fragments or its characters and pairs."""
    if query.may_be_english and query.text.isascii():
        return 1
    weight = sum(query.weights[term] for term in query.spelt) + sum(query.fragments.values())
    return min(max(1, weight * _CHARS_IN_A_WORD / english_length(query.text)), _MOST_TERMS_IN_A_WORD)


def _with_their_context(corpus: CorpusSnapshot, matching: Positions, best: Positions) -> Flags:
    """For each message, whether it matches, is short and near a match, or replies to a match or to one of the best."""
    messages, own = corpus.messages, np.concatenate((matching, best))
    near = (matching[:, None] + _NEIGHBOURS).clip(0, corpus.size - 1)
    is_tied = np.zeros(corpus.size + 1, bool)
    is_tied[near] = messages["tokens"][near] <= _SHORT_MESSAGE
    is_tied[matching] = is_tied[own[messages["from_user"][own]] + 1] = True
    return is_tied
