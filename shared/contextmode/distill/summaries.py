"""Summaries that need no model: for a turn, the sentence that asks and the sentence that answers."""

import re
from collections.abc import Collection, Iterator
from itertools import groupby
from typing import NamedTuple

from contextmode.text.excerpts import GAP
from contextmode.text.sentences import split_sentences
from contextmode.text.signposts import ANNOUNCES, CONCLUDES
from contextmode.text.terms import WORDS, has_unspaced_script, terms

# A message says what it wants, and a reply what it found, near the start or at the very end.
_START_CHARS = 1200
_END_CHARS = 400
# A longer sentence is cut at a clause. A Chinese character says about as much as three letters.
_LONGEST_SENTENCE = 200
_LETTERS_A_CHARACTER = 3
# With fewer search terms, a sentence is "Sure!" or "Continue".
_LEAST_TERMS = 2
_COLONS = (":", "：")
_CODE = re.compile(r"```.*?(?:```|\Z)", re.DOTALL)
_NOT_PROSE = re.compile(r"^(?:\s{4}|\t|#|\|)|[;{}=]\s*$|[=_{}<>\\].*[=_{}<>\\]")
_LIST_MARK = re.compile(r"^(?:[-*•]|\d+[.)])\s+")
_CLAUSES = re.compile(r".*(?:[,;:](?= )|[，；：])|.*(?= )|.*[^\0-\x7f\d]")
_SPECIFIC = re.compile(r"\d|(?<=[a-z,] )[A-Z][a-z]")
_LEANS_BACK = re.compile("|".join(WORDS["en"]["pronouns"] + WORDS["zh"]["pronouns"]), re.IGNORECASE)


class Sentence(NamedTuple):
    text: str
    terms: frozenset[str]
    score: float
    """How well it could stand for its message, before the other side of the turn is considered."""


def prose_sentences(text: str, stated: Collection[str] = ()) -> list[Sentence]:
    """The sentences that could stand for a message. `stated` are those in which a fact was found."""
    lines = _CODE.sub(f"\n{GAP}\n", text).splitlines()
    runs = groupby(lines, lambda line: bool(_NOT_PROSE.search(line)))
    prose = "\n".join(GAP if is_code else "\n".join(run) for is_code, run in runs)
    if len(prose) <= _START_CHARS + _END_CHARS:
        read = split_sentences(prose)
    else:  # The sentences that the limits cut through are left out.
        read = [*split_sentences(prose[:_START_CHARS])[:-1], *split_sentences(prose[-_END_CHARS:])[1:]]
    return list(_scored([_LIST_MARK.sub("", " ".join(sentence.split())) for sentence in read], stated))


def _scored(sentences: list[str], stated: Collection[str]) -> Iterator[Sentence]:
    """Earlier sentences score higher, as do those that state a fact, name something, or have more terms."""
    for number, sentence in enumerate(sentences):
        score = (sentence in stated) + 0.5 * bool(_SPECIFIC.search(sentence)) + 1 / (1 + number)
        # A sentence that has to be cut says less than a whole one.
        score -= 0.7 * (len(sentence) > _longest(sentence))
        if number and _LEANS_BACK.match(sentence):
            # A pronoun means nothing alone, so it is quoted only after the sentence that it refers to.
            if _LEANS_BACK.match(sentences[number - 1]) or sentences[number - 1].endswith(_COLONS):
                continue
            sentence = f"{sentences[number - 1]} {sentence}"
        if sentence.endswith(_COLONS):
            # "The output is:" is finished by what follows, and may go on after that.
            following = sentences[number + 1 : number + 3]
            rest = (
                [*following[:1], GAP] if len(following) > 1 and following[0] != GAP.strip() else following[:1]
            )
            sentence = " ".join([sentence, *rest]).rstrip()
        found = frozenset(terms(sentence))
        if len(found) >= _LEAST_TERMS:
            yield Sentence(sentence, found, score + min(len(found), 8) / 8)


def ask_and_outcome(asked: list[Sentence], replied: list[Sentence]) -> tuple[str, str]:
    """The sentence that best says what a turn asked, and the one that best says how it came out, or "".

    Each shares terms with the other side, which greetings and closing offers of help do not.
    """
    reply_terms = frozenset[str]().union(*(sentence.terms for sentence in replied))
    ask = max(asked, key=lambda s: s.score + _shared(s, reply_terms) + _asks(s), default=None)
    ask_terms = ask.terms if ask else frozenset()

    def as_outcome(sentence: Sentence) -> float:
        announces = _asks(sentence) or ANNOUNCES.search(sentence.text)
        # One that only restates the question brings no new terms.
        news = min(len(sentence.terms - ask_terms), 6) / 6
        signs = bool(CONCLUDES.search(sentence.text)) - 2 * bool(announces)
        return sentence.score + _shared(sentence, ask_terms) + news + signs

    outcome = max(replied, key=as_outcome, default=None)
    return _clipped(ask.text) if ask else "", _clipped(outcome.text) if outcome else ""


def _shared(sentence: Sentence, other: frozenset[str]) -> float:
    return min(len(sentence.terms & other), 3) / 3


def _asks(sentence: Sentence) -> bool:
    return sentence.text.endswith(("?", "？"))


def _longest(sentence: str) -> int:
    return _LONGEST_SENTENCE // (_LETTERS_A_CHARACTER if has_unspaced_script(sentence) else 1)


def _clipped(sentence: str) -> str:
    longest = _longest(sentence)
    if len(sentence) <= longest:
        return sentence
    start = _CLAUSES.match(sentence, longest // 3, longest)
    return f"{sentence[: start.end()]} {GAP}".rstrip() if start else ""
