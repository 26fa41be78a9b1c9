"""Small local models behind a cache, so that each text is read once however many systems and runs ask."""

import hashlib
import json
import sqlite3
import threading
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

MODELS = {
    "minilm": "sentence-transformers/all-MiniLM-L6-v2",
    "multilingual": "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
    "reranker": "cross-encoder/ms-marco-MiniLM-L6-v2",
}
_SAVE_EVERY = 256


class MiniLM:
    """A callable from texts to unit vectors. The model is loaded only when the cache lacks a text."""

    def __init__(self, cache: Path | None = None, name: str = "minilm") -> None:
        self.cache, self.name = cache, name
        if cache:
            cache.mkdir(parents=True, exist_ok=True)
        path = cache / f"{name}.db" if cache else ":memory:"
        self._lock = threading.Lock()
        self._db = sqlite3.connect(path, timeout=60, check_same_thread=False)
        self._db.execute("PRAGMA journal_mode=WAL")
        self._db.execute("CREATE TABLE IF NOT EXISTS vectors (digest BLOB PRIMARY KEY, vector BLOB)")

    def __call__(self, texts: Sequence[str]) -> NDArray[np.float32]:
        with self._lock:
            vectors = {text: self._stored(text) for text in texts}
            # Texts of a similar length need less padding.
            new = sorted((text for text, vector in vectors.items() if vector is None), key=len)
            for start in range(0, len(new), _SAVE_EVERY):
                batch = new[start : start + _SAVE_EVERY]
                encoded = self._encode(batch)
                vectors |= {text: vector.tobytes() for text, vector in zip(batch, encoded, strict=True)}
                with self._db:
                    rows = [(_digest(text), vectors[text]) for text in batch]
                    self._db.executemany("INSERT OR IGNORE INTO vectors VALUES (?, ?)", rows)
        return np.array([np.frombuffer(vectors[text], np.float32) for text in texts])

    def _encode(self, texts: list[str]) -> Any:
        return self._model.encode(texts, batch_size=16, normalize_embeddings=True).astype(np.float32)

    def _stored(self, text: str) -> Any:
        row = self._db.execute("SELECT vector FROM vectors WHERE digest = ?", (_digest(text),)).fetchone()
        return row[0] if row else None

    @cached_property
    def _model(self) -> Any:
        import torch
        from sentence_transformers import CrossEncoder, SentenceTransformer

        torch.set_num_threads(1)
        kind = CrossEncoder if self.name == "reranker" else SentenceTransformer
        return kind(MODELS[self.name], device="cpu")


class Reranker(MiniLM):
    """Its `score` goes from a question and texts to a score for each text."""

    def __init__(self, cache: Path | None = None) -> None:
        super().__init__(cache, "reranker")

    def score(self, question: str, texts: Sequence[str]) -> list[float]:
        return self([json.dumps([question, text]) for text in texts])[:, 0].tolist()

    def _encode(self, texts: list[str]) -> Any:
        scores = self._model.predict(list(map(json.loads, texts)), batch_size=16, convert_to_tensor=True)
        return scores.float().numpy()[:, None]


def _digest(text: str) -> bytes:
    return hashlib.sha256(text.encode("utf-8", "surrogatepass")).digest()
