"""Weighted statistics in which weight 0 is an absent row and weight 2 a repeated one."""

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from jaxlearn.core.blocks import heaviest_row
from jaxlearn.core.distances import matmul


def weighted_mean(values: Float[Array, "n ..."], weight: Float[Array, " n"]) -> Array:
    """The mean over rows. It is exact for constant columns, and 0 weight throughout is safe."""
    total = jnp.sum(weight)
    anchor = heaviest_row(values, weight)
    return anchor + matmul(weight / jnp.where(total > 0, total, 1), values - anchor[None])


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


def column_ends(values: Float[Array, "n d"], weight: Float[Array, " n"]) -> Float[Array, "2 d"]:
    """The least and the greatest value of each column, with the gradient of the rows there."""
    present = (weight > 0)[:, None]
    least = jnp.min(jnp.where(present, values, jnp.inf), axis=0)
    return jnp.stack([least, jnp.max(jnp.where(present, values, -jnp.inf), axis=0)])


def spread(values: Float[Array, "n d"], weight: Float[Array, " n"]) -> Float[Array, ""]:
    """The standard deviation of all entries together, in units too large or small to square."""
    anchor = heaviest_row(values[:, 0], weight)
    deviation = values - anchor
    unit = lax.stop_gradient(jnp.max(jnp.abs(deviation) * (weight > 0)[:, None]))
    deviation = deviation / jnp.where(unit > 0, unit, 1)
    mean = weighted_mean(jnp.mean(deviation, axis=1), weight)
    variance = weighted_mean(jnp.mean(jnp.square(deviation - mean), axis=1), weight)
    return unit * jnp.sqrt(jnp.where(unit > 0, variance, 1))


def column_spreads(values: Float[Array, "n d"], weight: Float[Array, " n"]) -> Float[Array, " d"]:
    """The standard deviation of each column, likewise. It is exactly 0 for a constant one."""
    deviation = values - heaviest_row(values, weight)[None]
    unit = lax.stop_gradient(jnp.max(jnp.abs(deviation) * (weight > 0)[:, None], axis=0))
    deviation = deviation / jnp.where(unit > 0, unit, 1)[None]
    mean = weighted_mean(deviation, weight)
    variance = weighted_mean(jnp.square(deviation - mean[None]), weight)
    return unit * jnp.sqrt(jnp.where(unit > 0, variance, 1))
