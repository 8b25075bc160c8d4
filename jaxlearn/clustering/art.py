"""Fuzzy ART: clusters that are boxes, as many as a vigilance calls for."""

from dataclasses import KW_ONLY
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int

from jaxlearn.core.blocks import bucket
from jaxlearn.core.clusterer import Clusterer, ClusterModel
from jaxlearn.core.data import Data
from jaxlearn.core.implicit import known_value
from jaxlearn.core.keys import Key
from jaxlearn.core.module import FRACTION, POSITIVE, RATE, REAL, Setting, frozen, is_traced, setting
from jaxlearn.core.moments import column_ends
from jaxlearn.core.status import Info, Status, flag, is_failure, worst
from jaxlearn.solvers.online import as_repeats, repeated_rate
from jaxlearn.solvers.resonance import (
    Categories,
    boxes_of,
    categorise,
    choose,
    complement_code,
    growth_of,
    sizes_of,
)


def _coded(X: Float[Array, "n d"], bounds: Float[Array, "2 d"]) -> Float[Array, "n 2*d"]:
    span = bounds[1:] - bounds[:1]
    rows = jnp.where(span > 0, (X - bounds[:1]) / jnp.where(span > 0, span, 1), 0)
    return complement_code(jnp.where(rows < 0, 0, jnp.where(rows > 1, 1, rows)))


class FuzzyARTModel(ClusterModel):
    """A fitted `FuzzyART`. `labels` and `predict` are of the finest level.

    `labels` holds the category that learnt from each row. `predict` may later choose another.

    Attributes:
        bounds: The values of each column that map to 0 and 1. New rows are clipped to them.
        level_labels: The `labels` at each level, from the coarsest.
    """

    categories: Categories
    bounds: Float[Array, "2 d"]
    alpha: Float[Array, ""] = frozen()
    level_labels: Int[Array, "levels n"]

    @property
    def n_clusters(self) -> Int[Array, ""]:
        """The number of categories at the finest level."""
        return self.categories.used[..., -1]

    def _in_use(self, values: Array, level: int) -> Array:
        """Under a trace or in a batch, the spare capacity stays."""
        count = self.categories.used
        own = jnp.take(values, level % count.shape[-1], axis=count.ndim - 1)
        return own if is_traced(count) or count.ndim > 1 else own[: int(count[level])]

    def weights(self, level: int = -1) -> Float[Array, "k 2*d"]:
        """The complement-coded weight vector of each category."""
        low, minus_high = jnp.split(self._in_use(self.categories.boxes, level), 2, axis=-1)
        return jnp.concatenate([low, 1 + minus_high], axis=-1)

    def boxes(self, level: int = -1) -> tuple[Float[Array, "k d"], Float[Array, "k d"]]:
        """The low and the high corner of each category, in the units of X."""
        low, minus_high = jnp.split(self._in_use(self.categories.boxes, level), 2, axis=-1)
        origin, span = self.bounds[..., :1, :], jnp.diff(self.bounds, axis=-2)
        return origin + span * low, origin - span * minus_high

    def parents(self, level: int = -1) -> Int[Array, " k"]:
        """The category one level up that holds each of this level's. At the top it is 0."""
        return self._in_use(self.categories.parents, level)

    def _stamped(self, **changes: Any) -> Self:
        level_labels = jnp.where(changes["info"].failed, -1, self.level_labels)
        return super()._stamped(level_labels=level_labels, **changes)

    def _trimmed(self) -> Self:
        boxes, parents, count = self.categories
        size = bucket(int(np.max(count)), 64)
        return self.replace(categories=Categories(boxes[:, :size], parents[:, :size], count))

    def _predict(self, X: Float[Array, "n d"]) -> Int[Array, " n"]:
        finest = jax.tree.map(lambda leaf: leaf[-1], self.categories)
        return choose(finest, _coded(X, self.bounds), self.alpha)

    def _predict_levels(self, X: Float[Array, "n d"]) -> Int[Array, "n levels"]:
        def climb(labels: Array, parents: Array) -> tuple[Array, Array]:
            return parents[labels], labels

        return lax.scan(climb, self._predict(X), self.categories.parents, reverse=True)[1].T

    def _score_samples(self, X: Float[Array, "n d"]) -> Float[Array, " n"]:
        boxes = self.categories.boxes[-1][self._predict(X)]
        return 1 - (sizes_of(boxes) + growth_of(boxes, _coded(X, self.bounds))) / X.shape[1]

    def predict_levels(self, X: Any) -> Int[Array, "n levels"]:
        """The chosen category at the finest level, in the last column, and those that hold it."""
        return self._answer("_predict_levels", X)

    def score_samples(self, X: Any) -> Float[Array, " n"]:
        """Each row's match with its chosen category, on the scale of the vigilance."""
        return self._answer("_score_samples", X)


