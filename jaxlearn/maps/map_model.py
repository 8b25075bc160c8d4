"""What every topographic map answers: winners, errors, hits and the U-matrix."""

from collections.abc import Callable
from dataclasses import KW_ONLY
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int

from jaxlearn.core.blocks import map_blocks
from jaxlearn.core.clusterer import ClusterModel
from jaxlearn.core.data import Data, screen
from jaxlearn.core.distances import safe_sqrt
from jaxlearn.core.frame import Frame
from jaxlearn.core.inputs import as_weights
from jaxlearn.core.model import TransformerModel
from jaxlearn.core.module import frozen, is_traced, static
from jaxlearn.core.nearest import Codebook, block_size
from jaxlearn.core.status import is_failure, report
from jaxlearn.maps.grid import Grid


def _neighbour_gaps(units: Float[Array, "k d"], neighbours: np.ndarray) -> Float[Array, "k m"]:
    return jnp.sum(jnp.square(units[neighbours] - units[:, None]), axis=2)


def codebook_on(grid: Grid, units: Float[Array, "k d"]) -> Codebook:
    """Prepare a map's `units` for searches. Only its neighbours are likely to be near a unit."""
    units, neighbours = lax.stop_gradient(units), grid.neighbours(corners=False)
    real = neighbours != np.arange(grid.size)[:, None]
    gaps = jnp.min(jnp.where(real, _neighbour_gaps(units, neighbours), jnp.inf), axis=1)
    rounding = jnp.finfo(units.dtype).eps * jnp.sum(units * units, axis=1)
    return Codebook(units, jnp.min(gaps), jnp.min(gaps - 256 * rounding) > 0, 2)


def winners_of(grid: Grid, units: Array, rows: Array, weight: Array) -> Int[Array, " n"]:
    """The `labels` of training rows."""
    rows, size = lax.stop_gradient(rows), block_size(*units.shape)
    return jnp.where(weight > 0, map_blocks(codebook_on(grid, units).nearest, rows, size), -1)


class MapModel(ClusterModel, TransformerModel):
    """Units on a grid, each with a vector in the space of X. `predict` gives a unit's number.

    Attributes:
        grid: The lattice. ``model.grid.positions`` has each unit's place.
    """

    _: KW_ONLY
    units: Float[Array, "k d"]
    frame: Frame = frozen()
    grid: Grid = static()

    @property
    def codebook(self) -> Float[Array, "k d"]:
        """The vector of each unit, row by row of the grid."""
        return self.frame.leave(self.units)

    def _in_blocks(self, function: Callable[[Array], Any], X: Array) -> Any:
        size = block_size(*self.units.shape)
        return map_blocks(lambda block: function(self.frame.enter(block)), X, size)

    def _predict(self, X: Float[Array, "n d"]) -> Int[Array, " n"]:
        return self._in_blocks(codebook_on(self.grid, self.units).nearest, X)

    def _distances(self, X: Float[Array, "n d"]) -> Float[Array, " n"]:
        codebook = codebook_on(self.grid, self.units)

        def to_nearest(rows: Array) -> Array:
            return jnp.sum(jnp.square(rows - self.units[codebook.nearest(rows)]), axis=1)

        return safe_sqrt(self._in_blocks(to_nearest, X)) * self.frame.unit

    def _losses(self, X: Float[Array, "n d"]) -> Float[Array, " n"]:
        return jnp.square(self._distances(X))

    def _are_torn(self, X: Float[Array, "n d"]) -> Float[Array, " n"]:
        first, second = self._in_blocks(codebook_on(self.grid, self.units).two_nearest, X)
        neighbours = jnp.asarray(self.grid.neighbours(corners=True))[first]
        return jnp.all(neighbours != second[:, None], axis=1).astype(X.dtype)

    def transform(self, X: Any) -> Float[Array, "n 2"]:
        """Each row's position on the map, which may lie between units."""
        return self._answer("_transform", X)

    def quantization_error(self, X: Any, *, sample_weight: Any = None) -> Float[Array, ""]:
        """The mean distance from a row to the nearest unit."""
        return jnp.divide(*self._weighted_sum("_distances", X, sample_weight))

    def topographic_error(self, X: Any, *, sample_weight: Any = None) -> Float[Array, ""]:
        """The share of rows whose two nearest units touch at no side or corner."""
        return jnp.divide(*self._weighted_sum("_are_torn", X, sample_weight))

    def hits(self, X: Any, *, sample_weight: Any = None) -> Float[Array, "rows columns"]:
        """The number of rows that each unit wins, or their total weight."""
        X = self._matrix(X)
        hits, fault = _hits(self, Data(X, None, as_weights(sample_weight, X)))
        if not is_traced(fault):
            report(fault)
        return hits

    def u_matrix(self) -> Float[Array, "rows columns"]:
        """The mean distance from each unit's vector to its neighbours'. Ridges part clusters."""
        return _u_matrix(self)


@jax.jit
def _hits(model: MapModel, data: Data) -> tuple[Array, Array]:
    data, fault = screen(data)

    def count(member: MapModel) -> Array:
        counts = jax.ops.segment_sum(data.weight, member._predict(data.X), member.grid.size)
        spoiler = jnp.where(member.info.failed | is_failure(fault), jnp.nan, 1)
        return counts.reshape(member.grid.shape) * spoiler

    return model._for_each_member(count), fault


@jax.jit
def _u_matrix(model: MapModel) -> Array:
    neighbours = model.grid.neighbours(corners=True)
    counts = np.maximum(np.sum(neighbours != np.arange(len(neighbours))[:, None], axis=1), 1)

    def heights(member: MapModel) -> Array:
        total = jnp.sum(safe_sqrt(_neighbour_gaps(member.units, neighbours)), axis=1)
        return (total / counts.astype(total.dtype) * member.frame.unit).reshape(member.grid.shape)

    return model._for_each_member(heights)


class SOMModel(MapModel):
    """A fitted `SOM`.

    `transform` weighs the winner's position against each neighbour's by the row's distances from
    the two, measured along the line between them. On an even grid that is linear interpolation.
    """

    def _transform(self, X: Float[Array, "n d"]) -> Float[Array, "n 2"]:
        grid, codebook = self.grid, codebook_on(self.grid, self.units)
        positions = jnp.asarray(grid.positions, X.dtype)
        neighbours = jnp.asarray(grid.neighbours(corners=False))
        # On a sheet of hexagons, the shares along the six sides count a step 1.5 times.
        steps = grid.side_steps / (1.5 if grid.is_hexagonal and min(grid.shape) > 1 else 1)

        def place(rows: Array) -> Array:
            winners = codebook.nearest(rows)
            own = self.units[winners]
            edges = self.units[neighbours[winners]] - own[:, None]
            lengths = jnp.sum(edges * edges, axis=2)
            shares = jnp.sum(edges * (rows - own)[:, None], axis=2) / jnp.where(
                lengths > 0, lengths, 1
            )
            moves = jnp.clip(shares, 0, 0.5)[..., None] * jnp.asarray(steps[None], X.dtype)
            return positions[winners] + jnp.sum(moves, axis=1)

        return grid.wrap(self._in_blocks(place, X))
