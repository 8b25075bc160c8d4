"""Several balls in one version space, in float64: their start, their rounds, and their mean."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.scipy.linalg import cho_solve
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from jaxlearn.core.batching import one_by_one_on_cpu, vmap_runs
from jaxlearn.core.cholesky import cholesky
from jaxlearn.core.distances import inner_products, matmul, safe_sqrt
from jaxlearn.core.driver import Iterate, repeat, running
from jaxlearn.core.implicit import implicit_solution, known_value
from jaxlearn.core.status import Status, flag, worst
from jaxlearn.version_space import newton
from jaxlearn.version_space.flight import Ball, fly
from jaxlearn.version_space.learner import Plane, plane_of
from jaxlearn.version_space.propagation import bayes_point
from jaxlearn.version_space.walls import ROUGH_ROUNDING, Space, is_singular, strayed, unit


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
    seed: Array
    balls: Ball
    samples: Float[Array, "rounds balls m"]
    # The share of the time for which the cap on bounces let the balls fly, summed over rounds.
    flown: Float[Array, ""]


def begin(n_balls: int, n_rounds: int, space: Space, key: PRNGKeyArray) -> Iterate:
    """Put every ball at the analytic centre. The values are a `Root` and the game."""
    normals, live = space.normals(), space.live
    center, (root, indefinite) = newton.find_center(normals, live), square_root(normals)
    # A standard normal vector's length is near the root of its dimension.
    dimension = jnp.sum(jnp.any(root.matrix != 0, axis=0)) - jnp.sum(~live)
    start = matmul(normals, unit(normals, center.values * live)) * jnp.sqrt(
        jnp.maximum(dimension, 1)
    )
    zeros = jnp.zeros((n_rounds, n_balls, len(live)), start.dtype)
    seed = jax.random.bits(key, (2,), jnp.uint32)
    balls = Ball(zeros[0] + start[None], zeros[0], zeros[0])
    now = running((root, _Game(center.values, seed, balls, zeros, zeros[0, 0, 0])), start.dtype)
    return now._replace(
        status=worst(now.status, center.status, flag(Status.INDEFINITE, indefinite))
    )


def advance(max_iter: int | None, space: Space, root: Root, now: Iterate, until: Array) -> Iterate:
    """Play rounds. In each, every ball flies with new velocities and leaves one sample."""
    normals, live = space.normals(), space.live
    n_rounds, n_balls, m = now.values.samples.shape
    n_flights = max(1, 256 // m)  # In few dimensions a flight is cheap, and says little.
    max_bounces = jnp.int32(max_iter or max(min((1 << 23) // m, 1 << 17), 1 << 15, 4 * m))

    def fly_ball(shared: tuple, own: tuple) -> tuple[Ball, Array]:
        (normals, live), (ball, velocities, times) = shared, own
        return fly(normals, live, ball, velocities, times, max_bounces)

    def play_round(now: Iterate) -> Iterate:
        game = now.values
        key = jax.random.fold_in(
            jax.random.wrap_key_data(game.seed, impl="threefry2x32"), now.n_iter
        )
        draws = jax.random.normal(key, (n_balls * n_flights, m + 1), jnp.float32).astype(
            normals.dtype
        )
        velocities = inner_products(draws[:, 1:], root.matrix) * live[None]
        times = jnp.pi / 2 + jnp.tanh(draws[:, 0]) * jnp.pi / 4
        own = (game.balls, velocities.reshape(n_balls, -1, m), times.reshape(n_balls, -1))
        balls, flown = vmap_runs(fly_ball, (normals, live), own, among_devices=True)
        game = game._replace(
            balls=balls,
            flown=game.flown + jnp.mean(flown),
            samples=game.samples.at[now.n_iter].set(balls.distances),
        )
        left = n_rounds - 1 - now.n_iter
        distance = jnp.where(jnp.isnan(jnp.sum(balls.integral)), jnp.nan, left / n_rounds)
        cut_short = flag(Status.MAX_ITER, game.flown < n_rounds / 4)
        status = worst(flag(Status.RUNNING, left > 0), cut_short)
        return Iterate(game, status, now.n_iter + 1, distance.astype(normals.dtype))

    return repeat(play_round, now, until)


def _smooth_twin(inputs: tuple) -> Array:
    """The Bayes point by propagation, plus the path's departure from it.

    That departure keeps its distances from the walls. Its coefficients are large and cancel, so
    holding them fixed instead would swamp the derivative.
    """
    normals, center, live, mean, root = inputs
    point = unit(normals, bayes_point(normals, center) * live)
    departure = lax.stop_gradient(mean - point)
    departure = implicit_solution(
        lambda beta, given: matmul(given[0], beta) - given[1],
        lambda _, given, right: _coefficients(given[2], right[:, None])[:, 0],
        departure,
        (normals, lax.stop_gradient(matmul(normals, departure)), root),
    )
    return point + departure


def planes(space: Space, root: Root, game: _Game) -> tuple[Plane, Plane, Array]:
    """The mean, the samples, and the mean's standard error as an angle."""
    normals, live, n_balls = space.normals(), space.live, len(game.balls.integral)
    fixed_space, fixed = lax.stop_gradient((space, normals))
    integrals = jnp.where(
        jnp.any(game.balls.integral != 0), game.balls.integral, game.balls.distances
    )
    distances = jnp.concatenate([integrals, game.samples.reshape(-1, len(live))]).T * live[:, None]
    betas = _coefficients(root, distances) * live[:, None]
    mean = unit(fixed, jnp.sum(betas[:, :n_balls], axis=1))

    beta = known_value(_smooth_twin, mean, (normals, game.center, live, mean, root))
    offsets = jax.vmap(unit, (None, 1))(fixed, betas[:, :n_balls]) - mean[None]
    spread = safe_sqrt(jnp.sum(offsets * matmul(offsets, fixed)) / (n_balls * (n_balls - 1)))
    return (
        plane_of(space, normals, beta, strayed(fixed, mean, live)),
        plane_of(fixed_space, fixed, betas[:, n_balls:]),
        jnp.where(game.flown > 0, jnp.degrees(2 * jnp.arcsin(jnp.minimum(spread / 2, 1))), jnp.nan),
    )
