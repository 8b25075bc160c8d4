"""From the solver's last iterate to a solution that can be differentiated.

At the optimum each coefficient is either pinned, to a bound or to 0, or free, and then its row's
score meets its target exactly. Holding that split fixed gives a square system of equations, and
the implicit function theorem gives its derivatives.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float

from jaxlearn.core.batching import one_by_one_on_cpu
from jaxlearn.core.blocks import pad_rows, take
from jaxlearn.core.implicit import implicit_solution, known_value
from jaxlearn.core.masks import any_true, count_true, selected_first, unpermute
from jaxlearn.core.status import Status
from jaxlearn.kernels.expansion import kernel_times
from jaxlearn.solvers import rounds
from jaxlearn.solvers.dense import Factored, factorise, factorise_all
from jaxlearn.solvers.problem import Box, Gram, Problem, extremes, is_free, slopes

# Free sets are factored at the first of these sizes that holds them, and iterated beyond.
_DENSE_SIZES = (128, 320, 800, 2000, 5000)
_BACKWARD_MAX_ITER = 10_000_000


class Solution(NamedTuple):
    """The optimum of a `Problem`.

    Attributes:
        in_use: The rows whose coefficient, or its derivative, may differ from 0.
        squared_norm: ``coef @ K @ coef``, the squared length of the weight vector.
        weights: From the primal solver, the weight of each of the kernel's basis functions.
    """

    coef: Float[Array, " m"]
    bias: Float[Array, ""]
    in_use: Bool[Array, " m"]
    squared_norm: Float[Array, ""]
    objective: Float[Array, ""]
    weights: Float[Array, " basis"] | None = None


class Split(NamedTuple):
    """The discrete part of a solution."""

    free: Bool[Array, " m"]
    at_lower: Bool[Array, " m"]
    at_upper: Bool[Array, " m"]
    # The coefficient per unit of weight that an absent row would take between its bounds.
    entry: Float[Array, " m"]
    # The rows that fix the bias: the free ones, or else the two that hem it in.
    anchors: Bool[Array, " m"]
    sign: Float[Array, " m"]
    in_use: Bool[Array, " m"]


def find_split(problem: Problem, dual: rounds.Dual) -> tuple[Split, Float[Array, ""]]:
    """The split, and the bias by LIBSVM's rule."""
    box, coef, epsilon = Box.of(problem), dual.coef, problem.epsilon
    free = is_free(coef, box, epsilon)
    at_lower = ~free & (jnp.abs(coef - box.lower) <= jnp.abs(coef))
    at_lower &= jnp.abs(coef - box.lower) <= jnp.abs(coef - box.upper)
    at_upper = ~free & ~at_lower & (jnp.abs(coef - box.upper) <= jnp.abs(coef))
    snapped = jnp.where(at_lower, box.lower, jnp.where(at_upper, box.upper, coef * free))

    rising, falling = slopes(snapped, dual.residual, box.lower, box.upper, epsilon)
    top, bottom = extremes(rising, falling, has_bias=True)
    position = jnp.arange(len(coef))
    from_below, from_above = _last(rising == top, top), _last(falling == bottom, bottom)
    anchors = jnp.where(any_true(free), free, from_below | from_above)
    # A row at the kink anchors from the side that it could leave by, or from both.
    sign = jnp.where(snapped != 0, jnp.sign(coef), ~free * (1.0 * from_below - 1.0 * from_above))
    sign = sign.astype(coef.dtype)
    bias = masked_mean(dual.residual - epsilon * sign, anchors) * (problem.total is not None)

    absent = (problem.weight <= 0) & (position < problem.size)
    error = dual.residual - bias
    pull = jnp.sign(error) * jnp.maximum(jnp.abs(error) - epsilon, 0)
    entry = jnp.where(pull == 0, 0, pull / problem.ridge)
    at_lower = jnp.where(absent, entry <= problem.lower, at_lower) & jnp.isfinite(problem.lower)
    at_upper = jnp.where(absent, entry >= problem.upper, at_upper) & jnp.isfinite(problem.upper)
    entry = jnp.where(
        absent & jnp.isfinite(entry), jnp.clip(entry, problem.lower, problem.upper), 0
    )
    entry += absent * jnp.where(at_lower, problem.lower - entry, 0)
    entry += absent * jnp.where(at_upper, problem.upper - entry, 0)
    in_use = free | (coef != 0) | (entry != 0)
    return Split(free, at_lower, at_upper, entry, anchors, sign, in_use), bias + dual.offset


