"""The soft SOM, by annealed EM."""

from collections.abc import Callable
from dataclasses import KW_ONLY
from typing import Any, Self

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from jaxlearn.core.blocks import map_blocks
from jaxlearn.core.data import Data
from jaxlearn.core.driver import Iterate, Runs, as_only_run
from jaxlearn.core.eigen import principal_axes
from jaxlearn.core.frame import Frame
from jaxlearn.core.implicit import offsets_at_root
from jaxlearn.core.keys import Key
from jaxlearn.core.learner import fit_traced
from jaxlearn.core.module import (
    NON_NEGATIVE,
    POSITIVE,
    Setting,
    cast_floats,
    frozen,
    require_count,
    setting,
    static,
)
from jaxlearn.core.quantiles import column_quantiles
from jaxlearn.maps.grid import Grid
from jaxlearn.maps.map_learner import NeighbourhoodLearner, principal_sheet, units_in
from jaxlearn.maps.map_model import MapModel
from jaxlearn.maps.soft_layer import SoftSOMLayer, mean_positions, neighbourhood_totals, smoothed
from jaxlearn.maps.som import INERTIA, SOM
from jaxlearn.solvers.majorisation import Majorisation
from jaxlearn.solvers.minimisation import Minimiser, Stopping
from jaxlearn.solvers.spheres import Spheres, work_per_pass


class SoftSOMModel(MapModel):
    """A fitted `SoftSOM`. `predict` gives the likeliest unit, and `transform` the mean position.

    Attributes:
        temperature: The temperature that it was fitted at.
        sigma: The width of its neighbourhood.
        energies: The training rows' energy after each iteration, and then NaN. It falls once
            annealing is over.
    """

    temperature: Float[Array, ""]
    sigma: Float[Array, ""]
    energies: Float[Array, " iterations"] = frozen()

    @property
    def layer(self) -> SoftSOMLayer:
        """The map alone, to put in a network or to train on with optax."""
        return SoftSOMLayer(
            self.codebook,
            self.grid.shape,
            temperature=self.temperature,
            sigma=self.sigma,
            topology=self.grid.topology,
            toroidal=self.grid.toroidal,
        )

    def _for_rows(self, function: Callable[[Spheres, Array], Array], X: Array) -> Array:
        temperature = self.temperature / self.frame.unit / self.frame.unit
        spheres = smoothed(self.grid, self.units, self.sigma, temperature)
        return self._in_blocks(lambda rows: function(spheres, rows), X)

    def _predict(self, X: Float[Array, "n d"]) -> Int[Array, " n"]:
        return self._for_rows(Spheres.cheapest, X)

    def _predict_proba(self, X: Float[Array, "n d"]) -> Float[Array, "n k"]:
        return self._for_rows(Spheres.shares, X)

    def _transform(self, X: Float[Array, "n d"]) -> Float[Array, "n 2"]:
        return self._for_rows(lambda own, rows: mean_positions(self.grid, own.shares(rows)), X)

    def _energies(self, X: Float[Array, "n d"]) -> Float[Array, " n"]:
        return self._for_rows(Spheres.energies, X) * self.frame.unit * self.frame.unit

    def predict_proba(self, X: Any) -> Float[Array, "n k"]:
        """The soft assignment of each row to the units."""
        return self._answer("_predict_proba", X)

    def energy(self, X: Any, *, sample_weight: Any = None) -> Float[Array, ""]:
        """The mean free energy of the rows."""
        return jnp.divide(*self._weighted_sum("_energies", X, sample_weight))


class _AnnealedEM(Majorisation):
    """Rows in a standard `frame`, with shares that sum to 1. The temperature is the user's."""

    frame: Frame
    rows: Float[Array, "n d"]
    share: Float[Array, " n"]
    temperature: Float[Array, ""]
    sigma: Float[Array, ""]
    initial_sigma: Float[Array, ""]
    n_anneal: int = static()
    grid: Grid = static()

    @property
    def work(self) -> int:
        return work_per_pass(self.rows, self.grid.size)

    def blur(self, objective: Array) -> Array:
        return super().blur(1 + jnp.abs(objective))

    def view(self, point: Array) -> Array:
        return point.ravel() / self.grid.size**0.5

    def spheres(self, units: Array, widening: Any = 1) -> Spheres:
        temperature = self.temperature / self.frame.unit / self.frame.unit
        return smoothed(
            self.grid,
            units,
            self.sigma * widening,
            temperature * widening**2,
        )

    def expect(self, units: Array, widening: Any = 1) -> tuple[Array, Array, Array]:
        """The energy, and for each unit the mass of the rows that pull it, and their pull."""
        moments, sigma = (
            self.spheres(units, widening).moments(self.rows, self.share),
            self.sigma * widening,
        )
        sums = jnp.concatenate([moments.sums, moments.mass[:, None]], axis=1)
        sums = self.grid.smooth(sums / neighbourhood_totals(self.grid, sigma), sigma)
        return moments.energy, sums[:, -1:] + INERTIA, sums[:, :-1] - sums[:, -1:] * units

    def update(self, point: Array, wait: Array) -> tuple[Array, Array]:
        remaining = wait.astype(point.dtype) / max(self.n_anneal, 1)
        energy, mass, pull = self.expect(point, (self.initial_sigma / self.sigma) ** remaining)
        return energy, point + pull / mass


