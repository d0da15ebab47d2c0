"""The sampling of rows to check."""

import numpy as np
import pytest

from hf_robusttrainer.detection.sampling import UNIFORM_FRACTION, sample_rows

SCORES = np.array([0.0, 0.0, 0.5, 1.0])


def test_first_row_follows_the_returned_probabilities():
    first_rows = [sample_rows(SCORES, seed)[0][0] for seed in range(2000)]
    assert np.bincount(first_rows) / 2000 == pytest.approx(sample_rows(SCORES, 0)[1], abs=0.03)


def test_uncertain_rows_are_favored_and_every_row_has_a_minimum_probability():
    order, probabilities = sample_rows(SCORES, 0)
    assert sorted(order) == [0, 1, 2, 3] and probabilities.sum() == pytest.approx(1)
    assert probabilities.argmax() == 2 and probabilities.min() >= UNIFORM_FRACTION / len(SCORES)
