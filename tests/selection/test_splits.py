import jax
import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import model_selection

import jaxlearn as jl
from jaxlearn.core.data import Data
from jaxlearn.selection.splits import make_folds
from tests.support import assert_close

N, KEY, SEEDS = 53, jax.random.key(0), st.integers(0, 1000)


def labels(seed):
    return np.random.default_rng(seed).permutation(np.digitize(np.arange(N), [7, 20]))


def held_out(y, weight=None, cv=4, **options):
    data = Data(np.zeros((N, 1)), None, np.ones(N) if weight is None else weight).labelled(y, 3)
    defaults = {"stratify": None, "groups": None, "repeats": 1, "key": None}
    return ~make_folds(data, cv, **defaults | options).train


@given(SEEDS)
def test_folds_without_a_key_are_scikit_learns(seed):
    y = labels(seed)
    for stratify, kind in ((None, model_selection.StratifiedKFold), (False, model_selection.KFold)):
        expected = [np.isin(np.arange(N), test) for _, test in kind(4).split(y, y)]
        assert_close(held_out(y, stratify=stratify), expected)


@given(SEEDS)
def test_repeated_folds_are_even_in_the_rows_that_are_present(seed):
    y, weight = labels(seed), np.arange(N) % 5 > 0
    test = held_out(y, 1.0 * weight, repeats=2, key=jax.random.key(seed)).reshape(2, 4, N)
    assert (test.sum(axis=1) == 1).all()
    assert (test[0] != test[1]).any()
    for rows in (weight, *(weight & (y == own) for own in range(3))):
        assert np.ptp(test[..., rows].sum(axis=2)) <= 1


def test_traced_folds_equal_plain_ones():
    traced = jax.jit(lambda y, weight, key: held_out(y, weight, key=key))
    assert_close(traced(labels(0), np.ones(N), KEY), held_out(labels(0), key=KEY))


@given(SEEDS)
def test_no_group_is_divided(seed):
    y, groups = labels(seed), np.random.default_rng(seed).choice(list("abcdefghijkl"), N)
    for test in held_out(y, groups=groups, repeats=2, key=jax.random.key(seed)):
        assert test.any()
        assert not set(groups[test]) & set(groups[~test])
    train, test = jl.train_test_split(groups, groups=groups, key=jax.random.key(seed))
    assert not set(train) & set(test)
    assert 0.1 < len(test) / N < 0.4


@given(SEEDS)
def test_a_stratified_split_keeps_the_shares_and_every_row(seed):
    y = labels(seed)
    *rows, _, y_test = jl.train_test_split(np.arange(N), y, stratify=y, key=jax.random.key(seed))
    assert sorted(np.concatenate(rows)) == list(range(N))
    assert_close(y_test, y[rows[1]])
    assert len(y_test) == 14
    assert np.abs(np.bincount(y_test) - np.bincount(y) * 14 / N).max() < 1


def test_each_part_keeps_its_type_and_a_trace_gives_the_same_rows():
    values = np.arange(N)
    tables = [pd.DataFrame({"a": values}, index=values[::-1]), pl.DataFrame({"a": values})]
    arrays = [*tables, *(own["a"] for own in tables), list(values), jax.numpy.asarray(values)]
    expected = jax.jit(lambda key: jl.train_test_split(values, key=key)[1])(KEY)
    for array, part in zip(arrays, jl.train_test_split(*arrays, key=KEY)[1::2], strict=True):
        assert type(part) is type(array)
        assert_close(np.ravel(np.asarray(part)), expected)
    assert jl.train_test_split([1, 2, 3], test_size=1, shuffle=False) == [[1, 2], [3]]


@pytest.mark.parametrize(
    ("message", "call"),
    [
        ("needs a key", lambda: jl.train_test_split([1, 2])),
        ("one length", lambda: jl.train_test_split([1, 2], [1], key=KEY)),
        ("empty", lambda: jl.train_test_split([1, 2], test_size=1.0, key=KEY)),
        ("need a key", lambda: held_out(labels(0), repeats=2)),
        ("too few", lambda: held_out(labels(0), cv=N + 1)),
        ("too few", lambda: held_out(labels(0), groups=labels(0))),
        ("pairs of rows", lambda: held_out(labels(0), cv=[1, 2])),
        ("does not name rows", lambda: held_out(labels(0), cv=[([0], [N])])),
    ],
)
def test_misuse_is_named(message, call):
    with pytest.raises(ValueError, match=message):
        call()
