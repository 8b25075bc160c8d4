"""A linear solver that needs only products, for matrices that are not symmetric."""

from collections.abc import Callable

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from jaxlearn.core.distances import matmul

_KEPT, _KEPT_ELEMENTS, _MAX_STEPS = 100, 1 << 25, 500


def conjugate_residuals(
    apply: Callable[[Array], Array], b: Float[Array, " n"]
) -> Float[Array, " n"]:
    """Solve ``apply(x) = b`` for a matrix with a positive definite symmetric part, or give NaN.

    This is the generalised method of Eisenstat, Elman and Schultz. Its iterates are those of
    GMRES, but `apply` is compiled once where ``jax.scipy``'s GMRES compiles it three times.
    """
    kept = min(_KEPT, len(b), max(4, _KEPT_ELEMENTS // len(b)))
    unit = jnp.max(jnp.abs(b))
    b = b / jnp.where(unit > 0, unit, 1)
    size = matmul(b, b)

    def unfinished(now: tuple) -> Array:
        enough = jnp.finfo(b.dtype).eps ** 1.3 * size
        return (now[0] < _MAX_STEPS) & (matmul(now[2], now[2]) > enough)

    def step(now: tuple) -> tuple:
        count, x, residual, directions, images = now
        slot = count % kept
        images = images.at[slot].set(0)
        image = apply(residual)
        overlap = matmul(images, image)
        direction, image = residual - matmul(overlap, directions), image - matmul(overlap, images)
        length = jnp.sqrt(matmul(image, image))
        direction, image = direction / length, image / length
        along = matmul(image, residual)
        directions, images = directions.at[slot].set(direction), images.at[slot].set(image)
        return count + 1, x + along * direction, residual - along * image, directions, images

    none = jnp.zeros((kept, len(b)), b.dtype)
    _, x, residual, *_ = lax.while_loop(unfinished, step, (0, jnp.zeros_like(b), b, none, none))
    return jnp.where(matmul(residual, residual) <= 1e-4 * size, x * unit, jnp.nan)
