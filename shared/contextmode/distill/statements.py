"""Deciding which sentences of a message to keep, how surely, and with which of the words before them.

The rules find values. Whether a sentence is meant to last is the classifier's to say, and it errs towards yes:
a wrong yes costs a few tokens, and a quotation that comes with its introduction misleads nobody.
"""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from contextmode.distill.classifier import Reading, is_only_a_task, read
from contextmode.distill.follow_ups import IF_NEXT, is_brief
from contextmode.distill.prose import HIDDEN
from contextmode.distill.rule_files import VALUE_KINDS, CueName
from contextmode.distill.wording import is_filler, wording
from contextmode.records import Kind, Record
from contextmode.text.sentences import split_sentences

LEAST_WEIGHT = 0.18
"""A sentence is kept from this weight on."""
LEAST_AMENDING = 0.05
"""A brief message is kept as a possible follow-up from this chance on. `FollowUps` asks for more evidence."""

_LIKELY = 0.5
_SURE = 0.75
_VERY_SURE = 0.85
_RULE_WEIGHT = 0.9
"""What a rule finds under a key is nearly always right."""
VALUE_WEIGHT = 0.3
"""An amount, date, code or decision in a short message is worth a line if there is room."""
_REMARK_CHARS = 300
"""A message up to this long is a remark. Beyond it, weights fall: long messages set tasks or hold pasted text."""
_FIRST_READ, _LAST_READ = 10, 4
"""How many sentences at each end of a message are classified. People's own words surround what they paste."""
_CLOSING = 2
"""So many sentences close a reply."""
_BYTES_AROUND = 12
"""A sentence with no more than this around its quotations only introduces them."""
_HIDDEN_RUN = re.compile(f"{HIDDEN}[{HIDDEN} ]*")
_LONGEST_LEAD = 160
_SHORT_OPENING = 80
"""A first sentence up to this many characters comes with the later ones, in case it says whose words they are."""
_MAY_INTRODUCE = 0.15
_MAY_ASK_TO_FORGET = 0.01
"""Below this chance a sentence is not searched for the wording of such a request, which saves time."""
_LEAST_LETTERS = 0.8
"""Of the characters of prose, at least this share are letters, digits, spaces or ordinary punctuation."""
_SYMBOL = re.compile(r"[=+*/\\^_|<>{}\[\]()~−×]")
_CODE = re.compile(r"[;{}]$|[=^](?:(?<=[\w)\]].)|(?<=[\w)\]] .)) ?[\w(\[\"']")
_COLON = re.compile(r"[:：](?!\d|//)")
_LABEL = re.compile(r"(?:[a-z]+|\w{1,3})[:：]", re.IGNORECASE)
"""One word before a colon names a field, as in "Budget: 500"."""
_NOT_ENGLISH = re.compile(r"[^\W\d_a-zA-Z]")
_FIRST_CLAUSE = re.compile(r".{0,12}[^,;，；]*")
"""A comma among the first few characters only sets off a word such as "also"."""
_UNREAD = Reading(1, 0, 0, 0, 0, 0, 0, 0)

Says = Callable[[CueName, str], bool]
"""Whether a text has one of the rule files' cues."""


@dataclass(slots=True, eq=False)
class Sentence:
    """One sentence of a message, with what the rules found in it."""

    text: str
    records: list[Record]
    is_own: bool
    """False if it is quoted, supposed, or part of what a cue marks as pasted."""
    may_instruct: bool
    """False where a command is about one task or a persona, rather than about every later reply."""
    is_quoted: bool
    """Whether it is inside quotation marks or a block of code."""
    ends_line: bool
    reading: Reading = _UNREAD
    foreign: float = 0
    """The chance that it was introduced as somebody else's words, or as a text to work on."""
    lead: str = ""
    """The earlier words to quote it with, ending in "…" if some are left out."""


def user_records(sentences: list[Sentence], text: str, says: Says) -> list[Record]:
    """Return the records of a user's message, each with its weight and the words that introduce it."""
    _read_in_order(sentences)
    scale = _scale(text)
    records: list[Record] = []
    for position, sentence in enumerate(sentences):
        if weight := round(_forgetting(sentence), 2):
            # The "it" of "forget it" may be in the sentence before.
            sentence.lead = sentence.lead or (sentences[position - 1].text if position else "")
            sentence.records = [Record("follow-up", sentence.text, action="withdraw", weight=weight)]
        elif sentence.records or sentence.reading is not _UNREAD:
            sentence.records = _weighed(sentence, scale, says)
        for record in sentence.records:
            record.lead = sentence.lead
            if position and not record.lead and leans_back(record):
                record.lead = _antecedent(sentences, position)
        records += sentence.records
    return records + _follow_up(sentences, text, records, says)


