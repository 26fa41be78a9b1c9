"""Making one message smaller, with a visible mark."""

import json
import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

from contextmode.messages import Message, ToolCall, is_text_part, map_strings, to_json
from contextmode.recall.query import weigh_terms
from contextmode.text import outlines
from contextmode.text.excerpts import GAP, Excerpts
from contextmode.text.tokens import Tokenizer
from contextmode.view.entry import Entry

T = TypeVar("T")

SHORTENED = "[shortened"
_CACHED_FORMS = 12
_JSON_START = re.compile(r'\s*[\[{].{60,120}?[,:]\s*(?=["{\[])', re.DOTALL)


class Sized(NamedTuple):
    message: Message
    tokens: int
    complete: bool = True
    """False once it has lost more than a tool result's descriptive fields."""


def shortened_note(entry: Entry) -> str:
    return f"{SHORTENED}; handle {entry.handle}]" if entry.handle else f"{SHORTENED}]"


def least_tokens(entry: Entry, tokenizer: Tokenizer) -> int:
    """What a message costs with all of its content cut."""
    return _cached(entry, "least", lambda: min(entry.tokens, tokenizer.count_message(_emptied(entry))))


class Keep(NamedTuple):
    """What to favour when a message is cut."""

    about: str = ""
    """Words that the sentences worth keeping have."""
    json_opening: bool = False
    """JSON that is rewritten tersely still opens as it did, which shows the model its shape."""


_KEEP_ENDS = Keep()


def shorten(entry: Entry, limit: int, tokenizer: Tokenizer, keep: Keep = _KEEP_ENDS) -> Sized:
    """The message within `limit` tokens, or at its least if that is more."""
    if entry.tokens <= max(limit, least_tokens(entry, tokenizer)):
        return Sized(entry.message, entry.tokens)
    return _cached(entry, (limit, keep), lambda: _shorten(entry, limit, tokenizer, keep))


def identifiers_in(entry: Entry) -> list[tuple[str, str]]:
    """The identifiers of a tool result that is JSON, each with its field's name."""
    return _cached(
        entry, "identifiers", lambda: list(outlines.identifiers(outlines.parse(entry.message.text)))
    )


def excerpt(
    entry: Entry, limit: int, tokenizer: Tokenizer, weights: Mapping[int, float] = {}, *, ends: bool = False
) -> tuple[str, bool]:
    """The best of a message's text within `limit` tokens, and whether it is complete.

    With `weights` that is what matches them, and with `ends` or no weights its start and end as well.
    """
    text = entry.message.text
    if _cached(entry, "text", lambda: tokenizer.count(text)) <= limit:
        return text, True
    forms = _cached(entry, "forms", lambda: _terse_forms(entry, tokenizer))
    for form, tokens in forms:
        if tokens <= limit:
            return form, True
    # A list of bare identifiers that is itself cut says less than the first rows with their descriptions.
    name, form = (
        ("terse", forms[:2][-1][0]) if forms and not weights else ("whole", forms[0][0] if forms else text)
    )
    excerpts = _cached(entry, name, lambda: Excerpts(form, tokenizer.count))
    if weights and not ends:
        return excerpts.matching(weights, limit), False
    return excerpts.ends(limit, weights, notable=entry.message.role == "tool"), False


def _terse_forms(entry: Entry, tokenizer: Tokenizer) -> list[tuple[str, int]]:
    """All the data without punctuation; identifiers with what describes them; identifiers alone."""
    data = outlines.parse(entry.message.text) if entry.message.role == "tool" else None
    if not data:
        return []
    forms = [outlines.outline(form) for form in (data, outlines.identifying(data)) if form]
    return [
        (form, tokenizer.count(form)) for form in (*forms, outlines.listing(identifiers_in(entry))) if form
    ]


def _shorten(entry: Entry, limit: int, tokenizer: Tokenizer, keep: Keep) -> Sized:
    room = limit - least_tokens(entry, tokenizer) - 1
    while room > 0:
        message, complete = _within(entry, room, tokenizer, keep)
        tokens = tokenizer.count_message(message)
        if tokens <= limit:
            return Sized(message, tokens, complete)
        room -= tokens - limit
    return Sized(_emptied(entry), least_tokens(entry, tokenizer), False)


def _within(entry: Entry, room: int, tokenizer: Tokenizer, keep: Keep) -> tuple[Message, bool]:
    original = entry.message
    # Signed reasoning and media cannot be cut: they stay whole if they fit, or go.
    reasoning = original.reasoning if tokenizer.count(original.reasoning) <= room else ""
    room -= tokenizer.count(reasoning)
    media, omitted = [], set()
    for part in (part for part in original.parts if not is_text_part(part)):
        cost = tokenizer.count_part(part) + 1
        if cost <= room - min(room // 8, 50):
            media.append(part)
            room -= cost
        else:
            omitted.add(f"[{part.get('type')} omitted]")
    calls = []
    for number, call in enumerate(original.tool_calls):
        share = room // (len(original.tool_calls) - number)
        calls.append(_shorten_call(call, share, tokenizer))
        room -= tokenizer.count(calls[-1].arguments) - 1
    found = _JSON_START.match(original.text) if keep.json_opening and original.role == "tool" else None
    start = f"{found[0]} {GAP}".rstrip() if found and tokenizer.count(found[0]) < room else ""
    text, complete = excerpt(
        entry, room - tokenizer.count(start), tokenizer, weigh_terms(keep.about), ends=True
    )
    text = " ".join(
        filter(
            None,
            ["" if text.startswith(start[:20]) else start, text, *sorted(omitted), shortened_note(entry)],
        )
    )
    parts = ({"type": "text", "text": text}, *media) if media else ()
    message = replace(
        original, text=text, parts=parts, tool_calls=tuple(calls), reasoning=reasoning, shortened=True
    )
    return message, complete and not omitted and message.tool_calls == original.tool_calls


def _shorten_call(call: ToolCall, limit: int, tokenizer: Tokenizer) -> ToolCall:
    """Cut the long values in a call's arguments, which stay valid JSON."""
    if tokenizer.count(call.arguments) <= limit:
        return call
    arguments = json.loads(call.arguments) if outlines.parse(call.arguments) else {}
    for share in (limit // 2, limit // 8, 0):

        def cut(value: str, share: int = share) -> str:
            return (
                value if len(value) < 100 else Excerpts(value, tokenizer.count).ends(share) + f"{SHORTENED}]"
            )

        text = to_json(map_strings(arguments, cut))
        if tokenizer.count(text) <= limit:
            return call._replace(arguments=text)
    return call._replace(arguments="{}")


def _emptied(entry: Entry) -> Message:
    calls = tuple(call._replace(arguments="{}") for call in entry.message.tool_calls)
    return replace(
        entry.message, text=shortened_note(entry), parts=(), tool_calls=calls, reasoning="", shortened=True
    )


def _cached(entry: Entry, key: Any, make: Callable[[], T]) -> T:
    if entry.cache is None:
        entry.cache = {}
    if key not in entry.cache:
        if len(entry.cache) > _CACHED_FORMS:
            entry.cache = {name: form for name, form in entry.cache.items() if isinstance(name, str)}
        value = make()
        entry.cache[key] = value
    form: T = entry.cache[key]
    return form
