"""How well two groupings of the same rows agree, whatever their groups are called."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxlearn.core.module import array_module, is_traced
from jaxlearn.core.moments import sum_by_group
from jaxlearn.metrics.inputs import groups_of, known_labels, rows_of, weights_of


def _company(labels_true: Any, labels_pred: Any, sample_weight: Any) -> tuple[Any, ...]:
    """Each row's weight, and that of the rows in its class, in its cluster, and in both."""
    true = rows_of(labels_true, "labels_true")
    predicted = rows_of(labels_pred, "labels_pred", true)
    weight = known_labels(true, weights_of(sample_weight, len(true)), "labels_true")
    weight = known_labels(predicted, weight, "labels_pred")
    classes, clusters = groups_of(true)[0], groups_of(predicted)[0]
    if is_traced(classes, clusters):
        pairs = jnp.stack([classes, clusters], axis=1)
        cells = jnp.unique(pairs, axis=0, return_inverse=True, size=len(true))[1].reshape(-1)
    else:
        cells = groups_of(classes.astype(np.int64) * len(true) + clusters)[0]

    def totals(groups: Any) -> Any:
        if is_traced(groups, weight):
            return sum_by_group(jnp.asarray(weight), jnp.asarray(groups), len(true))[groups]
        return np.bincount(groups, weight)[groups]

    return weight, totals(classes), totals(clusters), totals(cells)


def adjusted_rand_score(
    labels_true: Any, labels_pred: Any, *, sample_weight: Any = None
) -> Float[Array, ""]:
    """The agreement on which pairs of rows belong together: 1 is perfect, and 0 chance.

    Example:
        >>> print(jl.metrics.adjusted_rand_score(["a", "a", "b", "b"], [1, 1, 0, 0]))
        1.0
    """
    weight, *company = _company(labels_true, labels_pred, sample_weight)
    xp = array_module(weight, company)
    total = xp.sum(weight, dtype=company[0].dtype)
    share, (in_class, in_cluster, in_both) = weight / total, (own / total for own in company)
    # The shares of the pairs that are together in both groupings, in only one, and in neither.
    both = xp.sum(share * (in_both - xp.minimum(weight, 1) / total))
    split, joined = xp.sum(share * (in_class - in_both)), xp.sum(share * (in_cluster - in_both))
    neither = xp.sum(share * (1 - in_class - in_cluster + in_both))
    scale = (both + split) * (split + neither) + (both + joined) * (joined + neither)
    same = split + joined == 0
    return jnp.asarray(
        xp.where(same, 1, 2 * (both * neither - split * joined) / xp.where(same, 1, scale))
    )


def entropy(labels_true: Any, labels_pred: Any, *, sample_weight: Any = None) -> Float[Array, ""]:
    """The entropy of the true classes within a cluster, in bits, averaged by the clusters' weights.

    It is 0 if no cluster mixes classes.

    Example:
        >>> print(jl.metrics.entropy(["a", "b", "c", "c"], [0, 0, 1, 1]))
        0.5
    """
    weight, _, in_cluster, in_both = _company(labels_true, labels_pred, sample_weight)
    xp = array_module(in_cluster, in_both)
    surprise = xp.log2(xp.where(weight > 0, in_cluster, 1) / xp.where(weight > 0, in_both, 1))
    return jnp.asarray(xp.sum(weight * surprise) / xp.sum(weight))