def _residual(offsets: Array, inputs: tuple[_AnnealedEM, Array, Array]) -> Array:
    """The energy's gradient, in coordinates in which EM's own curvature is the identity."""
    task, units, mass = inputs
    pull = task.expect(units + offsets * lax.rsqrt(mass))[2]
    return offsets * (INERTIA / mass) - pull * lax.rsqrt(mass)


class SoftSOM(NeighbourhoodLearner[SoftSOMModel], Minimiser[SoftSOMModel]):
    r"""A self-organising map that minimises an energy, and so has a true gradient.

    A row's cost at a unit is its mean squared distance from that unit's neighbourhood h, which is
    a `SOM`'s, scaled to sum to 1. The row is shared among the units by a softmax of those costs.

    .. math::

        F = -\frac{T}{\sum_i w_i} \sum_i w_i \log \sum_k e^{-E_{ik} / T}, \qquad
        E_{ik} = \sum_l h_{kl} \lVert x_i - c_l \rVert^2

    As T falls each row has one winner, and as σ falls too this is k-means. The fit starts from the
    principal axes, anneals σ and T, and ends with EM that never raises F. The gradient is that of
    the minimum, which a fit runs on to under ``grad``. To train by optax, see `SoftSOMLayer`.

    Args:
        shape: The rows and columns of the grid.
        topology: "rectangular" or "hexagonal".
        toroidal: Whether opposite edges are joined.
        sigma: The final width of the neighbourhood.
        initial_sigma: The first. The default is a quarter of the longer side.
        temperature: The final T. While it is annealed, T is in proportion to σ². The default is
            three times the variance on the first two principal axes over (the longer side + 1)²,
            or if that is less, half the squared gap between neighbours of a `SOM`, at the rows'
            lower quartile. Above about twice the first axis's variance, all units fall together.
        n_anneal: The iterations of annealing. A warm start skips them.
        max_iter: The cap on all iterations.
        tol: The fit ends when the units move by this share of the spread of X.

    Example:
        >>> X = jnp.linspace(0, 9, 100)[:, None]
        >>> model = jl.SoftSOM((1, 4)).fit(X)
        >>> print(model.predict([[0.0], [4.0], [9.0]]), model.predict_proba(X).shape)
        [0 1 3] (100, 4)

    Graepel, Burger and Obermayer (1998), and Heskes (2001), "Self-organizing maps, vector
    quantization, and mixture modeling".
    """

    _: KW_ONLY
    sigma: Setting = setting(0.75, POSITIVE)
    temperature: Setting = setting(None, POSITIVE)
    n_anneal: int = static(default=40)
    max_iter: int = static(default=500)
    tol: Setting = setting(1e-3, NON_NEGATIVE, trainable=False)

    def __check_init__(self) -> None:
        require_count("n_anneal", self.n_anneal, 0)

    def _resolve(self, data: Data, key: Key) -> Self:
        resolved = super()._resolve(data, key)
        if self.temperature is not None:
            return resolved
        frame, share = Frame.standard(data.X, data.weight), data.weight / jnp.sum(data.weight)
        axes = principal_axes(frame.enter(data.X), share, 2)
        even = (
            3 * jnp.where(axes.total > 0, jnp.sum(axes.variances), 1) / (max(self.shape) + 1) ** 2
        )
        # Outliers and the gaps between clusters add to the variance, but not to a typical spacing.
        som = SOM(self.shape, topology=self.topology, toroidal=self.toroidal, max_iter=10)
        som = fit_traced(cast_floats(som, data.X.dtype), Data(data.X, None, data.weight), None)
        gaps = som.u_matrix().ravel()[som.labels] / frame.unit
        near, offset = column_quantiles(gaps[:, None], data.weight, (0.25,))
        local = jnp.square(near[0] + offset[0, 0]) / 2 + 1e-6 * even
        return resolved.replace(temperature=jnp.minimum(even, local) * jnp.square(frame.unit))

    def _task(self, data: Data) -> _AnnealedEM:
        frame = Frame.standard(data.X, data.weight)
        inputs = (
            frame.enter(data.X),
            data.weight / jnp.sum(data.weight),
            self.temperature,
            self.sigma,
        )
        stopping = Stopping.of(self.tol, self.max_iter, inputs)
        annealing = lax.stop_gradient(self.initial_sigma), self.n_anneal
        return _AnnealedEM(frame, *inputs, *annealing, self._grid, stopping=stopping)

    def _start(self, task: _AnnealedEM, key: Key, warm: MapModel | None) -> Iterate:
        units = principal_sheet(task.grid, principal_axes(task.rows, task.share, 2))
        wait: Any = self.n_anneal
        if warm is not None:
            units = jnp.where(warm.info.failed, units, units_in(task.frame, warm))
            wait *= warm.info.failed
        return as_only_run(task.start(units, wait))

    def _finish(self, task: _AnnealedEM, runs: Runs) -> SoftSOMModel:
        found, fixed = runs.only.values, lax.stop_gradient(task)
        inputs = (task, found.point, fixed.expect(found.point)[1])
        offsets = offsets_at_root(
            _residual, jnp.zeros_like(found.point), inputs, runs.info.converged
        )
        spheres = fixed.spheres(found.point)
        labels = map_blocks(spheres.cheapest, fixed.rows, spheres.block_size)
        return SoftSOMModel(
            task.temperature,
            task.sigma,
            found.record * jnp.square(fixed.frame.unit),
            units=found.point + offsets * lax.rsqrt(inputs[2]),
            frame=task.frame,
            grid=task.grid,
            labels=jnp.where(task.share > 0, labels, -1),
            info=runs.info,
        )
