"""The learner of a Gaussian mixture: its settings, its starts and its steps on a stream."""

from dataclasses import KW_ONLY
from typing import Any, Self

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from jaxlearn.clustering.em import EM, Given, work_per_iteration
from jaxlearn.clustering.expectation import smooth_moments
from jaxlearn.clustering.fixed_point import at_fixed_point
from jaxlearn.clustering.gaussians import (
    COVARIANCE_TYPES,
    Gaussians,
    Moments,
    diagonals,
    factor_shape,
    identity,
)
from jaxlearn.clustering.maximisation import VANISHED, invert, maximise, whitened_floor
from jaxlearn.clustering.mixture_model import GaussianMixtureModel, most_probable
from jaxlearn.core.batching import vmap_runs
from jaxlearn.core.cholesky import cholesky
from jaxlearn.core.clusterer import StreamClusterer, require_earlier, require_rows, warm_or_cold
from jaxlearn.core.data import Data
from jaxlearn.core.distances import matmul
from jaxlearn.core.driver import WORK_PER_STEP, Iterate, Runs, as_only_run
from jaxlearn.core.frame import Frame
from jaxlearn.core.keys import Key, require_key
from jaxlearn.core.module import (
    NON_NEGATIVE,
    POSITIVE,
    REAL,
    Setting,
    cast_floats,
    require_choice,
    require_count,
    setting,
    static,
)
from jaxlearn.core.moments import column_spreads
from jaxlearn.core.status import Info, Status, flag, worst
from jaxlearn.solvers.lloyd import partition_rows
from jaxlearn.solvers.minimisation import Minimiser, Stopping
from jaxlearn.solvers.points import Points

_SEEDINGS = {"kmeans": "k-means++", "k-means++": "k-means++", "random_from_data": "random"}
# A batch counts for its share of the stream so far, to this power (Cappé and Moulines).
_FORGETTING = 0.7


