"""EM for a Gaussian mixture, as a task for the driver, and the derivative of its fixed point."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxlearn.clustering.expectation import quick_moments, smooth_moments
from jaxlearn.clustering.gaussians import Gaussians, diagonals, identity, times
from jaxlearn.clustering.maximisation import VANISHED, invert, maximise, propose, whitened_floor
from jaxlearn.core.distances import matmul
from jaxlearn.core.driver import WORK_PER_STEP, Iterate, repeat, running
from jaxlearn.core.implicit import implicit_solution, known_value
from jaxlearn.core.module import Module, static
from jaxlearn.core.status import Status, flag

_LONGEST_RECORD = 1000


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
        cap: The user's cap on iterations.
        polishes: Whether a derivative is wanted. It holds at the fixed point, which the usual
            tolerance stops far short of.
    """

    rows: Float[Array, "n d"]
    weight: Float[Array, " n"]
    floor: Float[Array, " d"]
    origin: Float[Array, " d"]
    total_weight: Float[Array, ""]
    spread: Float[Array, ""]
    given: Given
    tol: Float[Array, ""]
    polishes: Bool[Array, ""]
    cap: int = static()
    hard: bool = static()
    by_hand: bool = static(default=False)

    vectorises = True

    @property
    def max_iter(self) -> Array:
        """The cap on each run's iterations."""
        return jnp.where(self.polishes, max(self.cap, 20_000), self.cap)

    def start(self, gaussians: Gaussians, factor: Array, rough: Array | bool) -> Iterate:
        """One run."""
        dtype = self.rows.dtype
        record = jnp.full(min(self.cap, _LONGEST_RECORD), jnp.nan, dtype)
        step = jnp.zeros(sum(leaf.size for leaf in jax.tree.leaves(gaussians)), dtype)
        lowest = jnp.array(-jnp.inf, dtype)
        return running(Estimate(gaussians, factor, jnp.bool(rough), step, lowest, record), dtype)

    def step(self, member: Int[Array, ""], now: Iterate) -> Iterate:
        """Take a fraction of a second's iterations."""
        k, d = now.values.gaussians.means.shape
        work = work_per_iteration(len(self.rows), d, k, now.values.gaussians.covariance_type)
        count = 1 if self.by_hand else max(1, WORK_PER_STEP // work)
        return repeat(self._iterate, now, jnp.minimum(now.n_iter + count, self.max_iter))

    def _iterate(self, now: Iterate) -> Iterate:
        old = now.values
        floor = diagonals(whitened_floor(old.gaussians.whitening, self.floor))
        moments = quick_moments(old.gaussians, self.rows, self.weight, old.rough | self.hard, floor)
        gaussians, factor, step = maximise(old.gaussians, old.factor, moments, self.floor)
        gaussians, factor = self._with_given(gaussians, factor, old.rough)
        likelihood = jnp.where(old.rough, -jnp.inf, moments.log_likelihood)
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
        change = jnp.where(self.polishes, settled, jnp.where(blurred, gain, change)) + 0 * gain
        tol = jnp.where(self.polishes, jnp.minimum(self.tol, 1e-10), self.tol)
        record = old.record.at[now.n_iter].set(
            jnp.where(old.rough, jnp.nan, likelihood), mode="drop"
        )
        new = Estimate(gaussians, factor, jnp.bool(False), step, likelihood, record)
        status = flag(Status.RUNNING, (change >= tol) & (change > 0))
        return Iterate(new, status, now.n_iter + ~old.rough, change)

    def _with_given(self, found: Gaussians, factor: Array, rough: Array) -> tuple[Gaussians, Array]:
        def choose(given: Array | None, own: Array) -> Array:
            return own if given is None else jnp.where(rough, given, own)

        weights, means = (
            choose(self.given.weights, found.weights),
            choose(self.given.means, found.means),
        )
        found = found.replace(weights=weights, means=means)
        if self.given.factor is None:
            return found, factor
        factor = choose(self.given.factor, factor)
        return found.replace(whitening=invert(factor)), factor

    def fixed_point(self, found: Estimate, reached: Bool[Array, ""]) -> tuple[Gaussians, Array]:
        """The components and likelihood that were `found`, with the derivatives of a fixed point.

        Those are NaN unless one was `reached`: elsewhere the formula can have any sign and size.
        """
        inputs = (found.gaussians, found.factor, self.rows, self.weight, self.floor)
        hard = self.hard

        def residual(offsets: tuple, inputs: tuple) -> tuple:
            anchor, factor, rows, weight, floor = inputs
            gaussians = _moved(anchor, factor, offsets)
            new = propose(gaussians, smooth_moments(gaussians, rows, weight, hard), floor)
            scales, alive = _scales(anchor), (anchor.weights > VANISHED)[:, None]
            stretch = identity(new.covariances) - new.covariances
            if stretch.ndim == 3:
                stretch = jnp.tril(stretch, -1) + stretch * identity(stretch) / 2
                stretch = jnp.triu(offsets[2], 1) - stretch * scales[2]
            else:
                stretch = -stretch * scales[2] / 2
            return (
                jnp.log(gaussians.weights / new.weights) * scales[0],
                jnp.where(alive, -new.means * scales[1], offsets[1]),
                stretch,
            )

        own = found.gaussians
        zeros = tuple(map(jnp.zeros_like, (own.weights, own.means, own.whitening)))
        offsets = implicit_solution(residual, None, zeros, inputs, near_identity=True)
        spoiler = jnp.where(reached, 1, jnp.nan)
        offsets = known_value(
            lambda own: tuple(x * own[1] for x in own[0]), zeros, (offsets, spoiler)
        )
        gaussians = _moved(own, found.factor, offsets)

        def likelihood(inputs: tuple[Gaussians, Array, Array]) -> Array:
            return smooth_moments(*inputs, hard).log_likelihood

        return gaussians, known_value(
            likelihood, found.likelihood, (gaussians, self.rows, self.weight)
        )


def _scales(gaussians: Gaussians) -> tuple[Array, Array, Array]:
    """Factors that make offsets count as the Fisher metric counts them, where EM contracts."""
    root = jnp.sqrt(jnp.maximum(gaussians.weights, 1e-4))
    shared = len(gaussians.whitening) < len(root)
    stretch = jnp.ones_like(root[:1]) if shared else root
    return root, root[:, None], stretch.reshape(-1, *[1] * (gaussians.whitening.ndim - 1))


def _moved(gaussians: Gaussians, factor: Array, offsets: tuple) -> Gaussians:
    """The components after `offsets` to their log weights, whitened means and whitening."""
    weights, means, stretch = (a / b for a, b in zip(offsets, _scales(gaussians), strict=True))
    whitening = gaussians.whitening
    change = matmul(jnp.tril(stretch), whitening) if whitening.ndim == 3 else stretch * whitening
    return gaussians.replace(
        weights=gaussians.weights * jnp.exp(weights),
        means=gaussians.means + times(factor, means),
        whitening=whitening + change,
    )
