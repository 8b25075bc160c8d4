"""The linear system of a set of free coefficients, solved by factoring its matrix."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jax.scipy.linalg import lu_factor, lu_solve
from jaxtyping import Array, Bool, Float, Int

from jaxlearn.core.distances import matmul
from jaxlearn.solvers.problem import Box, Gram, Problem

_REFINEMENTS = 3


class Factored(NamedTuple):
    """The system ``(K + ridge) coef + bias = target`` on the `free` rows, with a given sum.

    Duplicate rows make the matrix singular, so a slightly raised diagonal is factored and each
    answer refined against the true one. LU rather than Cholesky takes indefinite kernels too.
    """

    matrix: Float[Array, "m m"]
    ridge: Float[Array, " m"]
    free: Bool[Array, " m"]
    # The size of a typical entry, to which the row and column of the bias are scaled.
    unit: Float[Array, ""]
    factors: tuple[Array, Array]

    def solve(self, target: Array, total: Array | None) -> tuple[Array, Array, Array]:
        """The coefficients, the bias, and ``(K + ridge) coef`` on every row.

        Coefficients that are not free are 0, and so is the bias if `total` is None.
        """

        def refine(_: Array, now: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            coef, bias, pull = now
            missing = 0 if total is None else self.unit * (total - jnp.sum(coef))
            error = jnp.append(jnp.where(self.free, target - pull - bias, 0), missing)
            change = lu_solve(self.factors, error)
            coef += jnp.where(self.free, change[:-1], 0)
            bias += self.unit * change[-1]
            return coef, bias, matmul(self.matrix, coef) + self.ridge * coef

        zero = jnp.zeros_like(target)
        return lax.fori_loop(0, _REFINEMENTS, refine, (zero, zero[0], zero))


def factorise(
    gram: Gram,
    rows: Int[Array, " m"],
    ridge: Float[Array, " m"],
    free: Bool[Array, " m"],
    has_bias: bool,
) -> Factored:
    """Factor the system of the `free` ones among `rows`."""
    matrix, diagonal = gram.block(rows, rows), jnp.abs(gram.diagonal[rows])
    unit = jnp.sum(diagonal * free) / jnp.maximum(jnp.sum(free), 1)
    unit = jnp.where(unit > 0, unit, 1)
    jitter = 8 * jnp.finfo(matrix.dtype).eps * jnp.maximum(diagonal, unit)

    border = jnp.append(free * (unit * has_bias), 0)
    lift = jnp.append(jnp.where(free, ridge + jitter, unit), unit * ~jnp.any(border > 0))
    inside, position = jnp.append(free, False), jnp.arange(len(rows) + 1)
    last, same = position == len(rows), position[:, None] == position[None]
    system = jnp.where(inside[:, None] & inside[None], jnp.pad(matrix, (0, 1)), 0)
    system += same * lift[None] + last[:, None] * border[None] + border[:, None] * last[None]
    # It is symmetric, and its transpose is already in the column order that LAPACK wants.
    return Factored(matrix, ridge, free, unit, lu_factor(system.T))


def factorise_all(gram: Gram, problem: Problem) -> Factored:
    """Factor a problem in which every row that is present is free."""
    ridge, has_bias = Box.of(problem).ridge, problem.total is not None
    return factorise(gram, problem.rows, ridge, problem.weight > 0, has_bias)
