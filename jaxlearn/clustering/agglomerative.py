"""Agglomerative clustering: a hierarchy of merges, and its cuts."""

from dataclasses import KW_ONLY
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxlearn.clustering.merges import LINKAGES, find_merges
from jaxlearn.clustering.tree import Tree, heights_of
from jaxlearn.core.clusterer import Clusterer, ClusterModel, require_rows
from jaxlearn.core.data import Data
from jaxlearn.core.dissimilarity import Metric
from jaxlearn.core.implicit import known_value
from jaxlearn.core.keys import Key
from jaxlearn.core.metric_learner import MetricLearner
from jaxlearn.core.module import (
    NON_NEGATIVE,
    Setting,
    is_traced,
    require_choice,
    require_count,
    setting,
    static,
)
from jaxlearn.core.nearest import first_minimum
from jaxlearn.core.status import Info, Status, flag, is_failure, worst

_MAX_ROWS = 1 << 15


class AgglomerativeModel(ClusterModel):
    """A fitted `AgglomerativeClustering`. `predict` gives the label of the nearest training row.

    Attributes:
        distances: The height of each merge, in rising order.
    """

    distances: Float[Array, " n-1"]
    tree: Tree
    metric: Metric
    targets: Array

    @property
    def children(self) -> Int[Array, "n-1 2"]:
        """The two nodes that each merge joins. Rows are 0 to n - 1, and merge i makes n + i."""
        return self.tree.children

    @property
    def n_clusters(self) -> Int[Array, ""]:
        """The number of clusters in `labels`."""
        return jnp.max(self.labels, axis=-1) + 1

    @property
    def linkage_matrix(self) -> Any:
        """SciPy's matrix: the `children`, the height and the number of rows of each merge.

        Outside a trace it is a NumPy array of float64, as SciPy requires.
        """
        parts = (self.tree.children, self.distances[..., None], self.tree.counts[..., None])
        if is_traced(parts):
            return jnp.concatenate([own.astype(self.distances.dtype) for own in parts], axis=-1)
        return np.concatenate(parts, axis=-1, dtype=np.float64)

    def cut(self, n_clusters: Any = None, *, height: Any = None) -> Int[Array, " n"]:
        """The labels of the training rows in so many clusters, or after the merges below `height`.

        Clusters are numbered in the order of their first rows. Either argument may be traced.
        """
        if (n_clusters is None) == (height is None):
            raise ValueError("Give one of n_clusters and height.")
        if not is_traced(n_clusters, height):
            if height is None:
                require_count("n_clusters", np.asarray(n_clusters)[()])
                if n_clusters > (n := self.labels.shape[-1]):
                    raise ValueError(f"n_clusters={n_clusters} is more than the {n} rows.")
            elif not height >= 0:
                raise ValueError(f"height must not be negative or NaN; got {height}.")
        return _cut(self, n_clusters, height)

    def _predict(self, X: Float[Array, "n d"]) -> Int[Array, " n"]:
        def nearest(distances: Array) -> Array:
            return self.labels[
                first_minimum(jnp.where(self.tree.present[None], distances, jnp.inf), 1)
            ]

        return self.metric.reduce(nearest, self.metric.embed(X), self.targets)


def _labels(tree: Tree, distances: Array, n_clusters: Any, height: Any) -> Array:
    n = len(tree.present)
    count = n - n_clusters if height is None else jnp.sum(distances < height)
    return tree.cut(count)


@jax.jit
def _cut(model: AgglomerativeModel, n_clusters: Any, height: Any) -> Array:
    def labels(own: AgglomerativeModel) -> Array:
        return jnp.where(own.info.failed, -1, _labels(own.tree, own.distances, n_clusters, height))

    return model._for_each_member(labels)


class AgglomerativeClustering(Clusterer[AgglomerativeModel], MetricLearner[AgglomerativeModel]):
    """Merge the two nearest clusters until one is left, and cut that hierarchy.

    Time and memory are quadratic, so it takes at most 32,768 rows. A row of weight w starts as a
    cluster of that size. An absent row joins its nearest present one at height 0, so that the tree
    has a leaf for every row. The gradient is that of the heights with the tree held fixed. For
    single and complete linkage it is 0 in the weights.

    Args:
        n_clusters: How many clusters `labels` has. The default is 2, unless there is a threshold.
        metric: Any that `KMedoids` takes. Ward's linkage needs "euclidean".
        linkage: The distance between clusters. "single" is that of their nearest rows, "complete"
            of their farthest, and "average" the mean. "ward" is the square root of twice the
            rise in the sum of squares.
        distance_threshold: Cut here instead: clusters this far apart or more are not merged.

    Example:
        >>> model = jl.AgglomerativeClustering(linkage="single").fit([[0], [1], [5], [7]])
        >>> print(model.labels, model.cut(height=1.5))
        [0 0 1 1] [0 0 1 2]
        >>> model.linkage_matrix
        array([[0., 1., 1., 2.],
               [2., 3., 2., 2.],
               [4., 5., 4., 4.]])

    Müllner (2011), "Modern hierarchical, agglomerative clustering algorithms".
    """

    n_clusters: int | None = static(default=None)
    _: KW_ONLY
    linkage: str = static(default="ward")
    distance_threshold: Setting = setting(None, NON_NEGATIVE, trainable=False)

    def __check_init__(self) -> None:
        require_choice("linkage", self.linkage, LINKAGES)
        if self.linkage == "ward" and self.metric != "euclidean":
            raise ValueError("Ward's linkage needs metric='euclidean'. Use linkage='average'.")
        if self.n_clusters is not None:
            require_count("n_clusters", self.n_clusters)
            if self.distance_threshold is not None:
                raise ValueError("Give only one of n_clusters and distance_threshold.")

    def _fit(self, data: Data, key: Key, fault: Int[Array, ""]) -> AgglomerativeModel:
        n, count, linkage = len(data.X), self.n_clusters or 2, self.linkage
        if not 2 <= n <= _MAX_ROWS:
            raise ValueError(
                f"AgglomerativeClustering takes at least 2 and at most {_MAX_ROWS:,} rows, because "
                f"it holds every distance; got {n:,}. For more, cluster the centres of a KMeans, "
                "with its cluster_weights as sample_weight."
            )
        require_rows(data, "n_clusters", count)
        metric = Metric.of(self.metric, data.X, data.weight)
        rows, present = metric.embed(data.X), data.weight > 0
        merges = find_merges(metric, rows, data.weight * ~is_failure(fault), linkage)
        tree, heights = Tree.of(merges, present)
        heights = jnp.where(heights == -jnp.inf, 0, heights)
        negative = flag(Status.BAD_DISTANCES, jnp.min(heights) < -1e-3 * jnp.max(heights))
        heights = jnp.maximum(heights, 0)
        inputs = (tree, metric, rows, data.weight)
        heights = known_value(lambda own: heights_of(linkage, *own), heights, inputs)
        too_few = (self.distance_threshold is None) & (jnp.sum(present) < count)
        overflow = flag(Status.OVERFLOW, ~jnp.all(jnp.isfinite(heights)))
        return AgglomerativeModel(
            heights,
            tree,
            metric,
            metric.targets(rows),
            labels=_labels(tree, heights, count, self.distance_threshold),
            info=Info(
                worst(overflow, negative, flag(Status.EMPTY_CLUSTER, too_few)), jnp.int32(n - 1)
            ),
        )
