import jax
import numpy as np
import optax
import pytest
from scipy.spatial.distance import cdist
from scipy.special import logsumexp, softmax
from sklearn.cluster import KMeans

import jaxlearn as jl
from benchmarks.datasets import split
from tests.clustering.support import blobs
from tests.maps.test_som import GRIDS, grid_distances
from tests.support import assert_close, central_difference, inner, needs_data

X = blobs(200, 5)[0]


def costs_of(layer, rows):
    bell = np.exp(-(grid_distances(layer.grid) ** 2) / (2 * float(layer.sigma) ** 2))
    return cdist(rows, layer.codebook, "sqeuclidean") @ (bell / bell.sum(axis=1, keepdims=True)).T


@pytest.mark.parametrize(("topology", "toroidal"), GRIDS)
def test_the_fit_is_a_minimum_of_the_energy_as_it_is_defined(topology, toroidal):
    model = jl.SoftSOM((4, 4), topology=topology, toroidal=toroidal, tol=1e-5, max_iter=2000).fit(X)
    layer, temperature = model.layer, float(model.temperature)
    logs = -costs_of(layer, X) / temperature
    energies = np.asarray(model.energies)[39 : model.info.n_iter]
    for found in (model.energy(X), layer.energy(X), energies[-1]):
        assert_close(found, -temperature * logsumexp(logs, axis=1).mean(), rtol=1e-5)
    for found in (model.predict_proba(X), layer(X)):
        assert_close(found, softmax(logs, axis=1), 1e-4)
    assert_close(model.transform(X), layer.position(X), 1e-3)
    assert np.diff(energies[1:]).max() < 1e-5 * energies[0]
    assert np.abs(jax.grad(lambda own: own.energy(X))(layer).codebook).max() < 1e-4


def test_the_energy_has_gradients_in_everything(float64):
    point = (jl.SoftSOMLayer(X[:6].astype(float), (2, 3), temperature=3.0), X.astype(float))
    rng = np.random.default_rng(0)

    def energy(point):
        return point[0].energy(point[1])

    gradient = jax.grad(energy)(point)
    for leaf in range(4):
        parts = [
            rng.normal(size=np.shape(own)) * (i == leaf)
            for i, own in enumerate(jax.tree.leaves(point))
        ]
        direction = jax.tree.unflatten(jax.tree.structure(point), parts)
        assert_close(
            inner(gradient, direction), central_difference(energy, point, direction), rtol=1e-5
        )


def test_it_approaches_the_hard_winner_and_then_k_means():
    layer = jl.SoftSOMLayer(X[:6], (2, 3))
    hard = np.eye(6)[costs_of(layer, X).argmin(axis=1)]
    gaps = [np.abs(layer.replace(temperature=own)(X) - hard).mean() for own in (10, 1, 0.1, 1e-20)]
    assert gaps == sorted(gaps, reverse=True)
    assert gaps[-1] == 0
    model = jl.SoftSOM((2, 3), temperature=1e-5, sigma=0.05, initial_sigma=1, tol=1e-6).fit(X)
    peer = KMeans(6, init=np.asarray(model.codebook), tol=0).fit(X)
    assert_close(model.codebook, peer.cluster_centers_, 1e-4)
    assert_close(model.energy(X), peer.inertia_ / 200, rtol=1e-4)


def test_optax_reaches_the_energy_of_em():
    learner = jl.SoftSOM((2, 3), temperature=2.0)
    layer, optimizer = learner.finish(learner.init(X), X).layer, optax.adam(0.05)

    def step(state, _):
        slope = jax.grad(lambda own: layer.replace(codebook=own).energy(X))(state[0])
        updates, inner_state = optimizer.update(slope, state[1])
        return (state[0] + updates, inner_state), None

    codebook = jax.lax.scan(step, (layer.codebook, optimizer.init(layer.codebook)), length=500)[0][
        0
    ]
    assert_close(layer.replace(codebook=codebook).energy(X), learner.fit(X).energy(X), rtol=1e-3)


@pytest.mark.parametrize("learner", [jl.SoftSOM((4, 4)), jl.GTM((4, 4))])
def test_wide_data_neither_underflows_nor_collapses(learner):
    rows = np.random.default_rng(0).normal(size=(30, 500))
    model = learner.fit(rows)
    assert_close(model.predict_proba(rows).sum(axis=1), np.ones(30), 1e-5)
    assert np.ptp(model.transform(rows), axis=0).min() > 1


@needs_data
@pytest.mark.parametrize("name", ["letter", "satellite"])
def test_its_errors_are_those_of_the_som_or_better(name):
    rows = split(name)[0]
    soft, hard = jl.SoftSOM().fit(rows), jl.SOM().fit(rows)
    assert soft.quantization_error(rows) < 1.05 * hard.quantization_error(rows)
    assert soft.topographic_error(rows) <= hard.topographic_error(rows)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("far", [1, 300])
def test_an_outlier_or_a_far_cluster_does_not_melt_the_map(far, seed):
    rows = np.random.default_rng(seed).uniform(size=(1000, 2))
    rows[:far] += 100
    soft, hard = (own.fit(rows).quantization_error(rows[far:]) for own in (jl.SoftSOM(), jl.SOM()))
    assert soft < 2 * hard  # One unit for all the square would give eight times.
