"""Principal component analysis."""

from dataclasses import KW_ONLY
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from jaxlearn.core.batching import in_any_member
from jaxlearn.core.data import Data
from jaxlearn.core.distances import inner_products, matmul, safe_sqrt
from jaxlearn.core.eigen import Axes, principal_axes
from jaxlearn.core.float64 import in_float64, rounded
from jaxlearn.core.frame import Frame
from jaxlearn.core.inputs import as_matrix
from jaxlearn.core.keys import Key
from jaxlearn.core.model import OpenModel, TransformerModel
from jaxlearn.core.module import frozen, require_count, static
from jaxlearn.core.moments import column_ends, sample_divisor
from jaxlearn.core.transformer import Transformer, closed_form

# An axis with less than this share of the variance has too few digits in a float32 covariance.
_FAINT = 1e-3


def accurate_axes(X: Float[Array, "n d"], weight: Array, count: int, frame: Frame) -> Axes:
    """`principal_axes`, in float64 where the last or the rest is faint, or likely to be."""

    def plainly(X: Array, weight: Array, frame: Frame) -> Axes:
        return principal_axes(X, weight, count, frame)

    def widely(*arguments: Any) -> Axes:
        return rounded(in_float64(plainly, *arguments))

    if X.dtype == jnp.float64:
        return plainly(X, weight, frame)
    if 2 * count > min(X.shape):
        return widely(X, weight, frame)
    axes = plainly(X, weight, frame)
    least = jnp.minimum(axes.variances[-1], axes.rest)
    faint = in_any_member(lax.stop_gradient(least < _FAINT * axes.variances[0]))
    return lax.cond(faint, widely, lambda *_: axes, X, weight, frame)


def _rounding(data: Data, axes: Axes) -> Float[Array, " k"]:
    """The most spread that the rows' own rounding gives to each axis."""
    peaks = jnp.max(jnp.abs(column_ends(*lax.stop_gradient((data.X, data.weight)))), axis=0)
    return jnp.finfo(peaks.dtype).eps * matmul(jnp.abs(axes.directions), peaks)


class PCAModel(OpenModel, TransformerModel):
    """A fitted `PCA`.

    Attributes:
        components: The axes as rows, each with its largest entry positive.
        explained_variance: The variance along each, with n - 1 as its divisor.
        explained_variance_ratio: Its share of the total.
        singular_values: Those of the centred rows.
        noise_variance: The mean variance along the axes that are left out.
    """

    components: Float[Array, "k d"]
    explained_variance: Float[Array, " k"]
    explained_variance_ratio: Float[Array, " k"]
    singular_values: Float[Array, " k"]
    noise_variance: Float[Array, ""]
    origin: Float[Array, " d"] = frozen()
    offset: Float[Array, " d"]
    scale: Float[Array, " k"]

    @property
    def mean(self) -> Float[Array, " d"]:
        """The mean of the training rows."""
        return self.origin + self.offset

    def _transform(self, X: Float[Array, "n d"]) -> Float[Array, "n k"]:
        gain = jnp.where(self.scale > 0, 1 / jnp.where(self.scale > 0, self.scale, 1), 0)
        centred = X - self.origin[None] - self.offset[None]
        return inner_products(centred, self.components * gain[:, None])

    def inverse_transform(self, X: Any) -> Float[Array, "n d"]:
        """The rows that have these scores, and no part along the other axes."""
        X, count = as_matrix(X, dtype=self.scale.dtype), self.scale.shape[-1]
        if X.shape[1] != count:
            raise ValueError(f"X has {X.shape[1]} columns, but there are {count} components.")
        return _rebuild(self, X)


@jax.jit
def _rebuild(model: PCAModel, scores: Array) -> Array:
    return matmul(scores, model.components * model.scale[..., None]) + model.mean[..., None, :]


class PCA(Transformer[PCAModel]):
    r"""The orthogonal axes along which the rows vary most.

    They are the leading eigenvectors of the covariance. The gradient is theirs; where a variance
    is repeated, its axes are not unique and do not turn into each other. With more features than
    rows, an axis without variance is a row of zeros.

    Args:
        n_components: How many axes to keep. The default is the number of features, or of rows.
        whiten: Whether `transform` gives each score a variance of 1. An axis without any gives 0.

    Example:
        >>> model = jl.PCA(1).fit([[0.0, 0.0], [3.0, 4.0], [6.0, 8.0]])
        >>> print(model.components.round(3), model.explained_variance.round(3))
        [[0.6 0.8]] [25.]

    Pearson (1901), "On lines and planes of closest fit to systems of points in space".
    """

    n_components: int | None = static(default=None)
    _: KW_ONLY
    whiten: bool = static(default=False)

    def __check_init__(self) -> None:
        if isinstance(self.n_components, float):
            raise ValueError(
                "n_components must be a count, because it sets a shape. To keep a share of the "
                "variance, count along explained_variance_ratio.cumsum() of a full PCA."
            )
        if self.n_components is not None:
            require_count("n_components", self.n_components)

    def _fit(self, data: Data, key: Key, fault: Int[Array, ""]) -> PCAModel:
        most = min(data.X.shape)
        count = self.n_components or most
        if count > most:
            raise ValueError(f"n_components={count} is more than X has rows or features, {most}.")
        frame, total = Frame.around(data.X, data.weight), jnp.sum(data.weight)
        axes = accurate_axes(data.X, data.weight, count, frame)
        unbiasing = total / sample_divisor(data.weight)
        spreads = safe_sqrt(axes.variances * unbiasing) * frame.unit
        return PCAModel(
            axes.directions,
            spreads * spreads,
            axes.variances / jnp.where(axes.total > 0, axes.total, 1),
            safe_sqrt(axes.variances * total) * frame.unit,
            axes.rest * unbiasing * frame.unit * frame.unit / max(most - count, 1),
            frame.origin,
            axes.mean * frame.unit,
            spreads * (spreads > _rounding(data, axes)) if self.whiten else jnp.ones_like(spreads),
            info=closed_form(axes.directions, spreads * spreads),
        )
