"""Weighted quantiles of each column, without a sort, which XLA does slowly on a CPU."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int

from jaxlearn.core.blocks import Block, blank_result, fold_blocks, pad_rows, round_up, sweep
from jaxlearn.core.implicit import known_value
from jaxlearn.core.moments import sum_by_group
from jaxlearn.core.tight_loops import ordered_bits

_BLOCK_ELEMENTS = 1 << 15
Levels = Float[Array, "q d"]
# The values and the weights, in blocks of shape (columns, rows).
Blocks = tuple[Array, Array]


def _sum_blocks(terms: Callable[[Array, Array], Any], blocks: Blocks) -> Any:
    """Add up the arrays that `terms` makes of each block, along its rows."""

    def sums(block: Blocks) -> Any:
        return jax.tree.map(lambda term: jnp.sum(term, axis=-1), terms(*block))

    def add(total: Any, block: Blocks) -> tuple[Any, None]:
        return jax.tree.map(jnp.add, total, sums(block)), None

    zero = blank_result(sums, (blocks[0][:1], blocks[1][:1]))
    return fold_blocks(add, zero, blocks, 1)[0]


def _reaching(blocks: Blocks, amounts: Levels) -> Levels:
    """The least value in each column with `amounts` of weight at or below it.

    Floats sort as integers do, so each pass settles one bit of the answer.
    """
    bits = ordered_bits(blocks[0].reshape(-1)).reshape(blocks[0].shape)
    limits = np.iinfo(bits.dtype)

    def settle(number: Array, known: Array) -> Array:
        trial = known + (jnp.ones_like(known) << (limits.bits - 1 - number).astype(bits.dtype))
        below = _sum_blocks(
            lambda own, weight: (own < trial[..., None]) * weight, (bits, blocks[1])
        )
        return jnp.where(below < amounts, trial, known)

    found = lax.fori_loop(0, limits.bits, settle, jnp.full(amounts.shape, limits.min, bits.dtype))
    return _from_bits(found, amounts.dtype)


def _from_bits(bits: Array, dtype: Any) -> Array:
    """Undo `ordered_bits`."""
    return lax.bitcast_convert_type(
        jnp.where(bits < 0, bits ^ np.iinfo(bits.dtype).max, bits), dtype
    )


def column_quantiles(
    values: Float[Array, "n d"], weight: Float[Array, "n ..."], levels: tuple[float, ...]
) -> tuple[Float[Array, " d"], Levels]:
    """NumPy's linear quantiles of the repeated rows, as a value near the first and offsets from it.

    Laid end to end in order, the rows make a step function, and a quantile is its mean over a
    window one row wide. Where the rows weigh less than 1 on average, the window shrinks with them.
    There may be a weight for each entry. A column without weight gives 0.
    """
    (n, d), weight = values.shape, weight.reshape(len(weight), -1)
    size = min(n, max(_BLOCK_ELEMENTS // d, 64))
    padded = pad_rows((values, weight), round_up(n, size))
    blocks = jax.tree.map(lambda own: own.reshape(-1, size, own.shape[1]).swapaxes(1, 2), padded)
    total, count = _sum_blocks(lambda _, own: (own, (own > 0).astype(own.dtype)), blocks)
    width = jnp.where(total > 0, jnp.minimum(1, total / jnp.maximum(count, 1)), 1)
    start = jnp.array(levels, values.dtype)[:, None] * (total - width)
    # A little inside the window, which may end exactly where a row does.
    amounts = jnp.minimum(jnp.concatenate([start + 1e-6 * width, start + width]), total)
    ends = _reaching(*lax.stop_gradient((blocks, jnp.broadcast_to(amounts, (len(amounts), d)))))
    ends = jnp.where((total > 0) & jnp.isfinite(ends), ends, 0)
    low, high = jnp.split(ends, 2)

    def terms(own: Array, weight: Array) -> tuple[Array, ...]:
        same, below = (own == ends[..., None]) * weight, (own < high[..., None]) * weight
        between = below * (own > low[..., None])
        return (
            same,
            same * (own - ends[..., None]),
            below,
            between,
            between * (own - low[..., None]),
        )

    same, moved, below, between, above_low = _sum_blocks(terms, blocks)
    # These are 0, and carry the gradient of the rows at each end.
    low_moved, high_moved = jnp.split(moved / jnp.where(same > 0, same, 1), 2)
    last = (start + width - below) / width
    last -= lax.stop_gradient(last - jnp.clip(last, 0, 1))
    rise = (above_low - between * low_moved) / width + last * (high - low + high_moved - low_moved)
    return low[0], (low - low[:1]) + low_moved + rise


def _group_reaching(bits: Array, weight: Array, group: Array, amounts: Float[Array, " k"]) -> Array:
    """`_reaching` within each group, on unsigned keys. A histogram settles four bits at a time."""
    k, d, width = len(amounts), bits.shape[1], 8 * bits.dtype.itemsize
    size = max(_BLOCK_ELEMENTS // d, 16 * k)

    def settle(number: Array, now: tuple[Array, Array]) -> tuple[Array, Array]:
        known, wanted = now
        shift = (width - 4 - 4 * number).astype(bits.dtype)

        def count(total: Array, block: Block) -> Array:
            own, weight, group = block.rows
            digit = (own ^ known[group]) >> shift
            cell = (group[:, None] * d + jnp.arange(d)[None]) * 16 + (digit & 15).astype(jnp.int32)
            share = (digit < 16) * (weight * block.new)[:, None]
            return total + lax.optimization_barrier(jnp.zeros_like(total).at[cell].add(share))

        counts = sweep(count, jnp.zeros(k * d * 16, weight.dtype), (bits, weight, group), size)
        counts = counts.reshape(k, d, 16)
        before = jnp.cumsum(counts, axis=2) - counts
        # The last digit in use that starts short of the amount, whatever the rounding.
        fits = (counts > 0) & (before < wanted[..., None])
        digit = jnp.max(fits * jnp.arange(16)[None, None], axis=2)
        passed = jnp.take_along_axis(before, digit[..., None], axis=2)[..., 0]
        return known | (digit.astype(bits.dtype) << shift), wanted - passed

    start = jnp.zeros((k, d), bits.dtype), jnp.broadcast_to(amounts[:, None], (k, d))
    return lax.fori_loop(0, width // 4, settle, start)[0]


def group_medians(
    values: Float[Array, "n d"], weight: Float[Array, " n"], group: Int[Array, " n"], count: int
) -> Float[Array, "k d"]:
    """The median of each column in each of `count` groups. A group without weight gives 0.

    Where a value has exactly half of the weight at or below it, the median is midway to the next.
    """
    fixed, weight = lax.stop_gradient((values, weight))
    signed = ordered_bits(fixed.reshape(-1)).reshape(values.shape)
    top = np.iinfo(signed.dtype).min
    bits = lax.bitcast_convert_type(signed ^ top, f"u{signed.dtype}")
    totals = sum_by_group(weight, group, count)
    halves = jnp.stack([totals * (0.5 - 2e-7), totals * (0.5 + 2e-7)])
    ends = lax.map(lambda amounts: _group_reaching(bits, weight, group, amounts), halves)
    ends = _from_bits(lax.bitcast_convert_type(ends, signed.dtype) ^ top, values.dtype)
    ends = jnp.where((totals > 0)[None, :, None], ends, 0)

    def middle(inputs: tuple[Array, ...]) -> Array:
        values, weight, group, ends = inputs

        def rows_at(end: Array) -> Array:
            same = (values == end[group]) * weight[:, None]
            total = jax.ops.segment_sum(same, group, count)
            return jax.ops.segment_sum(same * values, group, count) / jnp.where(total > 0, total, 1)

        return (rows_at(ends[0]) + rows_at(ends[1])) / 2

    return known_value(middle, (ends[0] + ends[1]) / 2, (values, weight, group, ends))
