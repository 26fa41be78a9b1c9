"""Fits the weights of `recall/weights.toml`, and measures them on data sets that they were not fitted on.

    python -m benchmarks.fit_recall DATA_DIR --cache DIR --write
    python -m benchmarks.fit_recall DATA_DIR --leave-out [--ablate FEATURE ...] [--embedder --cache DIR]

Each model is a softmax regression over a history's passages, fitted by Newton's method.
"""

import argparse
from collections.abc import Collection, Iterable, Sequence
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from benchmarks.embeddings import MiniLM
from benchmarks.recall_examples import (
    QUESTION_SETS,
    TURN_SETS,
    Example,
    keywords,
    ordinary_turns,
    questions,
    short_messages,
)
from benchmarks.retention import measure
from benchmarks.suites import SUITES
from benchmarks.systems import SYSTEMS, Setup
from contextmode import Policy
from contextmode.recall import related
from contextmode.recall.evidence import gather, widen
from contextmode.recall.features import passage_features, query_features
from contextmode.recall.literal import literal_matches
from contextmode.recall.rank import WEIGHTS, WEIGHTS_FILE

Weights = dict[str, float]

# Age says nothing in the question sets, which ask about every part of a history alike. The cosine is for ties.
_NOT_FOR_QUESTIONS = ("gist_cosine", "age", "like_previous_turn", "from_user", "length")
# Only these may count against a passage. Left free, the fit plays one sign of a match off against another, which
# suits the data sets and then ranks a match below a stranger elsewhere.
_MAY_BE_NEGATIVE = (
    "asks", "long_message", "age", "from_user", "blandness", "blandness_for_a_remark", "meaning_beside_words",
    "only_about_the_listener",
)  # fmt: skip
_WORDS_ALONE = ("words", "rare_words")
_MEANING_ALONE = ("meaning", "blandness")
_FOLLOW_UP = (
    "rare_words", "place_in_order", "replies_to_a_match", "like_previous_turn", "age", "length", "from_user",
)  # fmt: skip
# A set counts by its examples, up to this many, times its weight here. The others' evidence is planted or made
# from a template, so it says less about real questions.
_FULL_SET, _SET_WEIGHTS = 100, {"locomo": 3, "beam": 2, "locomo-plus": 0.5, "follow_ups": 2}
# The questions of these are also asked as bare keywords, which together count as one more set.
_AS_KEYWORDS = ("locomo", "longmemeval", "beam")
# These are labelled as needing nothing, though in some chats they would, and a miss costs more than padding.
_MOSTLY_NEEDLESS = {"further_questions": 0.5, "new_subjects": 0.5}
_FOR_NEED = (
    _SET_WEIGHTS | _MOSTLY_NEEDLESS | {f"{name} as keywords": 1 / len(_AS_KEYWORDS) for name in _AS_KEYWORDS}
)
# Such sets show well enough how a question is worded, but teach even less of where its evidence lies.
_FOR_EVIDENCE = _SET_WEIGHTS | {"prefeval": 0.5, "crosswoz": 0.2, "xquad": 0.1}
# Of each history, the likeliest passages are all kept, and as many of the rest are drawn to stand for them.
_SAMPLED = 70
# The pull towards zero on every weight. It is stronger for `need`, which should be unsure of unfamiliar text.
_RIDGE, _NEED_RIDGE = 1e-3, 3e-3
_CONVERGED = 1e-6


class Choice(NamedTuple):
    """Alternatives, each with its features, and which of them were right."""

    features: dict[str, NDArray[np.float32]]
    right: NDArray[np.float64]
    """It sums to 1."""
    stands_for: NDArray[np.float64]
    """How many alternatives each one was drawn in place of."""

    def values(self, feature: str) -> NDArray[np.float32]:
        return self.features.get(feature, np.zeros(len(self.right), np.float32))


class Data(NamedTuple):
    """Choices by data set."""

    passages: dict[str, list[Choice]]
    needs: dict[str, list[Choice]]


