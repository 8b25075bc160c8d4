"""The distances that a learner's `metric` can name."""

from collections.abc import Callable
from functools import partial
from typing import Any, Self

import jax
import jax.numpy as jnp
from jax import lax
from jax.scipy.linalg import solve_triangular
from jax.scipy.stats import rankdata
from jaxtyping import Array, Float

from jaxlearn.core.blocks import map_blocks
from jaxlearn.core.distances import (
    accurate_squared_distances,
    matmul,
    pairwise,
    safe_sqrt,
    summed_differences,
)
from jaxlearn.core.frame import Frame
from jaxlearn.core.module import Module, array_module, frozen, require_choice, static
from jaxlearn.core.moments import column_spreads, sample_divisor, weighted_mean

_ANGLES = ("cosine", "correlation", "spearman")
METRICS = (
    "euclidean", "sqeuclidean", "manhattan", "chebyshev", *_ANGLES, "mahalanobis", "precomputed",
)  # fmt: skip
_OTHER_NAMES = {"l2": "euclidean", "l1": "manhattan", "cityblock": "manhattan", "rank": "spearman"}
_BLOCK_ELEMENTS = 1 << 18


def as_metric(metric: Any) -> Any:
    """The one name of a metric that has several."""
    return metric if callable(metric) else _OTHER_NAMES.get(metric, metric)


def require_metric(metric: Any) -> None:
    """Raise unless `metric` is a known name, or a function of two rows."""
    if not callable(metric):
        require_choice("metric", metric, METRICS)


