"""The machines that factor the kernel matrix, against the NumPy loops and their own equations."""

from functools import partial

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.datasets import load_breast_cancer

import jaxlearn as jl
from benchmarks import numpy_loops as loops
from tests.support import assert_close, problem
from tests.version_space.support import (
    FIXTURE,
    alpha,
    bayes_point,
    degrees,
    fit,
    noisy,
    scores,
    separable,
)

seeds, ridges = st.integers(0, 10_000), st.sampled_from([0.0, 0.25, 2.0])
ApproximatePCenter = partial(jl.PCenterMachine, exact=False)
HardSparseSVM = partial(jl.SparseSVM, C=np.inf)
NEED_AN_INVERSE = [jl.DirectSVM, jl.DirectBayesPointMachine, jl.BalancingBoardMachine]
NEED_NONE = [jl.AnalyticCenterMachine, jl.PCenterMachine, ApproximatePCenter, HardSparseSVM]


def distances(Q, coef):
    return Q @ coef / np.sqrt(Q.diagonal())


@pytest.mark.parametrize(
    ("kind", "expected"),
    [
        (jl.AnalyticCenterMachine, np.full(3, 3**-0.5)),
        (jl.BalancingBoardMachine, np.full(3, 3**-0.5)),
        (jl.DirectBayesPointMachine, (0.55668, 0.36847, 0.74454)),
        (jl.DirectSVM, (0.58703, 0.36280, 0.72372)),
        (partial(jl.PCenterMachine, tol=1e-9), (0.55485, 0.57360, 0.60260)),
        (partial(ApproximatePCenter, tol=1e-9), (0.58126, 0.46686, 0.66647)),
        (HardSparseSVM, (1, 2, 0)),
    ],
)
def test_the_fixture(kind, expected):
    X, y = FIXTURE
    assert_close(alpha(fit(kind, X @ X.T, y, bias=0.0), y) * y @ X, expected, 1e-5)


@pytest.mark.parametrize(
    ("kind", "reference"),
    [
        (jl.AnalyticCenterMachine, loops.analytic_center),
        (jl.BalancingBoardMachine, loops.balancing_board),
        (jl.DirectBayesPointMachine, loops.direct_bayes_point),
        (jl.DirectSVM, loops.direct_svm),
        (jl.PCenterMachine, loops.p_center),
        (ApproximatePCenter, partial(loops.p_center, exact=False)),
    ],
)
@settings(max_examples=8)
@given(seeds, ridges, st.integers(4, 40))
def test_agrees_with_numpy_and_is_inside(kind, reference, seed, ridge, n):
    K, y = noisy(seed, n)
    Q, model = loops.signed_gram(K, y, ridge), fit(kind, K, y, ridge)
    assert_close(scores(model, K), (K + 1) @ (reference(Q) * y), 1e-4)
    assert (Q @ alpha(model, y) > 0).all()


@given(seeds, ridges)
def test_the_defining_identities(seed, ridge):
    K, y = noisy(seed)
    Q = loops.signed_gram(K, y, ridge)
    center = alpha(fit(jl.AnalyticCenterMachine, K, y, ridge), y)
    assert_close(len(y) * center * (Q @ center), np.ones(len(y)), 1e-3)
    equal = distances(Q, alpha(fit(jl.DirectSVM, K, y, ridge), y))
    assert_close(equal, np.full(len(y), equal[0]), rtol=1e-3)
    inverse = np.linalg.inv(Q) * np.sqrt(np.outer(Q.diagonal(), Q.diagonal()))
    corners = distances(Q, alpha(fit(jl.DirectBayesPointMachine, K, y, ridge), y))
    corners *= np.sqrt(inverse.diagonal())
    assert_close(corners, np.full(len(y), corners[0]), rtol=1e-3)


@given(seeds, st.sampled_from([2, 3]))
def test_up_to_three_walls_the_board_balances_at_the_analytic_centre(seed, n):
    K, y = noisy(seed, n)
    board, center = (
        fit(kind, K, y) for kind in (jl.BalancingBoardMachine, jl.AnalyticCenterMachine)
    )
    assert_close(scores(board, K), scores(center, K), 1e-6)


