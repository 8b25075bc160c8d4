"""Nearest neighbours and naive Bayes against scikit-learn and faiss: a fit and its predictions."""

from functools import partial
from statistics import geometric_mean

import numpy as np
from sklearn import naive_bayes, neighbors

import jaxlearn as jl
from benchmarks.datasets import score_of, split
from benchmarks.harness import OURS, Case
from benchmarks.networks import SETS, SKLEARN, UNSEEN

BAYES = ("GaussianNB", "MultinomialNB", "BernoulliNB", "CategoricalNB")


def _fit_and_predict(learner, X, y, new):
    return learner.fit(X, y).predict(new)


def _faiss(X, y, new):
    import faiss

    found = y[faiss.knn(new, X, 5)[1]]
    if y.dtype.kind == "f":
        return found.mean(axis=1)
    classes = np.unique(y)
    return classes[(found[:, :, None] == classes).sum(axis=1).argmax(axis=1)]


def neighbours(data):
    X, y, new, truth = split(data)
    name = "KNeighborsRegressor" if y.dtype.kind == "f" else "KNeighborsClassifier"
    learners = {OURS: getattr(jl, name)(), SKLEARN: getattr(neighbors, name)(n_jobs=-1)}
    calls = {who: partial(_fit_and_predict, own, X, y, new) for who, own in learners.items()}
    return calls | {
        "faiss": partial(_faiss, X, y, new)
    }, lambda _, found: f"{score_of(truth, found):.3f}"


def many_neighbours():
    X, y, *_ = split("synthetic-200000x16")
    call = partial(
        _fit_and_predict, jl.KNeighborsClassifier(), X[:100_000], y[:100_000], X[100_000:]
    )
    return {OURS: call}, lambda _, found: f"{score_of(y[100_000:], found):.3f}"


def bayes(name, data):
    X, y, new, truth = split(data)
    if name in ("MultinomialNB", "CategoricalNB"):
        X, new = (np.digitize(own, [-1, -0.5, 0, 0.5, 1]).astype("f4") for own in (X, new))
    options = {"min_categories": 6} if name == "CategoricalNB" else {}
    calls = {
        who: partial(_fit_and_predict, getattr(library, name)(**options), X, y, new)
        for who, library in ((OURS, jl), (SKLEARN, naive_bayes))
    }
    return calls, lambda _, found: f"{score_of(truth, found):.3f}"


def cases():
    for data in SETS + UNSEEN:
        yield Case("neighbours", data, partial(neighbours, data), cold=data == "letter", pause=0.1)
    yield Case("100,000 against 100,000", "neighbours", many_neighbours, cold=True)
    for name in BAYES:
        for data in SETS[:3]:
            yield Case("naive Bayes", f"{name}, {data}", partial(bayes, name, data), pause=0.1)


def summarise(results):
    """Each target beside its measured figure."""

    def mean(chosen):
        ratios = [r.speedup(SKLEARN) for r in results if chosen(r.case)]
        return ratios and geometric_mean(ratios)

    peaks = [r.peak_gb for r in results if r.case.name == "neighbours"]
    return {
        ("Neighbours against scikit-learn", "2"): mean(lambda case: case.name in SETS),
        ("100,000 against 100,000, peak GB", "under 1"): max(peaks, default=None),
        **{
            (f"{name} against scikit-learn", "1"): mean(lambda case, name=name: name in case.name)
            for name in BAYES
        },
    }
