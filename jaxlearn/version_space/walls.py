"""Version space as a cone, with a wall for each training row of a pair of classes."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy.linalg import cho_solve
from jaxtyping import Array, Bool, Float, Int

from jaxlearn.core.blocks import map_blocks, take
from jaxlearn.core.distances import matmul, safe_sqrt
from jaxlearn.core.status import Status, flag
from jaxlearn.kernels.base import Kernel, on_block
from jaxlearn.solvers.problem import Gram

# No unit vector is further from every wall than |w| / sum(beta), for any w with beta >= 0. Below
# this distance, squared, the 48 bits that a model keeps cannot tell one side from the other.
_NO_ROOM = 1e-13
# A matrix that was computed in float32 may be this far from positive semi-definite.
ROUGH_ROUNDING = 1e-5
_BLOCK_ENTRIES = 1 << 18


class Rows(NamedTuple):
    """The rows of X in a pair of classes. Sign 0 marks one that is no wall, and has weight 1."""

    source: Int[Array, " m"]
    sign: Float[Array, " m"]
    weight: Float[Array, " m"]


class Space(NamedTuple):
    r"""What defines :math:`Q_{ij} = y_i y_j (k(x_i, x_j) + c) + [i = j] \lambda / w_i`.

    A row that is no wall has a row of the identity, which leaves the others alone.
    """

    kernel: Kernel
    X: Float[Array, "n d"]
    ridge: Float[Array, ""]
    bias: Float[Array, ""]
    rows: Rows

    @property
    def live(self) -> Bool[Array, " m"]:
        """Which rows are walls."""
        return self.rows.sign != 0

    def diagonal(self, weighted: bool = True) -> Float[Array, " m"]:
        """The diagonal of Q, or that of one copy of each row."""
        own = self.kernel.diagonal(self.X)[self.rows.source] + self.bias
        return jnp.where(self.live, own + self.ridge / (self.rows.weight if weighted else 1), 1)

    def row_maker(self, scale: Array | float = 1.0) -> Callable[[Array], Array]:
        """A function that gives some rows of Q, with each row and column times `scale`."""
        gram, index = Gram.of(self.kernel, self.X), self.rows.source
        columns, factor = take(gram.right, index), self.rows.sign * scale
        diagonal = self.diagonal() * scale * scale

        def rows_at(positions: Int[Array, " r"]) -> Float[Array, "r m"]:
            block = on_block(self.kernel, lambda: (take(gram.left, index[positions]), columns))
            signed = (block + self.bias) * (factor[positions][:, None] * factor[None])
            return jnp.where(
                positions[:, None] == jnp.arange(len(index))[None], diagonal[None], signed
            )

        return rows_at

    def matrix(self, scale: Array | float = 1.0) -> Float[Array, "m m"]:
        """Q, likewise. Blocks that stay in the cache spare it two temporary copies."""
        m = len(self.live)
        limit = max(128, _BLOCK_ENTRIES // m)
        # Cutting off a padded block would be one more copy.
        size = next((size for size in range(limit, limit // 8, -1) if m % size == 0), limit)
        return map_blocks(self.row_maker(scale), jnp.arange(m), size if m > limit else m)

    def lengths(self) -> Float[Array, " m"]:
        """The length of each wall's normal."""
        return safe_sqrt(jnp.abs(self.diagonal()))

    def per_length(self) -> Float[Array, " m"]:
        """One over each of `lengths`, or 0 where that is 0."""
        length = self.lengths()
        return jnp.where(length > 0, 1 / jnp.where(length > 0, length, 1), 0)

    def normals(self) -> Float[Array, "m m"]:
        """N, the inner products of the walls' unit normals."""
        return self.matrix(self.per_length())


def unit(normals: Float[Array, "m m"], beta: Float[Array, " m"]) -> Float[Array, " m"]:
    """Scale the coefficients of the normals so that their sum has length 1. 0 stays 0."""
    length = safe_sqrt(jnp.sum(beta * matmul(normals, beta)))
    return beta / jnp.where(length > 0, length, 1)


def leaves_no_room(beta: Float[Array, " m"], distances: Float[Array, " m"]) -> Bool[Array, ""]:
    """Whether non-negative `beta`, with ``distances = N @ beta``, proves the cone empty."""
    return jnp.sum(beta * distances) <= _NO_ROOM * jnp.sum(beta) ** 2


def strayed(normals: Array, beta: Array, live: Array) -> Int[Array, ""]:
    """The status of a point that should be inside the cone."""
    return flag(Status.THIN_VERSION_SPACE, jnp.any(live & (matmul(normals, beta) <= 0)))


def is_singular(factor: Float[Array, "m m"]) -> Array:
    """Whether solving with this Cholesky factor of N may keep fewer than three digits.

    Rounding can leave every pivot of a singular matrix positive, so a probe is solved too.
    """
    m = len(factor)
    probe = np.random.default_rng(0).normal(size=m)
    growth = jnp.linalg.norm(cho_solve((lax.stop_gradient(factor), True), probe))
    return ~(jnp.finfo(factor.dtype).eps * m * growth < 1e-3 * np.linalg.norm(probe))
