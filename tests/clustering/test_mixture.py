import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import multivariate_normal
from sklearn import mixture

import jaxlearn as jl
from benchmarks.datasets import split
from tests.clustering.support import KEY, blobs, same_partition
from tests.support import assert_close, col, needs_data

TYPES = ["full", "tied", "diag", "spherical"]
every_type = pytest.mark.parametrize("kind", TYPES)


def both(X, k, kind):
    """Ours in float32 and scikit-learn's in float64, from one start."""
    X = X.astype(float)
    first = mixture.GaussianMixture(k, covariance_type=kind, tol=1e9, random_state=0).fit(X)
    start = {
        f"{name}_init": getattr(first, f"{name}_") for name in ("weights", "means", "precisions")
    }
    options = {"covariance_type": kind, "reg_covar": 1e-6, **start}
    return jl.GaussianMixture(k, **options).fit(X), mixture.GaussianMixture(k, **options).fit(X)


@every_type
@pytest.mark.parametrize("far", [0, 1e5], ids=["by products", "by differences"])
def test_it_matches_scikit_learn(kind, far):
    X, group = blobs(gap=1.0)
    X[group == 0, 0] += far
    ours, peer = both(X, 4, kind)
    slack = 100 if far else 1  # The means out there are rounded to 0.008.
    assert ours.info.n_iter == peer.n_iter_
    for name in ("weights", "means", "covariances", "precisions", "precisions_cholesky"):
        assert_close(getattr(ours, name), getattr(peer, f"{name}_"), 1e-4 * slack, 1e-4)
    assert_close(ours.lower_bounds[: peer.n_iter_], peer.lower_bounds_, 1e-4)
    X = X.astype(float)
    for name in ("predict_proba", "score_samples", "score", "aic", "bic"):
        assert_close(getattr(ours, name)(X), getattr(peer, name)(X), 2e-4 * slack, 1e-5)
    assert_close(ours.labels, peer.predict(X))


@needs_data
@pytest.mark.filterwarnings("ignore:A component collapsed")
@pytest.mark.parametrize(("data", "kind"), [("spambase", "full"), ("letter", "diag")])
def test_it_matches_where_components_are_flat(data, kind):
    X = split(data)[0][:3000]
    ours, peer = both(X, 5, kind)
    assert_close(ours.score(X), peer.score(X.astype(float)), 2e-3)


@pytest.mark.parametrize(("kind", "hard"), [("full", False), ("diag", False), ("full", True)])
@given(seed=st.integers(0, 999))
def test_the_likelihood_never_falls(kind, hard, seed):
    X, _ = blobs(seed=seed)
    learner = jl.GaussianMixture(
        4, covariance_type=kind, hard=hard, means_init=X[:4], tol=1e-5, max_iter=999
    )
    model = jax.jit(jl.GaussianMixture.fit)(learner, X)
    assert np.diff(model.lower_bounds[: model.info.n_iter]).min() > -1e-5


def test_hard_assignments_end_at_the_moments_of_their_clusters():
    X, _ = blobs()
    model = jl.GaussianMixture(4, hard=True, means_init=X[:4], tol=1e-5, max_iter=999).fit(X)
    parts = [X[np.asarray(model.labels) == j] for j in range(4)]
    normals = [multivariate_normal(own.mean(0), np.cov(own.T, bias=True)) for own in parts]
    assert_close(model.covariances, [own.cov for own in normals], 1e-4)
    scores = [len(rows) * own.pdf(X) for rows, own in zip(parts, normals, strict=True)]
    assert_close(model.labels, np.argmax(scores, axis=0))


@pytest.mark.parametrize(
    "options", [{"covariance_type": own} for own in TYPES[1:]] + [{"hard": True}], ids=str
)
def test_the_gradient_at_the_default_tolerance_is_that_of_the_fixed_point(options):
    X, _ = blobs(90, 2, k=3)
    step = blobs(90, 2, seed=1)[0].astype(float)

    def loss(X, **more):
        learner = jl.GaussianMixture(3, means_init=start, **options, **more)
        model = learner.fit(X)
        return (
            jnp.sum(jnp.sin(model.means))
            + jnp.sum(model.covariances)
            + model.weights[0]
            + model.lower_bound
        )

    start = X[:3]
    with jax.enable_x64(True):
        ends = [loss(X + sign * 1e-5 * step, tol=1e-20, max_iter=9999) for sign in (1, -1)]
        expected = float(ends[0] - ends[1]) / 2e-5
    assert_close(np.vdot(jax.jit(jax.grad(loss))(X), step), expected, rtol=5e-3)


@needs_data
def test_a_plateau_is_not_taken_for_the_fixed_point(float64):
    X = split("banana")[0][:600].astype(float)

    def score(reg_covar, **more):
        learner = jl.GaussianMixture(9, reg_covar=reg_covar, means_init=X[:9], **more)
        return learner.fit(X).score(X[:100])

    ends = [score(1e-3 + step, tol=1e-22, max_iter=99_999) for step in (1e-7, -1e-7)]
    assert_close(jax.jit(jax.grad(score))(1e-3), (ends[0] - ends[1]) / 2e-7, rtol=1e-3)


