"""What rules that learn from one row at a time make of weights."""

import jax.numpy as jnp
from jaxtyping import Array, Float


def as_repeats(weight: Float[Array, " n"]) -> Float[Array, " n"]:
    """How many times each row is presented. Weights that average under 1 are scaled up to that."""
    return weight / jnp.minimum(1, jnp.sum(weight) / jnp.maximum(jnp.sum(weight > 0), 1))


def repeated_rate(rate: Float[Array, ""], repeats: Float[Array, " n"]) -> Float[Array, " n"]:
    """The share of the way to a row that `repeats` steps of this `rate` cover together."""
    partial = -jnp.expm1(repeats * jnp.log1p(-jnp.where(rate < 1, rate, 0)))
    return jnp.where(rate < 1, partial, jnp.where(repeats == 1, rate, repeats > 0))
