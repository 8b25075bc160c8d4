"""Columns as ranks, which is all that the search for splits needs of them."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from jaxlearn.core.counting import sorting_order
from jaxlearn.core.masks import unpermute


class Ranks(NamedTuple):
    """Each value's place among its column's distinct values. Those of categories start at 1.

    Attributes:
        gap: The rank of NaN, which is the highest, or -1 in a column without any.
    """

    ranks: Int[Array, "d n"]
    gap: Int[Array, " d"]
    is_category: Bool[Array, " d"]


def category_mask(n_categories: tuple[int, ...], d: int) -> np.ndarray:
    """Which of `d` columns hold codes of categories."""
    return np.array(n_categories or (0,) * d) > 0


def rank_columns(
    X: Float[Array, "n d"], is_category: np.ndarray
) -> tuple[Ranks, Float[Array, "d n+1"]]:
    """The ranks, and the value of each rank."""

    def rank(item: tuple[Array, Array]) -> tuple[Array, ...]:
        column, first = item
        column = jnp.where(jnp.isnan(column), jnp.inf, jnp.where(column == 0, 0, column))
        order = sorting_order(column)
        ordered = column[order]
        ranks = jnp.cumsum(jnp.append(first, ordered[1:] != ordered[:-1]), dtype=jnp.int32)
        values = jnp.zeros(len(column) + 1, X.dtype).at[ranks].set(ordered, indices_are_sorted=True)
        return unpermute(ranks, order), jnp.where(ordered[-1] == jnp.inf, ranks[-1], -1), values

    ranks, gap, values = lax.map(rank, (lax.stop_gradient(X).T, jnp.asarray(is_category)))
    return Ranks(ranks, gap, jnp.asarray(is_category)), values
