"""Weighted statistics in which weight 0 is an absent row and weight 2 a repeated one."""

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from jaxlearn.core.distances import matmul


def weighted_mean(values: Float[Array, "n ..."], weight: Float[Array, " n"]) -> Array:
    """The mean over rows. It is exact for constant columns, and 0 weight throughout is safe."""
    total = jnp.sum(weight)
    anchor = lax.stop_gradient(values[jnp.argmax(weight)])
    return anchor + matmul(weight / jnp.where(total > 0, total, 1), values - anchor[None])


def spread(values: Float[Array, "n d"], weight: Float[Array, " n"]) -> Float[Array, ""]:
    """The standard deviation of all entries together, in units too large or small to square."""
    anchor = lax.stop_gradient(values[jnp.argmax(weight), 0])
    deviation = values - anchor
    unit = lax.stop_gradient(jnp.max(jnp.abs(deviation) * (weight > 0)[:, None]))
    deviation = deviation / jnp.where(unit > 0, unit, 1)
    mean = weighted_mean(jnp.mean(deviation, axis=1), weight)
    variance = weighted_mean(jnp.mean(jnp.square(deviation - mean), axis=1), weight)
    return unit * jnp.sqrt(jnp.where(unit > 0, variance, 1))


def column_means(values: Float[Array, "n d"], weight: Float[Array, "n ..."]) -> Float[Array, " d"]:
    """`weighted_mean`, with a weight for each entry if need be."""
    if weight.ndim == 1:
        return weighted_mean(values, weight)
    return jax.vmap(weighted_mean, 1)(values, weight)


def column_spreads(values: Float[Array, "n d"], weight: Float[Array, " n"]) -> Float[Array, " d"]:
    """The standard deviation of each column, likewise. It is exactly 0 for a constant one."""
    deviation = values - lax.stop_gradient(values[jnp.argmax(weight)])[None]
    unit = lax.stop_gradient(jnp.max(jnp.abs(deviation) * (weight > 0)[:, None], axis=0))
    deviation = deviation / jnp.where(unit > 0, unit, 1)[None]
    mean = weighted_mean(deviation, weight)
    variance = weighted_mean(jnp.square(deviation - mean[None]), weight)
    return unit * jnp.sqrt(jnp.where(unit > 0, variance, 1))


def sort_columns(
    values: Float[Array, "n d"], weight: Float[Array, "n ..."]
) -> tuple[Float[Array, "d n"], Float[Array, "d n"]]:
    """Each column in order, as a row, and the weights in the same order."""
    weight = jnp.broadcast_to(weight.reshape(len(weight), -1), values.shape)
    return lax.sort_key_val(values.T, weight.T, is_stable=False)


def column_quantiles(
    values: Float[Array, "n d"], weight: Float[Array, "n ..."], levels: Float[Array, " q"]
) -> tuple[Float[Array, " d"], Float[Array, "q d"]]:
    """NumPy's linear quantiles of the repeated rows, as a middle value and the offsets from it.

    Laid end to end in order, the rows make a step function, and a quantile is its mean over a
    window one row wide. Where the rows weigh less than 1 on average, the window shrinks with them.
    """
    values, weight = sort_columns(values, weight)
    ends = jnp.cumsum(weight, axis=1)
    total = ends[:, -1:]
    width = jnp.minimum(1, total / jnp.maximum(jnp.sum(weight > 0, axis=1, keepdims=True), 1))
    middle = jnp.argmax(2 * ends >= total, axis=1, keepdims=True)
    middle = lax.stop_gradient(jnp.take_along_axis(values, middle, axis=1))

    def offset(level: Array) -> Array:
        reached = jnp.clip(ends - level * (total - width), 0, width)
        share = jnp.diff(reached, axis=1, prepend=0) * (weight > 0)
        return column_means((values - middle).T, share.T)

    return middle[:, 0], lax.map(offset, levels)
