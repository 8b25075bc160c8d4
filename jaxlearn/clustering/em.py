"""EM for a Gaussian mixture, as a task for the driver."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxlearn.clustering.expectation import quick_moments
from jaxlearn.clustering.gaussians import Gaussians, diagonals
from jaxlearn.clustering.maximisation import invert, maximise, whitened_floor
from jaxlearn.core.distances import matmul
from jaxlearn.core.driver import WORK_PER_STEP, Iterate, repeat, running
from jaxlearn.core.module import Module, static
from jaxlearn.core.status import Status, flag, worst
from jaxlearn.solvers.minimisation import Stopping

# In the mean log likelihood, and in a component's standard deviations.
_GRAVE_FALL, _GRAVE_BLUR = 0.25, 5e-3


def work_per_iteration(n: int, d: int, k: int, covariance_type: str) -> int:
    """In multiplications, or their worth of time."""
    return n * (k + 4) * (d * (d if covariance_type in ("full", "tied") else 4) + 128)


class Given(NamedTuple):
    """The parts of the start that the user gave. `factor` is of the covariances."""

    weights: Array | None
    means: Array | None
    factor: Array | None


class Estimate(NamedTuple):
    """Where a run stands.

    Attributes:
        factor: The inverse of the components' whitening.
        rough: Whether only the means are known, so that the next iteration completes the start.
        step: The last update.
        likelihood: The mean log likelihood before it.
        record: The same for each iteration, and then NaN.
    """

    gaussians: Gaussians
    factor: Array
    rough: Bool[Array, ""]
    step: Float[Array, " parameters"]
    likelihood: Float[Array, ""]
    record: Float[Array, " iterations"]


class EM(Module):
    """A run for each restart, on rows whose weights sum to 1.

    Attributes:
        floor: The square root of what is added to each variance.
        origin: What was subtracted from the rows.
        spread: The largest standard deviation of a column.
    """

    rows: Float[Array, "n d"]
    weight: Float[Array, " n"]
    floor: Float[Array, " d"]
    origin: Float[Array, " d"]
    total_weight: Float[Array, ""]
    spread: Float[Array, ""]
    given: Given
    stopping: Stopping
    hard: bool = static()

    vectorises = True

    @property
    def max_iter(self) -> Array:
        """The cap on each run's iterations."""
        return self.stopping.max_iter

    def start(self, gaussians: Gaussians, factor: Array, rough: Array | bool) -> Iterate:
        """One run."""
        dtype, record = self.rows.dtype, self.stopping.blank_record()
        step = jnp.zeros(sum(leaf.size for leaf in jax.tree.leaves(gaussians)), dtype)
        lowest = jnp.array(-jnp.inf, dtype)
        return running(Estimate(gaussians, factor, jnp.bool(rough), step, lowest, record), dtype)

    def step(self, member: Int[Array, ""], now: Iterate) -> Iterate:
        """Take a fraction of a second's iterations."""
        k, d = now.values.gaussians.means.shape
        work = work_per_iteration(len(self.rows), d, k, now.values.gaussians.covariance_type)
        count = 1 if self.stopping.by_hand else max(1, WORK_PER_STEP // work)
        return repeat(self._iterate, now, jnp.minimum(now.n_iter + count, self.max_iter))

    def _iterate(self, now: Iterate) -> Iterate:
        old = now.values
        floor = diagonals(whitened_floor(old.gaussians.whitening, self.floor))
        moments = quick_moments(old.gaussians, self.rows, self.weight, old.rough | self.hard, floor)
        gaussians, factor, step = maximise(old.gaussians, old.factor, moments, self.floor)
        gaussians, factor = self._with_given(gaussians, factor, old.rough)
        likelihood = jnp.where(old.rough, -jnp.inf, moments.log_likelihood)
        distance = self._distance(old, likelihood, step)
        noted = jnp.where(old.rough, jnp.nan, likelihood)
        record = old.record.at[now.n_iter].set(noted, mode="drop")
        new = Estimate(gaussians, factor, jnp.bool(False), step, likelihood, record)
        status = flag(Status.RUNNING, (distance >= self.stopping.tol) & (distance > 0))
        status = worst(status, flag(Status.SINGULAR, self._is_lost(now, likelihood)))
        return Iterate(new, status, now.n_iter + ~old.rough, distance)

    def _is_lost(self, now: Iterate, likelihood: Array) -> Bool[Array, ""]:
        """Whether the likelihood fell, with a component so thin that rounding is the cause."""
        old, eps = now.values, jnp.finfo(likelihood.dtype).eps
        blur = (
            eps * self.spread * len(self.floor) ** 0.5 * jnp.max(jnp.abs(old.gaussians.whitening))
        )
        return (now.n_iter > 1) & (likelihood < old.likelihood - _GRAVE_FALL) & (blur > _GRAVE_BLUR)

    def _distance(self, old: Estimate, likelihood: Array, step: Array) -> Float[Array, ""]:
        """The change in the likelihood, or for a derivative, the squared distance still to go."""
        change = jnp.where(old.rough, jnp.inf, jnp.abs(likelihood - old.likelihood))
        # A small change is lost in the likelihood's rounding, and the step tells it instead. EM
        # does not turn back, so a step that does is rounding too.
        blurred = change < 8 * jnp.finfo(change.dtype).eps * (4 + jnp.abs(likelihood))
        onward, last = matmul(step, old.step), matmul(old.step, old.step)
        gain = matmul(step, step) * (onward > 0)
        # Steps that shrink by this ratio each time have gain / (1 - ratio)² still to go. A plateau
        # has small steps too, but they do not shrink.
        ratio = jnp.clip(onward / jnp.where(last > 0, last, 1), 0, 1)
        ahead = jnp.where(gain > 0, gain / jnp.square(1 - ratio), 0)
        settled = jnp.where(onward > 0, ahead, jnp.where(blurred, 0, jnp.inf))
        plain = jnp.where(blurred, gain, change)
        return jnp.where(self.stopping.polishes, settled, plain) + 0 * gain

    def _with_given(self, found: Gaussians, factor: Array, rough: Array) -> tuple[Gaussians, Array]:
        def choose(given: Array | None, own: Array) -> Array:
            return own if given is None else jnp.where(rough, given, own)

        weights = choose(self.given.weights, found.weights)
        found = found.replace(weights=weights, means=choose(self.given.means, found.means))
        if self.given.factor is None:
            return found, factor
        factor = choose(self.given.factor, factor)
        return found.replace(whitening=invert(factor)), factor
