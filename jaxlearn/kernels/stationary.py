"""Kernels that depend only on the difference between two points."""

import abc
import math

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from jaxlearn.core.distances import (
    centre_rows,
    product_form_cancels,
    safe_sqrt,
    squared_distances,
    sum_over_features,
)
from jaxlearn.core.module import require_choice, static
from jaxlearn.kernels.base import Embedded
from jaxlearn.kernels.gamma import GammaKernel


def _scaled_square(difference: Array, scale: Array) -> Array:
    return jnp.square(difference * scale)


def _scaled_magnitude(difference: Array, scale: Array) -> Array:
    # `abs` has slope 1 at 0, where the symmetric choice is 0.
    return scale * jnp.where(difference == 0, 0, jnp.abs(difference))


class _Radial(GammaKernel):
    """A function of the squared distance, with each feature's share of it times `gamma`."""

    @abc.abstractmethod
    def _profile(self, squared: Array) -> Array: ...

    def evaluate(self, x: Array, z: Array) -> Array:
        return self._profile(jnp.sum(_scaled_square(x - z, jnp.sqrt(self.gamma))))

    def embed(self, X: Array, Z: Array) -> tuple[Embedded, Embedded]:
        return centre_rows(X, Z, jnp.sqrt(self.gamma))

    def gram(self, A: Embedded, B: Embedded, careful: bool) -> Array:
        if careful:
            scale = jnp.sqrt(self.gamma)
            return self._profile(sum_over_features(_scaled_square, A.raw, B.raw, scale))
        return self._profile(squared_distances(A, B))

    def cancels(self, A: Embedded, B: Embedded) -> Array | bool:
        return product_form_cancels(A, B)

    def diagonal(self, X: Array) -> Array:
        return jnp.ones(len(X), X.dtype)

    @property
    def _frequency_scale(self) -> Array:
        return jnp.sqrt(self.gamma)


class RBF(_Radial):
    r"""The Gaussian kernel, :math:`\exp(-\sum_f \gamma_f (x_f - z_f)^2)`.

    Args:
        gamma: One number, or one for each feature. The default is scikit-learn's "scale",
            ``1 / (n_features * X.var())``.
        per_feature: Whether that default is one for each column, from its own spread.

    Example:
        >>> print(jl.kernels.RBF(gamma=1.0)([[0.0]], [[0.0], [1.0]]).round(3))
        [[1.    0.368]]
    """

    def _profile(self, squared: Array) -> Array:
        return jnp.exp(-squared)

    def _draw_frequencies(self, key: PRNGKeyArray, shape: tuple[int, int]) -> Array:
        """Columns from the Fourier transform of the kernel at gamma 1."""
        return math.sqrt(2) * jax.random.normal(key, shape, jnp.float32)


class Matern(_Radial):
    r"""The Matérn kernel of smoothness `nu`, in :math:`r^2 = 2\nu \sum_f \gamma_f (x_f - z_f)^2`.

    It is :math:`e^{-r}` times :math:`1`, :math:`1 + r` or :math:`1 + r + r^2/3`.

    Args:
        gamma: One over the squared length scale: one number, or one for each feature. The
            default is ``1 / (n_features * X.var())``.
        nu: 0.5, 1.5 or 2.5. It chooses the formula, so it is static.

    Example:
        >>> print(jl.kernels.Matern(gamma=1 / 25, nu=0.5)([[0.0, 0.0]], [[3.0, 4.0]]).round(3))
        [[0.368]]

    Rasmussen and Williams, *Gaussian Processes for Machine Learning* (2006), section 4.2.
    """

    nu: float = static(default=1.5)

    def __check_init__(self) -> None:
        require_choice("nu", self.nu, (0.5, 1.5, 2.5))

    def _profile(self, squared: Array) -> Array:
        r = math.sqrt(2 * self.nu) * safe_sqrt(squared)
        r = jnp.minimum(r, 1e4)  # Keeps an infinite distance from giving infinity times 0.
        polynomial = {0.5: jnp.ones_like(r), 1.5: 1 + r, 2.5: 1 + r + r * r / 3}[self.nu]
        return polynomial * jnp.exp(-r)

    def _draw_frequencies(self, key: PRNGKeyArray, shape: tuple[int, int]) -> Array:
        # Student's t, with 2 nu degrees of freedom.
        draws = jax.random.normal(key, (shape[0] + round(2 * self.nu), shape[1]), jnp.float32)
        return draws[: shape[0]] / jnp.sqrt(jnp.mean(draws[shape[0] :] ** 2, axis=0, keepdims=True))

    def cancels(self, A: Embedded, B: Embedded) -> Array | bool:
        # The sharp peak at nu = 0.5 takes the square root of any error in a squared distance.
        return self.nu == 0.5 or product_form_cancels(A, B)


class Laplacian(GammaKernel):
    r"""The kernel :math:`\exp(-\sum_f \gamma_f |x_f - z_f|)`, on the Manhattan distance.

    For the Euclidean distance, use ``Matern(nu=0.5)``.

    Args:
        gamma: One number, or one for each feature. The default is ``1 / (n_features * X.std())``.

    Example:
        >>> print(jl.kernels.Laplacian(gamma=0.5)([[0.0, 0.0]], [[1.0, 1.0]]).round(3))
        [[0.368]]
    """

    def evaluate(self, x: Array, z: Array) -> Array:
        return jnp.exp(-jnp.sum(_scaled_magnitude(x - z, self.gamma)))

    def gram(self, A: Embedded, B: Embedded, careful: bool) -> Array:
        return jnp.exp(-sum_over_features(_scaled_magnitude, A, B, jnp.asarray(self.gamma)))

    @property
    def _frequency_scale(self) -> Array:
        return self.gamma

    def _draw_frequencies(self, key: PRNGKeyArray, shape: tuple[int, int]) -> Array:
        return jax.random.cauchy(key, shape, jnp.float32)

    def _default_gamma(self, deviation: Float[Array, ""], n_features: int) -> Float[Array, ""]:
        return 1 / deviation / n_features
