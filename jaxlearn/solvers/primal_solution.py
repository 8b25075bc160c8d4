"""From the primal solver's last point to a solution that can be differentiated.

The coefficients are unknowns beside the weights. On a rounded corner a coefficient is a tiny error
over a tinier ridge, so deriving it from the weights would cost float32 most of its digits.
"""

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from jaxlearn.core.batching import one_by_one_on_cpu
from jaxlearn.core.distances import matmul
from jaxlearn.core.float64 import in_float64, rounded
from jaxlearn.core.implicit import implicit_solution, known_value
from jaxlearn.core.masks import selected_first, unpermute
from jaxlearn.solvers.basis import Basis
from jaxlearn.solvers.primal_point import (
    Primal,
    bias_corner,
    curvature_of,
    data_gradient,
    pull_of,
    ridge_of,
    scores_of,
    solve_system,
)
from jaxlearn.solvers.problem import Problem
from jaxlearn.solvers.solution import Solution


def _errors(inputs: tuple) -> Float[Array, " n"]:
    basis, problem, weights, offset = inputs
    return (problem.target - offset) - scores_of(basis, problem, weights)


def _conditions(solution: tuple[Array, Array], inputs: tuple) -> tuple[Array, Array]:
    """The gradient in the weights, and for each row the equation of its coefficient."""
    (weights, coef), (basis, problem, point, used) = solution, inputs
    errors = known_value(_errors, point.errors, (basis, problem, weights, point.offset))
    pull, free = pull_of(problem, errors, point.softness)
    free &= problem.weight > 0
    pinned = problem.weight * jnp.where(free, 0, pull)
    ridge = ridge_of(problem, point.softness) / jnp.where(free, problem.weight, 1)
    balance = errors - problem.epsilon * jnp.sign(point.errors) - ridge * coef
    gradient = data_gradient(basis, problem, weights[-1], jnp.where(free, coef, pinned), used)
    gradient += jnp.pad(matmul(basis.metric, weights[:-1]), (0, 1))
    return gradient, jnp.where(free, balance, coef - pinned)


def _eliminate(
    basis: Basis, free: tuple, products: Array, corner: Array, right: Array, by_row: Array
) -> tuple[Array, Array]:
    """Solve for the weights, and then for the coefficients of the free rows."""
    rows, count, curvature = free
    pushed = basis.total(rows, count, curvature * by_row)
    right -= pushed.at[-1].multiply(corner == 0)
    weights = solve_system(basis.kernel, basis.X[:1], products, corner, 0 * right, right)[0]
    scores = basis.scores(rows, count, weights[:-1]) + weights[-1] * (corner == 0)
    return weights, -curvature * (by_row + scores)


@one_by_one_on_cpu
def _solve_conditions(inputs: tuple, right: tuple[Array, Array]) -> tuple[Array, Array]:
    """Apply the inverse of the Jacobian of `_conditions`."""
    basis, problem, point, _ = inputs
    curvature = curvature_of(problem, point)[0]
    order, count = selected_first(curvature > 0)
    free = (problem.rows[order], count, curvature[order])
    system = (basis, free, basis.outer_products(*free), bias_corner(problem, point, count))
    weights, coef = rounded(in_float64(_eliminate, *system, right[0], right[1][order]))
    return weights, jnp.where(curvature > 0, unpermute(coef, order), right[1])


def conclude(basis: Basis, problem: Problem, point: Primal) -> Solution:
    """The solution at `point`, with derivatives in `basis` and `problem`."""
    pull, free = pull_of(*lax.stop_gradient((problem, point.errors, point.softness)))
    used = ((pull != 0) | free) & (jnp.arange(len(pull)) < problem.size)
    weights, coef = implicit_solution(
        _conditions,
        lambda _, *rest: _solve_conditions(*rest),
        (point.weights, problem.weight * pull),
        (basis, problem, point, used),
    )
    squared_norm = matmul(weights[:-1], matmul(basis.metric, weights[:-1]))
    errors = known_value(_errors, point.errors, (basis, problem, weights, point.offset))
    pull = pull_of(problem, errors, point.softness)[0]
    loss = pull * errors - problem.epsilon * jnp.abs(pull) - problem.ridge * pull**2 / 2
    objective = -squared_norm / 2 - jnp.sum(problem.weight * loss)
    return Solution(coef, weights[-1] + point.offset, used, squared_norm, objective, weights[:-1])
