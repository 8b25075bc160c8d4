"""The leading eigenpairs of a symmetric matrix, and the principal axes of weighted rows."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from jaxlearn.core.batching import in_any_member, one_by_one_on_cpu
from jaxlearn.core.blocks import heaviest_row
from jaxlearn.core.distances import inner_products, matmul, safe_sqrt
from jaxlearn.core.frame import Frame
from jaxlearn.core.implicit import known_value
from jaxlearn.core.moments import mean_of
from jaxlearn.core.sums import sum_blocks

# A Krylov cycle spans this many blocks, each with some vectors more than are wanted.
_DEPTH, _SPARE, _MAX_CYCLES = 5, 6, 60
_BLOCK_ELEMENTS = 1 << 16


def orienting_signs(vectors: Float[Array, "n k"]) -> Float[Array, " k"]:
    """±1 for each column, to make its largest entry positive. Near ties go to the first."""
    sizes = jnp.abs(lax.stop_gradient(vectors))
    largest = jnp.argmax(sizes >= (1 - 1e-4) * jnp.max(sizes, axis=0, keepdims=True), axis=0)
    negative = jnp.take_along_axis(vectors, largest[None], 0)[0] < 0
    return jnp.where(negative, -1, 1).astype(vectors.dtype)


@jax.custom_jvp
def _eigh(matrix: Array) -> tuple[Array, Array]:
    values, vectors = one_by_one_on_cpu(lambda own: tuple(jnp.linalg.eigh(own)))(matrix)
    return values[::-1], vectors[:, ::-1]


@_eigh.defjvp
def _eigh_tangents(primals: tuple[Array], tangents: tuple[Array]) -> tuple[tuple, tuple]:
    """Vectors do not turn within a repeated eigenvalue's space, where JAX's rule gives NaN."""
    values, vectors = _eigh(*primals)
    change = matmul(matmul(vectors.T, tangents[0] + tangents[0].T), vectors) / 2
    gaps = values[None] - values[:, None]
    apart = jnp.abs(gaps) > 8 * jnp.finfo(gaps.dtype).eps * jnp.max(jnp.abs(values))
    turn = jnp.where(apart, 1 / jnp.where(apart, gaps, 1), 0) * change
    return (values, vectors), (jnp.diagonal(change), matmul(vectors, turn))


@one_by_one_on_cpu
def _krylov(matrix: Array, block: Array) -> tuple[Array, Array, Array]:
    """Restarted block Krylov: pairs for all but the spare columns, and whether they converged."""
    (size, width), eps = block.shape, jnp.finfo(matrix.dtype).eps
    count = width - _SPARE

    def extend(number: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        # Householder's QR stays orthogonal where the new block adds nothing.
        basis = jnp.linalg.qr(lax.dynamic_update_slice_in_dim(*state, number * width, 1))[0]
        return basis, matmul(matrix, lax.dynamic_slice_in_dim(basis, number * width, width, 1))

    def cycle(state: tuple) -> tuple:
        blank = jnp.zeros((size, _DEPTH * width), matrix.dtype)
        basis = lax.fori_loop(0, _DEPTH, extend, (blank, state[1]))[0]
        images = matmul(matrix, basis)
        values, turn = _eigh(matmul(basis.T, images))
        block = matmul(basis, turn[:, :width])
        error = matmul(images, turn[:, :count]) - block[:, :count] * values[None, :count]
        bound = jnp.square(32 * eps * jnp.max(jnp.abs(values)))
        return values[:count], block, jnp.max(jnp.sum(error * error, 0)) > bound, state[3] + 1

    start = (jnp.zeros(count, matrix.dtype), block, jnp.bool(True), jnp.int32(0))
    values, block, rough, _ = lax.while_loop(lambda s: s[2] & (s[3] < _MAX_CYCLES), cycle, start)
    return values, block[:, :count], ~rough


def leading_eigenpairs(
    matrix: Float[Array, "n n"], count: int
) -> tuple[Float[Array, " k"], Float[Array, "n k"]]:
    """The `count` greatest eigenvalues, and their vectors as columns, with `orienting_signs`.

    The entries should be near 1. A few pairs of a large matrix cost n², and their derivative n³.
    """

    def oriented(values: Array, vectors: Array) -> tuple[Array, Array]:
        return values[:count], vectors[:, :count] * orienting_signs(vectors[:, :count])[None]

    def densely(matrix: Array) -> tuple[Array, Array]:
        return oriented(*_eigh(matrix))

    if len(matrix) < 6 * _DEPTH * (count + _SPARE):
        return densely(matrix)
    fixed = lax.stop_gradient(matrix)
    block = np.random.default_rng(0).normal(size=(len(matrix), count + _SPARE))
    *pairs, converged = _krylov(fixed, jnp.asarray(block, matrix.dtype))
    pairs = lax.cond(in_any_member(~converged), densely, lambda _: oriented(*pairs), fixed)
    return known_value(densely, pairs, matrix)


class Axes(NamedTuple):
    """Principal axes. The variances along them, and the `rest`, divide by the total weight."""

    mean: Float[Array, " d"]
    directions: Float[Array, "k d"]
    variances: Float[Array, " k"]
    rest: Float[Array, ""]

    @property
    def total(self) -> Float[Array, ""]:
        """The variance along all axes."""
        return jnp.sum(self.variances) + self.rest


def principal_axes(
    rows: Float[Array, "n d"], weight: Float[Array, " n"], count: int, frame: Frame | None = None
) -> Axes:
    """The first `count` axes of rows that are in a `Frame`, or that `frame` brings into one.

    Axes past the last feature are zeros. So, with more features than rows, are those that have no
    variance.
    """
    (n, d), share = rows.shape, weight / jnp.sum(weight)
    size = max(1024, _BLOCK_ELEMENTS // d)

    def about(shared: tuple[Frame | None, Array], rows: Array) -> Array:
        return (rows if shared[0] is None else shared[0].enter(rows)) - shared[1][None]

    def scatter(shared: tuple, rows: Array, share: Array) -> Array:
        centred = about(shared, rows).T
        return inner_products(centred * share[None], centred)

    # From one of the rows, so that a constant column's mean is exact.
    mean = lax.stop_gradient(
        about((frame, jnp.zeros_like(rows[0])), heaviest_row(rows, share)[None])[0]
    )
    mean += mean_of(about, (frame, mean), rows, share)
    if d <= n:
        matrix = sum_blocks(scatter, (frame, mean), rows, share, size)
    else:
        scaled = about((frame, mean), rows) * safe_sqrt(share)[:, None]
        matrix = inner_products(scaled, scaled)
    total = jnp.trace(matrix)
    unit = lax.stop_gradient(jnp.where(total > 0, total, 1))
    variances, vectors = leading_eigenpairs(matrix / unit, min(count, n, d))
    real = variances > 8 * jnp.finfo(rows.dtype).eps
    variances = jnp.where(real, variances, 0) * unit
    if d > n:
        vectors = (
            matmul(scaled.T, vectors) * (real * lax.rsqrt(jnp.where(real, variances, 1)))[None]
        )
        vectors *= orienting_signs(vectors)[None]
    rest = jnp.maximum(total - jnp.sum(variances), 0) * (count < min(n, d))
    spare = (0, count - len(variances))
    return Axes(mean, jnp.pad(vectors.T, (spare, (0, 0))), jnp.pad(variances, spare), rest)
