"""The best split of every node of a level, on one feature each.

The rows are sorted by node and falling rank, and taken in that order onto one side of the split.
Those of rank 0 are never taken, so they are left out, which makes sparse columns cheap. A CPU does
this with loops of scalars, and other devices with a sort and running sums.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from jaxlearn.core.blocks import Block, sweep, take
from jaxlearn.core.counting import counting_order, list_positive
from jaxlearn.core.tight_loops import as_one_kernel, entry, integer_max, with_entry, with_window
from jaxlearn.trees.criteria import Targets, purity, term
from jaxlearn.trees.ranks import Ranks

# Scores this close are ties, which the first wins whatever the order of the sums.
TIE = 1e-13


class Members(NamedTuple):
    """The first `used` of `rows`, each with its node."""

    rows: Int[Array, " n"]
    nodes: Int[Array, " n"]
    used: Int[Array, ""]


class Level(NamedTuple):
    """The `used` nodes from `first` on.

    Attributes:
        sums: The sum of the terms of each node's totals, its weight, and its number of rows.
    """

    totals: Float[Array, "nodes columns"]
    sums: Float[Array, "nodes 4"]
    first: Int[Array, ""]
    used: Int[Array, ""]


class Best(NamedTuple):
    """The best split of each node so far.

    Attributes:
        splits: Its feature, the ranks just below and above it, and whether gaps count as lowest.
            For a category the upper rank is the one that is split off.
    """

    scores: Float[Array, " nodes"]
    splits: Int[Array, "nodes 4"]


class Trial(NamedTuple):
    """What to try: a feature for each node, where gaps go, and the fewest rows of a leaf."""

    features: Int[Array, " nodes"]
    gaps_low: Int[Array, ""]
    least: Float[Array, ""]


def _rank(ranks: Ranks, features: Array, rows: Array, gaps_low: Array) -> Array:
    rank = take(ranks.ranks.reshape(-1), features * ranks.ranks.shape[1] + rows)
    return jnp.where((gaps_low > 0) & (rank == take(ranks.gap, features)), 0, rank)


def _score(criterion: str, taken: tuple, rest: Array, sums: Array, least: Array) -> Array:
    """From the `taken` side's terms, weight and rows, and the terms of the `rest`."""
    terms, weight, size = taken
    other = jnp.maximum(sums[1] - weight, TIE * sums[1])
    score = purity(criterion, terms, weight) + purity(criterion, rest, other)
    return jnp.where((size >= least) & (sums[2] - size >= least), score, -jnp.inf)


def _beats(score: Array, best: Array) -> Array:
    return score - TIE * jnp.abs(score) > best


@partial(jax.jit, static_argnums=0)
def _scan(
    criterion: str,
    items: tuple,
    order: Array,
    targets: Targets,
    level: tuple,
    scalars: Array,
    least: Array,
    best: Best,
    running: Array,
) -> Best:
    (rows, nodes, ranks), (totals, all_sums, features, is_category) = items, level
    count, gaps_low = scalars[0], scalars[1]

    def fetch(place: Array) -> tuple[Array, Array, Array]:
        item = entry(order, place)
        return entry(rows, item), jnp.where(place >= 0, entry(nodes, item), -1), entry(ranks, item)

    def visit(turn: Array, now: tuple) -> tuple:
        best, running, (row, node, rank), run, taken, rest, seen, held, kept = now
        column, parts, sums = (
            entry(targets.column, row),
            entry(targets.parts, row),
            entry(all_sums, node),
        )
        fresh = run == turn
        terms, weight, size = (jnp.where(fresh, 0, own) for own in taken)
        before = jnp.where(seen[1] >= run, seen[0], 0)
        after, total = before + parts[0], entry(totals.reshape(-1), node * totals.shape[1] + column)
        terms += term(criterion, after) - term(criterion, before)
        rest = (
            jnp.where(fresh, sums[0], rest)
            + term(criterion, total - after)
            - term(criterion, total - before)
        )
        taken = (terms, weight + parts[1], size + parts[2])

        following = fetch(count - 2 - turn)
        lower, feature = jnp.where(following[1] == node, following[2], 0), entry(features, node)
        score = _score(criterion, taken, rest, sums, least)
        wins = (lower != rank) & _beats(score, held)
        split = jnp.where(wins, jnp.stack([feature, lower, rank, gaps_low]), kept)
        best = Best(
            with_entry(best.scores, node, jnp.where(wins, score, held)),
            with_entry(best.splits, node, split),
        )
        running = with_entry(running, column, jnp.stack([after, turn.astype(after.dtype)]))
        ends = (following[1] != node) | ((lower != rank) & entry(is_category, feature))
        return (
            best,
            running,
            following,
            jnp.where(ends, turn + 1, run),
            taken,
            rest,
            *ahead(best, running, following),
        )

    def ahead(best: Best, running: Array, item: tuple) -> tuple[Array, Array, Array]:
        """Read after the stores, or XLA copies their arrays in every turn."""
        return (
            entry(running, entry(targets.column, item[0])),
            entry(best.scores, item[1]),
            entry(best.splits, item[1]),
        )

    zero, none, first = jnp.int32(0), jnp.zeros_like(least), fetch(count - 1)
    start = (best, running, first, zero, (none, none, none), none, *ahead(best, running, first))
    return lax.fori_loop(zero, count, visit, start)[0]


