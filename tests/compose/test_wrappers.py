import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import multiclass, svm
from sklearn.calibration import CalibratedClassifierCV
from sklearn.metrics import log_loss
from sklearn.model_selection import PredefinedSplit

import jaxlearn as jl
from jaxlearn.compose.calibrated import _deal_folds
from jaxlearn.core.data import Data
from jaxlearn.kernels import RBF
from tests.support import assert_close, col, problem

X_NEW = problem(40, seed=99)[0]
OURS, THEIRS = jl.SVC(RBF(0.4), tol=1e-5), svm.SVC(gamma=0.4, tol=1e-7)


@pytest.mark.parametrize("name", ["OneVsOne", "OneVsRest"])
def test_reductions_match_scikit_learn(name):
    X, y = problem(90, 4)
    ours = getattr(jl, name)(OURS).fit(X, y)
    theirs = getattr(multiclass, f"{name}Classifier")(THEIRS).fit(X, y)
    assert_close(ours.decision_function(X_NEW), theirs.decision_function(X_NEW), 1e-3)
    assert_close(ours.predict(X_NEW), theirs.predict(X_NEW))


def test_a_wrapped_learners_class_weights_name_the_users_labels():
    X, y = problem(90, 4)
    y, svc = y + 1, OURS.replace(class_weight={1: 3.0, 4: 0.2})
    expected = svc.fit(X, y).decision_function(X_NEW)
    assert_close(jl.OneVsOne(svc).fit(X, y).decision_function(X_NEW), expected, 1e-3)


def test_a_part_that_fails_fails_the_wrapper():
    with pytest.raises(ValueError, match="not separable"):
        jl.OneVsRest(jl.SVC(jl.kernels.Linear(), np.inf)).fit(col(0, 1, 2), [0, 1, 2])


@pytest.mark.parametrize("classes", [2, 3])
def test_calibration_matches_scikit_learn_on_the_same_folds(classes):
    X, y = problem(150, classes)
    folds, _ = _deal_folds(Data(X, None, np.ones(150, "f4")).labelled(y, classes), 5, False)
    for label in range(classes):
        assert np.ptp(np.bincount(folds[y == label])) <= 1
    ours = jl.Calibrated(OURS).fit(X, y)
    theirs = CalibratedClassifierCV(THEIRS, cv=PredefinedSplit(folds), ensemble=False).fit(X, y)
    assert_close(ours.predict_proba(X_NEW), theirs.predict_proba(X_NEW), 2e-3)
    X_test, y_test = problem(900, classes, seed=1)
    assert log_loss(y_test, np.asarray(ours.predict_proba(X_test))) < 0.7 * np.log(classes)


@given(st.integers(0, 10**6))
def test_probabilities_agree_with_predict_and_rise_with_the_score(seed):
    X, y = problem(12, seed=seed)[0], np.random.default_rng(seed).permutation(12) < 1 + seed % 6
    model = jl.Calibrated(OURS).fit(X, y)
    probabilities = np.asarray(model.predict_proba(X_NEW))
    assert_close(probabilities.sum(axis=1), np.ones(40), 1e-6)
    assert_close(model.predict_index(X_NEW), probabilities.argmax(axis=1))
    order = np.argsort(model.model.decision_function(X_NEW))
    assert np.all(np.diff(probabilities[order, 1]) >= -1e-7)


def test_calibration_does_not_reverse_on_two_rows():
    model = jl.Calibrated(jl.SVC()).fit(col(0, 3), [0, 1])
    assert_close(model.predict_proba(col(0, 3))[:, 1], [1 / 3, 2 / 3], 1e-4)
