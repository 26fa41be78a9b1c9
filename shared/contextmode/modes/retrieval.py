"""Retrieval mode: the best documents for this turn, cut to their best paragraphs when room is short."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice, zip_longest
from typing import Any, NamedTuple, SupportsFloat

from contextmode.assemble.pack import OUTRANKED
from contextmode.blocks import Block, Offer, Outcome, PackOrder
from contextmode.distill.aim import aim_of
from contextmode.distill.rules import Rules
from contextmode.errors import InputError
from contextmode.modes.request import BuildRequest, Document
from contextmode.policy import Policy
from contextmode.recall.passages import english_length
from contextmode.recall.query import is_worded_as_question, searchable, weigh_fragments, weigh_terms
from contextmode.text.excerpts import Excerpts
from contextmode.text.quoting import label, quote
from contextmode.text.tokens import Tokenizer
from contextmode.view.history import SceneHistory

# What documents may take of the room, when the history wants all of it.
_SHARE_BESIDE_HISTORY = 0.7
# In tokens: the least that is worth showing of a document, and what its label and a message's frame cost.
_LEAST_PASSAGE, _LINE_OVERHEAD = 60, 16
# A document that scores less than this share of the best one's is weak: it has only the room that is left over.
_WEAK = 0.6
# A shorter text may well stand inside another by chance, so it counts as a repeat only if it is the same.
_LEAST_REPEAT_CHARS = 80
# A question with more words than this says what it is about, even if it has an "it".
_MOST_FOLLOW_UP_WORDS = 5
# A follow-up is searched with at most so many earlier questions, and so many characters from the start of each.
_EARLIER_QUESTIONS, _EARLIER_CHARS = 3, 300
# The question that named its subject is looked for in so many turns.
_TURNS_READ = 20
# A message of up to so many English characters may be a follow-up in any language, with no word to show it.
_BARE_CHARS = 24


class Passage(NamedTuple):
    """A document that was chosen."""

    place: int
    """Where it was in the list that was given."""
    text: str
    """Its text, with omissions marked if it was cut."""


def as_documents(items: Iterable[Any]) -> list[Document]:
    """From texts, `Document`s, (text, source, score) tuples or dicts with those keys."""
    if isinstance(items, str | Mapping | Document) or not isinstance(items, Iterable):
        items = [items]
    return [_as_document(item) for item in items]


def queries_for(question: str, history: SceneHistory, rules: Rules) -> list[str]:
    """What to retrieve with: the question, after the earlier ones that it leans on if it is a follow-up.

    "Singapore?" or "Is parking included?" may go on with a subject or open one, and gives a query for each.
    """

    def surely_leans(text: str) -> bool:
        words = sum(weight == 1 for weight in weigh_terms(text).values())
        return words <= _MOST_FOLLOW_UP_WORDS and rules.refers_back(searchable(text))

    def may_lean(text: str) -> bool:
        is_bare = english_length(searchable(text)) <= _BARE_CHARS and not is_worded_as_question(text)
        return ((is_bare or aim_of(text).goes_on) and bool(weigh_terms(text))) or surely_leans(text)

    return list(dict.fromkeys(_with_subject(question, history, leans) for leans in (surely_leans, may_lean)))


def _with_subject(question: str, history: SceneHistory, leans: Callable[[str], bool]) -> str:
    """A question, after the last that stood alone and the latest follow-ups since then."""
    if not leans(question):
        return question
    asked = (history.entries[start].message for start in reversed(history.turn_starts))
    earlier = (message.text for message in asked if message.role == "user" and message.text != question)
    texts = []
    # A "thanks" in between has no words to search for, and does not end the subject.
    for text in filter(weigh_terms, islice(earlier, _TURNS_READ)):
        texts.append(text[:_EARLIER_CHARS])
        if not leans(text[:_EARLIER_CHARS]):
            break
    del texts[_EARLIER_QUESTIONS - 1 : -1]
    return "\n".join([*reversed(texts), question])


def merge_results(
    found: Iterable[Sequence[Document]], policy: Policy, *, may_be_distances: bool = False
) -> list[Document]:
    """What several queries found: each one's best, then each one's second best, and so on.

    Their scores share no scale. Unless there is a floor to apply, a document scores 1, or 0 if it is weak in its list.
    """
    lists = []
    for documents in found:
        order = _hosts_order(documents, policy) if may_be_distances else _best_first(documents)
        ranked = {place: documents[place] for place in order}
        if policy.min_score is None:
            weak = _weak(ranked)
            ranked = {place: replace(d, score=float(place not in weak)) for place, d in ranked.items()}
        lists.append(ranked.values())
    return [document for row in zip_longest(*lists) for document in row if document is not None]


def select_passages(
    documents: Sequence[Document], question: str, policy: Policy, tokenizer: Tokenizer, limit: int
) -> list[Passage]:
    """The rules of retrieval mode, for a host's own document list. Given any document, at least one is kept."""
    places, _ = _choose(documents, _hosts_order(documents, policy), policy)
    places = places or [place for place, document in enumerate(documents) if document.text.strip()][:1]
    passages = _fit({place: documents[place] for place in places}, question, policy, tokenizer, limit)
    return passages or [Passage(place, document.text) for place, document in enumerate(documents[:1])]


