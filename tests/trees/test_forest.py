import jax
import numpy as np
import pytest
from sklearn import ensemble, metrics

import jaxlearn as jl
from jaxlearn.solvers.bootstrap import resample
from tests.support import assert_close, problem

KEY = jax.random.key(0)


@pytest.mark.parametrize(
    ("name", "classes"), [("RandomForestClassifier", 3), ("RandomForestRegressor", 0)]
)
def test_scores_and_importances_are_like_scikit_learns(name, classes):
    X, y = problem(3000, classes, features=6)
    model = getattr(jl, name)(oob_score=True).fit(X[:1000], y[:1000], key=KEY)
    peer = getattr(ensemble, name)(oob_score=True, random_state=0).fit(X[:1000], y[:1000])
    score = metrics.accuracy_score if classes else metrics.r2_score
    assert_close(score(y[1000:], model.predict(X[1000:])), peer.score(X[1000:], y[1000:]), 0.01)
    assert_close(model.oob_score, peer.oob_score_, 0.02)
    assert_close(model.feature_importances, peer.feature_importances_, 0.015)
    found = model.oob_prediction.argmax(axis=1) if classes else model.oob_prediction
    assert_close(model.oob_score, score(y[:1000], found), 1e-5)


def test_a_node_draws_on_until_a_feature_can_split_it():
    X, y = np.zeros((64, 30)), np.arange(64) % 2
    X[:, 17] = np.arange(64)
    model = jl.RandomForestClassifier(3, bootstrap=False).fit(X, y, key=KEY)
    assert_close(model.predict_proba(X), np.eye(2)[y])


@pytest.mark.parametrize("weight", [0.3, 2.0, 50.0])
def test_a_sample_has_the_moments_of_that_many_rows(weight):
    weights, counts = resample(KEY, np.full(100_000, weight, np.float32), 1.0)
    assert_close(weights.mean(), weight, rtol=0.01)
    assert_close(counts.var(), max(weight, 1), rtol=0.03)


def test_a_count_of_one_and_a_share_of_one_are_other_programs():
    X, y = problem(100, 0, features=6)
    roots = [
        jl.RandomForestRegressor(8, max_features=own, max_depth=1, bootstrap=False)
        .fit(X, y, key=KEY)
        .nodes.feature[:, 0]
        for own in (1, 1.0)
    ]
    assert [len(np.unique(own)) > 1 for own in roots] == [True, False]
