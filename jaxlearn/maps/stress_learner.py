"""What `MDS` and `Sammon` share: clustering first, the start, and the model."""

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
    REAL,
    Keyword,
    Setting,
    cast_floats,
    require_count,
    setting,
    static,
)
from jaxlearn.core.moments import sum_by_group
from jaxlearn.core.status import Status, flag, worst
from jaxlearn.maps.classical import Embedder, classical_scaling, scaled_distances
from jaxlearn.maps.mds_model import Anchors, MDSModel
from jaxlearn.maps.smacof import Smacof
from jaxlearn.solvers.lloyd import partition_rows
from jaxlearn.solvers.minimisation import Minimiser, Stopping
from jaxlearn.solvers.points import Points

_STARTS = {"classical_mds": "classical_mds", "random": "random"}
_LEAPS = 3


class _Task(Smacof):
    """`strength` is the pairs' mean weight. After clustering, `rows` are all the embedded rows."""

    _: KW_ONLY
    metric: Metric
    strength: Float[Array, ""]
    anchors: Anchors
    rows: Float[Array, "rows d"] | None
    present: Array


class StressLearner(Embedder[MDSModel], Minimiser[MDSModel]):
    """A learner of the points of least stress."""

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
    def _terms(self) -> tuple[Setting, Float[Array, "n n"] | None, bool]:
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
        tol, strengths, relative = self._terms()
        lengths, unit = scaled_distances(metric, mapped, weight)
        share, strength = weight / jnp.sum(weight), jnp.ones_like(unit)
        if strengths is not None:
            strength = lax.stop_gradient(matmul(matmul(share, strengths), share))
            strengths = strengths / jnp.where(strength > 0, strength, 1)
        inputs = (lengths, share, strengths)
        return _Task(
            *inputs,
            relative,
            metric=metric,
            strength=strength,
            anchors=Anchors(metric.targets(mapped), weight, unit, relative, strengths is not None),
            rows=None if self.n_clusters is None else rows,
            present=data.weight > 0,
            stopping=Stopping.of(tol, self.max_iter, inputs),
        ).factored()

    def _warm(self, model: MDSModel, data: Data) -> MDSModel:
        shape = (self.n_clusters or len(data.X), data.X.shape[1], self.n_components)
        require_earlier(
            model,
            MDSModel,
            lambda own: (len(own.points), own.n_features_in, own.points.shape[1]),
            shape,
        )
        return cast_floats(model, data.X.dtype)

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
            earlier, usable = warm.embedding, ~warm.info.failed
            if (
                self.n_clusters is not None and task.metric.frame is not None
            ):  # The centres are new.
                earlier = warm._transform(task.metric.frame.leave(task.anchors.targets))
            can_start_cold = key is not None or not self._draws_start
            points = warm_or_cold(
                usable,
                earlier[None] / task.anchors.unit,
                lambda: self._cold_points(task, key)[:1],
                can_start_cold,
            )
            leaps = _LEAPS * ~usable
        return jax.vmap(lambda own: task.start(own - matmul(task.share, own)[None], leaps=leaps))(
            points
        )

    def _finish(self, task: _Task, runs: Runs) -> MDSModel:
        runs = runs.best(runs.now.values.objective)
        found, anchors = runs.only.values, task.anchors
        points = task.at_minimum(found.point, runs.info.converged)
        mean = known_value(lambda own: own[0].forces(own[1])[0], found.objective, (task, points))
        if task.relative:
            scale = matmul(matmul(task.share, task.lengths), task.share)
            scale = 1 / jnp.where(scale > 0, scale, 1)
        else:
            scale = task.strength * jnp.square(jnp.sum(anchors.weight) * anchors.unit) / 2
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
