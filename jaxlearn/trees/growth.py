"""Growing a tree a level at a time, on ranks, at a cost that follows its nodes and open rows."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from jaxlearn.core.blocks import Block, sweep, take
from jaxlearn.core.masks import list_true
from jaxlearn.core.module import Module, static
from jaxlearn.core.tight_loops import window, with_window
from jaxlearn.trees.criteria import Targets, purity, term
from jaxlearn.trees.ranks import Ranks
from jaxlearn.trees.search import TIE, Best, Level, Members, Trial, improve

_NODES_AT_A_TIME, _ROWS_AT_A_TIME = 128, 1024


class Rules(Module):
    """When to split.

    Attributes:
        n_columns: The number of a node's totals.
        n_tried: How many features a node tries, unless none of them can split it.
    """

    least_split: Float[Array, ""]
    least_leaf: Float[Array, ""]
    least_gain: Float[Array, ""]
    criterion: str = static()
    n_columns: int = static()
    max_depth: int | None = static()
    max_leaves: int | None = static()
    n_tried: int = static()

    @property
    def deepest(self) -> int:
        """The greatest depth that the limits allow."""
        return min(self.max_depth or 1 << 30, (self.max_leaves or 1 << 30) - 1)

    def capacity(self, n: int) -> int:
        """The most nodes that `n` rows can give."""
        return min(2 * n, 2 << min(self.deepest, 40)) - 1


class Draws(NamedTuple):
    """Node t tries ``features[(starts[t] + j * strides[t]) % d]`` for j = 0, 1, …"""

    features: Int[Array, " d"]
    starts: Int[Array, " nodes"]
    strides: Int[Array, " nodes"]

    @classmethod
    def of(cls, key: Array, d: int, n_nodes: int) -> "Draws":
        """Strides share no factor with d, so that each node meets every feature once."""
        order, own = jax.random.split(key)
        strides = [s for s in range(1, min(d, (1 << 30) // d) + 1) if math.gcd(s, d) == 1]
        bits = (jax.random.bits(own, (n_nodes + _NODES_AT_A_TIME,), jnp.uint32) >> 1).astype(
            jnp.int32
        )
        features = jax.random.permutation(order, np.arange(d, dtype=np.int32))
        return cls(features, bits % d, jnp.array(strides, jnp.int32)[bits // d % len(strides)])


class Nodes(NamedTuple):
    """The first `used` nodes, level by level.

    Attributes:
        sums: Of the terms of the totals, and then of the rows' other `Targets.parts`.
        gaps: How many rows lacked the feature that the parent split on.
        left: The first of two children, or 0 for a leaf.
    """

    totals: Float[Array, "nodes columns"]
    sums: Float[Array, "nodes 4"]
    gaps: Int[Array, " nodes"]
    best: Best
    left: Int[Array, " nodes"]
    used: Int[Array, ""]


def losses(criterion: str, sums: Float[Array, "nodes 4"]) -> Float[Array, " nodes"]:
    """Each node's weight times its impurity, and 0 where that is rounding."""
    loss = sums[:, 3] - purity(criterion, sums[:, 0], sums[:, 1])
    return jnp.where(loss > TIE * sums[:, 3], loss, 0)


