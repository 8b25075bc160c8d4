"""The merges of a hierarchy, by a chain of nearest neighbours on the matrix of distances.

A chain grows from a cluster to its nearest neighbour until two are each other's nearest. Those
merge, and the rest of the chain stays valid, so there are under 3n searches of n entries each
(Müllner, 2011).
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from jaxlearn.core.batching import one_by_one_on_cpu
from jaxlearn.core.blocks import Block, sweep
from jaxlearn.core.dissimilarity import Metric
from jaxlearn.core.nearest import first_minimum
from jaxlearn.core.tight_loops import entry, window, with_entry, with_window

LINKAGES = ("ward", "complete", "average", "single")
_BLOCK_ELEMENTS = 1 << 18


class Merges(NamedTuple):
    """A cluster is known by its last row. Each merge is filed under the one that it ends.

    Attributes:
        into: The cluster that each joins.
        height: The distance between the two, which is infinite for the root.
        time: The order in which they were found. An absent row has -1, and joins at height 0.
    """

    into: Int[Array, " n"]
    height: Float[Array, " n"]
    time: Int[Array, " n"]


def _first_distances(
    metric: Metric, rows: Array, weight: Array, ward: bool
) -> tuple[Float[Array, "n n"], Int[Array, " n"], Float[Array, ""]]:
    """The matrix, each absent row's nearest present one, and NaN if a distance is not finite."""
    n, targets = len(rows), metric.targets(rows)

    def fill(state: tuple[Array, ...], block: Block) -> tuple[Array, ...]:
        matrix, nearest, check = state
        own, own_weight = block.rows[0], block.rows[1][:, None]
        distances = metric.between(own, targets)
        closest = lax.cond(
            jnp.min(own_weight) > 0,
            lambda: jnp.zeros(len(own), jnp.int32),
            lambda: first_minimum(jnp.where(weight[None] > 0, distances, jnp.inf), 1),
        )
        if ward:
            distances *= jnp.sqrt(2 / (1 / own_weight + 1 / weight[None]))
        distances = jnp.where((own_weight > 0) & (weight[None] > 0), distances, 0)
        check += 0 * jnp.max(distances) + 0 * jnp.sum(distances[:, 0])
        return (
            with_window(matrix, block.start, distances),
            with_window(nearest, block.start, closest),
            check,
        )

    start = (lax.empty((n, n), rows.dtype), jnp.zeros(n, jnp.int32), jnp.zeros((), rows.dtype))
    return sweep(fill, start, (rows, weight), max(32, _BLOCK_ELEMENTS // n))


def _joined(linkage: str, a: Array, b: Array, between: Array, sizes: tuple[Array, ...]) -> Array:
    """Lance and Williams's distance from the union of two clusters to each other one."""
    size_a, size_b, others = sizes
    if linkage in ("single", "complete"):
        return jnp.minimum(a, b) if linkage == "single" else jnp.maximum(a, b)
    if linkage == "average":
        return a + (b - a) * (size_b / (size_a + size_b))
    # In units of the larger distance, whose square could overflow.
    unit = jnp.maximum(jnp.maximum(a, b), jnp.finfo(a.dtype).tiny)
    a, b, between = (jnp.square(own / unit) for own in (a, b, between))
    total = (others + size_a) * a + (others + size_b) * b - others * between
    return unit * jnp.sqrt(jnp.maximum(total, 0) / (others + size_a + size_b))


class _Chain(NamedTuple):
    matrix: Float[Array, "n n"]
    sizes: Float[Array, " n"]
    tops: Float[Array, " n"]
    links: Int[Array, " n"]
    length: Int[Array, ""]
    time: Int[Array, ""]
    merges: Merges


def find_merges(
    metric: Metric, rows: Float[Array, "n d"], weight: Float[Array, " n"], linkage: str
) -> Merges:
    """The merges of the embedded `rows`. They are all at NaN if a distance is not finite."""

    @one_by_one_on_cpu
    def solve(metric: Metric, rows: Array, weight: Array) -> Merges:
        n, present = len(rows), weight > 0
        places = lax.iota(jnp.int32, n)
        matrix, nearest, check = _first_distances(metric, rows, weight, linkage == "ward")
        count = jnp.where(check == 0, jnp.sum(present, dtype=jnp.int32) - 1, 0)

        def merge(now: _Chain) -> _Chain:
            def extend(state: tuple[Array, ...]) -> tuple[Array, ...]:
                links, length, budget, _ = state
                last, before = entry(links, length - 1), entry(links, jnp.maximum(length - 2, 0))
                own = jnp.where(
                    (now.sizes > 0) & (places != last), entry(now.matrix, last), jnp.inf
                )
                nearest = first_minimum(own[None], 1)[0]
                mutual = (length > 1) & ~(entry(own, nearest) < entry(own, before))
                # Rounding may leave the matrix a little lopsided, and the chain must not loop.
                mutual |= entry(own, nearest) >= budget
                return (
                    with_entry(links, length, nearest),
                    length + ~mutual,
                    entry(own, nearest),
                    mutual,
                )

            first = jnp.where(
                now.length > 0, now.links[0], first_minimum(-jnp.sign(now.sizes)[None], 1)[0]
            )
            start = (
                with_entry(now.links, 0, first),
                jnp.maximum(now.length, 1),
                jnp.array(jnp.inf, rows.dtype),
                jnp.bool(False),
            )
            links, length, _, _ = lax.while_loop(lambda state: ~state[3], extend, start)
            pair = window(links, length - 2, 2)
            low, high = jnp.min(pair), jnp.max(pair)
            a, b = entry(now.matrix, low), entry(now.matrix, high)
            size_a, size_b, between = entry(now.sizes, low), entry(now.sizes, high), entry(a, high)
            joined = _joined(linkage, a, b, between, (size_a, size_b, now.sizes))
            # A merge must not sort before its parts, whatever the rounding.
            height = jnp.maximum(between, jnp.maximum(entry(now.tops, low), entry(now.tops, high)))
            joined, height = lax.optimization_barrier((joined, height))
            matrix = with_entry(now.matrix, high, joined)
            matrix = lax.dynamic_update_index_in_dim(
                matrix, joined, high, 1, allow_negative_indices=False
            )
            values = (high, height, now.time)
            return _Chain(
                matrix,
                with_entry(with_entry(now.sizes, low, 0 * size_a), high, size_a + size_b),
                with_entry(now.tops, high, height),
                links,
                length - 2,
                now.time + 1,
                Merges(
                    *(
                        with_entry(own, low, value)
                        for own, value in zip(now.merges, values, strict=True)
                    )
                ),
            )

        heights = jnp.where(present, jnp.inf, 0).astype(rows.dtype) + check
        unmerged = Merges(
            jnp.where(present, places, nearest), heights, jnp.where(present, n, jnp.int32(-1))
        )
        zero, room = jnp.int32(0), jnp.zeros(n + 1, jnp.int32)
        start = _Chain(matrix, weight, jnp.zeros_like(weight), room, zero, zero, unmerged)
        return lax.while_loop(lambda now: now.time < count, merge, start).merges

    return solve(*lax.stop_gradient((metric, rows, weight)))