def rows_at_a_time(n_targets: int, n_features: int) -> int:
    """A block whose distances stay in cache, or if wide, one that repays reading the targets."""
    least = min(max(32, 2 * n_features), 512, max(1, 32 * _BLOCK_ELEMENTS // n_targets))
    return max(least, _BLOCK_ELEMENTS // max(n_targets, n_features))


def unit_rows(X: Float[Array, "n d"]) -> Float[Array, "n d"]:
    """Each row divided by its length. A row of zeros stays."""
    peak = lax.stop_gradient(jnp.max(jnp.abs(X), axis=1, keepdims=True))
    X = X / jnp.where(peak > 0, peak, 1)
    return X * lax.rsqrt(jnp.where(peak > 0, jnp.sum(X * X, axis=1, keepdims=True), 1))


def lacks_direction(rows: Float[Array, "n d"]) -> Array:
    """Which of the `unit_rows` are zeros. Their cosine distance from any row is 1."""
    return jnp.sum(rows * rows, axis=1) < 0.5


def _whitening(rows: Float[Array, "n d"], weight: Float[Array, " n"]) -> Float[Array, "d d"]:
    """A matrix that gives the rows a unit covariance, with n - 1 as its divisor."""
    spreads = column_spreads(rows, weight)
    scale = jnp.where(spreads > 0, 1 / jnp.where(spreads > 0, spreads, 1), 0)
    scores = (rows - weighted_mean(rows, weight)[None]) * scale[None]
    present = weight > 0
    share = jnp.sqrt(jnp.where(present, weight, 1) / sample_divisor(weight)) * present
    # Collinear columns differ only by rounding, and the ridge keeps that small. Factoring the rows
    # keeps twice the digits that factoring their covariance would.
    ridge = 128 * jnp.finfo(rows.dtype).eps * jnp.eye(len(scale), dtype=rows.dtype)
    factor = jnp.linalg.qr(jnp.concatenate([scores * share[:, None], ridge]), mode="r")
    return solve_triangular(factor.T, jnp.diag(scale), lower=True).T


def _flat_at_equals(function: Callable[[Array, Array], Array], a: Array, b: Array) -> Array:
    """A user's distance, with derivative 0 between equal rows, where a square root's is NaN."""
    equal = jnp.all(a == b)
    distance = function(*(jnp.where(equal, lax.stop_gradient(own), own) for own in (a, b)))
    return jnp.where(equal, lax.stop_gradient(distance), distance)


def are_no_distances(X: Any, weight: Any) -> Any:
    """Whether a matrix, in its rows with weight, is plainly not one of distances."""
    if X.shape[0] != X.shape[1]:
        raise ValueError(f"A precomputed matrix of distances must be square; got {X.shape}.")
    xp = array_module(X, weight)
    X = xp.where((weight[:, None] > 0) & (weight[None] > 0), X, 0)
    rounding = 1e-3 * xp.abs(X).max()
    return (
        (X.min() < -rounding) | (X.diagonal().max() > rounding) | ((X - X.T).max() > 10 * rounding)
    )


class Metric(Module):
    """A distance, with what it has learnt from the training rows.

    `embed` prepares rows once, and `between` measures them. With "precomputed", a row holds its
    distances from the training rows, and those are known by their numbers.
    """

    name: str | Callable = static()
    frame: Frame | None = frozen(default=None)
    whitening: Float[Array, "d d"] | None = None

    @classmethod
    def of(cls, name: Any, X: Float[Array, "n d"], weight: Array | None = None) -> Self:
        """The metric of that `name` for these training rows."""
        if name not in ("euclidean", "sqeuclidean", "mahalanobis"):
            return cls(name)
        frame = Frame.around(X, weight)
        if name != "mahalanobis":
            return cls(name, frame)
        weight = jnp.ones(len(X), X.dtype) if weight is None else weight
        return cls(name, frame, _whitening(frame.enter(X), weight))

    @property
    def unit(self) -> Any:
        """The length of a unit between embedded rows."""
        return self.frame.unit if self.frame is not None and self.whitening is None else 1

    def embed(self, X: Float[Array, "n d"]) -> Float[Array, "n d"]:
        """Rows as `between` takes them."""
        if self.frame is not None:
            rows = self.frame.enter(X)
            return rows if self.whitening is None else matmul(rows, self.whitening)
        if self.name not in _ANGLES:
            return X
        if self.name == "spearman":
            X = rankdata(lax.stop_gradient(X), axis=1).astype(X.dtype)
        if self.name != "cosine":
            X = X - X[:, :1]
            X = X - jnp.mean(X, axis=1, keepdims=True)
        return unit_rows(X)

    def targets(self, rows: Float[Array, "n d"]) -> Array:
        """The embedded training rows, as the second argument of `between`."""
        return jnp.arange(len(rows), dtype=jnp.int32) if self.name == "precomputed" else rows

    def between(self, rows: Float[Array, "n d"], targets: Array) -> Float[Array, "n m"]:
        """The distance from each embedded row to each target."""
        if callable(self.name):
            return pairwise(partial(_flat_at_equals, self.name), rows, targets).astype(rows.dtype)
        if self.name == "precomputed":
            return rows[:, targets]
        if self.name == "manhattan":
            return summed_differences(rows, targets, 1)
        if self.name == "chebyshev":
            return pairwise(lambda a, b: jnp.max(jnp.abs(a - b)), rows, targets)
        squared = accurate_squared_distances(rows, targets)
        if self.frame is None:
            blank = lacks_direction(rows)[:, None] ^ lacks_direction(targets)[None]
            return jnp.where(blank, 1, squared / 2)
        return self._from_squares(squared)

    def paired(self, rows: Float[Array, "n d"], targets: Array) -> Float[Array, "n k"]:
        """The distance from each embedded row to k targets of its own."""
        if self.frame is None:
            return jax.vmap(lambda row, own: self.between(row[None], own)[0])(rows, targets)
        return self._from_squares(jnp.sum(jnp.square(targets - rows[:, None]), axis=2))

    def _from_squares(self, squared: Array) -> Array:
        unit = self.unit
        return squared * unit * unit if self.name == "sqeuclidean" else safe_sqrt(squared) * unit

    def reduce(
        self, function: Callable[..., Any], rows: Array, targets: Array, *beside: Any
    ) -> Any:
        """A row-wise ``function(distances, *beside)``, which is applied a block at a time."""
        limit = rows_at_a_time(len(targets), rows.shape[1])
        return map_blocks(
            lambda own: function(self.between(own[0], targets), *own[1]), (rows, beside), limit
        )
