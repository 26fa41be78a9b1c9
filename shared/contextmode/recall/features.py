"""The named features that ranking weighs. Their weights are in `weights.toml`."""

import math
import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

from contextmode.recall import traits
from contextmode.recall.corpus import CorpusSnapshot, Similarities, Table
from contextmode.recall.evidence import REACH, Evidence
from contextmode.recall.gist import cosines, gist_of, standardised
from contextmode.recall.index import Positions, Scores, highest
from contextmode.recall.literal import LiteralMatches
from contextmode.recall.passages import english_length
from contextmode.recall.periods import within
from contextmode.recall.query import Query
from contextmode.text.sentences import split_sentences

Features = dict[str, NDArray[Any]]

# How much of a message's score comes from each of its neighbours, earliest first, and from itself. Earlier ones
# count for more, since an answer follows its question.
_NEARBY = np.array([0.4, 0.5, 0.7, 0.8, 1, 0.7, 0.5, 0.3, 0])
# In the overall order, the neighbours' words count for this much beside a passage's own.
_NEARBY_IN_ORDER = 0.6
# A sitting opens with news. The effect has halved after this many messages.
_OPENING_MESSAGES = 3
# Added to a length in tokens before its logarithm is taken, so that the shortest lines do not stand out.
_SHORT_LINE = 3
# A few sentences and a page, in tokens. Only between these does a message's length say anything.
_LONG_MESSAGE, _LONGEST_MESSAGE = 80, 500
# Most questions are between these lengths, in English characters.
_SHORT_QUERY, _LONG_QUERY = 25, 150
# A gist tells whether a passage is on the query's subject, and no more. So it counts up to so many standard deviations.
_SAME_SUBJECT = 1.5
# So many passages are the best matches, with a standard deviation of gist counting as this much of a match of words.
_BEST_MATCHES, _GIST_BESIDE_WORDS = 5, 0.1
# However sure the model of aims is, it reads this share of messages wrongly.
_ALWAYS_SOME_DOUBT = 0.03
# Below these odds, a literal match says next to nothing about a query.
_FAINT_ODDS = 0.2
# A comma or a stop with more to come. One that is inside a number or a name has no space after it, and one
# before a number is mostly inside a date.
_CLAUSE_END = re.compile(r"(?:[,;.!?،؟।]\s+|[，；。！？]\s*)[^\s\d]")


def passage_features(corpus: CorpusSnapshot, query: Query, evidence: Evidence, chosen: Positions) -> Features:
    """For each feature, its value for each of the `chosen` passages, which are in order.

    A feature that would be 0 for every passage, given the kind of query, is left out.
    """
    passages = corpus.passages.take(chosen)
    position, own_traits = passages["message"], passages["traits"]
    messages = corpus.messages.take(position)
    from_user, first_person = messages["from_user"], own_traits & traits.FIRST_PERSON > 0
    long_message = np.log(messages["tokens"].clip(_LONG_MESSAGE, _LONGEST_MESSAGE) / _LONG_MESSAGE)
    message_words = evidence.message_words
    features = _match_features(corpus, query, evidence, chosen, position, messages) | {
        # It adds something, and does not repeat what was said: this is what spreads recall over the evidence.
        "new_terms": np.log1p(passages["new_terms"]),
        # The less the words have found, the more that is all there is to go by.
        "new_terms_if_unmatched": np.log1p(passages["new_terms"]) / (1 + evidence.best_match),
        "lasting": messages["lasting"],
        "opens_a_sitting": _OPENING_MESSAGES / (_OPENING_MESSAGES + position - messages["sitting_start"]),
        "asks": own_traits & traits.ASKS > 0,
        "from_user": from_user,
        "length": np.log(passages["tokens"] + _SHORT_LINE),
        # A part of a long message is seldom needed, unless the message matches or the query asks for it.
        "long_message": long_message,
        "long_match": long_message * message_words[position] / (message_words.max() or 1),
        # A user's own words come before the code or the document that makes their message long.
        "opens_a_long_request": long_message * (from_user & (passages["start"] == 0)),
        "age": np.log(corpus.size - position),
    }
    if evidence.speaker or query.says_i:
        # Its speaker is the one whom the query names, or the user if the query says "I".
        features["by_subject"] = messages["speaker"] == evidence.speaker if evidence.speaker else from_user
        features["subject_on_self"] = features["by_subject"] & first_person
        features["subjects_words"] = features["by_subject"] * features["words"]
    if not query.says_you:
        # It speaks of the listener and not of its speaker, as praise and good wishes do.
        features["only_about_the_listener"] = (own_traits & traits.SECOND_PERSON > 0) & ~first_person
    if query.looks_back:
        features["long_answer_looked_back_on"] = long_answer = long_message * ~from_user
        if query.says_you:  # It asks what "you" said.
            features["by_assistant_asked"], features["long_answer_asked"] = ~from_user, long_answer
    if query.only_tells:
        # The passage too is a remark, and about its speaker.
        features["remark_on_self"] = first_person & (own_traits & (traits.SECOND_PERSON | traits.ASKS) == 0)
        features["lasting_for_a_remark"] = messages["lasting"] * from_user
    if query.wants_advice:
        features["preference_for_advice"] = messages["is_personal"]
        features["taste_for_advice"] = from_user & first_person & (own_traits & traits.TELLS_A_TASTE > 0)
        features["lasting_for_advice"] = messages["lasting"] * from_user
    if query.asks_when:
        features["time_for_when"] = own_traits & traits.TELLS_A_TIME > 0
    if query.asks_how_many:
        features["number_for_how_many"] = own_traits & traits.HAS_A_NUMBER > 0
    if query.periods:
        features["in_period"] = within(query.periods, messages["time"])
    if evidence.related is not None:  # The query is worth the wider searches.
        features |= _gist_features(corpus, query, evidence, chosen)
    if evidence.similarities:
        features |= _meaning_features(evidence.similarities, query, evidence, chosen)
    return features


