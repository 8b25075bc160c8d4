"""Properties of every learner on awkward data.

`test_contract.py` collects these, so that they find each learner's programs already compiled.
"""

import warnings

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import jaxlearn as jl
from tests.subjects import GIVE_DISTANCES, NETWORKS, N, build, only
from tests.support import assert_close

few = settings(max_examples=3)
# Their mathematics has an origin or a unit: a penalty on plain weights, a count, a threshold.
BOUND_TO_UNITS = (
    *NETWORKS, "Perceptron", "MultinomialNB", "BernoulliNB", "CategoricalNB", "OneHotEncoder",
    "KernelRidge",
)  # fmt: skip
KEEP_UNITS = ("SimpleImputer", "SelectKBest", "OutlierScreen")
# Their draws, or the order of their turns, follow the order of the classes.
FOLLOW_CLASSES = (*NETWORKS, "BayesPerceptron", "LVQ", "GLVQ")


def on_grid(values):
    """Multiples of 1/64, which a whole shift leaves exact."""
    return np.round(values * 64) / 64


@only(lambda name, _: name not in BOUND_TO_UNITS)
@few
@given(st.integers(-500, 500).filter(bool), st.integers(-25, 25).filter(bool))
def test_stress_the_origin_and_the_unit_of_x_do_not_matter(subject, shift, power):
    X, new, unit = on_grid(subject.X), on_grid(subject.X_new), np.float32(2.0**power)
    learner = subject.learner
    expected = subject.scores(subject.plain(X), new)
    if subject.kind is jl.GaussianMixture:
        learner = learner.replace(reg_covar=learner.reg_covar * unit**2)
        expected -= 3 * np.log(unit)
    moved = subject.plain((X + shift) * unit, learner=learner)
    actual = subject.scores(moved, (new + shift) * unit)
    if subject.name in KEEP_UNITS:
        actual = np.where(actual == 0, 0, actual / unit - shift)
    assert_close(actual / (unit if subject.name in GIVE_DISTANCES else 1), expected, 5e-3)


@only(lambda name, kind: build(kind)._regresses and name not in NETWORKS)
@few
@given(st.integers(-500, 500).filter(bool), st.integers(-30, 30).filter(bool))
def test_stress_nor_do_those_of_y(subject, shift, power):
    y, unit, learner = on_grid(subject.y), np.float32(2.0**power), subject.learner
    shift *= subject.kind is not jl.KernelRidge  # It has no bias.
    if subject.kind is jl.SVR:
        learner = learner.replace(C=learner.C * unit, epsilon=learner.epsilon * unit)
    moved = subject.plain(y=((y + shift) * unit)[:, None], learner=learner)
    assert_close(subject.scores(moved) / unit - shift, subject.scores(subject.plain(y=y)), 5e-3)


@only(lambda name, kind: build(kind)._classifies and name not in FOLLOW_CLASSES)
@few
@given(st.permutations(range(3)).filter(lambda own: own != [0, 1, 2]))
def test_stress_renamed_classes_keep_their_scores(subject, names):
    renamed = subject.scores(subject.plain(y=np.array(names)[subject.y]))
    assert_close(np.asarray(renamed)[:, names], subject.scores(subject.plain()), 5e-3)


def awkward_cases(subject, rng):
    """Changes to the rows, y and the weights. Weights stand in for other numbers of rows."""
    X, y, place = subject.X, subject.y, np.arange(N)
    first = np.unique(y, return_index=True)[1][:3]
    rare = (y == 0) if subject.labelled else place < 2
    return {
        "equal rows": {"X": X[[0] * N]},
        "two distinct rows": {"X": X[place % 2]},
        "copies that contradict each other": {"X": X[place // 3]},
        "zeros": {"X": 0 * X},
        "constant columns": {"X": np.where([True, False, False], X, np.float32(2))},
        "equal columns": {"X": X[:, [2, 2, 2]]},
        "an outlier": {"X": X * np.where(place == rng.integers(N), np.float32(1e4), 1)[:, None]},
        "columns in unlike units": {"X": X * np.float32([1e-6, 1e6, 1])},
        "one row": {"weight": place == 5},
        "three rows": {"weight": np.isin(place, first)},
        "a class with one row": {"weight": ~rare | (place == first[0])},
        "extreme imbalance": {"weight": np.where(rare, 1e-7, 1)},
        "one row outweighs the rest": {"weight": np.where(place == rng.integers(N), 1e7, 1)},
        "weights of all sizes": {"weight": 10 ** rng.uniform(-4, 3, N)},
        "tiny weights": {"weight": np.full(N, 1e-12)},
        "a constant y": {"y": y if subject.labelled else np.full(N, 7, y.dtype)},
    }


# All that a learner may say, in an error or a warning, instead of answering quietly.
REASONS = {
    "one class": ("one row",),
    "fewer rows than n_neighbors": ("one row", "three rows"),
    "clusters are empty": ("one row", "equal rows", "two distinct rows", "zeros"),
    "no better than chance": ("equal rows", "zeros"),
    "singular": ("an outlier", "columns in unlike units"),
    "categor": ("an outlier", "columns in unlike units"),
    "full precision": ("extreme imbalance",),
    "cap on iterations": ("one row", "tiny weights", "a constant y", "wide"),
    "collapsed": (
        "one row", "three rows", "equal rows", "two distinct rows", "zeros", "an outlier",
        "one row outweighs the rest", "wide",
    ),
}  # fmt: skip


def check_answer_or_reason(subject, case, **arguments):
    with warnings.catch_warnings(record=True, action="always") as said:
        try:
            model = subject.plain(**arguments)
        except ValueError as error:
            said.append(error)
        else:
            scores = subject.scores(model, arguments.get("X", subject.X)[:20])
            assert not np.isnan(scores).any(), case
    for text in (str(getattr(own, "message", own)) for own in said):
        assert any(words in text and case in cases for words, cases in REASONS.items()), case


def test_stress_awkward_rows_give_an_answer_or_the_reason(subject):
    for case, arguments in awkward_cases(subject, np.random.default_rng(0)).items():
        check_answer_or_reason(subject, case, **arguments)


@only(lambda name, _: name not in ("OneHotEncoder", "CategoricalNB"))
def test_stress_far_rows_get_an_answer(subject):
    far = np.abs(subject.X_new) * np.logspace(0, 15, 20, dtype="f4")[:, None]
    model = subject.plain()
    assert not np.isnan(subject.scores(model, far)).any()
    if hasattr(model._last, "predict_proba"):
        assert_close(model.predict_proba(far).sum(axis=1), np.ones(20), 1e-5)


def test_stress_timestamps_are_refused_and_never_merged(subject):
    X = subject.X.astype(float)
    X[:, 0] = 1.7e9 + np.arange(N)
    with pytest.raises(ValueError, match="precision"):
        subject.plain(X)


@only(lambda name, _: not name.startswith("Network"))
def test_stress_more_features_than_rows(subject):
    X, y = subject.data(0, 30)
    X = np.c_[X, np.random.default_rng(0).normal(size=(30, 497)).astype("f4")]
    if subject.name in ("MultinomialNB", "CategoricalNB"):
        X = np.digitize(X, [-0.5, 0.5]).astype("f4")
    check_answer_or_reason(subject, "wide", X=X, y=y)
