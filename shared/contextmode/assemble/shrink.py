"""Making one message smaller, with a note that says so."""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any, NamedTuple

from contextmode.messages import Message, ToolCall, map_strings, to_json
from contextmode.parts import Part, is_media, kind_of
from contextmode.recall.query import weigh_terms
from contextmode.text import logs, outlines
from contextmode.text.excerpts import Excerpts
from contextmode.text.step_words import OUTPUT_OPENING
from contextmode.text.structure import shorten_data
from contextmode.text.tokens import Tokenizer
from contextmode.text.units import GAP
from contextmode.view.entry import Entry

SHORTENED = "[shortened"
"""How the note at the end of a shortened message starts."""

# Shortening reads a text whole if it has at most these characters, or these for each token that it may write.
# Of a longer one it reads a part of that. So an old result of megabytes costs no more than one of pages.
_LEAST_CHARS_READ, _CHARS_READ_PER_TOKEN, _PART_READ = 50_000, 100, 0.2
# An entry remembers this many results. Each is no larger than the room that it was made for.
_CACHED_FORMS = 12
# A result with more identifiers than this is a table to search, and not a list to pick from.
MOST_IDENTIFIERS = 60
# A result with at least this many lines is cut by lines, and any other by sentences.
_LOG_LINES = 8
# A shorter argument is a name, path or id, and is never cut.
_LONG_ARGUMENT_CHARS = 100
# Media must leave this many tokens for the text beside it, or an eighth of a small room.
_TEXT_BESIDE_MEDIA = 50
_JSON_OPENING = re.compile(r'\s*[\[{].{60,120}?[,:]\s*(?=["{\[])', re.DOTALL)


class Sized(NamedTuple):
    """A message as it goes into a prompt, and its cost."""

    message: Message
    tokens: int
    complete: bool = True
    """False once it has lost more than a tool result's descriptive fields."""


class Keep(NamedTuple):
    """What to favour when a message is cut."""

    about: str = ""
    """Words that the sentences, lines or rows worth keeping have."""
    json_opening: bool = False
    """JSON that is rewritten tersely still opens as it did, which shows the model its shape."""
    fields: tuple[str, ...] = ()
    """The fields of a JSON result that the application wants."""


_KEEP_ENDS = Keep()


def shortened_note(entry: Entry) -> str:
    """What ends a shortened message. It has the handle that reopens it, if the message is stored."""
    return f"{SHORTENED}; handle {entry.handle}]" if entry.handle else f"{SHORTENED}]"


def whole(entry: Entry) -> Sized:
    return Sized(entry.message, entry.tokens)


def least_tokens(entry: Entry, tokenizer: Tokenizer) -> int:
    """What a message costs with all of its content cut. One that cannot be cut costs what it does."""
    if entry.message.is_indivisible:
        return entry.tokens
    return remembered(entry, "least", lambda: min(entry.tokens, tokenizer.count_message(_emptied(entry))))


def shorten(entry: Entry, limit: int, tokenizer: Tokenizer, keep: Keep = _KEEP_ENDS) -> Sized:
    """The message within `limit` tokens, or at its least if that is more."""
    if entry.tokens <= max(limit, least_tokens(entry, tokenizer)):
        return whole(entry)
    return remembered(entry, (limit, keep), lambda: _shorten(entry, limit, tokenizer, keep))


def data_in(entry: Entry) -> dict[str, Any] | list[Any] | None:
    """A result's JSON, if it is that. Of a huge one, only the start."""
    return outlines.parse_start(entry.message.text, _chars_read(entry.message.text, 0))


def identifiers_in(entry: Entry) -> list[tuple[str, str]]:
    """The first identifiers of a tool result that is JSON, each with its field's name."""

    def find() -> list[tuple[str, str]]:
        return list(islice(dict.fromkeys(outlines.identifiers(data_in(entry))), MOST_IDENTIFIERS))

    return remembered(entry, "identifiers", find)


def excerpt(
    entry: Entry, limit: int, tokenizer: Tokenizer, weights: Mapping[int, float] = frozendict()
) -> tuple[str, bool]:
    """The best of a message's text within `limit` tokens, and whether it is complete.

    That is what matches the weighted search terms or, with none, what a shortened message keeps.
    """
    text = entry.message.text
    if _fits(text, limit, tokenizer):
        return text, True
    if not weights:
        return remembered(entry, limit, lambda: _cut_text(entry.message, limit, tokenizer, _KEEP_ENDS))
    if (
        entry.message.role == "tool"
        and len(text) <= _chars_read(text, limit)
        and (data := outlines.parse(text))
    ):
        text = outlines.outline(data)
        if _fits(text, limit, tokenizer):
            return text, True
    return Excerpts(text, tokenizer.count).matching(weights, limit), False