def _last(attains: Array, extreme: Array) -> Array:
    """Only the last of the rows that attain a finite extreme."""
    position = jnp.arange(len(attains), dtype=extreme.dtype)
    return (position == jnp.max(attains * position)) & jnp.isfinite(extreme)


def masked_mean(values: Array, mask: Array) -> Array:
    """The mean of the `values` in `mask`, or 0 if there is none."""
    return jnp.sum(jnp.where(mask, values, 0)) / jnp.maximum(count_true(mask), 1).astype(
        values.dtype
    )


def _scores(gram: Gram, problem: Problem, coef: Array, wanted: Array, in_use: Array) -> Array:
    """``K @ coef`` on the `wanted` rows and 0 on the others, at the cost of those rows alone."""
    (rows, n_rows), (columns, n_columns) = selected_first(wanted), selected_first(in_use)
    left, right = take(gram.left, problem.rows[rows]), take(gram.right, problem.rows[columns])
    scores = kernel_times(gram.kernel, left, right, (coef * in_use)[columns], n_rows, n_columns)
    return jnp.where(wanted, unpermute(scores, rows), 0)


def conditions(
    coef: Array, bias: Array, problem: Problem, split: Split, times: Callable[[Array], Array]
) -> tuple[Array, Array]:
    """The equations that hold at the optimum: one for each coefficient, and one for the bias.

    `times` multiplies by the kernel matrix, and need be right only on the anchors.
    """
    per_weight = jnp.where(split.at_upper, problem.upper, split.entry)
    pinned = problem.weight * jnp.where(split.at_lower, problem.lower, per_weight)
    whole = jnp.where(split.free, coef, pinned)
    gradient = times(whole) - problem.target
    gradient += Box.of(problem).ridge * whole + problem.epsilon * split.sign
    if problem.total is None:
        return jnp.where(split.free, gradient, coef - pinned), bias
    balance = jnp.sum(whole) - problem.total
    last = jnp.where(any_true(split.free), balance, bias + masked_mean(gradient, split.anchors))
    return jnp.where(split.free, gradient + bias, coef - pinned), last


def _conditions(solution: tuple[Array, Array], inputs: tuple) -> tuple[Array, Array]:
    gram, problem, split, _ = inputs
    times = functools.partial(_scores, gram, problem, wanted=split.anchors, in_use=split.in_use)
    return conditions(*solution, problem, split, times)


def _solve_by_rounds(gram: Gram, system: Problem) -> tuple[Array, Array]:
    """The same system as `Factored`, as a problem without bounds for the solver itself."""
    tol = jnp.asarray(1e-4 if system.target.dtype == jnp.float32 else 1e-9, system.target.dtype)
    unit = jnp.max(jnp.abs(system.target * system.weight))
    unit = jnp.maximum(unit, 0 if system.total is None else jnp.abs(system.total))
    unit = jnp.where(unit > 0, unit, 1)
    total = None if system.total is None else system.total / unit
    system = system._replace(target=system.target / unit, total=total)

    def step(carry: tuple) -> tuple:
        return rounds.step(gram, system, carry[0], tol, _BACKWARD_MAX_ITER), carry[1] + 1

    def unfinished(carry: tuple) -> Array:
        spent = jnp.maximum(carry[0].n_iter, carry[1]) >= _BACKWARD_MAX_ITER
        return (carry[0].status == Status.RUNNING.value) & ~spent

    first = rounds.start(gram, system, jnp.zeros_like(system.target))
    dual = lax.while_loop(unfinished, step, (first, jnp.int32(0)))[0].values
    bias = (masked_mean(dual.residual, system.weight > 0) + dual.offset) * (total is not None)
    return unit * dual.coef, unit * bias


