"""What lets the notebooks run with no key or network: stand-ins for a model and for an embedder."""

import re
import zlib
from collections.abc import Iterable

_TERM = re.compile(r"(?=\b([a-z]{4,}|[a-z]\d\d)|([\u4e00-\u9fff]{2}))")
_SENTENCE = re.compile(r".+?(?:[.?!](?=\s|$)|[。？！]|$)", re.MULTILINE)
_COMMON = {"what", "which", "where", "when", "that", "this", "have", "does", "with", "should", "there"}
_DIMENSIONS = 512


def quote_from(texts: Iterable[str]) -> str:
    """Answer a prompt's last question with its statement that shares the most words, to show what it held."""
    sentences = [sentence.strip() for sentence in _SENTENCE.findall("\n".join(texts))]
    question = next((s for s in reversed(sentences) if s.endswith(("?", "？"))), "")
    asked, in_chinese = _terms(question), question.endswith("？")
    # One shared word is chance.
    statements = [s for s in sentences if not s.endswith(("?", "？")) and len(_terms(s) & asked) > 1]
    if not statements:
        return "提示词里没有相关内容。" if in_chinese else "My prompt says nothing about that."
    best = max(statements, key=lambda sentence: len(_terms(sentence) & asked))
    best = best.removeprefix("user: ").removeprefix("assistant: ")
    return f"提示词里写着：{best}" if in_chinese else f"My prompt says: {best}"


def stand_in(messages: list[dict[str, str]]) -> str:
    """`quote_from` as a model: a function from OpenAI-style messages to text."""
    return quote_from(message["content"] for message in messages)


def embed(text: str) -> list[float]:
    """A vector of a text's words, so that texts which share words are near each other."""
    places = {zlib.crc32(term.encode()) % _DIMENSIONS for term in _terms(text)} or {0}
    return [float(place in places) for place in range(_DIMENSIONS)]


def _terms(text: str) -> set[str]:
    return {word or pair for word, pair in _TERM.findall(text.lower())} - _COMMON
