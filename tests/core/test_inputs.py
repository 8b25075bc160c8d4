import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse

import jaxlearn as jl
from jaxlearn.core.inputs import as_matrix
from tests.support import assert_close, col, problem

X, Y = problem()
X = np.round(X * 10) + 40
COLUMNS = dict(zip("abc", X.T, strict=True))


def scores(X_train, y=Y, X_test=X, **options):
    return jl.SVC().fit(X_train, y, **options).decision_function(X_test)


@pytest.mark.parametrize(
    "held",
    [
        X.tolist(),
        X.astype(np.uint8),
        X.astype(np.float16),
        X.astype(">f8"),
        X.astype(object),
        np.asfortranarray(X),
        jnp.asarray(X, jnp.int32),
        jnp.asarray(X, jnp.bfloat16),
        pd.DataFrame(X),
        pd.DataFrame(COLUMNS).astype({"a": "Int64", "b": "Float32", "c": "category"}),
        pl.DataFrame(COLUMNS),
    ],
)
def test_features_in_any_form_give_the_same_model(held):
    assert_close(scores(held, X_test=held), scores(X), 1e-6)


@pytest.mark.parametrize(
    "y",
    [
        Y.tolist(),
        Y[:, None],
        Y > 0,
        jnp.asarray(Y),
        pd.Series(Y, dtype="Int64"),
        pd.Series(Y > 0, dtype="boolean"),
        pd.Series(np.array(["no", "yes"])[Y], dtype="category"),
        pd.DataFrame({"label": np.array(["no", "yes"])[Y]}),
        pl.Series(np.array(["no", "yes"])[Y]),
    ],
)
def test_labels_in_any_form_give_the_same_model_and_come_back(y):
    model = jl.SVC().fit(X, y)
    assert_close(model.decision_function(X), scores(X))
    assert set(model.predict(X).tolist()) == set(np.asarray(y).ravel().tolist())


def test_columns_are_matched_by_name():
    frame = pd.DataFrame(COLUMNS)
    model = jl.SVC().fit(frame, Y)
    assert model.feature_names_in == ("a", "b", "c")
    for other in (frame[["c", "a", "b"]], pl.DataFrame(COLUMNS | {"note": ["x"] * len(X)}), X):
        assert_close(model.decision_function(other), scores(X))
    with pytest.raises(ValueError, match=r"lacks the columns \['b'\]"):
        model.predict(frame[["a", "c"]])


@pytest.mark.parametrize(
    ("held", "message"),
    [
        (pd.DataFrame(COLUMNS | {"b": "text"}), "Column 'b' holds text"),
        (pd.DataFrame(COLUMNS | {"b": pd.Timestamp("2020")}), "Column 'b' must hold real"),
        (pd.DataFrame(COLUMNS | {"b": pd.array([None] + [1] * 59, "Int64")}), "NaN in column 'b'"),
        (pl.DataFrame(COLUMNS | {"c": [None] + [True] * 59}), "NaN in column 'c'"),
        (pl.LazyFrame(COLUMNS), "lazy"),
        (np.ma.masked_greater(X, 55), "NaN"),
        (scipy.sparse.csr_array(X), "sparse"),
        (X * 1j, "real numbers"),
        (X.astype(float) * 1e60, "too large"),
        (X.astype(float) * 1e-60, "[Rr]escale"),
        (X * np.float32(1e-30), "[Rr]escale"),
        (X * np.float32(1e30), "[Rr]escale"),
        ([[1.0], [1.0, 2.0]] * 30, "different lengths"),
        (X[:, :0], "no features"),
    ],
)
def test_unusable_features_are_named(held, message):
    with pytest.raises(ValueError, match=message):
        scores(held)


@pytest.mark.parametrize(
    ("y", "message"),
    [
        (None, "needs labels"),
        (X[:, 0] + np.linspace(0, 0.9, 60), "continuous"),
        (pd.Series([None] + ["a", "b"] * 29 + ["a"]), "missing"),
        (pd.Series([1, "a"] * 30), "different types"),
        (np.c_[Y, Y], "one value for each row"),
    ],
)
def test_unusable_labels_are_named(y, message):
    with pytest.raises(ValueError, match=message):
        scores(X, y)


def test_values_that_float32_would_merge_are_refused():
    with pytest.raises(ValueError, match=r"column 0 of X\. Centre and rescale"):
        jl.SVC().fit(1.7e9 + col(0, 1, 20, 21), [0, 0, 1, 1])
    with pytest.raises(ValueError, match="of y"):
        jl.SVR().fit(col(0, 1, 2, 3), 1.7e9 + np.arange(4.0))


def test_a_column_that_is_constant_but_for_rounding_is_accepted():
    assert as_matrix(col(0.3, 0.1 + 0.2, 0.3), training=True).dtype == np.float32


def test_float64_separates_them(float64):
    X = 1.7e9 + col(0, 1, 20, 21)
    assert jl.SVC().fit(X, [0, 0, 1, 1]).predict(X).tolist() == [0, 0, 1, 1]


@pytest.mark.parametrize("learner", [jl.StandardScaler(), jl.SimpleImputer()])
def test_a_large_table_is_checked_on_the_host_to_the_same_effect(learner):
    X = np.random.default_rng(0).normal(3, 2, (40_000, 7)).astype("f4")
    X[::9, 2] = np.nan if learner._takes_gaps else 0
    assert learner._call(X, None, None).data.is_clean
    weighted = learner.fit(X, sample_weight=np.ones(len(X)))
    assert_close(learner.fit_transform(X), weighted.transform(jnp.asarray(X)), 1e-6)
    X[-1, 5] = np.inf
    with pytest.raises(ValueError, match=r"infinity.*column 5"):
        learner.fit(X)
    X[-1] = 3e38
    with pytest.raises(ValueError, match="too large"):
        learner.fit(X)
