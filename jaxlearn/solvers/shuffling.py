"""A random order without a sort."""

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Int, PRNGKeyArray

from jaxlearn.core.blocks import take
from jaxlearn.core.masks import list_true

_ROUNDS = 4


def shuffled(key: PRNGKeyArray, count: Int[Array, ""], room: int) -> Int[Array, " room"]:
    """The numbers under `count` in a random order, which does not depend on `room`.

    It scrambles all the numbers of as many bits one to one, and keeps those that are small enough.
    """
    count = count.astype(jnp.uint32)
    bits = 32 - lax.clz(jnp.maximum(count, 2) - 1)
    mask = (1 << bits) - 1
    numbers = places = lax.iota(jnp.uint32, 1 << max(room - 1, 1).bit_length())
    for factor, offset in jax.random.bits(key, (_ROUNDS, 2), jnp.uint32):
        numbers = (numbers * (factor | 1) + offset) & mask
        numbers ^= numbers >> (bits + 1) // 2
    kept = list_true((places <= mask) & (numbers < count), len(places))[0]
    return take(numbers, kept[:room]).astype(jnp.int32)
