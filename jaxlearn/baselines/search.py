"""The k nearest of the training rows, exactly."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from jaxlearn.core.batching import one_by_one_on_cpu
from jaxlearn.core.blocks import Block, map_blocks, pad_rows, round_up, sweep, take
from jaxlearn.core.dissimilarity import Metric, rows_at_a_time
from jaxlearn.core.distances import inner_products
from jaxlearn.core.masks import list_true

_QUERIES, _TILE = 256, 2048
_SPARE_GROUPS = 2


class Index(NamedTuple):
    """Embedded training rows, of which those that are `present` can be found."""

    metric: Metric
    targets: Array
    present: Bool[Array, " m"]

    def _by_distances(self, queries: Array, k: int) -> Int[Array, "n k"]:
        distances = self.metric.between(queries, self.targets)
        largest = jnp.finfo(distances.dtype).max
        ranked = jnp.where(self.present[None], jnp.fmin(distances, largest), jnp.inf)
        return lax.top_k(-ranked, k)[1]

    def _by_products(self, queries: Array, k: int, size: int) -> tuple[Array, Array]:
        """The neighbours, and whether rounding may have hidden a nearer one.

        A matrix product finds the least distance to each group of `size` rows, roughly. The k
        nearest rows lie in the k nearest groups, and only those are measured exactly.
        """
        m, d = self.targets.shape
        tile = round_up(-(-m // -(-m // _TILE)), size)
        halves = jnp.where(self.present, jnp.sum(self.targets * self.targets, axis=1) / 2, jnp.inf)
        rows, present = pad_rows((self.targets, self.present), round_up(m, tile))
        halves = jnp.where(present, pad_rows(halves, len(rows)), jnp.inf)

        def search(queries: Array) -> tuple[Array, Array]:
            def nearest(own: tuple[Array, Array]) -> Array:
                closeness = inner_products(own[0], queries) - own[1][:, None]
                return jnp.max(closeness.reshape(-1, size, len(queries)), axis=1)

            rough = lax.map(nearest, (rows.reshape(-1, tile, d), halves.reshape(-1, tile)))
            rough, groups = lax.top_k(rough.reshape(-1, len(queries)).T, k + _SPARE_GROUPS)
            groups = jnp.sort(groups[:, :-1], axis=1)  # So that the first of equal rows wins.
            near = take(rows.reshape(-1, size, d), groups) - queries[:, None, None]
            squares = jnp.sum(near * near, axis=3)
            squares = jnp.where(take(present.reshape(-1, size), groups), squares, jnp.inf)
            least, places = lax.top_k(-squares.reshape(len(queries), -1), k)
            found = jnp.take_along_axis(groups, places // size, 1) * size + places % size
            norms, farthest = jnp.sum(queries * queries, axis=1), -least[:, -1]
            rounding = (4 + d**0.5) * jnp.finfo(rows.dtype).eps * 2 * (norms + farthest)
            return found, ~(norms - 2 * rough[:, -1] - rounding > farthest)

        return map_blocks(search, queries, min(_QUERIES, max(8, (1 << 22) // (k * size * d))))

    def nearest(self, queries: Float[Array, "n d"], k: int) -> Int[Array, "n k"]:
        """Those of embedded `queries`, nearest first. Of equals, the first row comes first."""
        index, queries = lax.stop_gradient((self, queries))
        return one_by_one_on_cpu(lambda *own: _nearest(*own, k))(index, queries)


def _nearest(index: Index, queries: Array, k: int) -> Array:
    m, d = len(index.targets), queries.shape[1]
    limit, size = rows_at_a_time(m, d), 8 if d > 100 else 16
    if index.metric.frame is None or m < 4 * size * (k + _SPARE_GROUPS):
        return map_blocks(lambda own: index._by_distances(own, k), queries, limit)
    found, doubtful = index._by_products(queries, k, size)

    def again(found: Array, block: Block) -> Array:
        own = index._by_distances(take(queries, block.rows), k)
        return found.at[jnp.where(block.new, block.rows, len(found))].set(own, mode="drop")

    rows, count = list_true(doubtful, len(doubtful))
    return sweep(again, found, rows, min(limit, 32), count)
