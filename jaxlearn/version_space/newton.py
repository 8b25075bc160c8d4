r"""The analytic centre of a cone, by Newton's method in float64.

It minimises :math:`\tfrac12 \beta^T N \beta - \sum_i w_i \log \beta_i`, which needs neither a start
inside the cone nor an inverse of N. At the minimum, :math:`\beta_i d_i = w_i` with d = N beta.
"""

import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy.linalg import cho_solve
from jaxtyping import Array, Bool, Float

from jaxlearn.core.cholesky import cholesky
from jaxlearn.core.distances import matmul
from jaxlearn.core.driver import Iterate, repeat, running
from jaxlearn.core.implicit import implicit_solution
from jaxlearn.core.status import Status, flag, worst
from jaxlearn.version_space.walls import ROUGH_ROUNDING, leaves_no_room

TOL, MAX_ITER = 1e-8, 100
_STEP_SIZES = 2.0 ** np.r_[np.arange(4, -8, -1) / 4, -2:-22:-2]


def _factor(normals: Array, beta: Array, weight: Array) -> Array:
    """Factor the Hessian in relative changes of beta. No eigenvalue is below every weight."""
    return cholesky(normals * (beta[:, None] * beta[None]) + jnp.diag(weight))


def _step(normals: Array, weight: Array, start: Array, residual: Array) -> Array:
    """A Newton step. On many rows a few more reuse its factor, and cost little beside it."""
    factor = _factor(normals, start, weight)

    def descend(_: Array, now: tuple[Array, Array]) -> tuple[Array, Array]:
        """Move by the length, among a few, that lowers the objective most."""
        beta, distances = now
        downhill = weight / beta - distances
        change = start * cho_solve((factor, True), start * downhill)
        z, pull = change / beta, matmul(normals, change)
        slope, curvature = jnp.sum(downhill * change), jnp.sum(change * pull)
        sizes = jnp.minimum(_STEP_SIZES, 0.99 / jnp.maximum(jnp.max(-z), 1e-3))
        moves = sizes[:, None] * z[None]
        barrier = jnp.sum(weight[None] * (moves - jnp.log1p(moves)), axis=1)
        t = sizes[jnp.argmin(sizes * (sizes * curvature / 2 - slope) + barrier)]
        return beta + t * change, distances + t * pull

    n_moves = 1 if len(start) < 512 else 6
    return lax.fori_loop(0, n_moves, descend, (start, (weight - residual) / start))[0]


def advance(
    normals: Float[Array, "m m"],
    weight: Float[Array, " m"],
    live: Bool[Array, " m"],
    now: Iterate,
    tol: Float[Array, ""] | float,
    until: Array | int,
) -> Iterate:
    """Iterate on ``now.values``, which is beta. Rows that are not `live` must have weight 1."""

    def judge(now: Iterate) -> tuple[Iterate, Array]:
        """Give beta its best scale, and find its residual and its status."""
        beta = now.values * live
        distances = matmul(normals, beta)
        squared_norm, total = jnp.sum(beta * distances), jnp.sum(beta)
        broken = jnp.isnan(total)
        empty = (total > 0) & leaves_no_room(beta, distances)
        indefinite = squared_norm < -ROUGH_ROUNDING * total**2
        scale = jnp.where(squared_norm > 0, jnp.sum(weight * live) / squared_norm, 1)
        residual = live * (weight - scale * beta * distances)
        rounding = 4 * jnp.finfo(beta.dtype).eps * scale * total * beta
        close = jnp.abs(residual) <= jnp.maximum(tol * weight, jnp.minimum(rounding, weight / 8))
        status = worst(
            flag(Status.RUNNING, ~jnp.all(close) & ~broken),
            flag(Status.EMPTY_VERSION_SPACE, empty),
            flag(Status.INDEFINITE, indefinite),
        )
        beta = jnp.where(live, jnp.sqrt(scale) * beta, 1)
        return Iterate(beta, status, now.n_iter, jnp.max(jnp.abs(residual) / weight)), residual

    def move(now: Iterate, residual: Array) -> Iterate:
        beta = _step(normals, weight, now.values, residual)
        failed = jnp.isnan(jnp.sum(beta))
        # Rounding alone can break the factor only once beta has grown, as it does without room.
        grown = jnp.max(now.values**2 / weight) * ROUGH_ROUNDING * len(beta) > 1
        cause = jnp.where(grown, flag(Status.EMPTY_VERSION_SPACE), flag(Status.INDEFINITE))
        status = jnp.where(failed, cause, now.status)
        return Iterate(jnp.where(failed, now.values, beta), status, now.n_iter + 1, now.distance)

    def iteration(now: Iterate) -> Iterate:
        now, residual = judge(now)
        return lax.cond(now.status == Status.RUNNING.value, move, lambda now, _: now, now, residual)

    return repeat(iteration, now, until)


def find_center(normals: Float[Array, "m m"], live: Bool[Array, " m"]) -> Iterate:
    """The centre with equal weights, where other methods start. Falling short is a failure."""
    ones = jnp.ones(len(live), normals.dtype)
    end = advance(normals, ones, live, running(ones, ones.dtype), TOL, MAX_ITER)
    stuck = flag(Status.EMPTY_VERSION_SPACE, end.status == Status.RUNNING.value)
    return end._replace(
        status=worst(end.status, stuck, flag(Status.OVERFLOW, jnp.isnan(end.distance)))
    )


def with_derivatives(
    normals: Float[Array, "m m"], weight: Float[Array, " m"], beta: Float[Array, " m"]
) -> Float[Array, " m"]:
    """The centre `beta`, as a function of `normals` and `weight`."""

    def gradient(beta: Array, inputs: tuple[Array, Array]) -> Array:
        return matmul(inputs[0], beta) - inputs[1] / beta

    def solve(beta: Array, inputs: tuple[Array, Array], right: Array) -> Array:
        return beta * cho_solve((_factor(inputs[0], beta, inputs[1]), True), beta * right)

    return implicit_solution(gradient, solve, beta, (normals, weight))
