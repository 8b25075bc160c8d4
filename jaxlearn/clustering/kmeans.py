"""k-means, with a mean, a mean direction or a median as each cluster's centre."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array

from jaxlearn.clustering.centres import CentresLearner, KMeansModel
from jaxlearn.core.batching import map_members, vmap_runs
from jaxlearn.core.clusterer import StreamClusterer, warm_or_cold
from jaxlearn.core.data import Data
from jaxlearn.core.dissimilarity import as_metric
from jaxlearn.core.driver import WORK_PER_STEP, Iterate, Runs
from jaxlearn.core.implicit import known_value
from jaxlearn.core.keys import Key, require_key
from jaxlearn.core.module import NON_NEGATIVE, Setting, require_count, setting, static
from jaxlearn.core.moments import sum_by_group
from jaxlearn.solvers.lloyd import Lloyd, work_per_iteration
from jaxlearn.solvers.points import CENTRED_METRICS, Points


def require_centred(metric: Any) -> None:
    """Raise unless clusters have a centre in closed form under `metric`."""
    if metric not in CENTRED_METRICS:
        raise ValueError(
            f"metric must be one of {', '.join(map(repr, CENTRED_METRICS))}; got {metric!r}. "
            "KMedoids takes any other."
        )


class KMeans(CentresLearner[KMeansModel], StreamClusterer[KMeansModel]):
    r"""Centres that minimise the rows' distances from the nearest, by Lloyd's iterations.

    .. math:: \min_c \sum_i w_i \min_j \lVert x_i - c_j \rVert^2

    With the cosine distance a centre is its rows' mean direction, and with the Manhattan distance
    their median; those distances are not squared. A cluster that empties takes the row that is
    farthest from its centre. The gradient is that of the centres with each row's cluster held
    fixed, so it is 0 in `init`, and for a median in the weights.

    Args:
        n_clusters: The number of centres.
        init: "k-means++" or "random", which need a key, or the centres to start from.
        n_init: How many starts to draw. The least inertia wins. "auto" is 10 for "random", else 1.
        max_iter: The cap on each run's iterations.
        tol: A run ends when no row changes cluster, or when the squared moves of the centres sum
            to this share of the columns' mean variance.
        metric: "euclidean", "cosine" or "manhattan".

    Example:
        >>> X = jnp.array([[0.0], [1.0], [20.0], [21.0]])
        >>> model = jl.KMeans(2).fit(X, key=jax.random.key(0))
        >>> print(jnp.sort(model.cluster_centers[:, 0]), model.inertia)
        [ 0.5 20.5] 1.0

    Lloyd (1982), "Least squares quantization in PCM". `partial_fit` follows Sculley (2010),
    "Web-scale k-means clustering": a centre is the mean of all the rows that it has ever won.
    """

    n_init: int | str = static(default="auto")
    max_iter: int = static(default=300)
    tol: Setting = setting(1e-4, NON_NEGATIVE, trainable=False)
    metric: str = static(default="euclidean", converter=as_metric)

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        init: Any = "k-means++",
        n_init: int | str = "auto",
        max_iter: int = 300,
        tol: Setting = 1e-4,
        metric: str = "euclidean",
    ) -> None:
        self.n_clusters, self.init_, self.n_init = n_clusters, init, n_init
        self.max_iter, self.tol, self.metric = max_iter, tol, metric

    def __check_init__(self) -> None:
        require_count("max_iter", self.max_iter)
        require_centred(self.metric)
        if self.n_init != "auto":
            require_count("n_init", self.n_init)

    def _task(self, data: Data) -> Lloyd:
        self._check_shapes(data)
        return Lloyd.of(Points.of(self.metric, data.X, data.weight), self.tol, self.max_iter)

    @property
    def _n_runs(self) -> int:
        if not self._draws_start:
            return 1
        automatic = 10 if self.init_ == "random" else 1
        return automatic if isinstance(self.n_init, str) else self.n_init

    def _is_brief(self, data: Data) -> bool:
        (n, d), power = data.X.shape, 1 if self.metric == "manhattan" else 2
        work = work_per_iteration(n, d, self.n_clusters, power) * self.max_iter
        return self._n_runs == 1 and work <= 4 * WORK_PER_STEP

    def _for_hand_steps(self, task: Lloyd) -> Lloyd:
        return task.replace(by_hand=True)

    def _first_centres(self, points: Points, key: Key, count: int) -> Array:
        if not self._draws_start:
            return points.space.enter(lax.stop_gradient(self.init_))[None]
        method, k = self.init_, self.n_clusters
        keys = jax.random.split(require_key(key, self), count)
        return points.rows[vmap_runs(lambda own, key: own.seeds(method, k, key), points, keys)]

    def _start(self, task: Lloyd, key: Key, warm: Any) -> Iterate:
        points = task.points
        if warm is None:
            centres = self._first_centres(points, key, self._n_runs)
        else:
            centres = warm_or_cold(
                warm[1],
                points.space.enter(warm[0])[None],
                lambda: self._first_centres(points, key, 1),
                key is not None or not self._draws_start,
            )
        return jax.vmap(task.start)(centres)

    def _finish(self, task: Lloyd, runs: Runs) -> KMeansModel:
        points, space, found = task.points, task.points.space, runs.now.values
        if len(found.means) > 1:
            inertia = lax.stop_gradient(points).inertia
            ends = (found.labels, found.means)
            runs = runs.best(map_members(lambda own: inertia(own[0], space.project(own[1])), ends))
        means, labels = runs.now.values.means[0], runs.now.values.labels[0]
        if task.by_hand:
            labels = points.nearest(space.project(means))
        means = known_value(lambda own: own[0].means(*own[1:]), means, (points, labels, means))
        return KMeansModel.of(points, space.project(means), labels, runs.info)

    def _absorb(self, model: KMeansModel, data: Data) -> KMeansModel:
        earlier = self._warm(model, data)[0]
        points = Points.of(self.metric, data.X, data.weight, earlier)
        space, seen, centres = points.space, model.cluster_weights, points.space.enter(earlier)
        labels = points.nearest(centres)
        # A centre that has won nothing so far moves to the row that is worst served.
        worst = jnp.argmax(space.cost(points.rows, centres[labels]) * (points.pull > 0))
        idle = jnp.argmin(seen).astype(jnp.int32)
        labels = labels.at[worst].set(jnp.where(seen[idle] > 0, labels[worst], idle))
        won = sum_by_group(points.pull, labels, len(centres))
        rate = won / jnp.where(won > 0, seen + won, 1)
        centres = space.project(centres + rate[:, None] * (points.means(labels, centres) - centres))
        return KMeansModel.of(points, centres, points.nearest(centres), model.info, seen + won)
