"""Kohonen's self-organising map, by the batch rule or one row at a time."""

from dataclasses import KW_ONLY
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from jaxlearn.core.data import Data
from jaxlearn.core.distances import with_ones
from jaxlearn.core.driver import Iterate, Runs, as_only_run, running
from jaxlearn.core.eigen import principal_axes
from jaxlearn.core.frame import Frame
from jaxlearn.core.implicit import known_value
from jaxlearn.core.keys import Key, require_key
from jaxlearn.core.module import (
    RATE,
    REAL,
    Keyword,
    Module,
    Setting,
    require_choice,
    require_count,
    setting,
    static,
)
from jaxlearn.core.nearest import Codebook, block_size
from jaxlearn.core.status import Status, flag
from jaxlearn.core.sums import sum_blocks
from jaxlearn.core.tight_loops import exact_argmin
from jaxlearn.maps.grid import Grid
from jaxlearn.maps.map_learner import NeighbourhoodLearner, principal_sheet, units_in
from jaxlearn.maps.map_model import MapModel, SOMModel, codebook_on, winners_of
from jaxlearn.solvers.online import Passes, as_repeats, geometric, relative_move, repeated_rate

# A unit with less than this share of the rows in its neighbourhood stays where it is.
INERTIA = 1e-12


class _Sheet(Module):
    """The rows in their `frame`, the grid with a width for each pass, and any `given` start."""

    frame: Frame
    rows: Float[Array, "n d"]
    weight: Float[Array, " n"]
    sigmas: Float[Array, " passes"]
    given: Float[Array, "k d"] | None
    grid: Grid = static()

    def cold_units(self, drawn: Int[Array, " k"] | None) -> Float[Array, "k d"]:
        if self.given is not None:
            return self.given
        if drawn is not None:
            return self.rows[drawn]
        return principal_sheet(self.grid, principal_axes(self.rows, self.weight, 2))


def _sums_by_winner(codebook: Codebook, rows: Array, weight: Array) -> Float[Array, "k d+1"]:
    weighted = with_ones(rows) * weight[:, None]
    return jax.ops.segment_sum(weighted, codebook.nearest(rows), len(codebook.centres))


class _Units(NamedTuple):
    now: Float[Array, "k d"]
    before: Float[Array, "k d"]


class _Batch(Module):
    """Each unit becomes the mean of all rows, weighted by its nearness to their winners."""

    sheet: _Sheet

    @property
    def max_iter(self) -> int:
        return len(self.sheet.sigmas)

    def _update(self, units: Array, number: Array) -> Array:
        sheet, size = self.sheet, block_size(*units.shape)
        codebook, share = codebook_on(sheet.grid, units), sheet.weight / jnp.sum(sheet.weight)
        sums = sum_blocks(_sums_by_winner, codebook, sheet.rows, share, size)
        sums = sheet.grid.smooth(sums, sheet.sigmas[number])
        return (sums[:, :-1] + INERTIA * units) / (sums[:, -1:] + INERTIA)

    def start(self, drawn: Array | None, warm: tuple[Array, Array] | None, _: Key) -> Iterate:
        first = self.sheet.cold_units(drawn)
        first = first if warm is None else jnp.where(warm[1], warm[0], first)
        return as_only_run(running(_Units(first, first), first.dtype))

    def step(self, member: Int[Array, ""], now: Iterate) -> Iterate:
        units = _Units(self._update(now.values.now, now.n_iter), now.values.now)
        status = flag(Status.RUNNING, now.n_iter + 1 < self.max_iter)
        return Iterate(units, status, now.n_iter + 1, relative_move(units.before, units.now))

    def learnt(self, runs: Runs) -> Float[Array, "k d"]:
        units, count = runs.only.values, runs.only.n_iter
        return known_value(
            lambda own: _Batch._update(*own), units.now, (self, units.before, count - 1)
        )


class _Online(Passes):
    """Each row pulls its winner and the neighbours. A unit is a column, which vectorises."""

    sheet: _Sheet
    rates: Float[Array, " passes"]

    def cold_units(self, drawn: Array | None) -> Float[Array, "d k"]:
        return self.sheet.cold_units(drawn).T

    def items(self, number: Array) -> tuple[Array, Array]:
        return self.sheet.rows, as_repeats(self.sheet.weight)

    def learn(self, units: Array, item: tuple[Array, Array], number: Array) -> Array:
        away = item[0][:, None] - units
        winner = exact_argmin(lax.stop_gradient(jnp.sum(away * away, axis=0)))
        rates = self.rates[number] * self.sheet.grid.around(winner, self.sheet.sigmas[number])
        return units + repeated_rate(rates, item[1])[None] * away

    def start(self, drawn: Array | None, warm: tuple[Array, Array] | None, key: Key) -> Iterate:
        return super().start(drawn, warm and (warm[0].T, warm[1]), key)

    def learnt(self, runs: Runs) -> Float[Array, "k d"]:
        return super().learnt(runs).T


