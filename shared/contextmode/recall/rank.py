"""Ranking earlier passages by how likely they are to be needed, for each token that they cost.

Each model in `weights.toml` shares out one unit of need among the passages, by the softmax of its weighted
features. The models are then mixed by adding their shares, so a passage that any of them is sure of is kept
whatever the others make of it.
"""

import math
import tomllib
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from contextmode.recall.corpus import CorpusSnapshot, Similarities, Table
from contextmode.recall.evidence import REACH, Evidence, gather, widen
from contextmode.recall.features import Features, passage_features, place_in_order, query_features
from contextmode.recall.index import Positions, Scores, highest
from contextmode.recall.literal import literal_matches
from contextmode.recall.matches import Ranking, match_table
from contextmode.recall.periods import within
from contextmode.recall.query import Query
from contextmode.recall.ties import Flags, tied

WEIGHTS_FILE = Path(__file__).with_name("weights.toml")
WEIGHTS: dict[str, dict[str, float]] = tomllib.loads(WEIGHTS_FILE.read_text("utf-8"))

# The part of a question's need that goes by words alone, and by meaning alone. The full model expects what its
# training data had, such as short messages from the user. These keep a plain match from being lost to that.
_ONE_SIGNAL = 0.02
# The part of an ordinary turn's reply that draws on anything before the latest turn.
_FOLLOW_UP_NEED = 0.3
# The part that a reranker shares out. A passage's share of that is one over its rank.
_RERANKER_PART = 0.5
# Where a question about the past is less likely than this, the wider searches are not worth their time.
_WORTH_WIDENING = 0.1
# A remark asks for nothing, so its need is at most this. Its wording says little about what it depends on, but an
# embedder can find that, and then it has this need in full.
_REMARK_NEED = 0.5
# A line costs little and a miss a lot, so these odds against chance are enough for a literal match.
_LITERAL_ODDS = 0.24
# What quoting a passage costs beside its text, in tokens: its share of the dates and the speakers' names.
_QUOTING = 4
# In a history with more passages than this, or than the room could hold, only the likeliest are weighed.
_MOST_WEIGHED = 2000
# In tokens: a short passage, and about the least that a run of them averages.
_SHORT_PASSAGE, _SHORTEST_LINE = 20, 10
# The likeliest are, by these shares: the best matches, the users' best, those whose neighbours come too, the latest.
_BEST, _BEST_OF_USERS, _WITH_NEIGHBOURS, _LATEST = 0.3, 0.2, 0.03, 0.1
# The nearness of an embedding, in standard deviations, that is as good as a full match of words.
_FULL_MEANING = 4
# From this nearness, the nearest passage is worth a line as a literal match is. Need goes by words, and is low for
# a question that shares none with its answer.
_NEAREST_MEANING = 3
# The part of a full match that it is worth to have been said at a time that the query names.
_NAMED_TIME = 0.5


