"""The derivative of a mixture, from the equations that EM's fixed point satisfies.

The unknowns are offsets from the components that were found, to their log weights, whitened means
and whitening. In those terms the equations need no factoring, and are near the identity.
"""

from functools import partial

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jaxlearn.clustering.em import EM, Estimate
from jaxlearn.clustering.expectation import smooth_moments
from jaxlearn.clustering.gaussians import Gaussians, identity, times
from jaxlearn.clustering.maximisation import VANISHED, propose
from jaxlearn.core.distances import matmul
from jaxlearn.core.implicit import known_value, offsets_at_root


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


def _residual(hard: bool, offsets: tuple, inputs: tuple) -> tuple:
    """Minus the step that EM would take from these `offsets`."""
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


def at_fixed_point(
    task: EM, found: Estimate, reached: Bool[Array, ""]
) -> tuple[Gaussians, Float[Array, ""]]:
    """The components and the likelihood that were `found`, with a fixed point's derivatives."""
    own, hard = found.gaussians, task.hard
    inputs = (own, found.factor, task.rows, task.weight, task.floor)
    zeros = tuple(map(jnp.zeros_like, (own.weights, own.means, own.whitening)))
    offsets = offsets_at_root(partial(_residual, hard), zeros, inputs, reached)

    def likelihood(inputs: tuple[Gaussians, Array, Array]) -> Array:
        return smooth_moments(*inputs, hard).log_likelihood

    gaussians = _moved(own, found.factor, offsets)
    value = known_value(likelihood, found.likelihood, (gaussians, task.rows, task.weight))
    return gaussians, value
