"""Finds constraints, preferences and facts in a message, by the rules in `text/languages`."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import get_args

from contextmode.distill.prose import (
    HIDDEN,
    LONGEST_QUOTE,
    afterword_start,
    hide_quotations,
    is_one_quotation,
    split_quotable,
)
from contextmode.distill.rule_files import CueName, Pattern, Rule, RuleBook, read_rule_files
from contextmode.distill.statements import (
    Sentence,
    assistant_records,
    own_sentences,
    reframed,
    sets_a_wording,
    user_records,
)
from contextmode.distill.triggers import Triggers
from contextmode.records import Action, Record
from contextmode.text.speech import without_reasoning

MOST_RECORDS = 48
"""Per message. Half are kept for constraints, so that a table of numbers cannot crowd out an allergy."""
MOST_MENTIONS = 50
"""Per message. The last are kept, since "it" means what was just named."""

_MOST_VALUES = MOST_RECORDS // 2
_EVERY_RULE = -1
"""As a set of rules, with one bit for each."""
_TAIL = len(" this weekend")
"""How far past a match a word for one occasion still belongs to it."""
_LONGEST_INSTRUCTION = 600
"""Commands in a longer message are about the task that it sets, not about every later reply."""
_EDGE = 1000
"""How much of each end of a long text is searched for cues and mentions."""

# One character for one, so that a position in the folded text is the same position in the original.
_FOLD = {code: chr(code - 0xFEE0) for code in range(0xFF01, 0xFF5F)} | str.maketrans(
    dict(zip("’‘´\u00a0\u3000–￥￡İ", "'''  -¥£I", strict=True))
)
_SPACES = re.compile(r"\s{2,}|\n")
_CLAUSE_BREAK = re.compile(r";|,(?! ?\d)|(?<!\d),|(?<=[一-鿿]) (?=[一-鿿])")
_QUESTION_AHEAD = re.compile(r"[^,;?]*+\?")

_Span = tuple[int, int]


@dataclass(slots=True)
class _Sentence:
    """One sentence in several forms. All but `quote` have the same positions."""

    quote: str
    written: str
    folded: str
    lower: str
    own: str | None
    """With quotations hidden; None if there are none."""
    triggered: int


@dataclass(slots=True)
class _Finding:
    rule: Rule
    match: re.Match[str]
    value: _Span | None
    action: Action


@lru_cache(maxsize=32)
def load_rules(extra_files: tuple[Path, ...] = ()) -> Rules:
    """The built-in rules, extended by these TOML files. Raises `InputError` for a file that is unusable."""
    return Rules(read_rule_files(extra_files))


class Rules:
    """The rules of every language at once, so that a message may mix them. Safe to share between threads."""

    def __init__(self, book: RuleBook) -> None:
        self._rules = book.rules
        self._patterns: list[Pattern] = [*book.rules, *book.cues]
        self._trusted = {id(rule) for rule in book.rules[: book.own_rules]}
        self._keys = book.keys
        self._folding = _FOLD | book.variants
        self._triggers = Triggers(self._patterns)
        self._cues = dict.fromkeys(get_args(CueName), 0)
        for position, cue in enumerate(book.cues, len(book.rules)):
            self._cues[cue.name] |= 1 << position
        self._roles = {
            role: _bits([rule.role in (role, "both") for rule in book.rules])
            for role in ("user", "assistant")
        }
        self._framing = self._cues["pasted"] | self._cues["persona"] | self._cues["imagined"]
        self._any_voice = _bits([rule.voice == "any" for rule in book.rules])
        self._instructions = _bits([rule.voice == "instruction" for rule in book.rules])
        self._constraints = _bits([rule.kind == "constraint" for rule in book.rules])
        self._tastes = _bits([rule.kind == "preference" and rule.action == "state" for rule in book.rules])
        self._warnings = _bits([rule.safety and rule.action == "state" for rule in book.rules])

    def extract(self, text: str, role: str) -> list[Record]:
        """The records in a "user" or "assistant" message, in the order they were said."""
        return [record for record in self.read(text, role) if record.kind != "follow-up"]

    def read(self, text: str, role: str) -> list[Record]:
        """Like `extract`, with a last record of kind "follow-up" if the message may correct an earlier one."""
        if role == "user":
            return user_records(list(self._sentences(text, role)), text, self._says)[-MOST_RECORDS:]
        text = without_reasoning(text)
        return assistant_records(list(self._sentences(text, role)), text) if role == "assistant" else []

    def _sentences(self, text: str, role: str) -> Iterator[Sentence]:
        """Yield a message's sentences, each with what the rules find in it."""
        wanted = self._roles.get(role, 0)
        may_instruct = len(text) <= _LONGEST_INSTRUCTION
        if not may_instruct:
            wanted &= ~self._instructions
        own = hide_quotations(text)
        if own is not None and is_one_quotation(text):
            # It is attributed to nobody else, which is enough for a taste but not for a constraint.
            own, wanted = None, wanted & (self._any_voice | self._tastes)
        allowed, framing = wanted, self._framing if role == "user" else 0
        folded = self._fold(text)
        lower = folded.lower()
        afterword = afterword_start(text)
        end = framed_until = found = 0
        is_pasted = False
        for piece in split_quotable(text):
            start, end = end, end + len(piece)
            if start == afterword and start > framed_until:
                # People paste a menu and then mention their allergy.
                allowed |= wanted & self._warnings
            if len(piece) > LONGEST_QUOTE or piece.isspace():
                continue
            triggered = self._triggers.find(lower[start:end])
            hidden = own.count(HIDDEN, start, end) if own else 0
            is_quoted = hidden > 0 and 2 * hidden > len("".join(piece.split()))
            if own and is_quoted and role == "user":
                is_quoted = not sets_a_wording(own[start:end])
            is_own = not is_pasted and not is_quoted
            records: list[Record] = []
            if triggered & (allowed | framing):
                sentence = _sentence(piece, folded[start:end], own and own[start:end], triggered)
                candidates = triggered & allowed
                if triggered & framing and (remaining := self._still_allowed(sentence)) != _EVERY_RULE:
                    allowed, framed_until = allowed & remaining, end
                    is_pasted |= remaining == self._any_voice
                    may_instruct = False
                is_own = is_own and not is_pasted and not self._cue("imagined", sentence)
                records = self._read(sentence, candidates)
            if found + len(records) > _MOST_VALUES:
                room = max(0, _MOST_VALUES - found)
                records[room:] = [record for record in records[room:] if record.kind == "constraint"]
                wanted &= self._constraints
                allowed &= self._constraints
            ends_line = "\n" in piece and "\n" in piece[len(piece.rstrip()) :]
            yield Sentence(piece.strip(), records, is_own, may_instruct, is_quoted, ends_line)
            if (found := found + len(records)) >= MOST_RECORDS:
                return

    def asserted(self, text: str) -> dict[str, str]:
        """The sentences of a user's message that are neither pasted, quoted, supposed nor questions.

        Each comes with the words that introduce it.
        """
        own = own_sentences(list(self._sentences(text, "user")))
        return {
            sentence: lead
            for sentence, lead in own.items()
            if not sentence.endswith(("?", "？")) and not self._says("conditional", sentence)
        }

    def reframe(self, record: Record, text: str) -> Record:
        """Read a record that was stored in format 1 in the light of the whole message that it came from."""
        return reframed(record, list(self._sentences(text, "user")))

    def mentions(self, text: str) -> list[str]:
        """Names, titles, places and identifiers that a later "it" may mean, in order and each once."""
        text = _edges(text)
        folded = self._fold(text)
        lower = folded.lower()
        spans = [
            match.span(match.lastgroup or 0)
            for cue in _select(self._patterns, self._triggers.find(lower) & self._cues["mention"])
            for match in cue.regex.finditer(folded if cue.cased else lower)
            if not (cue.veto and cue.veto.search(match[match.lastgroup or 0]))
        ]
        found: dict[str, None] = {}
        reached = 0
        for start, end in sorted(spans, key=lambda span: (span[0], -span[1])):
            if start >= reached and end > start:
                found[text[start:end]] = None
                reached = end
        return list(found)[-MOST_MENTIONS:]

    def refers_back(self, question: str) -> bool:
        """Whether a question leans on earlier turns, as "and how much was it?" does."""
        return self._says("refers_back", question)

    def asks_advice(self, question: str) -> bool:
        """Whether the user wants a recommendation, plan or how-to, where their preferences matter."""
        return self._says("asks_advice", question)

    def is_passing(self, sentence: str) -> bool:
        """Whether a sentence is about one occasion, as "no spice tonight" is."""
        return self._says("passing", sentence)

    def only_asks(self, record: Record) -> bool:
        """Whether a loose value is in a clause that asks, as in "can we see it in a day?", and in none that tells."""
        is_loose = (
            record.kind in ("date", "amount", "quantity") and not record.key and record.origin == "rule"
        )
        if not (is_loose and record.action == "state" and record.value):
            return False
        value = self._fold(record.value)
        clauses = [clause for clause in _CLAUSE_BREAK.split(self._fold(record.text)) if value in clause]
        return bool(clauses) and all(self._says("question", clause) for clause in clauses)

    def signals_error(self, text: str) -> bool:
        """Whether the user says that the assistant forgot something or got it wrong."""
        return self._says("signals_error", text)

    def _fold(self, text: str) -> str:
        return text if text.isascii() else text.translate(self._folding)

    def _says(self, name: CueName, text: str) -> bool:
        folded = self._fold(_edges(text)).strip()
        lower = folded.lower()
        for cue in _select(self._patterns, self._triggers.find(lower) & self._cues[name]):
            subject = folded if cue.cased else lower
            if cue.regex.search(subject) and not (cue.veto and cue.veto.search(subject)):
                return True
        return False

    def _cue(
        self, name: CueName, sentence: _Sentence, start: int = 0, end: int = LONGEST_QUOTE
    ) -> re.Match[str] | None:
        """A cue's match in a part of the sentence. Its `^` and `$` are the ends of that part."""
        if bits := sentence.triggered & self._cues[name]:
            for cue in _select(self._patterns, bits):
                part = (sentence.folded if cue.cased else sentence.lower)[start:end]
                if (match := cue.regex.search(part)) and not (cue.veto and cue.veto.search(part)):
                    return match
        return None

    def _still_allowed(self, sentence: _Sentence) -> int:
        """The rules that apply after this sentence. Hides the part of it that is pasted text."""
        if pasted := self._cue("pasted", sentence):
            kept = (sentence.own or sentence.written)[: pasted.end()]
            sentence.own = kept.ljust(len(sentence.written), HIDDEN)
            return self._any_voice
        return ~self._instructions if self._cue("persona", sentence) else _EVERY_RULE

    def _read(self, sentence: _Sentence, candidates: int) -> list[Record]:
        findings: list[_Finding] = []
        for rule in _select(self._rules, candidates):
            subject = sentence.folded if rule.cased else sentence.lower
            for match in rule.regex.finditer(subject):
                if rule.veto and rule.veto.search(subject):
                    break
                start, end = match.span("value") if "value" in rule.regex.groupindex else (-1, -1)
                value = (start, end) if start >= 0 else None
                if findings and _taken(rule, value or match.span(), findings):
                    continue
                if action := self._action(rule, match, sentence, max(start, match.start())):
                    findings.append(_Finding(rule, match, value, action))
        if len(findings) > 1:
            findings.sort(key=_place)
        return [record for finding in findings for record in self._records(finding, sentence)]

    def _action(self, rule: Rule, match: re.Match[str], sentence: _Sentence, value_at: int) -> Action | None:
        """What a match does, read in its context; None if it is not the speaker's own assertion."""
        start, end = match.span()
        quoted = sentence.own is not None and sentence.own[start : start + 1] == HIDDEN
        if self._cue("imagined", sentence, 0, value_at):
            return None
        if rule.voice == "any" and rule.action == "state":
            return "state" if quoted else self._value_action(sentence, start, value_at, end)
        if quoted or self._cue("doubt", sentence, 0, start) or self._cue("asked", sentence, end):
            return None
        if rule.action == "withdraw" and self._unsure(sentence, end):
            return None
        if rule.action == "correct" and self._cue("hedge", sentence, end):
            return "state"
        return rule.action

    def _value_action(self, sentence: _Sentence, start: int, value_at: int, end: int) -> Action:
        if self._cue("negation", sentence, 0, start) or self._cue("negation", sentence, 0, value_at):
            return "state" if self._unsure(sentence, end) else "withdraw"
        correction = self._cue("correction", sentence, 0, value_at)
        return (
            "correct" if correction and not self._cue("doubt", sentence, 0, correction.start()) else "state"
        )

    def _unsure(self, sentence: _Sentence, end: int) -> bool:
        return bool(self._cue("hedge", sentence) or _QUESTION_AHEAD.match(sentence.lower, end))

    def _records(self, finding: _Finding, sentence: _Sentence) -> list[Record]:
        rule = finding.rule
        standing = rule.standing and (rule.safety or not self._is_passing(finding.match, sentence))
        records = []
        for start, end in _items(rule, sentence, *finding.value) if finding.value else [(0, 0)]:
            key = (
                self._key(rule.key, finding.match, sentence.lower[start:end]) if "{" in rule.key else rule.key
            )
            value = sentence.written[start:end].strip() or None
            record = Record(
                rule.kind, sentence.quote, key or None, value, finding.action, standing, rule.safety
            )
            record.trusted = id(rule) in self._trusted
            records.append(record)
        return records

    def _is_passing(self, match: re.Match[str], sentence: _Sentence) -> bool:
        """Whether "tonight" belongs to the statement, and not to a question that follows it."""
        start = sentence.lower.rfind(",", 0, match.start()) + 1
        tail = sentence.lower[match.end() : match.end() + _TAIL].partition(",")[0]
        return self._cue("passing", sentence, start, match.end() + len(tail)) is not None

    def _key(self, template: str, match: re.Match[str], value: str) -> str:
        groups = dict.fromkeys(match.re.groupindex, "")
        groups |= {name.rstrip("_"): text.lower().strip() for name, text in match.groupdict().items() if text}
        groups["value"] = value
        key = template.format_map({name: self._keys.get(text, text) for name, text in groups.items()})
        return " ".join(key.split())


