"""Tuning, grids, transformers and low-rank kernels against scikit-learn."""

from functools import partial
from statistics import geometric_mean

import jax
import numpy as np
from sklearn import (
    feature_selection,
    impute,
    kernel_approximation,
    linear_model,
    model_selection,
    pipeline,
    preprocessing,
    svm,
)

import jaxlearn as jl
from benchmarks.datasets import split
from benchmarks.harness import OURS, Case

SKLEARN = "scikit-learn"
GRID = {"C": np.logspace(-2, 3, 10), "gamma": np.logspace(-4, 1, 10)}
SEARCHED = (("magic", 0), ("spambase", 0), ("satellite", 0), ("magic", 20), ("banana", 20))
UNSEEN = (("adult", 0), ("digits", 0), ("shuttle", 0))


def _error(model, X, y):
    return np.mean(np.asarray(model.predict(X)) != y)


def sample(data, noise, seed=0):
    """1,000 training rows, and up to 6,000 others, with columns of noise."""
    X, y, X_test, y_test = split(data)
    rng = np.random.default_rng(seed)
    rows = rng.permutation(len(X) + len(X_test))[:7000]
    X, y = np.r_[X, X_test][rows], np.r_[y, y_test][rows]
    X = np.c_[X, rng.normal(size=(len(X), noise))].astype(np.float32)
    return X[:1000], y[:1000], X[1000:], y[1000:]


def _peer_search(X, y):
    return model_selection.GridSearchCV(svm.SVC(), GRID, n_jobs=-1).fit(X, y)


def _tuned(X, y):
    return jl.tune(jl.SVC(), X, y, per_feature=True, key=jax.random.key(0)).model


def _searched(X, y):
    return jl.grid_search(jl.SVC(), {"C": GRID["C"], "kernel.gamma": GRID["gamma"]}, X, y).model


def search(ours, data, noise):
    X, y, X_test, y_test = sample(data, noise)
    calls = {OURS: partial(ours, X, y), SKLEARN: partial(_peer_search, X, y)}
    return calls, lambda _, model: f"{_error(model, X_test, y_test):.2%}"


def folds(data):
    X, y, *_ = split(data)
    ours = jl.Pipeline(jl.StandardScaler(), jl.SVC())
    peer = pipeline.make_pipeline(preprocessing.StandardScaler(), svm.SVC())
    calls = {
        OURS: partial(jl.cross_validate, ours, X, y),
        SKLEARN: partial(model_selection.cross_validate, peer, X, y, n_jobs=-1),
    }
    return calls, lambda _, result: f"{np.mean(result['test_score']):.2%}"


def low_rank(name, kernel, data, size):
    """The peer is left out where it would hold a million rows of features."""
    X, y, X_test, y_test = split(data)
    own = (
        jl.kernels.Linear()
        if kernel == "Linear"
        else getattr(jl.kernels, kernel)(n_components=size)
    )
    calls = {OURS: partial(getattr(jl, name)(own).fit, X, y, key=jax.random.key(0))}
    maps = {
        "Nystroem": kernel_approximation.Nystroem,
        "RandomFourier": kernel_approximation.RBFSampler,
    }
    steps = [maps[kernel](gamma=1 / X.shape[1], n_components=size, random_state=0)] if size else []
    last = svm.LinearSVC(loss="hinge") if name == "SVC" else linear_model.RidgeClassifier()
    if len(X) * size < 1e9:
        calls[SKLEARN] = partial(pipeline.make_pipeline(*steps, last).fit, X, y)
    return calls, lambda _, model: f"{_error(model, X_test, y_test):.2%}"


