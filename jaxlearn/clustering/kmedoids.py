"""k-medoids: centres that are rows, for any distance."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from jaxlearn.clustering.centres import CentresLearner, CentresModel, with_faults
from jaxlearn.clustering.swaps import Swaps
from jaxlearn.core.batching import map_members, vmap_runs
from jaxlearn.core.clusterer import warm_or_cold
from jaxlearn.core.data import Data
from jaxlearn.core.dissimilarity import Metric
from jaxlearn.core.distances import matmul
from jaxlearn.core.driver import Iterate, Runs
from jaxlearn.core.keys import Key, require_key
from jaxlearn.core.metric_learner import MetricLearner
from jaxlearn.core.module import require_count, static
from jaxlearn.core.moments import sum_by_group
from jaxlearn.core.nearest import first_minimum, minimum_along
from jaxlearn.solvers.seeding import random_rows, spread_rows

_MAX_ROWS = 1 << 16


class KMedoidsModel(CentresModel):
    """A fitted `KMedoids`.

    Attributes:
        medoid_indices: The training rows that are the centres.
    """

    medoid_indices: Int[Array, " k"]
    metric: Metric

    def _reduce(self, function: Any, X: Float[Array, "n d"]) -> Array:
        precomputed = self.metric.name == "precomputed"
        targets = self.medoid_indices if precomputed else self.metric.embed(self.cluster_centers)
        return self.metric.reduce(function, self.metric.embed(X), targets)

    def _predict(self, X: Float[Array, "n d"]) -> Int[Array, " n"]:
        return self._reduce(lambda own: first_minimum(own, 1), X)

    def _losses(self, X: Float[Array, "n d"]) -> Float[Array, " n"]:
        return self._reduce(lambda own: minimum_along(own, 1), X)

    def _transform(self, X: Float[Array, "n d"]) -> Float[Array, "n k"]:
        return self._reduce(lambda own: own, X)


class KMedoids(CentresLearner[KMedoidsModel], MetricLearner[KMedoidsModel]):
    r"""The rows that, as centres, minimise the sum of distances from the nearest.

    .. math:: \min_{m} \sum_i w_i \min_j d(x_i, x_{m_j})

    It ends where no swap of a medoid for another row lowers that sum, as PAM does. Memory is
    linear in many rows, but time is quadratic, so it takes at most 65,536. The gradient holds fixed
    which rows are the medoids: the centres move with those rows alone.

    Args:
        n_clusters: The number of medoids.
        metric: "euclidean", "sqeuclidean", "manhattan", "chebyshev", "cosine", "correlation",
            "spearman" (of the ranks within each row), "mahalanobis" (with the covariance of the
            training rows), "precomputed", or a JAX function of two rows.
        init: "k-means++" or "random", which need a key, or points whose nearest rows start.
        n_init: How many starts to draw. The least inertia wins.
        max_iter: The cap on passes over the rows. ``info.n_iter`` counts blocks of up to 256 rows.

    Example:
        >>> X = jnp.array([[0.0], [1.0], [3.0], [20.0], [21.0], [25.0]])
        >>> model = jl.KMedoids(2, metric="manhattan").fit(X, key=jax.random.key(0))
        >>> print(jnp.sort(model.medoid_indices), model.inertia)
        [1 4] 8.0

    Kaufman and Rousseeuw (1990), "Finding groups in data".
    """

    n_init: int = static(default=1)
    max_iter: int = static(default=300)

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        metric: Any = "euclidean",
        init: Any = "k-means++",
        n_init: int = 1,
        max_iter: int = 300,
    ) -> None:
        self.n_clusters, self.metric, self.init_ = n_clusters, metric, init
        self.n_init, self.max_iter = n_init, max_iter

    def __check_init__(self) -> None:
        require_count("n_init", self.n_init)
        require_count("max_iter", self.max_iter)

    def _task(self, data: Data) -> Swaps:
        self._check_shapes(data)
        if len(data.X) > _MAX_ROWS:
            raise ValueError(
                f"KMedoids takes at most {_MAX_ROWS:,} rows, because it compares every pair; got "
                f"{len(data.X):,}. Fit a sample and predict the rest, or use KMeans."
            )
        metric = Metric.of(self.metric, data.X, data.weight)
        return Swaps(metric, data.X, metric.embed(data.X), data.weight, self.max_iter).with_store()

    def _first_places(self, task: Swaps, key: Key, count: int) -> Int[Array, "runs k"]:
        if not self._draws_start:
            return _nearest_rows(task, lax.stop_gradient(self.init_))[None]
        method, k = self.init_, self.n_clusters

        def draw(task: Swaps, key: Array) -> Array:
            if method == "random":
                return random_rows(task.weight, k, key)

            def costs(seeds: Array, rows: Array, _: Array) -> Array:
                return jnp.maximum(task.distances(seeds, rows).T, 0)

            return spread_rows(costs, task.rows, task.weight, k, key)

        return vmap_runs(draw, task, jax.random.split(require_key(key, self), count))

    def _start(self, task: Swaps, key: Key, warm: Any) -> Iterate:
        if warm is None:
            return jax.vmap(task.start)(self._first_places(task, key, self.n_init))
        places = warm_or_cold(
            warm[1],
            _nearest_rows(task, warm[0])[None],
            lambda: self._first_places(task, key, 1),
            key is not None or not self._draws_start,
        )
        return jax.vmap(task.start)(places)

    def _finish(self, task: Swaps, runs: Runs) -> KMedoidsModel:
        if len(runs.n_steps) > 1:
            fixed = lax.stop_gradient(task)
            runs = runs.best(
                map_members(lambda own: _assign(fixed, own)[1], runs.now.values.places)
            )
        places = runs.now.values.places[0]
        labels, inertia = _assign(task, places)
        totals = sum_by_group(task.weight, labels, len(places))
        return KMedoidsModel(
            task.X[places],
            totals,
            inertia,
            places,
            task.metric,
            labels=jnp.where(task.weight > 0, labels, -1),
            info=with_faults(runs.info, totals, inertia),
        )


def _nearest_rows(task: Swaps, centres: Float[Array, "k d"]) -> Int[Array, " k"]:
    distances = task.metric.between(task.metric.embed(centres), task.metric.targets(task.rows))
    return first_minimum(jnp.where(task.weight[None] > 0, distances, jnp.inf), 1)


def _assign(task: Swaps, places: Int[Array, " k"]) -> tuple[Int[Array, " n"], Float[Array, ""]]:
    """Each row's nearest medoid, and the inertia."""
    distances = jnp.where(task.weight[:, None] > 0, task.distances(places), 0)
    return first_minimum(distances, 1), matmul(task.weight, minimum_along(distances, 1))
