"""Shortening output that comes in lines. A log keeps its errors and its end."""

import re
import string
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from itertools import chain

from contextmode.text.step_words import EXIT_STATUS, PROBLEM
from contextmode.text.terms import term_ids

GAP = "[…]"

# A longer line is data rather than something to read, so only its ends are kept.
_LINE_CHARS = 400
# The last lines say how a command ended, and the first say what the output is.
_LAST_LINES, _FIRST_LINES = 3, 2
# A term or a form of line is telling if at most one line in this many has it.
_RARE = 10
# After this many lines in a row have not fitted, the room counts as full.
_MISSES_ALLOWED = 8
_WORD_CHARS = string.ascii_letters + string.digits + "-_./@#"
_VARYING = re.compile(r"[\w./:-]*[\d_/][\w./:-]*", re.ASCII)


def clip(text: str, chars: int) -> str:
    """The start of a text on one line, within about `chars` characters and never ending inside a word."""
    line = " ".join(text[: 4 * chars].split())
    if len(line) <= chars and len(text) <= 4 * chars:
        return line
    start = line[:chars]
    whole_words = start.rstrip(_WORD_CHARS) if line[chars : chars + 1].strip() else start
    return f"{whole_words.rstrip() or start}…"


def ends_of(text: str, chars: int) -> str:
    """The text, without its middle if it has more than about `chars` characters. No word or identifier is split."""
    if len(text) <= chars:
        return text
    start, end = text[: chars // 2], text[-chars // 2 :]
    return f"{start.rstrip(_WORD_CHARS) or start}\n{GAP}\n{end.lstrip(_WORD_CHARS) or end}"


def form_of(line: str) -> str:
    """A line without its numbers, names and paths, so that lines made from one template are equal."""
    return _VARYING.sub("", line[:_LINE_CHARS])


def last_problem(lines: Sequence[str]) -> str | None:
    """What ended a command badly, if anything did: a traceback's exception, say, or the count of failed tests."""
    in_traceback, found = False, []
    for number, line in enumerate(lines):
        is_exception = in_traceback and not line[0].isspace()
        in_traceback = line.startswith("Traceback (") or (in_traceback and not is_exception)
        if is_exception or PROBLEM.search(line):
            # A line that ends in a colon only introduces the problem.
            found.append(" ".join(lines[number : number + 1 + line.rstrip().endswith(":")]))
    # An exit status says that it failed, and an earlier line says why.
    reasons = [line for line in found if not EXIT_STATUS.search(line)]
    return (reasons or found)[-1] if found else None


def cut(text: str, limit: int, cost: Callable[[str], int], wanted: Collection[int] = ()) -> str:
    """The most telling lines of a text, in order and with gaps shown, whose `cost` adds up to `limit` at most.

    `wanted` has the search terms of what the reader is looking for.
    """
    lines = [
        line
        if len(line) <= _LINE_CHARS
        else f"{clip(line, _LINE_CHARS // 2)} {line[-_LINE_CHARS // 4 :].partition(' ')[2]}"
        for line in text.rstrip().splitlines()
    ]
    chosen: set[int] = set()
    gap = cost(f"{GAP}\n")
    room, misses = limit - gap, 0
    for number in _best_first(lines, wanted):
        if number in chosen or not 0 <= number < len(lines):
            continue
        is_apart = 0 < number < len(lines) - 1 and not chosen & {number - 1, number + 1}
        if is_apart and not lines[number].strip():
            continue
        needed = cost(f"{lines[number]}\n") + gap * is_apart
        if needed <= room:
            chosen.add(number)
            room, misses = room - needed, 0
        elif (misses := misses + 1) > _MISSES_ALLOWED:
            break
    kept = [
        lines[number] if not number or number - 1 in chosen else f"{GAP}\n{lines[number]}"
        for number in sorted(chosen)
    ]
    return "\n".join(kept if len(lines) - 1 in chosen else [*kept, GAP])


def _best_first(lines: Sequence[str], wanted: Collection[int]) -> Iterator[int]:
    last = len(lines) - 1
    yield last
    forms = list(map(form_of, lines))
    problems = [number for number, line in enumerate(lines) if PROBLEM.search(line)]
    # One of each kind comes first, or an error that repeats would crowd out the one that does not.
    distinct = sorted({forms[number]: number for number in reversed(problems)}.values())
    yield from chain(distinct[:1], distinct[-1:], range(last, last - _LAST_LINES, -1), range(_FIRST_LINES))
    yield from distinct
    if wanted:
        found = [set(term_ids(line)).intersection(wanted) for line in lines]
        counts = Counter(chain.from_iterable(found))
        scores = [sum(1 / counts[t] for t in terms if counts[t] * _RARE <= len(lines)) for terms in found]
        yield from sorted(filter(scores.__getitem__, range(len(lines))), key=lambda n: -scores[n])[:_RARE]
    yield from (near for number in distinct for near in (number + 1, number - 1))
    yield from problems
    repeats = Counter(forms)
    if len(repeats) * _RARE <= len(lines):  # Nearly every line follows a template, so the others are news.
        yield from (number for number, form in enumerate(forms) if repeats[form] == 1)
    for number in range(len(lines)):
        yield from (last - number, number)
