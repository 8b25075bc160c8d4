"""How compact and how far apart clusters are."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from jaxlearn.core.dissimilarity import Metric, are_no_distances, as_metric, require_metric
from jaxlearn.core.distances import matmul
from jaxlearn.core.inputs import as_matrix, column_names
from jaxlearn.core.module import array_module, is_traced
from jaxlearn.core.moments import sum_by_group
from jaxlearn.core.nearest import minimum_along
from jaxlearn.core.status import Status
from jaxlearn.metrics.inputs import finite_rows, groups_of, known_labels, rows_of, spoil, weights_of

Score = Float[Array, ""]
# Up to this many groups, a product adds up their distances sooner than a scatter.
_FEW_GROUPS = 128


def _read(X: Any, sample_weight: Any, precomputed: bool = False) -> tuple[Any, Any]:
    X = as_matrix(X, training=True)
    X = X if is_traced(X) else np.asarray(X)
    weight = weights_of(sample_weight, len(X)).astype(X.dtype)
    if precomputed and X.shape[1] == len(X):
        X = array_module(X, weight).where(weight[None] == 0, 0, X)
    X, weight = finite_rows(X, weight, "X")
    return array_module(X, weight).where(weight[:, None] == 0, 0, X), weight


def _read_groups(labels: Any, weight: Any) -> tuple[Any, int, Any]:
    labels = rows_of(labels, "labels")
    if len(labels) != len(weight):
        raise ValueError(
            f"Mismatched lengths: X has {len(weight)} rows, but labels has {len(labels)}."
        )
    return *groups_of(labels), known_labels(labels, weight, "labels")


def _read_metric(metric: Any) -> Any:
    require_metric(metric := as_metric(metric))
    return metric


def quantization_error(
    X: Any, centers: Any, *, metric: Any = "euclidean", sample_weight: Any = None
) -> Score:
    """The mean distance from a row to the nearest of the `centers`.

    Example:
        >>> print(jl.metrics.quantization_error([[0.0], [2.0], [9.0]], [[1.0], [9.0]]))
        0.6666667
    """
    names, (X, weight) = column_names(X), _read(X, sample_weight)
    centers = as_matrix(centers, "centers", dtype=X.dtype, names=names)
    if metric == "precomputed" or centers.shape[1] != X.shape[1]:
        raise ValueError(f"centers must be points with the {X.shape[1]} features of X.")
    finite = array_module(centers).isfinite(centers).all()
    weight = spoil(weight, ~finite, "centers contains NaN or infinity.")
    return _quantization_error(X, weight, centers, _read_metric(metric))


@jax.jit(static_argnames="name")
def _quantization_error(X: Array, weight: Array, centers: Array, name: Any) -> Score:
    metric = Metric.of(name, X, weight)
    least = metric.reduce(lambda own: minimum_along(own, 1), metric.embed(X), metric.embed(centers))
    return matmul(weight, jnp.where(weight > 0, least, 0)) / jnp.sum(weight)


def cohesion(X: Any, labels: Any, *, sample_weight: Any = None) -> Score:
    """The sum of the rows' squared distances from the means of their clusters. Lower is tighter.

    Example:
        >>> print(jl.metrics.cohesion([[0.0], [2.0], [9.0]], ["a", "a", "b"]))
        2.0
    """
    X, weight = _read(X, sample_weight)
    return _cohesion(X, *_read_groups(labels, weight))


@jax.jit(static_argnames="count")
def _cohesion(X: Array, groups: Array, count: int, weight: Array) -> Score:
    # Offsets from a row of the same cluster keep their digits, however far the cluster is.
    member = jax.ops.segment_max(jnp.arange(len(X)) * (weight > 0), groups, count)
    offsets = jnp.where(weight[:, None] > 0, X - lax.stop_gradient(X[member[groups]]), 0)
    totals = sum_by_group(weight, groups, count)[:, None]
    means = sum_by_group(weight[:, None] * offsets, groups, count) / jnp.where(
        totals > 0, totals, 1
    )
    return matmul(weight, jnp.sum(jnp.square(offsets - means[groups]), axis=1))


@jax.jit(static_argnames=("count", "name"))
def _silhouettes(X: Array, groups: Array, count: int, weight: Array, name: Any) -> Array:
    metric, totals = Metric.of(name, X, weight), sum_by_group(weight, groups, count)
    rows, numbers = metric.embed(X), jnp.arange(count)
    # A row is not its own neighbour, but a copy of it is.
    peers = totals[groups] - jnp.minimum(weight, 1)

    def silhouette(distances: Array, own: Array, peers: Array) -> Array:
        distances = jnp.where(weight[None] > 0, distances, 0)
        if count <= _FEW_GROUPS:
            sums = matmul(distances, (groups[:, None] == numbers[None]) * weight[:, None])
        else:
            sums = jax.ops.segment_sum(distances.T * weight[:, None], groups, count).T
        mine = own[:, None] == numbers[None]
        inner = jnp.sum(sums * mine, axis=1) / jnp.where(peers > 0, peers, 1)
        means = sums / jnp.where(totals > 0, totals, 1)[None]
        outer = minimum_along(jnp.where(mine | (totals[None] == 0), jnp.inf, means), 1)
        larger = jnp.maximum(inner, outer)
        return (outer - inner) / jnp.where(larger > 0, larger, 1) * (peers > 0)

    values = metric.reduce(silhouette, rows, metric.targets(rows), groups, peers)
    return jnp.where(weight > 0, values, 0) + 0 * jnp.sum(weight)


def _silhouettes_and_weight(X: Any, labels: Any, metric: Any, sample_weight: Any) -> tuple:
    X, weight = _read(X, sample_weight, metric == "precomputed")
    if metric == "precomputed":
        weight = spoil(weight, are_no_distances(X, weight), Status.BAD_DISTANCES.message)
    groups, count, weight = _read_groups(labels, weight)
    xp = array_module(groups, weight)
    first = xp.asarray(groups)[xp.argmax(weight)]
    alone = ~xp.any((groups != first) & (weight != 0))
    weight = spoil(weight, alone, "A silhouette needs two or more clusters, and labels has one.")
    return _silhouettes(X, groups, count, weight, _read_metric(metric)), weight


def silhouette_samples(
    X: Any, labels: Any, *, metric: Any = "euclidean", sample_weight: Any = None
) -> Float[Array, " n"]:
    """(b - a) / max(a, b) for each row, from -1 to 1. It is 0 for a row that is alone or absent.

    Here a is the mean distance to the rest of its cluster, and b the least mean distance to
    another. Time is quadratic in the rows, and memory linear. `metric` is any that `KMedoids`
    takes.
    """
    return _silhouettes_and_weight(X, labels, metric, sample_weight)[0]


def silhouette_score(
    X: Any, labels: Any, *, metric: Any = "euclidean", sample_weight: Any = None
) -> Score:
    """The mean of `silhouette_samples`. Higher is better.

    Example:
        >>> print(jl.metrics.silhouette_score([[0], [1], [9], [10]], [0, 0, 1, 1]).round(2))
        0.89
    """
    values, weight = _silhouettes_and_weight(X, labels, metric, sample_weight)
    return jnp.average(values, weights=weight)
