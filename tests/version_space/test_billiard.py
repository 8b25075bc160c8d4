import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import jaxlearn as jl
from benchmarks import numpy_loops as loops
from tests.support import assert_close
from tests.version_space.support import (
    FIXTURE,
    KEY,
    SIZE,
    alpha,
    bayes_point,
    degrees,
    fit,
    noisy,
    separable,
)

seeds = st.integers(0, 10_000)


def play(K, y, **settings):
    return fit(jl.BilliardBayesPointMachine, K, y, n_samples=256, **settings)


def test_the_fixture_with_the_default_length():
    X, y = FIXTURE
    assert_close(bayes_point(X, y), (0.57231, 0.53878, 0.61821), 1e-5)
    learner = jl.BilliardBayesPointMachine(jl.kernels.Linear(), ridge=0.0, bias=0.0)
    assert degrees(np.asarray(learner.fit(X, y, key=KEY).coef[0]), bayes_point(X, y)) < 1.5


@given(seeds, st.integers(3, 12))
def test_it_finds_the_closed_form_bayes_point(seed, n):
    X, y = separable(seed, n)
    weights = alpha(play(X @ X.T, y, bias=0.0), y) * y @ X
    assert (y * (X @ weights) > 0).all()
    assert degrees(weights, bayes_point(X, y)) < 1.5


@settings(max_examples=5)
@given(seeds)
def test_the_votes_are_shares_of_version_space(seed):
    (X, y), (X_new, _) = separable(seed, 4), separable(seed + 1, 10)
    drawn = np.random.default_rng(seed).normal(size=(1_000_000, 3))
    inside = drawn[(drawn @ X.T * y > 0).all(axis=1)]
    chances = play(X @ X.T, y, bias=0.0).predict_proba(np.pad(X_new @ X.T, [(0, 0), (0, SIZE - 4)]))
    assert_close(chances[:, 1], (inside @ X_new.T > 0).mean(axis=0), 0.04)
    assert_close(chances.sum(axis=1), np.ones(10), 1e-6)


@pytest.mark.parametrize("ridge", [0.0, 1.0])
def test_the_error_estimate_is_the_spread_between_keys(ridge):
    K, y = noisy(0)
    Q = loops.signed_gram(K, y, ridge)
    models = [play(K, y, ridge=ridge, key=key) for key in jax.random.split(KEY, 8)]
    mean = np.mean([alpha(model, y) for model in models], axis=0)
    spread = np.sqrt(sum(loops.angle(Q, alpha(model, y), mean) ** 2 for model in models) / 7)
    assert_close(np.mean([model.angular_error for model in models]), spread, rtol=0.25)
    assert loops.angle(Q, mean, loops.billiard(Q, np.random.default_rng(0), 2000)) < 2


def test_an_empty_version_space_is_reported():
    with pytest.raises(ValueError, match="version space is empty"):
        play(np.ones((2, 2)), np.array([1, -1]))


def test_many_classes_share_the_votes():
    X, y = np.repeat([[0.0], [4.0], [8.0], [12.0]], 10, axis=0), np.repeat(list("abcd"), 10)
    learner = jl.BilliardBayesPointMachine(jl.kernels.RBF(0.1), ridge=0.1)
    model = learner.fit(X, y, sample_weight=y != "d", key=KEY)
    chances = np.asarray(model.predict_proba([[0.0], [4.0], [8.0], [6.0]]))
    assert_close(chances[:3], np.eye(3, 4), 0.02)
    assert_close(chances[3], (0, 0.5, 0.5, 0), 0.15)
    assert model.angular_error.shape == (6,)


def test_a_path_that_the_cap_cuts_short_warns_and_any_kind_of_key_works():
    with pytest.warns(jl.ConvergenceWarning, match="max_iter"):
        fit(jl.BilliardBayesPointMachine, *noisy(0), key=jax.random.key(0, impl="rbg"), max_iter=5)
