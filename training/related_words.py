"""Makes `recall/related_words.npz`: for each common English or Chinese word, the words nearest in meaning.

    python -m training.related_words

The words are those in the vocabularies of two embedding models by the Sentence Transformers project, both under
the Apache 2.0 licence. The file holds only numbers: term ids and similarities. It needs
benchmarks/requirements.txt, and must be made again when English or Chinese terms change.
"""

import re

import numpy as np
from numpy.typing import NDArray
from sentence_transformers import SentenceTransformer

from contextmode.recall.related import TABLE
from contextmode.text.terms import term_ids

# Each model, and which of its tokens are whole words. Chinese is searched by pairs of characters.
VOCABULARIES = {
    "sentence-transformers/all-MiniLM-L6-v2": "[a-z]{3,}",
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2": "[\u4e00-\u9fff]{2}",
}
_NEIGHBOURS = 32
# Words that are less alike than this have nothing to do with each other.
_UNRELATED = 0.3


def vocabulary(model: SentenceTransformer, pattern: str) -> dict[int, str]:
    """For each search term, the commonest word that has it."""
    tokens, words = model.tokenizer.get_vocab(), {}
    for token in sorted(tokens, key=tokens.get):
        if re.fullmatch(pattern, token) and len(ids := term_ids(token)) == (1 if token.isascii() else 3):
            words.setdefault(ids[-1], token)
    return words


def nearest(vectors: NDArray[np.float32]) -> tuple[NDArray[np.intp], NDArray[np.float32]]:
    """For each row, the rows nearest to it and how near they are, from 0 to 1."""
    vectors = vectors - vectors.mean(axis=0)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    cosines = vectors @ vectors.T
    np.fill_diagonal(cosines, 0)
    rows = np.array([np.argpartition(-row, _NEIGHBOURS)[:_NEIGHBOURS] for row in cosines])
    return rows, np.maximum(np.take_along_axis(cosines, rows, axis=1) - _UNRELATED, 0) / (1 - _UNRELATED)


def main() -> None:
    terms, neighbours, nearness = [], [], []
    for name, pattern in VOCABULARIES.items():
        model = SentenceTransformer(name, device="cpu")
        words = vocabulary(model, pattern)
        rows, near = nearest(model.encode(list(words.values()), batch_size=256, normalize_embeddings=True))
        neighbours.append(np.where(near > 0, rows + len(terms), 0).astype(np.uint16))
        nearness.append(np.rint(near * 100).astype(np.uint8))
        terms += words
    np.savez_compressed(
        TABLE, terms=np.array(terms, np.uint32), neighbours=np.vstack(neighbours), percent=np.vstack(nearness)
    )
    print(f"{len(terms):,} words, {TABLE.stat().st_size:,} bytes")


if __name__ == "__main__":
    main()
