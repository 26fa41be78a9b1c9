"""Summaries that need no model: for a turn, the sentence that asks and the sentence that answers."""

import re
from collections.abc import Collection, Iterator
from itertools import groupby, pairwise
from typing import NamedTuple

from contextmode.distill.topics import telling, topic_of
from contextmode.distill.wording import wording
from contextmode.text.sentences import split_sentences
from contextmode.text.signposts import ANNOUNCES, CONCLUDES
from contextmode.text.terms import WORDS, has_unspaced_script, terms
from contextmode.text.units import GAP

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
_LIST_ITEM = re.compile(
    r"^(?:#{2,4} )?(?:\*\*)?(\d+[.)] |\d+、|step \d+[:.] |[-*•] )(?:\*\*)?(.+)", re.MULTILINE | re.IGNORECASE
)
_ITEM_HEAD = re.compile(r"[^*:：\n]{2,60}?(?=\*\*|[:：](?!//|\d)| [-–] |[.。]?\s*$)")
# A reply is a list from so many items on, and so many of them are named.
_LEAST_ITEMS, _MOST_ITEMS = 3, 6
# A sentence that brings less than this share of new terms, and no number, only restates the request.
_LEAST_NEW = 1 / 3
# A turn that asks no question and has no number needs words that are worth so many rare ones.
_LEAST_TELLING = 3
_CLAUSES = re.compile(r".*(?:[,;:](?= )|[，；：])|.*(?= )|.*[^\0-\x7f\d]")
_SPECIFIC = re.compile(r"\d|(?<=[a-z,] )[A-Z][a-z]")
_LEANS_BACK = re.compile("|".join(WORDS["en"]["pronouns"] + WORDS["zh"]["pronouns"]), re.IGNORECASE)


class Sentence(NamedTuple):
    text: str
    terms: frozenset[str]
    score: float
    """How well it could stand for its message, before the other side of the turn is considered."""
    is_outline: bool = False
    """Whether it is the heads of a list's items, after the words that introduce them."""


def prose_sentences(text: str, stated: Collection[str] = ()) -> list[Sentence]:
    """The sentences that could stand for a message. `stated` are those in which a fact was found."""
    text = _CODE.sub(f"\n{GAP}\n", text)
    items = _first_list(text)
    # An item from the middle of a list would pass for the whole answer, so the list is outlined instead.
    unlisted = f"{text[: items[0].end()]}\n{GAP}{text[items[-1].end() :]}" if items else text
    runs = groupby(unlisted.splitlines(), lambda line: bool(_NOT_PROSE.search(line)))
    prose = "\n".join(GAP if is_code else "\n".join(run) for is_code, run in runs)
    if len(prose) <= _START_CHARS + _END_CHARS:
        read = split_sentences(prose)
    else:  # The sentences that the limits cut through are left out.
        read = [*split_sentences(prose[:_START_CHARS])[:-1], *split_sentences(prose[-_END_CHARS:])[1:]]
    sentences = [_LIST_MARK.sub("", " ".join(sentence.replace("**", "").split())) for sentence in read]
    return [*_scored(sentences, stated), *_outline(text, items)]


def _first_list(text: str) -> list[re.Match[str]]:
    """Return the items of a text's first list, or none if they are few."""
    found = list(_LIST_ITEM.finditer(text))
    items = [item for item in found if _style(item) == _style(found[0])]
    # Numbers that start again, or bullets after a paragraph, belong to another list, which may say the opposite.
    for count, (before, item) in enumerate(pairwise(items), 1):
        is_apart = item[1][0] in "-*•" and re.search(r"\n\S", text[before.end() : item.start()])
        if is_apart or re.findall(r"\d+", item[1]) == ["1"]:
            del items[count:]
            break
    return items if len(items) >= _LEAST_ITEMS else []


def _outline(text: str, items: list[re.Match[str]]) -> Iterator[Sentence]:
    """Yield the heads of a list's items, if they all have one."""
    heads = [head[0].strip() for item in items[:_MOST_ITEMS] if (head := _ITEM_HEAD.match(item[2]))]
    if not items or len(heads) < len(items[:_MOST_ITEMS]):
        return
    # "Avoid these:" and "Try these:" head the same list, so the words before it are always kept.
    opening = "".join(split_sentences(text[: items[0].start()].rstrip())[-1:]).strip("#* ").replace("**", "")
    if len(opening) <= _longest(opening):
        is_all = len(heads) == len(items) and not _LIST_ITEM.search(text, items[-1].end())
        opening += "" if not opening or opening.endswith((*_COLONS, ".", "。")) else ":"
        outline = f"{opening} {'; '.join(heads)} {'' if is_all else GAP}".strip()
        yield Sentence(outline, frozenset(terms(outline)), 0, is_outline=True)


def _style(item: re.Match[str]) -> str:
    return re.sub(r"\d+", "1", item[1])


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
        found = frozenset(terms(wording("greeting").sub(" ", sentence)))
        if len(found) >= _LEAST_TERMS:
            yield Sentence(sentence, found, score + min(len(found), 8) / 8)


def ask_and_outcome(asked: list[Sentence], replied: list[Sentence]) -> tuple[str, str]:
    """The sentence that best says what a turn asked, and the one that best says how it came out, or "".

    Each shares terms with the other side, which greetings and closing offers of help do not. A reply that only
    restates the request, or is only polite, has no outcome.
    """
    reply_terms = frozenset[str]().union(*(sentence.terms for sentence in replied))
    asked_terms = frozenset[str]().union(*(sentence.terms for sentence in asked))
    ask = max(
        (sentence for sentence in asked if not sentence.is_outline),
        key=lambda s: s.score + _shared(s, reply_terms) + _asks(s),
        default=None,
    )
    ask_terms = ask.terms if ask else frozenset()

    def tells(sentence: Sentence) -> bool:
        news = sentence.terms - asked_terms
        is_new = len(news) >= _LEAST_NEW * len(sentence.terms) or any(map(str.isdigit, "".join(news)))
        return (is_new or _concludes(sentence)) and not wording("pleasantry").search(sentence.text)

    def as_outcome(sentence: Sentence) -> float:
        announces = _asks(sentence) or ANNOUNCES.search(sentence.text)
        news = min(len(sentence.terms - ask_terms), 6) / 6
        return (
            sentence.score + _shared(sentence, ask_terms) + news + _concludes(sentence) - 2 * bool(announces)
        )

    outline = next((sentence.text for sentence in replied if sentence.is_outline), "")
    best = max((s for s in replied if not s.is_outline and tells(s)), key=as_outcome, default=None)
    outcome = _clipped(best.text) if best and (not outline or _concludes(best)) else outline
    if ask and not _asks(ask) and _is_small_talk(f"{ask.text} {outcome}"):
        return "", ""
    return _clipped(ask.text) if ask else "", outcome


def _is_small_talk(text: str) -> bool:
    return not any(map(str.isdigit, text)) and telling(topic_of(text)) < _LEAST_TELLING


def _concludes(sentence: Sentence) -> bool:
    return CONCLUDES.search(sentence.text) is not None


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
