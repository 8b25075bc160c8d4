"""Many dual problems on one small kernel matrix that is held whole.

A tuner solves the same few problems at settings that barely change. With the matrix at hand they
need no working sets, and the program compiles in a fraction of the general solver's time. It has
none of that solver's diagnoses, so a model never comes from here.
"""

from functools import partial

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from jaxlearn.core.distances import matmul
from jaxlearn.core.implicit import implicit_solution
from jaxlearn.solvers import smo
from jaxlearn.solvers.problem import Box, Problem, extremes, slopes
from jaxlearn.solvers.rounds import Dual
from jaxlearn.solvers.solution import conditions, find_split, masked_mean

# As shares of the largest target. The steps of a descent average out what these leave.
_TOL, _BACKWARD_TOL = 1e-3, 1e-2
_STEPS_PER_ROW = 30

Stack = Float[Array, "problems m"]


def _optimise(
    matrix: Array,
    lower: Stack,
    upper: Stack,
    epsilon: Array,
    coef: Stack,
    target: Stack,
    tol: float,
) -> tuple[Stack, Stack]:
    """The coefficients and residuals of each problem, from `coef`, whose sums are kept."""
    residual = target - matmul(coef, matrix)
    present = upper > lower
    centred = target - jax.vmap(masked_mean)(target, present)[:, None]
    goal = tol * jnp.max(jnp.abs(centred) * present, axis=1)
    ends = jax.vmap(lambda *own: extremes(*slopes(*own), True))(
        coef, residual, lower, upper, epsilon
    )
    slots, diagonal = jnp.arange(len(matrix), dtype=jnp.int32), jnp.diagonal(matrix)
    budget = jnp.int32(_STEPS_PER_ROW * len(matrix))

    def solve(own: tuple) -> tuple[Array, Array]:
        *bounds, coef, residual, ends, goal = own
        block = smo.Block(matrix, slots, diagonal, *bounds)
        return smo.optimise(block, coef, residual, ends, goal, budget, has_bias=True)[:2]

    return lax.map(solve, (lower, upper, epsilon, coef, residual, ends, goal))


def solve_on_matrix(
    kernel: Float[Array, "m m"], problems: Problem, guess: Stack
) -> tuple[Stack, Float[Array, " problems"], Stack]:
    """The differentiable coefficients and biases of `problems`, and a guess for the next call.

    The problems must have all the rows in order, a total of 0, and one ridge for a row in all of
    them. The first `guess` is 0.
    """
    own, held = lax.stop_gradient((problems, kernel))
    box = jax.vmap(Box.of)(own)
    same = jnp.arange(len(held))[:, None] == jnp.arange(len(held))[None]
    matrix = held + same * jnp.max(box.ridge, axis=0)[None]
    # A guess is a share of the bounds, so that it stays feasible when C changes.
    unit = jnp.max(jnp.where(jnp.isinf(box.upper), 1, box.upper), axis=1, keepdims=True)
    unit = jnp.where(unit > 0, unit, 1)
    offset = jax.vmap(masked_mean)(own.target, own.weight > 0)
    start, target = jnp.clip(guess * unit, box.lower, box.upper), own.target - offset[:, None]
    coef, residual = _optimise(matrix, box.lower, box.upper, own.epsilon, start, target, _TOL)
    split, bias = jax.vmap(find_split)(own, Dual(coef, residual, offset, offset))

    def equations(solution: tuple, inputs: tuple) -> tuple:
        kernel, problems, split, _ = inputs
        each = partial(conditions, times=lambda coef: matmul(coef, kernel))
        return jax.vmap(each)(solution[0], solution[1], problems, split)

    def invert(_: tuple, inputs: tuple, right: tuple) -> tuple[Array, Array]:
        (split, matrix), (target, total) = inputs[2:], right
        count = jnp.sum(split.free, axis=1, dtype=target.dtype)
        start = split.free * (total / jnp.maximum(count, 1))[:, None]
        limit = jnp.where(split.free, jnp.inf, 0).astype(target.dtype)
        coef, residual = _optimise(matrix, -limit, limit, 0 * count, start, target, _BACKWARD_TOL)
        bias = jnp.where(count > 0, jax.vmap(masked_mean)(residual, split.free), total)
        return jnp.where(split.free, coef, target), bias

    inputs = (kernel, problems, split, matrix)
    return *implicit_solution(equations, invert, (coef, bias), inputs), coef / unit


def minimum_on_matrix(
    matrix: Float[Array, "m m"], lower: Stack, upper: Stack, target: Stack, guess: Stack
) -> tuple[Float[Array, " problems"], Stack]:
    """The least of half ``coef @ matrix @ coef`` less ``target @ coef``, and where it is.

    The sums of the feasible `guess` are kept. The minima are differentiable once, in `matrix` and
    `target`, and by the envelope theorem that needs no further solve.
    """
    fixed = lax.stop_gradient((matrix, lower, upper, 0 * guess[:, 0], guess, target))
    coef = _optimise(*fixed, _TOL)[0]
    return jnp.sum(coef * (matmul(coef, matrix) / 2 - target), axis=1), coef