@given(seeds, st.sampled_from([0.05, 1.0, 30.0, np.inf]))
def test_the_sparse_svm_reaches_the_simplex_optimum(seed, C):
    K, y = noisy(seed)
    Q = loops.signed_gram(K, y, 0.0)

    def objective(coef):
        shortfall = np.maximum(1 - Q @ coef, 0)
        assert np.inf > C or shortfall.max() < 1e-4
        return np.abs(coef).sum() + (C * shortfall.sum() if np.inf > C else 0)

    ours, simplex = alpha(fit(jl.SparseSVM, K, y, C=C), y), loops.sparse_svm(Q, C)
    assert_close(objective(ours), objective(simplex), rtol=1e-5)
    assert np.count_nonzero(ours) <= np.count_nonzero(simplex) + 1


@given(seeds)
def test_a_singular_matrix_is_fitted_or_refused_with_the_remedy(seed):
    X, y = separable(seed, 30, features=5)
    for kind in NEED_NONE:
        assert (y * scores(fit(kind, X @ X.T, y), X @ X.T) > 0).all()
    K, y = noisy(seed, 20)
    copied = np.r_[0:20, 3]
    for kind in NEED_AN_INVERSE:
        for singular in ((X @ X.T)[:7, :7], K[np.ix_(copied, copied)]):
            with pytest.raises(ValueError, match=r"singular.*ridge"):
                fit(kind, singular, y[copied][: len(singular)])


@pytest.mark.parametrize("kind", NEED_NONE)
@given(seeds)
def test_an_empty_version_space_is_reported_with_the_remedy(kind, seed):
    (K, y), (X, _) = noisy(seed, 30), separable(seed, 30)
    copied = np.r_[0:30, 0]
    both_labels = K[np.ix_(copied, copied)], np.r_[y, -y[0]]
    at_the_origin = np.diag([1.0, 0.0]), np.array([1, -1])
    for K, labels in (both_labels, (X @ X.T, y), at_the_origin):
        with pytest.raises(ValueError, match=r"version space is empty.*ridge"):
            fit(kind, K, labels, bias=0.0)


def test_an_indefinite_kernel_is_named():
    K, y = noisy(0)
    with pytest.raises(ValueError, match="not positive semi-definite"):
        fit(jl.AnalyticCenterMachine, K - 0.8 * np.eye(len(K)), y)


def test_in_three_dimensions_the_centres_are_near_the_bayes_point():
    kinds = {jl.AnalyticCenterMachine: 7, jl.PCenterMachine: 6, ApproximatePCenter: 9}
    problems = [separable(seed, 4 + seed % 3) for seed in range(30)]
    for kind, bound in kinds.items():
        angles = [
            degrees(alpha(fit(kind, X @ X.T, y, bias=0.0), y) * y @ X, bayes_point(X, y))
            for X, y in problems
        ]
        assert np.mean(angles) < bound


def test_very_unequal_weights_keep_the_weighted_identity():
    (K, y), weight = noisy(0), np.logspace(-4, 4, 40).astype(np.float32)
    Q = loops.signed_gram(K, y, 1 / weight.astype(float))
    center = alpha(fit(jl.AnalyticCenterMachine, K, y, 1.0, weight=weight), y)
    assert_close(center * (Q @ center), weight / weight.sum(), rtol=1e-2)


@pytest.mark.parametrize("kind", [jl.DirectSVM, jl.BalancingBoardMachine])
def test_the_weight_vector_gives_the_scores_on_unscaled_data(kind):
    X, y = (array[::3] for array in load_breast_cancer(return_X_y=True))
    model = kind(jl.kernels.Linear()).fit(30 * X, y)
    expected = np.asarray(model.decision_function(30 * X))
    assert np.mean((expected > 0) == y) > 0.95
    assert_close(
        30 * X @ np.asarray(model.coef[0]) + model.intercept[0], expected, 1e-3 * expected.std()
    )


def test_on_many_rows_newton_reuses_its_factors_and_agrees_with_numpy():
    X, y = problem(600)
    model, y = jl.AnalyticCenterMachine(jl.kernels.RBF(0.5)).fit(X, y), 2 * y - 1
    Q = loops.signed_gram(loops.rbf(X, X, 0.5), y, 1.0)
    assert loops.angle(Q, alpha(model, y), loops.analytic_center(Q)) < 1e-3
    assert model.info.n_iter <= 5
