"""The Cholesky factor of a matrix of any size."""

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from jaxlearn.core.distances import matmul

# A larger matrix goes by halves: the Cholesky of SciPy's OpenBLAS crashes at 16,384 rows.
_MOST_FACTORED = 8192


def cholesky(matrix: Float[Array, "*batch m m"]) -> Float[Array, "*batch m m"]:
    """The lower factor of a symmetric matrix, or NaN if it is not positive definite.

    It is in LAPACK's column order. One that passes between programs should travel transposed,
    which spares each of them a slow copy.
    """
    size = matrix.shape[-1]
    if size <= _MOST_FACTORED:
        return lax.linalg.cholesky(matrix.mT, symmetrize_input=False)
    head, tail = slice(size // 2), slice(size // 2, size)
    first = cholesky(matrix[..., head, head])
    below = lax.linalg.triangular_solve(
        first, matrix[..., tail, head], lower=True, transpose_a=True
    )
    second = cholesky(matrix[..., tail, tail] - matmul(below, below.mT))
    return jnp.block([[first, jnp.zeros_like(below.mT)], [below, second]])
