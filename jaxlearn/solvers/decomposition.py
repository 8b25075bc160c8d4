"""One round of block decomposition: shrink to the rows in play, solve them, update the rest."""

import functools
from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from jaxlearn.core.blocks import round_up, take
from jaxlearn.core.masks import count_true, selected_first, unpermute
from jaxlearn.core.sharding import mesh_of
from jaxlearn.core.tight_loops import window
from jaxlearn.solvers.plan import Plan
from jaxlearn.solvers.problem import Box, Gram, Problem, extremes, slopes
from jaxlearn.solvers.working_set import solve_working_set, worst_violators

# A block, and a round, end when the gap has fallen to this share of what it was.
_BLOCK_GAP_SHARE, _ROUND_GAP_SHARE = 0.15, 0.05
_STEPS_PER_BLOCK_ROW = 16
# Multiply-adds in a round, about a second's worth, so that a caller regains control promptly.
_WORK_PER_ROUND = 2e11


def apply_change(
    gram: Gram,
    plan: Plan,
    residual: Float[Array, " m"],
    rows: Int[Array, " m"],
    span: tuple[Array | int, Array],
    sources: Int[Array, " s"],
    change: Float[Array, " s"],
) -> Float[Array, " m"]:
    """Take ``K[rows, sources] @ change`` from the tiles of `residual` that `span` touches.

    Only the sources that changed cost anything.
    """
    order, n_moved = selected_first(change != 0)
    sources, change = take((sources, change), order)
    height, width = plan.tile_rows, plan.tile_columns

    def product(part: Array, own: Array | None) -> Array:
        columns, coef = (window(array, part * width, width) for array in (sources, change))
        return gram.on_all_rows(columns, coef) if own is None else gram.block(own, columns, coef)

    def subtracted(values: Array, own: Array | None) -> Array:
        return lax.fori_loop(
            0, -(-n_moved // width), lambda part, now: now - product(part, own), values
        )

    def update_tile(tile: Array, residual: Array) -> Array:
        values = subtracted(*(window(own, tile * height, height) for own in (residual, rows)))
        return lax.dynamic_update_slice_in_dim(residual, values, tile * height, 0)

    first, last = (-(-jnp.int32(end) // height) for end in span)
    if mesh_of(gram.left):  # Each device takes all its own rows, wanted or not.
        tiles = lax.iota(jnp.int32, len(rows)) // height
        moves = take(subtracted(jnp.zeros_like(gram.diagonal), None), rows)
        return residual + jnp.where((tiles >= first) & (tiles < last), moves, 0)
    return lax.fori_loop(first, last, update_tile, residual)


class _Sweep(NamedTuple):
    coef: Float[Array, " m"]
    residual: Float[Array, " m"]
    kept: Int[Array, " half"]
    top: Float[Array, ""]
    bottom: Float[Array, ""]
    n_in_play: Int[Array, ""]
    n_blocks: Int[Array, ""]
    n_iter: Int[Array, ""]


def _in_play(rising: Array, falling: Array, top: Array, bottom: Array) -> Array:
    """LIBSVM's shrinking rule: a row at a bound rests while no partner would move it."""
    return (rising >= bottom) | (falling <= top)


def run_round(
    gram: Gram,
    problem: Problem,
    plan: Plan,
    coef: Float[Array, " m"],
    residual: Float[Array, " m"],
    ends: tuple[Array, Array],
    tol: Float[Array, ""],
    budget: Int[Array, ""],
) -> tuple[Float[Array, " m"], Float[Array, " m"], Int[Array, ""]]:
    """Improve `coef` by at most `budget` steps. Returns it, every residual, and the steps taken."""
    box, epsilon, has_bias = Box.of(problem), problem.epsilon, problem.total is not None

    zero, max_steps = jnp.int32(0), _STEPS_PER_BLOCK_ROW * plan.block
    solve = functools.partial(
        solve_working_set, gram, epsilon=epsilon, batch=plan.batch, has_bias=has_bias
    )
    if plan.block == plan.capacity:
        return solve(problem.rows, box, coef, residual, ends, tol, jnp.minimum(budget, max_steps))

    position = jnp.arange(plan.capacity, dtype=jnp.int32)
    playing = _in_play(*slopes(coef, residual, box.lower, box.upper, epsilon), *ends)
    order, n_active = selected_first(playing)
    n_active = round_up(n_active, plan.tile_rows)
    rows, box, before, residual = take((problem.rows, box, coef, residual), order)
    # Resting rows are pinned, and their residuals go stale until the round ends.
    lower, upper = (jnp.where(position < n_active, end, before) for end in (box.lower, box.upper))
    box = box._replace(lower=lower, upper=upper)
    half = plan.block // 2

    def solve_block(now: _Sweep) -> _Sweep:
        # Keeping the newer half of the last working set stops the blocks from zigzagging.
        last = now.kept.reshape(2, 1, -1)
        taken = jnp.any(position.reshape(1, -1, half // 2) == last, axis=0).reshape(-1)
        rising, falling = slopes(now.coef, now.residual, lower, upper, epsilon)
        fresh, _ = worst_violators(rising, falling, taken, half)
        chosen = jnp.concatenate([fresh, now.kept])

        own_rows, own_box, old, own_residual = take((rows, box, now.coef, now.residual), chosen)
        goal = jnp.maximum(0.9 * tol, _BLOCK_GAP_SHARE * (now.top - now.bottom))
        allowed = jnp.minimum(budget - now.n_iter, max_steps)
        ends = (now.top, now.bottom)
        new, _, steps = solve(own_rows, own_box, old, own_residual, ends, goal, allowed)
        coef = now.coef.at[chosen].set(new, mode="clip")
        residual = now.residual - box.ridge * (coef - now.coef)
        residual = apply_change(gram, plan, residual, rows, (0, n_active), own_rows, new - old)

        rising, falling = slopes(coef, residual, lower, upper, epsilon)
        ends = extremes(rising, falling, has_bias)
        n_in_play = count_true(_in_play(rising, falling, *ends)).astype(jnp.int32)
        n_iter = now.n_iter + steps
        return _Sweep(coef, residual, fresh, *ends, n_in_play, now.n_blocks + 1, n_iter)

    # The resting rows are checked again before much is spent on digits that they may upset.
    goal = jnp.maximum(tol, _ROUND_GAP_SHARE * (ends[0] - ends[1]))
    goal = jnp.where(n_active < problem.size, goal, tol)
    block_work = float(plan.block * (gram.n_features + 32)) * n_active
    max_blocks = jnp.clip(_WORK_PER_ROUND / block_work, 4, 64)

    def unfinished(now: _Sweep) -> Array:
        could_shrink = 2 * round_up(now.n_in_play, plan.tile_rows) <= n_active
        within_budget = (now.n_iter < budget) & (now.n_blocks < max_blocks)
        return (now.top - now.bottom > goal) & ~could_shrink & within_budget

    start = _Sweep(before, residual, position[:half], *ends, n_active, zero, zero)
    end = lax.while_loop(unfinished, solve_block, start)
    resting = (n_active, problem.size)
    residual = apply_change(gram, plan, end.residual, rows, resting, rows, end.coef - before)
    return unpermute(end.coef, order), unpermute(residual, order), end.n_iter
