"""What a helper model wrote is used only after it passes these checks."""

import re
from collections.abc import Sequence
from typing import Literal

from pydantic import BaseModel, ConfigDict, TypeAdapter, ValidationError

from contextmode.records import Record
from contextmode.text.sentences import split_sentences
from contextmode.text.terms import has_unspaced_script, terms

_NUMBER = re.compile(r"\d+(?:[,.]\d+)*")
_LEAST_TERMS = 3
_LEAST_GROUNDED = 0.5
_LEAST_VARIED = 0.4
_MOST_FACTS = 12
_LONGEST_QUOTE = 400


class Rejected(Exception):
    """A helper's output cannot be used. The message says why, and quotes none of it."""


class _Claimed(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True, str_strip_whitespace=True)

    kind: Literal["constraint", "preference", "identity", "decision", "fact"] = "fact"
    key: str | None = None
    value: str | None = None
    quote: str


def check_summary(summary: str, source: str, tokens: int, limit: int) -> None:
    if not summary:
        raise Rejected("the summary was empty")
    if tokens > limit:
        raise Rejected(f"the summary had {tokens} tokens, over the limit of {limit}")
    if not _numbers(summary) <= _numbers(source):
        raise Rejected("the summary had a number that is not in its source")
    if _is_chinese(summary) != _is_chinese(source):
        raise Rejected("the summary was in another language")
    used, known = terms(summary), set(terms(source))
    if summary[0] in "{[<`" or len(set(used)) < min(len(known), max(_LEAST_TERMS, _LEAST_VARIED * len(used))):
        raise Rejected("the summary was malformed, too short or repetitive")
    if len(known.intersection(used)) < _LEAST_GROUNDED * len(set(used)):
        raise Rejected("the summary was mostly not about its source")


def checked_facts(reply: str, said: Sequence[str]) -> tuple[list[tuple[int, Record]], int]:
    """The facts in a JSON reply that the user's messages support, each with its message, and how many were not."""
    try:
        claims = TypeAdapter(list[_Claimed]).validate_json(reply[reply.find("[") : reply.rfind("]") + 1])
    except ValidationError:
        raise Rejected("the facts were not the JSON that was asked for") from None
    supported = [found for claim in claims[:_MOST_FACTS] if (found := _support(claim, said))]
    return supported, len(claims) - len(supported)


def _support(claim: _Claimed, said: Sequence[str]) -> tuple[int, Record] | None:
    for number, text in reversed(list(enumerate(said))):
        for sentence in map(str.strip, split_sentences(text) if claim.quote and claim.quote in text else ()):
            # The whole sentence is kept, so that a quote cannot leave out its "not".
            if (
                claim.quote in sentence
                and len(sentence) <= _LONGEST_QUOTE
                and not sentence.endswith(("?", "？"))
            ):
                if not _numbers(f"{claim.key} {claim.value}") <= _numbers(sentence):
                    return None
                value = claim.value if claim.value and claim.value.casefold() in sentence.casefold() else None
                key = claim.key[:60] if claim.key and value else None
                return number, Record(claim.kind, sentence, key, value, origin="llm")
    return None


def _numbers(text: str) -> set[str]:
    return {number.replace(",", "") for number in _NUMBER.findall(text)}


def _is_chinese(text: str) -> bool:
    found = terms(text)
    return sum(map(has_unspaced_script, found)) > 0.6 * len(found)
