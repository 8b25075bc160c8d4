import inspect
import itertools
import signal
import threading
import time

import jax
import numpy as np
import pandas as pd
import pytest

import jaxlearn as jl
from jaxlearn.core import driver
from jaxlearn.core.module import public_fields
from tests.subjects import LEARNERS
from tests.support import assert_close, problem

KEY = jax.random.key(0)


@pytest.mark.parametrize(
    "learner",
    [
        jl.RandomForestClassifier(3),
        jl.BaggingClassifier(jl.GaussianNB(), n_estimators=3),
        jl.AdaBoostClassifier(jl.GaussianNB(), n_estimators=3),
        jl.OneVsOne(jl.GaussianNB()),
        jl.OneVsRest(jl.GaussianNB()),
        jl.Calibrated(jl.GaussianNB(), cv=2),
    ],
    ids=lambda own: type(own).__name__,
)
def test_an_ensemble_shows_progress_and_gives_the_same_model(learner, capsys):
    X, y = problem(classes=3)
    watched = learner.fit(X, y, key=KEY, progress=True)
    assert "3/3" in capsys.readouterr().err
    assert_close(
        watched.decision_function(X), learner.fit(X, y, key=KEY).decision_function(X), 1e-5
    )


def test_so_does_cross_validation(capsys):
    X, y = problem()
    first, second = (
        jl.cross_validate(jl.GaussianNB(), X, y, key=KEY, return_models=True, progress=own)
        for own in (True, False)
    )
    assert "5/5" in capsys.readouterr().err
    assert_close(first["test_score"], second["test_score"], 1e-6)
    np.testing.assert_array_equal(first["models"].predict(X), second["models"].predict(X))


def test_a_signature_shows_every_setting():
    for kind in set(LEARNERS.values()) - {jl.Pipeline}:
        assert set(public_fields(kind)) == set(inspect.signature(kind).parameters)


def test_columns_named_by_numbers_are_matched_and_pandas_gaps_are_gaps():
    X, y = problem()
    model = jl.GaussianNB().fit(frame := pd.DataFrame(X), y)
    assert_close(model.predict_proba(frame[[2, 0, 1]]), model.predict_proba(X))
    table = np.array([["a", 1], [pd.NA, pd.NA]], object)
    assert_close(
        jl.Pipeline(jl.SimpleImputer(), jl.OneHotEncoder()).fit_transform(table), np.ones((2, 2))
    )


def test_progress_is_ignored_under_a_trace_of_constants():
    (X, y), learner = problem(), jl.BaggingClassifier(jl.GaussianNB(), n_estimators=3)
    traced = jax.jit(lambda: learner.fit(X, y, key=KEY, progress=True))()
    assert_close(traced.predict_proba(X), learner.fit(X, y, key=KEY).predict_proba(X), 1e-6)


def test_ctrl_c_ends_the_long_members_of_a_wrapper_too(monkeypatch):
    chunks = itertools.count()

    def endless(tasks, runs, n_steps):
        if next(chunks) == 3:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        time.sleep(0.01)
        return runs

    monkeypatch.setattr(driver, "_advance_in_lanes", endless)
    before = set(threading.enumerate())
    with pytest.raises(KeyboardInterrupt):
        jl.OneVsRest(jl.Perceptron(max_iter=10**6)).fit(*problem(7000, 3))
    for thread in set(threading.enumerate()) - before:
        thread.join(60)
        assert not thread.is_alive()


def test_an_array_that_is_filled_again_changes_no_answer_or_setting():
    batches = np.random.default_rng(0).normal(size=(20, 20_000, 4)).astype("f4")
    model, buffer, answers = jl.StandardScaler().fit(batches[0]), np.empty_like(batches[0]), []
    for batch in batches:
        buffer[:] = batch
        answers.append(model.transform(buffer))
    assert_close(np.stack(answers), (batches - batches[0].mean(0)) / batches[0].std(0), 1e-3)
    assert not np.shares_memory(model._matrix(buffer), buffer)
    assert not np.shares_memory(jl.kernels.RBF(gamma := np.ones(4)).gamma, gamma)


def test_threads_draw_as_their_caller_does():
    (X, y), forest = problem(), jl.RandomForestClassifier(2, max_depth=2)
    with jax.threefry_partitionable(False):
        traced = jax.jit(lambda key: forest.fit(X, y, key=key))(jax.random.key(0))
        plain = forest.fit(X, y, key=jax.random.key(0))
    assert_close(plain.predict_proba(X), traced.predict_proba(X))


def test_a_gap_in_a_pandas_array_of_labels_is_a_missing_label():
    labels = pd.array(["a", "b", None] * 20, "string")
    with pytest.raises(ValueError, match="label that is missing"):
        jl.GaussianNB().fit(problem(60)[0], labels)
