"""The dual solver as a run for the driver: its start, its step, and its stopping rule."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jaxlearn.core.driver import Iterate
from jaxlearn.core.masks import all_true, count_true
from jaxlearn.core.status import Status, flag, worst
from jaxlearn.solvers.decomposition import apply_change, run_round
from jaxlearn.solvers.dense import Factored
from jaxlearn.solvers.plan import make_plan
from jaxlearn.solvers.problem import Box, Gram, Problem, extremes, is_cone, slopes, target_units

# Rounding in the scores, as a share of the targets' scale.
_NOISE_WORTH_A_WARNING = 0.03
_NOISE_WORTH_AN_ERROR = 0.25
# float64 can resolve a margin that float32 cannot, but gets only this many steps to find it.
_STEPS_FOR_A_THIN_MARGIN = 3_000_000


class Dual(NamedTuple):
    """The coefficients, and the target less `offset` less the quadratic's gradient."""

    coef: Float[Array, " m"]
    residual: Float[Array, " m"]
    offset: Float[Array, ""]
    scale: Float[Array, ""]


def _ends(problem: Problem, dual: Dual) -> tuple[Array, Array]:
    box = Box.of(problem)
    rising, falling = slopes(dual.coef, dual.residual, box.lower, box.upper, problem.epsilon)
    return extremes(rising, falling, problem.total is not None)


def _tolerance(gram: Gram, problem: Problem, dual: Dual, ends: tuple, tol: Array) -> Array:
    """LIBSVM's `tol`, but tighter for small targets, and no tighter than the floats can resolve."""
    level = jnp.minimum(jnp.abs(ends[0]), jnp.abs(ends[1]))
    curvature = jnp.abs(gram.diagonal[problem.rows]) + Box.of(problem).ridge
    grain = level + jnp.max(jnp.abs(dual.coef) * curvature)
    return jnp.maximum(tol * jnp.minimum(dual.scale, 1), 4 * jnp.finfo(grain.dtype).eps * grain)


def _cancellation(gram: Gram, problem: Problem, dual: Dual) -> Float[Array, ""]:
    """The error in a score, in roundings of the targets' scale. Its terms' errors add at random."""
    present = problem.weight > 0
    lengths = jnp.where(present, jnp.sqrt(jnp.abs(gram.diagonal[problem.rows])), 0)
    typical = jnp.sum(lengths) / jnp.maximum(count_true(present), 1)
    terms = dual.coef * lengths * (typical / jnp.where(dual.scale > 0, dual.scale, 1))
    return jnp.linalg.norm(terms)


def _overflow(problem: Problem, dual: Dual, cancellation: Array) -> Array:
    finite = jnp.isfinite(jnp.where(problem.weight > 0, dual.residual, 0) + dual.coef)
    return flag(Status.OVERFLOW, ~all_true(finite) | jnp.isnan(cancellation))


def _judge(gram: Gram, problem: Problem, dual: Dual, tol: Array, n_iter: Array) -> Iterate:
    ends = _ends(problem, dual)
    gap = jnp.maximum(ends[0] - ends[1], 0)
    solved = gap <= _tolerance(gram, problem, dual, ends, tol)
    cancellation = _cancellation(gram, problem, dual)
    eps = jnp.finfo(gap.dtype).eps
    margin_eps = jnp.where(n_iter > _STEPS_FOR_A_THIN_MARGIN, jnp.finfo(jnp.float32).eps, eps)
    hidden = margin_eps * cancellation > _NOISE_WORTH_AN_ERROR
    status = worst(
        flag(Status.RUNNING, ~solved),
        flag(Status.IMPRECISE, eps * cancellation > _NOISE_WORTH_A_WARNING),
        flag(Status.NOT_SEPARABLE, is_cone(problem) & hidden),
        _overflow(problem, dual, cancellation),
    )
    return Iterate(dual, status, n_iter, gap)


