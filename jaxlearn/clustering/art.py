"""Fuzzy ART: clusters that are boxes, as many as a vigilance calls for."""

from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int

from jaxlearn.core.clusterer import Clusterer, ClusterModel
from jaxlearn.core.data import Data
from jaxlearn.core.keys import Key
from jaxlearn.solvers.resonance import (
    choose,
    growth_of,
    sizes_of,
)
from jaxlearn.solvers.resonant import BoxModel, Resonant


class FuzzyARTModel(ClusterModel, BoxModel):
    """A fitted `FuzzyART`. `labels` and `predict` are of the finest level.

    `labels` holds the category that learnt from each row. `predict` may later choose another.

    Attributes:
        level_labels: The `labels` at each level, from the coarsest.
    """

    level_labels: Int[Array, "levels n"]

    @property
    def n_clusters(self) -> Int[Array, ""]:
        """The number of categories at the finest level."""
        return self.n_categories

    def parents(self, level: int = -1) -> Int[Array, " k"]:
        """The category one level up that holds each of this level's. At the top it is 0."""
        return self._in_use(self.categories.parents, level)

    def _stamped(self, **changes: Any) -> Self:
        level_labels = jnp.where(changes["info"].failed, -1, self.level_labels)
        return super()._stamped(level_labels=level_labels, **changes)

    def _predict(self, X: Float[Array, "n d"]) -> Int[Array, " n"]:
        return choose(self._finest, self._coded(X), self.alpha)

    def _predict_levels(self, X: Float[Array, "n d"]) -> Int[Array, "n levels"]:
        def climb(labels: Array, parents: Array) -> tuple[Array, Array]:
            return parents[labels], labels

        return lax.scan(climb, self._predict(X), self.categories.parents, reverse=True)[1].T

    def _score_samples(self, X: Float[Array, "n d"]) -> Float[Array, " n"]:
        boxes = self.categories.boxes[-1][self._predict(X)]
        return 1 - (sizes_of(boxes) + growth_of(boxes, self._coded(X))) / X.shape[1]

    def predict_levels(self, X: Any) -> Int[Array, "n levels"]:
        """The chosen category at the finest level, in the last column, and those that hold it."""
        return self._answer("_predict_levels", X)

    def score_samples(self, X: Any) -> Float[Array, " n"]:
        """Each row's match with its chosen category, on the scale of the vigilance."""
        return self._answer("_score_samples", X)


class FuzzyART(Clusterer[FuzzyARTModel], Resonant[FuzzyARTModel]):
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

    def __check_init__(self) -> None:
        known = isinstance(self.vigilance, np.ndarray) and self.vigilance.ndim == 1
        if known and (np.diff(self.vigilance) < 0).any():
            raise ValueError(f"The vigilances must be in rising order; got {self.vigilance}.")

    def _fit(self, data: Data, key: Key, fault: Int[Array, ""]) -> FuzzyARTModel:
        if jnp.ndim(self.vigilance) > 1 or not jnp.size(self.vigilance):
            raise ValueError("vigilance must be a number, or a list of them.")
        categories, bounds, labels, info = self._resonate(
            data, jnp.zeros(len(data.X), jnp.int32), fault
        )
        return FuzzyARTModel(categories, bounds, self.alpha, labels, labels=labels[-1], info=info)
