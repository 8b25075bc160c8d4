"""Kernels of low rank that stand in for another, so that a fit's time is linear in the rows."""

import functools
import math
from dataclasses import KW_ONLY
from typing import Any, Self

import jax
import jax.numpy as jnp
from jax import lax
from jax.scipy.linalg import solve_triangular
from jaxtyping import Array, Float

from jaxlearn.core.blocks import map_blocks
from jaxlearn.core.cholesky import cholesky
from jaxlearn.core.distances import inner_products, matmul
from jaxlearn.core.float64 import in_float64, rounded
from jaxlearn.core.inputs import as_matrix
from jaxlearn.core.keys import Key, require_key
from jaxlearn.core.module import frozen, require_count, static
from jaxlearn.core.moments import weighted_mean
from jaxlearn.kernels.base import Embedded, Kernel, kernel_field, kernel_matrix, on_block
from jaxlearn.kernels.stationary import RBF, Laplacian, Matern

# Added to the diagonal of the centres' matrix, as a share of its mean. It bounds how far the
# coefficients of nearly equal centres can cancel, to what float32 can carry.
_JITTER = 1e-4


def _as_centers(centers: Any) -> Any:
    return None if centers is None else as_matrix(centers, "centers")


class LowRank(Kernel):
    """The inner product of `features`, which are drawn when it is first resolved with a key."""

    kernel: Kernel = kernel_field(RBF())
    n_components: int = static(default=100)

    def __check_init__(self) -> None:
        require_count("n_components", self.n_components)

    def features(self, X: Float[Array, "n d"]) -> Float[Array, "n m"]:
        """The features of each row, whose inner products are the kernel. Resolve it first."""
        return self.basis(X)

    def _drawn(self, field: Any) -> Array:
        return require_key(None, self) if field is None else field

    @property
    def has_basis(self) -> bool:
        return True

    def evaluate(self, x: Array, z: Array) -> Array:
        return jnp.sum(jnp.prod(self.features(jnp.stack([x, z])), axis=0))

    def embed(self, X: Array, Z: Array) -> tuple[Embedded, Embedded]:
        both = self.features(jnp.concatenate([X, Z]))
        return both[: len(X)], both[len(X) :]

    def gram(self, A: Embedded, B: Embedded, careful: bool) -> Array:
        return inner_products(A, B)

    def diagonal(self, X: Array) -> Array:
        return jnp.sum(jnp.square(self.features(X)), axis=1)


class Nystroem(LowRank):
    r"""A kernel's projection on `centers` :math:`Z`: :math:`k(x, Z)\, k(Z, Z)^{-1} k(Z, z)`.

    The centres are training rows, drawn by weight with the `key` of ``fit`` or ``resolve``. A
    gradient reaches them, but `tune` leaves them alone. Their matrix is factored in float64.

    Args:
        kernel: The kernel to approximate. It must be positive semi-definite.
        n_components: How many centres to draw, at most.
        centers: Centres of your own, in place of a draw.

    Example:
        >>> X = jnp.linspace(0, 3, 50)[:, None]
        >>> rbf = jl.kernels.RBF(gamma=0.5)
        >>> kernel = jl.kernels.Nystroem(rbf, n_components=20).resolve(X, key=jax.random.key(0))
        >>> bool(jnp.abs(kernel(X) - rbf(X)).max() < 0.01)
        True

    Williams and Seeger, *Using the Nyström method to speed up kernel machines* (2001).
    """

    _: KW_ONLY
    centers: Any = frozen(default=None, converter=_as_centers)

    def __check_init__(self) -> None:
        if self.kernel.is_precomputed:
            raise ValueError("Nystroem needs a kernel of features, not a Precomputed one.")

    def _resolve(self, X: Array, weight: Array, key: Key) -> Self:
        resolved = super()._resolve(X, weight, key)
        if self.centers is not None and (width := self.centers.shape[1]) != X.shape[1]:
            raise ValueError(f"centers has {width} features, but X has {X.shape[1]}.")
        if self.centers is not None or key is None:
            return resolved
        noise = jax.random.gumbel(key, weight.shape, jnp.float32)
        priority = noise + jnp.log(lax.stop_gradient(weight)).astype(jnp.float32)
        priority, rows = lax.top_k(priority, min(self.n_components, len(X)))
        # With too few rows present, the first stands in for the rest. A copy changes nothing.
        return resolved.replace(centers=X[jnp.where(priority > -jnp.inf, rows, rows[0])])

    def basis(self, X: Array) -> Array:
        left, right = self.kernel.embed(X, self._drawn(self.centers))
        return on_block(self.kernel, lambda: (left, right))

    def basis_metric(self, X: Array) -> Array:
        matrix = kernel_matrix(self.kernel, self._drawn(self.centers), self.centers)
        size = jnp.mean(jnp.diagonal(matrix))
        return matrix + _JITTER * jnp.where(size > 0, size, 1) * jnp.eye(len(matrix), dtype=X.dtype)

    def features(self, X: Array) -> Array:
        whitening = rounded(in_float64(_whitening, self, X[:1]))
        return map_blocks(lambda rows: inner_products(self.basis(rows), whitening), X, 4096)


