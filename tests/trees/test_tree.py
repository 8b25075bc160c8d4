import jax
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import tree as peers

import jaxlearn as jl
from benchmarks.datasets import FOLDER
from jaxlearn.core import counting
from jaxlearn.trees import building, descent
from tests.support import assert_close, col, needs_data, problem

KEY = jax.random.key(0)
KINDS = {
    "gini": "DecisionTreeClassifier",
    "entropy": "DecisionTreeClassifier",
    "squared_error": "DecisionTreeRegressor",
}


def both(criterion, seed, gaps=False, **options):
    """Weights that differ leave no ties, but between tests that part the rows alike."""
    X, y = problem(300, 0 if criterion == "squared_error" else 3, seed, 4)
    rng = np.random.default_rng(seed)
    weight = rng.uniform(0.5, 1, 300).astype(np.float32)
    X[rng.uniform(size=X.shape) < 0.15 * gaps] = np.nan
    learners = (
        getattr(own, KINDS[criterion])(criterion=criterion, **options) for own in (jl, peers)
    )
    return X, y, weight, *(own.fit(X, y, sample_weight=weight) for own in learners)


def answers(model, X):
    return model.predict_proba(X) if hasattr(model, "predict_proba") else model.predict(X)


@pytest.mark.parametrize(
    ("criterion", "options"),
    [
        ("gini", {}),
        ("entropy", {"max_depth": 5, "min_samples_leaf": 0.02}),
        ("squared_error", {"min_samples_split": 20, "min_impurity_decrease": 1e-3}),
        ("squared_error", {"max_leaf_nodes": 12}),
    ],
)
@settings(max_examples=8)
@given(seed=st.integers(0, 999), gaps=st.booleans())
def test_the_tree_is_scikit_learns(criterion, options, seed, gaps):
    X, _, _, model, peer = both(criterion, seed, gaps, **options)
    assert (model.get_n_leaves(), model.get_depth()) == (peer.get_n_leaves(), peer.get_depth())
    assert_close(np.sort(model.tree.weight), np.sort(peer.tree_.weighted_n_node_samples), rtol=1e-5)
    assert_close(np.sort(model.tree.impurity), np.sort(peer.tree_.impurity), 1e-5)
    assert_close(answers(model, X), answers(peer, X), 1e-5)


def test_thresholds_importances_and_new_gaps_are_scikit_learns():
    *_, model, peer = both("squared_error", 0, min_samples_leaf=15)
    new = problem(500, 0, 1, 4)[0]
    new[::5, :2] = np.nan
    assert_close(model.predict(new), peer.predict(new), 1e-5)
    assert_close(model.feature_importances, peer.feature_importances_, 1e-5)


@pytest.mark.parametrize("criterion", ["gini", "squared_error"])
@settings(max_examples=4)
@given(seed=st.integers(0, 999))
def test_the_pruning_path_is_scikit_learns(criterion, seed):
    X, y, weight, model, peer = both(criterion, seed)
    path, expected = (
        model.cost_complexity_pruning_path(),
        peer.cost_complexity_pruning_path(X, y, weight),
    )
    assert_close(path.ccp_alphas, expected.ccp_alphas, 1e-7, 1e-4)
    assert_close(path.impurities, expected.impurities, 1e-5)
    alpha = expected.ccp_alphas[-8:-6].mean()
    peer.set_params(ccp_alpha=alpha).fit(X, y, sample_weight=weight)
    assert model.prune(alpha).get_n_leaves() == peer.get_n_leaves()
    assert_close(answers(model.prune(alpha), X), answers(peer, X), 1e-5)


@pytest.mark.parametrize("criterion", ["gini", "squared_error"])
def test_validation_rows_choose_the_best_subtree_and_folds_a_good_one(criterion):
    X, y, weight, whole, _ = both(criterion, 0)
    new, truth = problem(400, 0 if criterion == "squared_error" else 3, 1, 4)

    def loss(model):
        errors = np.asarray(model.predict(new)) - truth
        return np.mean(errors != 0 if criterion == "gini" else errors**2), model.get_n_leaves()

    learner = getattr(jl, KINDS[criterion])()
    best = min(loss(whole.prune(own)) for own in whole.cost_complexity_pruning_path().ccp_alphas)
    assert loss(learner.fit(X, y, sample_weight=weight, validation=(new, truth))) == best
    by_folds = loss(learner.replace(ccp_alpha="cv").fit(X, y, sample_weight=weight, key=KEY))
    assert by_folds[0] < 1.2 * best[0]
    assert by_folds[1] < whole.get_n_leaves()


