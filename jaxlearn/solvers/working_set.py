"""Choosing a working set, and solving it with only the kernel rows that it turns out to need."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from jaxlearn.core.blocks import take
from jaxlearn.kernels.base import on_block
from jaxlearn.solvers import smo
from jaxlearn.solvers.problem import Box, Gram, extremes, slopes


def worst_violators(
    rising: Float[Array, " m"], falling: Float[Array, " m"], taken: Bool[Array, " m"], count: int
) -> tuple[Int[Array, " count"], Int[Array, " m"]]:
    """Pick `count` distinct rows that are not `taken`: half to rise and half to fall.

    Rows are dealt into ``count / 2`` piles and each pile gives its best of either kind, which is
    nearly as good as a sort and far cheaper. Returns the rows, and for every row its place among
    them or -1.
    """
    piles = count // 2
    position = jnp.arange(len(taken), dtype=jnp.int32).reshape(-1, piles)
    pile = jnp.arange(piles, dtype=jnp.int32)[None]
    place = jnp.full(position.shape, -1, jnp.int32)
    chosen = []
    for half, urgency in enumerate((rising, -falling)):
        # Even a row that cannot move is a better pick than one that is taken.
        urgency = jnp.fmax(urgency, jnp.finfo(urgency.dtype).min).reshape(-1, piles)
        urgency = jnp.where(taken.reshape(-1, piles) | (place >= 0), -jnp.inf, urgency)
        best = urgency == jnp.max(urgency, axis=0, keepdims=True)
        chosen.append(jnp.max(jnp.where(best, position, 0), axis=0))
        place = jnp.where(position == chosen[-1][None], half * piles + pile, place)
    return jnp.concatenate(chosen), place.reshape(-1)


class _Progress(NamedTuple):
    coef: Float[Array, " q"]
    residual: Float[Array, " q"]
    matrix: Float[Array, "q q"]
    slot: Int[Array, " q"]
    filled: Int[Array, ""]
    top: Float[Array, ""]
    bottom: Float[Array, ""]
    n_iter: Int[Array, ""]


def solve_working_set(
    gram: Gram,
    rows: Int[Array, " q"],
    box: Box,
    coef: Float[Array, " q"],
    residual: Float[Array, " q"],
    ends: tuple[Array, Array],
    goal: Float[Array, ""],
    budget: Int[Array, ""],
    *,
    epsilon: Float[Array, ""],
    batch: int,
    has_bias: bool,
) -> tuple[Float[Array, " q"], Float[Array, " q"], Int[Array, ""]]:
    """Optimise the coefficients of `rows` until their gap is `goal` or `budget` steps are spent.

    Kernel rows are computed `batch` at a time, worst violators first, because in most problems
    few coefficients ever move. Returns the coefficients, their residuals and the steps taken.
    """
    size = len(rows)
    position = jnp.arange(size, dtype=jnp.int32)
    diagonal = gram.diagonal[rows] + box.ridge

    columns = take(gram.right, rows)

    def matrix_rows(chosen: Array) -> Array:
        values = on_block(gram.kernel, lambda: (take(gram.left, rows[chosen]), columns))
        return jnp.where(chosen[:, None] == position[None], diagonal[None], values)

    if batch == size:
        block = smo.Block(matrix_rows(position), position, diagonal, box.lower, box.upper, epsilon)
        return smo.optimise(block, coef, residual, ends, goal, budget, has_bias)

    def extend(now: _Progress) -> _Progress:
        rising, falling = slopes(now.coef, now.residual, box.lower, box.upper, epsilon)
        chosen, place = worst_violators(rising, falling, now.slot >= 0, batch)
        matrix = lax.dynamic_update_slice_in_dim(now.matrix, matrix_rows(chosen), now.filled, 0)
        slot = jnp.where(place >= 0, now.filled + place, now.slot)
        waiting = slot < 0

        # Precision beyond the violations that still wait would be wasted.
        middle = (now.top + now.bottom) / 2
        beyond = jnp.max(jnp.where(waiting, jnp.maximum(rising - middle, middle - falling), 0))
        lower, upper = (jnp.where(waiting, now.coef, bound) for bound in (box.lower, box.upper))
        coef, residual, steps = smo.optimise(
            smo.Block(matrix, jnp.maximum(slot, 0), diagonal, lower, upper, epsilon),
            now.coef,
            now.residual,
            (now.top, now.bottom),
            jnp.maximum(0.99 * goal, beyond),
            budget - now.n_iter,
            has_bias,
        )
        ends = extremes(*slopes(coef, residual, box.lower, box.upper, epsilon), has_bias)
        filled = now.filled + batch
        return _Progress(coef, residual, matrix, slot, filled, *ends, now.n_iter + steps)

    def unfinished(now: _Progress) -> Array:
        return (now.top - now.bottom > goal) & (now.n_iter < budget) & (now.filled < size)

    matrix, zero = jnp.zeros((size, size), coef.dtype), jnp.int32(0)
    start = _Progress(coef, residual, matrix, jnp.full_like(position, -1), zero, *ends, zero)
    end = lax.while_loop(unfinished, extend, start)
    return end.coef, end.residual, end.n_iter
