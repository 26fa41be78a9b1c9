"""What a helper model wrote is used only after it passes these checks."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Literal

from pydantic import BaseModel, ConfigDict, TypeAdapter, ValidationError

from contextmode.distill.values import numbers_in
from contextmode.distill.wording import wording
from contextmode.records import Record
from contextmode.text.sentences import split_sentences
from contextmode.text.terms import has_unspaced_script, terms

_REFUSED_THING = r"(?P<what>[a-z]+|\w{1,2})"
_LEAST_TERMS = 3
"""A summary with fewer distinct search terms says nothing."""
_LEAST_GROUNDED = 0.5
"""The share of a summary's terms that must be in its source. A paraphrase needs words of its own."""
_LEAST_VARIED = 0.4
"""The share of a summary's terms that must be distinct. Weak models fall into loops."""
_LEAST_OWN_TERMS = 1 / 3
"""Of the terms in a sentence about one speaker, the share that this speaker must have brought up."""
_CHINESE_SHARE = 0.6
"""The share of terms from which a text counts as Chinese. Such text often holds English names."""
_MOST_FACTS = 12
"""From one reply. A longer list comes from a model that is reporting every sentence."""
_LONGEST_QUOTE = 400
"""Characters in a sentence that is kept as a fact."""
_LONGEST_KEY = 60
_CLAIM_WEIGHT = 0.9
"""A model reads better than the classifier, and its quotation has been checked."""


class Rejected(Exception):
    """A helper's output cannot be used. The message says why, and quotes none of it."""


class _Claimed(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True, str_strip_whitespace=True)

    kind: Literal["constraint", "preference", "identity", "decision", "fact"] = "fact"
    key: str | None = None
    value: str | None = None
    quote: str
    standing: bool = False


def check_summary(summary: str, source: str, tokens: int, limit: int, speakers: Collection[str] = ()) -> None:
    """Raise `Rejected` unless a summary of `tokens` tokens is within `limit` and true to its source.

    `speakers` are the names of those who took part, where they have any.
    """
    if not summary:
        raise Rejected("the summary was empty")
    if tokens > limit:
        raise Rejected(f"the summary was too long, at over {limit} tokens")
    if not numbers_in(summary) <= numbers_in(source):
        raise Rejected("the summary had a number that is not in its source")
    if _is_chinese(summary) != _is_chinese(source):
        raise Rejected("the summary was in another language")
    used, known = terms(summary), set(terms(source))
    if summary[0] in "{[<`" or len(set(used)) < min(len(known), max(_LEAST_TERMS, _LEAST_VARIED * len(used))):
        raise Rejected("the summary was malformed, too short or repetitive")
    if len(known.intersection(used)) < _LEAST_GROUNDED * len(set(used)):
        raise Rejected("the summary was mostly not about its source")
    if _drops_a_negation(summary, source):
        raise Rejected("the summary dropped a negation")
    sentences = [sentence.strip() for sentence in split_sentences(summary) if len(terms(sentence)) > 1]
    if any(sentences.count(sentence) > max(1, source.count(sentence)) for sentence in sentences):
        raise Rejected("the summary repeated itself")
    if len(speakers) > 1 and _confuses_speakers(summary, source, speakers):
        raise Rejected("the summary put one speaker's words in another's mouth")


def checked_facts(reply: str, said: Sequence[Mapping[str, str]]) -> tuple[list[tuple[int, Record]], int]:
    """The supported facts in a JSON reply, each with its message's number, and how many had no support.

    `said` holds, for each message, the sentences that the user asserted, and the words that introduce each.
    """
    try:
        claims = TypeAdapter(list[_Claimed]).validate_json(reply[reply.find("[") : reply.rfind("]") + 1])
    except ValidationError:
        raise Rejected("the facts were not the JSON that was asked for") from None
    supported = [found for claim in claims[:_MOST_FACTS] if (found := _support(claim, said))]
    return supported, len(claims) - len(supported)


def leaves_no_gap(found: Record, claimed: Record) -> bool:
    """Whether a model's record of a sentence adds nothing to one that was found without it, which then stands."""
    if claimed.standing and not found.standing and found.action == "state":
        return False
    return bool(found.key) or found.kind == "constraint" or found.action != "state"


def _support(claim: _Claimed, said: Sequence[Mapping[str, str]]) -> tuple[int, Record] | None:
    """Return the latest message that holds the claim's quotation, by number, and a record of it."""
    for number, sentences in reversed(list(enumerate(said))):
        # The whole sentence is kept, so that a quote cannot leave out its "not".
        for sentence, lead in sentences.items():
            if claim.quote and claim.quote in sentence and len(sentence) <= _LONGEST_QUOTE:
                if not numbers_in(f"{claim.key} {claim.value}") <= numbers_in(sentence):
                    return None
                value = claim.value if claim.value and claim.value.casefold() in sentence.casefold() else None
                key = claim.key[:_LONGEST_KEY] if claim.key and value else None
                record = Record(
                    claim.kind, sentence, key, value, origin="llm", lead=lead, weight=_CLAIM_WEIGHT
                )
                if claim.standing:
                    record.kind, record.standing = "constraint", True
                return number, record
    return None


def _drops_a_negation(summary: str, source: str) -> bool:
    """Whether the summary plainly affirms something that its source only ever refuses."""
    refusals = wording("refusal", _REFUSED_THING).finditer(source)
    refused = {term for found in refusals for term in terms(found["what"])}
    return bool(refused and (refused - _affirmed(source)) & _affirmed(summary))


def _confuses_speakers(summary: str, source: str, speakers: Collection[str]) -> bool:
    """Whether a sentence about one speaker is made of what the others brought up."""
    brought_up: dict[str, str] = {}
    for name, words in _by_speaker(source, speakers):
        for term in terms(words):
            brought_up.setdefault(term, name)
    for name, words in _by_speaker(summary, speakers):
        claim = next(iter(split_sentences(words)), "")
        is_quoted = (name + claim).strip() in source
        if not (is_quoted or wording("reaction").search(claim) or any(other in claim for other in speakers)):
            owners = [brought_up[term] for term in set(terms(claim)) if term in brought_up]
            if owners.count(name) < _LEAST_OWN_TERMS * len(owners):
                return True
    return False


def _by_speaker(text: str, speakers: Collection[str]) -> Iterator[tuple[str, str]]:
    """Each stretch of text that opens with a speaker's name, unless they are only being addressed."""
    names = "|".join(map(re.escape, sorted(speakers, key=len, reverse=True)))
    pieces = re.split(rf"(?m)(?:^|(?<=[.!?:] )|(?<=[。！？]))({names})(?![a-z,!，！])", text)
    return zip(pieces[1::2], pieces[2::2], strict=True)


def _affirmed(text: str) -> set[str]:
    clauses = (
        clause for clause in wording("clause_end").split(text) if not wording("negative").search(clause)
    )
    return set(terms(" ".join(clauses)))


def _is_chinese(text: str) -> bool:
    found = terms(text)
    return sum(map(has_unspaced_script, found)) > _CHINESE_SHARE * len(found)
