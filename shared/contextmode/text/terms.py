"""Search terms in any script.

A word is stemmed by the Snowball stemmer of its script, and loses its accents. Scripts that have no spaces are
searched by characters and their neighbours, with traditional Chinese read as simplified. Other languages than
English also have fragments of words, which match what a stemmer cannot: compounds, attached articles, and
languages that share a script with another.
"""

import os
import re
import threading
import tomllib
import unicodedata
from collections.abc import Iterable
from functools import cache, lru_cache
from pathlib import Path
from zlib import crc32

import regex
import Stemmer

TERMS_VERSION = 7
"""Stored with each message. What another version analysed is analysed afresh when the session loads."""

_LANGUAGES = Path(__file__).parent / "languages"
WORDS = tomllib.loads((_LANGUAGES / "search.toml").read_text("utf-8"))
SCRIPTS = tomllib.loads((_LANGUAGES / "scripts.toml").read_text("utf-8"))
SIMPLIFIED_FILE = _LANGUAGES / "simplified.txt"
UNSPACED = "\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
"""Chinese, Japanese and Korean, where one character is a syllable or a word."""
# Thai, Lao, Burmese and Khmer: alphabets that are written without spaces.
_UNSPACED_LETTERS = "\u0e01-\u0e4e\u0e81-\u0ece\u1000-\u103f\u1780-\u17d3"
IN_A_WORD = rf"[[\p{{L}}\p{{N}}][\p{{M}}]--[{UNSPACED}{_UNSPACED_LETTERS}\ufe00-\ufe0f]]"
"""A letter, digit or mark of a script that has spaces, as a set for version 1 of `regex`."""

_STOP = frozenset(WORDS["en"]["stop"].split())
_IRREGULAR = dict(pair.split(":") for pair in WORDS["en"]["irregular"].split())
_ENGLISH_SIGNS = frozenset(SCRIPTS["latin"]["english"].split())
_OTHER_SIGNS = frozenset(SCRIPTS["latin"]["other"].split())
_UNSPACED_STOP = regex.compile("|".join(WORDS["zh"]["stop"].split()))
_UNSPACED_RUN = regex.compile(f"[{UNSPACED}]+")
_KANA = frozenset(map(chr, range(ord("ぁ"), ord("ヺ") + 1)))
_LETTER_RUN = regex.compile(f"[{_UNSPACED_LETTERS}]+")
_CLUSTER = regex.compile(SCRIPTS["unspaced"]["cluster"])
_WORD = regex.compile(f"(?V1){IN_A_WORD}+")
_ASCII_SIGNS = str.maketrans({chr(code): " " for code in range(128) if not chr(code).isalnum()})
# Soft hyphens, joiners and the Arabic stretching stroke change how a word looks, not which word it is.
_INVISIBLE = regex.compile("[\u00ad\u200c\u200d\u0640]")
# What keyboards give for an apostrophe. Unicode counts one of them as a letter, and takes another apart.
_APOSTROPHE = regex.compile("[\u00b4\u02bc\u2018\u2019\u2032]")
# Accents, and the vowel points of Hebrew and Arabic. The vowel signs of Indian scripts are letters, and stay.
_ACCENT = regex.compile("[\u0300-\u036f\u0591-\u05c7\u064b-\u065f\u0670\u093c]")
_ARTICLE = regex.compile(SCRIPTS["arabic"]["with_article"])
# A name in camel case, such as "OOMKilled" but not a stretch of Base64, and where its later words start.
_CAMEL_CASE = re.compile("(?<![A-Za-z0-9+])[A-Za-z]{1,30}?[A-Z][a-z]{2}[A-Za-z]{0,40}+(?![A-Za-z0-9+])")
_HUMP = re.compile("(?=[A-Z][a-z]{2})")
_PLAIN_LETTERS = str.maketrans(SCRIPTS["plain_letters"])
# Longer runs are keys and hashes, whose start is enough to find them by.
_LONGEST_WORD = 64
# The length of a fragment, counting the edges of the word. Shorter ones match by chance, and longer miss short roots.
_FRAGMENT = 4
_CACHED_WORDS = 50_000

_stemmer_lock = threading.Lock()


def terms(text: str) -> list[str]:
    """The text's search terms, with repeats: its words in order, then those of unspaced scripts."""
    text = _normalized(text)
    return [term for term in map(_term, _words(text)) if term] + _unspaced_terms(text)


def term_ids(text: str) -> list[int]:
    """`terms` as 32-bit numbers that are the same in every process."""
    return ids_of(terms(text))


def indexed_ids(text: str, *, if_unsure: bool = False) -> list[int]:
    """All that a text can be found by: its terms, the words inside its camel-case names, and `fragment_ids`."""
    names = " ".join(dict.fromkeys(_CAMEL_CASE.findall(text)))
    return term_ids(text) + term_ids(_HUMP.sub(" ", names)) + fragment_ids(text, if_unsure=if_unsure)


def ids_of(found: Iterable[str]) -> list[int]:
    """The numbers of terms that are already stemmed."""
    return list(map(crc32, map(str.encode, found)))