def _match_features(
    corpus: CorpusSnapshot,
    query: Query,
    evidence: Evidence,
    chosen: Positions,
    position: Positions,
    messages: Table,
) -> Features:
    """How well a passage, and the messages around its own, match the query's words."""
    words, from_user, sitting = evidence.words[chosen], messages["from_user"], messages["sitting_start"]
    nearby, before = _around(evidence.fresh_words, position), position - 1
    overall, words_before = words + _NEARBY_IN_ORDER * nearby, evidence.message_words[before]
    follows_question = corpus.passages["traits"][messages["first_passage"] - 1] & traits.ASKS > 0
    features = {
        # It has the query's words: beside the best match, and beside a word that only one passage has.
        "words": words,
        "rare_words": np.log1p(words * evidence.best_match),
        # It is the best match, and that is a good one.
        "decisive_words": words**2 * math.log1p(evidence.best_match),
        "sitting_words": np.sqrt(np.bincount(sitting, words**2)[sitting]),
        "answers_a_match": words_before * follows_question,
        "replies_to_a_match": words_before * (corpus.messages["from_user"][before] & ~from_user),
        "asks_for_a_match": evidence.message_words[position + 1] * from_user,
        "continues_a_match": evidence.message_words[position - 2],
    }
    if not (query.only_tells or query.says_i):
        # The messages around it have the words. That says little for a remark, or a question about oneself.
        features["nearby_words_impersonal"] = nearby / max(nearby.max(), 1)
    if evidence.like_previous is not None:
        # It is like the turn before the query, which matters more the less the query says.
        features["like_previous_turn"] = np.sqrt(evidence.like_previous[chosen] / len(query.weights))
    if evidence.related is not None and evidence.second_hop is not None:
        overall += (related := evidence.related[chosen])
        features["related_words"] = np.sqrt(related)
        features["nearby_second_hop"] = np.sqrt(_around(evidence.second_hop, chosen))
    # Few passages do better on words, related words and neighbours together.
    features["place_in_order"] = place_in_order(overall)
    return features


