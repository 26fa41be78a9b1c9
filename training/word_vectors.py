"""Makes `recall/word_vectors.npz`: a short vector for each common English or Chinese word.

    python -m training.word_vectors

The vectors are reduced from those that three embedding models by the Sentence Transformers project give each word
alone. All three are under the Apache 2.0 licence. It needs benchmarks/requirements.txt, and must be run again when
English or Chinese terms change.
"""

import numpy as np
from sentence_transformers import SentenceTransformer

from contextmode.recall.gist import SIZE, VECTORS_FILE, Vectors
from training.related_words import VOCABULARIES, vocabulary

# Two models together place a word better than either alone.
_SECOND_OPINION = "sentence-transformers/all-mpnet-base-v2"
# The directions in which words differ most tell their frequency and part of speech, and not their subject.
_SKIPPED_DIRECTIONS = 2
# A word's weight grows with the logarithm of its place in the order of frequency, counted in so many words.
_COMMONEST = 50
# Each number is stored as an integer of at most this size. Finer steps rank no better, and compress worse.
_LARGEST = 31


def unit(vectors: Vectors) -> Vectors:
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def encoded(model: SentenceTransformer, words: list[str]) -> Vectors:
    vectors = model.encode(words, batch_size=256, normalize_embeddings=True)
    return unit(vectors - vectors.mean(axis=0))


def reduced(vectors: Vectors) -> Vectors:
    """The vectors along their `SIZE` most telling directions, with those made more alike in spread."""
    _, spreads, directions = np.linalg.svd(vectors - vectors.mean(axis=0), full_matrices=False)
    kept = slice(_SKIPPED_DIRECTIONS, _SKIPPED_DIRECTIONS + SIZE)
    return unit(vectors @ directions[kept].T / np.sqrt(spreads[kept]))


def weighted(vectors: Vectors) -> Vectors:
    """Lengthen the vectors of rarer words, given that the commonest come first."""
    return vectors * np.log(1.5 + np.arange(len(vectors)) / _COMMONEST)[:, None]


def main() -> None:
    english_model, multilingual, second = (
        SentenceTransformer(name, device="cpu") for name in (*VOCABULARIES, _SECOND_OPINION)
    )
    english, chinese = map(vocabulary, (english_model, multilingual), VOCABULARIES.values(), strict=True)
    words = list(english.values())
    for_english = reduced(np.hstack([encoded(english_model, words), encoded(second, words)]))
    # The multilingual model reads both languages, so the map that fits it to English words carries Chinese along.
    left, _, right = np.linalg.svd(encoded(multilingual, words).T @ for_english, full_matrices=False)
    for_chinese = unit(encoded(multilingual, list(chinese.values())) @ left @ right)

    terms = np.array([*english, *chinese], np.uint32)
    vectors, order = np.vstack([weighted(for_english), weighted(for_chinese)]), terms.argsort()
    steps = np.rint(vectors * _LARGEST / np.abs(vectors).max()).astype(np.int8)
    np.savez_compressed(VECTORS_FILE, terms=terms[order], vectors=steps[order])
    print(f"{len(terms):,} words, {VECTORS_FILE.stat().st_size:,} bytes")


if __name__ == "__main__":
    main()