def _in_turn(
    criterion: str,
    ranks: Ranks,
    targets: Targets,
    members: Members,
    level: Level,
    trial: Trial,
    best: Best,
) -> Best:
    n, blank = len(members.rows), jnp.zeros_like(members.rows)

    def look_up(now: tuple[Array, Array, Array], block: Block) -> tuple[Array, Array, Array]:
        rows, nodes = block.rows
        own = _rank(ranks, take(trial.features, nodes), rows, trial.gaps_low)
        places = with_window(now[1], block.start, nodes - level.first)
        return (
            with_window(now[0], block.start, own),
            places,
            jnp.maximum(now[2], integer_max(own * block.new)),
        )

    keys, places, top = sweep(
        look_up, (blank, blank, jnp.int32(0)), members[:2], 1024, members.used
    )
    order, count = list_positive(keys, members.used)
    order = counting_order(keys, order, count, top + 1, n + 1)
    order = counting_order(places, order, count, level.used, n)
    items = (members.rows, members.nodes, keys)
    nodes = (level.totals, level.sums, trial.features, ranks.is_category)
    running = jnp.zeros((level.totals.shape[1], 2), level.totals.dtype)
    scalars = jnp.stack([count, trial.gaps_low])
    return as_one_kernel(
        partial(_scan, criterion), items, order, targets, nodes, scalars, trial.least, best, running
    )


def _in_parallel(
    criterion: str,
    ranks: Ranks,
    targets: Targets,
    members: Members,
    level: Level,
    trial: Trial,
    best: Best,
) -> Best:
    places, spare = lax.iota(jnp.int32, len(members.rows)), len(level.sums)
    rank = _rank(ranks, take(trial.features, members.nodes), members.rows, trial.gaps_low)
    node = jnp.where((places < members.used) & (rank > 0), members.nodes, spare)
    node, rank, row = lax.sort((node, -rank, members.rows), num_keys=2)
    rank, feature = -rank, take(trial.features, node)
    same = jnp.append(node[1:] == node[:-1], False)
    lower = jnp.where(same, jnp.roll(rank, -1), 0)
    fresh = jnp.roll(~same | ((lower != rank) & ranks.is_category[feature]), 1)

    def add(a: tuple[Array, Array], b: tuple[Array, Array]) -> tuple[Array, Array]:
        return a[0] | b[0], jnp.where(b[0], b[1], a[1] + b[1])

    parts, columns = targets.parts[row], level.totals.shape[1]
    amounts = jax.nn.one_hot(targets.column[row], columns, dtype=parts.dtype) * parts[:, :1]
    taken = lax.associative_scan(
        add, (fresh[:, None], jnp.concatenate([amounts, parts[:, 1:3]], 1))
    )[1]
    terms, rest = (
        jnp.sum(term(criterion, own), 1)
        for own in (taken[:, :-2], level.totals[node] - taken[:, :-2])
    )
    score = _score(
        criterion, (terms, taken[:, -2], taken[:, -1]), rest, level.sums[node].T, trial.least
    )
    score = jnp.where(lower != rank, score, -jnp.inf)
    top = jax.ops.segment_max(score, node, spare, True)
    first = jax.ops.segment_min(
        jnp.where(_beats(top[node], score), len(places), places), node, spare, True
    )
    splits = jnp.stack([feature, lower, rank, jnp.full_like(rank, trial.gaps_low)], axis=1)[first]
    wins = _beats(top, best.scores)
    return Best(jnp.where(wins, top, best.scores), jnp.where(wins[:, None], splits, best.splits))


def improve(
    criterion: str,
    ranks: Ranks,
    targets: Targets,
    members: Members,
    level: Level,
    trial: Trial,
    best: Best,
) -> Best:
    """`best`, after the `trial`."""
    return lax.platform_dependent(
        ranks, targets, members, level, trial, best,
        cpu=partial(_in_turn, criterion), default=partial(_in_parallel, criterion),
    )  # fmt: skip