def collect(sets: dict[str, Iterable[Example]], *, are_questions: bool) -> Data:
    data, random = Data({name: [] for name in sets}, {name: [] for name in sets}), np.random.default_rng(0)
    for name, examples in sets.items():
        for corpus, query, previous, needed in examples:
            evidence = gather(corpus, query, previous)
            signs = {
                sign: np.float32([value, 0])
                for sign, value in query_features(
                    corpus, query, evidence, literal_matches(corpus, query, evidence)
                ).items()
            }
            data.needs[name].append(
                Choice(signs, np.array([are_questions, not are_questions], float), np.ones(2))
            )
            if not needed:
                continue
            evidence = widen(corpus, evidence) if are_questions else evidence
            features = passage_features(corpus, query, evidence, np.arange(corpus.index.size))
            size = corpus.index.size if are_questions else corpus.passages_of(previous).start
            rough = features["place_in_order"] + features.get("by_subject", 0) + features.get("meaning", 0)
            kept = np.union1d(np.argsort(-rough[:size])[:_SAMPLED], list(needed))
            rest = np.setdiff1d(np.arange(size), kept)
            drawn = random.permutation(rest)[:_SAMPLED]
            rows = np.concatenate([kept, drawn])
            right = np.array([needed.get(row, 0.0) for row in rows.tolist()])
            stands_for = np.repeat([1, len(rest) / max(1, len(drawn))], [len(kept), len(drawn)])
            sampled = {feature: values[rows].astype(np.float32) for feature, values in features.items()}
            data.passages[name].append(Choice(sampled, right / right.sum(), stands_for))
    return data


def question_data(folder: Path, embedder: MiniLM | None) -> Data:
    """The messages that need the past."""
    sets: dict[str, Iterable[Example]] = {
        name: (example for suite in suites for example in questions(folder, suite, embedder))
        for name, suites in QUESTION_SETS.items()
    }
    if not embedder:
        sets |= {f"{name} as keywords": keywords(folder, name) for name in _AS_KEYWORDS}
        sets["look_ups"] = short_messages(folder, "look_ups")
    return collect(sets, are_questions=True)


def turn_data(folder: Path) -> Data:
    """The messages that go on with the work at hand."""
    sets = {name: ordinary_turns(folder, name) for name in TURN_SETS}
    sets |= {kind: short_messages(folder, kind) for kind in ("follow_ups", *_MOSTLY_NEEDLESS)}
    return collect(sets, are_questions=False)


def fit(
    groups: Sequence[dict[str, list[Choice]]],
    names: Sequence[str],
    set_weights: Weights,
    ridge: float = _RIDGE,
) -> Weights:
    """The weights under which the right alternatives are likeliest. Each group of data sets counts the same."""
    choices, importance = [], []
    for sets in groups:
        sizes = {name: set_weights.get(name, 1) * min(len(own), _FULL_SET) for name, own in sets.items()}
        for name, own in sets.items():
            choices += own
            importance += [sizes[name] / sum(sizes.values()) / len(own) / len(groups) for _ in own]
    values = np.array([np.concatenate([choice.values(name) for choice in choices]) for name in names])
    lengths = np.array([len(choice.right) for choice in choices])
    starts, counts = lengths.cumsum() - lengths, np.repeat(importance, lengths)
    right = counts * np.concatenate([choice.right for choice in choices])
    offsets = np.log(np.concatenate([choice.stands_for for choice in choices]))

    def evaluate(weights: NDArray[np.float64]) -> tuple[float, NDArray[np.float32]]:
        scores = weights.astype(np.float32) @ values + offsets
        scores -= np.maximum.reduceat(scores, starts).repeat(lengths)
        scores -= np.log(np.add.reduceat(np.exp(scores), starts)).repeat(lengths)
        return ridge * weights @ weights / 2 - right @ scores, np.exp(scores).astype(np.float32)

    weights = np.zeros(len(names))
    loss, shares = evaluate(weights)
    while True:
        weighted = values * shares
        means = np.add.reduceat(weighted, starts, axis=1)
        curvature = (weighted * np.float32(counts)) @ values.T - (means * importance) @ means.T
        slope = values @ np.float32(counts * shares - right) + ridge * weights
        step = np.linalg.solve(curvature + ridge * np.eye(len(names)), slope)
        while slope @ step > _CONVERGED and (trial := evaluate(weights - step))[0] >= loss:
            step /= 2
        if slope @ step <= _CONVERGED:
            return dict(zip(names, weights.round(2).tolist(), strict=True))
        weights, (loss, shares) = weights - step, trial