def test_the_finches():
    rows = [[5, "brown"], [5, "black"], [1, "green"], [1, "green"], [5, "black"]]
    species = ["magnirostris", "magnirostris", "olivacea", "olivacea", "fortis"]
    X = pd.DataFrame(rows, columns=["beak", "colour"])
    model = jl.DecisionTreeClassifier().fit(X, species)
    tree = model.tree
    assert_close([tree.impurity[0], tree.gain[0]], [0.64, 0.3733], 1e-4)
    assert_close(np.sort(tree.impurity[tree.left == 0]), [0, 0, 0.5])
    assert_close(
        jl.DecisionTreeClassifier().fit(X[["colour"]] == "black", species).tree.gain[0],
        0.1733,
        1e-4,
    )
    blue = pd.DataFrame({"colour": ["blue"], "beak": [6]})
    assert_close(model.predict_proba(blue), [[0.5, 0.5, 0]])
    assert "unseen" in model.explain(blue)[1]


@needs_data
def test_the_penguins_fit_as_they_are_read():
    X = pd.read_csv(FOLDER / "penguins.csv")
    y = X.pop("species")
    kept = X.index % 3 > 0
    for learner in (jl.DecisionTreeClassifier(), jl.RandomForestClassifier(20)):
        assert np.mean(learner.fit(X[kept], y[kept], key=KEY).predict(X[::3]) == y[::3]) > 0.93


@settings(max_examples=8)
@given(seed=st.integers(0, 999))
def test_a_category_splits_as_its_indicator_would(seed):
    X, y = problem(200, 0, seed)
    codes = np.digitize(X[:, 0], [-1, -0.3, 0.3, 1]) * 7 % 5
    model = jl.DecisionTreeRegressor(categorical_features=0, max_depth=4).fit(
        rows := np.c_[codes, X[:, 1:]], y
    )
    peer = peers.DecisionTreeRegressor(max_depth=4).fit(
        wide := np.c_[np.eye(5)[codes], X[:, 1:]], y
    )
    assert_close(model.predict(rows), peer.predict(wide), 1e-5)


def test_units_neighbouring_floats_and_parity_do_not_stop_it():
    for X in (col(0, 1, 2, 3) * 1e-8, np.float32(1) + col(0, 1, 2, 3).astype("f4") * 2**-23):
        assert jl.DecisionTreeClassifier().fit(X, [0, 0, 1, 1]).predict(X).tolist() == [0, 0, 1, 1]
        for y in (np.arange(4) * 1e-9, np.float32([1e6, 1e6 + 0.125, -3, 1e-3])):
            assert_close(jl.DecisionTreeRegressor().fit(X, y).predict(X), y, rtol=1e-6)
    X = np.indices((2, 2, 2)).reshape(3, -1).T
    assert jl.DecisionTreeClassifier().fit(X, X.sum(axis=1) % 2).get_n_leaves() == 8
    chain = jl.DecisionTreeClassifier().fit(col(*range(300)), np.arange(300) % 2)
    assert chain.get_depth() == 299


@pytest.mark.parametrize("criterion", ["entropy", "squared_error"])
def test_the_search_for_accelerators_grows_the_same_tree(criterion, monkeypatch):
    X, y, weight, *_ = both(criterion, 0, gaps=True)
    X[:, 0], X[:, 1] = np.round(X[:, 0]), np.maximum(X[:, 1], 0)
    learner = getattr(jl, KINDS[criterion])(
        criterion=criterion, categorical_features=0, max_features=2
    )
    model = learner.fit(X, y, sample_weight=weight, key=KEY)
    expected = answers(model, new := X[::-1] * [1, 0.9, 1.1, 1])
    monkeypatch.setattr(building, "grow_by_node", building.grow_by_level)
    monkeypatch.setattr(descent, "_in_turn", descent._in_parallel)
    jax.clear_caches()
    found = learner.fit(X, y, sample_weight=weight, key=KEY)
    assert found.export_text(max_depth=99) == model.export_text(max_depth=99)
    assert_close(answers(found, new), expected, 1e-6)
    jax.clear_caches()


@given(
    st.lists(st.floats(allow_nan=False, allow_subnormal=False, width=32), min_size=9, max_size=9)
)
def test_ranks_are_numpys(values):
    values = np.float32(values + values[:4]) + 0
    distinct, expected = np.unique(values, return_inverse=True)
    for rank in (counting._in_turn, counting._in_parallel):
        ranks, found = jax.jit(rank)(values)
        assert_close(ranks, expected)
        assert_close(found[: len(distinct)], distinct)


def test_names_stay_text():
    X = pd.DataFrame({'a"\\N\n$x_{': ["<b>&lt;", "c", "c"]})
    model = jl.DecisionTreeClassifier().fit(X, ["$y_{", "z", "z"])
    assert model.export_text().splitlines() == [
        "all rows (weight 3, gini 0.444)",
        '  a"\\N\\n$x_{ == c: z 100% (weight 2, gini 0)',
        '  a"\\N\\n$x_{ != c: $y_{ 100% (weight 1, gini 0)',
    ]
    assert r'0 [label="a\"\\N\\n$x_{ == c\nweight 3, gini 0.444"];' in model.export_graphviz()
    ax = jl.plot.tree(model)
    ax.figure.canvas.draw()
    assert [own.get_text()[:4] for own in ax.texts] == ['a"\\N', "z 10", "$y_{"]
