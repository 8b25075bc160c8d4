"""Weighted rows in the coordinates in which their centres are found."""

from typing import Self

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxlearn.core.batching import in_any_member
from jaxlearn.core.blocks import map_blocks
from jaxlearn.core.dissimilarity import lacks_direction, unit_rows
from jaxlearn.core.distances import inner_products, matmul, summed_differences
from jaxlearn.core.frame import Frame
from jaxlearn.core.module import Module, static
from jaxlearn.core.moments import column_ends, sum_by_group
from jaxlearn.core.nearest import NARROW, Codebook, block_size
from jaxlearn.core.quantiles import group_medians
from jaxlearn.core.sums import sum_blocks
from jaxlearn.solvers.seeding import random_rows, spread_rows

# The metrics that have a centre in closed form: a mean, a mean direction, and a median.
CENTRED_METRICS = ("euclidean", "cosine", "manhattan")


class Space(Module):
    """One of the `CENTRED_METRICS`, as costs between rows in a frame or on the unit sphere."""

    frame: Frame | None
    metric: str = static()

    @classmethod
    def around(cls, metric: str, X: Float[Array, "n d"]) -> Self:
        """The space for these rows."""
        return cls(None if metric == "cosine" else Frame.around(X), metric)

    @property
    def power(self) -> int:
        """A row's cost at a centre is Σ|x - c| to this power."""
        return 1 if self.metric == "manhattan" else 2

    def enter(self, X: Float[Array, "n d"]) -> Float[Array, "n d"]:
        """The user's rows in this space."""
        return unit_rows(X) if self.frame is None else self.frame.enter(X)

    def project(self, means: Float[Array, "k d"]) -> Float[Array, "k d"]:
        """The centres that belong to means of rows."""
        return unit_rows(means) if self.frame is None else means

    def leave(self, centres: Float[Array, "k d"]) -> Float[Array, "k d"]:
        """Centres in the user's units."""
        return centres if self.frame is None else self.frame.leave(centres)

    def codebook(self, centres: Float[Array, "k d"]) -> Codebook:
        """Prepare `centres` for searches."""
        return Codebook.of(centres, self.power)

    def cost(self, rows: Float[Array, "n d"], centres: Float[Array, "n d"]) -> Float[Array, " n"]:
        """Each row's cost at the centre beside it."""
        return jnp.sum((jnp.square if self.power == 2 else jnp.abs)(rows - centres), axis=1)

    def loss(self, rows: Float[Array, "n d"], centres: Float[Array, "n d"]) -> Float[Array, " n"]:
        """The same in the user's terms: a squared Euclidean distance, or the other distance."""
        cost = self.cost(rows, centres)
        if self.frame is None:
            return jnp.where(lacks_direction(rows) | lacks_direction(centres), 1, cost / 2)
        return cost * self.frame.unit * self.frame.unit ** (self.power - 1)


class Points(Module):
    """Rows in a `Space`.

    Attributes:
        weight: The rows' weights.
        pull: The same, but 0 for a row that has no direction for a cosine, and so moves no centre.
        norms: The squared lengths of the rows.
    """

    space: Space
    rows: Float[Array, "n d"]
    weight: Float[Array, " n"]
    pull: Float[Array, " n"]
    norms: Float[Array, " n"]

    @classmethod
    def of(
        cls,
        metric: str,
        X: Float[Array, "n d"],
        weight: Float[Array, " n"],
        centres: Array | None = None,
    ) -> Self:
        """Bring screened rows into their space, which must also hold any earlier `centres`."""
        ends = column_ends(*lax.stop_gradient((X, weight)))
        space = Space.around(metric, ends if centres is None else jnp.concatenate([ends, centres]))
        rows = space.enter(X)
        fixed = lax.stop_gradient(rows)
        norms = jnp.einsum("nd,nd->n", fixed, fixed, precision=lax.Precision.HIGHEST)
        return cls(
            space, rows, weight, weight * (norms > 0) if metric == "cosine" else weight, norms
        )

    def variance(self) -> Float[Array, ""]:
        """Roughly, the mean variance of the columns."""
        share = self.pull / jnp.sum(self.pull)
        mean = matmul(share, self.rows)
        return jnp.maximum(matmul(share, self.norms) - matmul(mean, mean), 0) / len(mean)

    def seeds(self, method: str, count: int, key: PRNGKeyArray) -> Int[Array, " k"]:
        """The rows to start from, by "k-means++" or at "random"."""
        if method == "random":
            return random_rows(self.pull, count, key)

        def costs(seeds: Array, others: tuple[Array, Array, Array], least: Array) -> Array:
            centres, (rows, norms, weight) = self.rows[seeds], others

            def by_differences() -> Array:
                return summed_differences(centres, rows, self.space.power)

            if self.space.power == 1 or rows.shape[1] <= NARROW:
                return by_differences()
            rough = norms[None] - inner_products(2 * centres, rows) + self.norms[seeds][:, None]
            left = jnp.minimum(least, jnp.min(rough, axis=0))
            clear = jnp.sum((weight > 0) * (left - 1e3 * jnp.finfo(rows.dtype).eps * norms)) >= 0
            return lax.cond(in_any_member(~clear), by_differences, lambda: jnp.maximum(rough, 0))

        return spread_rows(costs, (self.rows, self.norms, self.pull), self.pull, count, key)

    def nearest(self, centres: Float[Array, "k d"]) -> Int[Array, " n"]:
        """The nearest centre to each row."""
        size = block_size(*centres.shape)
        return map_blocks(self.space.codebook(centres).nearest, lax.stop_gradient(self.rows), size)

    def means(self, labels: Int[Array, " n"], near: Float[Array, "k d"]) -> Float[Array, "k d"]:
        """The mean of each cluster, or its median for Manhattan. An empty one stays `near`."""
        totals = sum_by_group(self.pull, labels, len(near))[:, None]
        if self.space.power == 1:
            return jnp.where(
                totals > 0, group_medians(self.rows, self.pull, labels, len(near)), near
            )
        offsets = sum_by_group(self.pull[:, None] * (self.rows - near[labels]), labels, len(near))
        return near + offsets / jnp.where(totals > 0, totals, 1)

    def inertia(self, labels: Int[Array, " n"], centres: Float[Array, "k d"]) -> Float[Array, ""]:
        """The weighted sum of each row's loss at its centre."""

        def total(shared: tuple[Space, Array], own: tuple[Array, Array], weight: Array) -> Array:
            return matmul(weight, shared[0].loss(own[0], shared[1][own[1]]))

        size = block_size(*centres.shape) // 4
        return sum_blocks(total, (self.space, centres), (self.rows, labels), self.weight, size)
