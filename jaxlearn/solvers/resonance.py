"""Fuzzy adaptive resonance, on boxes in the unit cube.

A complement-coded weight vector is a box: its low corner, and 1 minus its high corner. Here a box
is (low, -high) and a row (x, -x), so that small boxes keep their digits. With the size of a box
as the sum of its sides, |w| = d - size, and |I ∧ w| = d - the size of the box grown to hold I.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from jaxlearn.core.batching import one_by_one_on_cpu
from jaxlearn.core.blocks import Block, map_blocks, sweep
from jaxlearn.core.distances import sum_over_features
from jaxlearn.core.nearest import first_minimum
from jaxlearn.core.tight_loops import entry, with_entry

_BOXES_AT_A_TIME = 64


def complement_code(rows: Float[Array, "n d"]) -> Float[Array, "n 2*d"]:
    """Rows as boxes of no size."""
    return jnp.concatenate([rows, -rows], axis=-1)


def sizes_of(boxes: Array) -> Array:
    """The sum of each box's sides."""
    low, minus_high = jnp.split(boxes, 2, axis=-1)
    return -jnp.sum(low + minus_high, axis=-1)


def growth_of(boxes: Array, rows: Array) -> Array:
    """How much a box must grow to hold a row."""
    return jnp.sum(jnp.where(boxes > rows, boxes - rows, 0), axis=-1)


