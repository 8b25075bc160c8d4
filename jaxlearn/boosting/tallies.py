"""Which leaf each row is in, and a leaf's sums over the rows that each test marks.

A row brings four `parts`: its gradient, its curvature, how many rows it counts as, and a 0 that
fills a CPU's vector. `Listed` suits a CPU and `Labelled` an accelerator. Each is what stays fixed,
and its `room` what changes. Floats must be float64.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, UInt, UInt32

from jaxlearn.boosting.bins import Bins, decode
from jaxlearn.core.blocks import round_up, take
from jaxlearn.core.tight_loops import add_window, entry, in_strides, window, with_entry, with_window
from jaxlearn.trees.spans import ZERO, Span, list_rows

# A column's lines in a histogram. With 256, all columns would compete for the same cache sets.
_LINES = 259
_ABREAST = 12


class Place(NamedTuple):
    """A node's `number`, its `depth`, and for `Listed` its range of rows."""

    number: Array
    depth: Array
    first: Array
    end: Array


def _lines(tests: Array) -> Array:
    column, _, first = decode(tests)
    return column * _LINES + first


def _pack(bins: Array) -> tuple[Array, Array]:
    d, n = bins.shape
    width = d if d <= 16 else _ABREAST
    lines = jnp.arange(round_up(d, width), dtype=np.min_scalar_type(4 * d * _LINES)) % d * _LINES
    if d == width:
        return (4 * (lines[None] + bins.T))[None], jnp.uint32(1)

    def add(now: tuple[Array, Array], column: tuple[Array, Array]) -> tuple[tuple, None]:
        (packed, counts), (own, line) = now, column
        places = (counts // width * n + lax.iota(jnp.int32, n)) * width + counts % width
        packed = packed.at[places].set(4 * (line + own), mode="clip", unique_indices=True)
        return (packed, counts + (own > 0)), None

    blank = jnp.broadcast_to(4 * lines.reshape(-1, 1, width), (len(lines) // width, n, width))
    packed, counts = lax.scan(add, (blank.ravel(), jnp.zeros(n, jnp.int32)), (bins, lines[:d]))[0]
    return packed.reshape(blank.shape), (jnp.max(counts).astype(jnp.uint32) + width - 1) // width


class _Lists(NamedTuple):
    rows: Array
    spare: Array
    histogram: Array


class Listed(NamedTuple):
    """A leaf is a span of rows, which loops of scalars visit.

    Attributes:
        packed: For each row, where in the histogram its bins other than 0 lie, in groups. The
            first `n_groups` hold them all, which for sparse rows is few.
        sources: Where the bin lies that each test adds.
    """

    packed: UInt[Array, "groups n width"]
    n_groups: UInt32[Array, ""]
    sources: UInt32[Array, " tests"]
    goes_on: Float[Array, " tests"]
    n_tests: UInt32[Array, ""]
    rows: UInt32[Array, " room"]
    n_rows: UInt32[Array, ""]

    block = 64

    @classmethod
    def of(cls, bins: Bins, present: Bool[Array, " n"]) -> "Listed":
        """For the rows that are `present`."""
        tests = 4 * _lines(bins.tests), bins.goes_on().astype(bins.edges.dtype), bins.n_tests
        return cls(*_pack(bins.bins), *tests, *list_rows(present))

    def room(self, d: int) -> _Lists:
        """Blank arrays."""
        histogram = jnp.zeros(4 * d * _LINES, self.goes_on.dtype)
        return _Lists(jnp.tile(self.rows, 2), jnp.zeros_like(self.rows), histogram)

    def begin(self, room: _Lists) -> tuple[_Lists, Place]:
        """Put all the rows in the root."""
        root = Place(*jnp.zeros(3, jnp.uint32), self.n_rows)
        return room._replace(rows=with_window(room.rows, ZERO, self.rows)), root

    def part(
        self, room: _Lists, node: Place, goes_right: Callable[[Array], Array], left: Array
    ) -> tuple[_Lists, Array]:
        """Move a node's rows to the node `left` and the next. Give where the first's rows end."""
        span = Span.at(room.rows, node.first, node.end, node.depth)
        spare, rows, n_right = span.part(goes_right, room.spare)
        return _Lists(rows, spare, room.histogram), node.end - n_right

    def tally(self, room: _Lists, node: Place, parts: Array, sums: Array, to: Array) -> tuple:
        """The `room`, and `sums` with the node's at ``[to]``."""
        span = Span.at(room.rows, node.first, node.end, node.depth)

        def add_group(group: Array, histogram: Array) -> Array:
            def add_row(place: Array, histogram: Array) -> Array:
                row = entry(span.rows, span.first + place)
                own, width = entry(parts, row), self.packed.shape[2]
                starts = lax.dynamic_slice(
                    self.packed, (group, row, ZERO), (1, 1, width), allow_negative_indices=False
                )
                for start in starts.ravel().astype(jnp.uint32):
                    histogram = add_window(histogram, start, own)
                return histogram

            return in_strides(add_row, histogram, span.size)

        histogram = in_strides(add_group, room.histogram, self.n_groups)

        def accumulate(test: Array, now: tuple[Array, list[Array]]) -> tuple[Array, list[Array]]:
            line, goes_on = (
                window(histogram, entry(self.sources, test), 3),
                entry(self.goes_on, test),
            )
            sums, marked = (
                now[0],
                [old * goes_on + new for old, new in zip(now[1], line, strict=True)],
            )
            for part, own in enumerate(marked):
                at = to, np.uint32(part), test
                sums = lax.dynamic_update_slice(
                    sums, own[None, None, None], at, allow_negative_indices=False
                )
            return sums, marked

        def clear(test: Array, histogram: Array) -> Array:
            return with_window(histogram, entry(self.sources, test), jnp.zeros(4, sums.dtype))

        sums, marked = in_strides(accumulate, (sums, list(jnp.zeros(3, sums.dtype))), self.n_tests)
        # The sums come first, so that XLA clears in place.
        histogram = in_strides(clear, histogram, self.n_tests + (jnp.cos(marked[0]) > 2))
        return room._replace(histogram=histogram), sums

    def spread(
        self, room: _Lists, places: Array, values: Array, n_nodes: Array, out: Array
    ) -> Array:
        """`out` with the value of each row's leaf. The `places` of other nodes are empty."""

        def fill(number: Array, out: Array) -> Array:
            node, value = Place(*entry(places, number)), entry(values, number)
            span = Span.at(room.rows, node.first, node.end, node.depth)

            def put(place: Array, out: Array) -> Array:
                return with_entry(out, entry(span.rows, span.first + place), value)

            return in_strides(put, out, span.size)

        return in_strides(fill, out, n_nodes)


class Labelled(NamedTuple):
    """Each row holds the number of its leaf, and every step goes over all the rows at once."""

    bins: Bins

    @property
    def block(self) -> int:
        """How many tests to score at a time."""
        return len(self.bins.tests)

    def room(self, d: int) -> Array:
        """As for `Listed`."""
        return jnp.zeros(self.bins.bins.shape[1], jnp.uint32)

    def begin(self, room: Array) -> tuple[Array, Place]:
        """As for `Listed`."""
        return jnp.zeros_like(room), Place(*jnp.zeros(4, jnp.uint32))

    def part(self, room: Array, node: Place, goes_right: Any, left: Array) -> tuple[Array, Array]:
        """As for `Listed`."""
        children = left + goes_right(lax.iota(jnp.uint32, len(room)))
        return jnp.where(room == node.number, children, room), node.end

    def tally(self, room: Array, node: Place, parts: Array, sums: Array, to: Array) -> tuple:
        """As for `Listed`."""
        bins = jnp.where(room[None] == node.number, self.bins.bins.astype(jnp.int32), 256)
        each = jax.vmap(lambda own: jax.ops.segment_sum(parts[:, :3], own, 256))(bins)
        gaps, each = each[:, -1:], each.at[:, -1].set(0)
        above = lax.cumsum(each, 1, reverse=True)
        alone = each.at[:, -1:].set(gaps)
        with_gaps = jnp.where(self.bins.is_category[:, None, None], alone, above + gaps)
        marked = take(jnp.stack([with_gaps, above], 1).reshape(-1, 3), self.bins.tests)
        return room, with_entry(sums, to, marked.T)

    def spread(
        self, room: Array, places: Array, values: Array, n_nodes: Array, out: Array
    ) -> Array:
        """As for `Listed`."""
        return take(values, room)
