"""Looking things up in a session's log: by words, by handle, and for the trace."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from datetime import UTC, datetime
from itertools import accumulate, chain, pairwise, takewhile
from typing import Any

from contextmode.assemble.prompt import Finding
from contextmode.assemble.shrink import shortened_note
from contextmode.blocks import MessageKey
from contextmode.distill.rules import load_rules
from contextmode.errors import InputError
from contextmode.messages import Message
from contextmode.modes.annotations import on_message
from contextmode.modes.searching import forgotten
from contextmode.recall.index import unpack_terms
from contextmode.recall.passages import quote_spans, readable, searchable_text, unpack_passages, with_headings
from contextmode.recall.query import make_query, searchable, weigh_terms
from contextmode.recall.search import search as search_corpus
from contextmode.records import Record
from contextmode.runtime import Scope
from contextmode.text.breaks import Span
from contextmode.text.excerpts import Excerpts
from contextmode.text.literal import holding
from contextmode.text.quoting import LABELS
from contextmode.text.terms import fragment_ids, has_unspaced_script
from contextmode.view.entry import Entry
from contextmode.view.history import SceneHistory
from contextmode.view.session_view import SessionView

# The tokens of one result of a search. A single passage may be longer, so that the match is never cut from it.
_HIT_TOKENS, _LONGEST_HIT = 300, 600
# The best passages that are grouped into messages, and checked for a literal match.
_PASSAGES_READ = 200
# A text of up to so many words, and so many terms, is also looked for letter by letter in every message.
_SHORT_WORDS, _SHORT_TERMS = 2, 8


def as_row(history: SceneHistory, position: int) -> dict[str, Any]:
    """An OpenAI-style dict with the message's time, turn and priority. `extend` takes it back."""
    message = history.entries[position].message
    return {
        **message.to_openai(),
        "at": message.at,
        "turn": history.turn_of(position),
        "priority": message.priority,
    }


def search(scope: Scope, text: str, limit: int) -> list[dict[str, Any]]:
    """The messages that best match a text, each cut to its matching passages. A literal match comes first."""
    text = scope.admit_data(text)
    query = make_query(
        text, load_rules(scope.policy.rule_files).asks_advice, scope.policy.local(datetime.now(UTC))
    )
    with _searched(scope) as history:
        ranking = search_corpus(history.snapshot(len(history.entries)), query, _PASSAGES_READ + limit)
        spans: dict[int, list[Span]] = {}
        hidden = set(forgotten(history, scope.address.session_id))
        for match in ranking.matches:
            if match.position not in hidden:
                spans.setdefault(match.position, []).append((match.start, match.end))
        # The index finds a phrase by its words. It cannot find a part of a word, or words that it skips.
        is_phrase = query.weights and (len(text.split()) > _SHORT_WORDS or len(query.weights) > _SHORT_TERMS)
        others = () if is_phrase else (at for at in reversed(range(len(history.entries))) if at not in hidden)
        literal = _literal(history, spans, text, limit) or _literal(history, others, text, limit)
        return [
            _hit(
                scope, history, position, literal.get(position, []) + spans.get(position, []), ranking.weights
            )
            for position in list(literal | spans)[: max(limit, 0)]
        ]


@contextmanager
def _searched(scope: Scope) -> Iterator[SceneHistory]:
    """The history that recall searches: the session's, or with `recall="user"` all of the user's."""
    with scope.read() as view:
        if scope.address.user_id is None or scope.policy.recall_scope != "user":
            yield view.history(scope.scene)
        else:
            with scope.runtime.views.read_user(scope.address, view, messages=True) as timeline:
                yield timeline.history(scope.scene)


def _literal(history: SceneHistory, positions: Iterable[int], text: str, most: int) -> dict[int, list[Span]]:
    """The first of the messages that hold a text, whatever its case, each with the passages where it is."""
    found: dict[int, list[Span]] = {}
    has_text = holding(text.strip())
    for position in positions if text.strip() else ():
        if spans := _spans_holding(history.entries[position], has_text):
            found[position] = spans
        if len(found) >= most:
            break
    return found


def _spans_holding(entry: Entry, has_text: Callable[[str], bool]) -> list[Span]:
    """The first passage of a message that holds a text, or the first two that hold it between them."""
    whole = searchable_text(entry.message)

    def holds(part: str) -> bool:
        return has_text(part) or ("\\" in part and has_text(_as_typed(entry.message, part)))

    if not holds(whole):
        return []
    spans = [(passage.start, passage.end) for passage in unpack_passages(entry.passages)]
    runs = chain(([span] for span in spans), map(list, pairwise(spans)))
    return next((run for run in runs if holds(whole[run[0][0] : run[-1][1]])), spans[:1])


