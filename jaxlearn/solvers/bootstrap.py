"""Bootstrap samples, as weights."""

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, PRNGKeyArray

# From this mean on, a Poisson count is as good as normal.
_NORMAL = 8


def _poisson(key: PRNGKeyArray, means: Float[Array, " n"]) -> Float[Array, " n"]:
    """By inversion, which unlike ``jax.random.poisson`` draws one number for each count."""
    level = jax.random.uniform(key, means.shape, jnp.float32, 1e-7, 1 - 1e-6)
    means = means.astype(jnp.float32)
    chance = total = jnp.exp(-means)
    counts = jnp.zeros_like(level)
    for count in range(1, 3 * _NORMAL):
        counts += level > total
        chance *= means * (1 / count)
        total += chance
    normal = jnp.round(means + jnp.sqrt(2 * means) * lax.erf_inv(2 * level - 1))
    return jnp.where(means > _NORMAL, jnp.maximum(normal, 0), counts)


def resample(key: PRNGKeyArray, weight: Float[Array, " n"], share: float) -> tuple[Array, Array]:
    """The weights of a sample of that `share` of the rows, and how often it holds each.

    Each count is Poisson, so the rows are independent. A row of weight w stands for ⌊w⌋ rows, or
    one, which share its weight. A sample that comes out empty is replaced by all the rows.
    """
    copies = jnp.maximum(jnp.floor(lax.stop_gradient(weight)), 1) * (weight > 0)
    counts = _poisson(key, share * copies).astype(weight.dtype) * (weight > 0)
    counts = jnp.where(jnp.sum(counts) > 0, counts, copies)
    return counts * (weight / jnp.maximum(copies, 1)), counts