def leans_back(record: Record) -> bool:
    """Whether a statement needs earlier words, as "We had it fitted in May" does.

    A correction is tied to what it corrects by the ledger, and a key says what its value is.
    """
    is_loose = record.action == "state" and (record.safety or not record.key)
    return is_loose and _leans(record.text)


def is_impersonal(text: str) -> bool:
    """Whether a sentence leaves its speaker out, as exam questions and search words do.

    That tells something only in English, since many languages drop "I". Text in the letters A to Z is taken for it.
    """
    return _NOT_ENGLISH.search(text) is None and not wording("first_person").search(text)


def sets_a_wording(sentence: str) -> bool:
    """Whether a sentence whose quotations are hidden is a rule, as in 'Sign everything off as "The Crew"'.

    Then the quotations are the user's own words, however much of the sentence they are.
    """
    around = _HIDDEN_RUN.sub('"x" ', sentence).strip()
    return (
        len(around.replace('"x"', "").encode(errors="replace")) > _BYTES_AROUND
        and read(around).rule >= _LIKELY
    )


def as_lead(words: str) -> str:
    """Return words to put before a quotation: only their end, if they are long."""
    return words if len(words) <= _LONGEST_LEAD else f"… {words[-_LONGEST_LEAD:]}"


def own_sentences(sentences: list[Sentence]) -> dict[str, str]:
    """Return the sentences that are likely the user's own, each with the words to quote it with."""
    _read_in_order(sentences)
    return {s.text: s.lead for s in sentences if s.is_own and s.foreign < _LIKELY}


def reframed(record: Record, sentences: list[Sentence]) -> Record:
    """Return a record of format 1 with its introduction, or with no force if its words are somebody else's."""
    _read_in_order(sentences)
    sentence = next((sentence for sentence in sentences if record.text in sentence.text), None)
    if sentence is None:
        return record
    if sentence.foreign < _LIKELY or _as_anyones(record, sentence) is record:
        return replace(record, lead=sentence.lead)
    return replace(record, kind="fact", key=None, action="state", standing=False, safety=False, weight=0)


def _read_in_order(sentences: list[Sentence]) -> None:
    """Give the sentences their readings, and work out what introduces each."""
    for sentence in sentences[:_FIRST_READ] + sentences[_FIRST_READ:][-_LAST_READ:]:
        if not sentence.is_quoted and _is_prose(sentence.text):
            sentence.reading = read(sentence.text)
    introduction, introduced_at, foreign = "", 0, 0.0
    for position, sentence in enumerate(sentences):
        if position and (sentence.records or sentence.reading is not _UNREAD):
            sentence.lead = _lead(sentences, position, introduction, introduced_at)
        sentence.foreign, words = foreign, sentence.text
        if sentence.is_quoted:
            continue
        if sentence.reading is not _UNREAD and (before_colon := _before_colon(words)):
            words, chance = before_colon, read(before_colon).intro
            sentence.foreign = max(foreign, chance)
        elif words.endswith((":", "：")):
            chance = sentence.reading.intro
        elif sentence.reading.intro >= _MAY_INTRODUCE:
            # Only what is set apart by a colon or a line break is surely the text that was introduced.
            chance = min(sentence.reading.intro, 1 if sentence.ends_line else _LIKELY)
        else:
            continue
        # A heading inside a pasted text does not take the place of the words that introduced the text.
        if chance >= foreign or foreign < _MAY_INTRODUCE:
            introduction, introduced_at, foreign = words, position, chance


def assistant_records(sentences: Sequence[Sentence], text: str) -> list[Record]:
    """Return what the rules found in a reply, and the promises that only the classifier finds in a short one."""
    records, scale = [], _scale(text)
    for position, sentence in enumerate(sentences):
        closes = position >= len(sentences) - _CLOSING
        for record in sentence.records:
            # A long answer explains what "you will receive". A real promise tends to close it.
            is_placed = record.key or record.trusted or closes
            weight = _RULE_WEIGHT if record.key or record.kind == "promise" else _LIKELY
            record.weight = round(weight * (scale if is_placed else scale**3), 2)
        records += sentence.records
        if (
            closes
            and scale == 1
            and sentence.is_own
            and not (sentence.records or sentence.text.endswith(("?", "？")))
            and (chance := read(sentence.text).promise) >= _LIKELY
        ):
            records.append(Record("promise", sentence.text, weight=round(chance, 2)))
    return records


