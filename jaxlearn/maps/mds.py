"""Metric multidimensional scaling and Sammon's mapping."""

import abc
from dataclasses import KW_ONLY
from typing import Any, Self

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from jaxlearn.core.clusterer import require_earlier, require_rows, warm_or_cold
from jaxlearn.core.data import Data
from jaxlearn.core.dissimilarity import Metric
from jaxlearn.core.distances import matmul
from jaxlearn.core.driver import Iterate, Runs
from jaxlearn.core.eigen import principal_axes
from jaxlearn.core.implicit import known_value
from jaxlearn.core.keys import Key, require_key
from jaxlearn.core.module import (
    NON_NEGATIVE,
    REAL,
    Keyword,
    Module,
    Setting,
    frozen,
    require_count,
    setting,
    static,
)
from jaxlearn.core.moments import sum_by_group
from jaxlearn.core.status import Status, flag, worst
from jaxlearn.maps.classical import Embedder, EmbeddingModel, classical_scaling, scaled_distances
from jaxlearn.maps.smacof import Smacof
from jaxlearn.maps.stress import Springs, place
from jaxlearn.solvers.lloyd import partition_rows
from jaxlearn.solvers.minimisation import Minimiser, Stopping, only_standing
from jaxlearn.solvers.points import Points

_STARTS = {"classical_mds": "classical_mds", "random": "random"}
_LEAPS = 3


class _Anchors(Module):
    """The rows that are mapped together: all of them, or the centres of their clusters.

    Attributes:
        targets: Those rows, as the metric takes them.
        unit: The length of a unit on the map.
        has_strengths: Whether pairs had weights, which a new row's pairs cannot have.
    """

    targets: Array
    weight: Float[Array, " m"]
    unit: Float[Array, ""]
    relative: bool = static()
    has_strengths: bool = static()

    def place(
        self, points: Float[Array, "m k"], metric: Metric, rows: Float[Array, "n d"]
    ) -> Float[Array, "n k"]:
        """The positions of embedded `rows`, when the anchors lie at these `points`."""

        def in_block(distances: Array) -> Array:
            springs = Springs(points, distances.T / self.unit, None, self.relative)
            return place(springs, self.weight / jnp.sum(self.weight), self.has_strengths)

        return metric.reduce(in_block, rows, self.targets) * self.unit


class MDSModel(EmbeddingModel):
    """A fitted `MDS` or `Sammon`. `transform` gives each new row its own least stress.

    Attributes:
        stress: That of the embedding, or after clustering that of the centres.
        stresses: The same after each iteration, and then NaN. It never rises.
    """

    stress: Float[Array, ""]
    stresses: Float[Array, " iterations"] = frozen()
    points: Float[Array, "m k"]
    anchors: _Anchors = frozen()

    def _transform(self, X: Float[Array, "n d"]) -> Float[Array, "n k"]:
        return self.anchors.place(self.points, self.metric, self.metric.embed(X))


class _Task(Smacof):
    """After clustering it also holds the embedded `rows`, and which are `present`."""

    _: KW_ONLY
    metric: Metric
    anchors: _Anchors
    rows: Float[Array, "rows d"] | None
    present: Array


