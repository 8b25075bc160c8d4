"""Every classifier in the library, on the same folds of the Wisconsin breast cancer data.

Usage: python examples/compare_classifiers.py. It takes a few minutes, mostly to compile.
"""

import inspect
import warnings

import equinox as eqx
import jax
import numpy as np
from sklearn.datasets import load_breast_cancer

import jaxlearn as jl

key = jax.random.key(0)
X, y = load_breast_cancer(return_X_y=True)
quartiles = np.sum(X[..., None] > np.quantile(X, [0.25, 0.5, 0.75], axis=0).T, axis=2)

NEEDS = {
    "NetworkClassifier": [eqx.nn.MLP(X.shape[1], 1, 32, 2, key=key)],
    **{name: [jl.SVC()] for name in ("Calibrated", "OneVsOne", "OneVsRest")},
}
scores = {}
for name in jl.__all__:
    kind = getattr(jl, name)
    if not hasattr(kind, "fit") or "classes" not in inspect.signature(kind).parameters:
        continue
    learner, rows = kind(*NEEDS.get(name, ())), X
    if hasattr(learner, "fit_transform"):  # A selector takes labels too.
        continue
    if name in ("MultinomialNB", "CategoricalNB"):  # These take counts, or categories.
        rows = quartiles
    else:
        learner = jl.Pipeline(jl.StandardScaler(), learner)
    with warnings.catch_warnings(action="ignore", category=jl.ConvergenceWarning):
        scores[name] = jl.cross_validate(learner, rows, y, cv=5, key=key)["test_score"]

print("| Classifier | Accuracy | Standard error |\n|---|---|---|")
for name, own in sorted(scores.items(), key=lambda item: -item[1].mean()):
    print(f"| `{name}` | {own.mean():.1%} | {own.std(ddof=1) / len(own) ** 0.5:.1%} |")
