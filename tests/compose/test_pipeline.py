import jax
import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn import feature_selection, pipeline, preprocessing, svm

import jaxlearn as jl
from benchmarks.datasets import FOLDER
from tests.support import assert_close, needs_data, problem

X, Y = problem(60, 2, features=5)
SVC = jl.SVC(tol=1e-5)


def test_a_pipeline_matches_scikit_learn():
    wide = X * np.array([1, 10, 100, 1, 1], np.float32)
    ours = jl.Pipeline(jl.Pipeline(jl.StandardScaler()), jl.SelectKBest(k=3), SVC).fit(wide, Y)
    steps = preprocessing.StandardScaler(), feature_selection.SelectKBest(k=3), svm.SVC(tol=1e-7)
    theirs = pipeline.make_pipeline(*steps).fit(wide, Y)
    assert_close(ours.decision_function(wide + 1), theirs.decision_function(wide + 1), 1e-3)
    assert_close(ours[1].get_support(), theirs[1].get_support())
    with pytest.raises(AttributeError, match="SVCModel, has no predict_proba"):
        ours.predict_proba(wide)


def test_screened_rows_are_absent_from_the_later_steps():
    dirty = X.copy()
    dirty[:3, 0] = 80
    screened = jl.Pipeline(jl.OutlierScreen(), jl.StandardScaler()).fit(dirty)
    clean = jl.StandardScaler().fit(X, sample_weight=np.arange(60) > 2)
    assert_close(screened.transform(dirty), clean.transform(dirty), 1e-5, 1e-5)


def test_an_unsupervised_last_step_never_sees_the_selectors_labels():
    model = jl.Pipeline(jl.SelectKBest(k=3), jl.OneClassSVM()).fit(X, Y)
    alone = jl.OneClassSVM().fit(model[0].transform(X))
    assert_close(model.score_samples(X), alone.score_samples(model[0].transform(X)), 1e-5)
    assert set(model.predict(X).tolist()) == {-1, 1}


@needs_data
def test_a_raw_frame_reaches_a_learner_through_a_wrapper():
    steps = jl.SimpleImputer(), jl.OneHotEncoder(), jl.StandardScaler()
    learner, scores = jl.OneVsRest(jl.Pipeline(*steps, jl.SVC())), []
    for frame in (
        pd.read_csv(FOLDER / "penguins.csv"),
        pl.read_csv(FOLDER / "penguins.csv", null_values="NA"),
    ):
        names = [name for name in frame.columns if name != "species"]
        model = learner.fit(frame[names], frame["species"])
        assert np.mean(model.predict(frame[names[::-1]]) == np.asarray(frame["species"])) > 0.98
        scores.append(model.decision_function(frame))
    assert_close(*scores)


def test_gaps_are_filled_on_either_side_of_the_encoder_or_else_named():
    frame = pd.DataFrame({"size": [1.0, np.nan, 5.0, 3.0], "colour": ["b", "a", None, "b"]})
    before = jl.Pipeline(jl.SimpleImputer(), jl.OneHotEncoder()).fit(frame)
    assert_close(before.transform(frame), [[1, 0, 1], [3, 1, 0], [5, 0, 1], [3, 0, 1]])
    assert before[1].get_feature_names_out().tolist() == ["size", "colour_a", "colour_b"]
    after = jl.Pipeline(jl.OneHotEncoder(), jl.SimpleImputer()).fit_transform(frame)
    assert_close(after, [[1, 0, 1, 0], [3, 1, 0, 0], [5, 0, 0, 1], [3, 0, 1, 0]])
    with pytest.raises(ValueError, match=r"NaN in column 'size'.*SimpleImputer"):
        jl.Pipeline(jl.OneHotEncoder(), jl.StandardScaler()).fit(frame)


def test_a_gradient_reaches_the_setting_of_an_early_step():
    def total(pipeline):
        return pipeline.fit_transform(np.array([[np.nan], [1.0], [3.0]]))[1, 0]

    learner = jl.Pipeline(jl.SimpleImputer(strategy="constant"), jl.MinMaxScaler())
    assert_close(jax.grad(total)(learner)[0].fill_value, -2 / 9, 1e-6)


@pytest.mark.parametrize(
    ("message", "steps"),
    [
        ("with learners", ([("svc", jl.SVC())],)),
        ("with learners", ()),
        ("must be last", (jl.SVC(), jl.StandardScaler())),
        ("only imputers", (jl.StandardScaler(), jl.OneHotEncoder())),
        ("Precomputed", (jl.StandardScaler(), jl.SVC(jl.kernels.Precomputed()))),
    ],
)
def test_misuse_is_named(message, steps):
    with pytest.raises(ValueError, match=message):
        jl.Pipeline(*steps).fit(X, Y)
