import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from scipy.stats import rankdata

import jaxlearn as jl
from jaxlearn.core.dissimilarity import METRICS, Metric
from tests.clustering.support import KEY, blobs
from tests.support import assert_close


@pytest.mark.parametrize("name", METRICS[:-1])
@pytest.mark.parametrize("d", [4, 40])
def test_distances_are_scipys(name, d):
    X = np.round(8 * blobs(60, d, gap=0.5)[0]) / 8 + 100
    X[1] = X[0]
    rows = rankdata(X, axis=1) if name == "spearman" else X
    peer = {"manhattan": "cityblock", "spearman": "correlation"}.get(name, name)
    options = {"VI": np.linalg.inv(np.cov(X.T))} if name == "mahalanobis" else {}

    @jax.jit
    def distances(X):
        metric = Metric.of(name, X)
        return metric.between(metric.embed(X), metric.embed(X))

    assert_close(distances(X), cdist(rows, rows, peer, **options), 1e-9, 2e-4)


@pytest.mark.parametrize("d", [3, 64], ids=["in blocks", "stored"])
@given(seed=st.integers(0, 999))
def test_no_swap_lowers_the_cost(d, seed):
    X, _ = blobs(600, d, seed=seed, gap=2 / d)
    weight = np.random.default_rng(seed).integers(0, 3, 600)
    model = jl.KMedoids(4, metric="manhattan").fit(X, sample_weight=weight, key=KEY)
    distances, medoids = cdist(X, X, "cityblock"), np.asarray(model.medoid_indices)
    assert weight[medoids].all()
    assert_close(model.cluster_centers, X[medoids])
    assert_close(model.inertia, weight @ distances[:, medoids].min(axis=1), rtol=1e-5)
    for kept in itertools.combinations(medoids, 3):
        swapped = np.minimum(
            distances[:, kept].min(axis=1, keepdims=True), distances[:, weight > 0]
        )
        assert (weight @ swapped).min() > model.inertia * (1 - 1e-5)


def test_a_matrix_or_a_function_gives_what_the_name_does():
    X, _ = blobs(80)
    named = jl.KMedoids(3, metric="chebyshev", n_init=2).fit(X[:60], key=KEY)
    matrix = cdist(X, X[:60], "chebyshev")
    for metric, rows in (("precomputed", matrix), (lambda a, b: jnp.abs(a - b).max(), X)):
        model = jl.KMedoids(3, metric=metric, n_init=2).fit(rows[:60], key=KEY)
        assert_close(model.medoid_indices, named.medoid_indices)
        assert_close(model.transform(rows[60:]), named.transform(X[60:]), 1e-5)
    with pytest.raises(ValueError, match="must be square"):
        jl.KMedoids(3, metric="precomputed").fit(matrix, key=KEY)
    with pytest.raises(ValueError, match="gave NaN"):
        jl.KMedoids(3, metric=lambda a, b: jnp.sqrt(a[0] - b[0])).fit(X, key=KEY)
    with pytest.raises(ValueError, match="KMedoids takes any other"):
        jl.KMeans(metric="spearman")


def test_mahalanobis_distances_resolve_a_thin_direction_and_ignore_a_copied_column():
    z = np.random.default_rng(0).normal(size=(120, 2))
    X = np.c_[z[:, 0], z[:, 0] + 0.003 * z[:, 1]].astype("f4")
    expected = cdist(X, X, "mahalanobis", VI=np.linalg.inv(np.cov(X.T)))
    for rows, error in ((X, 1e-3), (np.c_[X, 3 * X[:, 0]], 1e-2)):
        metric = Metric.of("mahalanobis", jnp.asarray(rows))
        assert_close(metric.between(*[metric.embed(jnp.asarray(rows))] * 2), expected, error)


def test_a_users_square_root_has_a_gradient_between_equal_rows():
    X, group = blobs(20)

    def gradient(metric):
        return jax.jit(jax.grad(lambda X: jl.metrics.silhouette_score(X, group, metric=metric)))(X)

    assert_close(gradient(lambda a, b: jnp.linalg.norm(a - b)), gradient("euclidean"), 1e-6)


def test_what_is_no_distance_is_refused():
    X, group = blobs(20)
    for matrix in (-cdist(X, X), cdist(X, X) + np.eye(20)):
        for learner in (jl.KMedoids(2), jl.AgglomerativeClustering(linkage="single")):
            with pytest.raises(ValueError, match="never negative"):
                learner.replace(metric="precomputed").fit(matrix, key=KEY)
        with pytest.raises(ValueError, match="never negative"):
            jl.metrics.silhouette_score(matrix, group, metric="precomputed")
    with pytest.raises(ValueError, match="never negative"):
        jl.AgglomerativeClustering(linkage="single", metric=lambda a, b: -jnp.sum(a * b)).fit(X)
