"""The gradients that finite differences of one fit cannot check, or that float32 would lose."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxlearn as jl
from benchmarks import numpy_loops as loops
from tests.support import assert_close, central_difference, problem
from tests.version_space.support import KEY

X, LABELS = problem(100)
y = 2 * LABELS - 1
TRAIN, HELD_OUT = slice(30), slice(30, None)


def validation_loss(logs, learner, key):
    gamma, ridge = jnp.exp(logs)
    model = learner.replace(kernel=jl.kernels.RBF(gamma), ridge=ridge).fit(
        X[TRAIN], y[TRAIN], key=key
    )
    return jax.nn.softplus(-8 * y[HELD_OUT] * model.decision_function(X[HELD_OUT])).mean()


evaluate = jax.jit(jax.value_and_grad(validation_loss))


@pytest.mark.parametrize(
    ("learner", "step", "tolerance"),
    [
        (jl.BilliardBayesPointMachine(n_samples=2048), 0.2, 0.1),
        (jl.PCenterMachine(exact=False), 0.01, 0.02),
    ],
    ids=["billiard", "approximate p-centre"],
)
def test_the_gradient_is_that_of_the_refitted_loss_and_a_step_lowers_it(learner, step, tolerance):
    thin = np.log([0.03, 1e-9], dtype=np.float32)
    assert_close(*(evaluate(thin, learner, key)[1][0] for key in jax.random.split(KEY)), rtol=0.03)
    for start in np.log([[2.0, 1.0], [0.05, 0.3], [0.5, 5.0]], dtype=np.float32):
        loss, gradient = evaluate(start, learner, KEY)
        slopes = [
            central_difference(lambda logs: evaluate(logs, learner, KEY)[0], start, axis, step)
            for axis in np.eye(2, dtype=np.float32)
        ]
        assert_close(gradient, slopes, tolerance * np.linalg.norm(slopes))
        assert evaluate(start - 0.1 * gradient / jnp.linalg.norm(gradient), learner, KEY)[0] < loss


@pytest.mark.parametrize(
    ("kind", "reference"),
    [(jl.DirectSVM, loops.direct_svm), (jl.AnalyticCenterMachine, loops.analytic_center)],
)
def test_scores_and_gradients_survive_a_matrix_that_float32_cannot_factor(kind, reference):
    gamma = 2.0**-7

    def exact(gamma):
        Q = loops.signed_gram(loops.rbf(X[TRAIN], X[TRAIN], gamma), y[TRAIN], 0.0)
        assert np.linalg.cond(Q) > 1e9
        return (loops.rbf(X[HELD_OUT], X[TRAIN], gamma) + 1) @ (reference(Q) * y[TRAIN])

    def total(gamma):
        model = kind(jl.kernels.RBF(gamma), ridge=0.0).fit(X[TRAIN], y[TRAIN])
        scores = model.decision_function(X[HELD_OUT])
        return jnp.sum(scores * y[HELD_OUT]), scores

    slope, scores = jax.jit(jax.grad(total, has_aux=True))(gamma)
    assert scores.dtype == np.float32
    assert_close(scores, exact(gamma), 1e-4 * exact(gamma).std())
    expected = central_difference(lambda gamma: exact(gamma) @ y[HELD_OUT], gamma, gamma, 1e-3)
    assert_close(slope * gamma, expected, rtol=1e-3)
