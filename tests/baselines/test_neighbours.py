import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from sklearn import neighbors

import jaxlearn as jl
from tests.support import assert_close, col, problem


@pytest.mark.parametrize(
    ("metric", "weights"),
    [("euclidean", "uniform"), ("manhattan", "distance"), ("cosine", np.negative)],
)
def test_the_votes_are_scikit_learns(metric, weights):
    weights = (lambda distances: 1 / (1 + distances)) if callable(weights) else weights
    (X, y), new = problem(700, 3), problem(50, seed=1)[0]
    options = {"metric": metric, "weights": weights}
    ours, peer = (own.KNeighborsClassifier(4, **options).fit(X, y) for own in (jl, neighbors))
    assert_close(ours.predict_proba(new), peer.predict_proba(new), 1e-4)
    assert_close(ours.predict(new), peer.predict(new))


@given(st.integers(0, 1000), st.sampled_from([0, 1e3, 1e5]), st.booleans())
def test_the_search_is_exact_with_ties_far_clusters_and_absent_rows(seed, gap, whole):
    rng = np.random.default_rng(seed)
    X = rng.integers(0, 3, (2400, 5)) if whole else np.round(rng.normal(size=(2400, 5)) * 64) / 64
    X = (X + gap * rng.choice([-1, 1], (2400, 1))).astype("f4")
    weight = rng.random(2100) < 0.8
    model = jl.KNeighborsRegressor().fit(X[:2100], np.zeros(2100), sample_weight=weight)
    distances, found = model.kneighbors(X[2100:])
    expected = np.where(weight, cdist(X[2100:], X[:2100]), np.inf)
    assert_close(found, np.argsort(expected, kind="stable")[:, :5])
    assert_close(distances, np.sort(expected)[:, :5], 1e-5)


def test_several_targets_exact_matches_and_precomputed_distances():
    X, y = col(0, 0, 1, 5), np.array([[1, 0], [3, 0], [8, 1], [9, 9]])
    learner = jl.KNeighborsRegressor(3, weights="distance")
    assert_close(learner.fit(X, y).predict(col(0, 2)), [[2, 0], [5, 0.5]], 1e-6)
    model = learner.replace(metric="precomputed").fit(cdist(X, X), y)
    assert_close(model.predict(cdist(col(0, 2), X)), [[2, 0], [5, 0.5]], 1e-6)
    with pytest.raises(ValueError, match="fewer rows than n_neighbors"):
        learner.fit(X, y, sample_weight=[0, 0, 1, 1])


def test_votes_that_are_infinite_or_all_zero():
    learner = jl.KNeighborsRegressor(2, weights=lambda distances: (distances < 5) / distances)
    assert_close(learner.fit(col(0, 1), [2, 4]).predict(col(0, 100)), [2, 3])


def test_rows_that_cores_share_come_back_in_order():
    (X, y), learner = problem(801, 0), jl.KNeighborsRegressor(1)
    assert_close(learner.fit(X, y).kneighbors(X)[1][:, 0], np.arange(801))
    assert_close(jax.vmap(lambda y: learner.fit(X, y))(np.stack([y, -y])).predict(X), [y, -y])
