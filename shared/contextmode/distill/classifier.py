"""What a sentence is for, judged by a small linear model over its words and runs of characters.

`training/train.py` makes the weights, and those of `aim.py`. Any change to `features` needs them made again.
"""

import re
import tomllib
import unicodedata
from functools import cache, lru_cache
from itertools import chain, combinations, pairwise
from math import exp
from pathlib import Path
from typing import NamedTuple
from zlib import crc32

import numpy as np
from numpy.typing import NDArray

from contextmode.distill.rule_files import read_rule_files
from contextmode.distill.values import NUMBER
from contextmode.distill.wording import LANGUAGES_FOLDER

WEIGHTS_FILE = LANGUAGES_FOLDER / "classifier.npz"
FEATURE_BITS = 18
"""Features are hashed to this many bits. More gain nothing in cross-validation."""

_LONGEST_RUN = 4
"""In characters: enough for a stem or an ending."""
_OPENING_WORDS = 3
"""So many words are also features by their place, since an order or a question shows in how it starts."""
_LENGTHS = 6
"""Sentences are told apart by the number of bits in their count of words, up to this."""
_TELLING_CLASSES = [crc32(f"<{name}>".encode()) for name in ("i", "my", "we", "keep", "ask")]
_ASKING, _QUESTION_WORD = crc32(b"<ask>"), crc32(b"<what>")
_MAY_LAST = {
    crc32(name.encode()) for name in (",", "<always>", "<never>", "<not>", "<only>", "<my>", "<our>")
}
# These two are arrays, since NumPy converts a scalar again for each operation.
_MIX = np.array(0x9E3779B1, np.uint32)
"""An odd multiplier whose products differ in their high bits, as in Fibonacci hashing."""
_UNUSED_BITS = np.array(32 - FEATURE_BITS, np.uint32)
_ONES = np.ones(2048, np.float32)
_CACHED_CLASSES = 4096
_UNSPACED = "\u3040-\u30ff\u3400-\u9fff"
_WORD_REPEATS = 2
"""Words and their classes count this many times, or the far more numerous runs of characters would drown them."""


class Reading(NamedTuple):
    """The chance that a sentence is of each sort. They add up to one."""

    none: float
    """A request, a question, small talk or somebody else's text."""
    health: float
    """The speaker's own health, diet or legal restriction."""
    rule: float
    """How to work from now on."""
    about: float
    """A durable fact or preference about the speaker or their world."""
    promise: float
    amend: float
    """A correction, softening or disowning of something said earlier."""
    forget: float
    """A request to forget something."""
    intro: float
    """Words that introduce somebody else's text, or a text to work on."""

    @property
    def lasting(self) -> float:
        """The chance that a user meant the sentence to last."""
        return self.health + self.rule + self.about


def read(sentence: str) -> Reading:
    """Judge one sentence, in any language."""
    return Reading._make(chances(WEIGHTS_FILE, sentence))


def chances(weights_file: Path, sentence: str) -> list[float]:
    """The chance of each of the sorts that some weights tell apart."""
    weights, scale, bias = _model(weights_file)
    found = features(sentence)
    # A product is several times faster than NumPy's sum down so few columns, and as exact for small integers.
    ones = _ONES[: len(found)] if len(found) <= len(_ONES) else np.ones(len(found), np.float32)
    sums = ones.dot(weights.take(found, axis=0).astype(np.float32)).tolist()
    scale /= len(found) ** 0.5
    odds = [exp(score * scale + offset) for score, offset in zip(sums, bias, strict=True)]
    total = sum(odds)
    return [each / total for each in odds]


def is_only_a_task(sentence: str) -> bool:
    """Whether a sentence opens with a word such as "write" or "why", and has no clause or word that may last."""
    classes, _, word_pattern = _word_classes()
    kinds = [classes.get(word) for word in word_pattern.findall(_plain(sentence))]
    opening = kinds[: _OPENING_WORDS - 1]
    asks = _ASKING in opening or (_QUESTION_WORD in opening and sentence.endswith(("?", "？")))
    return asks and _MAY_LAST.isdisjoint(kinds)


