import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxlearn.core.float64 import in_float64, rounded
from tests.support import assert_close

INDEX, PLATFORMS = np.arange(8), ("cpu", "cuda", "tpu")


def solve(shift, scale):
    """A Hilbert system, of which float32 keeps no digit, and steps that a bare switch breaks."""
    matrix = 1 / (INDEX[:, None] + INDEX[None] + shift)
    largest = jnp.argmax(jnp.linalg.eigh(matrix)[0])
    return jnp.linalg.solve(matrix, scale * jnp.ones(8)), largest


def total(shift, scale):
    solution, largest = solve(shift, scale)
    return jnp.sum(solution) + largest


def widened(shift, scale):
    """Two calls, with a solution between them whose entries cancel to one part in 10,000."""
    solution, largest = in_float64(solve, shift, scale)
    return rounded(in_float64(jnp.sum, solution)) + largest


def scanned(function):
    return lambda shift, scale: jnp.sum(jax.lax.map(lambda s: function(s, scale) ** 2, shift[None]))


TRANSFORMS = {
    "plain": lambda f: f,
    "jit": jax.jit,
    "vmap": lambda f: lambda a, b: jax.jit(jax.vmap(f, (0, None)))(jnp.stack([a, 2 * a]), b),
    "forward": lambda f: jax.jit(jax.jacfwd(f, (0, 1))),
    "reverse": lambda f: jax.jit(jax.grad(jax.checkpoint(f), (0, 1))),
    "second": lambda f: jax.jit(jax.hessian(scanned(f))),
    "export": lambda f: lambda *x: jax.export.export(jax.jit(f), platforms=PLATFORMS)(*x).call(*x),
    "reverse twice": lambda f: jax.jit(jax.grad(jax.grad(scanned(f)))),
}


@pytest.mark.parametrize("transform", TRANSFORMS.values(), ids=TRANSFORMS)
def test_every_transform_gives_the_float64_answer_in_float32(transform):
    actual = transform(widened)(jnp.float32(1.5), jnp.float32(2))
    with jax.enable_x64(True):
        expected = transform(total)(jnp.float64(1.5), jnp.float64(2))
    assert all(leaf.dtype == np.float32 for leaf in jax.tree.leaves(actual))
    assert_close(actual, expected, rtol=1e-4)
    assert not jax.enable_x64.value


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_working_precision_is_kept_when_float64_is_on(dtype, float64):
    result = jax.jit(widened)(dtype(1.5), dtype(2))
    assert result.dtype == dtype
    assert_close(result, total(1.5, 2.0), rtol=1e-4)
