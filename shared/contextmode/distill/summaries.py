"""Summaries that need no model: the most telling sentences, quoted in order."""

import re
from collections.abc import Callable, Collection, Iterable

from contextmode.text.quoting import label
from contextmode.text.sentences import split_sentences
from contextmode.text.terms import WORDS, terms

_READ_CHARS = 1500
_LONGEST_SENTENCE = 300
_LEAST_TERMS = 3
_NUMBER = re.compile(r"\d+")
_NAME = re.compile(r"(?<=[a-z,] )[A-Z][a-z]")
_LEANS_BACK = re.compile("|".join(WORDS["en"]["pronouns"] + WORDS["zh"]["pronouns"]), re.IGNORECASE)


def telling_sentences(
    speaker: str, text: str, from_user: bool, stated: Collection[str]
) -> list[tuple[float, int, str]]:
    """A message's best sentences as (score, place, line). `stated` are those in which rules found something."""
    sentences = [" ".join(sentence.split()) for sentence in split_sentences(text[:_READ_CHARS])]
    if len(text) > _READ_CHARS:
        sentences.pop()  # Cut short by the limit.
    found = []
    for place, sentence in enumerate(sentences):
        content = len(set(terms(sentence)))
        if content < _LEAST_TERMS and sentence not in stated:
            continue
        score = min(content, 10) / 10 + from_user + (sentence in stated) - 0.05 * place
        score += 0.5 * bool(_NUMBER.search(sentence)) + 0.4 * bool(_NAME.search(sentence))
        score -= 0.3 * sentence.endswith(("?", "？"))
        if _LEANS_BACK.match(sentence):
            # A pronoun means nothing alone, so it is quoted only after the sentence that it refers to.
            if not place or _LEANS_BACK.match(sentences[place - 1]):
                continue
            sentence = f"{sentences[place - 1]} {sentence}"
        if len(sentence) <= _LONGEST_SENTENCE:
            found.append((score, place, f"{label(speaker)}: {sentence}"))
    return sorted(found, reverse=True)[:2]


def extractive_summary(
    messages: Iterable[list[tuple[float, int, str]]], limit: int, count: Callable[[str], int]
) -> str:
    """The best of the messages' `telling_sentences` that fit in `limit` tokens."""
    candidates = [
        (score - 0.5 * rank, number, place, line)
        for number, sentences in enumerate(messages)
        for rank, (score, place, line) in enumerate(sentences)
    ]
    chosen: dict[tuple[int, int], str] = {}
    for _, number, place, line in sorted(candidates, reverse=True):
        sentence = line.partition(": ")[2]
        if any(sentence in other or other.partition(": ")[2] in sentence for other in chosen.values()):
            continue
        if (cost := count(line) + 1) <= limit:
            chosen[number, place] = line
            limit -= cost
    return " ".join(chosen[position] for position in sorted(chosen))