def features(sentence: str) -> NDArray[np.uint32]:
    """Return the hashes of a sentence's words, word classes, pairs of each and runs of characters."""
    classes, stems, word_pattern = _word_classes()
    words = word_pattern.findall(_plain(sentence))
    # Whether people type a last full stop says nothing about the sentence.
    words = ["^", *(words[:-1] if words and words[-1] in ".。।" else words), "$"]
    spaced = " ".join(words)
    hashes = list(map(crc32, spaced.encode(errors="ignore").split(b" ")))
    kinds = [classes.get(word) or stems.get(word[:5]) or stems.get(word[:4], 0) for word in words]
    hashes += [first >> 1 ^ second for first, second in pairwise(hashes)]
    hashes += [word ^ place for place, word in enumerate(hashes[1 : _OPENING_WORDS + 1], 1)]
    hashes += [first >> 1 ^ second for first, second in pairwise(kinds) if first or second]
    hashes += _of_classes(frozenset(kinds), min(len(words).bit_length(), _LENGTHS))
    distinct = dict.fromkeys(hashes)
    characters = np.frombuffer(spaced.encode("utf-32-le", "ignore"), np.uint32)
    found = [np.fromiter(distinct, np.uint32, len(distinct))] * _WORD_REPEATS
    run = characters
    for length in range(2, _LONGEST_RUN + 1):
        run = run[:-1] * _MIX + characters[length - 1 :]
        if length > 2:
            found.append(run)
    return np.concatenate(found) * _MIX >> _UNUSED_BITS


@lru_cache(maxsize=_CACHED_CLASSES)
def _of_classes(kinds: frozenset[int], length: int) -> list[int]:
    """Return the features that follow from which classes a sentence has, and how long it is."""
    present = sorted(kinds)
    found = [first >> 2 ^ second for first, second in combinations(present, 2)]
    # What a sentence lacks tells too: one with no "I" and no "must" is seldom about its speaker.
    found += [~kind & 0xFFFFFFFF for kind in _TELLING_CLASSES if kind not in kinds]
    return found + [kind + length for kind in present]


def _plain(text: str) -> str:
    """Return the text in lower case, with no apostrophes and with every number as 0."""
    return NUMBER.sub("0", unicodedata.normalize("NFKC", text).casefold()).replace("'", "").replace("’", "")


@cache
def _word_classes() -> tuple[dict[str, int], dict[str, int], re.Pattern[str]]:
    """Load the class of each listed word and stem as a hash, and a pattern for words that keeps the listed whole."""
    languages = read_rule_files(()).languages.values()
    classes = {sign: crc32(sign.encode()) for sign in "^$?:,*0"}
    for name, listed in tomllib.loads((LANGUAGES_FOLDER / "word_classes.toml").read_text("utf-8")).items():
        for entry in _plain(listed).split():
            lists = (language.words.get(entry[1:-1], ()) for language in languages)
            for word in chain(*lists) if entry.startswith("{") else [entry]:
                classes.setdefault(word, crc32(f"<{name}>".encode()))
    unspaced = sorted((word for word in classes if re.match(f"[{_UNSPACED}].", word)), key=len, reverse=True)
    spaced = rf"[^\s!-/:-@\[-`{{-~{_UNSPACED}、。،؟।¿¡]+"
    stems = {word[:-1]: kind for word, kind in classes.items() if word.endswith("*")}
    return classes, stems, re.compile(rf"{spaced}|(?=[{_UNSPACED}])(?:{'|'.join(unspaced)})|\S")


@cache
def _model(weights_file: Path) -> tuple[NDArray[np.int8], float, list[float]]:
    """Load each feature's weight for each sort, what one unit of weight stands for, and each sort's bias."""
    with np.load(weights_file) as file:
        return file["weights"], float(file["scale"]), file["bias"].tolist()