def introduces_next_message(text: str) -> bool:
    """Whether a whole message only announces a text, as "I'll paste my aunt's letter" does."""
    text = text.strip()
    if not 0 < len(text) <= _SHORT_OPENING or "\n" in text or _before_colon(text):
        return False
    return any(read(sentence).intro >= _LIKELY for sentence in split_sentences(text))


def _forgetting(sentence: Sentence) -> float:
    """Return the chance that a sentence asks to forget something, or 0 if that is unlikely.

    The classifier alone is not enough: "don't forget my allergy" is worded much like its opposite.
    """
    if not sentence.is_own or sentence.foreign >= _LIKELY or sentence.reading.forget < _MAY_ASK_TO_FORGET:
        return 0
    chance = 1 if wording("asks_to_forget").search(sentence.text) else sentence.reading.forget
    return 0 if chance < _LIKELY or wording("not_forgetting").search(sentence.text) else chance


def _leans(text: str) -> bool:
    """Whether a sentence's first clause points at something. A later clause may point at the first."""
    return bool(
        wording("third_person").search(text) or wording("pointing").search(_FIRST_CLAUSE.findall(text)[0])
    )


def _may_name(sentence: Sentence) -> bool:
    """Whether a sentence is likely to say who a later "he" or "she" is."""
    is_telling = wording("first_person").search(sentence.text) or sentence.reading.lasting >= _LIKELY
    return bool(is_telling) and not wording("third_person").search(sentence.text)


def _antecedent(sentences: Sequence[Sentence], position: int) -> str:
    """Return the nearest earlier sentence that stands by itself, or nothing if there is only small talk."""
    earlier = [
        at for at in range(max(0, position - _FIRST_READ), position) if not is_filler(sentences[at].text)
    ]
    if not earlier:
        return ""
    at = next((at for at in reversed(earlier) if not _leans(sentences[at].text)), earlier[-1])
    return as_lead(sentences[at].text) + ("" if at == position - 1 else " …")


def _scale(text: str) -> float:
    return math.sqrt(_REMARK_CHARS / max(len(text), _REMARK_CHARS))


def _weighed(sentence: Sentence, scale: float, says: Says) -> list[Record]:
    """Weigh a sentence's records, or make one. `scale` is below 1 in a long message."""
    records, foreign = sentence.records, sentence.foreign
    is_own = sentence.is_own and foreign < _SURE and sentence.reading is not _UNREAD
    weight = sentence.reading.lasting * scale * (1 - foreign) if is_own else 0
    if foreign >= _LIKELY:
        records = [kept for record in records if (kept := _as_anyones(record, sentence))]
    for record in records:
        least = 1 if record.trusted else _least_weight(record, is_own, scale)
        record.weight = round(max(weight, least), 2)
    if weight < LEAST_WEIGHT or any(r.kind == "constraint" or r.action != "state" for r in records):
        return records
    kind = _kind(sentence, weight, says)
    # Words that end in a colon say nothing alone, and are quoted with what they introduce.
    if kind != "constraint" and (records or sentence.text.endswith((":", "："))):
        return records
    if weight < _LIKELY and _is_question(sentence, says):
        return records
    is_health = kind == "constraint" and sentence.reading.health > sentence.reading.rule
    standing = is_health and not says("passing", sentence.text)
    return [
        *records,
        Record(kind, sentence.text, standing=standing, safety=standing, weight=round(weight, 2)),
    ]


def _as_anyones(record: Record, sentence: Sentence) -> Record | None:
    """Return what is left of a record if its words are likely somebody else's: a value that has no key."""
    if record.trusted:
        return record
    # An allergy after a pasted menu stays, and is quoted with the menu's introduction.
    if record.safety and record.action == "state" and (sentence.foreign < _SURE or not sentence.is_own):
        return record
    return Record(record.kind, record.text, value=record.value) if record.kind in VALUE_KINDS else None


def _least_weight(record: Record, is_own: bool, scale: float) -> float:
    """Return the weight that a rule's finding has, whatever the classifier makes of its sentence."""
    if record.kind in ("constraint", "fact"):
        return _RULE_WEIGHT
    if record.key:
        return _RULE_WEIGHT * scale * (1 if is_own else scale)
    return VALUE_WEIGHT * scale**2 if is_own and record.kind != "quantity" else 0


