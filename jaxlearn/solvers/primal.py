"""Newton's method on the primal of a `Problem`, for kernels with few basis functions.

The unknowns are the weights of the basis and the bias, so a step costs a few passes over the rows.
A hinge has no curvature to follow. It gets a ridge, `softness`, which rounds its corner and shrinks
in stages until no margin is off by more than `tol`: LIBSVM's own condition for stopping.

Chapelle, *Training a support vector machine in the primal* (2007).
"""

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from jaxlearn.core.batching import one_by_one_on_cpu
from jaxlearn.core.driver import Iterate, running
from jaxlearn.core.float64 import in_float64, rounded
from jaxlearn.core.masks import count_true, selected_first
from jaxlearn.core.moments import weighted_mean
from jaxlearn.core.status import Status, flag, worst
from jaxlearn.kernels.base import Kernel
from jaxlearn.solvers.basis import Basis
from jaxlearn.solvers.primal_point import (
    Primal,
    bias_corner,
    curvature_of,
    data_gradient,
    pull_of,
    scores_of,
    solve_system,
)
from jaxlearn.solvers.problem import Problem, is_cone, target_units

_SHRINK = 0.2
# A stage ends when a full step would move the scores by this share of the violation. The last
# stage goes further, because rows on a corner, and rare features, hide part of what is left.
_SETTLED, _SETTLED_AT_LAST = 0.25, 0.05
# A Hessian is estimated from this many rows for each unknown, or as many as this work allows.
# A poor step doubles the sample, because a rare feature may be missing from it.
_SAMPLE, _HESSIAN_WORK = 16, 1.5e10
# A stage also ends after this many steps that get no shorter. A step counts for more if it meets
# few corners, and for half of all if it is exact, because only rounding can then stall it.
_PATIENCE = 96
_BISECTIONS = 24
# A corner sharper than this would hide the metric even from float64.
_NARROWEST = 1e-7


@one_by_one_on_cpu
def _newton(basis: Basis, problem: Problem, point: Primal, gradient: Array) -> tuple[Array, ...]:
    """`solve_system` with a sample of the rows that have curvature.

    It runs in float64, because a rounded corner is so sharp that float32 would lose the metric.
    """
    curvature, most = curvature_of(problem, point)[0], point.sample
    # Heavier rows are likelier to be drawn. The golden ratio spreads the draws evenly.
    chance = jnp.minimum(curvature * (most / jnp.sum(curvature)), 1)
    chance = jnp.where(count_true(curvature > 0) <= most, 1, chance)
    spread = jnp.arange(len(chance), dtype=jnp.uint32) * jnp.uint32(2654435769)
    drawn = (curvature > 0) & ((spread >> 8).astype(chance.dtype) < chance * 2.0**24)
    order, count = selected_first(drawn)
    curvature = jnp.where(drawn, curvature / chance, 0)[order]
    products = basis.outer_products(problem.rows[order], count, curvature)
    corner = bias_corner(problem, point, count)
    system = (basis.kernel, basis.X[:1], products, corner, point.weights, gradient)
    return rounded(in_float64(solve_system, *system))


def _sample_size(basis: Basis) -> float:
    return max(_SAMPLE * basis.size, _HESSIAN_WORK / basis.size**2)


@one_by_one_on_cpu
def _exact_step(basis: Basis, problem: Problem, point: Primal) -> Array:
    """Newton's step for least squares. One pass in float64 gives the Hessian and the gradient."""

    def solve(kernel: Kernel, row: Array, products: Array, corner: Array, weights: Array) -> Array:
        gradient = -products[-1, :-1]
        gradient = gradient.at[-1].set(jnp.where(corner > 0, weights[-1], gradient[-1]))
        return solve_system(kernel, row, products[:-1, :-1], corner, weights, gradient)[0]

    curvature = curvature_of(problem, point)[0]
    products = basis.outer_products(problem.rows, problem.size, curvature, point.errors)
    corner = bias_corner(problem, point, count_true(curvature > 0))
    return rounded(in_float64(solve, basis.kernel, basis.X[:1], products, corner, point.weights))


def _step_length(
    problem: Problem, point: Primal, change: Array, slope: Array, bend: Array
) -> Array:
    """The minimum along a direction that moves the scores by `change`.

    `slope` is the objective's at the start, and `bend` the curvature of its squared norm.
    """
    before = pull_of(problem, point.errors, point.softness)[0]

    def slope_at(length: Array) -> Array:
        after = pull_of(problem, point.errors - length * change, point.softness)[0]
        return slope + length * bend + jnp.sum(problem.weight * (before - after) * change)

    def halve(_: Array, ends: Array) -> Array:
        middle = jnp.mean(ends)
        return jnp.where((slope_at(jnp.exp2(middle)) < 0) == jnp.array([True, False]), middle, ends)

    return jnp.exp2(lax.fori_loop(0, _BISECTIONS, halve, jnp.array([-40, 24], slope.dtype))[0])


def _violation(problem: Problem, point: Primal) -> Float[Array, ""]:
    """How far the softness lets a score stray from where the true problem would hold it."""
    pull = pull_of(problem, point.errors, point.softness)[0]
    softened = (problem.weight > 0) & (problem.ridge == 0)
    return point.softness * jnp.max(jnp.where(softened, jnp.abs(pull), 0))


