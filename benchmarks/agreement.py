"""``python -m benchmarks.agreement`` compares answers with scikit-learn's on every shared set."""

import itertools

import numpy as np
from sklearn import svm
from sklearn.metrics.pairwise import rbf_kernel

import jaxlearn as jl
from benchmarks.datasets import CLASSIFICATION, split

SETS = ("heart", *CLASSIFICATION, "california")
# A regression "agrees" on a row when it is this close, in standard deviations of the target.
_CLOSE = 0.01


def _quadratic(points, coef, gamma):
    points, coef = points[coef != 0].astype(float), coef[coef != 0].astype(float)
    blocks = np.array_split(np.arange(len(coef)), len(coef) // 1000 + 1)
    return sum(coef[rows] @ rbf_kernel(points[rows], points, gamma) @ coef for rows in blocks) / 2


def _objective(X, y, support, dual_coef):
    """The dual objective in float64 from a model's coefficients, summed over pairs of classes."""
    gamma, dual_coef = 1 / (X.shape[1] * X.var(dtype=float)), np.asarray(dual_coef, float)
    X, y = X[np.asarray(support)], y[np.asarray(support)]
    if y.dtype.kind == "f":
        coef = dual_coef[0]
        return _quadratic(X, coef, gamma) - coef @ y + 0.1 * np.abs(coef).sum()
    total = 0
    for (i, lower), (j, higher) in itertools.combinations(enumerate(np.unique(y)), 2):
        coef = dual_coef[j - 1] * (y == lower) + dual_coef[i] * (y == higher)
        total += _quadratic(X, coef, gamma) - np.abs(coef).sum()
    return total


def compare(name, C, limit=None):
    """The share of held-out rows that agree, and the relative difference of the dual objectives."""
    X, y, X_test, _ = split(name, limit)
    X_test, machine = X_test[:limit], "SVR" if y.dtype.kind == "f" else "SVC"
    ours, theirs = (getattr(library, machine)(C=C).fit(X, y) for library in (jl, svm))
    agreement = np.mean(np.abs(np.asarray(ours.predict(X_test)) - theirs.predict(X_test)) < _CLOSE)
    expected = _objective(X, y, theirs.support_, theirs.dual_coef_)
    return agreement, abs(_objective(X, y, ours.support, ours.dual_coef) / expected - 1)


if __name__ == "__main__":
    print("| Set | C | Rows that agree | Difference in objective |\n|---|---|---|---|")
    for name, C in itertools.product(SETS, (1.0, 10.0)):
        print("| {} | {:g} | {:.2%} | {:.0e} |".format(name, C, *compare(name, C)), flush=True)
