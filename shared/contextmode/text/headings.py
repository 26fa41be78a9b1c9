"""The lines that a part of a text stands under. Without them, "(i) use a barbecue" reads as leave to do so."""

import re
from collections.abc import Iterator, Sequence
from itertools import takewhile

from contextmode.text.breaks import Span

# In characters: the longest heading, and how far one is looked for above a place and on its own line.
_LONGEST_HEADING, _FARTHEST, _LONGEST_RECORD = 300, 100_000, 3000
_MOST_LINES = 3000
_MARKED = re.compile(r"(#{1,6}) .*\s*")
# Lines that are titles wherever they stand: in bold, or with a Chinese ordinal.
_SET_OFF = re.compile(
    r"(?:\*\*[^*]*\*\*[:：]?|(?:第.{1,3}[章条节]|[(（]?[一二三四五六七八九十]{1,3}[、)）])[^，。；]{0,30})\s*"
)
# Lines that are titles if they open a paragraph. The first kind holds until the next of its kind: a speaker's name in
# capitals, or a `[section]`. The second is a few words that are no sentence or code.
_LABEL = re.compile(r"(?:[A-Z]{2}[^:a-z]{0,30}(?:\(.{1,40}\))?:|\[\[?[\w. \"-]+\]\]?(?=\s*\Z))")
_FEW_WORDS = re.compile(r"(?![a-z])\w[^=;{}|，。\t]{0,58}[\w)）]\s*")
# What may start another part without being sure to be a title: a line with a colon, or a short one with no full stop.
_MAY_START_A_PART = re.compile(r".*[:：]\s*|.{0,80}[^.!。！；\s]\s*|\w[\w ]{0,30}[:：].*\s*")
# How deep a line is that has no "#" to say so: a title, and any other line.
_A_TITLE, _NO_HEADING = 7, 8
# Nothing shows where the text under a title ends, so it counts for only so many paragraphs.
_UNDER_A_TITLE = 12
_ITEM = re.compile(r"\s|[-*+] |[•|]|[(（]?(?:\d{1,3}|[a-z]{1,4}|[一二三四五六七八九十]{1,3})[.)）、]")
# What parts the columns of a table, and how many times a row has it at least.
_COLUMN_SIGNS, _LEAST_SIGNS = "|\t,;，", 2
_NUMBER, _WORD, _LINE_END = re.compile(r"(?<!\w)\d"), re.compile(r"\w"), re.compile(r"[\r\n]")
_LETTERS, _DIGITS = re.compile(r"[^\W\d]+"), re.compile(r"\d+")
_BRACE, _FIRST_FIELD = re.compile("[{}]"), re.compile(r"""\{ ?["'][^{}\[\]]*?, ?(?=["'])""")


def headings_over(text: str, place: int) -> list[Span]:
    """Where the lines are that say what a place is part of: its section, its list, its record and its table."""
    # The dot stands for the place itself, so that the last line is the place's own even if it starts there.
    *above, line = (text[max(0, place - _FARTHEST) : place] + ".").splitlines(keepends=True)
    line_start = place - len(line) + 1
    line = _LINE_END.split(text[line_start : line_start + _LONGEST_RECORD], maxsplit=1)[0]
    lines, spans = [line, *reversed(above[-_MOST_LINES:])], list(_first_fields(text, line_start, place))
    for number in {*_sections(lines), *_lead_in(lines), *_parents(lines), *_columns(lines)}:
        start = line_start - sum(map(len, lines[1 : number + 1]))
        spans.append((start, start + len(lines[number])))
    return sorted((start, stop) for start, stop in spans if stop - start <= _LONGEST_HEADING)


def _first_fields(text: str, line_start: int, place: int) -> Iterator[Span]:
    """Those of the innermost JSON objects that open on a place's line and hold it. One mostly names its object."""
    opened: list[int] = []
    for brace in _BRACE.finditer(text, max(line_start, place - _LONGEST_RECORD), place):
        if brace[0] == "{":
            opened.append(brace.start())
        else:
            del opened[-1:]
    yield from (field.span() for start in opened[-2:] if (field := _FIRST_FIELD.match(text, start, place)))


# Each of the rest is given the place's line and then those above it, nearest first, and yields their numbers.


def _sections(lines: Sequence[str]) -> Iterator[int]:
    """The nearest heading, and those that it is under. A wrong one would say something false, so doubt gives none."""
    depth, paragraphs, is_in_doubt = _NO_HEADING, 0, False
    for number, (line, above) in enumerate(zip(lines, [*lines[1:], "\n"], strict=True)):
        own, opens = _NO_HEADING, above.isspace()
        if marked := _MARKED.fullmatch(line):
            own = len(marked[1])
            if own == 1 and not (opens and number and lines[number - 1].isspace()):
                return  # It may as well be a comment in code.
        elif depth == _NO_HEADING and paragraphs <= _UNDER_A_TITLE:
            if label := _LABEL.match(line):
                if not (opens and line[label.end() :].isspace()):
                    depth = _A_TITLE  # Another speaker has begun.
                own = _A_TITLE
            elif _SET_OFF.fullmatch(line) or (opens and _FEW_WORDS.fullmatch(line) and not _is_row(line)):
                own, depth = _A_TITLE, _A_TITLE if is_in_doubt else depth
            elif opens and not (_ITEM.match(line) or _is_row(line)):
                is_in_doubt |= bool(number and _MAY_START_A_PART.fullmatch(line))
        if own < depth and number:
            yield number
        depth, paragraphs = min(depth, own), paragraphs + opens


def _is_row(line: str) -> bool:
    return max(map(line.count, _COLUMN_SIGNS)) >= _LEAST_SIGNS


def _lead_in(lines: Sequence[str]) -> Iterator[int]:
    """The line with a colon that introduces the list or the paragraph."""
    is_listed, passed = bool(_ITEM.match(lines[0])), {_marker(lines[0])}
    for number, line in enumerate(lines[1:], 1):
        marker = _marker(line)
        if line.rstrip("* \t\r\n").endswith((":", "：")) and not _indent(line):
            # An item that ends in a colon introduces what is under it, and not the next item.
            if not marker or marker not in passed:
                yield number
                return
        elif not marker if is_listed else line.isspace():
            return
        passed.add(marker)


def _marker(line: str) -> str:
    """The kind of bullet or number that opens a line."""
    found = _ITEM.match(line)
    return _LETTERS.sub("a", _DIGITS.sub("1", found[0])) if found else ""


def _parents(lines: Sequence[str]) -> Iterator[int]:
    """The lines that it is indented under."""
    indent = _indent(lines[0])
    for number, line in enumerate(lines):
        if not indent:
            return
        if _indent(line) < indent and not line.isspace():
            indent = _indent(line)
            if _WORD.search(line):
                yield number
            elif number > 1 and _WORD.search(lines[number - 1]):
                yield number - 1  # A bracket says nothing, and a record's first field mostly names it.


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip(" \t"))


def _columns(lines: Sequence[str]) -> Iterator[int]:
    """The line that names a table's columns."""
    sign = max(_COLUMN_SIGNS, key=lines[0].count)
    # A quoted field may hold the sign too, so the rows need not all have as many.
    rows = list(takewhile(lambda line: line.count(sign) >= _LEAST_SIGNS, lines))
    if len(rows) < 2 or rows[-1].count(sign) > rows[0].count(sign):
        return
    if not _WORD.search(rows[-2]) or (_NUMBER.search(rows[0]) and not _NUMBER.search(rows[-1])):
        yield len(rows) - 1