class SOM(NeighbourhoodLearner[SOMModel]):
    r"""Units on a grid, which learn so that neighbours stand for similar rows.

    With b(i) the unit nearest to row i, and a neighbourhood h that shrinks from pass to pass, the
    batch rule and Kohonen's online rule are

    .. math::

        c_k = \frac{\sum_i w_i h_{k b(i)} x_i}{\sum_i w_i h_{k b(i)}}, \qquad
        c_k \leftarrow c_k + \eta \, h_{k b(i)} (x_i - c_k), \qquad
        h_{kl} = e^{-\lVert r_k - r_l \rVert^2 / 2 \sigma^2}

    The gradient holds the winners fixed. For the batch rule it is that of the last pass, so it is
    0 in the start and in `initial_sigma`. For the online rule it follows every update.

    Args:
        shape: The rows and columns of the grid.
        topology: "rectangular" or "hexagonal".
        toroidal: Whether opposite edges are joined.
        sigma: σ in the last pass. A lower one fits the rows more closely, and orders them less.
        initial_sigma: σ in the first. The default is a quarter of the longer side.
        algorithm: "batch" or "online".
        max_iter: The number of passes. A warm start makes them all again, from the earlier units.
        init: "pca" for a sheet on the first two principal axes, "random" for rows, which needs a
            key, or the codebook to start from.
        learning_rate: η in the first pass of the online rule.
        final_learning_rate: η in its last. Both η and σ fall geometrically.
        shuffle: Whether each online pass takes the rows in a new order, which needs a key.

    Example:
        >>> X = jnp.linspace(0, 9, 100)[:, None]
        >>> model = jl.SOM((1, 4)).fit(X)
        >>> print(model.predict([[0.0], [4.0], [9.0]]), model.topographic_error(X))
        [0 1 3] 0.0

    Kohonen (2013), "Essentials of the self-organizing map".
    """

    _: KW_ONLY
    algorithm: str = static(default="batch")
    max_iter: int = static(default=20)
    init_: Setting = setting(
        "pca", REAL, trainable=False, scalar=False, keywords={"pca": "pca", "random": "random"}
    )
    learning_rate: Setting = setting(0.3, RATE)
    final_learning_rate: Setting = setting(0.01, RATE)
    shuffle: bool = static(default=True)

    def __init__(
        self,
        shape: tuple[int, int] = (10, 10),
        *,
        topology: str = "rectangular",
        toroidal: bool = False,
        sigma: Setting = 0.8,
        initial_sigma: Setting = None,
        algorithm: str = "batch",
        max_iter: int = 20,
        init: Any = "pca",
        learning_rate: Setting = 0.3,
        final_learning_rate: Setting = 0.01,
        shuffle: bool = True,
    ) -> None:
        self.shape, self.topology, self.toroidal = shape, topology, toroidal
        self.sigma, self.initial_sigma, self.init_ = sigma, initial_sigma, init
        self.algorithm, self.max_iter, self.shuffle = algorithm, max_iter, shuffle
        self.learning_rate, self.final_learning_rate = learning_rate, final_learning_rate

    def __check_init__(self) -> None:
        require_choice("algorithm", self.algorithm, ("batch", "online"))
        require_count("max_iter", self.max_iter)

    def _given(self, frame: Frame) -> Float[Array, "k d"] | None:
        if isinstance(self.init_, Keyword):
            return None
        shapes = (self._grid.size, len(frame.origin)), (*self.shape, len(frame.origin))
        if jnp.shape(self.init_) not in shapes:
            raise ValueError(
                f"init must have shape {shapes[0]} or {shapes[1]}; got {jnp.shape(self.init_)}."
            )
        return frame.enter(self.init_.reshape(shapes[0]))

    @property
    def _goes_on(self) -> bool:
        return True

    def _task(self, data: Data) -> _Batch | _Online:
        frame = Frame.around(data.X, data.weight)
        # Backwards, so that a lone pass has the final width.
        sigmas = geometric(self.sigma, self.initial_sigma, self.max_iter)[::-1]
        rows = frame.enter(data.X)
        sheet = _Sheet(frame, rows, data.weight, sigmas, self._given(frame), self._grid)
        if self.algorithm == "batch":
            return _Batch(sheet)
        rates = geometric(self.learning_rate, self.final_learning_rate, self.max_iter)
        return _Online(sheet, rates, max_iter=self.max_iter)

    def _start(self, task: _Batch | _Online, key: Key, warm: MapModel | None) -> Iterate:
        sheet, drawn = task.sheet, None
        if sheet.given is None and self.init_ == "random":
            own = jax.random.fold_in(require_key(key, self), self.max_iter)
            drawn = jax.random.choice(own, len(sheet.rows), (sheet.grid.size,), p=sheet.weight)
        earlier = None if warm is None else (units_in(sheet.frame, warm), ~warm.info.failed)
        shuffles = self.shuffle and self.algorithm == "online"
        return task.start(drawn, earlier, require_key(key, self) if shuffles else None)

    def _finish(self, task: _Batch | _Online, runs: Runs) -> SOMModel:
        sheet, units = task.sheet, task.learnt(runs)
        return SOMModel(
            units=units,
            frame=sheet.frame,
            grid=sheet.grid,
            labels=winners_of(sheet.grid, units, sheet.rows, sheet.weight),
            info=runs.info,
        )
