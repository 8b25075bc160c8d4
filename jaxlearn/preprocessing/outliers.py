"""Weigh out the rows that lie far from the rest."""

from typing import Any

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from jaxlearn.core.data import Data
from jaxlearn.core.keys import Key
from jaxlearn.core.model import TransformerModel
from jaxlearn.core.module import NON_NEGATIVE, Setting, frozen, setting
from jaxlearn.core.quantiles import column_quantiles
from jaxlearn.core.transformer import Transformer, closed_form


class OutlierScreenModel(TransformerModel):
    """A fitted `OutlierScreen`. Its `transform` changes nothing.

    Attributes:
        lower: The lower fence of each column.
        upper: The upper fence.
    """

    lower: Float[Array, " d"] = frozen()
    upper: Float[Array, " d"] = frozen()

    def _transform(self, X: Array) -> Array:
        return X

    def _weights(self, X: Array) -> Array:
        return jnp.all((self.lower[None] <= X) & (self.upper[None] >= X), axis=1).astype(X.dtype)

    def weights(self, X: Any) -> Float[Array, " n"]:
        """0 for each row that is beyond a fence, and 1 for the others: a `sample_weight`."""
        return self._answer("_weights", X)


class OutlierScreen(Transformer[OutlierScreenModel]):
    """Give weight 0 to each row with a value beyond Tukey's fences.

    In a `Pipeline` the later steps are fitted without those rows, and still predict for every
    row. A column whose quartiles are equal, such as a rare indicator, has no fences. The gradient
    holds the choice of rows fixed.

    Args:
        threshold: How many interquartile ranges a fence stands beyond its quartile.

    Example:
        >>> X = [[1.0], [2.0], [3.0], [4.0], [90.0]]
        >>> print(jl.OutlierScreen().fit(X).weights(X))
        [1. 1. 1. 1. 0.]

    Tukey, *Exploratory Data Analysis* (1977).
    """

    threshold: Setting = setting(3.0, NON_NEGATIVE, trainable=False)

    def _fit(self, data: Data, key: Key, fault: Int[Array, ""]) -> OutlierScreenModel:
        X, weight, threshold = lax.stop_gradient((data.X, data.weight, self.threshold))
        middle, (low, high) = column_quantiles(X, weight, (0.25, 0.75))
        reach = jnp.where(high > low, threshold * (high - low), jnp.inf)
        fences = middle + (low - reach), middle + (high + reach)
        return OutlierScreenModel(*fences, info=closed_form(low, high))