def query_features(
    corpus: CorpusSnapshot, query: Query, evidence: Evidence, literal: LiteralMatches
) -> dict[str, float]:
    """The signs of whether a message asks about the past, or goes on with the work at hand."""
    size, latest = (
        english_length(query.text),
        corpus.passages_of(range(max(0, corpus.size - REACH), corpus.size)),
    )
    is_one_question = query.asks_at_once and len(split_sentences(query.text)) == 1
    return {
        "always": 1,
        "looks_back": query.looks_back,
        "asks": query.asks,
        "asks_at_once": query.asks_at_once,
        "only_tells": query.only_tells,
        "wants_advice": query.wants_advice,
        "asks_when_or_how_many": query.asks_when or query.asks_how_many,
        "names_a_speaker": evidence.names_a_speaker,
        "second_person": query.says_you,
        # A long message brings its own material, unless it is all one question. A very short one leans back.
        "is_long": 0 if is_one_question else math.log(max(1, size / _LONG_QUERY)),
        "is_short": math.log(max(1, _SHORT_QUERY / size)),
        "clauses": 0 if is_one_question else math.log1p(len(_CLAUSE_END.findall(query.text))),
        "leans_back": query.leans_back and not query.looks_back,
        "reacts": query.reacts and not query.looks_back,
        "worded_as_about_the_reply": _sureness(query.aim.reply),
        "worded_as_leaning": _sureness(query.aim.leans),
        "worded_as_about_the_past": _sureness(query.aim.recalls),
        # Words that were never said begin a new subject.
        "unknown_words": evidence.unknown,
        # One passage has most of its words.
        "covered": evidence.best / evidence.full_match,
        # Its words are few and everyday, as in "try again", so it has no subject of its own.
        "says_little": max(0, 1 - query.substance),
        "says_little_of_oneself": max(0, 1 - query.substance) * query.says_i,
        # It has a rare word that only a few passages hold.
        "points_at_a_passage": math.log1p(max(literal.odds.values(), default=0) / _FAINT_ODDS),
        # The latest messages match it as well as any do.
        "matches_latest": evidence.own_words[latest.start :].max() ** 2,
        "matches_previous_turn": evidence.in_previous**2,
    }


def _sureness(chance: float) -> float:
    """It grows as the doubt shrinks, so that an unsure reading, as of bare keywords, counts for little."""
    return -math.log(1 + _ALWAYS_SOME_DOUBT - chance)


def _gist_features(corpus: CorpusSnapshot, query: Query, evidence: Evidence, chosen: Positions) -> Features:
    asked = gist_of(evidence.asked)
    if not asked.any():
        return {}
    gists = corpus.gists.of(chosen)
    cosine = cosines(gists, asked)
    to_query, above_usual = standardised(cosine), np.zeros(corpus.index.size)
    above_usual[chosen] = np.maximum(to_query, 0)
    best = highest(evidence.words[chosen] + _GIST_BESIDE_WORDS * above_usual[chosen], _BEST_MATCHES)
    features = {
        "gist_cosine": cosine,
        "gist": np.minimum(to_query, _SAME_SUBJECT),
        "nearby_gist": np.sqrt(_around(above_usual**2, chosen)),
    }
    if len(best):  # The other items of a list resemble those that were found.
        to_best = standardised(cosines(gists, gists[best].mean(axis=0) - gists.mean(axis=0)))
        features["gist_of_best_matches"] = np.minimum(to_best, _SAME_SUBJECT)
    if query.asks_how_many:
        features["gist_for_how_many"] = features["gist"]
    return features


def _meaning_features(
    similarities: Similarities, query: Query, evidence: Evidence, chosen: Positions
) -> Features:
    meaning = similarities.to_query[chosen]
    nearby = _around(np.maximum(similarities.to_query, 0) ** 2, chosen)
    features = {
        "meaning": meaning,
        "nearby_meaning": np.sqrt(nearby),
        # When many rare words agree, as in a full name, an embedding can only blur the answer.
        "meaning_beside_words": meaning * math.log1p(evidence.best_match),
        # Small talk is near every question.
        "blandness": similarities.to_mean[chosen],
    }
    if query.only_tells or query.wants_advice:  # What bears on these seldom has any of their words.
        features["meaning_for_advice_or_a_remark"] = meaning
    if query.only_tells:  # It is nearer still to a remark.
        features["blandness_for_a_remark"] = features["blandness"]
    return features


def place_in_order(scores: Scores) -> Scores:
    """Minus the logarithm of each score's rank. Equal scores share their middle rank."""
    _, kind, counts = np.unique(-scores, return_inverse=True, return_counts=True)
    ranks: Scores = -np.log(counts.cumsum() - (counts - 1) / 2)
    return ranks[kind]


def _around(scores: Scores, places: Positions) -> Scores:
    """For each place, its own score and its neighbours' added up."""
    sums: Scores = np.correlate(scores, _NEARBY, "full")[places + REACH]
    return sums
