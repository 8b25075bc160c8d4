"""Small data sets, and probes of compiled programs."""

import contextlib
import re

import jax
import numpy as np
import pytest

from benchmarks import datasets

needs_data = pytest.mark.skipif(not datasets.FOLDER.is_dir(), reason="no shared data")


def col(*values):
    return np.array(values, float)[:, None]


def problem(n=60, classes=2, seed=0, features=3):
    """Overlapping classes of equal size, or a noisy real target if `classes` is 0."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, features)).astype(np.float32)
    signal = np.sin(1.5 * X[:, 0]) + X[:, 1] * (1 + X[:, -1] / 2) + 0.3 * rng.normal(size=n)
    if not classes:
        return X, signal.astype(np.float32)
    return X, np.argsort(np.argsort(signal)) * classes // n


def assert_close(actual, expected, atol=0.0, rtol=0.0):
    """Like NumPy's, but shapes must match and NaN never passes."""
    actual, expected = np.asarray(actual), np.asarray(expected)
    assert actual.shape == expected.shape
    np.testing.assert_allclose(actual, expected, atol=atol, rtol=rtol, equal_nan=False)


def central_difference(function, point, direction, step=1e-5):
    def moved(sign):
        return float(function(jax.tree.map(lambda p, d: p + sign * step * d, point, direction)))

    return (moved(1) - moved(-1)) / (2 * step)


def inner(first, second):
    pairs = zip(jax.tree.leaves(first), jax.tree.leaves(second), strict=True)
    return sum(float(np.vdot(a, b)) for a, b in pairs)


@contextlib.contextmanager
def compilations():
    """Collects the names of the programs that are compiled inside the block."""
    names = []

    def listen(event, _seconds, fun_name="", **_):
        if event.endswith("jaxpr_to_mlir_module_duration"):
            names.append(fun_name)

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        yield names
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)


def largest_array(function, *arguments):
    """The number of elements in the largest array that the lowered program mentions."""
    text = jax.jit(function).lower(*arguments).as_text()
    shapes = set(re.findall(r"tensor<((?:\d+x)+)", text))
    return max(np.prod([int(size) for size in shape.split("x")[:-1]]) for shape in shapes)