def offer_documents(request: BuildRequest) -> Iterator[Offer]:
    documents, tokenizer = request.documents, request.tokenizer
    if not documents:
        return
    places, refused = _choose(documents, _best_first(documents), request.policy)
    # The tool loop is not counted, so that its steps do not change the passages. It leaves room for them.
    room = request.free - sum(entry.tokens for entry in request.turn[:1]) - 3 * _LINE_OVERHEAD
    room = max(room - request.history.offsets()[request.turn_start], int(_SHARE_BESIDE_HISTORY * room))
    chosen = {place: documents[place] for place in places}
    question = queries_for(request.question, request.history, request.rules)[0]
    passages = _fit(chosen, question, request.policy, tokenizer, room - _LINE_OVERHEAD * len(places))
    blocks = [_block(request, place, text, order) for order, (place, text) in enumerate(passages) if text]
    yield Offer(PackOrder.DOCUMENTS, blocks, "among the best documents")
    refused |= {place: OUTRANKED for place in places if place not in dict(passages)}
    for place, reason in refused.items():
        source = _source(request, place)
        block = Block(
            "retrieval", documents[place].text, scene=request.scene, source=source, section="documents"
        )
        yield Offer(PackOrder.DOCUMENTS, [block], reason, refused=True)


def _source(request: BuildRequest, place: int) -> str:
    return request.documents[place].source or str(request.labels["document"]).format(number=place + 1)


def _block(request: BuildRequest, place: int, text: str, order: int) -> Block:
    document = request.documents[place]
    source = _source(request, place)
    line = f"[{label(source)}] {quote(text)}\n"
    tokens = request.tokenizer.count(line)

    def shrink(limit: int) -> Block | None:
        excerpts = Excerpts(document.text, request.tokenizer.count)
        room = limit - request.tokenizer.count(f"[{label(source)}] \n")
        weights = request.query.fragments | request.query.weights
        while room > _LEAST_PASSAGE // 3 and (part := excerpts.matching(weights, room)):
            smaller = _block(request, place, part, order)
            if smaller.tokens <= limit:
                return smaller
            room -= smaller.tokens - limit
        return None

    block = Block(
        "retrieval", line, "background", request.scene, None, tokens, source, "documents", order=order
    )
    outcome: Outcome = "kept" if text == document.text else "shortened"
    return replace(block, outcome=outcome, cut_from=document.text, shrink=shrink)


def _score(document: Document) -> float | None:
    return None if document.score is None or math.isnan(document.score) else document.score


def _best_first(documents: Sequence[Document]) -> list[int]:
    """Higher scores first, on any scale. A document with no score keeps its place."""
    scores = {place: score for place, d in enumerate(documents) if (score := _score(d)) is not None}
    ranked = iter(sorted(scores, key=lambda place: -scores[place]))
    return [next(ranked) if place in scores else place for place in range(len(documents))]