def _over_nodes(step: Callable, carry: Any, first: Array, end: Array) -> Any:
    """Fold ``step(carry, start, which are in the level)`` over a level's nodes."""

    def visit(number: Array, carry: Any) -> Any:
        start = first + number * _NODES_AT_A_TIME
        return step(carry, start, start + lax.iota(jnp.int32, _NODES_AT_A_TIME) < end)

    return lax.fori_loop(jnp.int32(0), -((first - end) // _NODES_AT_A_TIME), visit, carry)


def _within(members: Members, wanted: Bool[Array, " nodes"]) -> Members:
    listed = lax.iota(jnp.int32, len(members.rows)) < members.used
    places, count = list_true(listed & take(wanted, members.nodes), members.used)
    return Members(take(members.rows, places), take(members.nodes, places), count)


class Growth(NamedTuple):
    """What stays the same while a tree grows. Floats must be float64."""

    rules: Rules
    ranks: Ranks
    targets: Targets
    draws: Draws | None

    def _open(self, nodes: Nodes, first: Array) -> tuple[Nodes, Array]:
        """Complete the sums of a new level, and mark its nodes that may split."""
        rules = self.rules

        def visit(now: tuple[Array, Array], start: Array, real: Array) -> tuple[Array, Array]:
            terms = jnp.sum(term(rules.criterion, window(nodes.totals, start, len(real))), axis=1)
            sums = lax.dynamic_update_slice(now[0], terms[:, None], (start, jnp.int32(0)))
            own = window(sums, start, len(real))
            large = own[:, 2] >= jnp.maximum(rules.least_split, 2 * rules.least_leaf)
            return sums, with_window(
                now[1], start, real & large & (losses(rules.criterion, own) > 0)
            )

        sums, is_open = _over_nodes(
            visit, (nodes.sums, jnp.zeros(len(nodes.left), bool)), first, nodes.used
        )
        return nodes._replace(sums=sums), is_open

    def _features(self, number: Array, features: Array, first: Array, end: Array) -> Array:
        if (draws := self.draws) is None:
            return number[None]

        def visit(features: Array, start: Array, real: Array) -> Array:
            starts, strides = (window(own, start, len(real)) for own in draws[1:])
            own = take(
                draws.features, lax.rem(starts + number * strides, jnp.int32(len(draws.features)))
            )
            return with_window(features, start, own)

        return _over_nodes(visit, features, first, end)

    def _search(self, nodes: Nodes, members: Members, first: Array) -> Best:
        rules, d = self.rules, len(self.ranks.gap)
        level = Level(nodes.totals, nodes.sums, first, nodes.used - first)
        ways = 1 + (jnp.max(self.ranks.gap) >= 0).astype(jnp.int32)

        def attempt(turn: Array, now: tuple[Members, Best, Array]) -> tuple[Members, Best, Array]:
            members, best, features = now
            features = self._features(turn // ways, features, first, nodes.used)
            trial = Trial(features, turn % ways, rules.least_leaf)
            return (
                members,
                improve(rules.criterion, self.ranks, self.targets, members, level, trial, best),
                features,
            )

        def try_more(now: tuple[Array, Members, Best, Array]) -> tuple[Array, Members, Best, Array]:
            tried, end = now[0], jnp.minimum(now[0] + rules.n_tried, d)
            members, best, features = lax.fori_loop(tried * ways, end * ways, attempt, now[1:])
            return (
                end,
                members if self.draws is None else _within(members, best.scores == -jnp.inf),
                best,
                features,
            )

        features = jnp.zeros(1 if self.draws is None else len(nodes.left), jnp.int32)
        start = (jnp.int32(0), members, nodes.best, features)
        return lax.while_loop(lambda now: (now[0] < d) & (now[1].used > 0), try_more, start)[2]

    def _branch(self, nodes: Nodes, first: Array) -> Nodes:
        """Give two children to each node whose split gains enough."""
        least = self.rules.least_gain * nodes.sums[0, 1]

        def visit(now: tuple[Array, Array], start: Array, real: Array) -> tuple[Array, Array]:
            sums, scores = (
                window(own, start, len(real)) for own in (nodes.sums, nodes.best.scores)
            )
            gains = jnp.maximum(scores - purity(self.rules.criterion, sums[:, 0], sums[:, 1]), 0)
            splits = real & (scores > -jnp.inf) & (gains >= least * (1 - 1e-6))
            ends = now[1] + 2 * jnp.cumsum(splits, dtype=jnp.int32)
            return with_window(now[0], start, jnp.where(splits, ends - 2, 0)), ends[-1]

        left, count = _over_nodes(visit, (nodes.left, nodes.used), first, nodes.used)
        return nodes._replace(left=left, used=count)

    def _add(self, nodes: Nodes, rows: Array, to: Array, gaps: Array) -> Nodes:
        column, parts = take(self.targets, rows)
        return nodes._replace(
            totals=nodes.totals.at[to, column].add(parts[:, 0], mode="drop"),
            sums=nodes.sums.at[to].add(parts, mode="drop"),
            gaps=nodes.gaps.at[to].add(gaps.astype(jnp.int32), mode="drop"),
        )

    def _descend(self, nodes: Nodes, members: Members) -> tuple[Nodes, Members]:
        """Move the rows to their children. Those of a leaf go to a node past the last."""
        ranks, nowhere = self.ranks, len(nodes.left)

        def move(now: tuple[Nodes, Array], block: Block) -> tuple[Nodes, Array]:
            rows, parents = block.rows
            left, (feature, _, upper, gaps_low) = (
                take(nodes.left, parents),
                take(nodes.best.splits, parents).T,
            )
            rank = take(ranks.ranks.reshape(-1), feature * ranks.ranks.shape[1] + rows)
            is_gap = rank == take(ranks.gap, feature)
            higher = (rank >= upper) & ~(is_gap & (gaps_low > 0))
            right = jnp.where(take(ranks.is_category, feature), rank != upper, higher)
            children = jnp.where(left > 0, left + right, nowhere)
            grown = self._add(now[0], rows, jnp.where(block.new, children, nowhere), is_gap)
            return grown, with_window(now[1], block.start, children)

        start = (nodes, jnp.zeros_like(members.nodes))
        nodes, children = sweep(move, start, members[:2], _ROWS_AT_A_TIME, members.used)
        return nodes, members._replace(nodes=children)

    def grow(self) -> Nodes:
        """The whole tree."""
        rules, n, zero = self.rules, len(self.targets.column), jnp.int32(0)
        size, dtype = rules.capacity(n) + _NODES_AT_A_TIME, self.targets.parts.dtype
        counts, root = jnp.zeros(size, jnp.int32), jnp.zeros(n, jnp.int32)
        best = Best(jnp.full(size, -jnp.inf, dtype), jnp.zeros((size, 4), jnp.int32))
        nodes = Nodes(
            jnp.zeros((size, rules.n_columns), dtype),
            jnp.zeros((size, 4), dtype),
            counts,
            best,
            counts,
            zero + 1,
        )
        nodes = self._add(nodes, lax.iota(jnp.int32, n), root, root)
        rows, count = list_true(self.targets.parts[:, 1] > 0, n)

        def next_level(now: tuple[Array, Array, Nodes, Members]) -> tuple:
            depth, first, nodes, members = now
            nodes, is_open = self._open(nodes, first)
            members = _within(members, is_open & (depth < rules.deepest))
            grown = self._branch(nodes._replace(best=self._search(nodes, members, first)), first)
            return depth + 1, nodes.used, *self._descend(grown, members)

        start = (zero, zero, nodes, Members(rows, root, count))
        return lax.while_loop(lambda now: now[1] < now[2].used, next_level, start)[2]
