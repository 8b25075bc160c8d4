"""Scores of predicted labels."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxlearn.core.module import is_traced, require_choice
from jaxlearn.core.moments import sum_by_group
from jaxlearn.metrics.inputs import known_labels, labels_in, rows_of, weights_of

Score = Float[Array, ""]


def _read(y_true: Any, y_pred: Any, sample_weight: Any) -> tuple[Any, Any, Any]:
    true = rows_of(y_true, "y_true")
    predicted = rows_of(y_pred, "y_pred", true)
    weight = known_labels(true, weights_of(sample_weight, len(true)), "y_true")
    weight = known_labels(predicted, weight, "y_pred")
    if not is_traced(predicted) and predicted.dtype.kind == "f":
        fractions = predicted[np.isfinite(predicted)]
        fractions = fractions[fractions % 1 != 0]
        if not is_traced(true) and not np.isin(fractions, true).all():
            raise ValueError("y_pred looks continuous. Pass predicted labels, not scores.")
    return true, predicted, weight


@jax.jit(static_argnames="k")
def _tabulate(
    true: Int[Array, " n"], predicted: Int[Array, " n"], weight: Float[Array, " n"], k: int
) -> Float[Array, "k+1 k+1"]:
    """The confusion matrix. Index -1 lands in a last row and column, for all other labels."""
    cell = true % (k + 1) * (k + 1) + predicted % (k + 1)
    table = sum_by_group(weight, cell, (k + 1) ** 2).reshape(k + 1, k + 1)
    return table + 0 * jnp.sum(weight)


def _table(y_true: Any, y_pred: Any, sample_weight: Any, labels: Any) -> Float[Array, "k+1 k+1"]:
    true, predicted, weight = _read(y_true, y_pred, sample_weight)
    labels = labels_in(labels, weight, true, predicted)
    return _tabulate(labels.index(true), labels.index(predicted), weight, len(labels.values))


def _ratio(part: Array, whole: Array) -> Array:
    """0 for 0/0, as in scikit-learn. NaN stays NaN."""
    return part / jnp.where(whole > 0, whole, 1)


def confusion_matrix(
    y_true: Any,
    y_pred: Any,
    *,
    labels: Any = None,
    sample_weight: Any = None,
    normalize: str | None = None,
) -> Float[Array, "k k"]:
    """The weight of the rows with each true label (down) and each predicted one (across).

    Args:
        y_true: The true labels.
        y_pred: The predicted labels.
        labels: The labels in order, or their count. Needed when `y_true` is traced.
        sample_weight: The weight of each row.
        normalize: Make each row ("true"), each column ("pred") or the whole ("all") sum to 1.

    Example:
        >>> print(jl.metrics.confusion_matrix(["a", "a", "b"], ["a", "b", "b"]))
        [[1. 1.]
         [0. 1.]]
    """
    axes = {"true": 1, "pred": 0, "all": None}
    require_choice("normalize", normalize, (None, *axes))
    table = _table(y_true, y_pred, sample_weight, labels)[:-1, :-1]
    return _ratio(table, table.sum(axes[normalize], keepdims=True)) if normalize else table


def accuracy_score(y_true: Any, y_pred: Any, *, sample_weight: Any = None) -> Score:
    """The share of rows whose label is right.

    Example:
        >>> print(jl.metrics.accuracy_score([0, 1, 1], [0, 1, 0], sample_weight=[1, 2, 1]))
        0.75
    """
    true, predicted, weight = _read(y_true, y_pred, sample_weight)
    if not is_traced(true, predicted):
        labels_in(None, weight, true, predicted)  # Refuses text against numbers.
    return jnp.asarray((weight * (true == predicted)).sum() / weight.sum())


def balanced_accuracy_score(
    y_true: Any, y_pred: Any, *, labels: Any = None, sample_weight: Any = None
) -> Score:
    """The mean recall of the classes that occur in `y_true`."""
    table = _table(y_true, y_pred, sample_weight, labels)[:-1]
    totals = jnp.sum(table, axis=1)
    return jnp.sum(_ratio(jnp.diagonal(table), totals)) / jnp.sum(totals > 0)


def matthews_corrcoef(
    y_true: Any, y_pred: Any, *, labels: Any = None, sample_weight: Any = None
) -> Score:
    """The correlation between the true and the predicted labels: 1 is perfect, and 0 chance."""
    table = _table(y_true, y_pred, sample_weight, labels)
    total = jnp.sum(table)
    true, predicted = jnp.sum(table, axis=1), jnp.sum(table, axis=0)
    # Written with what each class leaves out, so that a rare class does not cancel away.
    missed = true - jnp.diagonal(table)
    covariance = jnp.sum(true / total * (total - predicted) - missed)
    variances = (jnp.sum(own / total * (total - own)) for own in (true, predicted))
    return _ratio(covariance, jnp.sqrt(next(variances)) * jnp.sqrt(next(variances)))


def _f_score(
    emphasis: float,
    y_true: Any,
    y_pred: Any,
    labels: Any,
    pos_label: Any,
    average: str | None,
    sample_weight: Any,
) -> Array:
    """Hits over a blend of the true and the predicted weight; `emphasis` 1 is recall."""
    require_choice("average", average, ("binary", "micro", "macro", "weighted", None))
    if average == "binary":
        true, predicted, weight = _read(y_true, y_pred, sample_weight)
        if labels is not None or not is_traced(true):
            found = list(labels_in(labels, weight, true, predicted).values)
            if len(found) > 2 or (len(found) == 2 and pos_label not in found):
                raise ValueError(
                    f"average='binary' needs two classes, one of them pos_label={pos_label!r}, but "
                    f"the labels are {found}. Give pos_label, or another average."
                )
        table = _tabulate(*((own == pos_label) - 1 for own in (true, predicted)), weight, 1)
    else:
        table = _table(y_true, y_pred, sample_weight, labels)
    hits, true, predicted = (own[:-1] for own in (table.diagonal(), table.sum(1), table.sum(0)))
    blend = emphasis * true + (1 - emphasis) * predicted
    if average in ("binary", "micro"):
        return _ratio(jnp.sum(hits), jnp.sum(blend))
    scores = _ratio(hits, blend)
    if average is None:
        return scores
    listed = np.ndim(labels) > 0  # A count only gives the shape.
    counted = true if average == "weighted" else (true + predicted > 0) | listed
    return _ratio(jnp.sum(scores * counted) + 0 * jnp.sum(true), jnp.sum(counted))


def precision_score(
    y_true: Any,
    y_pred: Any,
    *,
    labels: Any = None,
    pos_label: Any = 1,
    average: str | None = "binary",
    sample_weight: Any = None,
) -> Array:
    """Of the rows that are predicted to be of a class, the share that are. See `f1_score`."""
    return _f_score(0.0, y_true, y_pred, labels, pos_label, average, sample_weight)


def recall_score(
    y_true: Any,
    y_pred: Any,
    *,
    labels: Any = None,
    pos_label: Any = 1,
    average: str | None = "binary",
    sample_weight: Any = None,
) -> Array:
    """Of the rows of a class, the share that are predicted to be of it. See `f1_score`."""
    return _f_score(1.0, y_true, y_pred, labels, pos_label, average, sample_weight)


def f1_score(
    y_true: Any,
    y_pred: Any,
    *,
    labels: Any = None,
    pos_label: Any = 1,
    average: str | None = "binary",
    sample_weight: Any = None,
) -> Array:
    """The harmonic mean of precision and recall. Each of the three is 0 where it would be 0/0.

    Args:
        y_true: The true labels.
        y_pred: The predicted labels.
        labels: The labels in order, or their count. Averages need it when `y_true` is traced.
            "macro" counts the labels that are listed, or else those that occur.
        pos_label: The class that "binary" scores.
        average: "binary", "micro", "macro", "weighted", or None for a score for each class.
        sample_weight: The weight of each row.

    Example:
        >>> print(jl.metrics.f1_score([0, 1, 1, 1], [0, 1, 0, 0]))
        0.5
    """
    return _f_score(0.5, y_true, y_pred, labels, pos_label, average, sample_weight)
