import jax
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import ensemble

import jaxlearn as jl
from benchmarks.datasets import split
from jaxlearn.boosting import growth, rounds, tallies
from jaxlearn.boosting.bins import Bins
from jaxlearn.boosting.tallies import Labelled
from tests.support import assert_close, col, needs_data, problem

SMALL = {"max_leaf_nodes": 6, "min_samples_leaf": 10}


def messy(n=200):
    """Twenty columns: some sparse, one of categories, and two with gaps."""
    X, y = problem(n, 0, features=20)
    X[:, 3:18] = np.maximum(X[:, 3:18] - 1, 0)
    X[:, 2] = np.arange(n) % 5
    y += X[:, 2] == 3
    X[::7, 1] = X[::9, 2] = np.nan
    return X, y


@pytest.mark.parametrize("classes", [0, 2, 3])
def test_the_scores_are_scikit_learns(classes):
    X, y = problem(240, classes)
    X[::6, 1] = np.nan
    kind = "GradientBoostingClassifier" if classes else "GradientBoostingRegressor"
    options = {**SMALL, "l2_regularization": 0.5, "max_depth": 4}
    ours = getattr(jl, kind)(20, **options).fit(X, y)
    peer = getattr(ensemble, f"Hist{kind}")(max_iter=20, **options).fit(X, y)
    method = "predict_proba" if classes else "predict"
    assert_close(getattr(ours, method)(X), getattr(peer, method)(X), 1e-4)


@pytest.mark.parametrize("way", ["accelerator", "no sums kept", "fetched in chunks"])
def test_every_way_of_growing_gives_the_same_trees(way, monkeypatch):
    X, y = messy()
    learner = jl.GradientBoostingRegressor(8, categorical_features=[2], **SMALL)
    expected = learner.fit(X, y)
    if way == "accelerator":
        monkeypatch.setattr(
            rounds, "_on_platform", lambda task, now: task._rounds(Labelled(task.bins), now)
        )
    elif way == "fetched in chunks":
        for name, size in (("_CACHED", 0), ("_CHUNK", 30), ("_WIDEST", 4)):
            monkeypatch.setattr(tallies, name, size)
    else:
        monkeypatch.setattr(growth, "_MOST_KEPT", 0)
    jax.clear_caches()
    actual = learner.fit(X, y)
    jax.clear_caches()
    assert_close(actual.nodes.threshold, expected.nodes.threshold)
    assert_close(actual.predict(X), expected.predict(X), 1e-6)


def test_the_rows_that_train_a_leaf_are_those_that_reach_it():
    X, y = messy()
    model = jl.GradientBoostingRegressor(8, categorical_features=[2], **SMALL).fit(X, y)
    for number in range(8):
        tree = jax.tree.map(lambda leaf: leaf[number, 0], model.nodes)  # noqa: B023
        counts = np.bincount(tree.leaves(model._matrix(X), np.arange(20) == 2), minlength=11)
        assert_close(counts, tree.weight * (tree.left == 0))


@given(st.integers(0, 1000), st.integers(1, 60))
def test_bins_hold_even_shares_and_agree_with_their_edges(seed, n_values):
    rng = np.random.default_rng(seed)
    X, weight = rng.integers(0, n_values, (100, 1)).astype("f4"), rng.integers(0, 3, 100)
    bins = jax.jit(Bins.of, static_argnums=(2, 3))(X, weight.astype("f4"), (), 8)
    assert_close(bins.bins[0], np.searchsorted(bins.edges[0], X[:, 0]))
    masses = np.bincount(X[:, 0].astype(int), weight)
    shares = np.bincount(bins.bins[0], weight)[: int(bins.n_edges[0]) + 1]
    assert 0 < shares.min() <= shares.max() <= weight.sum() / 8 + masses.max()


