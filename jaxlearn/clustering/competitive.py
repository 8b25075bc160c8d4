"""Competitive learning: each row in turn pulls the nearest unit towards itself."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from jaxlearn.clustering.centres import CentresLearner, KMeansModel
from jaxlearn.core.clusterer import StreamClusterer, warm_or_cold
from jaxlearn.core.data import Data
from jaxlearn.core.driver import Iterate, Runs, running
from jaxlearn.core.implicit import known_value
from jaxlearn.core.keys import Key, require_key
from jaxlearn.core.module import (
    RATE,
    Module,
    Setting,
    require_choice,
    require_count,
    setting,
    static,
)
from jaxlearn.core.moments import sum_by_group
from jaxlearn.core.status import Status, flag
from jaxlearn.core.tight_loops import entry, with_entry
from jaxlearn.solvers.online import as_repeats, repeated_rate
from jaxlearn.solvers.points import Points


def _present(points: Points, units: Array, rate: Array, order: Int[Array, " n"]) -> Array:
    """The units after the instar rule has seen the rows in this `order`."""

    def learn(units: Array, item: tuple[Array, Array]) -> tuple[Array, None]:
        row, rate = item
        winner = jnp.argmin(jnp.sum(jnp.square(units - row[None]), axis=1))
        own = entry(units, winner)
        return with_entry(
            units, winner, points.space.project((own + rate * (row - own))[None])[0]
        ), None

    rates = repeated_rate(rate, as_repeats(points.pull))
    return lax.scan(learn, units, (points.rows[order], rates[order]))[0]


class _Units(NamedTuple):
    """The units, and what it takes to learn them again: their start, and the key of the orders.

    `seeds` are the rows that they started as, or -1 after a warm start.
    """

    now: Float[Array, "k d"]
    first: Float[Array, "k d"]
    seeds: Int[Array, " k"]
    key: Key


class _Epochs(Module):
    """The task: a step is one pass over the rows. `given` is the start, if it is not drawn."""

    points: Points
    given: Float[Array, "k d"] | None
    rates: Float[Array, " epochs"]

    @property
    def max_iter(self) -> int:
        return len(self.rates)

    def epoch(self, units: Array, number: Array, key: Key) -> Array:
        order = jnp.arange(len(self.points.rows))
        if key is not None:
            order = jax.random.permutation(jax.random.fold_in(key, number), order)
        return _present(self.points, units, self.rates[number], order)

    def step(self, member: Int[Array, ""], now: Iterate) -> Iterate:
        units = self.epoch(now.values.now, now.n_iter, now.values.key)
        status = flag(Status.RUNNING, now.n_iter + 1 < self.max_iter)
        moved = jnp.max(
            jnp.abs(self.points.space.leave(units) - self.points.space.leave(now.values.now))
        )
        return Iterate(now.values._replace(now=units), status, now.n_iter + 1, moved)


def _replay(inputs: tuple[_Epochs, _Units, Array]) -> Array:
    """The first `count` epochs again, for their derivative."""
    task, units, count = inputs
    cold = task.points.rows[units.seeds] if task.given is None else task.given

    @jax.checkpoint
    def epoch(now: Array, number: Array) -> tuple[Array, None]:
        return jnp.where(number < count, task.epoch(now, number, units.key), now), None

    first = jnp.where(units.seeds[:, None] < 0, units.first, cold)
    return lax.scan(epoch, first, jnp.arange(task.max_iter, dtype=jnp.int32))[0]


class CompetitiveLearning(CentresLearner[KMeansModel], StreamClusterer[KMeansModel]):
    r"""Online winner-take-all: the unit nearest to each row moves towards it, by the instar rule.

    .. math:: c_\text{winner} \leftarrow c_\text{winner} + \eta \, (x - c_\text{winner})

    It approaches a k-means solution. A row of weight w is presented w times at once. The gradient
    follows every update with the winners held fixed, in the rates, the start, X and the weights.

    Args:
        n_clusters: The number of units.
        init: "k-means++" or "random", which need a key, or the units to start from.
        learning_rate: η in the first pass over the rows.
        final_learning_rate: η in the last, and in `partial_fit`. It falls geometrically between.
        max_iter: The number of passes. A warm start makes them all again, from the earlier units.
        shuffle: Whether each pass takes the rows in a new order, which needs a key.
        metric: "euclidean", or "cosine" to keep the rows and the units at length 1.

    Example:
        >>> X = jnp.array([[0.0], [1.0], [20.0], [21.0]])
        >>> model = jl.CompetitiveLearning(2).fit(X, key=jax.random.key(0))
        >>> print(model.labels[0] == model.labels)
        [ True  True False False]

    Rumelhart and Zipser (1985), "Feature discovery by competitive learning".
    """

    learning_rate: Setting = setting(0.3, RATE)
    final_learning_rate: Setting = setting(0.003, RATE)
    max_iter: int = static(default=20)
    shuffle: bool = static(default=True)
    metric: str = static(default="euclidean")

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        init: Any = "k-means++",
        learning_rate: Setting = 0.3,
        final_learning_rate: Setting = 0.003,
        max_iter: int = 20,
        shuffle: bool = True,
        metric: str = "euclidean",
    ) -> None:
        self.n_clusters, self.init_, self.metric = n_clusters, init, metric
        self.learning_rate, self.final_learning_rate = learning_rate, final_learning_rate
        self.max_iter, self.shuffle = max_iter, shuffle

    def __check_init__(self) -> None:
        require_count("max_iter", self.max_iter)
        require_choice("metric", self.metric, ("euclidean", "cosine"))

    def _task(self, data: Data) -> _Epochs:
        self._check_shapes(data)
        points = Points.of(self.metric, data.X, data.weight)
        progress = jnp.linspace(0, 1, self.max_iter, dtype=data.X.dtype)
        rates = self.learning_rate * (self.final_learning_rate / self.learning_rate) ** progress
        return _Epochs(points, None if self._draws_start else points.space.enter(self.init_), rates)

    def _start(self, task: _Epochs, key: Key, warm: Any) -> Iterate:
        points, none = task.points, jnp.zeros(self.n_clusters, jnp.int32)

        def cold() -> tuple[Array, Array]:
            if task.given is not None:
                return task.given, none
            seeds = points.seeds(
                self.init_,
                self.n_clusters,
                jax.random.fold_in(require_key(key, self), self.max_iter),
            )
            return points.rows[seeds], seeds

        if warm is None:
            first, seeds = cold()
        else:
            can_start_cold = key is not None or task.given is not None
            earlier = (points.space.enter(warm[0]), none - 1)
            first, seeds = warm_or_cold(warm[1], earlier, cold, can_start_cold)
        units = _Units(first, first, seeds, require_key(key, self) if self.shuffle else None)
        return jax.tree.map(lambda leaf: leaf[None], running(units, first.dtype))

    def _finish(self, task: _Epochs, runs: Runs) -> KMeansModel:
        found, count = jax.tree.map(lambda leaf: leaf[0], (runs.now.values, runs.now.n_iter))
        points, units = task.points, known_value(_replay, found.now, (task, found, count))
        return KMeansModel.of(points, units, points.nearest(units), runs.info)

    def _absorb(self, model: KMeansModel, data: Data) -> KMeansModel:
        earlier = self._warm(model, data)[0]
        points = Points.of(self.metric, data.X, data.weight, earlier)
        units = points.space.enter(earlier)
        units = _present(points, units, self.final_learning_rate, jnp.arange(len(data.X)))
        labels = points.nearest(units)
        totals = model.cluster_weights + sum_by_group(points.pull, labels, len(units))
        return KMeansModel.of(points, units, labels, model.info, totals)
