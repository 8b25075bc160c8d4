import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import kernel_ridge, svm
from sklearn.metrics.pairwise import rbf_kernel

import jaxlearn as jl
from jaxlearn.kernels import RBF
from tests.support import assert_close, col, problem

X_NEW = problem(40, seed=99)[0]
seeds = st.integers(0, 10**6)


def weights(seed, n=60):
    return np.random.default_rng(seed).uniform(0.5, 2, n)


@given(seeds, st.floats(0.3, 30), st.floats(0, 0.5))
def test_svr_matches_scikit_learn(seed, C, epsilon):
    X, y = problem(60, 0, seed)
    ours = jl.SVR(RBF(0.4), C, epsilon, tol=1e-5).fit(X, y, sample_weight=weights(seed))
    theirs = svm.SVR(gamma=0.4, C=C, epsilon=epsilon, tol=1e-7).fit(X, y, weights(seed))
    assert_close(ours.predict(X_NEW), theirs.predict(X_NEW), 1e-3)


def test_svr_may_have_no_support_vector():
    model = jl.SVR(epsilon=0.1).fit(col(0, 1, 2, 3), [7, 7.04, 6.98, 7.02])
    assert model.support_vectors.shape == (0, 1)
    assert_close(model.predict(col(-5, 1.5)), [7.01, 7.01], 1e-5)


@pytest.mark.parametrize(("unit", "shift"), [(1e-9, 0), (1e9, 0), (1, 4096)])
def test_svr_does_not_depend_on_the_units_of_y(unit, shift):
    X, y = problem(60, 0)
    y = np.round(y * 64) / 64
    changed = jl.SVR(C=unit, epsilon=0.1 * unit).fit(X, y * unit + shift).predict(X_NEW)
    assert_close((changed - shift) / unit, jl.SVR(tol=1e-6).fit(X, y).predict(X_NEW), 5e-3)


@pytest.mark.parametrize("learner", [jl.SVR(), jl.KernelRidge(RBF())])
def test_one_column_is_a_vector_and_several_are_separate_outputs(learner):
    X, y = problem(60, 0)
    first, second = (learner.fit(X, target).predict(X_NEW) for target in (y, y**2))
    assert_close(learner.fit(X, y[:, None]).predict(X_NEW), first)
    assert_close(learner.fit(X, np.c_[y, y**2]).predict(X_NEW), np.c_[first, second], 3e-3)


@given(seeds, st.floats(0.05, 0.9))
def test_one_class_svm_matches_scikit_learn(seed, nu):
    X, _ = problem(60, 0, seed)
    ours = jl.OneClassSVM(RBF(0.4), nu, tol=1e-5).fit(X, sample_weight=weights(seed))
    theirs = svm.OneClassSVM(gamma=0.4, nu=nu, tol=1e-7).fit(X, sample_weight=weights(seed))
    assert_close(ours.decision_function(X_NEW), theirs.decision_function(X_NEW), 1e-3)
    assert_close(ours.score_samples(X_NEW), theirs.score_samples(X_NEW), 1e-3)
    assert_close(ours.offset, theirs.offset_, 1e-3)
    assert_close(ours.predict(X_NEW), np.where(ours.decision_function(X_NEW) > 0, 1, -1))


def test_one_class_svm_with_every_row_at_its_bound():
    X, _ = problem()
    model = jl.OneClassSVM(nu=1).fit(X)
    assert_close(model.dual_coef, np.ones((1, 60)))
    assert_close(model.decision_function(X).max(), 0, 1e-4)


@given(seeds, st.floats(0.01, 10))
def test_kernel_ridge_matches_scikit_learn(seed, alpha):
    X, y = problem(60, 0, seed)
    ours = jl.KernelRidge(RBF(0.4), alpha).fit(X, y, sample_weight=weights(seed))
    theirs = kernel_ridge.KernelRidge(alpha, kernel="rbf", gamma=0.4)
    theirs.fit(X.astype(float), y.astype(float), weights(seed))
    assert_close(ours.predict(X_NEW), theirs.predict(X_NEW), 2e-4)


def test_kernel_ridge_beyond_the_size_that_is_factored():
    X, y = problem(6500, 0)
    model = jl.KernelRidge(RBF(0.4)).fit(X, y)
    assert model.info.n_iter > 1
    theirs = kernel_ridge.KernelRidge(kernel="rbf", gamma=0.4).fit(X, y)
    assert_close(model.predict(X_NEW), theirs.predict(X_NEW), 2e-3)


@given(seeds, st.floats(0.1, 100))
def test_lssvc_solves_its_linear_system(seed, C):
    X, y = problem(60, 2, seed)
    system = np.ones((61, 61))
    system[:60, :60] = rbf_kernel(X.astype(float), gamma=0.4) + np.diag(1 / (C * weights(seed)))
    system[60, 60] = 0
    *coef, bias = np.linalg.solve(system, np.r_[2 * y - 1, 0])
    expected = rbf_kernel(X_NEW.astype(float), X, gamma=0.4) @ coef + bias
    r2 = jl.SVC(RBF(0.4), C, loss="squared_epsilon_insensitive", tol=1e-5)
    for learner in (jl.LSSVC(RBF(0.4), C), r2):
        model = learner.fit(X, y, sample_weight=weights(seed))
        assert_close(model.decision_function(X_NEW), expected, 5e-4)
