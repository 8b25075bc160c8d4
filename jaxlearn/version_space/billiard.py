"""The Bayes point machine that plays billiards in version space."""

from dataclasses import KW_ONLY
from functools import partial
from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import lax
from jax.scipy.linalg import cho_solve
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from jaxlearn.core.batching import one_by_one_on_cpu, vmap_runs
from jaxlearn.core.distances import inner_products, matmul, safe_sqrt
from jaxlearn.core.driver import Iterate, Runs, repeat, running
from jaxlearn.core.float64 import in_float64, rounded
from jaxlearn.core.implicit import known_value
from jaxlearn.core.module import frozen, require_count, static
from jaxlearn.core.status import Status, flag, worst
from jaxlearn.kernels.expansion import Expansion
from jaxlearn.solvers import pairs
from jaxlearn.version_space import newton
from jaxlearn.version_space.flight import Ball, fly
from jaxlearn.version_space.learner import (
    Plane,
    Search,
    Searcher,
    plane_of,
    wide_iterate,
    wide_step,
)
from jaxlearn.version_space.model import Tail, VersionSpaceModel, map_scores, trimmed_tail
from jaxlearn.version_space.propagation import bayes_point
from jaxlearn.version_space.walls import ROUGH_ROUNDING, Space, cholesky, is_singular, unit


class Root(NamedTuple):
    """A matrix whose product with its transpose is N: a Cholesky factor, or scaled eigenvectors."""

    matrix: Float[Array, "m m"]
    triangular: Bool[Array, ""]


def square_root(normals: Float[Array, "m m"]) -> tuple[Root, Bool[Array, ""]]:
    """A root of N, and whether N is indefinite, so that it has none."""

    def by_eigenvectors() -> tuple[Array, Array]:
        values, vectors = jnp.linalg.eigh(normals)
        noise = jnp.maximum(len(values) * jnp.finfo(values.dtype).eps * values[-1], -2 * values[0])
        root = vectors * jnp.sqrt(jnp.where(values > noise, values, 0))[None]
        return root, values[0] < -ROUGH_ROUNDING * values[-1]

    factor = cholesky(normals)
    singular = is_singular(factor)
    root, indefinite = lax.cond(singular, by_eigenvectors, lambda: (factor, jnp.array(False)))
    return Root(root, ~singular), indefinite


@one_by_one_on_cpu
def _coefficients(root: Root, distances: Float[Array, "m k"]) -> Float[Array, "m k"]:
    """The beta that have these distances from the walls."""

    def by_eigenvectors() -> Array:
        values = jnp.sum(root.matrix**2, axis=0)[:, None]
        along = matmul(root.matrix.T, distances) / jnp.where(values > 0, values, 1) ** 2
        return matmul(root.matrix, along)

    return lax.cond(
        root.triangular, lambda: cho_solve((root.matrix, True), distances), by_eigenvectors
    )


class _Game(NamedTuple):
    center: Float[Array, " m"]
    key: Array
    balls: Ball
    samples: Float[Array, "rounds balls m"]


def _begin(n_balls: int, n_rounds: int, space: Space, key: PRNGKeyArray) -> Iterate:
    normals, live = space.normals(), space.live
    center, (root, indefinite) = newton.find_center(normals, live), square_root(normals)
    # A standard normal vector's length is near the root of its dimension.
    dimension = jnp.sum(jnp.any(root.matrix != 0, axis=0)) - jnp.sum(~live)
    start = matmul(normals, unit(normals, center.values * live)) * jnp.sqrt(
        jnp.maximum(dimension, 1)
    )
    zeros = jnp.zeros((n_rounds, n_balls, len(live)), start.dtype)
    balls = Ball(zeros[0] + start[None], zeros[0], zeros[0])
    now = running((root, _Game(center.values, jax.random.key_data(key), balls, zeros)), start.dtype)
    return now._replace(
        status=worst(now.status, center.status, flag(Status.INDEFINITE, indefinite))
    )


