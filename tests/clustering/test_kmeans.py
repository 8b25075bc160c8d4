import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from sklearn import cluster

import jaxlearn as jl
from benchmarks.datasets import split
from tests.clustering.support import KEY, blobs, same_partition
from tests.support import assert_close, col, needs_data


def assert_matches(X, start, weight=None, **options):
    ours = jl.KMeans(len(start), init=start, **options).fit(X, sample_weight=weight)
    peer = cluster.KMeans(len(start), init=start.astype(float), **options)
    peer.fit(X.astype(float), sample_weight=weight)
    assert ours.info.n_iter == peer.n_iter_
    assert_close(ours.labels, peer.labels_)
    assert_close(ours.cluster_centers, peer.cluster_centers_, 1e-4)
    assert_close(ours.inertia, peer.inertia_, rtol=1e-5)
    return ours, peer


@pytest.mark.parametrize(("d", "k"), [(2, 5), (6, 5), (40, 33)])
@given(seed=st.integers(0, 999))
def test_every_iterate_is_scikit_learns(d, k, seed):
    X, _ = blobs(700, d, seed=seed, gap=1.0)
    weight = np.random.default_rng(seed).uniform(0.1, 3, len(X))
    ours, peer = assert_matches(X, X[:k], weight, tol=0.0)
    assert_close(ours.predict(X[::-1] + 0.1), peer.predict(X[::-1].astype(float) + 0.1))
    assert_close(ours.transform(X), cdist(X, ours.cluster_centers), 1e-6, 1e-5)
    assert_close(ours.score(X, sample_weight=weight), -peer.inertia_, rtol=1e-5)


@needs_data
def test_the_default_tolerance_stops_where_scikit_learn_does():
    X = split("banana")[0]
    assert_matches(X, X[:8])


def test_an_empty_cluster_takes_the_farthest_row():
    X, _ = blobs(700, 2)
    assert_matches(X, np.r_[X[:4], [[99, 99]]].astype("f4"), np.ones(700), tol=0.0)


@pytest.mark.parametrize("metric", ["cosine", "manhattan"])
def test_other_metrics_take_plain_steps_with_their_own_centres(metric):
    X, _ = blobs(400, 5)
    weight = np.arange(400) % 3
    model = jl.KMeans(6, init=X[:6], metric=metric, tol=0.0).fit(X, sample_weight=weight)
    rows, centres = np.repeat(X, weight, axis=0).astype(float), X[:6]
    name = {"manhattan": "cityblock"}.get(metric, metric)
    if metric == "cosine":
        rows /= np.linalg.norm(rows, axis=1, keepdims=True)
    for _ in range(100):
        labels = cdist(rows, centres, name).argmin(axis=1)
        centre = np.mean if metric == "cosine" else np.median
        centres = np.stack([centre(rows[labels == j], axis=0) for j in range(6)])
    if metric == "cosine":
        centres /= np.linalg.norm(centres, axis=1, keepdims=True)
    assert_close(model.cluster_centers, centres, 1e-5)
    assert_close(model.inertia, cdist(rows, centres, name).min(axis=1).sum(), rtol=1e-5)
    assert_close(model.transform(X), cdist(X, centres, name), 1e-5)
    assert_close(model.predict(X)[weight > 0], model.labels[weight > 0])


@pytest.mark.parametrize("metric", ["cosine", "manhattan"])
def test_their_centres_have_gradients(metric, float64):
    X = blobs(40)[0].astype(float)
    learner, step = jl.KMeans(2, init=X[:2], metric=metric), 1e-6 * blobs(40, seed=1)[0]

    def loss(X):
        return jnp.sum(jnp.sin(learner.fit(X).cluster_centers))

    expected = (loss(X + step) - loss(X - step)) / 2
    assert_close(np.vdot(jax.jit(jax.grad(loss))(X), step), expected, rtol=1e-5)


def test_a_row_of_zeros_has_no_direction():
    X = np.array([[0, 0], [1, 0], [2, 0], [0, 3]])
    model = jl.KMeans(2, metric="cosine").fit(X, key=KEY)
    assert sorted(model.cluster_centers.tolist()) == [[0, 1], [1, 0]]
    assert_close([model.inertia, *model.transform(X)[0]], [1, 1, 1])
    assert_close(model.predict(X), model.labels)


def test_seeding_finds_small_groups_and_weights_draw_like_copies():
    rng = np.random.default_rng(0)
    group = np.r_[np.arange(20_000) % 4, np.repeat(np.arange(4, 12), 3)]
    X = (300 * rng.normal(size=(12, 6))[group] + rng.normal(size=(len(group), 6))).astype("f4")
    for seed in range(5):
        labels = jl.KMeans(12).fit_predict(X, key=jax.random.key(seed))
        assert jl.metrics.adjusted_rand_score(group, labels) == 1


def test_restarts_keep_the_least_inertia():
    X, _ = blobs(200, 2, k=12, gap=9.0)
    best = jl.KMeans(12, init="random").fit(X, key=KEY)
    once = jl.KMeans(12, init="random", n_init=1)
    singles = [once.fit(X, key=jax.random.key(seed)).inertia for seed in range(15)]
    assert best.inertia < np.quantile(singles, 0.3)
    assert_close(best.inertia, -best.score(X), rtol=1e-5)


