"""The Bayes point by expectation propagation, which gives the billiard a gradient free of noise.

The distances from the walls are normal with covariance N, restricted to positive values. Each
restriction is replaced by the normal factor, its site, that gives the same mean and variance.
See Minka, *A family of algorithms for approximate Bayesian inference* (2001), chapter 5.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.scipy.linalg import cho_solve, solve_triangular
from jax.scipy.stats import norm
from jaxtyping import Array, Float

from jaxlearn.core.cholesky import cholesky
from jaxlearn.core.distances import matmul
from jaxlearn.core.driver import Iterate, repeat, running
from jaxlearn.core.implicit import implicit_solution
from jaxlearn.core.status import Status, flag

_DAMPING, _TOL, _MAX_ITER = 0.7, 1e-3, 200


class Sites(NamedTuple):
    """The factors ``exp(shift * d - precision * d**2 / 2)``."""

    precision: Float[Array, " m"]
    shift: Float[Array, " m"]


def _posterior(normals: Array, precision: Array) -> tuple[Callable[[Array], Array], Array]:
    """The map from shifts to the mean's coefficients, and the covariance of the distances.

    Both take a singular N. The covariance times the shifts would cancel in a thin cone.
    """
    root = jnp.sqrt(precision)
    factor = cholesky(normals * (root[:, None] * root[None]) + jnp.eye(len(root), dtype=root.dtype))
    explained = solve_triangular(factor, normals * root[:, None], lower=True)
    covariance = normals - matmul(explained.T, explained)
    return lambda shift: root * cho_solve((factor, True), shift / root), covariance


def _matched(sites: Sites, mean: Array, variance: Array) -> Sites:
    """Each site that gives the moments of the true restriction, with the others as they are."""
    precision, shift = 1 / variance - sites.precision, mean / variance - sites.shift
    z = shift * lax.rsqrt(precision)
    hazard = jnp.exp(norm.logpdf(z) - norm.logcdf(z))
    shrink = hazard * (z + hazard)
    added = precision * shrink / (1 - shrink)
    return Sites(added, (shift * shrink + hazard * jnp.sqrt(precision)) / (1 - shrink))


def _find_sites(normals: Array, center: Array) -> Iterate:
    def iteration(now: Iterate) -> Iterate:
        coefficients, covariance = _posterior(normals, now.values.precision)
        mean, variance = matmul(normals, coefficients(now.values.shift)), jnp.diagonal(covariance)
        change = jax.tree.map(jnp.subtract, _matched(now.values, mean, variance), now.values)
        moved = jnp.abs(change.precision) * variance + jnp.abs(change.shift) * jnp.sqrt(variance)
        sites = jax.tree.map(lambda old, step: old + _DAMPING * step, now.values, change)
        distance = jnp.max(moved)
        return Iterate(sites, flag(Status.RUNNING, ~(distance < _TOL)), now.n_iter + 1, distance)

    # The start is the analytic centre's barrier, to second order.
    return repeat(iteration, running(Sites(center**2, 2 * center), center.dtype), _MAX_ITER)


def bayes_point(normals: Float[Array, "m m"], center: Float[Array, " m"]) -> Float[Array, " m"]:
    """Its coefficients on the normals, with first derivatives. NaN if the sites do not settle."""
    end = _find_sites(*lax.stop_gradient((normals, center)))
    found = end.values
    coefficients, covariance = _posterior(normals, found.precision)
    mean = matmul(normals, coefficients(found.shift))
    fixed = lax.stop_gradient((mean, covariance))

    def moments(sites: Sites, inputs: tuple) -> tuple[Array, Array]:
        """To first order in the sites, which spares a factorisation for each of them."""
        mean, variance, found, (at_mean, at_covariance) = inputs
        precision, shift = jax.tree.map(jnp.subtract, sites, found)
        mean += matmul(at_covariance, shift - at_mean * precision)
        return mean, variance - matmul(at_covariance**2, precision)

    def mismatch(sites: Sites, inputs: tuple) -> Sites:
        return jax.tree.map(jnp.subtract, _matched(sites, *moments(sites, inputs)), sites)

    inputs = (mean, jnp.diagonal(covariance), found, fixed)
    sites = implicit_solution(mismatch, None, found, inputs)
    beta = coefficients(sites.shift - fixed[0] * (sites.precision - found.precision))
    return beta * jnp.where(end.status == Status.CONVERGED.value, 1, jnp.nan)