def _typical(values: Float[Array, " n"], weight: Float[Array, " n"]) -> Float[Array, ""]:
    """The geometric mean size of the values that are not 0. A few wild ones barely move it."""
    counts = weight * (values != 0)
    logs = jnp.log(jnp.where(counts > 0, jnp.abs(values), 1))
    return jnp.where(jnp.sum(counts) > 0, jnp.exp(weighted_mean(logs, counts)), 0)


def _rounding(basis: Basis, weights: Array) -> Float[Array, ""]:
    """That of a typical score."""
    return 2 * jnp.finfo(weights.dtype).eps * jnp.linalg.norm(weights * jnp.append(basis.sizes, 1))


def start(basis: Basis, problem: Problem, guess: Float[Array, " m"] | None) -> Iterate:
    """The first iterate: at the weights and the bias in `guess`, or at 0."""
    offset, scale = target_units(problem, 0.0)
    weights, errors = jnp.zeros(basis.size + 1, scale.dtype), problem.target - offset
    scale = jnp.minimum(scale, 4 * _typical(errors, problem.weight))
    width = 2 * jnp.where(scale > 0, scale, 1)
    if guess is not None:
        # The errors are only ever updated, so they would keep the rounding of a wild guess.
        moved = guess.at[-1].add(-offset)
        usable = jnp.any(guess != 0) & (_rounding(basis, moved) < 1e-4 * width)
        weights = jnp.where(usable, moved, 0)
        errors -= scores_of(basis, problem, weights)
        width *= jnp.where(usable, _SHRINK**2, 1)
    bound = jnp.max(jnp.maximum(problem.upper, -problem.lower))
    softness = width / jnp.where((bound > 0) & (bound < jnp.inf), bound, 1)
    sample = jnp.array(_sample_size(basis), scale.dtype)
    point = Primal(weights, errors, offset, scale, softness, scale + jnp.inf, jnp.int32(0), sample)
    return running(point, scale.dtype)


def step(basis: Basis, problem: Problem, now: Iterate, tol: Array, is_quadratic: bool) -> Iterate:
    """One Newton step with an exact line search, and then the next stage if this one is over."""
    point: Primal = now.values
    coef = problem.weight * pull_of(problem, point.errors, point.softness)[0]
    if is_quadratic and len(coef) <= _sample_size(basis):
        change = scores_of(basis, problem, -(back := _exact_step(basis, problem, point)))
        length, decrement = jnp.ones_like(tol), 0 * jnp.sum(change)  # No step is left.
    else:
        gradient = data_gradient(basis, problem, point.weights[-1], coef, coef != 0)
        back, decrement, bend = _newton(basis, problem, point, gradient)
        change = scores_of(basis, problem, -back)
        length = _step_length(problem, point, change, -decrement, bend)
    # The root mean square of how far a full step would move the rows that have curvature.
    curvature, largest = curvature_of(problem, point)
    reach = jnp.sqrt(jnp.abs(decrement) / jnp.maximum(jnp.sum(curvature), largest))
    point = point._replace(
        weights=point.weights - length * back, errors=point.errors - length * change
    )

    eps = jnp.finfo(tol.dtype).eps
    noise = _rounding(basis, point.weights)
    # Least squares follows a wild target, and its scores are then far larger than most targets.
    scores = (problem.target - point.offset) - point.errors
    size = jnp.maximum(point.scale, _typical(scores, problem.weight * (problem.ridge > 0)))
    goal = jnp.maximum(tol * jnp.minimum(point.scale, 1), 100 * eps * point.scale + noise)
    violation, shorter = _violation(problem, point), reach < 0.7 * point.record
    width = jnp.maximum(goal, _NARROWEST * point.scale)
    last = violation <= width
    sampled = count_true(curvature > 0) > point.sample
    exact = ~sampled & (jnp.abs(length - 1) < 0.05)
    cost = jnp.where(exact, _PATIENCE // 2, jnp.where(length > 0.5, 8, 1))
    stalled = jnp.where(shorter, 0, point.stalled + cost)
    enough = jnp.where(last, _SETTLED_AT_LAST * goal, _SETTLED * violation)
    over = (reach <= enough) | (stalled >= _PATIENCE)
    done = over & last
    shrink = jnp.where(over & ~last, jnp.maximum(_SHRINK, 0.99 * width / violation), 1)
    point = point._replace(
        softness=point.softness * shrink,
        record=jnp.where(over, jnp.inf, jnp.where(shorter, reach, point.record)),
        stalled=jnp.where(over, 0, stalled).astype(jnp.int32),
        sample=jnp.where(sampled & ~shorter, 2 * point.sample, point.sample),
    )
    # Without a margin to find, the coefficients grow until their rounding hides the targets.
    hidden = jnp.finfo(jnp.float32).eps * jnp.linalg.norm(coef * jnp.sum(basis.sizes**2))
    hopeless = is_cone(problem) & (hidden > point.scale) & (violation > point.scale / 2)
    status = worst(
        flag(Status.RUNNING, ~done),
        flag(Status.IMPRECISE, done & (jnp.maximum(reach, noise) > 0.03 * size)),
        flag(Status.NOT_SEPARABLE, over & hopeless),
    )
    return Iterate(point, status, now.n_iter + 1, jnp.maximum(reach, violation))
