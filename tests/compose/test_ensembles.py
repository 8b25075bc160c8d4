import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import ensemble, metrics

import jaxlearn as jl
from tests.support import assert_close, col, problem

KEY = jax.random.key(0)


@pytest.mark.parametrize("classes", [2, 3])
@settings(max_examples=4)
@given(seed=st.integers(0, 999), rate=st.sampled_from([0.3, 1.0]))
def test_adaboost_is_scikit_learns(classes, seed, rate):
    (X, y), new = problem(200, classes, seed), problem(50, seed=1000)[0]
    weight = np.random.default_rng(seed).uniform(0.5, 1, 200)
    model, peer = (
        own.AdaBoostClassifier(n_estimators=20, learning_rate=rate).fit(X, y, sample_weight=weight)
        for own in (jl, ensemble)
    )
    assert_close(model.estimator_weights, peer.estimator_weights_, 1e-4)
    assert_close(model.decision_function(new), peer.decision_function(new), 1e-4)
    assert_close(model.predict_proba(new), peer.predict_proba(new), 1e-4)


def test_adaboost_stops_where_its_weights_leave_the_floats_or_nothing_is_left_to_learn():
    X = np.random.default_rng(0).normal(size=(40, 2))
    learner = jl.AdaBoostClassifier(n_estimators=40, learning_rate=5)
    assert np.isfinite(learner.fit(X, X.prod(axis=1) > 0).predict_proba(X)).all()
    assert learner.fit(X, X[:, 0] > 0).info.n_iter == 1
    with pytest.raises(ValueError, match="no better than chance"):
        learner.fit(np.ones_like(X), np.arange(40) % 2)


@pytest.mark.parametrize(("name", "classes"), [("BaggingClassifier", 3), ("BaggingRegressor", 0)])
def test_bagging_scores_like_scikit_learns(name, classes):
    X, y = problem(3000, classes)
    model = getattr(jl, name)(n_estimators=50).fit(X[:1000], y[:1000], key=KEY)
    peer = getattr(ensemble, name)(n_estimators=50, random_state=0).fit(X[:1000], y[:1000])
    score = metrics.accuracy_score if classes else metrics.r2_score
    assert_close(score(y[1000:], model.predict(X[1000:])), peer.score(X[1000:], y[1000:]), 0.01)


@pytest.mark.parametrize("kind", [jl.BaggingClassifier, jl.AdaBoostClassifier])
def test_any_classifier_can_be_a_member_even_on_few_rows(kind):
    X, y = col(0, 1, 5), ["a", "a", "b"]
    assert kind(jl.LSSVC(C=100), n_estimators=8).fit(X, y, key=KEY).predict(X).tolist() == y