class FuzzyART(Clusterer[FuzzyARTModel]):
    r"""One pass over the rows, in order, that grows a box for each category.

    A row is scaled to the unit cube and complement coded as I = (x, 1 - x). Of the categories that
    match it well enough, the one with the greatest choice T learns. If none does, it starts one.

    .. math::

        \frac{|I \wedge w|}{d} \ge \rho, \qquad T = \frac{|I \wedge w|}{\alpha + |w|}, \qquad
        w \leftarrow \beta \, (I \wedge w) + (1 - \beta) \, w

    A row of weight w is presented w times at once. The gradient is that of the boxes with each
    row's category held fixed, so it is 0 in the vigilance and `alpha`.

    Args:
        vigilance: ρ, from 0 to 1. A box's mean side is at most 1 - ρ. Several, in rising order,
            give a hierarchy in which each category lies within one of the level above.
        alpha: α. A small one prefers the smallest box that already holds the row.
        beta: β, the learning rate.
        bounds: The values that map to 0 and 1, as (low, high), each a number or one for each
            column. Rows are clipped to them. The default is the training rows' range.

    Example:
        >>> X = jnp.array([[0.0], [0.5], [2.0], [9.0], [10.0]])
        >>> print(jl.FuzzyART([0.5, 0.85]).fit(X).level_labels)
        [[0 0 0 1 1]
         [0 0 1 2 2]]

    Carpenter, Grossberg and Rosen (1991). The hierarchy is Bartfai's SMART (1994).
    """

    vigilance: Setting = setting(0.75, FRACTION, trainable=False, scalar=False)
    _: KW_ONLY
    alpha: Setting = setting(1e-3, POSITIVE, trainable=False)
    beta: Setting = setting(1.0, RATE)
    bounds: Setting = setting(None, REAL, trainable=False, scalar=False)

    def __check_init__(self) -> None:
        known = isinstance(self.vigilance, np.ndarray) and self.vigilance.ndim == 1
        if known and (np.diff(self.vigilance) < 0).any():
            raise ValueError(f"The vigilances must be in rising order; got {self.vigilance}.")

    def _bounds(self, data: Data) -> Float[Array, "2 d"]:
        d = data.X.shape[1]
        if self.bounds is None:
            return column_ends(data.X, data.weight)
        if jnp.shape(self.bounds) not in ((2,), (2, d)):
            raise ValueError(f"bounds must have shape (2,) or (2, {d}).")
        return jnp.broadcast_to(jnp.reshape(self.bounds, (2, -1)), (2, d))

    def _fit(self, data: Data, key: Key, fault: Int[Array, ""]) -> FuzzyARTModel:
        if jnp.ndim(self.vigilance) > 1 or not jnp.size(self.vigilance):
            raise ValueError("vigilance must be a number, or a list of them.")
        vigilances, bounds = jnp.atleast_1d(self.vigilance), self._bounds(data)
        rows = _coded(data.X, bounds)
        rates = repeated_rate(self.beta, as_repeats(data.weight)) * ~is_failure(fault)

        def level(parents: Array, vigilance: Array) -> tuple[Array, tuple[Categories, Array]]:
            known, labels = categorise(
                *lax.stop_gradient((rows, parents, rates, vigilance, self.alpha))
            )
            return labels, (known, labels)

        known, labels = lax.scan(level, jnp.zeros(len(rows), jnp.int32), vigilances)[1]
        boxes = known_value(
            lambda own: jax.vmap(boxes_of, (None, 0, None))(*own),
            known.boxes,
            (rows, labels, rates),
        )
        disordered = jnp.any(jnp.diff(vigilances) < 0) | jnp.any(bounds[1] < bounds[0])
        overflow = flag(Status.OVERFLOW, ~jnp.all(jnp.isfinite(bounds[1] - bounds[0])))
        status = worst(overflow, flag(Status.BAD_SETTING, disordered))
        return FuzzyARTModel(
            known._replace(boxes=boxes),
            bounds,
            self.alpha,
            labels,
            labels=labels[-1],
            info=Info(status, jnp.int32(1)),
        )
