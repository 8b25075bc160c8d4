"""``python -m benchmarks.scores [name ...]``: held-out scores beside scikit-learn's, over seeds."""

import sys
import warnings

import jax
import numpy as np
from sklearn import ensemble, neural_network

import jaxlearn as jl
from benchmarks import networks
from benchmarks.agreement import SETS
from benchmarks.datasets import held_out_score, split

KINDS = ("RandomForest", "GradientBoosting", "Bagging", "AdaBoost", "MLP")
# Few held-out rows need more seeds. Wide rows are cut down, to keep the peers' time in minutes.
SEEDS = {"heart": 30, "banana": 10, "spambase": 10, "satellite": 10}
MLP_SEEDS = {"california": 15}
LIMITS = {"fashion": 2000, "adult": 20_000, "shuttle": 20_000}


def compare(kind, data):
    """The mean scores, and the standard error of their difference. Each seed has its own split."""
    name, scores = kind + ("Regressor" if data == "california" else "Classifier"), []
    peer = getattr(neural_network if kind == "MLP" else ensemble, name.replace("Grad", "HistGrad"))
    for seed in range((MLP_SEEDS if kind == "MLP" else SEEDS).get(data, 3)):
        X, y, *held_out = split(data, None if kind == "MLP" else LIMITS.get(data), seed)
        models = (
            getattr(jl, name)().fit(X, y, key=jax.random.key(seed)),
            peer(random_state=seed).fit(X, y),
        )
        scores.append([held_out_score(model, *held_out) for model in models])
    return *np.mean(scores, axis=0), np.std(np.diff(scores), ddof=1) / len(scores) ** 0.5


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    print("| Learner | Set | jaxlearn | scikit-learn | Standard error |\n|---|---|---|---|---|")
    for kind in sys.argv[1:] or KINDS:
        for data in networks.SETS if kind == "MLP" else SETS[: -1 if kind == "AdaBoost" else None]:
            print(
                "| {} | {} | {:.4f} | {:.4f} | {:.4f} |".format(kind, data, *compare(kind, data)),
                flush=True,
            )