@every_type
def test_samples_have_the_models_moments(kind):
    model, _ = both(blobs(gap=1.0)[0], 4, kind)
    rows, labels = map(np.asarray, model.sample(200_000, key=KEY))
    assert_close(np.bincount(labels) / len(labels), model.weights, 0.005)
    for j in range(4):
        own = np.asarray(model.covariances if kind == "tied" else model.covariances[j])
        assert_close(rows[labels == j].mean(axis=0), model.means[j], 0.04)
        assert_close(np.cov(rows[labels == j].T), own if own.ndim == 2 else own * np.eye(3), 0.06)


@pytest.mark.parametrize("reg_covar", [None, 0.0])
def test_a_collapse_is_bounded_and_reported(reg_covar):
    X = np.r_[blobs(50, 2, k=1)[0], np.full((6, 2), 30)]
    with pytest.warns(jl.ConvergenceWarning, match="collapsed"):
        model = jl.GaussianMixture(2, reg_covar=reg_covar, means_init=X[[0, -1]]).fit(X)
    assert model.collapsed.tolist() == [False, True]
    assert model.info.converged
    assert_close(model.weights, [50 / 56, 6 / 56], 1e-6)
    assert np.isfinite(model.score_samples(X)).all()


def test_restarts_prefer_a_fit_without_a_collapse():
    X = np.r_[np.random.default_rng(0).normal(size=(60, 1)), np.full((3, 1), 3.0)]
    learner = jl.GaussianMixture(3, init_params="random_from_data", tol=1e-4, max_iter=999)
    singles = jax.jit(jax.vmap(lambda key: learner.fit(X, key=key)))(jax.random.split(KEY, 20))
    assert 0 < singles.collapsed.any(axis=1).sum() < 20
    assert not learner.replace(n_init=20).fit(X, key=KEY).collapsed.any()


@pytest.mark.parametrize("kind", TYPES[:3])
@pytest.mark.filterwarnings("ignore:A component collapsed")
def test_more_features_than_rows(kind):
    X = np.random.default_rng(0).normal(size=(30, 500))
    model = jl.GaussianMixture(2, covariance_type=kind, means_init=X[:2]).fit(X)
    assert_close(model.predict_proba(np.r_[X, X + 1]).sum(axis=1), np.ones(60), 1e-6)


def test_units_do_not_matter_by_default():
    X, _ = blobs()
    models = [jl.GaussianMixture(4).fit(X * unit, key=KEY) for unit in (1, 1e-7, 1e-22, 1e22)]
    for model in models[1:]:
        assert same_partition(model.labels, models[0].labels)
        assert_close(model.weights, models[0].weights, 1e-4)


@pytest.mark.parametrize("kind", ["tied", "spherical", "full"])
def test_a_stream_comes_near_to_the_whole(kind):
    X, _ = blobs(8000, k=3)
    learner = jl.GaussianMixture(3, covariance_type=kind, means_init=X[:3])
    first = learner.partial_fit(None, X[:100])
    batches = X[100:].reshape(-1, 100, 3)
    model = jax.lax.scan(
        lambda own, batch: (learner.partial_fit(own, batch), None), first, batches
    )[0]
    peer = mixture.GaussianMixture(3, covariance_type=kind, means_init=X[:3], random_state=0).fit(X)
    assert first.score(X) < peer.score(X) - 0.01 < model.score(X)


def test_held_out_likelihood_chooses_the_number_of_components():
    X, _ = blobs(k=2, gap=4.0)
    result = jl.grid_search(jl.GaussianMixture(), {"n_components": [1, 2, 12]}, X, cv=2, key=KEY)
    assert result.best_params == {"n_components": 2}


def test_a_bad_start_is_named():
    with pytest.raises(ValueError, match=r"means_init must have shape \(2, 1\)"):
        jl.GaussianMixture(2, means_init=[0, 1]).fit(col(0, 1, 2))
    with pytest.raises(ValueError, match="needs a key"):
        jl.GaussianMixture(2).fit(col(0, 1, 2))
    with pytest.raises(ValueError, match="positive definite"):
        jl.GaussianMixture(precisions_init=[[[-1]]]).fit(col(0, 1, 2), key=KEY)
    assert_close(jl.GaussianMixture().fit(col(0, 1, 2)).means, [[1]])


def test_a_covariance_too_thin_for_float32_is_an_error_and_no_endless_fall():
    X = np.random.default_rng(0).uniform(0, 2550, (60, 80)).astype("f4")
    with pytest.raises(ValueError, match=r"singular.*reg_covar"):
        jl.GaussianMixture(2, means_init=X[:2]).fit(X)
    assert jl.GaussianMixture(2, means_init=X[:2] / 2550).fit(X / 2550).info.converged