class GaussianMixture(Minimiser[GaussianMixtureModel], StreamClusterer[GaussianMixtureModel]):
    r"""A density that is a weighted sum of Gaussians, fitted by expectation-maximisation.

    .. math:: \max \sum_i w_i \log \sum_j \pi_j \, N(x_i \mid \mu_j, \Sigma_j)

    The gradient is that of EM's fixed point, in `reg_covar`, X and the weights. It holds only
    there, so under differentiation a run goes on until it arrives, for up to 20,000 iterations. If
    it does not, the status says so and the gradient is NaN. Hard assignments are held fixed.

    Args:
        n_components: The number of Gaussians.
        covariance_type: "full", "tied" (one for all), "diag" or "spherical".
        tol: A run ends when the mean log likelihood changes by less.
        reg_covar: What is added to each variance: a number, or one for each column. The default
            is 1e-6, times a column's variance where that is under 0.01.
        max_iter: The cap on each run's iterations.
        n_init: How many starts to draw. The most likely wins, of those with no collapse if any.
        init_params: Each row starts in the component of the nearest centre, from "kmeans",
            "k-means++" alone, or "random_from_data". Two or more centres need a key.
        weights_init: The weights to start from.
        means_init: The means to start from, which also stand in for those centres.
        precisions_init: The inverse covariances to start from, in the shape of the model's.
        hard: Give each row wholly to its most probable component. That is k-means with each
            cluster's own Mahalanobis distance, plus the terms for its volume and its weight that
            stop one cluster from swallowing the rest.

    Example:
        >>> X = jnp.array([[-1.0], [1.0], [18.0], [22.0]])
        >>> model = jl.GaussianMixture(2, means_init=[[0.0], [20.0]]).fit(X)
        >>> print(model.covariances.ravel().round(3), model.predict([[15.0]]))
        [1. 4.] [1]

    Dempster, Laird and Rubin (1977). `partial_fit` follows Cappé and Moulines (2009), "On-line
    expectation-maximization algorithm for latent data models".
    """

    n_components: int = static(default=1)
    _: KW_ONLY
    covariance_type: str = static(default="full")
    tol: Setting = setting(1e-3, NON_NEGATIVE, trainable=False)
    reg_covar: Setting = setting(None, NON_NEGATIVE, scalar=False)
    max_iter: int = static(default=100)
    n_init: int = static(default=1)
    init_params: str = static(default="kmeans")
    weights_init: Setting = setting(None, POSITIVE, trainable=False, scalar=False)
    means_init: Setting = setting(None, REAL, trainable=False, scalar=False)
    precisions_init: Setting = setting(None, REAL, trainable=False, scalar=False)
    hard: bool = static(default=False)

    def __check_init__(self) -> None:
        for name in ("n_components", "n_init"):
            require_count(name, getattr(self, name))
        require_choice("covariance_type", self.covariance_type, COVARIANCE_TYPES)
        require_choice("init_params", self.init_params, _SEEDINGS)

    def _admit(self, data: Data, key: Key) -> tuple[Self, Data, Int[Array, ""]]:
        learner, data, fault = super()._admit(data, key)
        factor = self._given(jnp.zeros_like(data.X[0])).factor
        indefinite = factor is not None and ~jnp.all(jnp.isfinite(factor))
        return learner, data, worst(fault, flag(Status.BAD_PRECISIONS, indefinite))

    def _resolve(self, data: Data, key: Key) -> Self:
        if self.reg_covar is not None:
            return self
        spreads = _spreads(data)
        return self.replace(reg_covar=1e-6 * jnp.where(spreads < 0.1, spreads, 1) ** 2)

    def _floor(self, spreads: Float[Array, " d"]) -> Float[Array, " d"]:
        if jnp.shape(self.reg_covar) not in ((), spreads.shape):
            raise ValueError(
                f"reg_covar must be one number, or one for each of {len(spreads)} columns."
            )
        positive = self.reg_covar > 0
        least = jnp.finfo(spreads.dtype).eps * spreads  # Keeps a collapse finite.
        return jnp.where(positive, jnp.sqrt(jnp.where(positive, self.reg_covar, 1)), least)

    def _given(self, origin: Float[Array, " d"]) -> Given:
        k, d = self.n_components, len(origin)
        shape = factor_shape(self.covariance_type, k, d)
        users_shape = {"tied": (d, d), "spherical": (k,)}.get(self.covariance_type, shape)
        expected = {"weights_init": (k,), "means_init": (k, d), "precisions_init": users_shape}
        for name, own in expected.items():
            if getattr(self, name) is not None and jnp.shape(getattr(self, name)) != own:
                raise ValueError(
                    f"{name} must have shape {own}; got {jnp.shape(getattr(self, name))}."
                )
        weights, means, precisions = lax.stop_gradient([getattr(self, own) for own in expected])
        return Given(
            None if weights is None else weights / jnp.sum(weights),
            None if means is None else means - origin[None],
            None if precisions is None else _factor_of(precisions.reshape(shape)),
        )

    def _task(self, data: Data) -> EM:
        require_rows(data, "n_components", self.n_components)
        origin, total = Frame.around(data.X, data.weight).origin, jnp.sum(data.weight)
        spreads = _spreads(lax.stop_gradient(data))
        inputs = (data.X - origin[None], data.weight / total, self._floor(spreads))
        return EM(
            *inputs,
            origin=origin,
            total_weight=total,
            spread=jnp.max(spreads),
            given=self._given(origin),
            stopping=Stopping.of(self.tol, self.max_iter, inputs),
            hard=self.hard,
        )

    def _is_brief(self, data: Data) -> bool:
        n, d = data.X.shape
        work = work_per_iteration(n, d, self.n_components, self.covariance_type)
        return self.n_init == 1 and work * self.max_iter <= 4 * WORK_PER_STEP

    def _first_means(self, task: EM, key: Key, count: int) -> Float[Array, "runs k d"]:
        if task.given.means is not None:
            return task.given.means[None]
        if self.n_components == 1:
            return matmul(task.weight, task.rows)[None, None]
        points = Points.of("euclidean", task.rows, task.weight)
        k, method = self.n_components, self.init_params

        def centres(points: Points, key: Array) -> Array:
            if method == "kmeans":
                return points.space.leave(partition_rows(points, k, key, 300).means)
            return points.space.leave(points.rows[points.seeds(_SEEDINGS[method], k, key)])

        return vmap_runs(centres, points, jax.random.split(require_key(key, self), count))

    def _cold_start(self, task: EM, key: Key, count: int) -> Iterate:
        k, kind = self.n_components, self.covariance_type

        def start(means: Array) -> Iterate:
            weights, given_means, factor = task.given
            if weights is not None and given_means is not None and factor is not None:
                return task.start(Gaussians(weights, means, invert(factor), kind), factor, False)
            # Equal spheres, so that the most probable component is the nearest.
            shape = factor_shape(kind, *means.shape)
            unit = jnp.broadcast_to(identity(jnp.zeros(shape, means.dtype)), shape)
            size, weights = task.spread, jnp.full(k, 1 / k, means.dtype)
            return task.start(Gaussians(weights, means, unit / size, kind), unit * size, True)

        return jax.vmap(start)(self._first_means(task, key, count))

    def _warm(self, model: GaussianMixtureModel, data: Data) -> tuple[Gaussians, Array, Array]:
        def form(own: GaussianMixtureModel) -> tuple:
            return *own.means.shape, own.covariance_type

        shape = (self.n_components, data.X.shape[1], self.covariance_type)
        require_earlier(model, GaussianMixtureModel, form, shape)
        gaussians, origin = cast_floats((model.gaussians, model.origin), data.X.dtype)
        return gaussians, origin, ~model.info.failed

    def _start(self, task: EM, key: Key, warm: Any) -> Iterate:
        if warm is None:
            return self._cold_start(task, key, self.n_init)
        gaussians, origin, usable = warm
        gaussians = gaussians.replace(means=gaussians.means + (origin - task.origin)[None])
        start = task.start(gaussians, invert(gaussians.whitening), False)
        return warm_or_cold(
            usable,
            as_only_run(start),
            lambda: self._cold_start(task, key, 1),
            key is not None or self.means_init is not None or self.n_components == 1,
        )

    def _finish(self, task: EM, runs: Runs) -> GaussianMixtureModel:
        found = runs.now.values
        floor = lax.stop_gradient(task.floor)
        spoiled = jnp.any(jax.vmap(lambda own: _collapsed(own, floor))(found.gaussians), axis=1)
        runs = runs.best(jnp.where(spoiled & ~jnp.all(spoiled), jnp.inf, -found.likelihood))
        found = runs.only.values
        gaussians, likelihood = at_fixed_point(task, found, runs.info.converged)
        return _model(
            gaussians,
            Data(task.rows, None, task.weight),
            runs.info,
            origin=task.origin,
            floor=task.floor,
            lower_bounds=found.record,
            lower_bound=likelihood,
            total_weight=task.total_weight,
        )

    def _absorb(self, model: GaussianMixtureModel, data: Data) -> GaussianMixtureModel:
        old, origin, _ = self._warm(model, data)
        rows, weight = data.X - origin[None], jnp.sum(data.weight)
        batch = smooth_moments(old, rows, data.weight / weight, self.hard)
        total = model.total_weight + weight
        rate = (weight / total) ** _FORGETTING
        floor = whitened_floor(old.whitening, model.floor)
        second = identity(floor) - floor
        if self.covariance_type != "tied":
            second *= old.weights.reshape(-1, *[1] * (second.ndim - 1))
        so_far = Moments(old.weights, jnp.zeros_like(old.means), second, model.lower_bound)
        moments = jax.tree.map(lambda a, b: (1 - rate) * a + rate * b, so_far, batch)
        return _model(
            maximise(old, invert(old.whitening), moments, model.floor)[0],
            data.replace(X=rows),
            model.info,
            origin=origin,
            floor=model.floor,
            lower_bounds=model.lower_bounds,
            lower_bound=moments.log_likelihood,
            total_weight=total,
        )


