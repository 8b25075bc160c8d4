"""A check of Mercer's condition on given data."""

from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jaxlearn.core.inputs import as_matrix
from jaxlearn.core.module import Module
from jaxlearn.kernels.base import Kernel

_MAX_ROWS = 10_000


class MercerCheck(Module):
    """The result of `check_mercer`. It is true when the condition holds.

    Attributes:
        holds: Whether the matrix is symmetric and has no negative eigenvalue, up to rounding.
        min_eigenvalue: The smallest eigenvalue of the matrix's symmetric part.
        asymmetry: The largest difference between an entry and its mirror image.
    """

    holds: Bool[Array, ""]
    min_eigenvalue: Float[Array, ""]
    asymmetry: Float[Array, ""]

    def __bool__(self) -> bool:
        return bool(self.holds)


def check_mercer(kernel: Kernel, X: Any) -> MercerCheck:
    """Test whether the kernel matrix of `X` is symmetric and positive semi-definite.

    A failure proves that `kernel` is no inner product. A pass speaks only for these rows. The
    test takes cubic time, so it refuses more than 10,000 rows.

    Example:
        >>> X = jnp.array([[1.0], [2.0], [3.0]])
        >>> bool(jl.kernels.check_mercer(jl.kernels.RBF(), X))
        True
        >>> bool(jl.kernels.check_mercer(jl.kernels.Sigmoid(gamma=1.0), X))
        False
    """
    X = as_matrix(X)
    if len(X) > _MAX_ROWS:
        raise ValueError(
            f"check_mercer needs the whole kernel matrix, and {len(X)} rows are too many. Pass a "
            f"sample of at most {_MAX_ROWS}."
        )
    matrix = kernel(X)
    eigenvalues = jnp.linalg.eigvalsh(matrix)
    asymmetry = jnp.max(jnp.abs(matrix - matrix.T))
    # The eigensolver rounds at the scale of the whole matrix, and the kernel at that of an entry.
    scale = 16 * jnp.max(jnp.abs(eigenvalues)) + 2048 * jnp.max(jnp.abs(matrix))
    rounding = jnp.finfo(matrix.dtype).eps * scale
    holds = (eigenvalues[0] >= -rounding) & (asymmetry <= rounding)
    return MercerCheck(holds, eigenvalues[0], asymmetry)
