"""The linear system of a set of free coefficients, solved by factoring its matrix."""

import jax.numpy as jnp
from jax import lax
from jax.scipy.linalg import lu_factor, lu_solve
from jaxtyping import Array, Bool, Float, Int

from jaxlearn.core.distances import matmul
from jaxlearn.solvers.problem import Gram

_REFINEMENTS = 3


def solve_dense(
    gram: Gram,
    rows: Int[Array, " m"],
    ridge: Float[Array, " m"],
    free: Bool[Array, " m"],
    target: Float[Array, " m"],
    total: Float[Array, ""] | None,
) -> tuple[Float[Array, " m"], Float[Array, ""], Float[Array, " m"]]:
    """Solve ``(K + ridge) coef + bias = target`` on the `free` rows, with ``sum(coef) = total``.

    Other coefficients are 0, and so is the bias if `total` is None. Returns the coefficients, the
    bias, and ``(K + ridge) coef`` on every row.

    Duplicate rows make the matrix singular, so a slightly raised diagonal is factored and the
    answer refined against the true one. LU rather than Cholesky takes indefinite kernels too.
    """
    size, has_bias = len(rows), total is not None
    matrix = gram.block(rows, rows)
    diagonal = jnp.abs(gram.diagonal[rows])
    typical = jnp.sum(diagonal * free) / jnp.maximum(jnp.sum(free), 1)
    typical = jnp.where(typical > 0, typical, 1)
    jitter = 8 * jnp.finfo(matrix.dtype).eps * jnp.maximum(diagonal, typical)

    # The last row and column hold the bias, scaled to the size of the other entries.
    border = jnp.append(free * (typical * has_bias), 0)
    lift = jnp.append(jnp.where(free, ridge + jitter, typical), typical * ~jnp.any(border > 0))
    inside, position = jnp.append(free, False), jnp.arange(size + 1)
    last, same = position == size, position[:, None] == position[None]
    system = jnp.where(inside[:, None] & inside[None], jnp.pad(matrix, (0, 1)), same * 0.0)
    system += same * lift[None] + last[:, None] * border[None] + border[:, None] * last[None]
    factors = lu_factor(system)

    def refine(_: Array, now: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        coef, bias, pull = now
        missing = 0 if total is None else typical * (total - jnp.sum(coef))
        change = lu_solve(factors, jnp.append(jnp.where(free, target - pull - bias, 0), missing))
        coef = coef + jnp.where(free, change[:-1], 0)
        return coef, bias + typical * change[-1] * has_bias, matmul(matrix, coef) + ridge * coef

    zero = jnp.zeros_like(target)
    return lax.fori_loop(0, _REFINEMENTS, refine, (zero, zero[0], zero))
