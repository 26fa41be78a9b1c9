"""Probes: questions, and the text that a prompt must hold to answer them."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from contextmode.errors import InputError
from contextmode.evaluate.checks import ChatMessage, text_of
from contextmode.text.sentences import split_sentences

_NOT_ALPHANUMERIC = re.compile(r"[\W_]+")
_CODE = re.compile(r"[A-Za-z0-9]+(?:[-_.,:/@][A-Za-z0-9]+)*")
# A capital after a lower-case word is a name, not the start of a sentence.
_NAME = re.compile(r"(?<=[a-z] )[A-Z][a-z]+(?: [A-Z][a-z]+)*")
_SHORTEST_DETAIL = 4
"""A shorter name or number would be found in a prompt by chance."""


@dataclass(frozen=True, slots=True, init=False)
class Probe:
    """Something that must stay answerable: `Probe("Which order was it?", "A-1029")`."""

    question: str | None
    """What is asked. None asks nothing new and checks the prompt for the transcript's own turn."""
    evidence: tuple[str, ...]
    """Texts of which every sentence must be in the prompt, compared on letters and digits, ignoring case."""
    after: int | None
    """How many messages of the transcript come before the probe; None for all of them."""
    label: str
    """Any name, for grouping results."""

    def __init__(
        self,
        question: str | None,
        evidence: str | Iterable[str],
        *,
        after: int | None = None,
        label: str = "",
    ) -> None:
        if question is not None and not (isinstance(question, str) and question.strip()):
            raise InputError(f"A probe's question must be text, not {question!r}.")
        is_list = isinstance(evidence, Iterable) and not isinstance(evidence, str | dict)
        texts = tuple(evidence) if is_list else (evidence,)
        if not texts or not all(isinstance(text, str) and comparable(text) for text in texts):
            raise InputError(
                f"A probe's evidence must be text with letters or digits, or a list of it, not {evidence!r}."
            )
        if after is not None and (type(after) is not int or after < 1):
            raise InputError(f"A probe's `after` must be a number of messages, 1 or more, not {after!r}.")
        for name, value in (("question", question), ("evidence", texts), ("after", after), ("label", label)):
            object.__setattr__(self, name, value)


def comparable(text: str) -> str:
    """Only the letters and digits, in lower case, so that quoting and spacing make no difference."""
    return _NOT_ALPHANUMERIC.sub("", text.casefold())


def missing_sentences(evidence: Iterable[str], messages: Sequence[ChatMessage]) -> list[str]:
    """The sentences of `evidence` that none of the messages holds."""
    shown = "\n".join(comparable(text_of(message)) for message in messages)
    sentences = (sentence.strip() for text in evidence for sentence in split_sentences(text))
    return [sentence for sentence in sentences if comparable(sentence) not in shown]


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