@pytest.mark.parametrize("kind", [jl.KMeans, jl.KMedoids, jl.CompetitiveLearning])
def test_fewer_distinct_rows_than_clusters(kind):
    with pytest.warns(jl.ConvergenceWarning, match="fewer distinct rows"):
        model = kind(3).fit(col(2, 2, 2, 2, 9, 9, 9, 9), key=KEY)
    assert set(model.cluster_centers.ravel().tolist()) == {2, 9}
    assert model.inertia == 0
    with pytest.raises(ValueError, match="float32 lacks the precision"):
        kind(2).fit(1.7e9 + col(0, 1, 20, 21), key=KEY)
    with pytest.raises(ValueError, match="more than the 2 rows"):
        kind(3).fit(col(0, 1), key=KEY)
    with pytest.raises(ValueError, match="needs a key"):
        kind(2).fit(col(0, 1, 2))


@pytest.mark.parametrize("outlier", [1e6, -1e12, 1e17])
@pytest.mark.parametrize("shift", [0, 3e4])
def test_an_outlier_changes_nothing_for_the_other_rows(outlier, shift):
    X = (np.round(64 * blobs(700, 6, gap=1.0)[0]) / 64 + shift).astype("f4")
    alone = jl.KMeans(4, init=X[:4], tol=0.0).fit(X[:-1])
    X[-1] = outlier
    model = jl.KMeans(5, init=X[[0, 1, 2, 3, -1]]).fit(X)
    assert_close(model.inertia, alone.inertia, rtol=1e-3)
    assert_close(model.predict(X), model.labels)
    # Here it first joins another cluster, and drags that one's sums far away.
    dragged = jl.KMeans(5, init=X[:5], tol=0.0).fit(X)
    means = [X[np.asarray(dragged.labels) == j].mean(axis=0, dtype=float) for j in range(5)]
    assert_close(dragged.cluster_centers, means, 1e-5, 2e-7)


@pytest.mark.parametrize("learner", [jl.KMeans(4, n_init=4), jl.CompetitiveLearning(4)], ids=repr)
def test_a_stream_comes_near_to_the_whole(learner):
    X, _ = blobs(6000, gap=3.0)
    first = learner.partial_fit(None, X[:100], key=KEY)
    step = jax.jit(lambda model, batch: (learner.partial_fit(model, batch), None))
    model = jax.lax.scan(step, first, X[100:].reshape(-1, 100, 3))[0]
    best = cluster.KMeans(4, n_init=3, random_state=0).fit(X).inertia_
    assert -model.score(X) < min(1.005 * best, -first.score(X))
    assert model.cluster_weights.sum() == 6000
    padded = learner.partial_fit(model, X[:100] * np.nan, sample_weight=np.zeros(100))
    assert_close(padded.cluster_centers, model.cluster_centers)
    spoiled = step(step(model, X[:100] * np.nan)[0], X[:100])[0]
    assert spoiled.info.status == jl.Status.NAN_IN_X


def test_a_stream_keeps_running_means_and_wakes_an_idle_centre():
    learner = jl.KMeans(2)
    with pytest.warns(jl.ConvergenceWarning, match="empty"):
        model = learner.partial_fit(None, pd.DataFrame({"a": [0, 0], "b": 5}), key=KEY)
    model = learner.partial_fit(
        model, pd.DataFrame({"b": 5, "a": [3, 50, 99]}), sample_weight=[1, 2, 0]
    )
    assert_close(model.cluster_centers, [[1, 5], [50, 5]])
    assert_close(learner.partial_fit(model, [[1e8, 5]]).cluster_centers[0], [1, 5])
    with pytest.raises(ValueError, match="2 features"):
        jl.KMeans(3).partial_fit(model, np.eye(3, 2))


def test_the_instar_rule():
    X, _ = blobs(50)
    options = {"learning_rate": 0.4, "final_learning_rate": 0.1, "max_iter": 3, "shuffle": False}
    units = X[:3].astype(float)
    for rate in (0.4, 0.2, 0.1):
        for row in X:
            winner = np.argmin(np.sum((units - row) ** 2, axis=1))
            units[winner] += rate * (row - units[winner])
    assert_close(
        jl.CompetitiveLearning(3, init=X[:3], **options).fit(X).cluster_centers, units, 1e-5
    )


def test_shuffling_lets_it_learn_sorted_rows():
    X, group = blobs(2000, gap=3.0)
    model = jl.CompetitiveLearning(4).fit(X[np.argsort(group)], key=KEY)
    assert model.inertia < 1.01 * cluster.KMeans(4, n_init=3, random_state=0).fit(X).inertia_


def test_it_composes():
    X, group = blobs(120, gap=9.0)
    pipeline = jl.Pipeline(jl.StandardScaler(), jl.KMeans(4))
    assert same_partition(pipeline.fit_predict(X, key=KEY), group)
    result = jl.grid_search(pipeline, {"kmeans.init": [np.eye(4, 3) * 1e-3]}, X, cv=2)
    assert -1 < result.best_score < 0
    names = np.array(list("abcd"))[group]
    scores = jl.cross_validate(pipeline, X, names, cv=2, scoring="adjusted_rand_score", key=KEY)
    assert scores["test_score"].tolist() == [1, 1]
    assert repr(jl.KMeans(3).replace(init="random")) == "KMeans(n_clusters=3, init='random')"


@pytest.mark.parametrize("kind", [jl.KMeans, jl.KMedoids, jl.GaussianMixture])
def test_restarts_on_wide_rows_lower_for_a_tpu_without_float64(kind):
    X, _ = blobs(40, 20)

    def answer(X, key):
        model = kind(2, n_init=3).fit(X, key=key)
        return model.score(X) if kind is jl.GaussianMixture else model.transform(X)

    text = jax.export.export(jax.jit(answer), platforms=["tpu"])(X, KEY).mlir_module()
    assert "f64>" not in text