def _advance(space: Space, root: Root, now: Iterate, until: Array) -> Iterate:
    normals, live = space.normals(), space.live
    n_rounds, n_balls, m = now.values.samples.shape
    n_flights = max(1, 256 // m)  # In few dimensions a flight is cheap, and says little.
    max_bounces = jnp.int32(min(64 * n_flights * m, max(32_768, 4 * m)))

    def fly_ball(shared: tuple, own: tuple) -> Ball:
        return fly(shared[0], shared[1], *own, max_bounces)[0]

    def play_round(now: Iterate) -> Iterate:
        game = now.values
        key = jax.random.fold_in(jax.random.wrap_key_data(game.key), now.n_iter)
        draws = jax.random.normal(key, (n_balls * n_flights, m + 1), jnp.float32).astype(
            normals.dtype
        )
        velocities = inner_products(draws[:, 1:], root.matrix) * live[None]
        times = jnp.pi / 2 + jnp.tanh(draws[:, 0]) * jnp.pi / 4
        own = (game.balls, velocities.reshape(n_balls, -1, m), times.reshape(n_balls, -1))
        balls = vmap_runs(fly_ball, (normals, live), own)
        game = game._replace(balls=balls, samples=game.samples.at[now.n_iter].set(balls.distances))
        left = n_rounds - 1 - now.n_iter
        distance = jnp.where(jnp.isnan(jnp.sum(balls.integral)), jnp.nan, left / n_rounds)
        return Iterate(
            game, flag(Status.RUNNING, left > 0), now.n_iter + 1, distance.astype(normals.dtype)
        )

    return repeat(play_round, now, until)


def _planes(space: Space, root: Root, game: _Game) -> tuple[Plane, Plane, Array]:
    """The mean, the samples, and the mean's standard error as an angle."""
    normals, live, n_balls = space.normals(), space.live, len(game.balls.integral)
    fixed_space, fixed = lax.stop_gradient((space, normals))
    integrals = jnp.where(
        jnp.any(game.balls.integral != 0), game.balls.integral, game.balls.distances
    )
    distances = jnp.concatenate([integrals, game.samples.reshape(-1, len(live))]).T * live[:, None]
    betas = _coefficients(root, distances) * live[:, None]
    mean = unit(fixed, jnp.sum(betas[:, :n_balls], axis=1))

    def smooth_twin(inputs: tuple) -> Array:
        normals, center, live = inputs
        return unit(normals, bayes_point(normals, center) * live)

    beta = known_value(smooth_twin, mean, (normals, game.center, live))
    outside = jnp.any(live & (matmul(fixed, mean) <= 0))
    offsets = jax.vmap(unit, (None, 1))(fixed, betas[:, :n_balls]) - mean[None]
    spread = safe_sqrt(jnp.sum(offsets * matmul(offsets, fixed)) / (n_balls * (n_balls - 1)))
    return (
        plane_of(space, normals, beta, flag(Status.THIN_VERSION_SPACE, outside)),
        plane_of(fixed_space, fixed, betas[:, n_balls:]),
        jnp.degrees(2 * jnp.arcsin(jnp.minimum(spread / 2, 1))),
    )


class BilliardModel(VersionSpaceModel):
    """A fitted `BilliardBayesPointMachine`: the mean of the balls' paths, and points on them.

    Attributes:
        angular_error: For each pair of classes, the standard error of the mean's direction, in
            degrees, from the disagreement between the balls. It falls as one over the root of
            `n_balls` times `n_samples`.
    """

    angular_error: Float[Array, " pairs"] = frozen()
    samples: tuple[Expansion, Array, Tail | None] = frozen()

    def _predict_proba(self, X: Array) -> Array:
        def shares(scores: Float[Array, "n pairs samples"]) -> Array:
            n, count, n_samples = scores.shape
            scores = scores.swapaxes(0, 1).reshape(count, -1)
            # A state that is finished early has samples yet to take, whose scores are all 0.
            taken = jnp.any(scores != 0, axis=0)[:, None]
            if count == 1:
                votes = jnp.stack([scores[0] < 0, scores[0] > 0], axis=1)
            else:
                tally = pairs.tally(scores, self.present)
                votes = jax.nn.one_hot(jnp.argmax(tally, axis=1), len(self.present), dtype=bool)
            votes = jnp.sum((votes & taken).reshape(n, n_samples, -1), axis=1, dtype=X.dtype)
            votes = jnp.where(jnp.any(votes > 0, axis=1, keepdims=True), votes, self.present[None])
            return votes / jnp.sum(votes, axis=1, keepdims=True)

        return map_scores(*lax.stop_gradient((*self.samples, X)), shares)

    def predict_proba(self, X: Any) -> Float[Array, "n k"]:
        """The share of the samples that vote for each of `classes`. Its gradient is 0.

        `predict` follows the mean, so near a tie it may differ from the largest share.
        """
        return self._answer("_predict_proba", X)

    def _trimmed(self) -> Self:
        expansion, bias, tail = self.samples
        return super()._trimmed().replace(samples=(expansion.trimmed(), bias, trimmed_tail(tail)))


class BilliardBayesPointMachine(Searcher[BilliardModel]):
    r"""The centre of mass of version space, as the mean path of balls that bounce inside it.

    Independent balls start at the analytic centre, fly on great circles, and get a new direction
    after about a quarter turn. Their disagreement is the model's `angular_error`, and points on
    their paths vote in `predict_proba`. It needs a key, and works with a singular kernel matrix.
    After a set-up of :math:`O(n^3)`, a sample costs about n bounces of :math:`O(n)` each.

    The gradient is that of the Bayes point itself, which the path only estimates, as expectation
    propagation gives it at its fixed point. It has no sampling noise and a small bias, is of first
    order only, and costs about 20 factorisations. It reaches `ridge`, `bias`, the kernel, X and
    the positive weights. Finite differences of one path are mostly noise.

    Args:
        kernel: The kernel. The default is `RBF` with gamma "scale".
        ridge: The softness of the margin. 0 is hard.
        bias: The constant that is added to the kernel.
        n_balls: The number of balls.
        n_samples: The number of samples from each ball. The length of its path grows with it.
        classes: The labels, or their count. Needed when y is traced.
        class_weight: A dict by label, a number for each class, or "balanced".

    Example:
        >>> X, y = [[0.0], [1.0], [3.0], [4.0]], [0, 0, 1, 1]
        >>> model = jl.BilliardBayesPointMachine(ridge=0.0).fit(X, y, key=jax.random.key(0))
        >>> print(model.predict_proba([[0.0], [2.0]]).round(1), model.angular_error < 1)
        [[1.  0. ]
         [0.5 0.5]] [ True]

    Ruján, *Playing billiards in version space* (1997). Herbrich, Graepel and Campbell, *Bayes
    point machines* (2001). Pakman and Paninski, *Exact Hamiltonian Monte Carlo for truncated
    multivariate Gaussians* (2014).
    """

    _: KW_ONLY
    n_balls: int = static(default=8)
    n_samples: int = static(default=32)

    _is_random: ClassVar[bool] = True

    def __check_init__(self) -> None:
        require_count("n_balls", self.n_balls, least=2)
        require_count("n_samples", self.n_samples)

    @property
    def _cap(self) -> int:
        return self.n_samples

    def _work(self, m: int) -> int:
        return min(4 * self.n_balls * m * m, 1 << 29)  # A step forms N again.

    def _begin_pair(self, space: Space, key: Any, guess: Array | None) -> Iterate:
        return wide_iterate(partial(_begin, self.n_balls, self.n_samples), space, key)

    def _advance(self, space: Space, matrix: Any, now: Iterate, until: Array) -> Iterate:
        return wide_step(_advance, space, now, until)

    def _plane(self, space: Space, now: Iterate) -> Any:
        return in_float64(_planes, space, *now.values)

    def _finish(self, task: Search, runs: Runs) -> BilliardModel:
        means, samples, error = task.spaces.map(self._plane, runs.now)
        return BilliardModel(
            **task.spaces.parts(means, runs.info),
            angular_error=rounded(error),
            samples=lax.stop_gradient(task.spaces.store(samples)),
        )