def transformer(name, data):
    X, y, *_ = split(data)
    if name == "OneHotEncoder":
        X = X.round().astype(int)
    if name == "SimpleImputer":
        X = np.where(X > 1.5, np.nan, X)
    peers = {
        "OneHotEncoder": partial(preprocessing.OneHotEncoder, sparse_output=False, dtype="f4"),
        "SimpleImputer": impute.SimpleImputer,
        "SelectKBest": feature_selection.SelectKBest,
        "OutlierScreen": preprocessing.RobustScaler,  # It finds the same quartiles.
    }
    peer = peers.get(name) or getattr(preprocessing, name)
    calls = {OURS: getattr(jl, name)().fit_transform, SKLEARN: peer().fit_transform}
    calls = {contestant: partial(call, X, y) for contestant, call in calls.items()}
    return (
        calls,
        lambda _, rows: f"{np.abs(rows).mean(dtype=float):.4f}" * (name != "OutlierScreen"),
    )


def cases():
    for table, ours in (("tune", _tuned), ("grid_search", _searched)):
        for data, noise in SEARCHED + UNSEEN:
            name = data + f" with {noise} noise columns" * bool(noise)
            yield Case(table, name, partial(search, ours, data, noise), cold=table == "tune")
    for data in ("heart", "satellite", "magic"):
        yield Case("Pipeline", f"cross_validate, {data}", partial(folds, data))
    for name, kernel, data, size in (
        ("SVC", "Nystroem", "synthetic-1000000x20", 1000),
        ("LSSVC", "Nystroem", "synthetic-1000000x20", 1000),
        ("SVC", "Nystroem", "adult", 500),
        ("LSSVC", "Nystroem", "adult", 500),
        ("LSSVC", "RandomFourier", "adult", 500),
        ("SVC", "Linear", "synthetic-1000000x20", 0),
        ("LSSVC", "Linear", "synthetic-1000000x20", 0),
    ):
        build = partial(low_rank, name, kernel, data, size)
        yield Case("primal", f"{name}, {kernel}, {data}", build, cold=size == 1000)
    scalers = ("StandardScaler", "MinMaxScaler", "RobustScaler")
    for name in (*scalers, "OneHotEncoder", "SimpleImputer", "SelectKBest", "OutlierScreen"):
        for data in ("heart", "synthetic-200000x20"):
            yield Case("transformers", f"{name}, {data}", partial(transformer, name, data))


def summarise(results):
    """Each target beside its measured figure."""

    def rows(table):
        unseen = tuple(name for name, _ in UNSEEN)
        return [r for r in results if r.case.table == table and r.case.name not in unseen]

    def mean(ratios):
        return ratios and geometric_mean(ratios)

    large = [result for result in rows("primal") if result.first_call]
    return {
        ("tune with compilation against GridSearchCV", "3"): mean(
            [result.seconds[SKLEARN] / result.first_call for result in rows("tune")]
        ),
        ("tune against GridSearchCV, warm", ""): mean(
            [result.speedup() for result in rows("tune")]
        ),
        ("grid_search against GridSearchCV", "5"): mean(
            [result.speedup() for result in rows("grid_search")]
        ),
        ("A million rows, seconds with compilation", "under 60"): max(
            (result.first_call for result in large), default=None
        ),
        ("A million rows, peak GB", "under 3"): max((r.peak_gb for r in large), default=None),
    }


def print_accuracy(seeds=range(100, 110)):
    """The mean held-out errors over fresh samples. Our grid stands in for scikit-learn's."""
    print("| Data | Grid | tune | Difference and its standard error |\n|---|---|---|---|")
    for data, noise in SEARCHED + UNSEEN:
        errors = []
        for seed in seeds:
            X, y, X_test, y_test = sample(data, noise, seed)
            errors.append([100 * _error(own(X, y), X_test, y_test) for own in (_searched, _tuned)])
        grid, tuned = np.transpose(errors)
        spread = np.std(tuned - grid, ddof=1) / np.sqrt(len(grid))
        name = data + f" with {noise} noise columns" * bool(noise)
        gap = f"{np.mean(tuned - grid):+.2f} ± {spread:.2f}"
        print(f"| {name} | {grid.mean():.2f}% | {tuned.mean():.2f}% | {gap} |", flush=True)


if __name__ == "__main__":
    print_accuracy()
