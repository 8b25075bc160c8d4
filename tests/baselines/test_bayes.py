import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import naive_bayes

import jaxlearn as jl
from tests.support import assert_close


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("GaussianNB", {}),
        ("GaussianNB", {"priors": [0.2, 0.3, 0.5]}),
        ("MultinomialNB", {"alpha": 0.3}),
        ("BernoulliNB", {"binarize": 1.5, "fit_prior": False}),
        ("CategoricalNB", {"min_categories": 5}),
    ],
)
@given(seed=st.integers(0, 1000))
def test_the_probabilities_are_scikit_learns(name, options, seed):
    rng = np.random.default_rng(seed)
    X, y, weight = rng.integers(0, 5, (60, 4)), np.arange(60) % 3, rng.uniform(0.5, 2, 60)
    ours, peer = (
        getattr(own, name)(**options).fit(X, y, sample_weight=weight) for own in (jl, naive_bayes)
    )
    assert_close(ours.predict_log_proba(X), peer.predict_log_proba(X), 1e-4)


def test_zero_times_log_zero():
    X = [[2, 0], [0, 3]]
    for kind in (jl.MultinomialNB, jl.BernoulliNB, jl.CategoricalNB):
        assert_close(kind(alpha=0).fit(X, [0, 1]).predict_proba(X), np.eye(2), 1e-6)


def test_a_column_that_never_varied_says_nothing():
    X = np.array([[0, 7], [1, 7], [4, 7], [5, 7.0]])
    model = jl.GaussianNB().fit(X, [0, 0, 1, 1])
    assert_close(model.decision_function([[2.6, 1000]]), [1.6], 1e-4)


def test_text_gaps_and_unseen_categories():
    frame = pd.DataFrame({"colour": ["red", "red", "blue", None], "legs": [2, 2, 4, 4]})
    model = jl.CategoricalNB().fit(frame, ["a", "a", "b", "b"])
    new = pd.DataFrame({"colour": ["green", None, "red"], "legs": [9, np.nan, 9]})
    assert_close(model.predict_proba(new)[:, 0], [0.5, 0.5, 0.75 / (0.75 + 1 / 3)], 1e-6)


def test_values_outside_the_model_are_refused():
    for kind, message in ((jl.MultinomialNB, "negative"), (jl.CategoricalNB, "whole numbers")):
        with pytest.raises(ValueError, match=message):
            kind().fit([[1], [-1]], [0, 1])


def test_the_confusion_plot_keeps_labels_as_text():
    ax = jl.plot.confusion_matrix(["$a^$", "$a^$", "b"], ["$a^$", "b", "b"])
    ax.figure.canvas.draw()
    assert [own.get_text() for own in ax.texts] == ["1", "1", "0", "1"]
