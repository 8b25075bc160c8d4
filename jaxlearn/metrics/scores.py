"""Scores of a classifier's real outputs: probabilities and decision values."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Bool, Float, Int

from jaxlearn.core.module import array_module, is_traced
from jaxlearn.core.moments import sum_by_group
from jaxlearn.metrics.inputs import (
    finite_rows,
    known_labels,
    labels_in,
    rows_of,
    spoil,
    weights_of,
)

Score = Float[Array, ""]


def _read(y_true: Any, outputs: Any, name: str, sample_weight: Any, labels: Any) -> tuple:
    """Class indices, outputs and weights. One column of outputs speaks of the second class."""
    true = rows_of(y_true, "y_true")
    weight = known_labels(true, weights_of(sample_weight, len(true)), "y_true")
    outputs, weight = finite_rows(rows_of(outputs, name, true, numbers=True), weight, name)
    k = 2 if outputs.ndim == 1 else outputs.shape[1]
    if labels is None and is_traced(true) and k == 2:
        low, high = (end(jnp.where(weight > 0, true, jnp.nan)) for end in (jnp.nanmin, jnp.nanmax))
        index = jnp.where((low < high) & ((true == low) | (true == high)), true == high, -1)
    else:
        classes = labels_in(labels, weight, true)
        if len(classes.values) != k:
            raise ValueError(
                f"{name} is for {k} classes, but y_true has {list(classes.values)}. If it lacks "
                "some, list them all in labels=."
            )
        index = classes.index(true)
    weight = spoil(weight, index < 0, "y_true has a label that is not in labels=.")
    return index, outputs + 0.0, weight


def _probabilities(y_true: Any, y_proba: Any, sample_weight: Any, labels: Any) -> tuple:
    index, chances, weight = _read(y_true, y_proba, "y_proba", sample_weight, labels)
    table = chances.reshape(len(index), -1)
    bad = ((table < 0) | (table > 1 + 1e-5)).any(axis=1)
    if chances.ndim == 2:
        bad |= abs(table.sum(axis=1) - 1) > 1e-2
    weight = spoil(weight, bad, "y_proba must hold probabilities, from predict_proba.")
    table = table if chances.ndim == 2 else array_module(table).hstack([1 - table, table])
    return index, jnp.asarray(table), weight


def _mean(losses: Array, weight: Array) -> Score:
    return jnp.sum(losses * weight) / jnp.sum(weight)


def log_loss(y_true: Any, y_proba: Any, *, labels: Any = None, sample_weight: Any = None) -> Score:
    """The mean of minus the log probability of the true class, clipped at the floats' precision.

    `y_proba` has a column for each of `labels`, or is the probability of the second of two.

    Example:
        >>> print(f"{jl.metrics.log_loss(['a', 'b'], [0.5, 0.5]):.3f}")
        0.693
    """
    index, chances, weight = _probabilities(y_true, y_proba, sample_weight, labels)
    logs = jnp.log(jnp.maximum(chances, jnp.finfo(chances.dtype).eps))
    losses = optax.softmax_cross_entropy_with_integer_labels(logs, jnp.maximum(index, 0))
    return _mean(losses, weight)


def brier_score_loss(
    y_true: Any, y_proba: Any, *, labels: Any = None, sample_weight: Any = None
) -> Score:
    """The mean squared error of the probabilities, summed over the classes and halved for two."""
    index, chances, weight = _probabilities(y_true, y_proba, sample_weight, labels)
    k = chances.shape[1]
    losses = optax.squared_error(chances, jax.nn.one_hot(index, k, dtype=chances.dtype))
    return _mean(jnp.sum(losses, axis=1), weight) / (2 if k == 2 else 1)


def hinge_loss(
    y_true: Any, pred_decision: Any, *, labels: Any = None, sample_weight: Any = None
) -> Score:
    """The mean shortfall of the margin from 1; Crammer and Singer's for more than two classes."""
    index, scores, weight = _read(y_true, pred_decision, "pred_decision", sample_weight, labels)
    if scores.ndim == 1:
        return _mean(optax.hinge_loss(jnp.asarray(scores), 2 * index - 1), weight)
    losses = optax.losses.multiclass_hinge_loss(jnp.asarray(scores), jnp.maximum(index, 0))
    return _mean(losses, weight)


def _ranks(scores: Any) -> Int[Array, " n"]:
    """How many different scores lie below each. On the host they keep all their digits."""
    xp = array_module(scores)
    return xp.unique(scores, return_inverse=True, **({} if xp is np else {"size": len(scores)}))[1]


@jax.jit
def _area(positive: Bool[Array, " n"], ranks: Int[Array, " n"], weight: Array) -> Score:
    """The chance that a positive row outranks a negative one, with a tie as half."""
    sides = (weight * positive, weight * ~positive)
    good, bad = (sum_by_group(own, ranks, len(ranks)) / jnp.sum(own) for own in sides)
    return jnp.sum(good * (jnp.cumsum(bad) - bad / 2))


def roc_auc_score(
    y_true: Any, y_score: Any, *, labels: Any = None, sample_weight: Any = None
) -> Score:
    """The area under the ROC curve. For a column of scores by class, the mean against the rest.

    It is a step function of the scores, so its gradient in them is 0.

    Example:
        >>> print(jl.metrics.roc_auc_score([0, 0, 1, 1], [0.1, 0.4, 0.35, 0.8]))
        0.75
    """
    index, scores, weight = _read(y_true, y_score, "y_score", sample_weight, labels)
    columns = {1: scores} if scores.ndim == 1 else dict(enumerate(scores.T))
    area = jnp.stack([_area(index == k, _ranks(own), weight) for k, own in columns.items()]).mean()
    if not is_traced(area) and jnp.isnan(area):
        raise ValueError("ROC AUC needs rows of every class in y_true.")
    return area