def _hit(
    scope: Scope, history: SceneHistory, position: int, spans: list[Span], weights: Mapping[int, float]
) -> dict[str, Any]:
    """A message as `search` returns it, cut to as many of its spans as fit, which are given best first."""
    entry, mask, count = history.entries[position], scope.redactor.mask, scope.runtime.tokenizer.count
    message, is_mine = entry.message, entry.key[0] == scope.address.session_id
    text = searchable_text(message)
    content = whole = text if is_mine else searchable_text(message, mask)
    if entry.tokens > _HIT_TOKENS:
        if whole == text:  # Masking moves the spans.
            spans = list(dict.fromkeys(spans))
            sizes = accumulate(count(text[start:end]) for start, end in spans)
            fitting = len(list(takewhile(lambda size: size <= _HIT_TOKENS, sizes)))
            content = quote_spans(text, with_headings(text, spans[: max(1, fitting)]))
        if whole != text or count(content) > _LONGEST_HIT:
            content = Excerpts(content, count).matching(weights, _HIT_TOKENS)
    labels = LABELS["zh" if has_unspaced_script(content) else "en"]
    annotation = on_message(history, position, labels, scope.address.session_id, mask)
    notes = [
        "" if content == whole else shortened_note(entry if is_mine else entry.masked(mask)),
        annotation if is_mine else mask(annotation),
    ]
    content = readable(message, content) if "\\u" in content else content
    return {
        "role": message.role,
        "name": message.name,
        "content": " ".join(filter(None, [content if is_mine else mask(content), *notes])),
        "at": message.at,
        "handle": entry.handle if is_mine else None,
    }


def reopen(scope: Scope, handle: str) -> str:
    number = handle.strip().removeprefix("m") if isinstance(handle, str) else ""
    with scope.read() as view:
        history = view.history(scope.scene)
        position = (
            history.positions.get((scope.address.session_id, int(number)))
            if number.isdecimal() and len(number) < 20
            else None
        )
        if position is None:
            raise InputError(
                f"This scene has no message with the handle {handle!r}. Handles look like 'm12'."
            )
        message = history.entries[position].message
        return "\n".join(filter(None, [message.text, *(call.written() for call in message.tool_calls)]))


def locate(scope: Scope, question: str, text: str) -> tuple[Finding, MessageKey | None]:
    """Why a text is not in the prompt that was built for a question, and the message that holds it."""
    with scope.read() as view:
        found = _locate(scope, view, question, text)
        masked = scope.redactor.mask(text) if scope.policy.redact == "personal" else text
        if found is None and masked != text and _locate(scope, view, question, masked):
            return Finding("masked", f"it was stored as {masked}"), None
    if found is None and scope.policy.recall_scope == "user":
        with _searched(scope) as history:
            for position in _literal(history, reversed(range(len(history.entries))), text, 1):
                entry = history.entries[position]
                why = _why_not_recalled(scope, entry, question, text)
                found = Finding("outranked", f"it is in session {entry.key[0]!r}, and {why}"), entry.key
    return found or (Finding("never stored", "no message or fact of this session holds it"), None)


def _locate(
    scope: Scope, view: SessionView, question: str, wanted: str
) -> tuple[Finding, MessageKey | None] | None:
    elsewhere: Finding | None = None
    history, holds = view.history(scope.scene), holding(wanted)
    for key, item in reversed(view.items.items()):
        if not holds(_words(item)):
            continue
        sources = [key] if isinstance(item, Entry) else [(key[0], seq) for seq in item.sources]
        if item.scene not in (scope.scene, None):
            if elsewhere is None:
                elsewhere = Finding("another scene", f"it is in scene {item.scene!r}")
        elif view.retired.intersection(sources):
            elsewhere = Finding("retired", "its message was edited, removed or rewound")
        elif isinstance(item, Entry):
            turn = history.turn_of(history.positions[key])
            why = _why_not_recalled(scope, item, question, wanted)
            return Finding(
                "outranked", f"it is in turn {turn} ({item.handle}), outside the window, and {why}"
            ), key
        elif item.origin == "app":
            return Finding("outranked", "it is among the facts, but was replaced or had no room"), None
    return None if elsewhere is None else (elsewhere, None)


def _why_not_recalled(scope: Scope, entry: Entry, question: str, text: str) -> str:
    asked, spans = weigh_terms(question), _spans_holding(entry, holding(text.strip()))
    if scope.policy.recall_scope == "off":
        return "recall is off"
    if not spans:
        return "it is part of the reply's reasoning, which is never quoted"
    if not asked:
        return "the question has no words to search for"
    passages = [
        passage for passage in unpack_passages(entry.passages) if (passage.start, passage.end) in spans
    ]
    terms = {term for passage in passages for term in unpack_terms(passage.terms)}
    if not terms.isdisjoint(asked):
        return "it has words of the question, but too few to earn a place, or likelier text took the room"
    if not terms.isdisjoint(fragment_ids(searchable(question), if_unsure=True)):
        return "it shares only parts of words with the question, which were too little to earn a place"
    if scope.runtime.semantics.embedder:
        return "it shares no word with the question, and was not near enough in meaning"
    return "it shares no word with the question; an embedder may find it by its meaning"


def _words(item: Entry | Record) -> str:
    if isinstance(item, Record):
        return item.text
    written = " ".join([item.message.text, *(call.written() for call in item.message.tool_calls)])
    return f"{written} {_as_typed(item.message, written)}"


def _as_typed(message: Message, part: str) -> str:
    return readable(message, part).replace('\\"', '"')
