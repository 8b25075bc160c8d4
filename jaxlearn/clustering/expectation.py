"""The E step: passes over the rows that share each among the components."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float

from jaxlearn.clustering.gaussians import Form, Gaussians, Moments, diagonals
from jaxlearn.core.batching import in_any_member
from jaxlearn.core.blocks import (
    blank_result,
    map_blocks,
)
from jaxlearn.core.distances import matmul
from jaxlearn.core.sums import sum_blocks

_BLOCK_ELEMENTS = 1 << 19


def _block_size(form: Form) -> int:
    k, d = form.means.shape
    least = 256 if form.whitening.ndim == 3 else 32
    return min(4096, max(least, _BLOCK_ELEMENTS // (k * d if form.is_bulky else k + d) // 32 * 32))


def posteriors(log_joint: Float[Array, "k n"], hard: Any) -> tuple[Array, Float[Array, " n"]]:
    """Each row's shares and its log density. If `hard`, both are of its best component alone."""
    top = jnp.max(log_joint, axis=0, keepdims=True)
    best = lax.stop_gradient(top)
    odds = jnp.where(hard, log_joint == best, jnp.exp(log_joint - best))
    total = jnp.sum(odds, axis=0, keepdims=True)
    return odds / total, jnp.where(hard, top, best + jnp.log(total))[0]


def for_rows(function: Callable[[Array], Any], gaussians: Gaussians, rows: Array) -> Any:
    """A row-wise `function` of `Gaussians.log_joint`."""

    def using(form: Form) -> Any:
        def answer(block: Array) -> Any:
            return function(gaussians.log_joint(form.squares(block - form.origin)[0]))

        return map_blocks(answer, rows, _block_size(form))

    return lax.cond(
        in_any_member(gaussians.by_products().cancels()),
        lambda: using(gaussians.by_differences()),
        lambda: using(gaussians.by_products()),
    )


def _terms(shared: tuple[Gaussians, Form, Any], rows: Array, weight: Array) -> tuple:
    gaussians, form, hard = shared
    rows -= form.origin
    squares, kept = form.squares(rows)
    shares, log_density = posteriors(gaussians.log_joint(squares), hard)
    shares *= weight[None]
    return jnp.sum(shares, axis=1), form.sums(rows, kept, shares), matmul(weight, log_density)


def _moments(gaussians: Gaussians, form: Form, rows: Array, weight: Array, hard: Any) -> Moments:
    shared = gaussians, form, jnp.asarray(hard)
    mass, sums, likelihood = sum_blocks(_terms, shared, rows, weight, _block_size(form))
    return Moments(mass, *form.moments(sums, mass), likelihood)


def smooth_moments(gaussians: Gaussians, rows: Array, weight: Array, hard: bool) -> Moments:
    """The moments, in a form to differentiate."""
    return _moments(gaussians, gaussians.by_differences(), rows, weight, hard)


def quick_moments(
    gaussians: Gaussians, rows: Array, weight: Array, hard: Bool[Array, ""], floor: Array
) -> Moments:
    """The moments by products, unless those cancel before or after the update that follows.

    `floor` is what that update adds to each whitened variance.
    """

    def using(form: Form) -> Moments:
        return _moments(gaussians, form, rows, weight, hard)

    quick = gaussians.by_products()

    def by_products() -> tuple[Moments, Array]:
        found = using(quick)
        mass = jnp.maximum(found.mass, jnp.finfo(rows.dtype).tiny)[:, None]
        second, shift = diagonals(found.second), jnp.square(found.first / mass) * mass
        if len(second) < len(mass):
            shift, mass = (jnp.sum(own, axis=0, keepdims=True) for own in (shift, mass))
        variances = jnp.maximum(second - shift, 0) / mass + floor
        return found, quick.cancels(variances, floor) | ~jnp.isfinite(jnp.sum(second))

    def by_differences() -> Moments:
        return using(gaussians.by_differences())

    hopeful = ~quick.cancels(1.0, floor)
    found, cancels = lax.cond(
        in_any_member(hopeful), by_products, lambda: blank_result(by_products)
    )
    return lax.cond(in_any_member(cancels | ~hopeful), by_differences, lambda: found)
