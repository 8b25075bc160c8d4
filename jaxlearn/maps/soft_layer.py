"""The soft SOM as a differentiable layer."""

from collections.abc import Callable
from dataclasses import KW_ONLY
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from jaxlearn.core.blocks import map_blocks
from jaxlearn.core.distances import matmul
from jaxlearn.core.module import POSITIVE, Module, Setting, as_leaves, cast_floats, setting, static
from jaxlearn.maps.grid import Grid, as_shape
from jaxlearn.solvers.spheres import Spheres


def neighbourhood_totals(grid: Grid, sigma: Float[Array, ""]) -> Float[Array, "k 1"]:
    """What each unit's neighbourhood is divided by, to sum to 1."""
    return grid.smooth(jnp.ones((grid.size, 1), sigma.dtype), sigma)


def smoothed(grid: Grid, units: Float[Array, "k d"], sigma: Array, temperature: Array) -> Spheres:
    """A neighbourhood's mean squared distance from a row: that of its mean, plus its variance."""
    moments = jnp.concatenate([units, jnp.sum(units * units, axis=1, keepdims=True)], axis=1)
    moments = grid.smooth(moments, sigma) / neighbourhood_totals(grid, sigma)
    means = moments[:, :-1]
    return Spheres(means, moments[:, -1] - jnp.sum(means * means, axis=1), temperature)


def mean_positions(grid: Grid, shares: Float[Array, "n k"]) -> Float[Array, "n 2"]:
    """The mean of the units' positions. On a torus it is the mean direction round each circle."""
    if not grid.toroidal:
        return matmul(shares, jnp.asarray(grid.positions, shares.dtype))
    radii = grid.period[None] / (2 * np.pi)
    sines, cosines = (
        matmul(shares, jnp.asarray(part(grid.positions / radii), shares.dtype))
        for part in (np.sin, np.cos)
    )
    return grid.wrap(jnp.arctan2(sines, cosines) * radii.astype(shares.dtype))


class SoftSOMLayer(Module):
    """The map of a `SoftSOM` as a layer, whose leaves optax can train with those of a network.

    Its methods take one row or an array of them, and check nothing. All have gradients in the
    rows, the codebook, the temperature and `sigma`.

    Args:
        codebook: A vector for each unit, row by row of the grid.
        shape: The rows and columns of the grid.
        temperature: In the units of a squared distance.
        sigma: The width of the neighbourhood.
        topology: "rectangular" or "hexagonal".
        toroidal: Whether opposite edges are joined.

    Example:
        >>> layer = jl.SoftSOMLayer([[0.0], [1.0]], (1, 2), temperature=0.5, sigma=0.01)
        >>> print(layer(jnp.array([0.0])).round(3))
        [0.881 0.119]
        >>> print(jax.grad(lambda own: own.energy(jnp.array([[0.5]])))(layer).codebook[:, 0])
        [-0.5  0.5]
    """

    codebook: Any = eqx.field(converter=as_leaves)
    shape: tuple[int, int] = static(converter=as_shape)
    _: KW_ONLY
    temperature: Setting = setting(0.1, POSITIVE)
    sigma: Setting = setting(0.75, POSITIVE)
    topology: str = static(default="rectangular")
    toroidal: bool = static(default=False)

    def __check_init__(self) -> None:
        if jnp.shape(self.codebook)[-2:-1] != (self.grid.size,):
            raise ValueError(
                f"codebook must have a row for each of {self.grid.size} units; got shape "
                f"{jnp.shape(self.codebook)}."
            )

    @property
    def grid(self) -> Grid:
        """The lattice."""
        return Grid(self.shape, self.topology, self.toroidal)

    def _for_rows(self, function: Callable[[Spheres, Array], Array], X: Any) -> Array:
        X = jnp.asarray(X)
        X = X.astype(jnp.promote_types(X.dtype, jnp.float32))
        if jnp.ndim(self.codebook) != 2 or X.shape[-1:] != self.codebook.shape[1:]:
            raise ValueError(
                f"Rows of shape {X.shape} do not fit a codebook {self.codebook.shape}."
            )
        leaves = cast_floats((self.codebook, self.sigma, self.temperature), X.dtype)
        codebook, sigma, temperature = map(jnp.asarray, leaves)
        origin = lax.stop_gradient(jnp.mean(codebook, axis=0, keepdims=True))
        spheres = smoothed(self.grid, codebook - origin, sigma, temperature)
        rows = X.reshape(-1, X.shape[-1])
        found = map_blocks(lambda own: function(spheres, own - origin), rows, spheres.block_size)
        return found.reshape(X.shape[:-1] + found.shape[1:])

    def __call__(self, X: Any) -> Float[Array, "... k"]:
        """The soft assignment of each row to the units."""
        return self._for_rows(Spheres.shares, X)

    def position(self, X: Any) -> Float[Array, "... 2"]:
        """Each row's mean position on the grid."""
        return self._for_rows(lambda own, rows: mean_positions(self.grid, own.shares(rows)), X)

    def energy(self, X: Any, *, sample_weight: Any = None) -> Float[Array, ""]:
        """The mean free energy of the rows, which is the loss that orders the map."""
        weight = None if sample_weight is None else jnp.asarray(sample_weight)
        return jnp.average(self._for_rows(Spheres.energies, X), weights=weight)
