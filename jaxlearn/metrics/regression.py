"""Scores of predicted values. With several outputs, each is the mean of the outputs' scores."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float

from jaxlearn.core.distances import safe_sqrt
from jaxlearn.core.module import array_module, is_traced
from jaxlearn.core.moments import column_spreads
from jaxlearn.metrics.inputs import finite_rows, rows_of, spoil, weights_of

Score = Float[Array, ""]


def _read(y_true: Any, y_pred: Any, sample_weight: Any) -> tuple[Any, Any, Any]:
    """The targets less one of them, the errors, and each row's share of the weight."""
    true = rows_of(y_true, "y_true", numbers=True)
    predicted = rows_of(y_pred, "y_pred", true, numbers=True)
    if true.shape != predicted.shape:
        raise ValueError(f"y_true has shape {true.shape}, but y_pred has {predicted.shape}.")
    true, weight = finite_rows(true, weights_of(sample_weight, len(true)), "y_true")
    predicted, weight = finite_rows(predicted, weight, "y_pred")
    # On the host, differences are taken before any rounding to float32.
    xp = array_module(true, predicted, weight)
    dtype = weight.dtype if is_traced(true, predicted, weight) else np.float64
    true, predicted = (xp.asarray(own, dtype).reshape(len(own), -1) for own in (true, predicted))
    present = (weight != 0)[:, None]
    parts = (true - true[xp.argmax(weight)][None], predicted - true)
    true, error = (xp.where(present, part, 0).astype(weight.dtype) for part in parts)
    return true, error, (weight / weight.sum())[:, None]


@jax.jit
def _root_mean_squares(error: Float[Array, "n outputs"], share: Float[Array, "n 1"]) -> Array:
    unit = jax.lax.stop_gradient(jnp.max(jnp.abs(error), axis=0))
    squares = optax.squared_error(error / jnp.where(unit > 0, unit, 1)[None])
    return unit * safe_sqrt(jnp.sum(share * squares, axis=0))


def mean_squared_error(y_true: Any, y_pred: Any, *, sample_weight: Any = None) -> Score:
    """The mean of the squared errors.

    Example:
        >>> print(jl.metrics.mean_squared_error([1.0, 2.0], [1.0, 4.0]))
        2.0
    """
    _, error, share = _read(y_true, y_pred, sample_weight)
    return jnp.sum(share * optax.squared_error(jnp.asarray(error))) / error.shape[1]


def root_mean_squared_error(y_true: Any, y_pred: Any, *, sample_weight: Any = None) -> Score:
    """The square root of `mean_squared_error`."""
    return jnp.mean(_root_mean_squares(*_read(y_true, y_pred, sample_weight)[1:]))


def mean_absolute_error(y_true: Any, y_pred: Any, *, sample_weight: Any = None) -> Score:
    """The mean size of the errors."""
    _, error, share = _read(y_true, y_pred, sample_weight)
    return jnp.sum(share * abs(error)) / error.shape[1]


@jax.jit
def _explained(true: Array, error: Array, share: Array) -> Score:
    spread, left = column_spreads(true, share[:, 0]), _root_mean_squares(error, share)
    unexplained = jnp.square(left / jnp.where(spread > 0, spread, 1))
    return 1 - jnp.mean(jnp.where(spread > 0, unexplained, jnp.sign(left)))


def r2_score(y_true: Any, y_pred: Any, *, sample_weight: Any = None) -> Score:
    """The share of the variance that is explained. A constant target gives 1 if met, and else 0.

    Example:
        >>> print(f"{jl.metrics.r2_score([1.0, 2.0, 3.0], [1.0, 2.0, 2.0]):.2f}")
        0.50
    """
    true, error, share = _read(y_true, y_pred, sample_weight)
    return _explained(true, error, spoil(share, (share != 0).sum() < 2, "R² needs two rows."))