def _bits(flags: list[bool]) -> int:
    return sum(flag << position for position, flag in enumerate(flags))


def _select[Kind: Pattern](patterns: Sequence[Kind], bits: int) -> Iterator[Kind]:
    while bits:
        lowest = bits & -bits
        bits ^= lowest
        yield patterns[lowest.bit_length() - 1]


def _edges(text: str) -> str:
    if len(text) <= 2 * _EDGE:
        return text
    return f"{text[:_EDGE].rsplit(' ', 1)[0]}\n{text[-_EDGE:].split(' ', 1)[-1]}"


def _sentence(piece: str, folded: str, own: str | None, triggered: int) -> _Sentence:
    quote = written = piece.strip()
    folded, own = folded.strip(), own and own.strip()
    if "  " in folded or "\n" in folded:
        written, folded = _SPACES.sub(" ", written), _SPACES.sub(" ", folded)
        own = own and _SPACES.sub(" ", own)
    return _Sentence(quote, written, folded, folded.lower(), own, triggered)


def _open_ended(rule: Rule) -> bool:
    """Whether the rule's value is the rest of a clause, which may well hold other values."""
    return rule.action == "state" and rule.kind in ("preference", "decision", "promise", "fact")


def _taken(rule: Rule, span: _Span, findings: list[_Finding]) -> bool:
    """Whether an earlier rule has already accounted for this part of the sentence."""
    start, end = span
    for earlier in findings:
        low, high = earlier.match.span()
        if _open_ended(rule):
            covered = earlier.rule.kind == "constraint" or earlier.action == "withdraw"
            if earlier.rule.kind == rule.kind or (covered and low <= start < high):
                return True
        elif not _open_ended(earlier.rule) and (earlier.rule.key or earlier.rule.voice != "instruction"):
            if earlier.value and earlier.action != "withdraw":
                low, high = earlier.value
            if low < end and start < high:
                return True
    return False


def _place(finding: _Finding) -> tuple[bool, int]:
    """In "it's B-2, not A-1" the old value must go before the new one looks for something to correct."""
    return finding.action != "withdraw" or finding.rule.voice != "any", (
        finding.value or finding.match.span()
    )[0]


def _items(rule: Rule, sentence: _Sentence, start: int, end: int) -> list[_Span]:
    """Where the value is, or each item of it if the rule reads lists."""
    items = []
    for separator in rule.separator.finditer(sentence.lower, start, end) if rule.separator else ():
        items.append((start, separator.start()))
        start = separator.end()
    return [(low, high) for low, high in (*items, (start, end)) if low < high]