def fragment_ids(text: str, *, if_unsure: bool = False) -> list[int]:
    """The numbers of the overlapping pieces of the text's words, leaving out English ones.

    `if_unsure` says whether to take words in Latin letters when nothing shows which language they are in.
    """
    found = words(text)
    english = sum(map(_ENGLISH_SIGNS.__contains__, found))
    other = sum(map(_OTHER_SIGNS.__contains__, found))
    if not text.isascii():
        other += sum(not word.isascii() and _script(word) == "LATIN" for word in found)
    if other + if_unsure <= english:
        found = [word for word in found if not word.isascii() and _script(word) != "LATIN"]
    return [number for word in found for number in _fragments(word)]


def words(text: str) -> list[str]:
    """The words of scripts that have spaces, in lower case and not stemmed."""
    return _words(_normalized(text))


def has_unspaced_script(text: str) -> bool:
    """Whether the text has any Chinese, Japanese or Korean."""
    return not text.isascii() and _UNSPACED_RUN.search(text) is not None


def simplified(text: str) -> str:
    """The text with each traditional Chinese character in its simplified form. Its length stays the same."""
    return text if text.isascii() else text.translate(_simplified_forms())


def clear_word_cache() -> None:
    """Drop cached words, which may be all that is left of an erased message."""
    _term.cache_clear()
    _fragments.cache_clear()


def _after_fork() -> None:
    global _stemmer_lock
    _stemmer_lock = threading.Lock()  # Its holder, if it had one, was not copied.


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


def _normalized(text: str) -> str:
    if not text.isascii():
        text = _INVISIBLE.sub("", unicodedata.normalize("NFKC", _APOSTROPHE.sub("'", text)))
    # Parted at its apostrophe, a negative would leave another word behind: "won", "Don" or "haven".
    return text.casefold().replace("n't", "nt").replace("n`t", "nt")


def _words(text: str) -> list[str]:
    found = text.translate(_ASCII_SIGNS).split() if text.isascii() else _WORD.findall(text)
    return [word[:_LONGEST_WORD] for word in found]  # Here, or the caches would keep a long one whole.


def _unspaced_terms(text: str) -> list[str]:
    if text.isascii():
        return []
    found: list[str] = []
    for run in _UNSPACED_RUN.findall(text):
        found += _chinese_terms(run) if _KANA.isdisjoint(run) else _japanese_terms(run)
    for run in _LETTER_RUN.findall(text):
        found += _sequences(_CLUSTER.findall(run), 2) or [run]
    return found


def _chinese_terms(run: str) -> list[str]:
    parts = _UNSPACED_STOP.sub(" ", simplified(run)).split()
    return [term for part in parts for term in (*part, *_sequences(part, 2))]


def _japanese_terms(run: str) -> list[str]:
    """Kanji are simplified too, since a word with no kana beside it cannot be told from Chinese.

    That would make one word of 機は (machine) and 机は (desk), so a pair that has kana stays as it is written.
    """
    found: list[str] = []
    for part in _UNSPACED_STOP.sub(" ", run).split():
        pairs = _sequences(part, 2)
        found += [
            *simplified(part),
            *(simplified(pair) if _KANA.isdisjoint(pair) else pair for pair in pairs),
        ]
    return found


@cache
def _simplified_forms() -> dict[int, str]:
    lines = SIMPLIFIED_FILE.read_text("utf-8").splitlines()
    return {ord(pair[0]): pair[1] for line in lines if not line.startswith("#") for pair in line.split()}


def _sequences(letters: str | list[str], length: int) -> list[str]:
    return ["".join(letters[start : start + length]) for start in range(len(letters) - length + 1)]


def _unaccented(text: str) -> str:
    if text.isascii():
        return text
    bare = _ACCENT.sub("", unicodedata.normalize("NFD", text))
    return unicodedata.normalize("NFC", bare).translate(_PLAIN_LETTERS)


def _script(word: str) -> str:
    """The first word of the Unicode name of the word's first letter, such as "GREEK"."""
    return unicodedata.name(word[0], "").partition(" ")[0]


@cache
def _stemmer(language: str) -> Stemmer.Stemmer:
    return Stemmer.Stemmer(language, 0)


@lru_cache(maxsize=_CACHED_WORDS)
def _term(word: str) -> str:
    """A word's stem, or "" for a word that is not searched for."""
    if word in _STOP:
        return ""
    if word.isdecimal():
        return "".join(str(int(digit)) for digit in word)
    word, script = _IRREGULAR.get(word, word), _script(word)
    if script not in SCRIPTS["stemmers"]:
        return _unaccented(word)
    # The English stemmer knows no accents, while the others need their marks to see endings.
    word = _unaccented(word) if script == "LATIN" else word
    if script == "ARABIC" and not _ARTICLE.match(word):
        word = SCRIPTS["arabic"]["article"] + word
    with _stemmer_lock:
        return _unaccented(_stemmer(SCRIPTS["stemmers"][script]).stemWord(word) or word)


@lru_cache(maxsize=_CACHED_WORDS)
def _fragments(word: str) -> tuple[int, ...]:
    if word in _STOP or word in _OTHER_SIGNS or any(map(str.isdigit, word)):
        return ()
    # With its article, a short word would have only its middle in common with its bare form.
    if article := _ARTICLE.match(word):
        word = word[article.end() :]
    # The sign in front keeps a fragment apart from a whole word with the same letters.
    return tuple(ids_of(f"#{part}" for part in _sequences(f" {_unaccented(word)} ", _FRAGMENT)))