def _kind(sentence: Sentence, weight: float, says: Says) -> Kind:
    """A constraint is packed before everything else and may outlive its session, so it takes a surer reading."""
    reading = sentence.reading
    is_question = _is_question(sentence, says)
    # A question tells something only in a clause of its own, as in "I can't have nuts, is pesto safe?".
    may_tell = not is_question or any(mark in sentence.text for mark in ",，،、")
    if may_tell and weight >= _LIKELY and reading.health >= (_VERY_SURE if is_question else _LIKELY):
        return "constraint"
    least = _SURE if len(sentence.text) <= _SHORT_OPENING else _VERY_SURE
    # A sum of money belongs to one task, and is held as an amount.
    may_instruct = sentence.may_instruct and all(record.kind != "amount" for record in sentence.records)
    if weight >= least and reading.rule >= _LIKELY and may_instruct and not is_question:
        return "constraint"
    return "preference" if says("taste", sentence.text) else "fact"


def _is_question(sentence: Sentence, says: Says) -> bool:
    return sentence.text.endswith(("?", "？", "؟")) or says("question", sentence.text)


def _lead(sentences: Sequence[Sentence], position: int, introduction: str, introduced_at: int) -> str:
    first = sentences[0]
    is_kept = first.records or first.reading.lasting >= LEAST_WEIGHT
    # A long sentence that ends in a colon, and leads to code or a list, is not what later ones are about.
    is_telling = sentences[position].foreign >= _MAY_INTRODUCE or len(introduction) <= _SHORT_OPENING
    if introduction and (is_telling or introduced_at == position - 1):
        lead, at = introduction, introduced_at
    elif wording("third_person").search(sentences[position].text):
        # In "My son is six. Any film ideas? He hates cartoons", the sentence before names nobody.
        at = next(
            (at for at in reversed(range(position)[-_LAST_READ:]) if _may_name(sentences[at])), position - 1
        )
        lead = sentences[at].text
    elif len(first.text) <= _SHORT_OPENING and not is_kept and not first.text.endswith(tuple("?？!！")):
        lead, at = first.text, 0
    else:
        return ""
    if is_filler(lead):
        return ""
    is_whole = at == position - 1 and lead == sentences[at].text
    return as_lead(lead) + ("" if is_whole else " …")


def _follow_up(sentences: Sequence[Sentence], text: str, records: list[Record], says: Says) -> list[Record]:
    """Return a record of the words that may take back or reframe what came before, if there are any."""
    if not sentences or any(record.action != "state" for record in records):
        return []
    last = sentences[-1]
    if len(sentences) > 1 and records and not last.records and last.reading.intro >= _LIKELY:
        return [Record("follow-up", last.text, action="correct", weight=round(last.reading.intro, 2))]
    own = [sentence for sentence in sentences if sentence.is_own and sentence.foreign < _MAY_INTRODUCE]
    best = max(own, key=_amending, default=None)
    if best is None or (chance := _amending(best)) < (LEAST_AMENDING if is_brief(text) else _LIKELY):
        return []
    # A question, a task, or a statement with a key of its own, is seldom about an earlier message.
    key = next((record.key for record in best.records if record.key), None)
    if chance < _LIKELY and (key or _is_question(best, says) or is_only_a_task(best.text)):
        return []
    # What follows "that wasn't me" is part of the correction.
    words = text[text.index(best.text) :].strip()
    goes_on_to_ask = chance < _LIKELY and words.endswith(("?", "？"))
    if goes_on_to_ask or len(words.encode("utf-8", "replace")) > _LONGEST_LEAD:
        words = best.text
    return [Record("follow-up", words, key, action="correct", weight=round(chance, 2))]


def _amending(sentence: Sentence) -> float:
    """Return the chance that a sentence corrects an earlier one. A lasting statement about "now" may well."""
    is_news = sentence.reading.lasting >= _LIKELY and wording("since_changed").search(sentence.text)
    return max(sentence.reading.amend, IF_NEXT if is_news else 0)


def _before_colon(text: str) -> str:
    """Return the words up to a colon that has more after it, as in "Fix the grammar: I has a cat"."""
    colon = _COLON.search(text, 0, _LONGEST_LEAD)
    before = text[: colon.end()] if colon and colon.end() < len(text) else ""
    return "" if _LABEL.fullmatch(before) else before


def _is_prose(text: str) -> bool:
    is_wordy = len(text) <= _SHORT_OPENING or 2 * sum(map(str.isalpha, text)) >= len(text)
    return (
        is_wordy and len(_SYMBOL.findall(text)) <= (1 - _LEAST_LETTERS) * len(text) and not _CODE.search(text)
    )
