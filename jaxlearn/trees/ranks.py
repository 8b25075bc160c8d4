"""Columns as ranks, which is all that the search for splits needs of them."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int, UInt

from jaxlearn.core.counting import dense_ranks
from jaxlearn.core.tight_loops import integer_max


class Ranks(NamedTuple):
    """Each value's place among its column's distinct values.

    Attributes:
        gap: The rank of NaN, which is the highest, or -1 in a column without any.
    """

    ranks: UInt[Array, "d n"]
    gap: Int[Array, " d"]
    is_category: Bool[Array, " d"]


def category_mask(n_categories: tuple[int, ...], d: int) -> np.ndarray:
    """Which of `d` columns hold codes of categories."""
    return np.array(n_categories or (0,) * d) > 0


def midway(low: Array, high: Array) -> Array:
    """A threshold that `low` passes and `high` fails. It is infinite if that is, as for a gap."""
    middle = low / 2 + high / 2
    return jnp.where((middle < high) | (high == jnp.inf), jnp.maximum(middle, low), low)


def rank_column(column: Float[Array, " n"]) -> tuple[Array, Array, Array]:
    """The ranks, that of the gaps, and the value of each rank. A gap's is infinity."""
    column = jnp.where(jnp.isnan(column), jnp.inf, jnp.where(column == 0, 0, column))
    ranks, values = dense_ranks(column)
    top = integer_max(ranks)
    return ranks, jnp.where(values[top] == jnp.inf, top, -1), values


def rank_columns(X: Float[Array, "n d"], is_category: np.ndarray) -> tuple[Ranks, Array]:
    """`rank_column` for each, in the narrowest type."""

    def rank(column: Array) -> tuple[Array, Array, Array]:
        ranks, gap, values = rank_column(column)
        return ranks.astype(np.min_scalar_type(len(X))), gap, values

    ranks, gap, values = lax.map(rank, lax.stop_gradient(X).T)
    return Ranks(ranks, gap, jnp.asarray(is_category)), values
