"""Train the sentence classifier on `training/statements`, and write its weights and the common words into the package.

Run `python -m training.train`. The same sentences always give the same weights. With `--check` it writes
nothing, and prints how it does on sentences that were left out of training, a fifth at a time.
"""

import argparse
import json
from collections import Counter, defaultdict
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from contextmode.distill.classifier import FEATURE_BITS, WEIGHTS_FILE, Reading, features
from contextmode.distill.statements import LEAST_WEIGHT
from contextmode.distill.topics import COMMON_WORDS_FILE, topic_of

LABELS = Reading._fields
LASTING = [LABELS.index(label) for label in ("health", "rule", "about")]
NONE = LABELS.index("none")
STRAY_SHARE = 0.05
"""Of the sentences, this share also gives a word or two that mean nothing alone."""
JOINED_SHARE = (0.1, 0.6)
"""Of the lasting sentences and of the others, this share is also joined to a passing one."""
JUMBLED_SHARE = 0.3
"""This share also gives a run of random words, so that unknown text is not taken for a statement."""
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
LEAST_COMMON = 3
"""A word is common if it is in so many of a language's everyday sentences."""


class Example(NamedTuple):
    language: str
    label: int
    text: str
    features: NDArray[np.uint32]


def read_examples() -> list[Example]:
    """Read every `label<TAB>sentence` line, once each. A file's name starts with its language."""
    found = {}
    for path in sorted((Path(__file__).parent / "statements").glob("*.tsv")):
        for line in path.read_text("utf-8").splitlines():
            label, text = line.split("\t")
            found[text] = Example(path.name[:2], LABELS.index(label), text, features(text))
    return list(found.values())


def with_variations(examples: list[Example], random: np.random.RandomState) -> list[Example]:
    """Add what real chats have and written examples lack: stray words, and long sentences that run on."""
    varied = list(examples)
    passing, vocabulary = defaultdict(list), defaultdict(list)
    for example in examples:
        vocabulary[example.language] += example.text.split()
        if example.label == NONE:
            passing[example.language].append(example.text)
    for language, label, text, _ in examples:
        words, other = text.split(), passing[language][random.randint(len(passing[language]))]
        start = random.randint(len(words))
        if len(words) > 5 and random.random_sample() < STRAY_SHARE:
            stray = " ".join(words[start : start + random.randint(1, 3)])
            varied.append(Example(language, NONE, stray, features(stray)))
        if label in (NONE, *LASTING) and random.random_sample() < JOINED_SHARE[label == NONE]:
            joined = f"{text.rstrip('.。')}, {other}"
            varied.append(Example(language, label, joined, features(joined)))
        if len(words) > 3 and random.random_sample() < JUMBLED_SHARE:
            picks = random.randint(len(vocabulary[language]), size=random.randint(3, 18))
            jumble = " ".join(vocabulary[language][pick] for pick in picks)
            varied.append(Example(language, NONE, jumble, features(jumble)))
    return varied


def fit(examples: list[Example]) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Return the mean weights and biases of several fits. One fit's luck tips many sentences near a threshold."""
    # NumPy keeps the stream of this generator the same in every release.
    fits = [fit_once(examples, np.random.RandomState(seed)) for seed in range(FITS)]
    return np.mean([weights for weights, _ in fits], axis=0), np.mean([bias for _, bias in fits], axis=0)


def fit_once(
    examples: list[Example], random: np.random.RandomState
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Fit a multinomial logistic regression by AdaGrad, and return its weights and biases."""
    examples = with_variations(examples, random)
    weights = np.zeros((1 << FEATURE_BITS, len(LABELS)))
    squares = np.full(1 << FEATURE_BITS, DAMPING)
    counts = np.bincount([example.label for example in examples], minlength=len(LABELS)) + 1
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


def cross_validate(examples: list[Example]) -> NDArray[np.float64]:
    """Return each example's chances, from a model that was not trained on it."""
    found = np.zeros((len(examples), len(LABELS)))
    for fold in range(FOLDS):
        weights, bias = fit([example for n, example in enumerate(examples) if n % FOLDS != fold])
        for n in range(fold, len(examples), FOLDS):
            seen = examples[n].features
            found[n] = chances(weights[seen].sum(axis=0) / len(seen) ** 0.5 + bias)
    return found


def common_words(examples: list[Example]) -> dict[str, int]:
    """Count the common words in every 10,000 sentences, in the language where each is commonest.

    Rules, health and corrections are left out: their subjects recur in these files far more than in a chat.
    """
    topics = defaultdict(list)
    for example in examples:
        if LABELS[example.label] in ("none", "about", "intro", "promise"):
            topics[example.language].append(topic_of(example.text))
    found: Counter[str] = Counter()
    for sentences in topics.values():
        counts = Counter(word for topic in sentences for word in topic)
        found |= {word: 10_000 * n // len(sentences) for word, n in counts.items() if n >= LEAST_COMMON}
    return dict(sorted(found.items()))


def report(examples: list[Example], found: NDArray[np.float64], least: float) -> None:
    labels = np.array([example.label for example in examples])
    languages = np.array([example.language for example in examples])
    is_kept, is_lasting = found[:, LASTING].sum(axis=1) >= least, np.isin(labels, LASTING)
    print(f"Mean log loss {-np.log(found[np.arange(len(labels)), labels]).mean():.3f}")
    for language, count in Counter(languages.tolist()).most_common():
        here = languages == language
        print(
            f"{language}: of {count} sentences, keeps {is_kept[here & is_lasting].mean():.0%} of the lasting "
            f"and {is_kept[here & (labels == NONE)].mean():.0%} of those labelled none"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="cross-validate, and write nothing")
    examples = read_examples()
    if parser.parse_args().check:
        report(examples, cross_validate(examples), LEAST_WEIGHT)
        return
    weights, bias = fit(examples)
    scale = np.quantile(np.abs(weights[weights != 0]), 0.9999) / LEVELS
    rounded = np.round(weights / scale).astype(np.int8)
    np.savez_compressed(WEIGHTS_FILE, weights=rounded, scale=scale, bias=bias)
    COMMON_WORDS_FILE.write_text(
        json.dumps(common_words(examples), ensure_ascii=False, indent=0) + "\n", "utf-8"
    )
    print(f"{len(examples):,} sentences, {WEIGHTS_FILE.stat().st_size:,} bytes")


if __name__ == "__main__":
    main()
