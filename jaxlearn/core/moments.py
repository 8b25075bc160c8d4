"""Weighted statistics in which weight 0 is an absent row and weight 2 a repeated one."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from jaxlearn.core.blocks import Block, heaviest_row, sweep
from jaxlearn.core.implicit import known_value
from jaxlearn.core.sharding import mesh_of
from jaxlearn.core.sums import rows_in_a_block, sum_blocks

_SHORT_SUM = 4096


def mean_of(
    term: Callable[[Any, Any], Any], shared: Any, rows: Any, weight: Float[Array, " n"]
) -> Any:
    """The mean of ``term(shared, rows)`` over the rows, in blocks. It is 0 for no weight."""

    def add(shared: Any, rows: Any, share: Array) -> Any:
        # Not a product, which adds in turn, so that one large term would swallow the rest.
        return jax.tree.map(
            lambda own: jnp.sum(own * jnp.expand_dims(share, range(1, own.ndim)), axis=0),
            term(shared, rows),
        )

    total, limit = jnp.sum(weight), rows_in_a_block(jax.tree.leaves(rows)[0])
    return sum_blocks(add, shared, rows, weight / jnp.where(total > 0, total, 1), limit)


def weighted_mean(values: Float[Array, "n ..."], weight: Float[Array, " n"]) -> Array:
    """The mean over rows. It is exact for constant columns, and 0 weight throughout is safe."""

    def from_point(point: Array) -> Array:
        return point + mean_of(lambda point, rows: rows - point[None], point, values, weight)

    mean = from_point(heaviest_row(values, weight))
    # That row may be an outlier, and a long sum of large terms drifts.
    return mean if len(values) <= _SHORT_SUM else from_point(lax.stop_gradient(mean))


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
    if len(values) <= _SHORT_SUM:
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


def _moments(values: Array, weight: Array, reach: Array) -> tuple[Array, Array, Array]:
    """A point near the mean, and from there each column's mean and variance in units of `reach`."""
    unit, anchor = jnp.where(reach > 0, reach, 1), heaviest_row(values, weight)

    def powers(shared: tuple[Array, Array], rows: Array) -> tuple[Array, Array]:
        deviations = (rows - shared[0][None]) / shared[1][None]
        return deviations, jnp.square(deviations)

    rough = mean_of(
        lambda *own: powers(*own)[0], (anchor, unit), *lax.stop_gradient((values, weight))
    )
    # Without the barrier, XLA may take the rounding of the sum to be 0.
    anchor = lax.optimization_barrier(anchor + rough * unit)
    mean, square = mean_of(powers, (anchor, unit), values, weight)
    return anchor, mean, jnp.maximum(square - mean * mean, 1e-30)


def column_moments(
    values: Float[Array, "n d"], weight: Float[Array, " n"]
) -> tuple[Float[Array, " d"], Float[Array, " d"], Float[Array, " d"]]:
    """A point near the mean, the mean's offset from it, and each column's standard deviation."""
    reach = column_reach(values, weight)[1]
    anchor, mean, variance = _moments(values, weight, reach)
    return anchor, mean * jnp.where(reach > 0, reach, 1), reach * jnp.sqrt(variance)


def column_spreads(values: Float[Array, "n d"], weight: Float[Array, " n"]) -> Float[Array, " d"]:
    """The standard deviation of each column. It is exactly 0 for a constant one."""
    return column_moments(values, weight)[2]


def spread(values: Float[Array, "n d"], weight: Float[Array, " n"]) -> Float[Array, ""]:
    """The standard deviation of all entries together."""
    ends = column_ends(*lax.stop_gradient((values, weight)))
    reach = jnp.max(ends) - jnp.min(ends)
    anchor, means, variances = _moments(values, weight, reach[None])
    means += (anchor - anchor[0]) / jnp.where(reach > 0, reach, 1)
    return reach * jnp.sqrt(jnp.mean(variances) + jnp.var(means))
