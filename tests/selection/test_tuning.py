import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy import optimize
from sklearn import kernel_ridge, svm

import jaxlearn as jl
from jaxlearn.core.module import cast_floats
from jaxlearn.kernels import RBF
from jaxlearn.selection.criteria import Criterion, alignment, left_out_outputs
from jaxlearn.selection.held_out import HeldOutLoss
from jaxlearn.selection.splits import make_folds
from tests.support import assert_close, compilations, problem

KEY = jax.random.key(0)
SELECTING = jl.Pipeline(jl.SelectKBest(k=3), jl.LSSVC())
COUNTS = np.arange(60) % 3 + (np.arange(60) % 2) / 2


def ring(seed, n=200):
    """Two features decide the class, and six are noise."""
    X = np.random.default_rng(seed).normal(size=(n, 8)).astype(np.float32)
    return X, np.where(np.hypot(X[:, 0], X[:, 1]) > 1.2, "out", "in")


def test_widths_find_the_features_that_matter_and_a_second_run_compiles_nothing():
    (X, y), (X_new, y_new) = ring(0), ring(1, 1000)
    result = jl.tune(jl.SVC(), X, y, key=KEY, per_feature=True, progress=True)
    gamma = result.best.kernel.gamma
    assert gamma[:2].min() > 1.5 * gamma[2:].max()
    assert (result.best.tol, result.best.epsilon, result.converged) == (np.float32(1e-3), 0, True)
    assert result.best_loss < result.history[0]
    errors = [np.mean(m.predict(X_new) != y_new) for m in (result.model, svm.SVC().fit(X, y))]
    assert errors[0] < 0.6 * errors[1]
    assert_close(result.model.decision_function(X), result.best.fit(X, y).decision_function(X))
    with compilations() as compiled:
        loose = jl.tune(jl.SVC(), X, y, key=KEY, per_feature=True, shrinkage=0, learning_rate=0.3)
    assert compiled == []
    assert np.log(loose.best.kernel.gamma).std() > np.log(gamma).std()


@pytest.mark.parametrize(
    ("learner", "classes"),
    [
        (jl.Pipeline(jl.StandardScaler(), jl.SVC(class_weight="balanced", C=3.0)), 3),
        (jl.SVR(RBF(np.array([0.2, 0.4, 0.3]))), 0),
    ],
    ids=["SVC", "SVR"],
)
def test_the_whole_matrix_gives_the_loss_and_gradient_of_the_fits(learner, classes, monkeypatch):
    monkeypatch.setattr("jaxlearn.solvers.whole._TOL", 1e-5)
    monkeypatch.setattr("jaxlearn.solvers.whole._BACKWARD_TOL", 1e-4)
    X, y = problem(60, classes)
    call = learner.resolve(X)._call(X, y, COUNTS)
    folds = make_folds(call.data, 3, stratify=None, groups=None, repeats=1, key=None)
    outcomes = []
    for whole in (True, False):
        loss = HeldOutLoss(call.data, folds, None, whole)
        evaluate = jax.jit(
            jax.value_and_grad(lambda own, loss, carry: loss(own, carry)[:2], has_aux=True)
        )
        carry = evaluate(call.learner, loss, loss.first_carry(call.learner))[0][1]
        other = jax.tree.map(lambda leaf: leaf * np.float32(1.2), call.learner)
        (value, _), grads = evaluate(cast_floats(other, np.float32), loss, carry)
        outcomes.append((value, np.hstack(jax.tree.leaves(jl.partition(grads)[0]))))
    assert_close(outcomes[0][0], outcomes[1][0], 1e-3)
    assert_close(outcomes[0][1], outcomes[1][1], 0.005 * np.abs(outcomes[1][1]).max())


@pytest.mark.parametrize("classes", [0, 3])
def test_leave_one_out_in_closed_form_equals_refitting(classes):
    X, y = problem(60, classes)
    learner = jl.LSSVC(RBF(0.3), C=5.0) if classes else jl.KernelRidge(RBF(0.3), alpha=0.2)
    call = learner._call(X, y, COUNTS)
    actual = jax.jit(left_out_outputs)(call.learner, RBF(0.3)(X), call.data)
    for row in (1, 2, 17):
        weight = COUNTS * (np.arange(60) != row)
        if classes:
            expected = learner.fit(X, y, sample_weight=weight)._answer("_smooth_scores", X)[row]
        else:
            theirs = kernel_ridge.KernelRidge(alpha=0.2, kernel="rbf", gamma=0.3)
            expected = theirs.fit(X, y, sample_weight=weight).predict(X[row : row + 1])
        assert_close(actual[row], expected, 1e-4)


def test_alignment_is_the_cosine_of_the_centred_matrices():
    (X, y), counts = problem(60), np.arange(60) % 3
    rows = np.repeat(np.arange(60), counts)
    centre = np.eye(len(rows)) - 1 / len(rows)
    K, T = (
        centre @ own @ centre
        for own in (np.asarray(RBF(0.3)(X[rows])), y[rows, None] == y[None, rows])
    )
    expected = np.sum(K * T) / np.linalg.norm(K) / np.linalg.norm(T)
    assert_close(alignment(RBF(0.3)(X), jl.SVC()._call(X, y, counts).data), expected, 1e-5)


