"""A kernel whose values the user supplies."""

from typing import Self

import jax.numpy as jnp
from jaxtyping import Array

from jaxlearn.core.keys import Key
from jaxlearn.kernels.base import Embedded, Kernel


class Precomputed(Kernel):
    """Read the kernel's values from X.

    ``fit`` takes the symmetric n×n matrix of the training rows, and ``predict`` the m×n matrix
    between new rows and training rows. Gradients reach the entries of both.

    Example:
        >>> X, y = jnp.array([[0.0], [1.0], [3.0], [4.0]]), [0, 0, 1, 1]
        >>> rbf = jl.kernels.RBF(gamma=0.5)
        >>> model = jl.SVC(kernel=jl.kernels.Precomputed()).fit(rbf(X), y)
        >>> model.predict(rbf([[0.5], [3.5]], X))
        array([0, 1])
    """

    @property
    def is_precomputed(self) -> bool:
        return True

    def _resolve(self, X: Array, weight: Array, key: Key) -> Self:
        if X.shape[0] != X.shape[1]:
            raise ValueError(
                f"A Precomputed kernel needs a square matrix to fit, but X has shape {X.shape}."
            )
        return self

    def evaluate(self, x: Array, z: Array) -> Array:
        return x[z[0]]

    def gram(self, A: Embedded, B: Embedded, careful: bool) -> Array:
        return jnp.take(A, B[:, 0], axis=1, mode="clip")

    def diagonal(self, X: Array) -> Array:
        return jnp.diagonal(X)
