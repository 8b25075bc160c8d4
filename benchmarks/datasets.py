"""The data that benchmarks and tests read: files in ``../shared/data``, and synthetic sets."""

import functools
import os
from pathlib import Path

import numpy as np

FOLDER = Path(os.environ.get("JAXLEARN_DATA", Path(__file__).parents[2] / "shared" / "data"))
CLASSIFICATION = (
    "banana", "spambase", "satellite", "magic", "letter", "shuttle", "fashion", "adult",
)  # fmt: skip


def _standardise(values):
    deviation = values.std(axis=0)
    return ((values - values.mean(axis=0)) / np.where(deviation > 0, deviation, 1)).astype("f4")


def _synthetic(rows, features):
    """Two classes on either side of a wavy surface, with a little label noise."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(rows * 5 // 4, features))
    score = np.sin(2 * X[:, 0]) + X[:, 1] * X[:, 2] + X[:, 3] + 0.2 * rng.normal(size=len(X))
    return X, (score > 0).astype(int)


def _read(name):
    if name.startswith("synthetic"):
        return _synthetic(*map(int, name.split("-")[1].split("x")))
    if name == "digits":
        from sklearn.datasets import load_digits

        return load_digits(return_X_y=True)
    if name == "heart":
        table = np.loadtxt(FOLDER / "heart.csv", delimiter=",", skiprows=1)
        return table[:, :-1], table[:, -1].astype(int)
    with np.load(FOLDER / f"{name}.npz", allow_pickle=False) as file:
        return file["X"], file["y"]


@functools.lru_cache(maxsize=1)
def split(name, limit=None, seed=0):
    """Shuffled, standardised float32 rows: 80% to train, at most `limit`, and 20% to test."""
    X, y = _read(name)
    order = np.random.default_rng(seed).permutation(len(X))
    X, y = _standardise(X[order].astype(float)), y[order]
    y = _standardise(y) if y.dtype.kind == "f" else y
    cut = len(X) * 4 // 5
    return X[:cut][:limit], y[:cut][:limit], X[cut:], y[cut:]


def score_of(truth, predicted):
    """The accuracy, or for a real target R²."""
    predicted = np.asarray(predicted)
    if truth.dtype.kind == "f":
        return 1 - np.mean((truth - predicted) ** 2, dtype=float) / truth.var(dtype=float)
    return np.mean(truth == predicted)


def held_out_score(model, X, y):
    return score_of(y, model.predict(X))