def fit_ranker(sets: dict[str, list[Choice]], names: Sequence[str], set_weights: Weights) -> Weights:
    """Like `fit`, but a feature that comes out with the wrong sign is dropped and the rest are fitted again."""
    weights = fit([sets], names, set_weights)
    worst = min((name for name in names if name not in _MAY_BE_NEGATIVE), key=weights.__getitem__)
    return (
        weights
        if weights[worst] > 0
        else fit_ranker(sets, [name for name in names if name != worst], set_weights)
    )


def fit_models(
    plain: Data, embedded: Data | None, turns: Data, left_out: str = "", ablated: Collection[str] = ()
) -> dict[str, Weights]:
    """Every model, without one data set or without some features."""

    def others(sets: dict[str, list[Choice]]) -> dict[str, list[Choice]]:
        return {name: choices for name, choices in sets.items() if choices and name.split()[0] != left_out}

    def ranker(data: Data, names: Iterable[str] = (), set_weights: Weights = _FOR_EVIDENCE) -> Weights:
        seen = {name for choices in data.passages.values() for choice in choices for name in choice.features}
        names = names or sorted(seen.difference(_NOT_FOR_QUESTIONS))
        return fit_ranker(others(data.passages), [name for name in names if name not in ablated], set_weights)

    signs = list(turns.needs["beam"][0].features)
    models = {
        "need": fit([others(plain.needs), others(turns.needs)], signs, _FOR_NEED, _NEED_RIDGE),
        "follow_up": ranker(turns, _FOLLOW_UP, _SET_WEIGHTS),
        "question": ranker(plain),
        "words_alone": ranker(plain, _WORDS_ALONE),
    }
    if embedded:
        models["question_with_embedder"] = ranker(embedded)
        models["meaning_alone"] = ranker(embedded, _MEANING_ALONE)
    return models


def retention(folder: Path, name: str, embedder: MiniLM | None) -> float:
    """A data set's retention under the weights that are in force, through the whole of `build`."""
    passed = []
    for suite in QUESTION_SETS[name]:
        setup = Setup(Policy(max_tokens=SUITES[suite].budget), embedder)
        system = SYSTEMS["contextmode+minilm" if embedder else "contextmode"].make(setup)
        passed += [outcome.passed for _, outcome in measure(system, list(SUITES[suite].load(folder, "all")))]
    return fmean(passed)


def write(models: dict[str, Weights]) -> None:
    lines = [
        "# Made by `python -m benchmarks.fit_recall`. features.py says what each name means, rank.py each model."
    ]
    for model, weights in models.items():
        lines += ["", f"[{model}]", *(f"{name} = {weight + 0.0}" for name, weight in weights.items())]
    WEIGHTS_FILE.write_text("\n".join(lines) + "\n", "utf-8")


def main() -> None:
    options = _parse_arguments()
    folder, embedder = options.data, MiniLM(options.cache) if options.write or options.embedder else None

    if options.no_related_words:
        related.table().percent.fill(0)

    embedded = question_data(folder, embedder) if embedder else None
    fitted = partial(fit_models, question_data(folder, None), embedded, turn_data(folder))
    if options.write:
        write(fitted())

    def row(label: str, models: Iterable[dict[str, Weights]]) -> None:
        figures = []
        for name, weights in zip(options.set, models, strict=True):
            WEIGHTS.update(weights)
            figures.append(f"{retention(folder, name, embedder if options.embedder else None):>12.3f}")
        print(f"{label:<34}", *figures, flush=True)

    if options.leave_out:
        print(f"{'':<34}", *(f"{name:>12}" for name in options.set))
        row("fitted on the others", map(fitted, options.set))
        for features in options.ablate:
            row(f"  without {features}", (fitted(name, features.split(",")) for name in options.set))


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path, help="the folder of data sets")
    parser.add_argument("--cache", type=Path, help="a folder that keeps embeddings between runs")
    parser.add_argument("--write", action="store_true", help="fit on everything, and write weights.toml")
    parser.add_argument("--leave-out", action="store_true", help="measure each set under the others' weights")
    parser.add_argument("--set", nargs="+", choices=QUESTION_SETS, default=list(QUESTION_SETS))
    parser.add_argument("--embedder", action="store_true", help="measure with MiniLM")
    parser.add_argument("--ablate", nargs="+", default=[], help="features to do without, joined by commas")
    parser.add_argument("--no-related-words", action="store_true", help="empty the table of near words")
    return parser.parse_args()


if __name__ == "__main__":
    main()