def _nearest_feasible(problem: Problem, guess: Array) -> tuple[Array, Bool[Array, ""]]:
    """Clip `guess` to its bounds, and move as few coefficients as will give the right total."""
    box = Box.of(problem)
    coef = jnp.clip(guess, box.lower, box.upper)
    ordered = all_true(box.lower <= box.upper)
    if problem.total is None:
        return coef, ordered
    shortfall = problem.total - jnp.sum(coef)
    need, bound = jnp.abs(shortfall), jnp.where(shortfall > 0, box.upper, box.lower)
    room = jnp.abs(bound - coef)
    offer = jnp.minimum(room, need)
    share = jnp.clip(need - (jnp.cumsum(offer) - offer), 0, offer)
    enough = jnp.sum(offer) >= need * (1 - 1e3 * jnp.finfo(need.dtype).eps)
    return jnp.where(share >= room, bound, coef + jnp.sign(shortfall) * share), ordered & enough


def start(gram: Gram, problem: Problem, guess: Float[Array, " m"] | None) -> Iterate:
    """The first iterate: near `guess`, or at 0 if that is None, which must then be feasible."""
    reach = jnp.max(jnp.where(problem.weight > 0, jnp.abs(gram.diagonal[problem.rows]), 0))
    offset, scale = target_units(problem, reach)
    coef, residual, feasible = (
        jnp.zeros_like(problem.target),
        problem.target - offset,
        jnp.array(True),
    )
    if guess is not None:
        coef, feasible = _nearest_feasible(problem, guess)
        plan, rows = make_plan(len(coef), gram.n_features), problem.rows
        residual = apply_change(gram, plan, residual, rows, (0, problem.size), rows, coef)
        residual -= Box.of(problem).ridge * coef
    status = jnp.where(feasible, flag(Status.RUNNING), flag(Status.INFEASIBLE))
    return Iterate(Dual(coef, residual, offset, scale), status, jnp.int32(0), scale + jnp.inf)


def _stretch(problem: Problem, dual: Dual) -> Dual:
    """On a cone, jump to the best multiple of the coefficients.

    Where the classes overlap, pair steps alone grow the coefficients linearly. With this they
    grow geometrically, and soon show that no margin exists.
    """
    target = problem.target - dual.offset
    gain = jnp.sum(target * dual.coef - problem.epsilon * jnp.abs(dual.coef))
    quadratic = jnp.sum(dual.coef * (target - dual.residual))
    factor = gain / jnp.maximum(quadratic, 1e-3 * gain)
    stretched = Dual(factor * dual.coef, target - factor * (target - dual.residual), *dual[2:])
    worthwhile = is_cone(problem) & (gain > 0) & (factor > 1.1)
    return Dual(
        *(jnp.where(worthwhile, new, old) for new, old in zip(stretched, dual, strict=True))
    )


def step(gram: Gram, problem: Problem, now: Iterate, tol: Array, max_iter: int) -> Iterate:
    """One round of decomposition."""
    dual: Dual = now.values
    ends = _ends(problem, dual)
    coef, residual, n_iter = run_round(
        gram,
        problem,
        make_plan(len(dual.coef), gram.n_features),
        dual.coef,
        dual.residual,
        ends,
        _tolerance(gram, problem, dual, ends, tol),
        max_iter - now.n_iter,
    )
    dual = _stretch(problem, dual._replace(coef=coef, residual=residual))
    return _judge(gram, problem, dual, tol, now.n_iter + n_iter)


def newton_step(gram: Gram, problem: Problem, system: Factored, now: Iterate) -> Iterate:
    """Solve a problem with no bounds and no kink at once, from its factored `system`."""
    dual: Dual = now.values
    total = None if problem.total is None else problem.total - jnp.sum(dual.coef)
    change, _, pull = system.solve(dual.residual, total)
    dual = dual._replace(coef=dual.coef + change, residual=dual.residual - pull)
    top, bottom = _ends(problem, dual)
    gap, cancellation = jnp.maximum(top - bottom, 0), _cancellation(gram, problem, dual)
    # What a factorisation leaves is rounding, and another would do no better.
    noise = jnp.finfo(gap.dtype).eps * cancellation
    noise = jnp.maximum(noise, gap / jnp.where(dual.scale > 0, dual.scale, 1))
    status = worst(
        flag(Status.IMPRECISE, noise > _NOISE_WORTH_A_WARNING),
        flag(Status.SINGULAR, noise > _NOISE_WORTH_AN_ERROR),
        _overflow(problem, dual, cancellation),
    )
    return Iterate(dual, status, now.n_iter + 1, gap)
