"""What lets the notebooks run with no key or network: a stand-in for a model, and small talk to fill a chat."""

import re
from collections.abc import Iterable
from itertools import product

_SMALL_TALK = {
    "en": (
        ("Lisbon", "Sintra", "Coimbra", "Porto", "Braga", "Faro", "Tavira", "Nazaré"),
        (
            (
                "Is {} good for walking?",
                "Very. The old quarter of {} is compact, though its lanes are steep.",
            ),
            (
                "How do I reach {}?",
                "Trains and coaches run to {} all day, and seats are cheaper if bought early.",
            ),
            (
                "Are there museums in {}?",
                "Several. Most in {} close on Mondays and are quietest in the morning.",
            ),
            (
                "When is {} at its best?",
                "Spring and autumn suit {}: mild weather, long evenings and short queues.",
            ),
            (
                "Any viewpoints in {}?",
                "Climb to the highest church in {} shortly before sunset, and take a coat.",
            ),
        ),
    ),
    "zh": (
        ("昆明", "大理", "丽江", "沙溪", "腾冲", "建水", "普洱", "香格里拉"),
        (
            ("{}适合步行吗？", "很适合。{}的老街不大，慢慢走半天就能逛完，记得穿防滑的鞋。"),
            ("{}交通方便吗？", "方便。去{}的班车很多，节假日最好提前买票。"),
            ("{}有博物馆吗？", "有。{}的博物馆周一闭馆，上午人最少。"),
            ("{}哪个季节最美？", "春秋两季最好，{}天气晴朗，游客也不算多。"),
        ),
    ),
}
_TERM = re.compile(r"(?=\b([a-z]{4,})|([\u4e00-\u9fff]{2}))")
_SENTENCE = re.compile(r".+?(?:[.?!](?=\s|$)|[。？！]|$)", re.MULTILINE)
_COMMON = {"what", "which", "where", "when", "that", "this", "have", "does", "with", "should", "there"}


def small_talk(language: str = "en") -> list[dict[str, str]]:
    """Dozens of turns about travel, in which nothing matters."""
    towns, exchanges = _SMALL_TALK[language]
    return [
        {"role": role, "content": text.format(town)}
        for town, exchange in product(towns, exchanges)
        for role, text in zip(("user", "assistant"), exchange, strict=True)
    ]


def quote_from(texts: Iterable[str]) -> str:
    """Answer a prompt's last question with its statement that shares the most words, to show what it held."""
    sentences = [sentence.strip() for sentence in _SENTENCE.findall("\n".join(texts))]
    asked = next((_terms(s) for s in reversed(sentences) if s.endswith(("?", "？"))), set())
    statements = [s for s in sentences if not s.endswith(("?", "？")) and _terms(s) & asked]
    if not statements:
        return "My prompt says nothing about that."
    return f"My prompt says: {max(statements, key=lambda s: len(_terms(s) & asked))}"


def stand_in(messages: list[dict[str, str]]) -> str:
    """`quote_from` as a model: a function from OpenAI-style messages to text."""
    return quote_from(message["content"] for message in messages)


def _terms(text: str) -> set[str]:
    return {word or pair for word, pair in _TERM.findall(text.lower())} - _COMMON
