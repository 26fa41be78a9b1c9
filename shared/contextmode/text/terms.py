"""Search terms: stemmed words for spaced scripts, characters and their pairs for the others."""

import os
import re
import threading
import tomllib
import unicodedata
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path
from zlib import crc32

import Stemmer

TERMS_VERSION = 3
"""Stored with each message. What another version analysed is analysed afresh when the session loads."""

WORDS = tomllib.loads((Path(__file__).parent / "languages" / "search.toml").read_text("utf-8"))
UNSPACED = "\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"

_STOP = frozenset(WORDS["en"]["stop"].split())
_IRREGULAR = dict(pair.split(":") for pair in WORDS["en"]["irregular"].split())
_UNSPACED_STOP = re.compile("|".join(WORDS["zh"]["stop"].split()))
_UNSPACED_RUN = re.compile(f"[{UNSPACED}]+")
_WORD = re.compile(rf"[^\W_{UNSPACED}]+")
_SPACE_FOR_SIGNS = bytes(byte if bytes([byte]).isalnum() else ord(" ") for byte in range(256))
_LONGEST_WORD = 64

_stemmer = Stemmer.Stemmer("english", 0)
_stemmer_lock = threading.Lock()


def terms(text: str) -> list[str]:
    """The text's search terms in order, with repeats."""
    words, runs = _split(text)
    return [term for term in map(_stem, words) if term] + _characters(runs)


def term_ids(text: str) -> list[int]:
    """`terms` as 32-bit numbers that are the same in every process."""
    words, runs = _split(text)
    ids = list(filter(None, map(_word_id, words)))
    return ids + ids_of(_characters(runs)) if runs else ids


def ids_of(found: Iterable[str]) -> list[int]:
    """The numbers of terms that are already stemmed."""
    return list(map(crc32, map(str.encode, found)))


def ascii_words(text: str) -> list[bytes]:
    """The runs of ASCII letters and digits, found several times faster than a pattern finds them."""
    return text.encode(errors="ignore").translate(_SPACE_FOR_SIGNS).split()


def has_unspaced_script(text: str) -> bool:
    return not text.isascii() and _UNSPACED_RUN.search(text) is not None


def clear_word_cache() -> None:
    """Drop cached words, which may be all that is left of an erased message."""
    _stem.cache_clear()
    _word_id.cache_clear()


def _after_fork() -> None:
    global _stemmer_lock
    _stemmer_lock = threading.Lock()  # Its holder, if it had one, was not copied.


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


def _split(text: str) -> tuple[list[str], list[str]]:
    if text.isascii():
        return text.lower().encode().translate(_SPACE_FOR_SIGNS).decode().split(), []
    text = unicodedata.normalize("NFKC", text).lower()
    return _WORD.findall(text), _UNSPACED_RUN.findall(_UNSPACED_STOP.sub(" ", text))


def _characters(runs: list[str]) -> list[str]:
    found: list[str] = []
    for run in runs:
        found += run
        found += map(str.__add__, run, run[1:])
    return found


@lru_cache(maxsize=50_000)
def _stem(word: str) -> str:
    if word in _STOP:
        return ""
    with _stemmer_lock:
        return str(_stemmer.stemWord(_IRREGULAR.get(word, word[:_LONGEST_WORD])))


@lru_cache(maxsize=50_000)
def _word_id(word: str) -> int:
    return ids_of([_stem(word)])[0]