class _StressLearner(Embedder[MDSModel], Minimiser[MDSModel]):
    _: KW_ONLY
    init_: Setting = setting("classical_mds", REAL, trainable=False, scalar=False, keywords=_STARTS)
    n_init: int = static(default=1)
    n_clusters: int | None = static(default=None)
    max_iter: int = static(default=1000)

    def __check_init__(self) -> None:
        require_count("n_init", self.n_init)
        if self.n_clusters is not None:
            require_count("n_clusters", self.n_clusters)
            if self.metric != "euclidean" or not isinstance(self.init_, Keyword):
                raise ValueError("n_clusters needs the Euclidean metric, and no array as init.")

    @property
    def _draws_start(self) -> bool:
        return isinstance(self.init_, Keyword) and self.init_ == "random"

    @abc.abstractmethod
    def _terms(self, n: int) -> tuple[Setting, Float[Array, "n n"] | None, bool]:
        """The tolerance, any weights of the pairs, and whether errors are relative."""

    def _admit(self, data: Data, key: Key) -> tuple[Self, Data, Int[Array, ""]]:
        """After clustering, y holds each row's cluster."""
        remedy = "Set n_clusters to map the centres of a KMeans, and place the rows among them."
        self._check_rows(self.n_clusters or len(data.X), remedy)
        learner, data, fault = super()._admit(data.replace(y=None, n_classes=0), key)
        if self.n_clusters is not None:
            require_rows(data, "n_clusters", self.n_clusters)
            points = Points.of("euclidean", *lax.stop_gradient((data.X, data.weight)))
            data = data.replace(
                y=partition_rows(points, self.n_clusters, require_key(key, self), 10).labels
            )
        return learner, data, fault

    def _task(self, data: Data) -> _Task:
        metric, weight = Metric.of(self.metric, data.X, data.weight), data.weight
        mapped = rows = metric.embed(data.X)
        if self.n_clusters is not None:
            weight = sum_by_group(data.weight, data.y, self.n_clusters)
            sums = sum_by_group(rows * data.weight[:, None], data.y, self.n_clusters)
            mapped = sums / jnp.where(weight > 0, weight, 1)[:, None]
        tol, strengths, relative = self._terms(len(mapped))
        lengths, unit = scaled_distances(metric, mapped, weight)
        inputs = (lengths, weight / jnp.sum(weight), strengths)
        return _Task(
            *inputs,
            relative,
            metric=metric,
            anchors=_Anchors(metric.targets(mapped), weight, unit, relative, strengths is not None),
            rows=None if self.n_clusters is None else rows,
            present=data.weight > 0,
            stopping=Stopping.of(tol, self.max_iter, inputs),
        ).factored()

    def _warm(self, model: MDSModel, data: Data) -> tuple[Array, Array]:
        shape = (self.n_clusters or len(data.X), data.X.shape[1], self.n_components)
        require_earlier(
            model,
            MDSModel,
            lambda own: (len(own.points), own.n_features_in, own.points.shape[1]),
            shape,
        )
        return (model.points * model.anchors.unit).astype(data.X.dtype), ~model.info.failed

    def _cold_points(self, task: _Task, key: Key) -> Float[Array, "runs n k"]:
        anchors, lengths, shape = task.anchors, task.lengths, (len(task.share), self.n_components)
        if not isinstance(self.init_, Keyword):
            if jnp.shape(self.init_) != shape:
                raise ValueError(f"init must have shape {shape}; got {jnp.shape(self.init_)}.")
            return lax.stop_gradient(self.init_)[None] / anchors.unit
        if self._draws_start:
            drawn = jax.random.uniform(require_key(key, self), (self.n_init, *shape), jnp.float32)
            return drawn.astype(lengths.dtype)
        if self.metric == "euclidean":
            axes = principal_axes(anchors.targets, task.share, shape[1])
            scores = matmul(anchors.targets - axes.mean[None], axes.directions.T)
            return scores[None] * (task.metric.unit / anchors.unit)
        if task.strengths is not None:  # An unknown distance starts as the mean of the known.
            known = (task.strengths > 0) * task.share[:, None] * task.share[None]
            mean = jnp.sum(known * lengths) / jnp.maximum(jnp.sum(known), 1e-30)
            lengths = jnp.where((task.strengths > 0) | jnp.eye(shape[0], dtype=bool), lengths, mean)
        return classical_scaling(lengths, task.share, shape[1])(jnp.square(lengths))[None]

    def _start(self, task: _Task, key: Key, warm: Any) -> Iterate:
        if warm is None:
            points, leaps = self._cold_points(task, key), _LEAPS
        else:
            earlier, can_start_cold = (
                warm[0][None] / task.anchors.unit,
                key is not None or not self._draws_start,
            )
            points = warm_or_cold(
                warm[1], earlier, lambda: self._cold_points(task, key)[:1], can_start_cold
            )
            leaps = _LEAPS * ~warm[1]
        return jax.vmap(lambda own: task.start(own - matmul(task.share, own)[None], leaps=leaps))(
            points
        )

    def _finish(self, task: _Task, runs: Runs) -> MDSModel:
        runs = runs.best(runs.now.values.objective)
        found, anchors = only_standing(runs), task.anchors
        points = task.at_minimum(found.point, runs.info.converged)
        mean = known_value(lambda own: own[0].forces(own[1])[0], found.objective, (task, points))
        if task.relative:
            scale = matmul(matmul(task.share, task.lengths), task.share)
            scale = 1 / jnp.where(scale > 0, scale, 1)
        else:
            scale = jnp.square(jnp.sum(anchors.weight) * anchors.unit) / 2
        embedding = (
            points * anchors.unit
            if task.rows is None
            else anchors.place(points, task.metric, task.rows)
        )
        overflow = flag(Status.OVERFLOW, ~jnp.isfinite(scale) & ~runs.info.failed)
        return MDSModel(
            jnp.where(task.present[:, None], embedding, 0),
            task.metric,
            mean * scale,
            found.record * lax.stop_gradient(scale),
            points,
            anchors,
            info=runs.info.replace(status=worst(runs.info.status, overflow)),
        )


