"""Weighted statistics in which weight 0 is an absent row and weight 2 a repeated one."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from jaxlearn.core.blocks import Block, heaviest_row, sweep
from jaxlearn.core.distances import matmul
from jaxlearn.core.implicit import known_value
from jaxlearn.core.sharding import mesh_of
from jaxlearn.core.sums import rows_in_a_block, sum_blocks


def mean_of(
    term: Callable[[Any, Any], Array], shared: Any, rows: Any, weight: Float[Array, " n"]
) -> Array:
    """The mean of ``term(shared, rows)`` over the rows, in blocks. It is 0 for no weight."""

    def add(shared: Any, rows: Any, share: Array) -> Array:
        return matmul(share, term(shared, rows))

    total, limit = jnp.sum(weight), rows_in_a_block(jax.tree.leaves(rows)[0])
    return sum_blocks(add, shared, rows, weight / jnp.where(total > 0, total, 1), limit)


def weighted_mean(values: Float[Array, "n ..."], weight: Float[Array, " n"]) -> Array:
    """The mean over rows. It is exact for constant columns, and 0 weight throughout is safe."""
    anchor = heaviest_row(values, weight)
    return anchor + mean_of(lambda anchor, rows: rows - anchor[None], anchor, values, weight)


def sample_divisor(weight: Float[Array, " n"]) -> Float[Array, ""]:
    """The n - 1 of a sample variance. Where weights average under 1, that average is one row."""
    total = jnp.sum(weight)
    divisor = total - jnp.minimum(1, total / jnp.maximum(jnp.sum(weight > 0), 2))
    return jnp.where(divisor > 0, divisor, 1)


def sum_by_group(values: Float[Array, "n ..."], group: Int[Array, " n"], count: int) -> Array:
    """The sum of the rows in each of `count` groups.

    A scatter adds in turn, which drifts by 1% over a million rows. A second pass adds up only the
    differences from each group's rough mean.
    """
    rough = jax.ops.segment_sum(values, group, count)
    if len(values) <= 4096:
        return rough
    sizes = jax.ops.segment_sum(jnp.ones_like(group, jnp.int32), group, count).astype(values.dtype)
    sizes = sizes.reshape(-1, *[1] * (values.ndim - 1))
    mean = lax.stop_gradient(rough / jnp.maximum(sizes, 1))
    rest = jax.ops.segment_sum(values - mean[group], group, count)
    return mean * sizes + lax.optimization_barrier(rest)  # Or XLA would scatter onto the first.


def _ends(inputs: tuple[Array, Array]) -> Array:
    values, present = inputs
    least = jnp.min(jnp.where(present[:, None], values, jnp.inf), axis=0)
    return jnp.stack([least, jnp.max(jnp.where(present[:, None], values, -jnp.inf), axis=0)])


def column_ends(values: Float[Array, "n d"], weight: Float[Array, " n"]) -> Float[Array, "2 d"]:
    """The least and the greatest value of each column, with the gradient of the rows there.

    With no weight at all, both are the first row.
    """
    inputs = values, (weight > 0) | (jnp.arange(len(weight)) == jnp.argmax(weight))
    if len(values) <= (size := rows_in_a_block(values)) or mesh_of(values):
        return _ends(inputs)

    def widen(ends: Array, block: Block) -> Array:
        low, high = _ends(block.rows)
        return jnp.stack([jnp.minimum(ends[0], low), jnp.maximum(ends[1], high)])

    start = jnp.stack([heaviest_row(values, weight)] * 2)
    return known_value(_ends, sweep(widen, start, lax.stop_gradient(inputs), size), inputs)


def column_reach(values: Float[Array, "n d"], weight: Float[Array, " n"]) -> tuple[Array, Array]:
    """One of the rows, and how far each column reaches from it. Neither has a gradient."""
    anchor, ends = heaviest_row(values, weight), column_ends(*lax.stop_gradient((values, weight)))
    return anchor, jnp.max(jnp.abs(ends - anchor[None]), axis=0)


def _deviations(shared: tuple[Array, Array, Array], rows: Array) -> Array:
    anchor, unit, mean = shared
    return (rows - anchor[None]) / unit[None] - mean[None]


def _moments(values: Array, weight: Array, anchor: Array, reach: Array) -> tuple[Array, Array]:
    """Each column's mean and variance, from `anchor` in units of `reach`, so none overflows."""
    unit = jnp.where(reach > 0, reach, 1)
    mean = mean_of(_deviations, (anchor, unit, jnp.zeros_like(unit)), values, weight)
    shared = anchor, unit, mean
    return mean, mean_of(lambda *own: jnp.square(_deviations(*own)), shared, values, weight)


def column_moments(
    values: Float[Array, "n d"], weight: Float[Array, " n"]
) -> tuple[Float[Array, " d"], Float[Array, " d"], Float[Array, " d"]]:
    """One of the rows, the mean's offset from it, and each column's standard deviation."""
    anchor, reach = column_reach(values, weight)
    mean, variance = _moments(values, weight, anchor, reach)
    offset = mean * jnp.where(reach > 0, reach, 1)
    return anchor, offset, reach * jnp.sqrt(jnp.where(reach > 0, variance, 1))


def column_spreads(values: Float[Array, "n d"], weight: Float[Array, " n"]) -> Float[Array, " d"]:
    """The standard deviation of each column. It is exactly 0 for a constant one."""
    return column_moments(values, weight)[2]


def spread(values: Float[Array, "n d"], weight: Float[Array, " n"]) -> Float[Array, ""]:
    """The standard deviation of all entries together."""
    ends = column_ends(*lax.stop_gradient((values, weight)))
    anchor, reach = jnp.min(ends), jnp.max(ends) - jnp.min(ends)
    means, variances = _moments(values, weight, anchor[None], reach[None])
    return reach * jnp.sqrt(jnp.where(reach > 0, jnp.mean(variances) + jnp.var(means), 1))
