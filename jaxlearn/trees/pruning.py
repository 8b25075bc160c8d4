"""Cost-complexity pruning (Breiman, Friedman, Olshen and Stone, 1984)."""

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from jaxlearn.core.data import Data
from jaxlearn.core.float64 import in_float64, rounded
from jaxlearn.core.tight_loops import entry, exact_argmin, with_entry
from jaxlearn.trees.ranks import category_mask
from jaxlearn.trees.tree import Tree


def _subtree_sums(tree: Tree, values: Array) -> Array:
    parents = tree.parents()

    def add(turn: Array, sums: Array) -> Array:
        node = tree.node_count - turn
        return sums.at[entry(parents, node)].add(entry(sums, node))

    return lax.fori_loop(jnp.int32(1), tree.node_count, add, values)


def _weakest_links(tree: Tree) -> Float[Array, " nodes"]:
    parents, splits = tree.parents(), tree.left > 0
    sums = _subtree_sums(tree, jnp.stack([tree.gain, splits], axis=1))
    worth = jnp.where(splits, sums[:, 0] / jnp.maximum(sums[:, 1], 1), jnp.inf)

    def collapse(_: Array, now: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        sums, worth, alphas = now
        weakest = exact_argmin(worth)
        lost, alphas = entry(sums, weakest), with_entry(alphas, weakest, entry(worth, weakest))

        def climb(now: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            node = entry(parents, now[0])
            sums = now[1].at[node].add(-lost)
            return node, sums, with_entry(now[2], node, jnp.divide(*entry(sums, node)))

        def is_attached(now: tuple[Array, Array, Array]) -> Array:
            return (now[0] > 0) & (entry(now[2], entry(parents, now[0])) < jnp.inf)

        start = (weakest, sums, with_entry(worth, weakest, jnp.inf))
        return *lax.while_loop(is_attached, climb, start)[1:], alphas

    alphas = lax.fori_loop(jnp.int32(0), tree.node_count // 2, collapse, (sums, worth, worth))[2]
    # What lies under a collapsed node goes with it, whatever was found for it afterwards.
    order = tree.least_above(jnp.maximum(alphas, 0))
    return jnp.where(splits, order, 0)


def pruning_alphas(tree: Tree) -> Float[Array, " nodes"]:
    """For each split, the price of a leaf from which on the best subtree lacks it."""
    return rounded(in_float64(_weakest_links, lax.stop_gradient(tree)))


def pruned(tree: Tree, alphas: Float[Array, " nodes"], alpha: Float[Array, ""]) -> Tree:
    """The best subtree at that price. At 0 it is the whole tree."""
    return tree.keeping((alphas > alpha) | (alpha <= 0))


def candidate_alphas(alphas: Float[Array, " nodes"]) -> Float[Array, " nodes+1"]:
    """Rising prices that give every subtree: each is the geometric middle of its range."""
    ends = jnp.sqrt(jnp.concatenate([jnp.zeros_like(alphas[:1]), jnp.sort(alphas)]))
    above = jnp.searchsorted(ends, ends, side="right")
    return ends * jnp.append(ends, 2 * ends[-1])[above]


def _losses_at(
    tree: Tree, alphas: Array, prices: Array, leaves: Array, y: Array, weight: Array
) -> Array:
    size, columns = tree.value.shape
    if jnp.issubdtype(y.dtype, jnp.integer):
        counts = _subtree_sums(
            tree, jnp.zeros((size, columns), weight.dtype).at[leaves, y].add(weight)
        )
        losses = -jnp.take_along_axis(counts, jnp.argmax(tree.value, axis=1)[:, None], 1)[:, 0]
    else:
        parts = jnp.stack([weight, weight * (y - tree.value[0, 0])], axis=1)
        totals, sums = _subtree_sums(tree, jax.ops.segment_sum(parts, leaves, size)).T
        offsets = tree.value[:, 0] - tree.value[0, 0]
        losses = offsets * (offsets * totals - 2 * sums)
    savings = jnp.where(tree.left > 0, losses - losses[tree.left] - losses[tree.left + 1], 0)
    # A split is lost at the first price that reaches its own.
    lost = jnp.searchsorted(prices, jnp.where(alphas > 0, alphas, jnp.finfo(jnp.float32).tiny))
    return jnp.cumsum(jax.ops.segment_sum(savings, lost, len(prices)))


def held_out_losses(tree: Tree, alphas: Array, prices: Array, held_out: Data) -> Float[Array, " m"]:
    """The weight of the errors, or the squared error, at each of the `prices`, less a constant."""
    leaves = tree.leaves(held_out.X, category_mask(held_out.n_categories, held_out.X.shape[1]))
    inputs = lax.stop_gradient((tree, alphas, prices, leaves, held_out.y, held_out.weight))
    return rounded(in_float64(_losses_at, *inputs))


def best_price(prices: Float[Array, " m"], losses: Float[Array, " m"]) -> Float[Array, ""]:
    """The highest with the least loss, which gives the smallest such tree."""
    return jnp.max(jnp.where(losses <= jnp.min(losses), prices, 0))