def test_validation_rows_stop_the_fit_and_do_not_shape_its_trees():
    X, y = problem(300)
    learner = jl.GradientBoostingClassifier(500, learning_rate=0.5, **SMALL)
    held = X[200:], y[200:]
    model = learner.fit(X[:200], y[:200], validation=held)
    count, losses = int(model.info.n_iter), np.asarray(model.validation_loss)
    assert np.nanargmin(losses) == count - 10
    expected = -np.log(model.predict_proba(held[0])[np.arange(100), held[1]]).mean()
    assert_close(losses[count], expected, 1e-5)
    plain = learner.replace(n_estimators=count).fit(X[:200], y[:200])
    assert_close(model.decision_function(X), plain.decision_function(X), 1e-5)


def test_a_warm_start_adds_rounds():
    X, y = problem(240, 0)
    learner = jl.GradientBoostingRegressor(20, **SMALL)
    half = learner.replace(n_estimators=10).fit(X, y)
    assert_close(learner.fit(X, y, warm_start=half).predict(X), learner.fit(X, y).predict(X), 1e-5)
    with pytest.raises(ValueError, match="other features"):
        learner.fit(X[:, :2], y, warm_start=half)


def test_units_do_not_matter_and_tiny_data_fits():
    X, y, learner = col(0, 1, 2, 3), np.array([0, 0, 1, 1.0]), jl.GradientBoostingRegressor()
    for unit, weight in ((1, 1), (1e-9, 1), (1e9, 1), (1, 1e-9)):
        model = learner.fit(X * unit, y * unit, sample_weight=np.full(4, weight))
        assert_close(model.predict(X * unit) / unit, y, 1e-4)


def test_text_gaps_and_an_unseen_category():
    frame = pd.DataFrame({"colour": ["red"] * 2 + ["blue"] * 5 + [None] * 2})
    y = ["a"] * 2 + ["b"] * 5 + ["c"] * 2
    model = jl.GradientBoostingClassifier().fit(frame, y)
    assert model.predict(frame).tolist() == y
    assert model.predict(pd.DataFrame({"colour": ["green"]})).tolist() == ["b"]


def test_too_large_a_rate_is_reported():
    with pytest.raises(ValueError, match="overflowed"):
        jl.GradientBoostingRegressor(learning_rate=1e3).fit(col(0, 1, 2, 3), [0, 0, 1, 1])


@needs_data
def test_rare_classes_do_not_blow_up():
    X, y, X_test, y_test = split("shuttle", 9000)
    assert np.mean(jl.GradientBoostingClassifier(30).fit(X, y).predict(X_test) == y_test) > 0.998


def test_an_unseen_category_counts_in_the_held_out_loss_as_it_is_predicted():
    frame, unseen = (
        pd.DataFrame({"c": list("a" * 30 + "b" * 6 + "d" * 4)}),
        pd.DataFrame({"c": ["z"]}),
    )
    learner = jl.GradientBoostingRegressor(5)
    model = learner.fit(frame, [10.0] * 30 + [0.0] * 10, validation=(unseen, [10.0]))
    assert_close(model.validation_loss[5], (model.predict(unseen)[0] - 10) ** 2 / 2, 1e-5)
    with pytest.raises(ValueError, match="In the validation rows: y contains NaN"):
        learner.fit(frame, np.zeros(40), validation=(unseen, [np.nan]))
    with pytest.raises(ValueError, match="other categories"):
        learner.fit(unseen, [1.0], warm_start=model)


def test_one_row_is_fitted():
    for learner in (jl.GradientBoostingRegressor(2), jl.DecisionTreeRegressor()):
        assert_close(learner.fit([[1.0]], [2.0]).predict([[0.0]]), [2.0])


def test_it_can_be_tuned_and_bagged():
    (X, y), learner = problem(60, 0), jl.GradientBoostingRegressor(5)
    assert jl.tune(learner, X, y, cv=2).best.learning_rate > 0.15
    bag = jl.BaggingRegressor(learner, n_estimators=2, bootstrap=False)
    assert_close(
        bag.fit(X, y, key=jax.random.key(0)).predict(X), learner.fit(X, y).predict(X), 1e-5
    )
