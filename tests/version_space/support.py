"""Cones for the tests. All go in as kernel matrices of one size, so each learner compiles once."""

import jax
import numpy as np

import jaxlearn as jl
from benchmarks import numpy_loops as loops

SIZE, KEY = 40, jax.random.key(0)
FIXTURE = np.array([[1.0, 0, 0], [1, 2, 0], [1, -1, -3]]), np.array([1, 1, -1])


def fit(kind, K, y, ridge=0.0, bias=1.0, key=KEY, weight=None, **settings):
    """A model of up to `SIZE` rows, which are padded with absent ones."""
    spare = SIZE - len(y)
    learner = kind(jl.kernels.Precomputed(), ridge=ridge, bias=bias, classes=(-1, 1), **settings)
    weight = np.pad(np.ones(len(y)) if weight is None else weight, (0, spare))
    return learner.fit(
        np.pad(K, (0, spare)), np.pad(y, (0, spare), "edge"), sample_weight=weight, key=key
    )


def scores(model, K):
    return np.asarray(model.decision_function(np.pad(K, [(0, 0), (0, SIZE - K.shape[1])])))


def alpha(model, y):
    """The coefficients by training row, with the digits beyond float32 if the model has them."""
    coef = np.zeros(max(SIZE, len(y)))
    coef[np.asarray(model.support)] = model.dual_coef[0]
    if model.tail is not None:
        coef += model.tail.coef[:, 0]
    return coef[: len(y)] * y


def single(K):
    """The values that reach a float32 fit."""
    return K.astype(np.float32).astype(float)


def noisy(seed, n=SIZE, gamma=0.5):
    """An RBF matrix of overlapping classes, and their labels."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, 4))
    y = np.where(X[:, 0] + X[:, 1] * X[:, 2] + 0.5 * rng.normal(size=n) > 0, 1, -1)
    y[:2] = -1, 1
    return single(loops.rbf(X, X, gamma)), y


def separable(seed, n, features=3):
    """Small whole numbers that a plane through the origin separates, so that K is exact."""
    rng = np.random.default_rng(seed)
    X, normal = rng.integers(-9, 10, (20 * n, features)), rng.normal(size=features)
    X = X[np.abs(X @ normal) > 0.5 * np.linalg.norm(normal)][:n].astype(float)
    y = np.resize([1, -1], n)
    return X * (np.sign(X @ normal) * y)[:, None], y


def bayes_point(X, y):
    """In three dimensions: the walls' normals, each times the length of its side of the polygon."""
    normals = y[:, None] * X / np.linalg.norm(X, axis=1, keepdims=True)
    normals, total = np.unique(normals.round(12) + 0, axis=0), np.zeros(3)
    for i, normal in enumerate(normals):
        first, second = np.linalg.svd(normal[None])[2][1:]
        # Each other wall leaves half of this wall's circle, centred on these angles.
        others = np.delete(normals, i, axis=0)
        angles = np.sort(np.arctan2(others @ second, others @ first))
        widest_gap = np.max(np.diff(angles, append=angles[0] + 2 * np.pi))
        total += max(widest_gap - np.pi, 0) * normal
    return total / np.linalg.norm(total)


def degrees(first, second):
    cosine = first @ second / np.linalg.norm(first) / np.linalg.norm(second)
    return np.degrees(np.arccos(min(cosine, 1)))
