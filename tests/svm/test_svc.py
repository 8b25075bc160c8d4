import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import LinearConstraint, minimize
from sklearn import svm

import jaxlearn as jl
from jaxlearn.kernels import RBF, Linear, Polynomial, Sigmoid
from tests.support import assert_close, col, compilations, problem

X_NEW = problem(40, seed=99)[0]


@pytest.mark.parametrize("classes", [2, 4])
@given(
    seed=st.integers(0, 10**6),
    C=st.floats(0.5, 30),
    class_weight=st.sampled_from([None, "balanced", {0: 2.0, 1: 0.5}]),
)
def test_scores_match_scikit_learn(classes, seed, C, class_weight):
    X, y = problem(90, classes, seed)
    weight = np.random.default_rng(seed).uniform(0.5, 2, 90)
    shared = {"C": C, "class_weight": class_weight, "decision_function_shape": "ovo"}
    ours = jl.SVC(RBF(0.4), tol=1e-5, **shared).fit(X, y, sample_weight=weight)
    if class_weight == "balanced":  # Its SVC would balance the rows and ignore their weights.
        shared["class_weight"] = dict(enumerate(weight.sum() / classes / np.bincount(y, weight)))
    theirs = svm.SVC(gamma=0.4, tol=1e-7, **shared).fit(X, y, sample_weight=weight)
    assert_close(ours.decision_function(X_NEW), theirs.decision_function(X_NEW), 1e-3)


@pytest.mark.parametrize("classes", [2, 4])
def test_attributes_match_scikit_learn(classes):
    X, y = problem(90, classes)
    X += 3
    ours, theirs = (
        jl.SVC(Linear(), tol=1e-6).fit(X, y),
        svm.SVC(kernel="linear", tol=1e-8).fit(X, y),
    )
    for name in ("support", "support_vectors", "n_support", "dual_coef", "coef", "intercept"):
        assert_close(getattr(ours, name), getattr(theirs, f"{name}_"), 2e-3)
    assert_close(ours.margin, 1 / np.linalg.norm(theirs.coef_, axis=1), rtol=1e-3)
    assert_close(ours.decision_function(X_NEW + 3), theirs.decision_function(X_NEW + 3), 1e-3)


@pytest.mark.parametrize("break_ties", [False, True])
def test_tied_votes_go_the_way_of_scikit_learn(break_ties):
    X, y = problem(90, 4)[0], np.random.default_rng(1).integers(4, size=90)
    grid = problem(2000, seed=5)[0]
    ours = jl.SVC(C=30, tol=1e-6, break_ties=break_ties).fit(X, y).predict(grid)
    theirs, other = (
        svm.SVC(C=30, tol=1e-8, break_ties=flag).fit(X, y).predict(grid)
        for flag in (break_ties, not break_ties)
    )
    assert np.sum(theirs != other) > 20
    assert np.sum(ours != theirs) <= 2


def test_a_sigmoid_kernel_matches_scikit_learn():
    X, y = problem()
    ours = jl.SVC(Sigmoid(0.05), tol=1e-5).fit(X, y).decision_function(X_NEW)
    theirs = svm.SVC(kernel="sigmoid", gamma=0.05, tol=1e-7).fit(X, y)
    assert_close(ours, theirs.decision_function(X_NEW), 1e-3)


@pytest.mark.parametrize("squared", [False, True])
@pytest.mark.parametrize("two_sided", [False, True])
def test_each_loss_minimises_its_primal(squared, two_sided):
    (X, y), C, epsilon = problem(30), 0.7, 0.2 * two_sided
    margins = (2 * y - 1)[:, None] * np.c_[X, np.ones(30)]
    sides = [LinearConstraint(np.c_[margins, np.eye(30)], 1 - epsilon)]
    sides += [LinearConstraint(np.c_[-margins, np.eye(30)], -1 - epsilon)] * two_sided
    primal = minimize(
        lambda v: v[:3] @ v[:3] / 2 + C * (v[4:] @ v[4:] / 2 if squared else v[4:].sum()),
        np.r_[np.zeros(4), np.ones(30)],
        bounds=[(None, None)] * 4 + [(0, None)] * 30,
        constraints=sides,
        method="SLSQP",
        options={"ftol": 1e-12, "maxiter": 500},
    )
    loss = "squared_" * squared + ("epsilon_insensitive" if two_sided else "hinge")
    model = jl.SVC(Linear(), C, loss=loss, epsilon=epsilon, tol=1e-5).fit(X, y)
    assert_close(np.r_[model.coef[0], model.intercept], primal.x[:4], 1e-3)
    assert_close(model.objective, [-primal.fun], rtol=1e-4)


def test_a_hard_margin_and_its_gradient():
    def margin(X):
        return jl.SVC(Linear(), C=np.inf).fit(X, [0, 0, 1, 1]).margin[0]

    value, slope = jax.value_and_grad(margin)(jnp.asarray(col(0, 1, 4, 9)))
    assert_close(value, 1.5, 1e-4)
    assert_close(slope, col(0, -0.5, 0.5, 0), 1e-4)


def test_a_hard_margin_separates_noisy_labels_with_a_narrow_kernel():
    X, y = problem(200)
    model = jl.SVC(RBF(2.0), C=np.inf).fit(X, y)
    assert_close(np.min((2 * y - 1) * model.decision_function(X)), 1.0, 2e-3)


