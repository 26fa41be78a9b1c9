"""Search: the last two messages, then BM25 and MiniLM fused by rank until the budget is full."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cache

import numpy as np
from rank_bm25 import BM25Okapi

from benchmarks.embeddings import MiniLM
from contextmode.evaluate import Built, count_tokens
from contextmode.evaluate.checks import ChatMessage, Tools
from contextmode.text.tokens import load_tokenizer

_RANK_OFFSET = 60
_CHINESE = re.compile("[\u4e00-\u9fff]")
_TERM = re.compile("(?=([\u4e00-\u9fff]{2}))|([a-z0-9]+)")


@dataclass(frozen=True)
class Search:
    max_tokens: int
    embedder: MiniLM

    def start(self) -> _Conversation:
        return _Conversation(self)


class _Conversation:
    def __init__(self, system: Search) -> None:
        self._system = system
        self._history: list[ChatMessage] = []
        self._count = cache(load_tokenizer().count)

    def extend(self, messages: Sequence[ChatMessage]) -> None:
        self._history += messages
        self._words = BM25Okapi([_terms(_day(message) + _said(message)) for message in self._history])
        self._vectors = None

    def build(self, question: str | None, *, tools: Tools, now: datetime | None) -> Built:
        if question is None:
            raise ValueError("Search needs a question to search for.")
        recent = [
            {key: m[key] for key in ("role", "name", "content") if key in m} for m in self._history[-2:]
        ]
        heading = "Earlier messages:\n"

        def prompt(lines: Sequence[str]) -> list[ChatMessage]:
            found = {"role": "user", "content": heading + "".join(lines)}
            return [found, *recent, {"role": "user", "content": question}]

        while (room := self._system.max_tokens - count_tokens(prompt([]), tools=tools)) < 0 and recent:
            del recent[0]
        by_day: dict[str, list[int]] = {}
        for index in self._ranked(question):
            message = self._history[index]
            day = _day(message)
            tokens = self._count(_said(message) + "\n") + (0 if day in by_day else self._count(day))
            if index < len(self._history) - len(recent) and tokens <= room:
                by_day.setdefault(day, []).append(index)
                room -= tokens
        lines = []
        for day, indexes in sorted(by_day.items(), key=lambda item: item[1]):
            lines += [day, *(_said(self._history[index]) + "\n" for index in sorted(indexes))]
        return Built(prompt(lines))

    def close(self) -> None:
        self._history.clear()

    def _ranked(self, question: str) -> list[int]:
        scores = [self._words.get_scores(_terms(question))]
        # MiniLM does not read Chinese.
        if not _CHINESE.search(question):
            if self._vectors is None:
                self._vectors = self._system.embedder(list(map(_said, self._history)))
            scores.append(self._vectors @ self._system.embedder([question])[0])
        fused = sum(1 / (_RANK_OFFSET + np.argsort(np.argsort(-score, kind="stable"))) for score in scores)
        return np.argsort(-fused, kind="stable").tolist()


def _day(message: ChatMessage) -> str:
    """A heading for all that is found from one day, which costs less than a date on each line."""
    return f"{message['at']:%d %B %Y}\n" if message.get("at") else ""


def _said(message: ChatMessage) -> str:
    return f"{message['name']}: {message['content']}" if message.get("name") else message["content"]


def _terms(text: str) -> list[str]:
    """Words, and pairs of Chinese characters."""
    return [pair or word for pair, word in _TERM.findall(text.lower())]
