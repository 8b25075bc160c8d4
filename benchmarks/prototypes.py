"""Prototype classifiers against sklvq, artlib and a NumPy loop."""

import warnings
from functools import partial
from statistics import geometric_mean

import jax
import numpy as np
from scipy.spatial.distance import cdist
from sklearn.utils.validation import validate_data

import jaxlearn as jl
from benchmarks.datasets import split
from benchmarks.harness import OURS, Case

KEY = jax.random.key(0)


def sklvq_learner(name, **options):
    """sklvq calls a method that scikit-learn has since made a function."""
    import sklvq

    peer = getattr(sklvq, name)(random_state=0, **options)
    peer._validate_data = lambda X, y, **_: validate_data(peer, X, y)
    return peer


def lvq_loop(X, y, prototypes, classes, rates, variant="lvq1", window=0.3, epsilon=0.2):
    """Kohonen's rules with a pass in order for each of the `rates`, and our guard on a pass."""
    prototypes = np.array(prototypes, float)
    for rate in rates:
        before = prototypes.copy()
        for row, label in zip(X, y, strict=True):
            distances = np.linalg.norm(prototypes - row, axis=1)
            pair = np.argsort(distances)[:2]
            signs = np.where(classes[pair] == label, 1.0, -1.0)
            if variant == "lvq1":
                signs[1] = 0
            elif signs[0] == signs[1]:
                signs = epsilon * (signs > 0) * (variant == "lvq3")
            elif distances[pair[0]] / distances[pair[1]] <= (1 - window) / (1 + window):
                continue
            prototypes[pair] += rate * signs[:, None] * (row - prototypes[pair])
        old, new = (_accuracy(X, y, own, classes) for own in (before, prototypes))
        prototypes = before if variant != "lvq1" and new < old else prototypes
    return prototypes


def _accuracy(X, y, prototypes, classes):
    return np.mean(classes[cdist(X, prototypes).argmin(axis=1)] == y)


def glvq(data, count, metric):
    """sklvq with its default solver, and with its L-BFGS."""
    X, y, X_test, y_test = split(data)
    calls = {OURS: partial(jl.GLVQ(count, metric=metric).fit, X, y, key=KEY)}
    kind = "GLVQ" if metric == "euclidean" else "GMLVQ"
    for name, solver in (("sklvq", "steepest-gradient-descent"), ("sklvq, L-BFGS", "lbfgs")):
        peer = sklvq_learner(kind, prototype_n_per_class=count, solver_type=solver)
        calls[name] = partial(peer.fit, X.astype(float), y)

    def judge(name, model):
        if name == OURS:
            return f"{np.mean(model.predict(X_test) == y_test):.3f}"
        omega = getattr(model, "omega_", np.eye(X.shape[1])).T
        classes = model.classes_[model.prototypes_labels_]
        return f"{_accuracy(X_test @ omega, y_test, model.prototypes_ @ omega, classes):.3f}"

    return calls, judge


def lvq(data, count, variant):
    """The loop starts where we do."""
    X, y, X_test, y_test = split(data)
    learner = jl.LVQ(count, variant=variant)
    start = learner.finish(learner.init(X, y, key=KEY), X, y)
    classes = start.prototype_labels
    rates = np.geomspace(learner.learning_rate, learner.final_learning_rate, learner.max_iter)
    calls = {
        OURS: lambda: learner.fit(X, y, key=KEY).prototypes,
        "NumPy loop": partial(lvq_loop, X, y, start.prototypes, classes, rates, variant),
    }
    return calls, lambda _, found: f"{_accuracy(X_test, y_test, found, classes):.3f}"


def artmap(data, rows):
    """A fit, and predictions of 1,000 rows."""
    import artlib
    from artlib.optimized.backends.cpp.FuzzyARTMAP import FuzzyARTMAP

    X, y, X_test, y_test = split(data, rows)
    X_test, y_test = np.clip(X_test[:1000], X.min(axis=0), X.max(axis=0)), y_test[:1000]

    def peer(model):
        model.fit(model.prepare_data(X), y)
        return model.predict(model.prepare_data(X_test))

    calls = {
        OURS: lambda: jl.FuzzyARTMAP().fit(X, y).predict(X_test),
        "artlib": lambda: peer(artlib.SimpleARTMAP(artlib.FuzzyART(0.75, 1e-3, 1.0))),
        "artlib, C++": lambda: peer(FuzzyARTMAP(0.75, 1e-3, 1.0)),
    }
    return calls, lambda _, labels: f"{np.mean(labels == y_test):.3f}"


def cases():
    warnings.simplefilter("ignore")
    for data, count, metric in (
        ("satellite", 1, "euclidean"),
        ("letter", 1, "euclidean"),
        ("magic", 4, "euclidean"),
        ("spambase", 2, "euclidean"),
        ("satellite", 1, "matrix"),
        ("heart", 1, "euclidean"),
        ("digits", 3, "euclidean"),
    ):
        build = partial(glvq, data, count, metric)
        yield Case("GLVQ", f"{data}, {count}, {metric}", build, cold=data == "letter", pause=0.15)
    for variant in ("lvq1", "lvq2.1", "lvq3"):
        yield Case("LVQ", f"{variant}, satellite, 5", partial(lvq, "satellite", 5, variant))
    for data in ("satellite", "letter"):
        yield Case("FuzzyARTMAP", f"{data}, 4000", partial(artmap, data, 4000))


def summarise(results):
    """Each target beside its measured figure."""

    def mean(peer):
        ratios = [result.speedup(peer) for result in results if result.case.table == "GLVQ"]
        return ratios and geometric_mean(ratios)

    return {
        ("GLVQ against sklvq's defaults", "10"): mean("sklvq"),
        ("The same against the faster of its two solvers", "10"): mean(None),
    }
