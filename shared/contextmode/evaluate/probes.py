"""Probes: questions, and the text that a prompt must hold to answer them."""

import re
from collections.abc import Iterable, Sequence
from os import PathLike
from typing import Annotated, Any

from pydantic import BaseModel, Field, PositiveInt, ValidationError

from contextmode.errors import InputError
from contextmode.evaluate.checks import ChatMessage, text_of
from contextmode.policy import describe_invalid
from contextmode.text.sentences import split_sentences
from contextmode.transcripts.formats import fields_of
from contextmode.transcripts.json_files import errors_in, numbered, read_values, shown

_EXAMPLE = 'A probe looks like {"question": "Which order was it?", "evidence": ["A-1029"]}.'
_NOT_ALPHANUMERIC = re.compile(r"[\W_]+")
_CODE = re.compile(r"[A-Za-z0-9]+(?:[-_.,:/@][A-Za-z0-9]+)*")
# A capital after a lower-case word is a name, not the start of a sentence.
_NAME = re.compile(r"(?<=[a-z] )[A-Z][a-z]+(?: [A-Z][a-z]+)*")
_SHORTEST_DETAIL = 4
"""A shorter name or number would be found in a prompt by chance."""


class Probe(BaseModel, frozen=True, extra="forbid", coerce_numbers_to_str=True):
    """Something that must stay answerable: `Probe("Which order was it?", "A-1029")`."""

    question: Annotated[str, Field(pattern=r"\S")] | None
    """What is asked. None asks nothing new and checks the prompt for the transcript's own turn."""
    evidence: tuple[str, ...]
    """Texts of which every sentence must be in the prompt, compared on letters and digits, ignoring case."""
    after: PositiveInt | None = None
    """How many messages of the transcript come before the probe; None for all of them."""
    label: str = ""
    """Any name, for grouping results."""

    def __init__(
        self, /, question: str | None = None, evidence: str | Iterable[str] = (), **more: Any
    ) -> None:
        texts = [evidence] if isinstance(evidence, str | int | float) else evidence
        try:
            super().__init__(question=question, evidence=texts, **more)
        except ValidationError as error:
            raise InputError(f"A probe's {describe_invalid(error)}. {_EXAMPLE}") from None
        if not self.evidence or not all(map(comparable, self.evidence)):
            raise InputError(f"A probe's evidence must be text with letters or digits, not {evidence!r}.")


def read_probes(path: str | PathLike[str]) -> list[Probe]:
    """Read objects with the fields of `Probe` from a JSON list, `{"probes": [...]}` or JSON Lines."""
    records = read_values(path)
    whole = records[0].value
    listed = fields_of(whole).get("probes") if isinstance(whole, dict) else whole
    if len(records) == 1 and isinstance(listed, list):
        records = numbered(listed, "", "probe")
    if not records:
        raise InputError(f"There are no probes in {path}. {_EXAMPLE}")
    probes = []
    for record, where in records:
        with errors_in(f"{path}, {where}"):
            if not isinstance(record, dict):
                raise InputError(f"{shown(record)} is not a probe. {_EXAMPLE}")
            probes.append(Probe(**fields_of(record)))
    return probes


def comparable(text: str) -> str:
    """Only the letters and digits, in lower case, so that quoting and spacing make no difference."""
    return _NOT_ALPHANUMERIC.sub("", text.casefold())


def missing_sentences(evidence: Iterable[str], messages: Sequence[ChatMessage]) -> list[str]:
    """The sentences of `evidence` that none of the messages holds."""
    held = "\n".join(comparable(text_of(message)) for message in messages)
    sentences = (sentence.strip() for text in evidence for sentence in split_sentences(text))
    return [sentence for sentence in sentences if comparable(sentence) not in held]


def derive_probes(transcript: Sequence[ChatMessage]) -> list[Probe]:
    """Probes that a transcript sets for itself.

    When a reply or tool call repeats a name, number or identifier that was last seen before the previous
    turn, the prompt for that reply should have held it.
    """
    probes = []
    last_seen: dict[str, int] = {}
    turn = 0
    for position, message in enumerate(transcript):
        turn += message["role"] == "user"
        text = text_of(message)
        codes = _CODE.findall(text)
        if message["role"] == "assistant":
            details = [code for code in codes if any(map(str.isdigit, code))] + _NAME.findall(text)
            reused = [
                detail
                for detail in dict.fromkeys(details)
                if len(comparable(detail)) >= _SHORTEST_DETAIL and 0 < last_seen.get(detail, turn) < turn - 1
            ]
            if reused:
                probes.append(Probe(None, reused, after=position, label="derived"))
        last_seen |= dict.fromkeys(codes + _NAME.findall(text), turn)
    return probes