@pytest.mark.parametrize("n", [60, 3000])
@pytest.mark.parametrize("kernel", [Linear(), RBF()])
def test_overlapping_classes_are_reported_long_before_the_cap(n, kernel):
    X, y = problem(n)
    if n == 60:  # So few points can be separated in an RBF's space, unless two coincide.
        X[0], y[0] = X[1], 1 - y[1]
    svc = jl.SVC(kernel, C=np.inf, max_iter=1_000_000)
    with pytest.raises(ValueError, match="not separable"):
        svc.fit(X, y)


def test_a_class_without_weight_is_never_predicted():
    X, y = problem(90, 4)
    for learner in (
        jl.SVC(tol=1e-5),
        jl.OneVsOne(jl.SVC(tol=1e-5)),
        jl.OneVsRest(jl.SVC(tol=1e-5)),
    ):
        masked, dropped = learner.fit(X, y, sample_weight=y > 0), learner.fit(X[y > 0], y[y > 0])
        assert_close(masked.predict(X_NEW), dropped.predict(X_NEW))
        assert_close(masked.decision_function(X_NEW)[:, 1:], dropped.decision_function(X_NEW), 1e-4)


@pytest.mark.parametrize("copies", [1, 2])
def test_the_backward_solve_survives_duplicate_rows(copies):
    X, y = np.repeat(col(*range(6)), copies, 0), np.repeat([0, 0, 1, 0, 1, 1], copies)
    slope = jax.grad(
        lambda C: jl.SVC(RBF(0.5), C / copies).fit(X, y).decision_function(col(4.5))[0]
    )
    assert_close(slope(1.0), 0.174276, 1e-4)


@pytest.mark.parametrize(
    ("loss", "C"), [("hinge", 1.0), ("hinge", 0.01), ("squared_epsilon_insensitive", 1.0)]
)
def test_gradients_at_weight_zero_and_with_no_free_row(loss, C, float64):
    X, y = problem(40)
    X, weight = X.astype(float), np.ones(40)
    weight[np.r_[np.flatnonzero(y == 0)[:4], np.flatnonzero(y == 1)[:4]]] = 0

    def total(C, weight):
        svc = jl.SVC(RBF(0.4), C, loss=loss, epsilon=0.1, tol=1e-12)
        return svc.fit(X, y, sample_weight=weight).decision_function(X_NEW).sum()

    by_C, by_weight = jax.jit(jax.grad(total, (0, 1)))(C, weight)
    assert_close(by_C, (total(C + 1e-7, weight) - total(C - 1e-7, weight)) / 2e-7, rtol=1e-4)
    if C == 1:  # With no free row, any change of weight is a kink.
        expected = (total(C, weight + 1e-7 * (weight == 0)) - total(C, weight)) / 1e-7
        assert abs(expected) > 0.01
        assert_close(by_weight[weight == 0].sum(), expected, rtol=1e-4)


def test_gradients_under_vmap_equal_a_loop():
    X, y = problem(200)
    slope = jax.jit(jax.grad(lambda C: jl.SVC(C=C).fit(X, y).decision_function(X_NEW).sum()))
    Cs = jnp.array([0.3, 3.0])
    assert_close(jax.jit(jax.vmap(slope))(Cs), [slope(C) for C in Cs], rtol=1e-3)


def test_a_badly_scaled_kernel_ends_and_is_honest():
    X, y = 10 * np.random.default_rng(0).normal(size=(20, 2)), np.arange(20) % 2
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        model = jl.SVC(Polynomial(1.0, degree=4), C=100).fit(X, y)
    assert not model.info.converged
    assert [warning.category for warning in caught] == [jl.ConvergenceWarning]


def test_coefficients_that_cancel_give_a_warning_about_precision():
    X = np.random.default_rng(0).normal(size=(60, 2))
    with pytest.warns(jl.ConvergenceWarning, match="precision"):
        jl.SVC(RBF(0.001), C=1e5).fit(X, X[:, 0] * X[:, 1] > 0)


def test_a_linear_kernel_ignores_a_shift_and_a_polynomial_names_it():
    X, y = problem()
    X = np.round(X * 16) / 16
    near, far = (jl.SVC(Linear(), tol=1e-5).fit(X + shift, y) for shift in (0, 30000))
    assert_close(far.decision_function(X + 30000), near.decision_function(X), 1e-3)
    with pytest.raises(ValueError, match="far from the origin"):
        jl.SVC(Polynomial()).fit(X + 30000, y)


def test_predictions_do_not_compile_for_each_count_of_support_vectors():
    X, y = problem(1000)
    jl.SVC().fit(X, y)
    with compilations() as compiled:
        models = [jl.SVC(C=C).fit(X, y) for C in (0.5, 1, 2, 4, 8)]
    assert compiled == []
    with compilations() as compiled:
        for model in models:
            model.predict(X_NEW)
    assert len({len(model.support) for model in models}) == 5
    assert len(compiled) <= 2


def test_accessors_under_a_trace_and_on_a_batch():
    X, y = problem()
    plain = jl.SVC(Linear()).fit(X, y)
    models = jax.vmap(lambda C: jl.SVC(Linear(), C).fit(X, y))(jnp.array([1.0, 2.0]))
    support = jax.vmap(lambda model: model.support)(models)[0]
    assert_close(support[support >= 0], plain.support)
    for name in ("coef", "intercept", "margin", "n_support"):
        assert_close(getattr(models, name)[0], getattr(plain, name), 1e-4)
    with pytest.raises(ValueError, match="batch"):
        _ = models.support_vectors


def test_too_many_pairs_are_refused_at_once():
    with pytest.raises(ValueError, match="OneVsRest"):
        jl.SVC().fit(np.zeros((1000, 1)), np.arange(1000))
