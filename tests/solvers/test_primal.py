import jax
import jax.numpy as jnp
import numpy as np
import pytest
from sklearn import kernel_approximation, linear_model, svm

import jaxlearn as jl
from jaxlearn.kernels import RBF, Laplacian, Linear, Matern, Nystroem, RandomFourier
from tests.support import assert_close, central_difference, inner, largest_array, problem

KEY = jax.random.key(0)
COUNTS = np.arange(300) % 3


def test_a_linear_svc_matches_libsvm_and_starts_warm():
    X, y = problem(300, 3)
    learner = jl.SVC(Linear(), C=3.0, solver="primal", tol=1e-4)
    ours = learner.fit(X + 100, y, sample_weight=COUNTS)
    rows = COUNTS > 0
    theirs = svm.SVC(kernel="linear", C=3, tol=1e-7).fit(X[rows], y[rows], COUNTS[rows])
    assert_close(ours.coef, theirs.coef_, 2e-3)
    assert_close(ours.predict(X + 100), theirs.predict(X))
    assert_close(ours.dual_coef, theirs.dual_coef_, 0.2)
    again = learner.fit(X + 100, y, sample_weight=COUNTS, warm_start=ours)
    assert again.info.n_iter < ours.info.n_iter
    assert_close(again.coef, ours.coef, 2e-3)


def test_a_hard_margin_is_found_or_refused():
    X, y = problem(300)
    learner = jl.SVC(Linear(), C=np.inf, solver="primal")
    apart = X + 5 * y[:, None].astype(np.float32)
    assert_close(
        learner.fit(apart, y).coef, svm.SVC(kernel="linear", C=1e6).fit(apart, y).coef_, 5e-3
    )
    with pytest.raises(ValueError, match="not separable"):
        learner.fit(X, y)


def test_many_rows_go_primal_by_themselves_and_match_ridge(monkeypatch):
    monkeypatch.setattr("jaxlearn.solvers.primal._HESSIAN_WORK", 4e4)
    X, y = problem(6000, 0)
    X[:5, 2], X[5:, 2] = 50, 0  # A sample of the rows would miss this feature.
    targets = 1e-6 * np.c_[y, X[:, 0]]
    model = jl.KernelRidge(alpha=0.01).fit(X, targets)
    assert model.expansion.weights is not None
    expected = linear_model.Ridge(0.01, fit_intercept=False).fit(X.astype(float), targets)
    assert_close(model.predict(X), expected.predict(X), 1e-9)


def test_one_wild_target_does_not_set_the_tolerance():
    X, y = problem(300, 0)
    y[0] = 1e9
    expected = svm.SVR(kernel="linear", tol=1e-6).fit(X, y).coef_
    assert_close(jl.SVR(Linear(), solver="primal").fit(X, y).coef, expected, 5e-3)


def test_nystroem_features_match_scikit_learn():
    X = problem(300)[0]
    theirs = kernel_approximation.Nystroem(gamma=0.5, n_components=20, random_state=0).fit(X)
    features = theirs.transform(X.astype(float))
    assert_close(Nystroem(RBF(0.5), centers=theirs.components_)(X), features @ features.T, 2e-3)


def test_nystroem_never_draws_an_absent_row_and_asks_for_a_key():
    X = np.arange(40.0)[:, None]
    centres = Nystroem(n_components=8).resolve(X, X[:, 0] < 5, key=KEY).centers
    assert set(np.ravel(centres)) == {0, 1, 2, 3, 4}
    with pytest.raises(ValueError, match="Nystroem is random and needs a key"):
        jl.SVC(Nystroem()).fit(X, X[:, 0] < 5)


@pytest.mark.parametrize("kernel", [RBF([0.1, 0.3, 0.5]), Matern(0.3), Laplacian(0.3)], ids=repr)
def test_random_features_approach_their_kernel(kernel):
    X = problem(30)[0] + 1000
    assert_close(RandomFourier(kernel, n_components=20_000).resolve(X, key=KEY)(X), kernel(X), 0.03)


def test_both_solvers_give_one_model_of_a_low_rank_kernel():
    X, y = problem(300, 0)
    learner = jl.SVR(RandomFourier(n_components=16), tol=1e-4)
    dual, primal = (learner.replace(solver=own).fit(X, y, key=KEY) for own in ("dual", "primal"))
    assert_close(primal.predict(X), dual.predict(X), 2e-3)
    assert_close(primal.objective, dual.objective, rtol=1e-5)
    assert_close(primal.margin, dual.margin, rtol=1e-3)


def test_gradients_through_nystroem_equal_finite_differences():
    X, y = problem(90)
    rng = np.random.default_rng(0)
    point, direction = (
        (0.3, 2.0, X.astype(float), COUNTS[:90] + 0.5),
        (0.1, 1.0, rng.normal(size=X.shape) / 10, rng.normal(size=90)),
    )

    def loss(point, tol=1e-8):
        learner = jl.SVC(
            Nystroem(RBF(point[0]), n_components=12), point[1], solver="primal", tol=tol
        )
        model = learner.fit(point[2], y, sample_weight=point[3], key=KEY)
        return jnp.sum(jnp.sin(model.decision_function(X[:20] + 0.1)))

    with jax.enable_x64(True):
        expected = central_difference(loss, point, direction)
        assert_close(
            central_difference(loss, point, direction, 1e-3), expected, rtol=1e-3
        )  # No kink.
        assert_close(inner(jax.jit(jax.grad(loss))(point), direction), expected, rtol=1e-4)
    single = jax.jit(jax.grad(lambda point: loss(point, 1e-3)))(point)
    assert_close(inner(single, direction), expected, rtol=0.02)


def test_a_million_rows_never_meet_all_the_centres_and_the_program_lowers_everywhere():
    def total(gamma, X, y):
        learner = jl.SVC(Nystroem(RBF(gamma), n_components=1000), classes=2)
        return learner.fit(X, y, key=KEY).decision_function(X).sum()

    shapes = (1.0, jax.ShapeDtypeStruct((10**6, 20), "f4"), jax.ShapeDtypeStruct((10**6,), "i4"))
    assert largest_array(jax.grad(total), *shapes) <= 2 * 20 * 10**6  # X in float64.
    export = jax.export.export(jax.jit(jax.grad(total)), platforms=("cpu", "cuda", "tpu"))
    assert "callback" not in export(*shapes).mlir_module()


def test_least_squares_takes_one_step_even_on_nearly_equal_columns():
    X, y = problem(300)
    X[:, 2] = X[:, 1] + 1e-2 * X[:, 2]
    model = jl.LSSVC(Linear(), C=1e3).fit(X, y, sample_weight=COUNTS)
    expected = linear_model.RidgeClassifier(1e-3).fit(X.astype(float), y, COUNTS)
    assert model.info.n_iter == 1
    assert_close(model.decision_function(X), expected.decision_function(X), 1e-4)


@pytest.mark.parametrize("kind", [jl.KernelRidge, jl.SVR])
def test_a_wild_warm_start_leaves_no_trace(kind):
    (X, y), learner = problem(300, 0), kind(Linear(), solver="primal")
    cold = learner.fit(X, y)
    wild = jax.tree.map(lambda own: own * 1e8 if own.dtype == "f4" else own, cold.expansion)
    warm = learner.fit(X, y, warm_start=cold.replace(expansion=wild))
    assert_close(warm.predict(X), cold.predict(X), 1e-5)
