import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.cluster import hierarchy
from scipy.spatial.distance import cdist

import jaxlearn as jl
from tests.clustering.support import blobs, same_partition
from tests.support import assert_close, central_difference, col, inner

every_linkage = pytest.mark.parametrize("linkage", ["ward", "complete", "average", "single"])


@every_linkage
@given(seed=st.integers(0, 999), count=st.integers(1, 60))
def test_the_matrix_and_its_cuts_are_scipys(linkage, seed, count):
    X, _ = blobs(60, seed=seed)
    model = jl.AgglomerativeClustering(3, linkage=linkage).fit(X)
    expected = hierarchy.linkage(X, linkage)
    assert_close(model.linkage_matrix, expected, rtol=2e-6)
    assert hierarchy.is_valid_linkage(model.linkage_matrix)
    assert_close(model.labels, hierarchy.cut_tree(expected, 3)[:, 0])
    assert same_partition(model.cut(count), hierarchy.fcluster(expected, count, "maxclust"))
    assert same_partition(
        model.cut(height=count / 9), hierarchy.fcluster(expected, count / 9, "distance")
    )
    assert_close(model.predict(X + 1e-4), model.labels)
    assert_close(np.argsort(model.tree.starts()[:60]), hierarchy.leaves_list(expected))


@every_linkage
def test_ties_duplicates_and_absent_rows_give_a_valid_tree(linkage):
    X = np.round(blobs(60)[0] / 2)
    weight = np.arange(60) % 4 > 0
    X[::8] = np.nan
    model = jl.AgglomerativeClustering(3, linkage=linkage).fit(X, sample_weight=weight)
    assert hierarchy.is_valid_linkage(model.linkage_matrix)
    assert hierarchy.is_monotonic(model.linkage_matrix)
    assert np.count_nonzero(model.distances) == len(np.unique(X[weight], axis=0)) - 1
    assert (model.labels[~weight] == -1).all()
    assert model.n_clusters == 3


@pytest.mark.parametrize("linkage", ["complete", "average", "single"])
def test_heights_have_gradients(linkage, float64):
    point = blobs(25)[0].astype(float), np.linspace(0.5, 2, 25)
    direction = blobs(25, seed=1)[0].astype(float), np.cos(np.arange(25.0))

    def loss(point):
        model = jl.AgglomerativeClustering(linkage=linkage).fit(point[0], sample_weight=point[1])
        return jnp.sum(jnp.sin(model.distances))

    actual = inner(jax.jit(jax.grad(loss))(point), direction)
    assert_close(actual, central_difference(loss, point, direction, 1e-6), rtol=1e-5)


def test_other_metrics_and_wide_rows():
    X, _ = blobs(70, 50, gap=0.3)
    expected = hierarchy.linkage(X, "average", "cosine")
    for metric, rows in (("cosine", X), ("precomputed", cdist(X, X, "cosine"))):
        model = jl.AgglomerativeClustering(linkage="average", metric=metric).fit(rows)
        assert_close(model.linkage_matrix, expected, rtol=1e-5)
        assert_close(model.predict(rows), model.labels)


def test_a_threshold_keeps_apart_what_is_that_far():
    learner = jl.AgglomerativeClustering(linkage="single", distance_threshold=2)
    assert learner.fit_predict(col(0, 1, 3, 9)).tolist() == [0, 0, 1, 2]
    with pytest.raises(ValueError, match="only one of"):
        learner.replace(n_clusters=2)
    with pytest.raises(ValueError, match="needs metric='euclidean'"):
        jl.AgglomerativeClustering(metric="cosine")
    with pytest.raises(ValueError, match="more than the 4 rows"):
        learner.fit(col(0, 1, 3, 9)).cut(5)


def test_single_linkage_breaks_ties_as_scipy_does():
    X = np.round(blobs(60)[0])
    model = jl.AgglomerativeClustering(3, linkage="single").fit(X)
    assert_close(model.linkage_matrix, hierarchy.linkage(X, "single"), rtol=1e-6)
    with pytest.raises(ValueError, match="gave NaN"):
        jl.AgglomerativeClustering(
            linkage="single", metric=lambda a, b: 1 / (a[0] - b[0] - 1) ** 2
        ).fit(X)