def rank(
    corpus: CorpusSnapshot, query: Query, hidden: Sequence[int], room: int, previous: range = range(0)
) -> Ranking:
    """The best passages, enough to fill `room` tokens however unlikely they are.

    Messages at `hidden` positions count as evidence, but are not returned. `previous` has the positions of the
    turn that the query follows.
    """
    if not corpus.size or not query.weights:
        return Ranking()
    evidence = gather(corpus, query, previous)
    literal = literal_matches(corpus, query, evidence)
    signs = query_features(corpus, query, evidence, literal)
    need = 1 / (1 + math.exp(-sum(weight * signs[name] for name, weight in WEIGHTS["need"].items())))
    if query.only_tells:
        need = _REMARK_NEED if evidence.similarities else min(need, _REMARK_NEED)
    if query.aim.is_the_reply:
        need = min(need, 1 - query.aim.reply)
    if need >= _WORTH_WIDENING:
        evidence = widen(corpus, evidence)
    chosen = candidates(corpus, query, evidence, room)
    features, passages = passage_features(corpus, query, evidence, chosen), corpus.passages.take(chosen)
    is_tied, has_subject = tied(corpus, query, evidence, chosen, features, need)
    as_a_follow_up = (1 - need) * _FOLLOW_UP_NEED
    probabilities = need * for_a_question(features) + as_a_follow_up * _shares(WEIGHTS["follow_up"], features)
    # What people said of themselves may answer a question about them in any words. Nothing else is guessed at.
    if not (evidence.names_a_speaker or (query.is_about_us and (query.looks_back or has_subject))):
        probabilities *= is_tied

    is_hidden = np.zeros(corpus.size, bool)
    is_hidden[np.asarray(hidden, np.intp)] = True
    costs = passages["tokens"] + _QUOTING
    worth = probabilities / costs * (~is_hidden[passages["message"]] & (passages["end"] > 0))
    best = highest(worth, 1 + room // _SHORTEST_LINE)
    best = best[: costs[best].cumsum().searchsorted(room) + 1]
    strength = np.maximum(features["words"], features.get("meaning", 0) / _FULL_MEANING)
    found = match_table(passages.take(best), probabilities[best], strength[best], is_tied[best])
    odds = (need + as_a_follow_up) * np.fromiter(literal.odds.values(), float)
    holders = match_table(corpus.passages.take(list(literal.odds)), odds / (1 + odds))
    holders = holders.compress((odds >= _LITERAL_ODDS) & ~is_hidden[holders["position"]])
    weights = evidence.weights | literal.terms if len(holders) else evidence.weights
    if evidence.similarities and not query.aim.is_the_reply:
        holders = np.append(holders, _nearest(corpus, evidence.similarities, is_hidden))
    return Ranking(found, need, weights, evidence.names_a_speaker, has_subject, holders)


def _nearest(corpus: CorpusSnapshot, similarities: Similarities, is_hidden: Flags) -> Table:
    """A row for the passage that is nearest in meaning, if it stands out. It has no words to be cut to."""
    nearness = similarities.to_query * ~is_hidden[corpus.passages["message"]]
    nearest = highest(nearness * (nearness >= _NEAREST_MEANING), 1)
    return match_table(corpus.passages.take(nearest), np.zeros(len(nearest)), strength=0)


def reranked(found: Table, scores: Sequence[float]) -> Table:
    """A ranking's rows in a new order, given a reranker's scores for the first of them.

    Rerankers score on any scale, so only their order is used: it shares out part of the probability anew.
    """
    found = found.copy()
    read, shares = found["probability"][: len(scores)], np.exp(place_in_order(np.array(scores)))
    read += _RERANKER_PART * (read.sum() * shares / shares.sum() - read)
    order: Positions = np.argsort(-found["probability"] / (found["tokens"] + _QUOTING), stable=True)
    return found.take(order)


def for_a_question(features: Features) -> Scores:
    """Each passage's share of the evidence for a question about the past."""
    alone = ["words_alone", "meaning_alone"] if "meaning" in features else ["words_alone"]
    full = _shares(WEIGHTS["question_with_embedder" if "meaning" in features else "question"], features)
    return full + _ONE_SIGNAL * sum(_shares(WEIGHTS[model], features) - full for model in alone)


def _shares(weights: Mapping[str, float], features: Features) -> Scores:
    names = [name for name in weights if name in features]
    scores = np.array([weights[name] for name in names]) @ np.array([features[name] for name in names], float)
    odds: Scores = np.exp(scores - scores.max())
    return odds / float(odds.sum())


def candidates(corpus: CorpusSnapshot, query: Query, evidence: Evidence, room: int = 0) -> Positions:
    """The passages worth weighing, in order. Bounding them keeps a build's cost flat in a long history."""
    size, most = corpus.index.size, max(_MOST_WEIGHED, room // _SHORT_PASSAGE)
    if size <= most:
        return np.arange(size)
    others = ((evidence.related, 1), (evidence.second_hop, 0.5), (evidence.like_previous, 0.5))
    scores = evidence.words + sum(weight * found for found, weight in others if found is not None)
    if evidence.similarities:
        scores += np.maximum(evidence.similarities.to_query, 0) / _FULL_MEANING
    if query.periods:
        scores += _NAMED_TIME * within(query.periods, corpus.messages["time"])[corpus.passages["message"]]
    positions, messages = corpus.passages["message"], corpus.messages
    best, latest = highest(scores, int(_BEST * most)), int(_LATEST * most)
    # Long answers have many more passages than the users' messages, and each is far less likely to be needed.
    best_of_users = highest(scores * messages["from_user"][positions], int(_BEST_OF_USERS * most))
    neighbours = positions[best[: int(_WITH_NEIGHBOURS * most)], None] + np.arange(-REACH, REACH + 1)
    is_chosen = np.zeros(size, bool)
    is_chosen[best] = is_chosen[best_of_users] = is_chosen[size - latest :] = True
    is_chosen[messages["first_passage"][neighbours.clip(0, corpus.size - 1)]] = True
    is_chosen[corpus.latest_personal(latest)] = True
    return is_chosen.nonzero()[0]
