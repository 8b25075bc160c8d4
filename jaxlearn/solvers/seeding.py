"""Rows to start clusters from: at random, or by greedy k-means++."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxlearn.core.blocks import Block, map_blocks, sweep, take
from jaxlearn.core.sharding import mesh_of
from jaxlearn.core.tight_loops import entry, window, with_entry, with_window

# ``costs(seeds, rows, least)`` has a row for each seed, given by its number. Where a cost is above
# `least`, it need not be precise.
Costs = Callable[[Int[Array, " m"], Any, Float[Array, " n"]], Float[Array, "m n"]]

_SEEDS_PER_PASS, _BLOCK_ELEMENTS = 8, 1 << 18
# A pool is drawn again when this share of its cost is left.
_SPENT = 1 / 8


def random_rows(weight: Float[Array, " n"], count: int, key: PRNGKeyArray) -> Int[Array, " k"]:
    """Different rows, drawn in proportion to `weight`. If they run out, the first repeats."""
    drawn = lax.top_k(jnp.log(weight) + jax.random.gumbel(key, weight.shape, jnp.float32), count)[1]
    return jnp.where(weight[drawn] > 0, drawn, drawn[0])


def _draw(mass: Float[Array, " n"], levels: Float[Array, " m"]) -> Int[Array, " m"]:
    """The rows at these shares of the total `mass`, laid end to end."""
    total = jnp.cumsum(mass)
    method = "compare_all" if len(levels) <= 16 and len(mass) <= 1 << 16 else "scan"
    drawn = jnp.searchsorted(total, levels * total[-1], side="right", method=method)
    drawn = jnp.minimum(drawn, len(mass) - 1).astype(jnp.int32)
    return jnp.where(mass[drawn] > 0, drawn, jnp.argmax(mass).astype(jnp.int32))


class _Progress(NamedTuple):
    """The `seeds` so far, and each row's `least` cost at the first `measured` of them."""

    seeds: Array
    found: Array
    measured: Array
    least: Array


def spread_rows(
    costs: Costs, rows: Any, weight: Float[Array, " n"], count: int, key: PRNGKeyArray
) -> Int[Array, " k"]:
    """Greedy k-means++ (Arthur and Vassilvitskii), on pools of rows.

    Each seed is the best of a few rows that are drawn in proportion to their cost so far. That
    choice is made within a pool, which is drawn from all the rows in the same way and lasts until
    most of its cost is gone. So there are a few passes over the rows, and not one for each seed.
    Weight 2 draws what two neighbouring copies would. If distinct rows run out, the first repeats.
    """
    pool_size, trials = max(1024, 16 * count), 3 + int(math.log(count))
    # In float32, so that a key gives the same rows at either precision.
    levels = jax.random.uniform(key, (count, 1 + trials), jnp.float32).astype(weight.dtype)
    weight = weight / jnp.max(weight)
    width = sum(math.prod(leaf.shape[1:]) for leaf in jax.tree.leaves(rows))

    def measure(now: _Progress) -> _Progress:
        seeds = window(now.seeds, now.measured, _SEEDS_PER_PASS)

        def lowered(rows: Any, least: Array) -> Array:
            return jnp.minimum(least, jnp.min(costs(seeds, rows, least), axis=0))

        def lower(least: Array, block: Block) -> Array:
            own = window(least, block.start, len(block.new))
            return with_window(least, block.start, lowered(block.rows, own))

        size = min(8192, max(256, _BLOCK_ELEMENTS // width))
        if mesh_of(rows):
            least = map_blocks(lambda own: lowered(*own), (rows, now.least), size)
        else:
            least = sweep(lower, now.least, rows, size)
        measured = jnp.minimum(now.measured + _SEEDS_PER_PASS, now.found)
        return now._replace(measured=measured, least=least)

    def use_pool(now: _Progress) -> _Progress:
        now = lax.while_loop(lambda now: now.measured < now.found, measure, now)
        mass = weight * now.least
        places = _draw(mass, (jnp.arange(pool_size) + entry(levels, now.found)[0]) / pool_size)
        pool, first_cost = take((rows, now.least), places)

        def pick(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            seeds, count, left = state
            tried = places[_draw(left, entry(levels, count)[1:])]
            after = costs(tried, pool, left * first_cost) / first_cost[None]
            after = jnp.minimum(left[None], after)
            best = jnp.argmin(jnp.sum(after, axis=1))
            return with_entry(seeds, count, tried[best]), count + 1, after[best]

        def lasts(state: tuple[Array, Array, Array]) -> Array:
            return (state[1] < count) & (jnp.mean(state[2]) > _SPENT)

        done = jnp.where(jnp.sum(mass) > 0, now.found, count)
        seeds, done, _ = lax.while_loop(lasts, pick, (now.seeds, done, jnp.ones_like(first_cost)))
        return now._replace(seeds=seeds, found=done)

    first = jnp.full(count + _SEEDS_PER_PASS, _draw(weight, levels[0, :1])[0])
    start = _Progress(first, jnp.int32(1), jnp.int32(0), jnp.full_like(weight, jnp.inf))
    return lax.while_loop(lambda now: now.found < count, use_pool, start).seeds[:count]
