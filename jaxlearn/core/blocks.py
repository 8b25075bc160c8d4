"""Passes over rows in blocks, so that scratch memory follows the block and not the data."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Int, Integer, PyTree

from jaxlearn.core.batching import in_any_member
from jaxlearn.core.sharding import mesh_of, split
from jaxlearn.core.tight_loops import window


def n_rows(rows: PyTree) -> int:
    """The length of the leading axis that the leaves of `rows` share."""
    return len(jax.tree.leaves(rows)[0])


def round_up(size: Any, multiple: int) -> Any:
    """The least multiple of `multiple` that holds `size`."""
    return (size + multiple - 1) // multiple * multiple


def bucket(size: int, smallest: int = 256) -> int:
    """The least `smallest` times a power of two that holds `size`: few shapes, few programs."""
    return smallest << max(0, (size - 1) // smallest).bit_length()


def fewest_rows(width: int) -> int:
    """In a block of that `width`: 256, or fewer where those would be far past the cache."""
    return max(8, min(256, (1 << 22) // width))


def take(rows: PyTree, index: Integer[Array, "..."]) -> PyTree:
    """The rows at `index`, which must be in range, from every leaf."""
    return jax.tree.map(lambda leaf: jnp.take(leaf, index, axis=0, mode="clip"), rows)


def heaviest_row(values: Array, weight: Array) -> Array:
    """The first row with the most weight, without a gradient. Sharded rows stay where they are."""
    values, place = lax.stop_gradient(values), jnp.argmax(weight)
    if not mesh_of(values):
        return values[place]
    own = lax.broadcasted_iota(place.dtype, values.shape, 0) == place
    return jnp.sum(jnp.where(own, values, 0), axis=0, dtype=values.dtype)


def pad_rows(rows: PyTree, size: int, mode: str = "constant") -> PyTree:
    """Lengthen every leaf to `size` rows."""

    def pad(leaf: Array) -> Array:
        if size == len(leaf):
            return jnp.asarray(leaf)
        return jnp.pad(leaf, [(0, size - len(leaf))] + [(0, 0)] * (leaf.ndim - 1), mode)

    return jax.tree.map(pad, rows)


def blank_result(function: Callable[..., Any], *arguments: Any) -> Any:
    """Zeros in the shapes that `function` would return."""
    shapes = jax.eval_shape(function, *arguments)
    return jax.tree.map(lambda leaf: jnp.zeros(leaf.shape, leaf.dtype), shapes)


def fold_blocks(
    step: Callable[[Any, Any], tuple[Any, Any]],
    carry: Any,
    rows: PyTree,
    size: int,
    count: Int[Array, ""] | None = None,
) -> tuple[Any, Any]:
    """Scan `step` over blocks of `size` rows. Every differentiable blocked pass comes here.

    The last block is filled with copies of the last row. Blocks that lie wholly past `count` may
    be skipped, which leaves the carry alone and gives zeros. Reverse mode computes each block
    again instead of storing it.
    """
    n_blocks = -(-n_rows(rows) // size)
    rows = pad_rows(rows, n_blocks * size, "edge")
    if n_blocks == 1:
        carry, result = jax.checkpoint(step)(carry, rows)
        return carry, jax.tree.map(lambda leaf: leaf[None], result)
    blocks = jax.tree.map(lambda leaf: leaf.reshape(n_blocks, size, *leaf.shape[1:]), rows)
    step = jax.jit(step)  # One trace serves both the shapes of a skipped block and the loop.

    def skip(carry: Any, block: Any) -> tuple[Any, Any]:
        return carry, blank_result(step, carry, block)[1]

    def visit(carry: Any, item: tuple[Array, Any]) -> tuple[Any, Any]:
        start, block = item
        if count is None:
            return step(carry, block)
        return lax.cond(in_any_member(start < count), step, skip, carry, block)

    starts = jnp.arange(n_blocks, dtype=jnp.int32) * size
    return lax.scan(jax.checkpoint(visit, prevent_cse=False), carry, (starts, blocks))


def _map_across(function: Callable[[Any], Any], rows: PyTree, limit: int, n_devices: int) -> Any:
    """`map_blocks` with blocks that hold equal parts of each device's rows."""
    n = n_rows(rows)
    each = -(-n // n_devices)
    n_blocks = -(-each // limit)
    size = -(-each // n_blocks)

    def deal(leaf: Array) -> Array:
        # Each device pads its own rows. Padding the whole would move them all.
        padding = [(0, 0), (0, n_blocks * size - each)] + [(0, 0)] * (leaf.ndim - 1)
        parts = jnp.pad(leaf.reshape(n_devices, each, *leaf.shape[1:]), padding, "edge")
        parts = parts.reshape(n_devices, n_blocks, size, *leaf.shape[1:])
        return lax.collapse(parts.swapaxes(0, 1), 1, 3)

    def gather(leaf: Array) -> Array:
        parts = leaf.reshape(n_blocks, n_devices, size, *leaf.shape[2:]).swapaxes(0, 1)
        return lax.collapse(lax.collapse(parts, 1, 3)[:, :each], 0, 2)[:n]

    blocks = jax.tree.map(deal, split(pad_rows(rows, n_devices * each, "edge")))
    results = lax.map(jax.checkpoint(function, prevent_cse=False), split(blocks, 1))
    return jax.tree.map(gather, split(results, 1))


def map_blocks(
    function: Callable[[Any], Any], rows: PyTree, limit: int, count: Int[Array, ""] | None = None
) -> Any:
    """Apply a row-wise `function` to at most `limit` rows at a time, and join the results.

    Results for the rows from `count` on are unspecified.
    """
    n = n_rows(rows)
    if (mesh := mesh_of(rows)) and n > limit * mesh.size:
        return _map_across(function, rows, limit, mesh.size)
    limit = n if mesh else limit
    size = -(-n // -(-n // limit))  # Equal blocks waste the least on padding.
    _, results = fold_blocks(lambda _, block: (None, function(block)), None, rows, size, count)
    return jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[2:])[:n], results)


class Block(NamedTuple):
    """Rows from `start` on. `new` marks those that no earlier block held."""

    rows: Any
    start: Int[Array, ""]
    new: Bool[Array, " size"]


def sweep(
    step: Callable[[Any, Block], Any], carry: Any, rows: PyTree, size: int, count: Any = None
) -> Any:
    """Fold `step` over the first `count` rows, for the steps of a solver: it has no reverse mode.

    Unlike `fold_blocks` it copies no array to pad it. The last block overlaps the one before.
    """
    n = n_rows(rows)
    size, count = min(size, n), n if count is None else count

    def visit(number: Array, carry: Any) -> Any:
        start = jnp.minimum(number * size, n - size)
        place = start + lax.iota(jnp.int32, size)
        own = jax.tree.map(lambda leaf: window(leaf, start, size), rows)
        return step(carry, Block(own, start, (place >= number * size) & (place < count)))

    return lax.fori_loop(jnp.int32(0), jnp.int32((count + size - 1) // size), visit, carry)
