import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from minisom import MiniSom
from scipy.spatial.distance import cdist

import jaxlearn as jl
from tests.clustering.support import KEY, blobs
from tests.support import assert_close, central_difference, col

X = blobs(200, 5)[0]
GRIDS = [(topology, torus) for topology in ("rectangular", "hexagonal") for torus in (False, True)]


def grid_distances(grid):
    offsets = np.abs(grid.positions[:, None] - grid.positions)
    offsets = np.minimum(offsets, grid.period - offsets) if grid.toroidal else offsets
    return np.linalg.norm(offsets, axis=2)


def minisom_at(codebook, shape, **options):
    peer = MiniSom(*shape, codebook.shape[-1], **options)
    peer.get_weights()[:] = np.reshape(codebook, (*shape, -1))
    return peer


@pytest.mark.parametrize(("topology", "toroidal"), GRIDS)
def test_the_neighbourhood_and_the_neighbours_follow_the_distances(topology, toroidal):
    grid, sigma = jl.Grid((4, 5), topology, toroidal), jax.numpy.float32(1.3)
    distances = grid_distances(grid)
    bell = np.exp(-(distances**2) / (2 * 1.3**2))
    assert_close(grid.smooth(jax.numpy.eye(20), sigma), bell, 1e-6)
    assert_close(grid.around(7, sigma), bell[7], 1e-6)
    for corners, reach in ((False, 1.01), (True, 1.42)):
        for unit, own in enumerate(grid.neighbours(corners)):
            assert {unit, *own} == set(np.flatnonzero(distances[unit] < reach))


@pytest.mark.parametrize("algorithm", ["batch", "online"])
def test_both_rules_and_the_measures_equal_minisoms(algorithm):
    start, rate = X[:12], 1.0 if algorithm == "batch" else 0.2
    peer = minisom_at(start, (3, 4), decay_function=lambda *_: rate)
    for sigma in (2.0, 1.0, 0.5):
        peer._sigma = sigma
        if algorithm == "batch":
            peer.train_batch_offline(X, 1)
        else:
            peer.train(X, 1, use_epochs=True)
    options = {"learning_rate": 0.2, "final_learning_rate": 0.2, "shuffle": False, "max_iter": 3}
    model = jl.SOM(
        (3, 4), algorithm=algorithm, init=start, sigma=0.5, initial_sigma=2, **options
    ).fit(X)
    assert_close(model.codebook, peer.get_weights().reshape(12, 5), 1e-4)
    assert_close(model.quantization_error(X), peer.quantization_error(X), 1e-4)
    assert_close(model.topographic_error(X), peer.topographic_error(X), 1e-6)
    assert_close(model.hits(X), peer.activation_response(X))
    assert_close(model.u_matrix() / model.u_matrix().max(), peer.distance_map("mean"), 1e-4)
    assert_close(model.labels, model.predict(X))


@pytest.mark.parametrize("options", [{}, {"topology": "hexagonal"}, {"algorithm": "online"}])
@settings(max_examples=4)
@given(seed=st.integers(0, 999))
def test_the_defaults_order_a_square(options, seed):
    rows = np.random.default_rng(seed).uniform(size=(1000, 2)) * [1, 1.3]
    model = jl.SOM(**options).fit(rows, key=KEY)
    assert model.topographic_error(rows) < 0.03
    assert model.quantization_error(rows) < 0.07


def test_a_ring_closes_round_a_circle():
    angle = np.linspace(0, 2 * np.pi, 300, endpoint=False)
    rows = np.c_[np.cos(angle), np.sin(angle)]
    model = jl.SOM((1, 12), toroidal=True, init="random").fit(rows, key=KEY)
    assert model.topographic_error(rows) == 0
    steps = np.diff(model.transform(rows)[:, 1], append=model.transform(rows)[0, 1])
    assert np.abs((steps + 6) % 12 - 6).max() < 0.5


@pytest.mark.parametrize("topology", ["rectangular", "hexagonal"])
def test_positions_interpolate_an_even_grid(topology):
    learner = jl.SOM((6, 6), topology=topology)
    learner = learner.replace(init=3 * jl.Grid((6, 6), topology).positions)
    rows = np.random.default_rng(0).uniform(4, 9, (50, 2))
    model = learner.finish(learner.init(rows), rows)
    assert_close(model.transform(rows), rows / 3, 1e-5)
    assert_close(model.transform(model.codebook), model.grid.positions, 1e-5)


@pytest.mark.parametrize("learner", [jl.SOM((3, 5)), jl.SoftSOM((3, 5)), jl.GTM((3, 5))])
def test_the_start_lies_in_the_plane_of_the_data(learner):
    rng = np.random.default_rng(0)
    plane = rng.normal(size=(2, 4))
    rows = rng.normal(size=(40, 2)) @ plane + 5
    start = np.asarray(learner.finish(learner.init(rows), rows).codebook) - 5
    assert_close(start @ np.linalg.pinv(plane) @ plane, start, 1e-4)
    assert np.linalg.matrix_rank(start - start.mean(axis=0), 0.1) == 2


def test_tight_groups_far_apart_keep_their_nearest_units():
    rows = np.r_[X, X + 1e4].astype(np.float32)
    model = jl.SOM((2, 12), sigma=0.2).fit(rows)
    distances = cdist(rows, model.codebook)
    assert_close(distances[np.arange(400), model.labels], distances.min(axis=1), 2e-3)


def test_the_online_gradient_follows_every_update_and_weights_are_repeats(float64):
    learner, rows = jl.SOM((2, 3), algorithm="online", max_iter=2, shuffle=False), blobs(300)[0]
    weight = np.arange(300) % 3
    repeated = learner.fit(np.repeat(rows, weight, axis=0)).codebook
    assert_close(learner.fit(rows, sample_weight=weight).codebook, repeated, 1e-4)

    def loss(scale):
        own = learner.replace(sigma=scale, learning_rate=0.3 * scale)
        return own.fit(rows.astype(float) * scale).codebook[1].sum()

    assert_close(jax.jit(jax.grad(loss))(1.0), central_difference(loss, 1.0, 1.0, 1e-7), rtol=1e-5)


def test_constant_rows_a_lone_unit_and_a_batch():
    assert_close(jl.SOM((2, 2)).fit(col(3, 3, 3)).codebook, np.full((4, 1), 3))
    assert_close(jl.SOM((1, 1)).fit(X).codebook, X.mean(axis=0)[None], 1e-5)
    models = jax.vmap(jl.SOM((3, 4)).fit)(np.stack([X, X * np.nan]))
    assert_close(models.hits(X)[0], jl.SOM((3, 4)).fit(X).hits(X))
    assert np.isnan(models.hits(X)[1]).all()
    assert np.isnan(models.u_matrix()[1]).all()


@pytest.mark.parametrize(
    ("message", "options"),
    [
        ("rows, columns", {"shape": 5}),
        ("at most", {"shape": (2000, 2000)}),
        ("even number", {"shape": (3, 4), "topology": "hexagonal", "toroidal": True}),
        ("init must have shape", {"init": X[:3]}),
        ("needs a key", {"algorithm": "online"}),
    ],
)
def test_bad_settings_are_named(message, options):
    with pytest.raises(ValueError, match=message):
        jl.SOM(**options).fit(X)
