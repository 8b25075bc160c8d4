"""The M step: new components from moments, by updating the covariances' Cholesky factors."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.scipy.linalg import solve_triangular
from jaxtyping import Array, Float

from jaxlearn.clustering.gaussians import Gaussians, Moments, diagonals, identity, outer, times
from jaxlearn.core.batching import vmap_runs
from jaxlearn.core.cholesky import cholesky
from jaxlearn.core.distances import matmul
from jaxlearn.core.implicit import known_value

# A component with a smaller share of the weight has lost its rows.
VANISHED = 1e-25


def whitened_floor(whitening: Array, floor: Float[Array, " d"]) -> Array:
    """The diagonal matrix of the squares of `floor`, in each component's whitened coordinates."""
    if whitening.ndim == 2:
        return jnp.square(whitening * floor[None])
    scaled = whitening * floor[None, None]
    return matmul(scaled, scaled.mT)


class Proposal(NamedTuple):
    """The components that some moments call for, in the whitened coordinates of the old ones."""

    weights: Float[Array, " k"]
    means: Float[Array, "k d"]
    covariances: Array


def propose(old: Gaussians, moments: Moments, floor: Array, taken: Array | None = None) -> Proposal:
    """Moments over weights that sum to 1 give these. `taken` is the move that the means made."""
    weights = jnp.maximum(moments.mass, VANISHED)
    means = moments.first / weights[:, None]
    shares = weights.reshape(-1, *[1] * (old.whitening.ndim - 1))
    between = outer(old.whitening, means)
    if taken is not None:
        between -= outer(old.whitening, means - taken)
    if old.covariance_type == "tied":
        spread = moments.second - jnp.sum(shares * between, axis=0, keepdims=True)
    else:
        spread = moments.second / shares - between
    if spread.ndim == 2:
        spread = jnp.maximum(spread, 0)
    covariances = spread + whitened_floor(old.whitening, floor)
    if old.covariance_type == "spherical":
        covariances = jnp.mean(covariances, axis=1, keepdims=True)
    return Proposal(weights, means, covariances)


def _floored_factor(_: None, item: tuple[Array, Array, Array]) -> Array:
    """Raise the diagonal until the pivots are as large as the floor is known to make them."""
    matrix, least, rounding = item

    def fails(state: tuple[Array, Array]) -> Array:
        return ~jnp.all(jnp.diagonal(state[1]) >= 0.9 * least) & (state[0] < 1e9)

    def attempt(state: tuple[Array, Array]) -> tuple[Array, Array]:
        factor = cholesky(matrix + jnp.diag(state[0] * rounding))
        return jnp.maximum(8 * state[0], 1), factor

    start = jnp.zeros((), matrix.dtype), jnp.full_like(matrix, jnp.nan)
    return lax.while_loop(fails, attempt, start)[1]


def _inverse(lower: Float[Array, "d d"]) -> Float[Array, "d d"]:
    """Middling sizes go by halves.

    From 32 rows on, OpenBLAS wakes its own threads, which then spin and slow the E step by half.
    """
    size, half = len(lower), len(lower) // 2
    if not 32 <= size < 125:
        return solve_triangular(lower, jnp.eye(size, dtype=lower.dtype), lower=True)
    first, second = _inverse(lower[:half, :half]), _inverse(lower[half:, half:])
    corner = -matmul(second, matmul(lower[half:, :half], first))
    return jnp.block([[first, jnp.zeros_like(corner.T)], [corner, second]])


def invert(factor: Array) -> Array:
    """The inverse of each lower triangular or diagonal factor."""
    if factor.ndim == 2:
        return 1 / factor
    found = vmap_runs(lambda _, own: _inverse(own), None, lax.stop_gradient(factor))
    return known_value(jax.vmap(_inverse), found, factor)


def maximise(
    old: Gaussians, factor: Array, moments: Moments, floor: Float[Array, " d"]
) -> tuple[Gaussians, Array, Float[Array, " parameters"]]:
    """The new components, their covariances' factors, and the step to them.

    The step is in the Fisher metric, so its square is about what it gains in likelihood.
    """
    means = old.means + times(factor, propose(old, moments, floor).means)
    move = times(old.whitening, means - old.means)
    weights, _, covariances = propose(old, moments, floor, move)
    if factor.ndim == 2:
        factor *= jnp.sqrt(covariances)
    else:
        least = diagonals(old.whitening) * floor[None]
        rounding = jnp.finfo(means.dtype).eps * (
            diagonals(covariances) + jnp.mean(jnp.square(move))
        )
        update = vmap_runs(_floored_factor, None, lax.stop_gradient((covariances, least, rounding)))
        factor = matmul(factor, known_value(cholesky, update, covariances))

    roots = jnp.sqrt(weights)
    stretch = (covariances - identity(covariances)).reshape(len(factor), -1) * 0.5**0.5
    stretch *= roots[:, None] if len(stretch) == len(roots) else 1
    step = [(weights - old.weights) / roots, (move * roots[:, None]).ravel(), stretch.ravel()]
    new = old.replace(weights=weights, means=means, whitening=invert(factor))
    return new, factor, jnp.concatenate(step)
