"""What a question is searching for."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from dataclasses import dataclass
from datetime import datetime
from functools import cache

import numpy as np
import regex
from numpy.typing import NDArray

from contextmode.recall.gist import rarities
from contextmode.recall.periods import Period, periods_in
from contextmode.recall.surprise import substance
from contextmode.recall.traits import FIRST_PERSON, QUESTION_MARK, SECOND_PERSON, traits_of
from contextmode.text.aim import STANDS_ALONE, Aim, reply_terms
from contextmode.text.terms import (
    IN_A_WORD,
    SCRIPTS,
    WORDS,
    fragment_ids,
    has_unspaced_script,
    ids_of,
    simplified,
    term_ids,
    terms,
    words,
)

# Characters of a question that are searched for.
_LONGEST_QUERY = 2000
# Characters in which its first word is looked for.
_FIRST_WORD = 12
# Weights beside a word's 1: a word that frames the question or a single Chinese character; something that
# "it" may mean; and a fragment, of which a word has about five.
_MINOR, _MENTIONED, _FRAGMENT = 0.3, 0.7, 0.3

_REQUEST = frozenset(WORDS["en"]["request"].split())
_QUESTION_OPENERS = frozenset(WORDS["en"]["question_openers"].split())
_OPENERS = _QUESTION_OPENERS.union(WORDS["en"]["request_openers"].split())
_OPENING_WORD = re.compile(rf"[.!:,\n] ?(?:(?:{WORDS['en']['before_openers']}) )?([a-z]+)")
_CHINESE_REQUEST = re.compile(WORDS["zh"]["request"])
_UNMARKED_QUESTION = re.compile("|".join(SCRIPTS["unmarked_questions"].values()))
_ASKS_WHEN = re.compile("|".join(language["asks_when"] for language in WORDS.values()))
_ASKS_HOW_MANY = re.compile("|".join(language["asks_how_many"] for language in WORDS.values()))
# The Chinese words for "when" and "how many" show a question by themselves, unless the sentence ends as a statement.
_ASKS_FOR_A_NUMBER = re.compile(f"(?:{WORDS['zh']['asks_when']}|{WORDS['zh']['asks_how_many']})[^。！]*$")
_PAST_TENSE = re.compile(WORDS["en"]["past_tense"])
_CITES_THE_CHAT = re.compile("|".join(language["cites_the_chat"] for language in WORDS.values()))
_REACTION = re.compile(rf"\W*(?:{'|'.join(language['reactions'] for language in WORDS.values())})")


@dataclass(slots=True)
class Query:
    text: str
    weights: dict[int, float]
    """Its terms. With none, as for "thanks", nothing is recalled."""
    spelt: dict[int, str]
    """Its own terms as text."""
    borrowed: frozenset[int]
    """Those that it does not have itself, but an "it" in it may mean."""
    fragments: dict[int, float]
    """The pieces of its words, unless it is in English."""
    may_be_english: bool
    """Nothing shows its words to be in another language that has spaces."""
    substance: float
    """How much its own words say, in rare words."""
    traits: int
    asks: bool
    """It is a question, with or without a question mark."""
    asks_at_once: bool
    """It is a question from its first word, and brings no material of its own. Only English shows this."""
    only_tells: bool
    """It is a statement, and asks for nothing."""
    wants_advice: bool
    asks_when: bool
    asks_how_many: bool
    looks_back: bool
    """It speaks of what was said or done before."""
    is_about_us: bool
    """It speaks of its writer, or of this chat. "Who was Cato?" looks back, but on neither."""
    leans_back: bool
    """It points at something just said, as "that one" does."""
    aim: Aim
    reacts: bool
    """It opens as an answer to the latest reply does: "Thanks, but…"."""
    periods: Sequence[Period]
    vector: NDArray[np.float32] | None = None

    @property
    def says_i(self) -> bool:
        return self.traits & FIRST_PERSON > 0

    @property
    def says_you(self) -> bool:
        return self.traits & SECOND_PERSON > 0


def make_query(
    question: str,
    asks_advice: Callable[[str], bool],
    now: datetime,
    mentions: Callable[[], Sequence[str]] = list,
    *,
    leans_back: bool = False,
    aim: Aim = STANDS_ALONE,
    latest: Callable[[], Set[int]] = frozenset,
) -> Query:
    """Read a question that is asked at `now`. `mentions` gives what an "it" in the question may mean.

    `latest` gives the terms of the turn that it follows.
    """
    text = searchable(question)
    own, lowered, wants_advice = terms(text), simplified(text.lower()), asks_advice(text)
    spelt = dict(zip(ids_of(own), own, strict=True))
    weights, fragments = _weighed(spelt), weigh_fragments(text)
    asks = bool(QUESTION_MARK.search(text) or _ASKS_FOR_A_NUMBER.search(lowered))
    asks = asks or is_worded_as_question(text)
    # The "I" of "I think that is wrong" is no sign of a remark or a question about oneself.
    is_worded_for_the_reply = aim.is_the_reply
    # "Repeat the address" is worded as if about the latest reply, and is not if that has no address.
    if aim.may_be_the_reply and (subjects := _subjects(spelt, weights)) and not subjects <= latest():
        aim = aim.in_doubt()
    only_tells = not (asks or wants_advice or is_worded_for_the_reply) and _only_tells(lowered)
    traits, cites_the_chat = traits_of(text), bool(_CITES_THE_CHAT.search(lowered))
    looks_back = cites_the_chat or bool(_PAST_TENSE.search(lowered))
    is_about_us = cites_the_chat or bool(traits & FIRST_PERSON or (looks_back and traits & SECOND_PERSON))
    meant = {} if only_tells else weigh_terms(" ".join(mentions()))
    may_be_english = not (fragments and fragment_ids(text))
    return Query(
        text=text,
        weights={term: _MENTIONED * weight for term, weight in meant.items()} | weights,
        spelt=spelt,
        borrowed=frozenset(meant.keys() - weights.keys()),
        fragments=fragments,
        may_be_english=may_be_english,
        substance=substance(spelt, weights, may_be_english=may_be_english),
        traits=traits,
        asks=asks,
        asks_at_once=not _QUESTION_OPENERS.isdisjoint(words(lowered[:_FIRST_WORD])[:1]),
        only_tells=only_tells,
        wants_advice=wants_advice,
        asks_when=bool(_ASKS_WHEN.search(lowered)),
        asks_how_many=bool(_ASKS_HOW_MANY.search(lowered)),
        looks_back=looks_back,
        is_about_us=is_about_us and not is_worded_for_the_reply,
        leans_back=leans_back,
        aim=aim,
        reacts=bool(_REACTION.match(lowered)),
        periods=() if only_tells else periods_in(lowered, now),
    )


def _subjects(spelt: Mapping[int, str], weights: Mapping[int, float]) -> set[int]:
    """The terms that may name a thing. A pair of characters with no vector may well straddle two words."""
    return {
        term
        for term, text in spelt.items()
        if weights[term] == 1
        and text not in reply_terms()
        and (term in rarities() or (text.isascii() and text.isalpha()))
    }


def is_worded_as_question(text: str) -> bool:
    """Whether its words show that a text is a question, whatever its punctuation."""
    return _UNMARKED_QUESTION.search(simplified(text.lower())) is not None


def _only_tells(text: str) -> bool:
    if text.rstrip()[-1:].isalnum():
        return False
    if not text.isascii() and _CHINESE_REQUEST.search(text):
        return False
    return _REQUEST.isdisjoint(words(text)) and _OPENERS.isdisjoint(_OPENING_WORD.findall("." + text))


def searchable(question: str) -> str:
    """The ends of a long message, which is where it asks its question."""
    if len(question) <= _LONGEST_QUERY:
        return question
    return question[: _LONGEST_QUERY // 2] + " " + question[-_LONGEST_QUERY // 2 :]


def without_names(text: str, names: Iterable[str]) -> str:
    """A query as it is embedded. With a speaker's name in it, it is nearest to whatever greets that speaker."""
    bare = text
    for name in sorted(names, key=len, reverse=True):
        if len(name) > 1 or not has_unspaced_script(name):  # One Chinese character is part of many words.
            pattern = (
                rf"(?V1)(?<!{IN_A_WORD}){regex.escape(name)}(?:的|(?:['’]{IN_A_WORD}+)?(?!{IN_A_WORD})) ?"
            )
            # Case is all that tells "Will" from "will", so it is ignored only if the name is not there as spelt.
            bare, found = regex.subn(pattern, "", bare)
            bare = bare if found else regex.sub(pattern, "", bare, flags=regex.IGNORECASE)
    return bare if term_ids(bare) else text


def weigh_terms(question: str) -> dict[int, float]:
    """Framing words, and Chinese characters apart from their pairs, count for less."""
    own = terms(searchable(question))
    return _weighed(dict(zip(ids_of(own), own, strict=True)))


def _weighed(spelt: Mapping[int, str]) -> dict[int, float]:
    characters = {term for term, text in spelt.items() if len(text) == 1 and not text.isascii()}
    minor = characters | _framing().intersection(spelt)
    return {term: _MINOR if term in minor else 1.0 for term in spelt}


def weigh_fragments(question: str) -> dict[int, float]:
    """The pieces of a question's words, unless it is in English."""
    return dict.fromkeys(fragment_ids(searchable(question), if_unsure=True), _FRAGMENT)


@cache
def _framing() -> frozenset[int]:
    return frozenset(term_ids(WORDS["en"]["framing"]))