def test_the_radius_margin_bound_and_its_gradient_match_a_general_solver():
    X, y = problem(30)

    def reference(C):
        K, sign = np.asarray(RBF(0.3)(X), float) + np.eye(30) / C, 2.0 * y - 1

        def least(matrix, linear, row, total):
            constraint = {"type": "eq", "fun": lambda a: a @ row - total}
            options = {"bounds": [(0, None)] * 30, "constraints": constraint, "tol": 1e-12}
            return optimize.minimize(
                lambda a: a @ matrix @ a - linear @ a, np.ones(30) / 30, **options
            ).fun

        norm = least(K * np.outer(sign, sign), np.full(30, 2), sign, 0)
        return np.log(norm * least(K, np.diag(K), np.ones(30), 1) / 30)

    call = jl.SVC(RBF(0.3), C=2.0, loss="squared_hinge")._call(X, y, None)
    loss = Criterion.of(call.learner, jax.device_put(call.data), "radius_margin", None)
    value, grads = jax.jit(jax.value_and_grad(lambda own: loss(own, loss.first_carry(own))[0]))(
        call.learner
    )
    assert_close(value, reference(2.0), 1e-3)
    assert_close(grads.C, (reference(2.02) - reference(1.98)) / 0.04, 2e-3)


@pytest.mark.parametrize(
    ("learner", "objective"),
    [
        (jl.LSSVC(jl.kernels.Nystroem(n_components=60)), "cv"),
        (jl.Pipeline(jl.StandardScaler(), jl.LSSVC()), "loo"),
        (jl.LSSVC(), "alignment"),
        (jl.SVC(loss="squared_hinge"), "radius_margin"),
    ],
)
def test_every_objective_narrows_the_features_that_matter(learner, objective):
    result = jl.tune(learner, *ring(0), per_feature=True, objective=objective, key=KEY)
    (gamma,) = (leaf for leaf in jax.tree.leaves(result.best) if leaf.size > 1)
    assert gamma[:2].min() > gamma[2:].max()
    assert result.best_loss < result.history[0] - 0.05


def test_the_units_of_the_columns_and_of_y_do_not_matter():
    X = ring(0)[0]
    y, units = np.sin(2 * X[:, 0]), np.array([1, 1000, 1, 1, 1, 1, 1, 1], np.float32)
    for unit in (1e-3, 1e5):
        model = jl.tune(jl.SVR(), X[:150] * units, unit * y[:150], per_feature=True).model
        assert jl.metrics.r2_score(unit * y[150:], model.predict(X[150:] * units)) > 0.95


def bowl(learner):
    return jnp.log(learner.C / 20) ** 2 + jnp.log(learner.kernel.gamma / 2) ** 2


@pytest.mark.parametrize(
    "optimizer", [optax.lbfgs(), optax.sgd, optax.MultiSteps(optax.sgd(0.2), 2)]
)
def test_any_optimiser_moves_only_what_is_chosen(optimizer):
    options = {"objective": bowl, "optimizer": optimizer, "tol": 1e-7, "params": "C"}
    best = jl.tune(jl.LSSVC(RBF(0.5)), *ring(0), **options).best
    assert_close([best.C, best.kernel.gamma], [20, 0.5], rtol=0.01)


def test_a_step_into_failure_is_taken_back():
    def cliff(learner):
        return jnp.where(learner.C < 5, bowl(learner), jnp.nan)

    result = jl.tune(jl.LSSVC(RBF(0.5)), *ring(0), objective=cliff, params=["C"])
    assert np.isnan(result.history).any()
    assert 4.5 < result.best.C < 5
    with pytest.warns(jl.ConvergenceWarning, match="max_iter"):
        assert len(jl.tune(jl.LSSVC(RBF(0.5)), *ring(0), objective=bowl, max_iter=3).history) == 3


@pytest.mark.parametrize(
    ("message", "learner", "options"),
    [
        ("C must be positive", jl.SVC(C=-1.0), {}),
        ("no trainable setting", jl.SVC(), {"params": ["tol"]}),
        ("is no setting", jl.SVC(), {"params": ["gamma"]}),
        ("needs a kernel with a gamma", jl.SVC(jl.kernels.Linear()), {"per_feature": True}),
        ("needs an LSSVC", jl.SVC(), {"objective": "loo"}),
        ("squared_hinge", jl.SVC(), {"objective": "radius_margin"}),
        ("selects other columns", SELECTING, {"per_feature": True}),
        ("would see every label", SELECTING, {"objective": "loo"}),
        ("fold 0 have only one class", jl.SVC(), {"cv": [([0], [1])]}),
        ("no held-out loss", jl.OneClassSVM(), {}),
        ("no continuous setting", jl.StandardScaler(), {}),
        ("fails at the settings", jl.LSSVC(RBF(0.5)), {"objective": lambda own: own.C * jnp.nan}),
    ],
)
def test_misuse_is_named(message, learner, options):
    with pytest.raises(ValueError, match=message):
        jl.tune(learner, *ring(0), **options)
