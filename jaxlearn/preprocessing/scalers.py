"""Shift and scale each column."""

from dataclasses import KW_ONLY
from typing import Any

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from jaxlearn.core.data import Data
from jaxlearn.core.keys import Key
from jaxlearn.core.model import TransformerModel
from jaxlearn.core.module import static
from jaxlearn.core.moments import column_ends, column_moments
from jaxlearn.core.quantiles import column_quantiles
from jaxlearn.core.transformer import Transformer, closed_form


class ScalerModel(TransformerModel):
    """A fitted scaler, which gives ``(X - center) / scale + shift``.

    Attributes:
        center: What is taken from each column.
        scale: What each column is then divided by. It is 1 where the spread is 0.
        shift: What is then added. It holds the digits that `center` has no room for.
    """

    center: Float[Array, " d"]
    scale: Float[Array, " d"]
    shift: Float[Array, " d"]

    def _transform(self, X: Array) -> Array:
        return (X - self.center[None]) / self.scale[None] + self.shift[None]

    def _inverse_transform(self, X: Array) -> Array:
        return (X - self.shift[None]) * self.scale[None] + self.center[None]

    def inverse_transform(self, X: Any) -> Float[Array, "n d"]:
        """Undo `transform`."""
        return self._answer("_inverse_transform", X)


class StandardScalerModel(ScalerModel):
    """A fitted `StandardScaler`.

    Attributes:
        mean: The mean of each column.
        std: Its standard deviation.
    """

    mean: Float[Array, " d"]
    std: Float[Array, " d"]

    @property
    def var(self) -> Float[Array, " d"]:
        """The variance of each column."""
        return jnp.square(self.std)


class MinMaxScalerModel(ScalerModel):
    """A fitted `MinMaxScaler`. Its `scale` is a divisor, and so one over scikit-learn's.

    Attributes:
        data_min: The least value of each column.
        data_max: The greatest.
    """

    data_min: Float[Array, " d"]
    data_max: Float[Array, " d"]
    _: KW_ONLY
    limits: tuple[float, float] | None = static(default=None)

    def _transform(self, X: Array) -> Array:
        scaled = super()._transform(X)
        return scaled if self.limits is None else jnp.clip(scaled, *self.limits)


def _parts(anchor: Array, offset: Array | None, spread: Array | None) -> dict[str, Any]:
    """The fields that centre on ``anchor + offset`` and divide by `spread`, if not None."""
    zero = jnp.zeros_like(anchor)
    scale = zero + 1 if spread is None else jnp.where(spread > 0, spread, 1)
    center, shift = zero, zero
    if offset is not None:
        # Without the barrier, XLA may take the rounding of the sum to be 0.
        center = lax.optimization_barrier(anchor + offset)
        shift = lax.stop_gradient(((center - anchor) - offset) / scale)
    return {"center": center, "scale": scale, "shift": shift, "info": closed_form(center, scale)}


def _as_range(pair: Any) -> tuple[float, float]:
    low, high = map(float, pair)
    if not low < high:
        raise ValueError(f"A range must be (low, high) with low below high; got {pair}.")
    return low, high


class StandardScaler(Transformer[StandardScalerModel]):
    """Give each column mean 0 and standard deviation 1.

    The gradient, in X and the weights, is exact.

    Args:
        with_mean: Whether to centre.
        with_std: Whether to scale.

    Example:
        >>> print(jl.StandardScaler().fit([[0.0], [4.0]]).transform([[2.0], [6.0]]))
        [[0.]
         [2.]]
    """

    _: KW_ONLY
    with_mean: bool = static(default=True)
    with_std: bool = static(default=True)

    def _fit(self, data: Data, key: Key, fault: Int[Array, ""]) -> StandardScalerModel:
        anchor, offset, std = column_moments(data.X, data.weight)
        parts = _parts(anchor, offset if self.with_mean else None, std if self.with_std else None)
        return StandardScalerModel(**parts, mean=anchor + offset, std=std)


class MinMaxScaler(Transformer[MinMaxScalerModel]):
    """Map the least and the greatest value of each column to the ends of `feature_range`.

    The gradient in X passes through the rows at those ends. That in the weights is 0.

    Args:
        feature_range: The ends.
        clip: Whether new rows are held within them.

    Example:
        >>> print(jl.MinMaxScaler().fit([[0.0], [4.0]]).transform([[1.0], [6.0]]))
        [[0.25]
         [1.5 ]]
    """

    feature_range: tuple[float, float] = static(default=(0.0, 1.0), converter=_as_range)
    _: KW_ONLY
    clip: bool = static(default=False)

    def _fit(self, data: Data, key: Key, fault: Int[Array, ""]) -> MinMaxScalerModel:
        (least, greatest), (low, high) = column_ends(data.X, data.weight), self.feature_range
        scale = jnp.where(greatest > least, greatest - least, 1) / (high - low)
        return MinMaxScalerModel(
            *(least, scale, jnp.full_like(scale, low), least, greatest),
            limits=self.feature_range if self.clip else None,
            info=closed_form(scale),
        )


class RobustScaler(Transformer[ScalerModel]):
    """Centre each column on its median, and divide it by the distance between two quantiles.

    The gradient, in X and the weights, is exact while the order of each column is held fixed.

    Args:
        with_centering: Whether to centre.
        with_scaling: Whether to scale.
        quantile_range: The two quantiles, in percent.

    Example:
        >>> model = jl.RobustScaler().fit([[0.0], [1.0], [2.0], [3.0], [1000.0]])
        >>> print(model.center, model.scale)
        [2.] [2.]
    """

    _: KW_ONLY
    with_centering: bool = static(default=True)
    with_scaling: bool = static(default=True)
    quantile_range: tuple[float, float] = static(default=(25.0, 75.0), converter=_as_range)

    def __check_init__(self) -> None:
        if self.quantile_range[0] < 0 or self.quantile_range[1] > 100:
            raise ValueError(f"quantile_range must lie in [0, 100]; got {self.quantile_range}.")

    def _fit(self, data: Data, key: Key, fault: Int[Array, ""]) -> ScalerModel:
        levels = (0.5, *(percent / 100 for percent in self.quantile_range))
        anchor, (median, low, high) = column_quantiles(data.X, data.weight, levels)
        offset = median if self.with_centering else None
        return ScalerModel(**_parts(anchor, offset, high - low if self.with_scaling else None))
