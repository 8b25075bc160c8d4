"""Fill the gaps in each column."""

from dataclasses import KW_ONLY
from functools import partial
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int

from jaxlearn.core.data import Data
from jaxlearn.core.keys import Key
from jaxlearn.core.model import TransformerModel
from jaxlearn.core.module import REAL, Setting, require_choice, setting, static
from jaxlearn.core.moments import mean_of
from jaxlearn.core.quantiles import column_quantiles
from jaxlearn.core.transformer import Transformer, closed_form


class ImputerModel(TransformerModel):
    """A fitted `SimpleImputer`.

    Attributes:
        statistics: What fills the gaps of each column.
    """

    statistics: Float[Array, " d"]

    def _transform(self, X: Array) -> Array:
        return jnp.where(jnp.isnan(X), self.statistics[None], X)


def _known(values: Array, weight: Array) -> tuple[Float[Array, "n d"], Float[Array, "n d"]]:
    """The values with 0 for a gap, and a weight for each."""
    return jnp.where(jnp.isnan(values), 0, values), ~jnp.isnan(values) * weight[:, None]


def _known_shares(values: Float[Array, "n d"], weight: Float[Array, " n"]) -> Float[Array, " d"]:
    return mean_of(lambda _, rows: (~jnp.isnan(rows)).astype(rows.dtype), None, values, weight)


def _means(values: Float[Array, "n d"], weight: Array, shares: Array) -> Float[Array, " d"]:
    def offsets(centre: Array, rows: Array) -> Array:
        return jnp.where(jnp.isnan(rows), 0, rows - centre[None])

    shares = jnp.where(shares > 0, shares, 1)
    rough = lax.stop_gradient(mean_of(offsets, jnp.zeros_like(shares), values, weight) / shares)
    return rough + mean_of(offsets, rough, values, weight) / shares


def _medians(values: Float[Array, "n d"], weight: Float[Array, " n"]) -> Float[Array, " d"]:
    middle, offsets = column_quantiles(*_known(values, weight), (0.5,))
    return middle + offsets[0]


def _modes(values: Float[Array, "n d"], weight: Float[Array, " n"]) -> Float[Array, " d"]:
    """The least of the values with the most weight."""
    values, weight = _known(values, weight)
    values, weight = lax.sort_key_val(values.T, weight.T, is_stable=False)
    ends = jnp.cumsum(weight, axis=1)
    first = jnp.diff(values, axis=1, prepend=-jnp.inf) > 0
    run = lax.stop_gradient(ends - lax.cummax(lax.stop_gradient(first * (ends - weight)), axis=1))
    return jnp.take_along_axis(values, jnp.argmax(run, axis=1, keepdims=True), axis=1)[:, 0]


class SimpleImputer(Transformer[ImputerModel]):
    """Replace NaN and other gaps by a statistic of their column.

    Before a `OneHotEncoder` in a `Pipeline`, it fills a column of categories with the most
    frequent one. A column with no value at all is kept, and filled with `fill_value`.

    The gradient, in X, the weights and `fill_value`, is exact while each column's order is fixed.

    Args:
        strategy: "mean", "median", "most_frequent" or "constant".
        fill_value: The constant.

    Example:
        >>> print(jl.SimpleImputer().fit_transform([[1.0], [None], [4.0]]))
        [[1. ]
         [2.5]
         [4. ]]
    """

    _: KW_ONLY
    strategy: str = static(default="mean")
    fill_value: Setting = setting(0.0, REAL)

    def __check_init__(self) -> None:
        require_choice("strategy", self.strategy, ("mean", "median", "most_frequent", "constant"))

    @property
    def _takes_gaps(self) -> bool:
        return True

    def _fit(self, data: Data, key: Key, fault: Int[Array, ""]) -> ImputerModel:
        values, weight = data.X, data.weight
        statistics = jnp.full(values.shape[1], self.fill_value, values.dtype)
        if self.strategy != "constant":
            shares = _known_shares(values, weight)
            rules: Any = {"mean": partial(_means, shares=shares), "median": _medians}
            own = rules.get(self.strategy, _modes)(values, weight)
            statistics = jnp.where(shares > 0, own, statistics)
        if len(coded := np.flatnonzero(data.n_categories)):
            statistics = statistics.at[coded].set(_modes(values[:, coded], weight))
        return ImputerModel(statistics, info=closed_form(statistics))
