"""Training data as compiled code sees it, and the checks that it passes there."""

import math
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int

from jaxlearn.core.blocks import heaviest_row
from jaxlearn.core.distances import matmul
from jaxlearn.core.inputs import as_matrix, as_weights, is_within
from jaxlearn.core.masks import all_true, any_true, selected_first
from jaxlearn.core.module import Module, is_traced, static
from jaxlearn.core.moments import sum_by_group
from jaxlearn.core.sharding import is_remote
from jaxlearn.core.status import Status, flag, report, worst
from jaxlearn.core.sums import rows_in_a_block, sum_blocks

# An absent row this many times larger than any present one is padding, and could overflow.
_WILD = 1e3
# From this many values on, a copy of X costs more than a look at it on the host.
_LARGE = 1 << 18


class Data(Module):
    """Features, weights, and either real targets, class indices or nothing.

    Attributes:
        n_classes: The number of classes, or 0 if `y` is no class index.
        by_class: The stable order that sorts the rows by class.
        pair_size: A bound on the rows of any two classes together.
        n_categories: If some columns hold codes of categories, their number for each column, with
            0 for a column of numbers.
        held_out: The user's validation rows, if any.
        is_clean: Whether the host has seen that X is sound and every row present. No copy keeps it.
    """

    X: Float[Array, "n d"]
    y: Any
    weight: Float[Array, " n"]
    by_class: Any = None
    n_classes: int = static(default=0)
    pair_size: int = static(default=0)
    n_categories: tuple[int, ...] = static(default=())
    held_out: "Data | None" = None
    is_clean: bool = static(default=False)

    def replace(self, **changes: Any) -> Self:
        """A copy with the given fields changed."""
        return self._with(**{"is_clean": False} | changes)

    def labelled(self, index: Any, n_classes: int, few_rows: int = 0) -> Self:
        """These rows for a classifier. A row with index -1 is counted in the first class.

        With up to `few_rows` rows, `pair_size` is all of them, whatever the labels.
        """
        pair_size = len(index)
        if not is_remote(index):
            known = np.maximum(index, 0).astype(np.min_scalar_type(n_classes))
            by_class: Any = np.argsort(known, kind="stable").astype(np.int32)
            pair_size = _pair_size(np.bincount(known, minlength=n_classes), few_rows)
        elif n_classes == 2:
            by_class = selected_first(index <= 0)[0]
        else:
            by_class = jnp.argsort(jnp.maximum(index, 0)).astype(jnp.int32)
        return self.replace(y=index, by_class=by_class, n_classes=n_classes, pair_size=pair_size)

    @property
    def class_totals(self) -> Float[Array, " k"]:
        """The weight of each class."""
        return sum_by_group(jnp.asarray(self.weight), jnp.asarray(self.y), self.n_classes)

    def sums_by_class(self, term: Any, shared: Any) -> Float[Array, "k m"]:
        """The weighted sum of ``term(shared, X, y)`` over each class's rows."""

        def add(shared: Any, rows: tuple[Array, Array], weight: Array) -> Array:
            members = jax.nn.one_hot(rows[1], self.n_classes, dtype=weight.dtype, axis=0)
            return matmul(members * weight[None], term(shared, *rows))

        limit = max(256, rows_in_a_block(self.X) // (1 + self.n_classes // self.X.shape[1]))
        return sum_blocks(add, shared, (self.X, self.y), self.weight, limit)


def screened_rows(X: Any, sample_weight: Any, precomputed: bool) -> Data:
    """The user's rows and weights, ready to take defaults from. Concrete faults are raised."""
    X = as_matrix(X, training=True)
    data, fault = screen(Data(X, None, as_weights(sample_weight, X)), precomputed)
    if not is_traced(fault):
        report(fault)
    return data


def vouched_for(data: Data, gaps: bool) -> Data:
    """Unweighted `data`, marked as clean if it is so, and large enough for that to save time."""
    if not isinstance(X := data.X, np.ndarray) or X.size < _LARGE:
        return data
    limit = np.finfo(X.dtype).max / (2 * X.shape[1])  # As in `_tamed`, a row's sum must be finite.
    return data.replace(is_clean=is_within(X, limit, gaps))


def _pair_size(sizes: np.ndarray, few_rows: int) -> int:
    """A coarse bound on the two largest classes, so that other labels seldom compile again."""
    n = int(sizes.sum())
    if n <= few_rows:
        return n
    size = 2.2 * n / len(sizes)
    while size < np.sort(sizes)[-2:].sum():
        size *= 1.5
    return min(n, math.ceil(size))


def _tamed(rows: Array, present: Array, gaps: bool) -> tuple[Array, Int[Array, ""]]:
    """The `rows` with a sound one in place of each that is faulty or wild, and their fault."""
    X = lax.stop_gradient(rows)
    X = jnp.where(jnp.isnan(X), 0, X) if gaps else X
    size = jnp.sum(jnp.abs(X), axis=1)
    sound = present & jnp.isfinite(size)
    tame = jnp.isfinite(size) & (size / _WILD <= jnp.max(jnp.where(sound, size, 0)))
    stand_in = jnp.nan_to_num(heaviest_row(X, sound), posinf=0, neginf=0)
    return jnp.where(tame[:, None], rows, stand_in[None]), worst(
        flag(Status.NAN_IN_X, any_true(present & jnp.isnan(size))),
        flag(Status.INFINITY_IN_X, any_true(present & jnp.isinf(size))),
    )


@jax.jit(static_argnames=("precomputed", "gaps"))
def screen(
    data: Data, precomputed: bool = False, gaps: bool = False
) -> tuple[Data, Int[Array, ""]]:
    """Find what is wrong with `data`, and make its absent and faulty rows harmless.

    If X is a `precomputed` kernel matrix, its columns stand for the rows too. With `gaps`, NaN in
    X is no fault.
    """
    # Under the user's jit, default weights and captured arrays are constants. XLA would fold what
    # follows from them in its slow interpreter: 20 s for 300,000 rows.
    data, is_clean = lax.optimization_barrier(data), data.is_clean
    X, y, weight = lax.stop_gradient((data.X, data.y, data.weight))
    usable = (weight >= 0) & (weight < jnp.inf)
    present = usable & (weight > 0)
    lopsided: Any = False
    if precomputed and X.shape[0] == X.shape[1]:
        data = data.replace(X=jnp.where(present[None] | jnp.isfinite(X), data.X, 0))
        X = lax.stop_gradient(data.X)
        used = jnp.where(present[:, None] & present[None], X, 0)
        lopsided = jnp.max(jnp.abs(used - used.T)) > 0.01 * jnp.max(jnp.abs(used))
    faults = [
        flag(Status.ASYMMETRIC, lopsided),
        flag(Status.BAD_WEIGHT, ~all_true(usable) | jnp.isinf(jnp.sum(weight))),
        flag(Status.NO_WEIGHT, ~any_true(present)),
    ]
    rows, fault = (data.X, flag(Status.CONVERGED)) if is_clean else _tamed(data.X, present, gaps)
    faults.append(fault)
    data = data.replace(X=rows, weight=jnp.where(usable, data.weight, 0))
    if data.n_classes:
        data = data.replace(y=jnp.maximum(y, 0))
        faults.append(flag(Status.BAD_LABEL, any_true(present & (y < 0))))
        faults.append(flag(Status.ONE_CLASS, jnp.sum(data.class_totals > 0) < 2))
    elif y is not None:
        finite = jnp.isfinite(y)
        faults.append(
            flag(Status.BAD_TARGET, any_true(present & ~finite.reshape(len(y), -1).all(1)))
        )
        size = jnp.where(finite, jnp.abs(y), 0)
        largest = jnp.max(size.reshape(len(y), -1) * present[:, None])
        data = data.replace(y=jnp.where(finite & (size / _WILD <= largest), data.y, 0))
    return data, worst(*faults)
