"""Kernels that depend only on the inner product of two points."""

import abc
from dataclasses import KW_ONLY

import jax.numpy as jnp
from jaxtyping import Array

from jaxlearn.core.distances import inner_products, matmul
from jaxlearn.core.module import REAL, Setting, require_count, setting, static
from jaxlearn.kernels.base import Embedded, Kernel
from jaxlearn.kernels.gamma import GammaKernel


class Linear(Kernel):
    r"""The inner product, :math:`x \cdot z`.

    Example:
        >>> print(jl.kernels.Linear()([[1.0, 2.0]], [[3.0, 4.0]]))
        [[11.]]
    """

    @property
    def has_basis(self) -> bool:
        return True

    def evaluate(self, x: Array, z: Array) -> Array:
        return jnp.sum(x * z)

    def gram(self, A: Embedded, B: Embedded, careful: bool) -> Array:
        return inner_products(A, B)

    def gram_times(self, A: Embedded, B: Embedded, coef: Array, careful: bool) -> Array:
        return matmul(A, matmul(B.T, coef))


class _Projective(GammaKernel):
    """A function of the inner product, with each feature's share of it times `gamma`."""

    _: KW_ONLY
    coef0: Setting = setting(0.0, REAL)

    @abc.abstractmethod
    def _profile(self, product: Array) -> Array: ...

    def evaluate(self, x: Array, z: Array) -> Array:
        return self._profile(jnp.sum(self.gamma * x * z) + self.coef0)

    def embed(self, X: Array, Z: Array) -> tuple[Embedded, Embedded]:
        return X, Z * jnp.reshape(self.gamma, (1, -1))

    def gram(self, A: Embedded, B: Embedded, careful: bool) -> Array:
        return self._profile(inner_products(A, B) + self.coef0)


class Polynomial(_Projective):
    r"""The kernel :math:`(\gamma\, x \cdot z + c_0)^p`.

    Args:
        gamma: One number, or one for each feature. The default is scikit-learn's "scale".
        coef0: The constant :math:`c_0`.
        degree: The power :math:`p`, a static integer.

    Example:
        >>> print(jl.kernels.Polynomial(gamma=1.0, coef0=1.0, degree=2)([[1.0]], [[2.0]]))
        [[9.]]
    """

    _: KW_ONLY
    degree: int = static(default=3)

    def __check_init__(self) -> None:
        require_count("degree", self.degree)

    def _profile(self, product: Array) -> Array:
        return product ** int(self.degree)


class Sigmoid(_Projective):
    r"""The kernel :math:`\tanh(\gamma\, x \cdot z + c_0)`.

    It seldom meets Mercer's condition (see `check_mercer`), so a machine that uses it finds a
    stationary point that need not be the optimum.

    Args:
        gamma: One number, or one for each feature. The default is scikit-learn's "scale".
        coef0: The constant :math:`c_0`.

    Example:
        >>> print(jl.kernels.Sigmoid(gamma=1.0)([[1.0]], [[0.5]]).round(3))
        [[0.462]]
    """

    def _profile(self, product: Array) -> Array:
        return jnp.tanh(product)
