"""A kernel on features that a function of the user's computes."""

from typing import Self

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PyTree

from jaxlearn.core.keys import Key
from jaxlearn.core.partitioned import Partitioned, as_partitioned
from jaxlearn.kernels.base import Embedded, Kernel, kernel_field
from jaxlearn.kernels.dot_product import Linear


class FeatureMap(Kernel):
    r"""A kernel on an explicit map, :math:`k(\phi(x), \phi(z))`, whose parameters can be learned.

    Args:
        function: Maps one row to its features: ``function(x)``, or ``function(params, x)`` if
            `params` is given. The arrays of an Equinox network become leaves, and
            ``kernel.function.join()`` gives the network back.
        params: A PyTree of arrays.
        kernel: The kernel on the features. The default is their inner product.

    Example:
        >>> kernel = jl.kernels.FeatureMap(lambda w, x: w * x**2, params=jnp.array([2.0]))
        >>> X = jnp.array([[1.0], [2.0]])
        >>> print(kernel(X))
        [[ 4. 16.]
         [16. 64.]]
        >>> print(jax.grad(lambda kernel: kernel(X).sum())(kernel).params)
        [100.]
    """

    function: Partitioned = eqx.field(converter=as_partitioned)
    params: PyTree = None
    kernel: Kernel = kernel_field(Linear())

    def features(self, X: Float[Array, "n d"]) -> Float[Array, "n features"]:
        """The features of each row."""
        X, leading = jnp.asarray(X), () if self.params is None else (self.params,)
        function = self.function.join()
        with jax.default_matmul_precision("highest"):
            return jax.vmap(lambda x: jnp.ravel(function(*leading, x)))(X).astype(X.dtype)

    def _resolve(self, X: Array, weight: Array, key: Key) -> Self:
        return self.replace(kernel=self.kernel._resolve(self.features(X), weight, key))

    def evaluate(self, x: Array, z: Array) -> Array:
        return self.kernel.evaluate(*self.features(jnp.stack([x, z])))

    def embed(self, X: Array, Z: Array) -> tuple[Embedded, Embedded]:
        return self.kernel.embed(self.features(X), self.features(Z))

    def gram(self, A: Embedded, B: Embedded, careful: bool) -> Array:
        return self.kernel.gram(A, B, careful)

    def cancels(self, A: Embedded, B: Embedded) -> Array | bool:
        return self.kernel.cancels(A, B)

    def gram_times(self, A: Embedded, B: Embedded, coef: Array, careful: bool) -> Array:
        return self.kernel.gram_times(A, B, coef, careful)

    def diagonal(self, X: Array) -> Array:
        return self.kernel.diagonal(self.features(X))

    @property
    def has_basis(self) -> bool:
        return self.kernel.has_basis

    def basis(self, X: Array) -> Array:
        return self.kernel.basis(self.features(X))

    def basis_metric(self, X: Array) -> Array:
        return self.kernel.basis_metric(self.features(X[:1]))