class MDS(_StressLearner):
    r"""Points whose distances match those between the rows in least squares, by SMACOF.

    .. math:: \min_y \sum_{i<j} w_i w_j p_{ij} \big(\lVert y_i - y_j \rVert - \delta_{ij}\big)^2

    That sum is `stress`. The gradient is that of the minimum, which a fit runs on to under
    ``grad``, so it is 0 in `init`. Clusters are held fixed.

    Args:
        n_components: The number of coordinates.
        metric: δ: a distance by name, "precomputed", or a function of two rows.
        pair_weights: p, an n×n matrix. Give an unknown distance any value, and weight 0.
        init: "classical_mds", "random", which needs a key, or the points to start from.
        n_init: How many random starts to draw. The least stress wins.
        n_clusters: If given, only this many k-means centres are mapped together, and the rows are
            placed among them. That needs a key. Without it, the limit is 16,384 rows.
        max_iter: The cap on iterations.
        eps: The fit ends when stress falls by this share of the points' squared distances.

    Example:
        >>> X = jnp.array([[0.0, 0.0, 0.0], [1.0, 2.0, 2.0], [2.0, 4.0, 4.0], [5.0, 10.0, 10.0]])
        >>> print(jl.MDS(1).fit_transform(X)[:, 0].round(2) + 6)
        [ 0.  3.  6. 15.]

    De Leeuw (1977), "Applications of convex analysis to multidimensional scaling".
    """

    _: KW_ONLY
    pair_weights: Setting = setting(None, NON_NEGATIVE, trainable=False, scalar=False)
    eps: Setting = setting(1e-6, NON_NEGATIVE, trainable=False)

    def __init__(
        self,
        n_components: int = 2,
        *,
        metric: Any = "euclidean",
        pair_weights: Setting = None,
        init: Any = "classical_mds",
        n_init: int = 1,
        n_clusters: int | None = None,
        max_iter: int = 1000,
        eps: Setting = 1e-6,
    ) -> None:
        self.n_components, self.metric, self.pair_weights = n_components, metric, pair_weights
        self.init_, self.n_init, self.n_clusters = init, n_init, n_clusters
        self.max_iter, self.eps = max_iter, eps

    def _terms(self, n: int) -> tuple[Setting, Array | None, bool]:
        pairs = self.pair_weights
        if pairs is not None and (self.n_clusters is not None or jnp.shape(pairs) != (n, n)):
            raise ValueError(
                f"pair_weights must have a row and a column for each row of X, and cannot go with "
                f"n_clusters; got shape {jnp.shape(pairs)}."
            )
        return self.eps, None if pairs is None else (pairs + pairs.T) / 2, False


class Sammon(_StressLearner):
    r"""Sammon's mapping: an `MDS` that cares most for the short distances.

    .. math::

        \min_y \frac{1}{\sum_{i<j} w_i w_j \delta_{ij}} \sum_{i<j} w_i w_j
        \frac{(\lVert y_i - y_j \rVert - \delta_{ij})^2}{\delta_{ij}}

    That is `stress`. Pairs of equal rows are left out. SMACOF with momentum lowers it, and points
    that are trapped jump to better places. The gradient is that of the minimum, as for `MDS`.

    Args:
        n_components: The number of coordinates.
        metric: δ: a distance by name, "precomputed", or a function of two rows.
        init: "classical_mds", "random", which needs a key, or the points to start from.
        n_init: How many random starts to draw. The least stress wins.
        n_clusters: If given, only this many k-means centres are mapped together, and the rows are
            placed among them. That needs a key. Without it, the limit is 16,384 rows.
        max_iter: The cap on iterations.
        tol: The fit ends when the points move by this share of the typical distance.

    Example:
        >>> X = jax.random.normal(jax.random.key(0), (50, 3))
        >>> model = jl.Sammon().fit(X)
        >>> print(model.stress < 0.06, model.transform(X[:5] + 0.1).shape)
        True (5, 2)

    Sammon (1969), "A nonlinear mapping for data structure analysis".
    """

    _: KW_ONLY
    tol: Setting = setting(1e-4, NON_NEGATIVE, trainable=False)

    def __init__(
        self,
        n_components: int = 2,
        *,
        metric: Any = "euclidean",
        init: Any = "classical_mds",
        n_init: int = 1,
        n_clusters: int | None = None,
        max_iter: int = 1000,
        tol: Setting = 1e-4,
    ) -> None:
        self.n_components, self.metric, self.init_ = n_components, metric, init
        self.n_init, self.n_clusters, self.max_iter, self.tol = n_init, n_clusters, max_iter, tol

    def _terms(self, n: int) -> tuple[Setting, None, bool]:
        return self.tol, None, True
