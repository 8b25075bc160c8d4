"""A point of the primal problem: the rows' losses there, and the Newton system."""

from typing import NamedTuple

import jax.numpy as jnp
from jax.scipy.linalg import cho_solve
from jaxtyping import Array, Bool, Float, Int

from jaxlearn.core.cholesky import cholesky
from jaxlearn.core.distances import matmul
from jaxlearn.core.masks import selected_first
from jaxlearn.kernels.base import Kernel
from jaxlearn.solvers.basis import Basis
from jaxlearn.solvers.problem import Problem


class Primal(NamedTuple):
    """A point, and where it stands.

    Attributes:
        weights: The weight of each basis function, and then the bias less `offset`.
        errors: Each row's target less its score.
        scale: The size of a typical target.
        softness: The ridge that a row of weight 1 has at least.
        record: The shortest Newton step at this softness.
        stalled: The steps since that one.
        sample: How many rows estimate the Hessian.
    """

    weights: Float[Array, " m"]
    errors: Float[Array, " n"]
    offset: Float[Array, ""]
    scale: Float[Array, ""]
    softness: Float[Array, ""]
    record: Float[Array, ""]
    stalled: Int[Array, ""]
    sample: Float[Array, ""]


def ridge_of(problem: Problem, softness: Array) -> Float[Array, " n"]:
    """Each row's ridge at weight 1."""
    return jnp.where(problem.ridge > 0, problem.ridge, softness)


def pull_of(problem: Problem, errors: Array, softness: Array) -> tuple[Array, Bool[Array, " n"]]:
    """Each row's dual coefficient for a unit of weight, and whether it is between its bounds."""
    beyond = jnp.abs(errors) >= problem.epsilon
    wanted = jnp.where(beyond, errors - jnp.sign(errors) * problem.epsilon, 0)
    wanted /= ridge_of(problem, softness)
    low, high = wanted <= problem.lower, wanted >= problem.upper
    pull = jnp.where(low, problem.lower, jnp.where(high, problem.upper, wanted))
    return pull, beyond & ~low & ~high


def data_gradient(basis: Basis, problem: Problem, bias: Array, coef: Array, used: Array) -> Array:
    """The gradient without the metric's part. Only the `used` rows have a coefficient."""
    order, count = selected_first(used)
    along = -basis.total(problem.rows[order], count, coef[order])
    return along.at[-1].set(bias if problem.total is None else problem.total + along[-1])


def scores_of(basis: Basis, problem: Problem, weights: Array) -> Float[Array, " n"]:
    """The score of each row, less the offset."""
    return basis.scores(problem.rows, problem.size, weights[:-1]) + weights[-1]


def bias_corner(problem: Problem, point: Primal, count: Int[Array, ""]) -> Float[Array, ""]:
    """What stands in for the bias's curvature if there is no bias, or no row has any. Else 0."""
    largest = curvature_of(problem, point)[1]
    return jnp.ones_like(largest) if problem.total is None else largest * (count == 0)


def solve_system(
    kernel: Kernel, row: Array, products: Array, corner: Array, weights: Array, right: Array
) -> tuple[Array, Array, Array]:
    """The inverse Hessian times ``right + metric @ weights``, and its squared norms in the two.

    A positive `corner` parts the bias from the other unknowns.
    """
    metric = jnp.pad(kernel.basis_metric(row), (0, 1))
    matrix, right = metric + products, right + matmul(metric, weights)
    last = jnp.arange(len(right)) == len(right) - 1
    matrix = jnp.where((corner > 0) & (last[:, None] | last[None]), jnp.diag(last * corner), matrix)
    damping = jnp.diagonal(matrix) * (2 * len(matrix) * jnp.finfo(matrix.dtype).eps)
    factor = (cholesky(matrix + jnp.diag(damping)), True)
    solution = cho_solve(factor, right + damping * cho_solve(factor, right))
    return solution, matmul(solution, right), matmul(solution, matmul(metric, solution))


def curvature_of(problem: Problem, point: Primal) -> tuple[Float[Array, " n"], Float[Array, ""]]:
    """The second derivative of each row's loss, and the most that it could be."""
    full = problem.weight / ridge_of(problem, point.softness)
    free = pull_of(problem, point.errors, point.softness)[1]
    return jnp.where(free, full, 0), jnp.where(jnp.max(full) > 0, jnp.max(full), 1)
