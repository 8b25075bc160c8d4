"""The lattice of a topographic map: where its units lie, and which are neighbours."""

import dataclasses
import math
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from jaxlearn.core.module import require_choice

# Steps to the neighbours, in rows and half columns.
_SIDES = {
    "rectangular": ((0, 2), (0, -2), (1, 0), (-1, 0)),
    "hexagonal": ((0, 2), (0, -2), (1, 1), (1, -1), (-1, 1), (-1, -1)),
}
_CORNERS = {"rectangular": ((1, 2), (1, -2), (-1, 2), (-1, -2)), "hexagonal": ()}
_MAX_UNITS = 1 << 20


def as_shape(shape: Any) -> tuple[int, int]:
    """The converter of a setting that counts rows and columns."""
    sizes = np.asarray(shape)
    if sizes.shape != (2,) or sizes.dtype.kind not in "iu" or sizes.min() < 1:
        raise ValueError(f"A shape is (rows, columns), such as (1, 20) for a chain; got {shape!r}.")
    rows, columns = sizes.tolist()
    if rows * columns > _MAX_UNITS:
        raise ValueError(f"A map has at most {_MAX_UNITS:,} units; got {rows}×{columns}.")
    return rows, columns


@dataclasses.dataclass(frozen=True)
class Grid:
    """Units that are numbered row by row, with neighbours at distance 1.

    In a hexagonal grid the odd rows are shifted by half a unit, and rows are √3/2 apart.
    """

    shape: tuple[int, int]
    topology: str = "rectangular"
    toroidal: bool = False

    def __post_init__(self) -> None:
        require_choice("topology", self.topology, _SIDES)
        if self.toroidal and self.is_hexagonal and self.shape[0] % 2:
            raise ValueError(f"A hexagonal torus needs an even number of rows; got {self.shape}.")

    @property
    def is_hexagonal(self) -> bool:
        """Whether a unit has six sides."""
        return self.topology == "hexagonal"

    @property
    def size(self) -> int:
        """The number of units."""
        return self.shape[0] * self.shape[1]

    @property
    def _lengths(self) -> np.ndarray:
        return np.array([math.sqrt(3) / 2 if self.is_hexagonal else 1, 0.5])

    @property
    def period(self) -> np.ndarray:
        """The distances after which a torus repeats."""
        return self._lengths * (self.shape[0], 2 * self.shape[1])

    def _places(self) -> tuple[np.ndarray, np.ndarray]:
        row, column = np.divmod(np.arange(self.size), self.shape[1])
        return row, 2 * column + row % 2 * self.is_hexagonal

    @property
    def positions(self) -> np.ndarray:
        """Each unit's place down the rows, and along the columns."""
        return np.stack(self._places(), axis=1) * self._lengths

    @property
    def side_steps(self) -> np.ndarray:
        """The step to each of the `neighbours` that share a side."""
        return np.array(_SIDES[self.topology]) * self._lengths

    def neighbours(self, corners: bool) -> np.ndarray:
        """For each unit, those that share a side, or a corner too. Past an edge it is itself."""
        steps = np.array(_SIDES[self.topology] + _CORNERS[self.topology] * corners)
        row, half = (a[:, None] + b for a, b in zip(self._places(), steps.T, strict=True))
        inside = (row >= 0) & (row < self.shape[0]) & (half >= 0) & (half < 2 * self.shape[1])
        found = row % self.shape[0] * self.shape[1] + half // 2 % self.shape[1]
        return np.where(inside | self.toroidal, found, np.arange(self.size)[:, None]).astype("i4")

    def _bell(self, offsets: Array, axis: int, sigma: Array) -> Array:
        """Minus the exponent of the neighbourhood, for offsets along one axis."""
        if self.toroidal:
            offsets = jnp.minimum(jnp.abs(offsets), float(self.period[axis]) - jnp.abs(offsets))
        return jnp.square(offsets / jnp.maximum(sigma, 1e-3)) / 2

    def around(self, unit: Array, sigma: Float[Array, ""]) -> Float[Array, " k"]:
        """The neighbourhood of one unit: exp(-distance² / 2σ²) at each unit."""
        axes = jnp.asarray(self.positions.T, sigma.dtype)
        offsets = axes - lax.dynamic_index_in_dim(axes, unit, 1, allow_negative_indices=False)
        return jnp.exp(-self._bell(offsets[0], 0, sigma) - self._bell(offsets[1], 1, sigma))

    def smooth(self, values: Float[Array, "k m"], sigma: Float[Array, ""]) -> Float[Array, "k m"]:
        """For each unit, the sum of all units' `values` times its neighbourhood there.

        The bell is a product of two, so this takes one axis at a time and forms no k×k matrix.
        """
        (rows, columns), (row, half) = self.shape, self._places()
        if self.is_hexagonal:  # Every other site of a finer rectangular lattice.
            sites = jnp.zeros((rows, 2 * columns, values.shape[1]), values.dtype)
            sites = sites.at[row, half].set(values, unique_indices=True)
        else:
            sites = values.reshape(rows, columns, -1)
        for axis, product in enumerate(("ar,rcm->acm", "ac,rcm->ram")):
            count = sites.shape[axis]
            places = jnp.arange(count, dtype=values.dtype) * float(self.period[axis] / count)
            bell = jnp.exp(-self._bell(places[:, None] - places[None], axis, sigma))
            sites = jnp.einsum(product, bell, sites, precision=lax.Precision.HIGHEST)
        return sites[row, half] if self.is_hexagonal else sites.reshape(values.shape)

    def wrap(self, positions: Float[Array, "n 2"]) -> Float[Array, "n 2"]:
        """On a torus, the same places within the cells of the units."""
        if not self.toroidal:
            return positions
        return (positions + 0.5) % jnp.asarray(self.period[None], positions.dtype) - 0.5
