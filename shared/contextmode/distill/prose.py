"""Telling a writer's own prose from what they quote, and cutting it into quotable pieces."""

import re
from collections.abc import Iterator
from itertools import pairwise

from contextmode.text.sentences import split_sentences

LONGEST_QUOTE = 300
"""In characters. A longer sentence is quoted by the clause."""
HIDDEN = "\0"

_QUOTE_MARK = re.compile("[\"`>“「『‘]| '")
_QUOTED = re.compile(
    r"""```.*?(?:```|\Z)|\"\"\".*?(?:\"\"\"|\Z)|`[^`\n]{1,300}+`|^[ \t]{0,8}>[^\n]*+
    |(?<!\d)"[^"]{1,2000}+"|“[^“”]{1,2000}+”|「[^「」]{1,2000}+」|『[^『』]{1,2000}+』
    |(?<=[ :])['‘](?=\w)(?:[^'‘’\n]|(?<=\w)['’](?=[a-z])){1,300}+['’](?!\w)""",
    re.DOTALL | re.MULTILINE | re.VERBOSE,
)
_VISIBLE = re.compile(r"\S")
# Places to cut a long sentence, best first. Text with none of them is passed over up to the next space.
_CUTS = [
    re.compile(rf"(?s).{{40,}}{place}")
    for place in (
        r"(?:[,;:] |，(?!\d)|；)",
        r"\s(?=(?i:and|but|so|because) )",
        r"(?<!\d)\s(?=[^\d\s])",
        r"[\u4e00-\u9fff](?<![零一二两三四五六七八九十百千万亿点年月])(?=[\u4e00-\u9fff])",
        r"[\s、]",
        r"[^\x00-\x7f\d]",
    )
]
_WRAPPED = re.compile(r"[^\n]{60}[a-z,] ?\r?\n\Z")
"""A line that is long and stops in mid-sentence was broken to fit a page, if the next starts in lower case."""
_WRAPPED_CHARS = 64
_UNBROKEN = re.compile(r"\S*+\s?")


def hide_quotations(text: str) -> str | None:
    """The text with code and quotations overwritten by `HIDDEN`, or None if it has no quotation marks."""
    if _QUOTE_MARK.search(text) is None:
        return None
    return _QUOTED.sub(lambda quoted: _VISIBLE.sub(HIDDEN, quoted[0]), text)


def is_one_quotation(text: str) -> bool:
    text = text.strip()
    return (
        text.startswith(('"', "“"))
        and (quoted := _QUOTED.match(text)) is not None
        and quoted.end() == len(text)
    )


def afterword_start(text: str) -> int | None:
    """Where the last paragraph starts, if it is short enough to be a remark on what came before."""
    gap = text.rstrip().rfind("\n\n", -LONGEST_QUOTE)
    return None if gap < 0 else len(text) - len(text[gap:].lstrip())


def split_quotable(text: str) -> list[str]:
    """Sentences, and the clauses of very long ones. They join back into the text."""
    sentences = _unwrapped(split_sentences(text), text) if "\n" in text else split_sentences(text)
    if len(text) <= LONGEST_QUOTE:
        return sentences
    return [clause for sentence in sentences for clause in _clauses(sentence)]


def _unwrapped(pieces: list[str], text: str) -> list[str]:
    """Join the lines of each wrapped sentence, since half of one may say the opposite of the whole."""
    starts, end = [], 0
    for piece in pieces:
        if not (piece[0].islower() and _WRAPPED.search(text, max(0, end - _WRAPPED_CHARS), end)):
            starts.append(end)
        end += len(piece)
    return [text[start:stop] for start, stop in pairwise([*starts, end])]


def _clauses(sentence: str) -> Iterator[str]:
    start = 0
    while len(sentence) - start > LONGEST_QUOTE:
        cuts = (cut.match(sentence, start, start + LONGEST_QUOTE) for cut in _CUTS)
        cut = next(filter(None, cuts), None) or _UNBROKEN.match(sentence, start)
        end = cut.end() if cut else len(sentence)
        yield sentence[start:end]
        start = end
    yield sentence[start:]
