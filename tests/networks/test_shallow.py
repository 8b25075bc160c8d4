import itertools

import jax
import numpy as np
import pytest
from sklearn import linear_model, svm
from sklearn.metrics.pairwise import rbf_kernel

import jaxlearn as jl
from benchmarks.datasets import split
from tests.support import assert_close, needs_data, problem

KEY = jax.random.key(0)
CORNERS = np.array([[0, 0], [0, 1], [1, 0], [1, 1]])


def test_a_perceptron_learns_nand_in_any_order_and_warns_of_xor():
    learner = jl.Perceptron(shuffle=False)
    for order in itertools.permutations(range(4)):
        X = CORNERS[list(order)]
        assert (learner.fit(X, ~X.all(1)).decision_function(X) * (0.5 - X.all(1)) > 0).all()
    with pytest.warns(jl.ConvergenceWarning):
        learner.fit(CORNERS, [0, 1, 1, 0])


def test_its_corrections_are_scikit_learns():
    X = np.random.default_rng(0).uniform(-1, 1, (60, 3))
    y = X @ [1, -2, 0.5] > 0.3
    model = jl.Perceptron(shuffle=False).fit(X, y)
    peer = linear_model.Perceptron(shuffle=False, tol=None, max_iter=300).fit(X, y)
    assert_close(model.coef, peer.coef_, 1e-4)
    assert_close(model.intercept, peer.intercept_, 1e-4)


@pytest.mark.parametrize("features", [203, 784])
def test_it_learns_wide_rows_of_many_classes(features):
    X, y = np.random.default_rng(0).normal(size=(60, features)), np.arange(60) % 10
    assert_close(jl.Perceptron().fit(X, y).predict(X), y)


@pytest.mark.parametrize("centers", [9, jl.GTM(shape=(3, 3), basis_shape=(2, 2))])
def test_the_read_out_is_a_ridge_regression_on_the_gaussians(centers):
    X, y = problem(80, 0)
    y = np.c_[y, 100 + X[:, 0]]
    model = jl.RBFNetwork(centers, gamma=0.3, regression=True).fit(X, y, key=KEY)
    hidden = rbf_kernel(X.astype(float), np.asarray(model.centers, float), 0.3)
    assert_close(model.predict(X), linear_model.Ridge(0.01).fit(hidden, y).predict(hidden), 1e-3)


def test_fine_tuning_lowers_the_error():
    (X, y), learner = problem(80, 0), jl.RBFNetwork(4, regression=True, learning_rate_init=0.02)
    rough, tuned = (learner.replace(fine_tune=own).fit(X, y, key=KEY) for own in (0, 100))
    assert np.var(tuned.predict(X) - y) < 0.6 * np.var(rough.predict(X) - y)


@needs_data
def test_200_centres_come_near_the_svc_on_satellite():
    X, y, X_test, y_test = split("satellite")
    svc_accuracy = np.mean(svm.SVC().fit(X, y).predict(X_test) == y_test)
    model = jl.RBFNetwork(200).fit(X, y, key=KEY)
    assert np.mean(model.predict(X_test) == y_test) > svc_accuracy - 0.03
