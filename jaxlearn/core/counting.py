"""Sorts of small integers in linear time, as scalar loops that a CPU runs as one kernel each."""

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from jaxlearn.core.batching import one_by_one_on_cpu
from jaxlearn.core.tight_loops import as_one_kernel, entry, ordered_bits, with_entry

_DIGIT = 11


@jax.jit
def _count(keys: Array, order: Array, counts: Array, size: Array) -> Array:
    def add(place: Array, counts: Array) -> Array:
        key = entry(keys, entry(order, place))
        return with_entry(counts, key, entry(counts, key) + 1)

    return lax.fori_loop(jnp.int32(0), size, add, counts)


@jax.jit
def _accumulate(counts: Array, starts: Array, size: Array) -> Array:
    def add(place: Array, now: tuple[Array, Array]) -> tuple[Array, Array]:
        return with_entry(now[0], place, now[1]), now[1] + entry(counts, place)

    return lax.fori_loop(jnp.int32(0), size, add, (starts, jnp.int32(0)))[0]


@jax.jit
def _deal(keys: Array, order: Array, cursors: Array, dealt: Array, size: Array) -> Array:
    def fetch(place: Array, cursors: Array) -> tuple[Array, Array, Array]:
        item = entry(order, place)
        key = entry(keys, item)
        return item, key, entry(cursors, key)

    def deal(place: Array, now: tuple) -> tuple:
        dealt, cursors, (item, key, target) = now
        cursors = with_entry(cursors, key, target + 1)
        # Fetching after the store is what keeps XLA from copying the cursors in every turn.
        return with_entry(dealt, target, item), cursors, fetch(place + 1, cursors)

    zero = jnp.int32(0)
    return lax.fori_loop(zero, size, deal, (dealt, cursors, fetch(zero, cursors)))[0]


@jax.jit
def _list_positive(values: Array, listed: Array, size: Array) -> tuple[Array, Array]:
    def append(place: Array, now: tuple[Array, Array]) -> tuple[Array, Array]:
        return with_entry(now[0], now[1], place), now[1] + (entry(values, place) > 0)

    return lax.fori_loop(jnp.int32(0), size, append, (listed, jnp.int32(0)))


def list_positive(values: Int[Array, " n"], size: Array) -> tuple[Int[Array, " n"], Array]:
    """`list_true` for the first `size` of some integers, at a cost that follows `size` alone."""
    return as_one_kernel(_list_positive, values, jnp.zeros_like(values), size)


def counting_order(
    keys: Int[Array, " n"], order: Int[Array, " n"], size: Array, n_keys: Array, most_keys: int
) -> Int[Array, " n"]:
    """The first `size` items of `order`, sorted stably by `keys` that are under `n_keys`."""
    zeros = jnp.zeros(most_keys, jnp.int32)
    starts = as_one_kernel(
        _accumulate, as_one_kernel(_count, keys, order, zeros, size), zeros, n_keys
    )
    return as_one_kernel(_deal, keys, order, starts, jnp.zeros_like(order), size)


def _radix_order(values: Array) -> Array:
    bits, n = ordered_bits(values), len(values)
    width = 8 * bits.dtype.itemsize
    bits = lax.bitcast_convert_type(bits ^ jnp.iinfo(bits.dtype).min, f"uint{width}")

    def by_digit(number: Array, order: Array) -> Array:
        digits = (bits >> (number * _DIGIT).astype(bits.dtype)).astype(jnp.int32) % (1 << _DIGIT)
        return counting_order(digits, order, jnp.int32(n), jnp.int32(1 << _DIGIT), 1 << _DIGIT)

    return lax.fori_loop(0, -(-width // _DIGIT), by_digit, lax.iota(jnp.int32, n))


@one_by_one_on_cpu
def sorting_order(values: Float[Array, " n"]) -> Int[Array, " n"]:
    """``jnp.argsort``, many times faster on a CPU. NaN must have no sign, and comes last."""
    return lax.platform_dependent(
        values, cpu=_radix_order, default=lambda own: jnp.argsort(own).astype(jnp.int32)
    )
