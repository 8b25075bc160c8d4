"""Weighted quantiles of each column, without a sort, which XLA does slowly on a CPU."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int

from jaxlearn.core.implicit import known_value
from jaxlearn.core.moments import sum_by_group
from jaxlearn.core.sums import sum_blocks
from jaxlearn.core.tight_loops import ordered_bits

_BLOCK_ELEMENTS = 1 << 15
Levels = Float[Array, "q d"]


def _keys(values: Array) -> Array:
    """Unsigned integers that sort as `values` do."""
    signed = ordered_bits(values.reshape(-1)).reshape(values.shape)
    return lax.bitcast_convert_type(signed ^ np.iinfo(signed.dtype).min, f"u{signed.dtype}")


def _from_keys(keys: Array, dtype: np.dtype) -> Array:
    limits = np.iinfo(keys.dtype.name[1:])
    bits = lax.bitcast_convert_type(keys, limits.dtype) ^ limits.min
    return lax.bitcast_convert_type(jnp.where(bits < 0, bits ^ limits.max, bits), dtype)


def _reaching(values: Array, weight: Array, amounts: Levels, group: Array | None = None) -> Levels:
    """For each of the `amounts`, the least value in its column with that weight at or below it.

    With a `group` for each row, an amount counts only the rows of its own. Floats sort as integers
    do, so each histogram settles some bits of every answer.
    """
    (n, d), q, width = values.shape, len(amounts), 8 * values.dtype.itemsize
    bits = 8 if n > 512 * q else 4
    size, digits = max(_BLOCK_ELEMENTS // d, q << bits), jnp.arange(1 << bits)[None, None]

    def first_to_match(keys: Array, known: Array, shift: Array) -> Array:
        """Answers that agree so far share a histogram. A key that matches none gets q."""
        level = jnp.full(keys.shape, q, jnp.int32)
        for own in reversed(range(q)):
            level = jnp.where((keys ^ known[own][:, None]) >> shift < 1 << bits, own, level)
        return level

    def count(shared: tuple[Array, Array], rows: tuple, once: Array) -> Array:
        (known, shift), keys, group = shared, lax.optimization_barrier(_keys(rows[0]).T), rows[2]
        if group is None:
            level = first_to_match(keys, known, shift)
        else:
            level = jnp.where((keys ^ known[group].T) >> shift < 1 << bits, group[None], q)
        digit = (keys >> shift).astype(jnp.int32) & (1 << bits) - 1
        cell = ((level * d + jnp.arange(d)[:, None]) << bits) + digit
        blank, mass = jnp.zeros(q * d << bits, once.dtype), rows[1].T * once[None]
        # Or XLA would scatter onto the total, where small weights vanish.
        return lax.optimization_barrier(blank.at[cell].add(mass, mode="drop"))

    def settle(number: Array, now: tuple[Array, Array]) -> tuple[Array, Array]:
        known, wanted = now
        shift = (width - bits * (number + 1)).astype(known.dtype)
        rows, once = (values, weight.reshape(n, -1), group), jnp.ones(n, weight.dtype)
        counts = sum_blocks(count, (known, shift), rows, once, size).reshape(q, d, -1)
        if group is None:
            counts = jnp.take_along_axis(
                counts, first_to_match(known.T, known, shift).T[..., None], 0
            )
        before = jnp.cumsum(counts, axis=2) - counts
        # The last digit in use that starts short of the amount, whatever the rounding.
        digit = jnp.max(((counts > 0) & (before < wanted[..., None])) * digits, axis=2)
        passed = jnp.take_along_axis(before, digit[..., None], axis=2)[..., 0]
        return known | (digit.astype(known.dtype) << shift), wanted - passed

    start = jnp.zeros((q, d), f"uint{width}"), jnp.broadcast_to(amounts, (q, d))
    return _from_keys(lax.fori_loop(0, width // bits, settle, start)[0], values.dtype)


def column_quantiles(
    values: Float[Array, "n d"], weight: Float[Array, "n ..."], levels: tuple[float, ...]
) -> tuple[Float[Array, " d"], Levels]:
    """NumPy's linear quantiles of the repeated rows, as a value near the first and offsets from it.

    Laid end to end in order, the rows make a step function, and a quantile is its mean over a
    window one row wide. Where the rows weigh less than 1 on average, the window shrinks with them.
    There may be a weight for each entry. A column without weight gives 0.
    """
    (n, d), weight = values.shape, weight.reshape(len(weight), -1)
    total, count = (jnp.sum(own, 0, weight.dtype)[None] for own in (weight, weight > 0))
    width = jnp.where(total > 0, jnp.minimum(1, total / jnp.maximum(count, 1)), 1)
    start = jnp.array(levels, values.dtype)[:, None] * (total - width)
    # A little inside the window, which may end exactly where a row does.
    amounts = jnp.minimum(jnp.concatenate([start + 1e-6 * width, start + width]), total)
    ends = _reaching(*lax.stop_gradient((values, weight, amounts)))
    ends = jnp.where((total > 0) & jnp.isfinite(ends), ends, 0)
    low, high = jnp.split(ends, 2)

    def add_up(terms: Callable[..., tuple], ends: Array, *rows: Array) -> list[Array]:
        def sums(ends: Array, rows: tuple[Array, ...], once: Array) -> list[Array]:
            found = terms(ends[..., None], rows[0].T[None], (rows[1].T * once[None])[None])
            return [jnp.sum(term, axis=-1) for term in found]

        once = jnp.ones(n, weight.dtype)
        return sum_blocks(sums, ends, rows, once, max(_BLOCK_ELEMENTS // d, 64))

    def at_ends(ends: Array, own: Array, weight: Array) -> tuple[Array, ...]:
        return (same := (own == ends) * weight), same * (own - ends)

    def within(ends: Array, own: Array, weight: Array) -> tuple[Array, ...]:
        low, high = jnp.split(ends, 2)
        below = (own < high) * weight
        return below, (between := below * (own > low)), between * (own - low)

    def moved(inputs: tuple[Array, ...]) -> Array:
        same, offsets = add_up(at_ends, *inputs)
        return offsets / jnp.where(same > 0, same, 1)

    below, between, above_low = add_up(within, ends, values, weight)
    # These are 0, and carry the gradient of the rows at each end.
    low_moved, high_moved = jnp.split(
        known_value(moved, jnp.zeros_like(ends), (ends, values, weight)), 2
    )
    last = (start + width - below) / width
    last -= lax.stop_gradient(last - jnp.clip(last, 0, 1))
    rise = (above_low - between * low_moved) / width + last * (high - low + high_moved - low_moved)
    return low[0], (low - low[:1]) + low_moved + rise


def group_medians(
    values: Float[Array, "n d"], weight: Float[Array, " n"], group: Int[Array, " n"], count: int
) -> Float[Array, "k d"]:
    """The median of each column in each of `count` groups. A group without weight gives 0.

    Where a value has exactly half of the weight at or below it, the median is midway to the next.
    """
    fixed, weight = lax.stop_gradient((values, weight))
    totals = sum_by_group(weight, group, count)
    halves = jnp.stack([totals * (0.5 - 2e-7), totals * (0.5 + 2e-7)])
    ends = lax.map(lambda amounts: _reaching(fixed, weight, amounts[:, None], group), halves)
    ends = jnp.where((totals > 0)[None, :, None], ends, 0)

    def middle(inputs: tuple[Array, ...]) -> Array:
        values, weight, group, ends = inputs

        def rows_at(end: Array) -> Array:
            same = (values == end[group]) * weight[:, None]
            total = jax.ops.segment_sum(same, group, count)
            return jax.ops.segment_sum(same * values, group, count) / jnp.where(total > 0, total, 1)

        return (rows_at(ends[0]) + rows_at(ends[1])) / 2

    return known_value(middle, (ends[0] + ends[1]) / 2, (values, weight, group, ends))
