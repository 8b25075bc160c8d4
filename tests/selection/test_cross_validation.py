import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats
from sklearn import feature_selection, kernel_ridge, model_selection, pipeline, preprocessing, svm

import jaxlearn as jl
from jaxlearn.core.learner import Learner
from jaxlearn.core.model import DensityModel
from jaxlearn.core.moments import weighted_mean
from jaxlearn.core.transformer import closed_form
from tests.support import assert_close, central_difference, compilations, largest_array, problem

X, Y = problem(60)
RIDGE = jl.KernelRidge(jl.kernels.RBF(0.3))
GRID = {"C": [0.1, 1.0, 30.0], "kernel.gamma": np.array([0.03, 1.0])}


def test_a_pipeline_sees_only_its_training_rows_and_scores_as_in_scikit_learn():
    noise, y = np.random.default_rng(0).normal(size=(60, 200)), np.where(Y, 1, -1)
    ours = jl.Pipeline(jl.StandardScaler(), jl.SelectKBest(k=5), jl.SVC(tol=1e-5))
    steps = preprocessing.StandardScaler(), feature_selection.SelectKBest(k=5), svm.SVC(tol=1e-7)
    names = ["accuracy", "f1", "recall_macro", "balanced_accuracy", "roc_auc"]
    options = {"cv": 3, "scoring": names, "return_train_score": True}
    actual = jl.cross_validate(ours, noise, y, return_models=True, **options)
    expected = model_selection.cross_validate(pipeline.make_pipeline(*steps), noise, y, **options)
    for name in set(actual) - {"status", "models"}:
        assert_close(actual[name], expected[name], 1e-5)
    assert actual["test_accuracy"].mean() < 0.65 < actual["train_accuracy"].mean()
    assert set(actual["models"].predict(noise).ravel()) == {-1, 1}


def test_given_folds_and_a_regressors_scores_match_scikit_learn():
    X, y = problem(60, 0)
    folds = model_selection.TimeSeriesSplit(3)
    options = {"cv": folds, "scoring": ["r2", "neg_mean_absolute_error"]}
    theirs = kernel_ridge.KernelRidge(kernel="rbf", gamma=0.3)
    expected = model_selection.cross_validate(theirs, X, y, **options)
    actual = jl.cross_validate(RIDGE, X, y, **options)
    for name in set(actual) - {"status"}:
        assert_close(actual[name], expected[name], 1e-4)


def test_a_macro_average_skips_a_class_that_a_fold_lacks():
    y = np.repeat([0, 1, 2], [29, 28, 3])
    result = jl.cross_validate(jl.SVC(C=100.0), X / 10 + y[:, None], y, scoring="f1_macro")
    assert result["test_score"].tolist() == [1] * 5


class _NormalModel(DensityModel):
    mean: jax.Array
    scale: jax.Array

    def _score_samples(self, X):
        return jax.scipy.stats.norm.logpdf(X, self.mean[None], self.scale).sum(axis=1)


class _Normal(Learner):
    scale: float = jl.setting(3.0, jl.POSITIVE)

    def _fit(self, data, key, fault):
        return _NormalModel(weighted_mean(data.X, data.weight), self.scale, info=closed_form())


def test_a_density_is_scored_and_tuned_by_held_out_likelihood():
    halves = np.split(X, 2)
    expected = [stats.norm(b.mean(0), 3).logpdf(a).sum(1).mean() for a, b in (halves, halves[::-1])]
    assert_close(jl.cross_validate(_Normal(), X, cv=2)["test_score"], expected, 1e-5)
    assert_close(jl.tune(_Normal(), X, tol=1e-5).best.scale, X.std(), 0.05)


def test_a_gradient_passes_through_the_folds_and_memory_does_not_grow_with_them(float64):
    def score(point, cv=3):
        options = {"sample_weight": point[1], "key": jax.random.key(0), "cv": cv}
        return jl.cross_validate(_Normal(point[0]), X.astype(float), **options)["test_score"].sum()

    point, direction = (2.0, np.linspace(1, 2, 60)), (1.0, np.cos(np.arange(60)))
    expected = central_difference(score, point, direction)
    grads = jax.jit(jax.grad(score))(point)
    assert_close(grads[0] + grads[1] @ direction[1], expected, rtol=1e-6)
    many = problem(1000)
    sizes = [
        largest_array(lambda X, cv=cv: jl.cross_validate(jl.SVC(), X, many[1], cv=cv), many[0])
        for cv in (20, 100)
    ]
    assert sizes[0] == sizes[1]