def _solve_free(
    gram: Gram, problem: Problem, free: Array, target: Array, total: Array | None
) -> tuple[Array, Array]:
    """Solve the system of the `free` rows, by a method that suits their number."""
    capacity = len(free)
    order, n_free = selected_first(free)
    rows, ridge, free, target = take((problem.rows, Box.of(problem).ridge, free, target), order)

    def factor(size: int) -> tuple[Array, Array]:
        system = factorise(gram, rows[:size], ridge[:size], free[:size], total is not None)
        coef, bias, _ = system.solve(target[:size], total)
        return pad_rows(coef, capacity), bias

    def iterate() -> tuple[Array, Array]:
        unbounded, zero = jnp.full_like(target, jnp.inf), jnp.zeros_like(problem.epsilon)
        weight = free.astype(target.dtype)
        system = Problem(rows, n_free, weight, target, -unbounded, unbounded, ridge, zero, total)
        return _solve_by_rounds(gram, system)

    # The largest size is used only where it is far smaller than the whole matrix.
    largest = _DENSE_SIZES[-1] if capacity >= 3 * _DENSE_SIZES[-1] else _DENSE_SIZES[-2]
    sizes = sorted({min(size, capacity, largest) for size in _DENSE_SIZES})
    branches = [functools.partial(factor, size) for size in sizes]
    choice = jnp.sum(n_free > jnp.array(sizes))
    coef, bias = lax.switch(choice, [*branches, iterate] if sizes[-1] < capacity else branches)
    return unpermute(coef, order), bias


def _solve_conditions(dense: bool, inputs: tuple, right: tuple[Array, Array]) -> tuple:
    """Apply the inverse of the Jacobian of `_conditions`."""
    gram, problem, split, factored = inputs
    total = None if problem.total is None else right[1]
    if dense:
        coef, bias, _ = (factored or factorise_all(gram, problem)).solve(right[0], total)
    else:
        coef, bias = _solve_free(gram, problem, split.free, right[0], total)
    coupled = any_true(split.free) & (total is not None)
    return jnp.where(split.free, coef, right[0]), jnp.where(coupled, bias, right[1])


def _squared_norm(inputs: tuple) -> Array:
    gram, problem, coef, in_use = inputs
    return jnp.sum(coef * _scores(gram, problem, coef, in_use, in_use))


def conclude(
    gram: Gram, problem: Problem, dual: rounds.Dual, dense: bool, factored: Factored | None
) -> Solution:
    """The solution at `dual`, with derivatives in `gram` and `problem`.

    `dense` says that every row is free and that the whole matrix may be factored, and `factored`
    is that matrix if it is at hand.
    """
    split, bias = find_split(*lax.stop_gradient((problem, dual)))
    solve = one_by_one_on_cpu(functools.partial(_solve_conditions, dense))
    coef, bias = implicit_solution(
        _conditions,
        lambda _, *rest: solve(*rest),
        (dual.coef, bias),
        (gram, problem, split, factored),
    )
    ridge_term = jnp.sum(Box.of(problem).ridge * coef * coef)
    quadratic = jnp.sum(dual.coef * (problem.target - dual.offset - dual.residual))
    squared_norm = known_value(
        _squared_norm, quadratic - ridge_term, (gram, problem, coef, split.in_use)
    )
    linear = jnp.sum((problem.epsilon * jnp.sign(dual.coef) - problem.target) * coef)
    return Solution(
        coef, bias, split.in_use, squared_norm, (squared_norm + ridge_term) / 2 + linear
    )
