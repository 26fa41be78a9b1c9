"""The classifiers of sentences and of messages' aims, and the weights that ship with them."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from contextmode.distill import aim
from contextmode.distill.classifier import WEIGHTS_FILE, read
from training import regression, train


@pytest.mark.parametrize(
    ("folder", "labels", "vary", "weights_file"),
    [
        ("statements", train.LABELS, train.with_variations, WEIGHTS_FILE),
        ("aims", train.AIMS, train.as_typed, aim.WEIGHTS_FILE),
    ],
    ids=["statements", "aims"],
)
def test_the_weights_are_those_that_the_training_sentences_give(folder, labels, vary, weights_file):
    """It fails if the features, word classes or sentences change and `python -m training.train` is not run."""
    weights, _ = regression.fit(regression.read_examples(folder, labels), vary)
    with np.load(weights_file) as file:
        assert np.abs(weights / file["scale"] - file["weights"]).max() < 0.6


@given(st.text(st.characters(), max_size=40), st.sampled_from([1, 50]))
def test_any_text_gets_chances_that_add_up_to_one(text, repeats):
    assert math.isclose(sum(read(text)), 1) and math.isclose(sum(aim.aim_of(text * repeats)), 1)
