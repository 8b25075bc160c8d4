"""Data for the tests of clustering."""

import jax
import numpy as np

KEY = jax.random.key(0)


def blobs(n=300, d=3, k=4, seed=0, gap=2.0):
    """Overlapping groups of different shapes, and the group of each row."""
    rng = np.random.default_rng(seed)
    group = np.arange(n) % k
    shapes = np.eye(d) + 0.5 * rng.normal(size=(k, d, d)) / np.sqrt(d)
    noise = np.einsum("nij,nj->ni", shapes[group], rng.normal(size=(n, d)))
    return (gap * rng.normal(size=(k, d))[group] + noise).astype(np.float32), group


def same_partition(first, second):
    first, second = np.asarray(first), np.asarray(second)
    return np.array_equal(first[:, None] == first, second[:, None] == second)
