import jax
import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import feature_selection, impute, preprocessing

import jaxlearn as jl
from tests.support import assert_close, col, problem

SEEDS = st.integers(0, 1000)


def table(seed):
    """Skewed columns, one with ties and one constant, and a count for each row."""
    rng = np.random.default_rng(seed)
    X = np.c_[rng.lognormal(size=(30, 2)), rng.integers(0, 4, 30), np.full(30, 7.0)]
    return X.astype(np.float32), rng.permutation(np.arange(30) % 4)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("StandardScaler", {}),
        ("StandardScaler", {"with_mean": False}),
        ("StandardScaler", {"with_std": False}),
        ("MinMaxScaler", {}),
        ("MinMaxScaler", {"feature_range": (-2, 3), "clip": True}),
        ("RobustScaler", {}),
        ("RobustScaler", {"quantile_range": (10, 100), "with_centering": False}),
    ],
)
@given(SEEDS)
def test_scalers_match_scikit_learn_on_the_repeated_rows(name, options, seed):
    (X, counts), new = table(seed), table(seed + 1)[0]
    ours = getattr(jl, name)(**options).fit(X, sample_weight=counts)
    theirs = getattr(preprocessing, name)(**options).fit(np.repeat(X, counts, 0).astype(float))
    assert_close(ours.transform(new), theirs.transform(new.astype(float)), 2e-5, 2e-5)
    assert_close(ours.inverse_transform(ours.transform(X[counts > 0])), X[counts > 0], 1e-5, 1e-5)


def test_weights_that_sum_to_one_leave_the_quantiles_alone():
    X, _ = table(0)
    scaled = jl.RobustScaler().fit_transform(X, sample_weight=np.full(30, 1 / 30))
    assert_close(scaled, jl.RobustScaler().fit_transform(X), 1e-4)


@pytest.mark.parametrize("name", ["StandardScaler", "MinMaxScaler", "RobustScaler"])
def test_scalers_agree_on_rows_that_go_in_blocks_and_begin_with_an_outlier(name):
    X = np.random.default_rng(0).normal(size=(70_000, 4)).astype("f4")
    X[0] = -1e6
    ours, theirs = getattr(jl, name)().fit(X), getattr(preprocessing, name)().fit(X.astype(float))
    places = np.float32([[0] * 4, [0.5] * 4])
    assert_close(
        ours.inverse_transform(places), theirs.inverse_transform(places.astype(float)), 1e-3, 1e-4
    )


def test_a_mean_that_float32_cannot_hold_is_still_removed():
    scaled = jl.StandardScaler().fit_transform(col(0, 1, 1).astype(np.float32) + 2**23)
    assert_close(scaled, col(-2, 1, 1) / np.sqrt(2), 1e-5)


@pytest.mark.parametrize("strategy", ["mean", "median", "most_frequent", "constant"])
@given(SEEDS)
def test_the_imputer_matches_scikit_learn(strategy, seed):
    X, counts = table(seed)
    X[np.random.default_rng(seed).random(X.shape) < 0.3] = np.nan
    X[:, 3] = np.nan
    theirs = impute.SimpleImputer(strategy=strategy, keep_empty_features=True)
    expected = theirs.fit(np.repeat(X, counts, 0)).transform(X)
    actual = jl.SimpleImputer(strategy=strategy).fit_transform(X, sample_weight=counts)
    assert_close(actual, expected, 1e-5)


def test_gaps_leave_the_imputers_gradient_finite():
    X = col(1, np.nan, 4)
    grads = jax.grad(lambda X: jl.SimpleImputer().fit_transform(X).sum())(X)
    assert_close(grads, col(1.5, 0, 1.5), 1e-6)


BIRDS = {"size": [1.0, 2.0, 3.0, 4.0], "colour": ["red", "blue", None, "red"]}
ENCODED = [[1, 0, 1, 0], [2, 1, 0, 0], [3, 0, 0, 1], [4, 0, 1, 0]]


@pytest.mark.parametrize(
    "X",
    [
        pd.DataFrame(BIRDS),
        pd.DataFrame(BIRDS).astype({"colour": "category", "size": "Int64"}),
        pd.DataFrame(BIRDS).astype(object),
        pd.DataFrame(BIRDS).to_numpy(),
        pl.DataFrame(BIRDS),
        pl.DataFrame(BIRDS).cast({"colour": pl.Categorical}),
        list(zip(*BIRDS.values(), strict=True)),
    ],
)
def test_the_encoder_finds_the_text_in_any_table(X):
    assert_close(jl.OneHotEncoder().fit_transform(X), ENCODED)