def remembered[T](entry: Entry, key: Any, make: Callable[[], T]) -> T:
    """What `make` gives, kept with the entry. Keys that are names stay, and others go when there are many."""
    if entry.cache is None:
        entry.cache = {}
    if key not in entry.cache:
        if len(entry.cache) > _CACHED_FORMS:
            entry.cache = {name: form for name, form in entry.cache.items() if isinstance(name, str)}
        value = make()
        entry.cache[key] = value
    form: T = entry.cache[key]
    return form


def _chars_read(text: str, limit: int) -> int:
    most = max(_LEAST_CHARS_READ, limit * _CHARS_READ_PER_TOKEN)
    return most if len(text) <= most else int(_PART_READ * most)


def _fits(text: str, limit: int, tokenizer: Tokenizer) -> bool:
    return len(text) <= _chars_read(text, limit) and tokenizer.count(text) <= limit


def _cut_text(message: Message, limit: int, tokenizer: Tokenizer, keep: Keep) -> tuple[str, bool]:
    """A message's text within `limit` tokens, cut as data, as a log or as prose."""
    text, chars, count = message.text, _chars_read(message.text, limit), tokenizer.count
    if _fits(text, limit, tokenizer):
        return text, True
    weights = weigh_terms(keep.about)
    is_result = message.role == "tool" or bool(OUTPUT_OPENING.match(text))
    if is_result and (data := outlines.parse_start(text, chars)):
        terse, complete = shorten_data(data, limit, count, weights, keep.fields, is_partial=len(text) > chars)
        if terse:
            return terse, complete
        text = outlines.outline(data)
    text = logs.ends_of(text, chars)
    if is_result and text.count("\n") >= _LOG_LINES:
        lines = logs.cut(text, limit, count, weights)
        if lines != logs.GAP:
            return lines, False
    return Excerpts(text, count).ends(limit, weights, notable=is_result), False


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
    """The message with about `room` tokens of content, and whether it is complete."""
    original = entry.message
    # Reasoning and media cannot be cut: they stay whole if they fit, or go.
    is_kept = (
        not (original.signed or original.has_spare_reasoning) and tokenizer.count(original.reasoning) <= room
    )
    reasoning = original.reasoning if is_kept else ""
    room -= tokenizer.count(reasoning)
    media, omitted = [], set()
    for part in filter(is_media, original.parts):
        cost = tokenizer.count_part(part) + 1
        if cost <= room - min(room // 8, _TEXT_BESIDE_MEDIA):
            media.append(part)
            room -= cost
        else:
            omitted.add(f"[{part.get('type')} omitted]")
    calls = []
    for number, call in enumerate(original.tool_calls):
        share = room // (len(original.tool_calls) - number)
        calls.append(_shorten_call(call, share, tokenizer))
        room -= tokenizer.count(calls[-1].arguments) - 1
    found = _JSON_OPENING.match(original.text) if keep.json_opening and original.role == "tool" else None
    start = f"{found[0]} {GAP}".rstrip() if found and tokenizer.count(found[0]) < room else ""
    text, complete = _cut_text(original, room - tokenizer.count(start), tokenizer, keep)
    start = "" if text.startswith(start[:20]) else start
    text = " ".join(filter(None, [start, text, *sorted(omitted), shortened_note(entry)]))
    parts = _parts(original, text, media)
    message = replace(
        original,
        text=text,
        parts=parts,
        tool_calls=tuple(calls),
        reasoning=reasoning,
        signed=False,
        shortened=True,
    )
    return message, complete and not omitted and message.tool_calls == original.tool_calls


def _shorten_call(call: ToolCall, limit: int, tokenizer: Tokenizer) -> ToolCall:
    """Cut the long values in a call's arguments, which stay valid JSON."""
    if _fits(call.arguments, limit, tokenizer):
        return call
    arguments = json.loads(outlines.as_json(call.arguments)) if outlines.parse(call.arguments) else {}
    for share in (limit * 3 // 4, limit // 3, limit // 8, 0):

        def cut(value: str, share: int = share) -> str:
            if len(value) < _LONG_ARGUMENT_CHARS or _fits(value, share, tokenizer):
                return value
            return (
                Excerpts(logs.ends_of(value, _chars_read(value, share)), tokenizer.count).ends(share)
                + f"{SHORTENED}]"
            )

        text = to_json(map_strings(arguments, cut))
        if _fits(text, limit, tokenizer):
            return call._replace(arguments=text)
    return call._replace(arguments="{}")


def _emptied(entry: Entry) -> Message:
    original, text = entry.message, shortened_note(entry)
    calls = tuple(call._replace(arguments="{}") for call in original.tool_calls)
    parts = _parts(original, text, [])
    return replace(
        original, text=text, parts=parts, tool_calls=calls, reasoning="", signed=False, shortened=True
    )


def _parts(original: Message, text: str, media: Sequence[Part]) -> tuple[dict[str, Any], ...]:
    """A shortened message's content. A user's blocks of unknown types stay, since they may answer a call."""
    unknown = [part for part in original.parts if original.role == "user" and kind_of(part) == "unknown"]
    others = tuple(map(dict, (*unknown, *media)))
    return ({"type": "text", "text": text}, *others) if others else ()
