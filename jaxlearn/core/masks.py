"""Operations on long boolean vectors, in the forms that XLA compiles and runs fastest.

On a CPU, a reduction of booleans or integers compiles as a tree of three or four kernels, at
about 10 ms each, while one of floats is a library call.
"""

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from jaxlearn.core.batching import one_by_one_on_cpu
from jaxlearn.core.tight_loops import entry, integer_sum, with_entry


def count_true(mask: Bool[Array, " n"]) -> Float[Array, ""]:
    """The number of true entries, as a float32 and so exact up to 16 million."""
    return jnp.sum(mask.astype(jnp.float32))


def any_true(mask: Bool[Array, " n"]) -> Bool[Array, ""]:
    """``jnp.any``."""
    return count_true(mask) > 0


def all_true(mask: Bool[Array, " n"]) -> Bool[Array, ""]:
    """``jnp.all``."""
    return ~any_true(~mask)


def unpermute(values: Array, order: Int[Array, " n"]) -> Array:
    """The array whose rows at the permutation `order` are `values`."""
    return jnp.zeros_like(values).at[order].set(values, unique_indices=True, mode="clip")


def _select_in_parallel(mask: Array) -> tuple[Array, Array]:
    position = jnp.arange(len(mask), dtype=jnp.int32)
    rank = jnp.cumsum(mask, dtype=jnp.int32)
    return unpermute(position, jnp.where(mask, rank - 1, rank[-1] + position - rank)), rank[-1]


def _select_in_turn(mask: Array) -> tuple[Array, Array]:
    """A loop of scalars, which a CPU compiles as one kernel."""
    size, zero = len(mask), jnp.int32(0)
    chosen = mask.astype(jnp.int32)
    count = integer_sum(chosen)

    def place(position: Array, now: tuple[Array, Array]) -> tuple[Array, Array]:
        order, rank = now
        own = entry(chosen, position)
        target = jnp.where(own > 0, rank, count + position - rank)
        return with_entry(order, target, position), rank + own

    return lax.fori_loop(zero, jnp.int32(size), place, (chosen, zero))


@one_by_one_on_cpu
def selected_first(mask: Bool[Array, " n"]) -> tuple[Int[Array, " n"], Int[Array, ""]]:
    """The stable order that puts the rows of `mask` first, and their number. It needs no sort."""
    return lax.platform_dependent(mask, cpu=_select_in_turn, default=_select_in_parallel)
