"""Weighted sums of kernel values, in blocks: how every kernel model predicts."""

from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxlearn.core.blocks import bucket, fold_blocks, map_blocks, n_rows, pad_rows, round_up, take
from jaxlearn.core.distances import matmul
from jaxlearn.core.masks import count_true
from jaxlearn.core.module import Module, frozen, static
from jaxlearn.core.tight_loops import entry, with_entry
from jaxlearn.kernels.base import Embedded, Kernel, on_block

_LONG_SIDE, _SHORT_SIDE, _GROUP_TILE = 2048, 256, 128
_SUMS_PER_BLOCK = 1 << 21


def _sum_tiles(
    kernel: Kernel, rows: Embedded, right: Embedded, coef: Array, width: int, count: Array
) -> Array:
    size = min(width, len(coef))
    padded = round_up(len(coef), size)

    def add(total: Array, tile: tuple[Embedded, Array]) -> tuple[Array, None]:
        return total + on_block(kernel, lambda: (rows, tile[0]), tile[1]), None

    zero = jnp.zeros((n_rows(rows), *coef.shape[1:]), coef.dtype)
    tiles = (pad_rows(right, padded, "edge"), pad_rows(coef, padded))
    return fold_blocks(add, zero, tiles, size, count)[0]


def kernel_times(
    kernel: Kernel,
    left: Embedded,
    right: Embedded,
    coef: Float[Array, "m ..."],
    n_left: Int[Array, ""],
    n_right: Int[Array, ""],
) -> Float[Array, "n ..."]:
    """The kernel matrix times `coef`, differentiably and without forming it.

    Only the first `n_left` results are meant, and `coef` must be 0 from `n_right` on.
    """
    width = min(bucket(len(coef) // 8), _LONG_SIDE)  # Few columns count, so skip finely.
    return map_blocks(
        lambda rows: _sum_tiles(kernel, rows, right, coef, width, n_right),
        left,
        _SHORT_SIDE,
        n_left,
    )


class Expansion(Module):
    r"""The sums :math:`\sum_i c_i\, k(x, z_i)` over each group of stored points.

    The points in use come first, sorted by group. The rest is spare capacity.

    Attributes:
        points: The kernel's landmarks of some training rows.
        coef: A row of coefficients for each point, and 0 in the spare rows.
        index: Which training row each point is, or -1.
        group: The group of each point.
        origin: If not None, it is taken from both arguments of the kernel.
        n_groups: With 1, `group` is ignored and all points are summed.
        weights: If not None, the sums as weights of the kernel's basis, which then stand for them.
    """

    kernel: Kernel
    points: Array = frozen()
    coef: Float[Array, "capacity columns"]
    index: Int[Array, " capacity"]
    group: Int[Array, " capacity"]
    origin: Float[Array, " d"] | None = frozen()
    n_groups: int = static()
    weights: Float[Array, "groups basis columns"] | None = None

    @property
    def in_use(self) -> Bool[Array, " capacity"]:
        """Which points are not spare."""
        return self.index >= 0

    def filled(self) -> Array:
        """The points, with the first in each spare place: what is there must not touch a sum."""
        return jnp.where(self.in_use[..., None], self.points, self.points[..., :1, :])

    def blanked(self) -> Self:
        """A copy whose spare places keep no other training rows."""
        return self.replace(points=self.filled(), group=self.group * self.in_use)

    def _shift(self, rows: Array) -> Array:
        return rows if self.origin is None else rows - self.origin[None]

    def map(self, X: Float[Array, "n d"], finish: Callable[[Array], Any]) -> Any:
        """Pass the sums for each block of rows, shaped (groups, rows, columns), to `finish`."""
        limit = int(np.clip(_SUMS_PER_BLOCK // (self.n_groups * self.coef.shape[1]), 1, _LONG_SIDE))
        if self.weights is not None:
            return map_blocks(lambda rows: finish(self._basis_sums(rows)), self._shift(X), limit)
        left, right = self.kernel.embed(self._shift(X), self._shift(self.filled()))
        sums = self._plain_sums(right, len(X)) if self.n_groups == 1 else self._grouped_sums(right)
        return map_blocks(lambda rows: finish(sums(rows)), left, limit)

    def _basis_sums(self, rows: Float[Array, "n d"]) -> Array:
        return jax.vmap(matmul, (None, 0))(self.kernel.basis(rows), jnp.asarray(self.weights))

    def _plain_sums(self, right: Embedded, height: int) -> Callable[[Embedded], Array]:
        """Fewer rows take wider tiles, which keeps a tile large enough to share among cores."""
        count = count_true(self.in_use).astype(jnp.int32)
        width = _SHORT_SIDE * (_LONG_SIDE // min(bucket(height, 32), _LONG_SIDE))
        return lambda rows: _sum_tiles(self.kernel, rows, right, self.coef, width, count)[None]

    def _grouped_sums(self, right: Embedded) -> Callable[[Embedded], Array]:
        """Give each tile of points one group, so that a point costs only its own columns."""
        capacity, columns = self.coef.shape
        width = min(_GROUP_TILE, capacity)
        sizes = jnp.zeros(self.n_groups, jnp.int32).at[self.group].add(self.in_use)
        padded = round_up(sizes, width)
        ends = jnp.cumsum(padded, dtype=jnp.int32)
        firsts = jnp.arange(capacity // width + self.n_groups, dtype=jnp.int32) * width
        group = jnp.minimum(jnp.sum(firsts[:, None] >= ends[None], axis=1), self.n_groups - 1)
        rank = (firsts - (ends - padded)[group])[:, None] + jnp.arange(width, dtype=jnp.int32)[None]
        source = ((jnp.cumsum(sizes) - sizes)[group, None] + rank).reshape(-1)
        filled = (rank < sizes[group, None]).reshape(-1, 1)
        tiles = (take(right, source), take(self.coef, source) * filled, jnp.repeat(group, width))

        def sums(rows: Embedded) -> Array:
            def add(total: Array, tile: tuple[Embedded, Array, Array]) -> tuple[Array, None]:
                points, coef, groups = tile
                own = entry(total, groups[0])
                own += on_block(self.kernel, lambda: (rows, points), coef)
                return with_entry(total, groups[0], own), None

            zero = jnp.zeros((self.n_groups, n_rows(rows), columns), self.coef.dtype)
            return fold_blocks(add, zero, tiles, width, ends[-1])[0]

        return sums

    def primal(self) -> Float[Array, "groups d columns"]:
        """For a linear kernel, the sums' gradients: each group's weighted sum of points."""
        if self.weights is not None:
            return self.weights
        members = jax.nn.one_hot(self.group * (self.n_groups > 1), self.n_groups, dtype=bool).T
        points = self._shift(self.points)
        return jax.lax.map(lambda own: matmul(points.T, self.coef * own[:, None]), members)

    def trimmed(self) -> Self:
        """Cut a concrete expansion, or a stack of them, to a bucket of the points that count."""
        axis = self.index.ndim - 1
        counts = np.any(np.asarray(self.coef) != 0, axis=-1)
        size = min(bucket(int(counts.sum(axis=-1).max())), counts.shape[-1])
        if size == counts.shape[-1]:
            return self
        order = np.argsort(~counts, axis=-1, kind="stable")[..., :size]
        members = np.indices(order.shape, sparse=True)[:axis]

        # Indexing on the device would compile a program for each size.
        def cut(array: Any) -> Array:
            return jax.device_put(np.asarray(array)[(*members, order)])

        index = np.where(counts, self.index, -1)
        return self.replace(
            points=cut(self.points), coef=cut(self.coef), index=cut(index), group=cut(self.group)
        )
