"""Trees and their ensembles against scikit-learn, on all cores, and intelex."""

import importlib.util
from functools import partial
from statistics import geometric_mean

import jax
import numpy as np
from sklearn import ensemble, metrics, tree

import jaxlearn as jl
from benchmarks.datasets import split
from benchmarks.harness import OURS, Case

SKLEARN, KEY = "scikit-learn", jax.random.key(0)
SETS = ("magic", "spambase", "adult", "letter", "satellite", "california")
UNSEEN = ("heart", "digits", "shuttle")


def _fits(forest, data):
    X, y, X_test, y_test = split(data)
    is_real = y.dtype.kind == "f"
    if forest:
        name = "RandomForestRegressor" if is_real else "RandomForestClassifier"
        peers = {SKLEARN: getattr(ensemble, name)(n_jobs=-1, random_state=0)}
        if importlib.util.find_spec("sklearnex"):
            peers["intelex"] = getattr(importlib.import_module("sklearnex.ensemble"), name)(
                random_state=0
            )
    else:
        name = "DecisionTreeRegressor" if is_real else "DecisionTreeClassifier"
        peers = {SKLEARN: getattr(tree, name)(random_state=0)}
    calls = {OURS: partial(getattr(jl, name)().fit, X, y, key=KEY)}
    calls |= {own: partial(peer.fit, X, y) for own, peer in peers.items()}
    return calls, X_test, partial(metrics.r2_score if is_real else metrics.accuracy_score, y_test)


def fit(forest, data):
    calls, X, score = _fits(forest, data)
    return calls, lambda _, model: f"{score(model.predict(X)):.3f}"


def committee(name, data):
    X, y, X_test, y_test = split(data)
    peer = getattr(ensemble, name)(random_state=0, **{"n_jobs": -1} if "Bagging" in name else {})
    calls = {
        OURS: partial(getattr(jl, name)().fit, X, y, key=KEY),
        SKLEARN: partial(peer.fit, X, y),
    }
    score = metrics.r2_score if y.dtype.kind == "f" else metrics.accuracy_score
    return calls, lambda _, model: f"{score(y_test, np.asarray(model.predict(X_test))):.3f}"


def predict(data):
    fits, X, score = _fits(True, data)
    calls = {name: partial(own().predict, X) for name, own in fits.items()}
    return calls, lambda _, found: f"{score(np.asarray(found)):.3f}"


def large():
    X, y, *_ = split("synthetic-500000x16")
    return {OURS: partial(jl.RandomForestClassifier().fit, X, y, key=KEY)}, lambda *_: "–"


def cases():
    for table, build in (
        ("one tree", partial(fit, False)),
        ("forest", partial(fit, True)),
        ("forest, predict", predict),
    ):
        for data in SETS + UNSEEN:
            yield Case(
                table, data, partial(build, data), cold=data == "magic" and build is not predict
            )
    for name, data in (
        ("AdaBoostClassifier", "magic"),
        ("AdaBoostClassifier", "spambase"),
        ("BaggingClassifier", "satellite"),
        ("BaggingRegressor", "california"),
    ):
        yield Case("others", f"{name}, {data}", partial(committee, name, data))
    yield Case("500,000 rows", "forest", large, cold=True)


def summarise(results):
    """Each target beside its measured figure."""

    def mean(table):
        ratios = [
            r.speedup(SKLEARN) for r in results if r.case.table == table and r.case.name in SETS
        ]
        return ratios and geometric_mean(ratios)

    peaks = [result.peak_gb for result in results if result.case.table == "500,000 rows"]
    return {
        ("One tree against scikit-learn, geometric mean", "1"): mean("one tree"),
        ("A forest's fit", "2"): mean("forest"),
        ("Its predictions", "2"): mean("forest, predict"),
        ("500,000 rows, peak GB", "under 4"): max(peaks, default=None),
    }
