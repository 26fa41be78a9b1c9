"""The sentence classifier, and the weights that ship with it."""

import math

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from contextmode.distill.classifier import WEIGHTS_FILE, read
from training import train


def test_the_weights_are_those_that_the_training_sentences_give():
    """It fails if the features, word classes or sentences change and `python -m training.train` is not run."""
    weights, _ = train.fit(train.read_examples())
    with np.load(WEIGHTS_FILE) as file:
        assert np.abs(weights / file["scale"] - file["weights"]).max() < 0.6


@given(st.text(st.characters(), max_size=40))
def test_any_text_gets_chances_that_add_up_to_one(text):
    assert math.isclose(sum(read(text)), 1)