@given(SEEDS)
def test_the_encoder_matches_scikit_learn_on_numbers(seed):
    X = np.random.default_rng(seed).permuted(
        np.c_[np.arange(12) % 3, 2**40 + np.arange(12) % 2], axis=0
    )
    ours, theirs = jl.OneHotEncoder().fit(X), preprocessing.OneHotEncoder().fit(X)
    assert_close(ours.transform(X), theirs.transform(X).toarray())
    assert ours.get_feature_names_out().tolist() == theirs.get_feature_names_out().tolist()


def test_an_unknown_category_is_named_or_ignored():
    X, new = pd.DataFrame(BIRDS), pd.DataFrame({"colour": ["green"], "size": [5.0]})
    with pytest.raises(ValueError, match=r"column 'colour' of X: 'green'"):
        jl.OneHotEncoder().fit(X).transform(new)
    assert_close(jl.OneHotEncoder(handle_unknown="ignore").fit(X).transform(new), [[5, 0, 0, 0]])
    numbers = jl.OneHotEncoder().fit(col(1, 2))
    assert np.isnan(jax.jit(numbers.transform)(col(1, 3))).tolist() == [[False] * 2, [True] * 2]


def test_a_category_without_weight_is_unseen_under_a_trace_too():
    fit = jax.jit(lambda weight: jl.OneHotEncoder().fit(col(5, 6, 7), sample_weight=weight))
    assert_close(fit(np.array([1.0, 0, 1])).transform(col(5, 6)), [[1, 0, 0], [0, 0, 0]])


@pytest.mark.parametrize(
    ("message", "call"),
    [
        ("looks continuous", lambda: jl.OneHotEncoder().fit(problem()[0])),
        ("categories=", lambda: jax.jit(jl.OneHotEncoder().fit)(col(1, 2))),
        ("does not have", lambda: jl.OneHotEncoder(columns=["hue"]).fit(pd.DataFrame(BIRDS))),
        ("different types", lambda: jl.OneHotEncoder().fit([["a"], [1]])),
        ("too many", lambda: jl.OneHotEncoder().fit(np.arange(40_000)[:, None])),
        ("'colour' holds text.*OneHotEncoder", lambda: jl.SimpleImputer().fit(pd.DataFrame(BIRDS))),
        ("low below high", lambda: jl.MinMaxScaler((1, 1))),
        ("written in JAX", lambda: jl.SelectKBest(feature_selection.chi2)),
    ],
)
def test_misuse_is_named(message, call):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize(("classes", "name"), [(3, "f_classif"), (0, "f_regression")])
@given(SEEDS)
def test_the_selector_matches_scikit_learn(classes, name, seed):
    (X, y), counts = problem(30, classes, seed, features=6), table(seed)[1]
    ours = jl.SelectKBest(k=3).fit(X + 100, y, sample_weight=counts)
    theirs = feature_selection.SelectKBest(getattr(feature_selection, name), k=3)
    theirs.fit(np.repeat((X + 100).astype(float), counts, 0), np.repeat(y, counts))
    assert_close(ours.scores, theirs.scores_, 1e-4, 1e-4)
    assert_close(ours.get_support(), theirs.get_support())


def test_a_constant_column_is_chosen_last_and_a_perfect_one_first():
    X, y = np.c_[np.ones(6), [0, 0, 0, 1, 1, 1], [0, 1, 2, 1, 2, 3]], [0, 0, 0, 1, 1, 1]
    assert jl.SelectKBest(k=1).fit(X, y).selected.tolist() == [1]
    assert jl.SelectKBest(k=2).fit(X, y).selected.tolist() == [1, 2]
    assert jl.SelectKBest(k=9).fit(X, y).selected.tolist() == [0, 1, 2]


@given(SEEDS)
def test_the_screen_applies_tukeys_fences_and_spares_flat_columns(seed):
    X, counts = table(seed)
    X[0, 3] = 1000
    low, high = np.quantile(np.repeat(X[:, :2], counts, 0), [0.25, 0.75], axis=0)
    inside = (X[:, :2] >= low - 1.5 * (high - low)) & (X[:, :2] <= high + 1.5 * (high - low))
    X = X[:, [0, 1, 3]]
    assert_close(jl.OutlierScreen(1.5).fit(X, sample_weight=counts).weights(X), inside.all(axis=1))


def test_a_column_of_ids_is_encoded_only_with_a_warning_or_on_request():
    frame = pd.DataFrame({"id": [f"N{own}" for own in range(60)]})
    with pytest.warns(UserWarning, match="'id' of X looks like an ID"):
        jl.OneHotEncoder().fit(frame)
    model = jl.OneHotEncoder(columns="id").fit(frame)
    with pytest.raises(ValueError, match="iloc"):
        model.transform(frame.iloc[0])