def _reluctance(growth: Array, sizes: Array, alpha: Array, width: int) -> Array:
    """1 minus the choice function |I ∧ w| / (α + |w|), which rounds to 1 for rows inside."""
    return (alpha + growth) / (alpha + jnp.maximum(width // 2 - sizes, 0))


def reluctance_at(boxes: Array, rows: Array, alpha: Array) -> Array:
    """The same for each row at the box beside it."""
    return _reluctance(growth_of(boxes, rows), sizes_of(boxes), alpha, rows.shape[-1])


def _learn(box: Array, row: Array, rate: Array, is_new: Array) -> Array:
    grown = jnp.where(row < box, row, box)
    return jnp.where(is_new, row, grown + (1 - rate) * (box - grown))


class Categories(NamedTuple):
    """The first `used` boxes are in use. Each belongs to the class that is its `parent`."""

    boxes: Float[Array, "capacity width"]
    parents: Int[Array, " capacity"]
    used: Int[Array, ""]


def _resonate(
    known: Categories, sizes: Array, row: Array, parent: Array, limit: Array, alpha: Array
) -> Array:
    """The box that takes `row`, or else the next free one. No box may grow past `limit`."""

    def search(state: tuple) -> tuple:
        limit = state[0]

        def compare(best: tuple[Array, ...], block: Block) -> tuple[Array, ...]:
            boxes, sizes = block.rows
            growth = growth_of(boxes, row[None])
            allowed = block.new & (sizes + growth < limit)
            reluctance = jnp.where(allowed, _reluctance(growth, sizes, alpha, len(row)), jnp.inf)
            place = jnp.argmin(reluctance).astype(jnp.int32)
            own = (entry(reluctance, place), block.start + place, entry(sizes + growth, place))
            return tuple(jnp.where(own[0] < best[0], a, b) for a, b in zip(own, best, strict=True))

        none = (jnp.full_like(limit, jnp.inf), known.used, limit)
        _, winner, grown = sweep(compare, none, (known.boxes, sizes), _BOXES_AT_A_TIME, known.used)
        # Match tracking: a box of another class sets a limit that it just fails itself.
        return grown, winner, (winner < known.used) & (entry(known.parents, winner) != parent)

    return lax.while_loop(lambda state: state[2], search, (limit, known.used, jnp.bool(True)))[1]


@one_by_one_on_cpu
def categorise(
    rows: Float[Array, "n width"],
    parents: Int[Array, " n"],
    rates: Float[Array, " n"],
    vigilance: Float[Array, ""],
    alpha: Float[Array, ""],
) -> tuple[Categories, Int[Array, " n"]]:
    """One pass: the categories, and the one that took each row, or -1 where its rate is 0.

    A category takes only rows with the same class in `parents`.
    """
    n, width = rows.shape
    eps = jnp.finfo(rows.dtype).eps
    limit = width // 2 * (1 - vigilance) * (1 + 2 * eps) + jnp.finfo(rows.dtype).tiny

    def present(state: tuple[Categories, Array], item: tuple[Array, ...]) -> tuple[tuple, Array]:
        (known, sizes), (row, parent, rate) = state, item
        winner = _resonate(known, sizes, row, parent, jnp.where(rate > 0, limit, 0), alpha)
        is_new = winner == known.used
        box = _learn(entry(known.boxes, winner), row, rate, is_new)
        boxes, parents = (
            with_entry(known.boxes, winner, box),
            with_entry(known.parents, winner, parent),
        )
        known = Categories(boxes, parents, known.used + (is_new & (rate > 0)))
        # Read back, or XLA forms the box again from the old ones, and copies them all to do so.
        size = sizes_of(entry(boxes, winner))
        return (known, with_entry(sizes, winner, size)), jnp.where(rate > 0, winner, -1)

    none = Categories(jnp.zeros_like(rows), jnp.zeros(n, jnp.int32), jnp.int32(0))
    (known, _), labels = lax.scan(present, (none, jnp.zeros_like(rates)), (rows, parents, rates))
    used = jnp.arange(n) < known.used
    return Categories(
        known.boxes * used[:, None], jnp.where(used, known.parents, -1), known.used
    ), labels


def boxes_of(
    rows: Float[Array, "n width"], labels: Int[Array, " n"], rates: Float[Array, " n"]
) -> Float[Array, "n width"]:
    """The boxes that `categorise` learns when it gives these `labels`. This has the derivative."""

    def present(state: tuple[Array, Array], item: tuple[Array, ...]) -> tuple[tuple, None]:
        (boxes, count), (row, label, rate) = state, item
        box = jnp.where(label < 0, boxes[label], _learn(boxes[label], row, rate, label == count))
        return (boxes.at[label].set(box), count + (label == count)), None

    return lax.scan(present, (jnp.zeros_like(rows), jnp.int32(0)), (rows, labels, rates))[0][0]


def _reluctances(boxes: Array, used: Array, rows: Array, alpha: Array) -> Float[Array, "boxes n"]:
    one = jnp.ones((), rows.dtype)
    growth = sum_over_features(lambda away, _: jnp.maximum(away, 0), boxes, rows, one)
    found = _reluctance(growth, sizes_of(boxes)[:, None], alpha, rows.shape[1])
    return jnp.where(used[:, None], found, jnp.inf)


def choose_by_class(
    known: Categories, rows: Float[Array, "n width"], alpha: Array, n_classes: int
) -> Int[Array, "classes n"]:
    """For a block of rows, what `choose` gives within each class. Without one it is `used`."""
    known, rows, alpha = lax.stop_gradient((known, rows, alpha))

    def compare(best: tuple[Array, Array], block: Block) -> tuple[Array, Array]:
        boxes, parents = block.rows
        own = _reluctances(boxes, block.new, rows, alpha)

        def visit(place: Array, best: tuple[Array, Array]) -> tuple[Array, Array]:
            parent, found = jnp.maximum(entry(parents, place), 0), entry(own, place)
            least, winner = (entry(part, parent) for part in best)
            winner = jnp.where(found < least, block.start + place, winner)
            return with_entry(best[0], parent, jnp.minimum(found, least)), with_entry(
                best[1], parent, winner
            )

        return lax.fori_loop(jnp.int32(0), jnp.int32(len(boxes)), visit, best)

    shape = (n_classes, len(rows))
    none = jnp.full(shape, jnp.inf, rows.dtype), jnp.full(shape, known.used)
    return sweep(compare, none, (known.boxes, known.parents), _BOXES_AT_A_TIME, known.used)[1]


def choose(known: Categories, rows: Float[Array, "n width"], alpha: Array) -> Int[Array, " n"]:
    """The category with the greatest choice function for each row, whatever the vigilance."""
    known, rows, alpha = lax.stop_gradient((known, rows, alpha))

    def in_block(rows: Array) -> Array:
        def compare(best: tuple[Array, Array], block: Block) -> tuple[Array, Array]:
            own = _reluctances(block.rows, block.new, rows, alpha)
            least = jnp.min(own, axis=0)
            return jnp.minimum(least, best[0]), jnp.where(
                least < best[0], block.start + first_minimum(own, 0), best[1]
            )

        none = jnp.full(len(rows), jnp.inf, rows.dtype), jnp.zeros(len(rows), jnp.int32)
        return sweep(compare, none, known.boxes, _BOXES_AT_A_TIME, known.used)[1]

    return map_blocks(in_block, rows, 1024)
