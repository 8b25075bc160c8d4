"""Competitive learning: each row in turn pulls the nearest unit towards itself."""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxlearn.clustering.centres import CentresLearner, KMeansModel
from jaxlearn.core.clusterer import StreamClusterer
from jaxlearn.core.data import Data
from jaxlearn.core.driver import Iterate, Runs
from jaxlearn.core.keys import Key, require_key
from jaxlearn.core.module import (
    RATE,
    Setting,
    require_choice,
    require_count,
    setting,
    static,
)
from jaxlearn.core.moments import sum_by_group
from jaxlearn.core.tight_loops import entry, with_entry
from jaxlearn.solvers.online import Passes, as_repeats, geometric, repeated_rate
from jaxlearn.solvers.points import Points


class _Instar(Passes):
    """`given` is the start, if it is not drawn."""

    points: Points
    given: Float[Array, "k d"] | None
    rates: Float[Array, " passes"]

    def cold_units(self, drawn: Int[Array, " k"]) -> Array:
        return self.points.rows[drawn] if self.given is None else self.given

    def items(self, number: Array) -> tuple[Array, Array]:
        return self.points.rows, repeated_rate(self.rates[number], as_repeats(self.points.pull))

    def learn(self, units: Array, item: tuple[Array, Array], number: Array) -> Array:
        row, rate = item
        winner = jnp.argmin(jnp.sum(jnp.square(units - row[None]), axis=1))
        own = entry(units, winner)
        moved = self.points.space.project((own + rate * (row - own))[None])[0]
        return with_entry(units, winner, moved)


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

    @property
    def _goes_on(self) -> bool:
        return True

    def _task(self, data: Data) -> _Instar:
        self._check_shapes(data)
        points = Points.of(self.metric, data.X, data.weight)
        rates = geometric(self.learning_rate, self.final_learning_rate, self.max_iter)
        given = None if self._draws_start else points.space.enter(self.init_)
        return _Instar(points, given, rates, max_iter=self.max_iter)

    def _start(self, task: _Instar, key: Key, warm: Any) -> Iterate:
        seeds = jnp.zeros(self.n_clusters, jnp.int32)
        lacks_key = self._draws_start and key is None and warm is not None
        if self._draws_start and not lacks_key:
            own = jax.random.fold_in(require_key(key, self), self.max_iter)
            seeds = task.points.seeds(self.init_, self.n_clusters, own)
        earlier = warm and (task.points.space.enter(warm[0]), warm[1] | lacks_key)
        return task.start(seeds, earlier, require_key(key, self) if self.shuffle else None)

    def _finish(self, task: _Instar, runs: Runs) -> KMeansModel:
        points, units = task.points, task.learnt(runs)
        return KMeansModel.of(points, units, points.nearest(units), runs.info)

    def _absorb(self, model: KMeansModel, data: Data) -> KMeansModel:
        earlier = self._warm(model, data)[0]
        points = Points.of(self.metric, data.X, data.weight, earlier)
        rule = _Instar(points, None, self.final_learning_rate[None], max_iter=1)
        units = rule.epoch(points.space.enter(earlier), jnp.int32(0), None)
        labels = points.nearest(units)
        totals = model.cluster_weights + sum_by_group(points.pull, labels, len(units))
        return KMeansModel.of(points, units, labels, model.info, totals)
