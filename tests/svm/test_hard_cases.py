"""Inputs on which a machine could give a wrong answer in silence."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from sklearn import svm
from sklearn.datasets import load_breast_cancer

import jaxlearn as jl
from benchmarks.datasets import split
from jaxlearn.kernels import RBF, Linear, Precomputed
from tests.support import assert_close, col, needs_data, problem

X, Y = problem()


@pytest.mark.parametrize("outlier", [1e6, 1e9])
def test_one_wild_target_does_not_loosen_the_fit(outlier):
    y = np.r_[outlier, problem(classes=0)[1][1:]]
    expected = svm.SVR(gamma=0.5, tol=1e-6).fit(X, y).predict(X)
    assert_close(jl.SVR(RBF(0.5)).fit(X, y).predict(X), expected, 3e-3)


def test_a_shift_far_from_the_origin_leaves_the_scores_alone():
    X, y = problem(48)
    X, svc = np.round(X * 16) / 16, jl.SVC(tol=1e-5)
    expected = svc.fit(X, y).decision_function(X[:20])
    assert_close(svc.fit(X + 30000, y).decision_function(X[:20] + 30000), expected, 5e-5)


@needs_data
def test_float32_gradients_hold_at_the_default_tolerance_on_real_rows():
    X, y, X_test, y_test = split("magic", 400)

    @jax.jit
    @jax.grad
    def slopes(logs, X, tol):
        model = jl.SVC(RBF(jnp.exp(logs[1])), jnp.exp(logs[0]), tol=tol).fit(X, y)
        return jax.nn.softplus((1 - 2 * y_test) * model.decision_function(X_test)).mean()

    grid = np.log([(C, gamma) for C in (0.3, 1, 10, 100) for gamma in (0.03, 0.1, 0.3)])
    single = np.array([slopes(logs, X, 1e-3) for logs in grid])
    with jax.enable_x64(True):
        double = np.array([slopes(logs, X.astype(float), 1e-9) for logs in grid])
    assert np.all(np.linalg.norm(single - double, axis=1) < 0.02 * np.linalg.norm(double, axis=1))


def test_a_failed_fit_has_nan_gradients_and_a_hard_margin_finite_ones():
    X, y = col(0, 1, 4, 9), [0, 0, 1, 1]
    logs, fixed = jl.partition(jl.to_log(jl.SVC(RBF(0.1), C=np.inf)))

    @jax.jit
    @jax.grad
    def slopes(logs, X):
        return jl.from_log(jl.combine(logs, fixed)).fit(X, y).decision_function(col(2))[0]

    assert slopes(logs, X).C == 0
    assert np.isfinite(slopes(logs, X).kernel.gamma)
    assert np.isnan(slopes(logs, X * np.nan).kernel.gamma)


def test_a_subclass_of_a_built_in_kernel_uses_its_own_formula():
    class Squared(Linear):
        def evaluate(self, x, z):
            return (jnp.sum(x * z) + 1) ** 2

    assert_close(Squared()(X), (X @ X.T + 1) ** 2, 1e-5, 1e-5)


def test_labelled_input_is_not_read_by_position():
    assert jl.SVC(class_weight=pd.Series({1: 5, 0: 1})).class_weight == {0: 1, 1: 5}
    frame = pd.DataFrame(X, columns=list("abc"))
    assert_close(RBF(0.5)(frame[list("cba")], frame), RBF(0.5)(X), 1e-6)


def test_class_weights_deep_inside_a_reduction_are_refused():
    with pytest.raises(ValueError, match="outermost"):
        jl.OneVsRest(jl.Calibrated(jl.SVC(class_weight={2: 20}))).fit(*problem(classes=3))


def test_a_precomputed_matrix_must_be_symmetric_where_it_has_weight():
    svc, weight, K = jl.SVC(Precomputed()), np.arange(60) > 0, np.array(RBF(0.5)(X))
    with pytest.raises(ValueError, match="symmetric"):
        svc.fit(K[::-1], Y)
    expected = svc.fit(K, Y, sample_weight=weight).objective
    K[0] = K[:, 0] = np.nan
    assert_close(svc.fit(K, Y, sample_weight=weight).objective, expected, rtol=1e-6)
    padded = np.where(weight[:, None], X, np.nan)
    assert_close(RBF().resolve(padded, weight).gamma, 1 / (3 * X[1:].var()), rtol=1e-5)


def test_a_system_that_float32_cannot_solve_is_an_error():
    X, y = load_breast_cancer(return_X_y=True)
    with pytest.raises(ValueError, match="singular at this precision"):
        jl.KernelRidge(solver="dual").fit(X, y)
    exact = X @ np.linalg.solve(X.T @ X + np.eye(X.shape[1]), X.T @ y)
    assert_close(jl.KernelRidge().fit(X, y).predict(X), exact, 1e-3)


def test_float64_also_gives_up_on_a_hopeless_margin(float64):
    X, y = problem(400, features=2)
    with pytest.raises(ValueError, match="not separable"):
        jl.SVC(C=np.inf).fit(X.astype(float), y)
