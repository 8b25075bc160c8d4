import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from sklearn import decomposition, manifold

import jaxlearn as jl
from tests.support import assert_close, central_difference


def graded(n, d, seed=0, ratio=0.8):
    rng = np.random.default_rng(seed)
    return (
        rng.normal(size=(n, d)) * ratio ** np.arange(d) @ np.linalg.qr(rng.normal(size=(d, d)))[0]
        + 3
    )


@pytest.mark.parametrize(
    ("shape", "count", "whiten"),
    [((100, 6), None, False), ((3000, 70), 3, True), ((20, 50), 4, False), ((400, 300), 2, True)],
)
@settings(max_examples=3)
@given(seed=st.integers(0, 999))
def test_it_equals_scikit_learn(shape, count, whiten, seed):
    X, new = graded(*shape, seed), graded(5, shape[1], seed + 1)
    model = jl.PCA(count, whiten=whiten).fit(X)
    peer = decomposition.PCA(count, whiten=whiten, svd_solver="full").fit(X)
    for name in (
        "explained_variance",
        "explained_variance_ratio",
        "singular_values",
        "noise_variance",
        "mean",
    ):
        assert_close(getattr(model, name), getattr(peer, f"{name}_"), rtol=1e-4)
    assert_close(model.components, peer.components_, 1e-4)
    assert_close(scores := model.transform(new), peer.transform(new), 5e-4)
    assert_close(model.inverse_transform(scores), peer.inverse_transform(np.asarray(scores)), 5e-4)


@pytest.mark.parametrize("count", [3, None])
def test_columns_in_very_different_units_keep_their_small_axes(count):
    X = graded(200, 8) * 10.0 ** np.array([4, 0, 1, -2, -2, -2, -2, -2])
    peer = decomposition.PCA(count, svd_solver="full").fit(X)
    assert_close(jl.PCA(count).fit(X).explained_variance, peer.explained_variance_, rtol=1e-3)


def test_an_axis_without_variance_whitens_to_zero():
    X = np.c_[graded(30, 2), np.full(30, 7.1)]
    scores = jl.PCA(whiten=True).fit_transform(X)
    assert_close(np.cov(scores.T), np.diag([1.0, 1, 0]), 1e-4)
    assert_close(jl.PCA().fit(graded(3, 5)).components[2], np.zeros(5))


@pytest.mark.parametrize(
    "learner", [jl.PCA(1), jl.ClassicalMDS(1), jl.ClassicalMDS(1, metric="manhattan")]
)
def test_repeated_eigenvalues_that_go_unused_leave_the_gradient_right(learner, float64):
    X = np.outer([0.0, 1, 3, 7], [1.0, 2, 3])

    def loss(X):
        return jax.numpy.sin(learner.fit_transform(X)).sum()

    direction = np.random.default_rng(0).normal(size=X.shape)
    expected = central_difference(loss, X, direction)
    assert_close(np.vdot(jax.jit(jax.grad(loss))(X), direction), expected, rtol=1e-5)


@pytest.mark.parametrize(("metric", "n"), [("euclidean", 50), ("cityblock", 300), ("cosine", 50)])
def test_classical_scaling_equals_scikit_learns_from_rows_or_distances(metric, n):
    X, new = graded(n, 6), graded(5, 6, 1)
    peer, model = manifold.ClassicalMDS(metric=metric).fit(X), jl.ClassicalMDS(metric=metric).fit(X)
    given = jl.ClassicalMDS(metric="precomputed").fit(cdist(X, X, metric))
    size = 1e-4 * np.abs(peer.embedding_).max()
    for own in (model.embedding, model.transform(X), given.embedding):
        assert_close(own, peer.embedding_, size)
    assert_close(model.eigenvalues, peer.eigenvalues_, rtol=1e-4)
    assert_close(given.transform(cdist(new, X, metric)), model.transform(new), size)


def test_too_many_components_or_rows_are_refused():
    with pytest.raises(ValueError, match="more than X has"):
        jl.PCA(4).fit(graded(10, 3))
    with pytest.raises(ValueError, match="explained_variance_ratio"):
        jl.PCA(0.95)
    with pytest.raises(ValueError, match="at most 16,384"):
        jl.ClassicalMDS(metric="cosine").fit(graded(20_000, 2))


def test_a_huge_column_spoils_neither_whitening_nor_the_noise():
    X = graded(500, 8, ratio=1) * [1e5, 5e4, 0.1, 0.1, 0.1, 0.1, 0.1, 0.1]
    assert_close(jl.PCA(whiten=True).fit_transform(X).std(axis=0, ddof=1), np.ones(8), 1e-3)
    expected = decomposition.PCA(2, svd_solver="full").fit(X).noise_variance_
    assert_close(jl.PCA(2).fit(X).noise_variance, expected, rtol=1e-3)