def _whitening(kernel: Nystroem, X: Array) -> Float[Array, "m m"]:
    factor = cholesky(kernel.basis_metric(X))
    return solve_triangular(factor, jnp.eye(len(factor), dtype=factor.dtype), lower=True)


def _sine(angles: Array, turns: float) -> Array:
    """The sine of `angles` and that many `turns`. Unlike XLA's, it is vectorised on a CPU."""
    phase = angles * (0.5 / math.pi) + turns
    phase -= jnp.round(phase)
    near = 2 * math.pi * jnp.where(jnp.abs(phase) > 0.25, jnp.sign(phase) / 2 - phase, phase)
    terms = range(21 if angles.dtype == jnp.float64 else 11, 0, -2)
    series = [(-1) ** (power // 2) / math.factorial(power) for power in terms]
    return near * functools.reduce(lambda total, own: total * (near * near) + own, series)


class RandomFourier(LowRank):
    r"""A kernel as the mean of :math:`\cos \omega \cdot (x - z)` over random frequencies.

    The frequencies are drawn for gamma 1, with the `key` of ``fit`` or ``resolve``, and then
    scaled. So the gradient in gamma is smooth. The error falls as one over the root of
    `n_components`, and for a given size `Nystroem` is usually closer.

    Args:
        kernel: `RBF`, `Matern` or `Laplacian`.
        n_components: The number of features, rounded up to even: a cosine and a sine for each
            frequency.

    Example:
        >>> X, rbf = jnp.linspace(0, 3, 50)[:, None], jl.kernels.RBF(gamma=0.5)
        >>> kernel = jl.kernels.RandomFourier(rbf, n_components=2000)
        >>> bool(jnp.abs(kernel.resolve(X, key=jax.random.key(0))(X) - rbf(X)).max() < 0.1)
        True

    Rahimi and Recht, *Random features for large-scale kernel machines* (2007).
    """

    kernel: RBF | Matern | Laplacian = kernel_field(RBF())
    _: KW_ONLY
    frequencies: Any = frozen(default=None)
    origin: Any = frozen(default=None)

    def __check_init__(self) -> None:
        if type(self.kernel) not in (RBF, Matern, Laplacian):
            raise ValueError(
                f"RandomFourier takes RBF, Matern or Laplacian, not {type(self.kernel).__name__}. "
                "Nystroem takes any kernel."
            )

    def _resolve(self, X: Array, weight: Array, key: Key) -> Self:
        resolved = super()._resolve(X, weight, key)
        if self.frequencies is not None or key is None:
            return resolved
        shape = (X.shape[1], -(-self.n_components // 2))
        frequencies = self.kernel._draw_frequencies(key, shape).astype(X.dtype)
        # The origin cancels from every inner product, and keeps the phases small.
        origin = lax.stop_gradient(weighted_mean(X, weight))
        return resolved.replace(frequencies=frequencies, origin=origin)

    def basis(self, X: Array) -> Array:
        frequencies = self._drawn(self.frequencies)
        scale = jnp.reshape(self.kernel._frequency_scale, (1, -1))
        phases = matmul((X - self.origin[None]) * scale, frequencies)
        both = jnp.concatenate([_sine(phases, 0.25), _sine(phases, 0)], axis=1)
        return both / math.sqrt(phases.shape[1])
