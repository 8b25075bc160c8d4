import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import minimize
from scipy.spatial.distance import cdist, pdist, squareform
from sklearn import manifold

import jaxlearn as jl
from tests.clustering.support import KEY, blobs
from tests.support import assert_close, central_difference

X = blobs(60, 4)[0]


def sammon_stress(rows, points):
    lengths = pdist(rows)
    errors = (pdist(points) - lengths)[lengths > 0]
    return np.sum(errors**2 / lengths[lengths > 0]) / lengths.sum()


@pytest.mark.parametrize("n", [60, 400])
@settings(max_examples=4)
@given(seed=st.integers(0, 999), scale=st.sampled_from([1e-4, 1.0]))
def test_smacof_takes_scikit_learns_steps_in_any_units(n, seed, scale):
    rows = blobs(n, 4, seed=seed)[0].astype(float)
    model = jl.MDS().fit(rows * scale)
    peer = manifold.MDS(init="classical_mds", max_iter=1000).fit(rows)
    assert abs(model.info.n_iter - peer.n_iter_) <= 1
    assert_close(pdist(model.embedding) / scale, pdist(peer.embedding_), 0.05)
    assert_close(model.stress / scale**2, peer.stress_, rtol=1e-4)
    own = np.sum((pdist(model.embedding) - pdist(rows * scale)) ** 2)
    assert_close(model.stress, own, rtol=1e-5)
    assert np.diff(model.stresses[: model.info.n_iter]).max() <= 1e-6 * own


def test_distances_give_what_their_rows_give_and_restarts_keep_the_best():
    model, given = jl.MDS().fit(X), jl.MDS(metric="precomputed").fit(cdist(X, X))
    assert_close(given.embedding, model.embedding, 1e-2)
    assert_close(given.transform(cdist(X[:5] + 1, X)), model.transform(X[:5] + 1), 1e-2)
    assert jl.MDS(init="random", n_init=8).fit(X, key=KEY).stress < 1.01 * model.stress
    with pytest.raises(ValueError, match="must be symmetric"):
        jl.MDS(metric="precomputed").fit(-cdist(X, X))


def test_pairs_of_weight_zero_are_ignored_and_the_rest_have_a_gradient(float64):
    rng, flat = np.random.default_rng(0), X[:30, :2].astype(float)
    weights = squareform(rng.uniform(0.5, 2, 435) * (rng.uniform(size=435) < 0.7))
    lengths = np.where(weights + np.eye(30) > 0, cdist(flat, flat), 99)
    learner = jl.MDS(metric="precomputed", pair_weights=weights, eps=1e-22)
    assert_close(pdist(learner.fit_transform(lengths)), pdist(flat), 1e-6)

    def loss(power):
        model = learner.replace(pair_weights=weights * lengths**power).fit(lengths**0.8)
        return model.stress + model.embedding[0, 0]

    points = learner.fit_transform(lengths**0.8)
    own = np.sum(weights * (cdist(points, points) - lengths**0.8) ** 2) / 2
    assert_close(learner.fit(lengths**0.8).stress, own, rtol=1e-9)
    weights, lengths = map(jax.numpy.asarray, (weights, lengths + 1e-300))
    assert_close(jax.jit(jax.grad(loss))(0.5), central_difference(loss, 0.5, 1.0), rtol=1e-5)


@pytest.mark.parametrize("learner", [jl.MDS(), jl.Sammon()])
def test_a_new_row_goes_to_its_least_stress_and_a_training_row_to_its_place(learner):
    model, new = learner.fit(X), blobs(64, 4)[0][60:]
    assert_close(model.transform(X), model.embedding, 1e-5)
    for row, point in zip(new, np.asarray(model.transform(new)), strict=True):
        lengths = cdist([row], X)[0]
        weights = 1 / lengths if isinstance(learner, jl.Sammon) else 1

        def stress(point, lengths=lengths, weights=weights):
            return np.sum(weights * (cdist([point], model.embedding)[0] - lengths) ** 2)

        assert_close(point, minimize(stress, np.asarray(point, float)).x, 1e-3)


@settings(max_examples=6)
@given(seed=st.integers(0, 999), gap=st.sampled_from([0, 1e-6, 1e-3]))
def test_sammons_stress_never_rises_and_near_twins_do_not_stall_it(seed, gap):
    rows = blobs(50, 4, seed=seed)[0]
    rows = np.r_[rows, rows[:10] + np.float32(gap)]
    model = jl.Sammon().fit(rows)
    assert_close(model.stress, sammon_stress(rows, model.embedding), rtol=1e-4)
    assert np.diff(model.stresses[: model.info.n_iter]).max() < 1e-6
    doubled = jl.Sammon().fit(rows[:50], sample_weight=1 + (np.arange(50) < 10))
    assert_close(model.stress, doubled.stress, rtol=0.01)


# What `benchmarks.maps.mass_sammon` gives with MASS 7.3-58, from the classical scaling.
@pytest.mark.parametrize(
    ("seed", "mass"), list(enumerate((0.038854, 0.050782, 0.074864, 0.052825)))
)
def test_sammons_stress_is_at_most_that_of_mass(seed, mass):
    assert jl.Sammon().fit(blobs(150, 5, seed=seed)[0]).stress <= mass


@pytest.mark.parametrize("kind", [jl.MDS, jl.Sammon])
def test_clustering_first_costs_little_stress(kind):
    rows = blobs(600, 4)[0]
    whole, model = kind().fit(rows), kind(n_clusters=60).fit(rows, key=KEY)
    assert sammon_stress(rows, model.embedding) < 1.15 * sammon_stress(rows, whole.embedding)
    assert_close(model.transform(rows), model.embedding, 1e-3)
    with pytest.raises(ValueError, match="needs a key"):
        kind(n_clusters=60).fit(rows)


def test_equal_rows_and_two_rows():
    for learner in (jl.MDS(), jl.Sammon()):
        assert_close(learner.fit_transform(np.ones((2, 3))), np.zeros((2, 2)))
        assert_close(pdist(learner.fit_transform([[0, 0, 0], [1, 2, 2]])), [3], 1e-5)


@pytest.mark.parametrize(("fill", "scale"), [(1e9, 1.0), (-1, 1e-8), (np.nan, 1e8)])
def test_neither_an_unknown_distance_nor_the_scale_of_the_weights_matters(fill, scale):
    known = squareform(np.random.default_rng(0).uniform(size=1770) < 0.7) | np.eye(60, dtype=bool)
    lengths = cdist(X, X)
    expected = jl.MDS(metric="precomputed", pair_weights=known).fit(lengths * known)
    model = jl.MDS(metric="precomputed", pair_weights=scale * known).fit(
        np.where(known, lengths, fill)
    )
    assert_close(model.embedding, expected.embedding, 1e-3)
    assert_close(model.stress / scale, expected.stress, rtol=1e-4)
    assert_close(model.transform(np.where(known, lengths + 1e-3, np.nan)), model.embedding, 0.1)


def test_a_warm_start_places_new_centres_on_the_earlier_map():
    rows, learner = blobs(600, 4)[0], jl.MDS(n_clusters=60)
    cold = learner.fit(rows, key=KEY)
    warm = learner.fit(rows[::-1], key=KEY, warm_start=cold)
    assert warm.stresses[0] < 1.1 * warm.stress