def _hosts_order(documents: Sequence[Document], policy: Policy) -> Sequence[int]:
    """Best first. A framework's vector store may give distances, which a list in rising order is taken to hold."""
    scores = [score for score in map(_score, documents) if score is not None]
    is_ranked = policy.min_score is None and scores == sorted(scores)
    return range(len(documents)) if is_ranked else _best_first(documents)


def _weak(documents: Mapping[int, Document]) -> set[int]:
    """Of documents that are given best first, the places of those that score far worse than the best."""
    scores = {place: score for place, d in documents.items() if (score := _score(d)) is not None}
    best = next(iter(scores.values()), 0)
    # Distances, negated or not, grow away from zero as they get worse, while similarities shrink towards it.
    sizes = {place: sorted((abs(score), abs(best))) for place, score in scores.items()}
    return {place for place, (low, high) in sizes.items() if low < _WEAK * high or scores[place] * best < 0}


def _choose(
    documents: Sequence[Document], order: Iterable[int], policy: Policy
) -> tuple[list[int], dict[int, str]]:
    """The places of the best documents, and why each of the others is left out."""
    chosen: dict[int, str] = {}
    refused = {}
    for place in order:
        score, words = _score(documents[place]), " ".join(documents[place].text.casefold().split())
        if policy.min_score is not None and score is None and policy.missing_score == "drop":
            refused[place] = "it has no score"
        elif policy.min_score is not None and score is not None and score < policy.min_score:
            refused[place] = f"its score is under {policy.min_score}"
        elif not words or any(
            words == other or (len(words) > _LEAST_REPEAT_CHARS and words in other)
            for other in chosen.values()
        ):
            refused[place] = "it is empty or repeats a better document"
        elif len(chosen) == policy.passages:
            refused[place] = f"not among the best {policy.passages}"
        else:
            chosen[place] = words
    return list(chosen), refused


def _fit(
    chosen: dict[int, Document], question: str, policy: Policy, tokenizer: Tokenizer, limit: int
) -> list[Passage]:
    """Documents, given best first, within `limit` tokens. The weak ones go before any other is cut."""
    outscored = _weak(chosen)
    weak = {place: document.text for place, document in chosen.items() if place in outscored}
    strong = {place: document.text for place, document in chosen.items() if place not in weak}
    left = limit - sum(map(tokenizer.count, strong.values()))
    passages = _cut(strong, question, policy, tokenizer, limit)
    if weak and left >= min(_LEAST_PASSAGE, tokenizer.count(next(iter(weak.values())))):
        passages += _cut(weak, question, policy, tokenizer, left)
    return sorted(passages, key=lambda passage: list(chosen).index(passage.place))


def _cut(
    texts: dict[int, str], question: str, policy: Policy, tokenizer: Tokenizer, limit: int
) -> list[Passage]:
    """Texts within `limit` tokens: whole if they all fit, and otherwise each cut to what matches the question."""
    sizes = {place: tokenizer.count(text) for place, text in texts.items()}
    if sum(sizes.values()) <= limit:
        return [Passage(*item) for item in texts.items()]
    weights = weigh_fragments(question) | weigh_terms(question)
    passages: list[Passage] = []
    for place, text in texts.items():
        rest = [min(size, _LEAST_PASSAGE * 2) for size in list(sizes.values())[len(passages) + 1 :]]
        room = min(policy.passage_tokens, limit, max(limit - sum(rest), _LEAST_PASSAGE * 2))
        if sizes[place] > room:
            if room < _LEAST_PASSAGE and passages:
                break
            text = Excerpts(text, tokenizer.count).matching(weights, room)
        passages.append(Passage(place, text))
        limit -= tokenizer.count(text)
    return passages


def _as_document(item: Any) -> Document:
    if isinstance(item, Mapping):
        item = (item.get("text", item.get("content")), item.get("source"), item.get("score"))
    elif isinstance(item, Document):
        item = (item.text, item.source, item.score)
    text, source, score = (*item, None, None)[:3] if isinstance(item, tuple | list) else (item, None, None)
    if not isinstance(text, str) or not isinstance(score, SupportsFloat | None):
        raise InputError(
            "A document must be text, or a Document, tuple or dict of text, source and a numeric score."
        )
    return Document(text, None if source is None else str(source), None if score is None else float(score))