def test_a_users_score_meets_the_users_labels_and_weights():
    def accuracy(model, X, y, weight):
        right = (model.predict(X) == y) & (y * model.decision_function(X) > 0)
        return jnp.sum(weight * right) / jnp.sum(weight)

    options = {
        "scoring": {"own": accuracy, "named": "accuracy"},
        "sample_weight": np.arange(60) % 3,
    }
    result = jl.cross_validate(jl.SVC(), X, 2 * Y - 1, cv=7, **options)
    assert_close(result["test_own"], result["test_named"], 1e-6)


def test_the_grid_matches_scikit_learn_and_compiles_once():
    grid = {name.removeprefix("kernel."): values for name, values in GRID.items()}
    theirs = model_selection.GridSearchCV(svm.SVC(tol=1e-7), grid).fit(X, Y)
    ours = jl.grid_search(jl.SVC(tol=1e-5), GRID, X, Y, progress=True)
    assert_close(ours.scores, theirs.cv_results_["mean_test_score"], 1e-6)
    assert (ours.best.C, ours.best.kernel.gamma) == tuple(theirs.best_params_.values())
    assert_close(ours.model.decision_function(X), theirs.decision_function(X), 1e-3)
    with compilations() as compiled:
        jl.grid_search(jl.SVC(), {"C": [2.0, 3.0], "kernel.gamma": [0.5]}, X, Y)
    assert compiled == []


def test_a_failed_candidate_is_reported_and_never_wins():
    grid = {"C": [-1.0, np.nan, 1.0, None], "kernel.gamma": [0.3]}
    with pytest.warns(jl.FitFailedWarning, match="3 of 4 .* C must be positive"):
        result = jl.grid_search(jl.SVC(), grid, X, Y)
    assert (result.best_index, list(result.failures)) == (2, [0, 1, 3])
    assert np.isnan(result.scores).tolist() == [True, True, False, True]
    with pytest.raises(ValueError, match="2 of 2 candidates failed"):
        jl.grid_search(jl.SVC(), grid | {"C": [-1.0, 0.0]}, X, Y)


def test_batches_static_settings_and_pipeline_names_give_the_scores_of_a_loop():
    learner = jl.Pipeline(jl.StandardScaler(), _Normal())
    grid = {"_normal.scale": [0.5, 1.0, 2.0], "0.with_std": [True, False]}
    result = jl.grid_search(learner, grid, 3 * X, batch_size=2)
    for settings, scores in zip(result.candidates, result.fold_scores, strict=True):
        scale, with_std = settings.values()
        own = jl.Pipeline(jl.StandardScaler(with_std=with_std), _Normal(scale))
        assert_close(scores, jl.cross_validate(own, 3 * X)["test_score"], 1e-4)
    assert result.best_params == {"_normal.scale": 1.0, "0.with_std": True}


@pytest.mark.parametrize(
    ("message", "call"),
    [
        (
            "no setting: RBF has no 'gama'",
            lambda: jl.grid_search(RIDGE, {"kernel.gama": [1]}, X, Y),
        ),
        ("list of values", lambda: jl.grid_search(RIDGE, {"alpha": 1.0}, X, Y)),
        ("too few for R²", lambda: jl.cross_validate(RIDGE, X[:5], X[:5, 0])),
        ("unfitted learner", lambda: jl.cross_validate(jl.SVC, X, Y)),
        ("scoring must be", lambda: jl.cross_validate(RIDGE, X, Y, scoring="f2")),
        ("does not suit", lambda: jl.cross_validate(_Normal(), X, scoring="r2")),
        ("NaN in column 0", lambda: jl.cross_validate(_Normal(), np.r_[X[1:], np.nan * X[:1]])),
        (
            "fold 0: There are no rows",
            lambda: jl.cross_validate(_Normal(), X, cv=[([], [0]), ([0], [1])]),
        ),
        (
            "not a number",
            lambda: jl.cross_validate(
                _Normal(), X, cv=[([0], [1])], sample_weight=np.arange(60) != 1
            ),
        ),
    ],
)
def test_misuse_is_named(message, call):
    with pytest.raises(ValueError, match=message):
        call()
