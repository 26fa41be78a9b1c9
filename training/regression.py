"""Multinomial logistic regression over the hashed features of a sentence. The same examples give the same weights."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from contextmode.distill.classifier import FEATURE_BITS, features

FITS = 3
PASSES = 6
RATE = 0.35
DAMPING = 0.03
"""Added to a feature's sum of squared gradients, so that a rare feature does not get a large weight at once."""
DROPOUT = 0.3
"""The share of a sentence's features that each step hides, so that no sentence is known by one word."""
FOLDS = 5
LEVELS = 15
"""Weights are rounded to this many steps on each side of zero, which keeps the file small."""


class Example(NamedTuple):
    language: str
    label: int
    text: str
    features: NDArray[np.uint32]


Model = tuple[NDArray[np.float64], NDArray[np.float64]]
"""Each feature's weight for each label, and each label's bias."""
Vary = Callable[[list[Example], np.random.RandomState], list[Example]]
"""Returns some examples, and others that it makes from them."""


def read_examples(folder: str, labels: Sequence[str]) -> list[Example]:
    """Read every `label<TAB>sentence` line, once each. A file's name starts with its language."""
    found = {}
    for path in sorted((Path(__file__).parent / folder).glob("*.tsv")):
        for line in path.read_text("utf-8").splitlines():
            label, text = line.split("\t")
            found[text] = Example(path.name[:2], labels.index(label), text, features(text))
    return list(found.values())


def fit(examples: list[Example], vary: Vary) -> Model:
    """Return the mean weights and biases of several fits. One fit's luck tips many sentences near a threshold."""
    # NumPy keeps the stream of this generator the same in every release.
    fits = [fit_once(vary(examples, random), random) for random in map(np.random.RandomState, range(FITS))]
    return np.mean([weights for weights, _ in fits], axis=0), np.mean([bias for _, bias in fits], axis=0)


def fit_once(examples: list[Example], random: np.random.RandomState) -> Model:
    """Fit the weights and biases by AdaGrad."""
    squares = np.full(1 << FEATURE_BITS, DAMPING)
    counts = np.bincount([example.label for example in examples]) + 1
    weights = np.zeros((1 << FEATURE_BITS, len(counts)))
    bias = np.log(counts / counts.sum())
    for _ in range(PASSES):
        for index in random.permutation(len(examples)):
            example = examples[index]
            seen = example.features[random.random_sample(len(example.features)) >= DROPOUT]
            size = 1 / len(example.features) ** 0.5
            error = chances(weights[seen].sum(axis=0) * size / (1 - DROPOUT) + bias)
            error[example.label] -= 1
            np.add.at(squares, seen, error @ error * size**2)
            np.subtract.at(weights, seen, np.outer(RATE * size / np.sqrt(squares[seen]), error))
    return weights, bias


def chances(scores: NDArray[np.float64]) -> NDArray[np.float64]:
    odds = np.exp(scores - scores.max())
    return odds / odds.sum()


def cross_validate(examples: list[Example], vary: Vary) -> NDArray[np.float64]:
    """Return each example's chances, from a model that was not trained on it."""
    found = np.zeros((len(examples), 1 + max(example.label for example in examples)))
    for fold in range(FOLDS):
        weights, bias = fit([example for n, example in enumerate(examples) if n % FOLDS != fold], vary)
        for n in range(fold, len(examples), FOLDS):
            seen = examples[n].features
            found[n] = chances(weights[seen].sum(axis=0) / len(seen) ** 0.5 + bias)
    return found


def save(model: Model, path: Path) -> None:
    weights, bias = model
    scale = np.quantile(np.abs(weights[weights != 0]), 0.9999) / LEVELS
    np.savez_compressed(path, weights=np.round(weights / scale).astype(np.int8), scale=scale, bias=bias)
