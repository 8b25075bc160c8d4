"""Tests that need eight devices. test_devices.py runs them in a process that simulates those."""

import math
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import AxisType

import jaxlearn as jl
from jaxlearn.core import driver
from jaxlearn.core.blocks import map_blocks
from jaxlearn.selection import candidates, cross_validation
from jaxlearn.trees import forest
from tests.support import assert_close, problem

N, D, KEY = 8200, 6, jax.random.key(0)
X, Y = problem(N, 2, features=D)
X += np.float32(3) * Y[:, None] * (np.arange(D) < 3)
LEARNERS = [
    jl.KMeans(2),
    jl.GaussianMixture(2),
    jl.SOM((2, 2), max_iter=3),
    jl.SoftSOM((2, 2), max_iter=5),
    jl.GTM((3, 3), basis_shape=(2, 2), max_iter=5),
    jl.MLPClassifier(8, "tanh", max_iter=2, classes=2),
    jl.GaussianNB(classes=2),
    jl.GradientBoostingClassifier(3, max_leaf_nodes=4, classes=2),
    jl.SVC(jl.kernels.Nystroem(jl.kernels.RBF(), 16), classes=2),
    jl.SVC(classes=2, tol=1e-4),
]


def mesh(kind=AxisType.Auto):
    return jax.make_mesh((8,), ("data",), (kind,))


def by_rows(arrays, kind=AxisType.Auto):
    return jax.device_put(arrays, jax.NamedSharding(mesh(kind), jax.P("data")))


def scores(model, X):
    methods = ("decision_function", "score_samples", "transform")
    return getattr(model, next(name for name in methods if hasattr(model, name)))(X)


def wide_arrays(compiled, n=N):
    """The shapes in one device's program that could hold all of X."""
    shapes = {
        tuple(map(int, own.split(",")))
        for own in re.findall(r"f32\[([\d,]+)\]", compiled.as_text())
    }
    return {own for own in shapes if D in own and math.prod(own) >= n * D}


@pytest.mark.parametrize("learner", LEARNERS, ids=lambda own: type(own).__name__)
def test_sharded_rows_give_one_devices_answer_and_stay_apart(learner):
    def answer(X, y):
        return scores(learner.fit(X, y, key=KEY), X)

    compiled = jax.jit(answer).lower(*by_rows((X, Y))).compile()
    expected = jax.jit(answer)(X, Y)
    assert_close(compiled(*by_rows((X, Y))), expected, 2e-3)
    if learner is LEARNERS[-1]:  # Its model holds the support vectors, so only the steps count.

        def steps(X, y):
            return learner.step(learner.init(X, y), X, y)

        compiled = jax.jit(steps).lower(*by_rows((X, Y))).compile()
    assert not wide_arrays(compiled)


@pytest.mark.parametrize("learner", LEARNERS[:-1], ids=lambda own: type(own).__name__)
def test_so_do_rows_that_fill_no_whole_number_of_blocks(learner):
    n, sharding = 1_000_008, by_rows(Y).sharding
    shapes = [
        jax.ShapeDtypeStruct(*own, sharding=sharding) for own in (((n, D), "f4"), ((n,), "i4"))
    ]
    answer = jax.jit(lambda X, y: scores(learner.fit(X, y, key=KEY), X))
    assert not wide_arrays(answer.lower(*shapes).compile(), n)


def test_sharded_rows_can_be_split():
    parts = jl.train_test_split(by_rows(X, AxisType.Explicit), key=KEY)
    assert_close(parts[1], jl.train_test_split(X, key=KEY)[1])


@pytest.mark.parametrize("kind", [AxisType.Auto, AxisType.Explicit])
def test_plain_calls_and_gradients_take_either_kind_of_mesh(kind):
    learner, (rows, labels) = (
        jl.Pipeline(jl.StandardScaler(), jl.GaussianNB(classes=2)),
        by_rows((X, Y), kind),
    )
    expected = learner.fit(X, Y).predict_proba(X)
    assert_close(
        learner.fit(rows, labels).predict_proba(rows) + 0 * labels[:, None], expected, 1e-4
    )

    def loss(X, y):
        return jnp.sum(learner.fit(X, y).predict_proba(X)[:, 0] ** 2)

    with jax.set_mesh(mesh(kind)):
        actual = jax.jit(jax.grad(loss))(rows, labels)
    assert_close(actual, jax.jit(jax.grad(loss))(X, Y), 1e-4)
    assert_close(
        jl.KMeans(2, init=X[:2]).fit(rows).inertia,
        jl.KMeans(2, init=X[:2]).fit(X).inertia,
        rtol=1e-5,
    )


@pytest.mark.parametrize(
    "learner", [jl.DecisionTreeClassifier(), jl.KNeighborsClassifier(), jl.SVC()], ids=repr
)
def test_any_model_predicts_on_each_devices_own_rows(learner):
    model = learner.fit(X[:200], Y[:200])
    compiled = jax.jit(scores).lower(model, by_rows(X)).compile()
    assert not re.search("all-gather|all-reduce", compiled.as_text())
    assert_close(scores(model, by_rows(X, AxisType.Explicit)), scores(model, X), 1e-5)


def test_blocks_keep_the_order_of_sharded_rows():
    assert_close(jax.jit(lambda X: map_blocks(jnp.negative, X[:-3], 100))(by_rows(X)), -X[:-3])


@pytest.mark.parametrize(
    ("module", "name", "work"),
    [
        (
            forest,
            "_tree",
            lambda: jl.RandomForestClassifier(8).fit(X[:99], Y[:99], key=KEY).predict_proba(X[:9]),
        ),
        (driver, "advance", lambda: jl.KMeans(3, n_init=8).fit(X[:99], key=KEY).cluster_centers),
        (
            cross_validation,
            "run_folds",
            lambda: jl.cross_validate(jl.GaussianNB(), X[:99], Y[:99], cv=8)["test_score"],
        ),
        (
            candidates,
            "run_folds",
            lambda: (
                jl.grid_search(
                    jl.GaussianNB(), {"var_smoothing": np.arange(8.0)}, X[:99], Y[:99]
                ).scores
            ),
        ),
    ],
    ids=["trees", "restarts", "folds", "candidates"],
)
def test_independent_work_spreads_over_a_mesh(module, name, work, monkeypatch):
    expected, original, used = work(), getattr(module, name), set()

    def watched(*arguments, **options):
        result = original(*arguments, **options)
        used.update(jax.tree.leaves(result)[0].devices())
        return result

    monkeypatch.setattr(module, name, watched)
    with jax.set_mesh(jax.make_mesh((2,), ("parts",), devices=jax.devices()[2:4])):
        assert_close(work(), expected, 1e-6)
    assert used == set(jax.devices()[2:4])


def test_the_billiards_balls_spread_over_the_devices_of_its_rows():
    learner, rows = jl.BilliardBayesPointMachine(classes=2), by_rows((X[:24], Y[:24]))

    def answer(X, y):
        return learner.fit(X, y, key=KEY).decision_function(X)

    lowered = jax.jit(answer).lower(*rows)
    assert re.search(r"manual_computation.*tensor<1x\d+x\d+xf", lowered.as_text())
    assert np.corrcoef(lowered.compile()(*rows), jax.jit(answer)(X[:24], Y[:24]))[0, 1] > 0.99