def _spreads(data: Data) -> Float[Array, " d"]:
    """The columns' standard deviations. A constant column takes the largest, or else 1."""
    spreads = column_spreads(data.X, data.weight)
    return jnp.where(spreads > 0, spreads, jnp.where(jnp.max(spreads) > 0, jnp.max(spreads), 1))


def _factor_of(precisions: Array) -> Array:
    """The covariances' lower Cholesky factors, or NaN unless `precisions` are positive definite."""
    if precisions.ndim == 2:
        return lax.rsqrt(precisions)
    backwards = vmap_runs(lambda _, own: cholesky((own + own.T)[::-1, ::-1] / 2), None, precisions)
    return invert(backwards[:, ::-1, ::-1].mT)


def _collapsed(gaussians: Gaussians, floor: Float[Array, " d"]) -> Bool[Array, " k"]:
    """Where the floor is all but the whole of the variance, in every direction."""
    shares = jnp.mean(diagonals(whitened_floor(gaussians.whitening, floor)), axis=1)
    return (shares > 1 - 1e-4) | (gaussians.weights <= 2 * VANISHED)


def _model(gaussians: Gaussians, data: Data, info: Info, **rest: Any) -> GaussianMixtureModel:
    collapsed = _collapsed(gaussians, rest["floor"])
    finite = jnp.isfinite(sum(jnp.sum(leaf) * 0 for leaf in jax.tree.leaves(gaussians)))
    faults = flag(Status.COLLAPSED, jnp.any(collapsed)), flag(Status.OVERFLOW, ~finite)
    return GaussianMixtureModel(
        gaussians,
        collapsed=collapsed,
        labels=jnp.where(data.weight > 0, most_probable(gaussians, data.X), -1),
        info=info.replace(status=worst(info.status, *faults)),
        **rest,
    )
