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


@given(seed=st.integers(0, 999))
def test_no_swap_lowers_the_cost(seed):
    X, _ = blobs(600, seed=seed)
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
