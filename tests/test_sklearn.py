import pickle
import re

import equinox as eqx
import jax
import joblib
import numpy as np
import pandas as pd
import pytest
from sklearn import base, compose, model_selection, pipeline, preprocessing
from sklearn.utils.estimator_checks import check_estimator

import jaxlearn as jl
from benchmarks.datasets import FOLDER
from jaxlearn.sklearn import as_estimator
from tests.subjects import DOCS, LEARNERS, build
from tests.support import assert_close, compilations, needs_data, problem

EXCEPTIONS = re.findall(
    r"^\| `(check_\w+)` \| (.*?) \|", (DOCS / "scikit-learn.md").read_text("utf-8"), re.MULTILINE
)
# The checks ask for three clusters, and have few rows and features.
SMALL = {
    "GaussianMixture": {"n_components": 3},
    "GTM": {"shape": (1, 3), "basis_shape": (1, 2)},
    "OneHotEncoder": {"handle_unknown": "ignore"},
    "PCA": {"n_components": 1},
    "SelectKBest": {"k": 1},
    **{name: {"shape": (1, 3)} for name in ("SOM", "SoftSOM")},
    **{name: {"n_estimators": 10} for name in LEARNERS if "Forest" in name},
}
QUICK = ("GaussianNB", "KNeighborsRegressor", "StandardScaler")


def for_checks(name):
    if name in ("Pipeline", "Calibrated", "OneVsOne", "OneVsRest"):
        return build(LEARNERS[name])
    return LEARNERS[name](**SMALL.get(name, {}))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=() if name in QUICK else pytest.mark.slow)
        for name in LEARNERS
        if not name.startswith("Network")
    ],
)
def test_scikit_learns_checks_pass_but_for_those_in_the_docs(name):
    results = check_estimator(as_estimator(for_checks(name)), on_fail=None, on_skip=None)
    jax.clear_caches()  # A process may map only so many programs.
    failed = {own["check_name"] for own in results if own["status"] == "failed"}
    assert len(results) > 40
    assert failed <= {check for check, names in EXCEPTIONS if f"`{name}`" in names}


def test_a_search_reaches_nested_settings_and_its_result_can_be_stored(tmp_path):
    X, y = problem(60)
    X, y = X.astype(float), np.array(["no", "yes"])[y]
    steps = pipeline.make_pipeline(preprocessing.StandardScaler(), as_estimator(jl.LSSVC()))
    steps.steps[1] = ("svc", steps[1])
    grid = {"svc__kernel__gamma": [1e-6, 0.3], "svc__C": [5.0]}
    best = model_selection.GridSearchCV(steps, grid, cv=2).fit(X, y).best_estimator_
    assert best["svc"].wrapped.kernel.gamma == 0.3
    assert base.clone(best).get_params()["svc__C"] == 5
    joblib.dump(best, tmp_path / "best")
    for copy in (joblib.load(tmp_path / "best"), pickle.loads(pickle.dumps(best))):
        assert_close(copy.decision_function(X), best.decision_function(X))


def test_frames_go_in_and_come_out():
    frame = pd.DataFrame({"side": ["a", "b", "a"], "size": [1.0, 2, 3]})
    parts = (
        (as_estimator(jl.OneHotEncoder()), ["side"]),
        (as_estimator(jl.MinMaxScaler()), ["size"]),
    )
    both = compose.make_column_transformer(*parts, verbose_feature_names_out=False)
    found = both.set_output(transform="pandas").fit_transform(frame)
    assert found.to_dict("list") == {"side_a": [1, 0, 1], "side_b": [0, 1, 0], "size": [0, 0.5, 1]}


@needs_data
def test_penguins_are_cross_validated_from_their_raw_frame():
    frame = pd.read_csv(FOLDER / "penguins.csv")
    estimator = as_estimator(
        jl.Pipeline(
            jl.SimpleImputer(), jl.OneHotEncoder(), jl.KNeighborsClassifier(metric="mahalanobis")
        )
    )
    scores = model_selection.cross_val_score(
        estimator, frame.drop(columns="species"), frame["species"], cv=2
    )
    assert scores.min() > 0.8


def test_a_clone_of_a_users_network_compiles_nothing():
    network = eqx.nn.MLP(3, 1, 2, 1, key=jax.random.key(0))
    estimator = as_estimator(jl.NetworkRegressor(network, tol=1e3)).fit(*problem(20, 0))
    with compilations() as compiled:
        base.clone(estimator).fit(*problem(20, 0))
    assert compiled == []


def test_a_users_network_survives_clone_and_pickle():
    X, y = problem(20, 0)
    estimator = as_estimator(
        jl.NetworkRegressor(eqx.nn.Linear(3, 1, key=jax.random.key(0)), tol=1e3)
    )
    fitted = base.clone(estimator).fit(X.astype(float), y)
    assert_close(pickle.loads(pickle.dumps(fitted)).predict(X), fitted.predict(X))
    with pytest.raises(ValueError, match="float64, which is switched off"):
        fitted.model_.predict(X)


def test_classes_out_of_order_are_refused_because_scorers_would_swap_them():
    with pytest.raises(ValueError, match="Sort classes="):
        as_estimator(jl.GaussianNB(classes=[1, 0])).fit(*problem())
