"""The comparison example on Statlog (Heart), against the slides and an independent prototype."""

import numpy as np
import pytest

from benchmarks import datasets
from examples.compare_kernel_machines import compare, describe, load
from tests.support import assert_close, needs_data

# Test error in %: the slides' two RBF columns, then a float64 prototype's three on the same splits.
# The support vector machines and the approximate p-centre are left to the example, to save time.
EXPECTED = {
    "(Soft) perceptron": (21.69, 17.45, 20.99, 16.66, 17.01),
    "(Soft) Bayes perceptron": (21.00, 17.18, 20.46, 16.59, 16.69),
    "Direct SVM": (22.24, 15.72, 21.98, 16.13, 16.07),
    "Sparse SVM": (20.98, 15.67, 21.67, 16.01, 15.93),
    "Exact ACM": (18.59, 16.24, 19.56, 16.42, 17.60),
    "Direct BPM": (22.44, 15.75, 22.26, 16.12, 16.06),
    "Approximate BBM": (21.58, 15.73, 21.61, 16.11, 16.06),
    "Billiard BPM": (20.06, 15.87, 20.15, 16.21, 16.81),
    "Exact PCM": (20.43, 15.68, 20.91, 16.14, 16.81),
}


@needs_data
@pytest.mark.parametrize("name", EXPECTED)
def test_the_errors_over_100_splits(name):
    [(_, cells)] = compare(*load(datasets.FOLDER / "heart.csv"), 100, [name])
    errors = cells[:, 0].mean(axis=1)
    assert_close(errors[:2], EXPECTED[name][:2], 1.5)
    assert_close(errors, EXPECTED[name][2:], 0.3)


def test_without_a_file_it_uses_a_set_that_scikit_learn_ships():
    [(_, cells)] = compare(*load(None), 3, ["Direct SVM"])
    assert (cells[:, 0] < 10).all()
    assert describe(np.array([1.0, np.nan]), np.array([5, 0])) == "1.00 ± 0.00 (5), 1 failed"
